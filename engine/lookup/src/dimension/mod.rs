//! A dynamic lookup: each source row sees the cache as the rows before it left it, and may change it.
//!
//! `plan` settles the columns and what the cache starts from. `apply` takes each batch through `plain` or `versions`,
//! which change the store and log what they write. `saving` then gives the target the net changes, and commits.

mod absent;
mod apply;
mod changes;
mod columns;
mod editing;
mod fill;
mod flag;
mod history;
mod journal;
mod keyed;
mod note;
mod outcome;
mod plain;
mod plan;
mod restart;
mod rows;
mod saving;
mod shape;
mod snapshot;
mod sorted;
mod staging;
mod target;
mod timeline;
mod versions;
mod way;
mod working;

use std::sync::{Arc, Weak};

use absent::Absence;
use changes::{BySequence, ChangeLog};
pub use columns::Columns;
use journal::Journal;
use keyed::Keyed;
use lookaside_store::btree::Store;
use lookaside_store::commit::{Prepared, Writer};
use lookaside_store::memory::Reservation;
use note::{Note, Notes};
pub use note::{RunNote, clock_of};
use parking_lot::Mutex;
pub use plan::{CacheLocks, Surroundings};
use snapshot::SnapshotTime;
use sorted::Sorted;
use target::Target;
use working::{Effects, Working};

use crate::cache::{Definition, Provenance, Saved};
use crate::expr::Expression;
use crate::flow::{Context, Rejects};
use crate::options::{OnAbsent, UpsertOptions};
use crate::source::Reader;
use crate::stats::LookupStats;
use crate::{Result, strategy};

pub struct UpsertStep {
    pub name: String,
    pub options: UpsertOptions,
    pub columns: Columns,
    pub when: Option<Expression>,
    pub rejects: Option<Rejects>,
    /// `None` if it commits to nothing that lasts.
    pub notes: Option<Notes>,
    source_names: Vec<String>,
    provenance: Provenance,
    /// The state's, for threads that must not wait for its lock.
    keyed: Option<Weak<Keyed>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Dropped before the writer, so that no write is in flight when the lock goes.
    working: Option<Working>,
    writer: Option<Writer>,
    /// The version that is carried on, or else the table that fills a new one, whole or key by key.
    saved: Option<Saved>,
    from: Option<Reader>,
    keyed: Option<Arc<Keyed>>,
    target: Option<Target>,
    /// The mark on the version that was there when the run began.
    last_token: String,
    /// The highest surrogate key that the cache and the target's marker record.
    recorded_highest: i64,
    /// That of an interrupted run.
    earlier: Option<Note>,
    journal: Option<Journal>,
    snapshot_time: SnapshotTime,
    absence: Absence,
    prepared: Option<Prepared>,
    definition: Option<Definition>,
    stats: LookupStats,
}

impl State {
    /// That of the last run which committed.
    fn landed_token(&self) -> &str {
        self.target.as_ref().map_or(&self.last_token, |target| &target.token)
    }

    fn highest(&self) -> i64 {
        self.working.as_ref().map_or(self.recorded_highest, |working| working.effects.highest)
    }
}

impl UpsertStep {
    pub fn open(&self, mut memory: Reservation, context: &Context) -> Result<()> {
        let started = std::time::Instant::now();
        let (state, budget) = (&mut *self.state.lock(), context.budget);
        let mut sorted = |share: usize| {
            let spare = memory.bytes().saturating_sub(Store::LEAST_BYTES);
            Sorted::new(&budget.disk, memory.split((memory.bytes() / share).max(Sorted::LEAST_BYTES).min(spare)))
        };
        let mut effects = Effects {
            highest: state.recorded_highest.max(state.target.as_ref().map_or(0, |target| target.sequence_start)),
            log: state.target.is_some().then(|| ChangeLog::new(sorted(4))),
            seen: (self.options.dimension.on_absent == OnAbsent::Delete).then(|| sorted(8)),
            overwritten: self.columns.has_both_types().then(|| sorted(16)),
            keys_gained: 0,
            is_partial: state.keyed.is_some(),
        };
        let config = strategy::store_config(&budget.tuning, 0, 1)?;
        let mut store = match (&state.writer, &state.saved) {
            (Some(writer), Some(_)) => writer.continued_store(config, memory)?,
            (Some(writer), None) => writer.empty_store(config, memory)?,
            (None, _) => Store::temporary(&budget.disk, config, memory)?,
        };
        let mut table = format!("the cache {:?}", self.name);
        match (&state.keyed, state.from.take()) {
            (Some(keyed), _) => effects.highest = effects.highest.max(keyed.highest),
            (None, Some(from)) => {
                table = from.origin.name.clone();
                let highest;
                (store, highest) = self.columns.fill(store, from, context)?;
                effects.highest = effects.highest.max(highest);
            }
            (None, None) => {}
        }
        if let (Some(log), Some(target), Some(column)) = (&mut effects.log, &state.target, self.columns.sequence) {
            let is_in_their_order = target.is_keyed_by_sequence && target.table.dialect.stores_rows_by_primary_key();
            log.by_sequence = is_in_their_order.then_some(BySequence { column, highest_before_run: effects.highest });
        }
        self.columns.check_unique(&mut store, &table)?;
        if store.fits() && strategy::reads_all_first(&budget.tuning, store.data_pages(), context.source_rows) {
            store.read_all(budget.threads)?;
        }
        // An empty dimension is being loaded from its beginning, whatever is recorded.
        if state.keyed.is_none() && store.stats().entries == 0 {
            state.snapshot_time.latest_before.clear();
        }
        state.working = Some(Working { store, effects });
        state.stats.build_seconds = started.elapsed().as_secs_f64();
        Ok(())
    }

    /// The source's columns that it reads.
    pub fn source_columns(&self) -> impl Iterator<Item = usize> {
        let width = self.source_names.len();
        self.columns.source_columns(width).chain(self.rejects.iter().flat_map(move |_| 0..width))
    }

    pub fn stats(&self) -> LookupStats {
        let state = self.state.lock();
        LookupStats {
            name: self.name.clone(),
            is_dynamic: true,
            store: state.working.as_ref().map(|working| working.store.stats()).unwrap_or_default(),
            ..state.stats.clone()
        }
    }
}
