//! A dynamic lookup: each source row sees the cache as the rows before it left it, and may change it.

mod columns;
mod fill;
mod plan;
mod restart;
mod rows;
mod target;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

pub use columns::Columns;
use lookaside_store::btree::Store;
use lookaside_store::commit::Writer;
use lookaside_store::memory::Reservation;
use parking_lot::Mutex;
use restart::Restart;
pub use restart::RunIdentity;
use target::Target;

use crate::cache::{Definition, Provenance, Saved, Upserts};
use crate::flow::{Context, Rejects};
use crate::options::UpsertOptions;
use crate::source::Reader;
use crate::stats::LookupStats;
use crate::{Result, strategy};

pub struct UpsertStep {
    pub name: String,
    pub options: UpsertOptions,
    pub columns: Columns,
    pub rejects: Option<Rejects>,
    provenance: Provenance,
    /// The cache's name, if it is kept.
    kept_as: Option<String>,
    /// The sum of the hashes of the rows so far, where a rerun needs it. Adding to it never waits for the state.
    digest: OnceLock<AtomicU64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Dropped before the writer, so that no write is in flight when the lock goes.
    store: Option<Store>,
    writer: Option<Writer>,
    /// The version that is carried on, or else the table that fills a new one.
    saved: Option<Saved>,
    from: Option<Reader>,
    target: Option<Target>,
    /// The mark on the version that was there when the run began.
    last_token: String,
    restart: Restart,
    prepared: Option<lookaside_store::commit::Prepared>,
    highest: i64,
    stats: LookupStats,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Unchanged,
    Inserted,
    Updated,
}

impl Change {
    /// The value of `new_lookup_row`.
    fn code(self) -> &'static str {
        match self {
            Self::Unchanged => "0",
            Self::Inserted => "1",
            Self::Updated => "2",
        }
    }
}

impl UpsertStep {
    pub fn open(&self, memory: Reservation, context: &Context) -> Result<()> {
        let started = std::time::Instant::now();
        let state = &mut *self.state.lock();
        let config = strategy::store_config(&context.budget.tuning, 0, 1)?;
        let mut store = match (&state.writer, &state.saved) {
            (Some(writer), Some(_)) => writer.continued_store(config, memory)?,
            (Some(writer), None) => writer.empty_store(config, memory)?,
            (None, _) => Store::temporary(&context.budget.disk, config, memory)?,
        };
        let table =
            state.from.as_ref().map_or_else(|| format!("the cache {:?}", self.name), |from| from.origin.name.clone());
        if let Some(from) = state.from.take() {
            let highest;
            (store, highest) = self.columns.fill(store, from, context)?;
            state.highest = state.highest.max(highest);
        }
        if let Some(target) = &state.target {
            state.highest = state.highest.max(target.sequence_start);
        }
        self.columns.check_unique(&mut store, &table)?;
        if store.fits() && strategy::reads_all_first(&context.budget.tuning, store.data_pages(), context.source_rows) {
            store.read_all(context.budget.threads)?;
        }
        state.store = Some(store);
        state.stats.build_seconds = started.elapsed().as_secs_f64();
        Ok(())
    }

    /// Does everything for the commit that can be undone.
    pub fn prepare(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        let token = state.restart.own.token.clone();
        if let Some(target) = &mut state.target {
            target.apply(&token, state.highest)?;
        }
        if let Some((writer, store)) = state.writer.as_mut().zip(state.store.as_mut()) {
            let upserts = Upserts {
                highest: state.highest,
                sequence: self.options.sequence.clone(),
                token,
                is_only_copy: state.target.is_none(),
            };
            let mut definition =
                Definition::new(&self.columns.layout, self.provenance.clone(), std::time::SystemTime::now());
            definition.upserts = Some(upserts);
            state.prepared = Some(writer.prepare(store, &definition.to_bytes())?);
        }
        Ok(())
    }

    /// The target first, then the cache, which can be loaded from it again.
    pub fn commit(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        if let Some(target) = &mut state.target {
            target.commit()?;
        }
        if let Some((writer, prepared)) = state.writer.as_mut().zip(state.prepared.take()) {
            writer.publish(prepared)?;
        }
        Ok(())
    }

    /// Lets go of all but the cache's lock, so that next to nothing is left to do once the run counts as finished.
    pub fn close(&self) {
        let state = &mut *self.state.lock();
        (state.store, state.target, state.from) = (None, None, None);
    }

    pub fn stats(&self) -> LookupStats {
        let state = self.state.lock();
        LookupStats {
            name: self.name.clone(),
            is_dynamic: true,
            store: state.store.as_ref().map(Store::stats).unwrap_or_default(),
            ..state.stats.clone()
        }
    }
}
