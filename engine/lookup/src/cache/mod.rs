//! A lookup table's cache: built when first needed, or found ready.

mod admin;
mod catalog;
mod keeping;
mod kept;
mod layout;
mod saved;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub use admin::{CacheInfo, Caches};
pub use catalog::{CacheId, Catalog, Catalogued};
use keeping::Keeping;
pub use layout::{KeyPart, Layout, OnNull, reach_of};
use lookaside_store::adaptive::{AdaptiveLoader, LoadBuffer};
use lookaside_store::btree::{Config, LoadBatch, Loader, Store};
use lookaside_store::memory::{Reservation, return_freed_memory};
use lookaside_store::probe::Index;
use parking_lot::Mutex;
pub use saved::{Definition, Provenance, Saved, Upserts, named, open_cache, would_lose_upserts};

use crate::budget::Budget;
use crate::error::failed;
use crate::flow::Context;
use crate::input::{Input, OpenTable};
use crate::options::{DbSort, Tuning};
use crate::origin::Origin;
use crate::source::Pieces;
use crate::stats::{CacheUse, Decision};
use crate::strategy::{self, Chosen, Loading, TableUse};
use crate::{Error, Result, workers};

/// Gives a loader all the table's rows, and returns the threads' buffers for it to finish with.
pub fn load(
    loader: &AdaptiveLoader,
    layout: &Layout,
    origin: &Origin,
    pieces: Pieces,
    threads: usize,
    context: &Context,
) -> Result<Vec<LoadBuffer>> {
    let states = workers::run(threads, 1, pieces, |(rows, buffer): &mut (LoadBatch, LoadBuffer), piece, turn| {
        context.check_cancelled()?;
        let batch = piece()?;
        context.observer.lookup_rows_read(batch.len());
        layout.encode(&batch, origin, rows)?;
        if loader.takes_any_order() || !turn.in_order(0, true, || Ok(loader.append(rows)?))? {
            turn.pass(0);
            loader.push(buffer, turn.number, rows)?;
        }
        Ok(())
    })?;
    Ok(states.into_iter().map(|state| state.1).collect())
}

pub struct Opened {
    pub index: Arc<dyn Index>,
    /// The table's columns that its rows hold, after the checks, in ascending order.
    pub stored: Vec<usize>,
    /// Whether there is room in memory for all of it.
    pub fits: bool,
    /// The mean size of a row in the data pages.
    pub row_bytes: usize,
    pub usage: CacheUse,
    /// Why it is this kind of store.
    pub decision: Decision,
    /// Why it was built again, or how old it is.
    pub remark: Option<String>,
    pub was_sorted_here: bool,
    pub seconds: f64,
}

impl Opened {
    fn new(index: Arc<dyn Index>, stored: Vec<usize>, usage: CacheUse, decision: Decision) -> Self {
        let stats = index.stats();
        let row_bytes = stats.data.bytes.saturating_sub(stats.page_size as u64).div_ceil(stats.entries.max(1)) as usize;
        let fits = index.fits();
        Self { index, stored, fits, row_bytes, usage, decision, remark: None, was_sorted_here: false, seconds: 0.0 }
    }
}

/// What a cache is to hold, and for whom.
struct Blueprint {
    input: Input,
    provenance: Provenance,
    origin: Origin,
    layout: Layout,
    keeping: Option<Keeping>,
    /// The table itself, if that is a saved cache with the right key.
    ready_made: Option<Saved>,
    db_sort: DbSort,
    table_bytes: Option<u64>,
    demand: Demand,
}

impl Blueprint {
    fn key_columns(&self) -> Vec<usize> {
        self.layout.key[..self.layout.compared].iter().map(|part| part.operand.column).collect()
    }

    fn open_table(&self, budget: &Budget) -> Result<OpenTable> {
        let names: Vec<_> = self.key_columns().iter().map(|&column| self.layout.fields[column].name.as_str()).collect();
        self.input.open(&names, budget, open_cache)
    }
}

/// What the lookups that share a cache want of it.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub lookups: usize,
    /// Whether one of them needs its answers at once, as a call does.
    pub is_called: bool,
    /// Whether to build it while the source starts.
    pub prebuild: bool,
    /// Whether it belongs to a prepared lookup, and so may have users that no one job knows of.
    pub is_prepared: bool,
}

pub struct Cache {
    blueprint: Blueprint,
    share_bytes: usize,
    /// `None` if the table has not been opened, because a saved cache seemed good.
    table: Mutex<Option<OpenTable>>,
    memory: Mutex<Option<Reservation>>,
    opened: OnceLock<Result<Opened>>,
}

impl Cache {
    pub fn layout(&self) -> &Layout {
        &self.blueprint.layout
    }

    pub fn origin(&self) -> &Origin {
        &self.blueprint.origin
    }

    pub fn demand(&self) -> Demand {
        self.blueprint.demand
    }

    pub fn is_prepared(&self) -> bool {
        self.blueprint.demand.is_prepared
    }

    pub fn share_bytes(&self) -> usize {
        self.share_bytes
    }

    pub fn is_from_database(&self) -> bool {
        self.blueprint.input.table.is_database()
    }

    pub fn is_saved(&self) -> bool {
        self.blueprint.keeping.is_some() || matches!(self.blueprint.input.table, crate::Table::Cache(_))
    }

    pub fn if_open(&self) -> Option<&Opened> {
        self.opened.get()?.as_ref().ok()
    }

    /// How it would be opened, and why.
    pub fn forecast(&self, context: &Context) -> String {
        let loading = self.loading(context);
        match (&self.blueprint.ready_made, &self.blueprint.keeping, loading.choice) {
            (Some(saved), ..) => format!("the saved cache {:?} is used as it is", saved.name),
            (_, Some(keeping), _) => self.forecast_kept(keeping, context),
            (.., Loading::Tree(_)) => format!("the table is read into a B+tree, since {}", loading.reason),
            (.., Loading::Adaptive(_)) => {
                let memory = bytesize::ByteSize(self.share_bytes as u64);
                format!("the table is read into a hash index, or goes to disk if it needs more than {memory}")
            }
        }
    }

    /// The first caller does the work, with this many threads, and the others wait for it.
    pub fn open(&self, threads: usize, context: &Context) -> Result<&Opened> {
        let open = || {
            let started = Instant::now();
            let memory = self.memory.lock().take().expect("only the first caller comes here");
            let opened = match (&self.blueprint.ready_made, &self.blueprint.keeping) {
                (Some(saved), _) => self.reuse(saved, (0..self.layout().fields.len()).collect(), memory, context),
                (_, Some(keeping)) => self.open_kept(keeping, memory, threads, context),
                _ => self.build_temporary(memory, threads, context),
            }?;
            if context.budget.limit_bytes < 1 << 30 {
                return_freed_memory();
            }
            Ok(Opened { seconds: started.elapsed().as_secs_f64(), ..opened })
        };
        let counted = || {
            let builds = &context.observer.gauges.builds;
            builds.fetch_add(1, Relaxed);
            let opened = open();
            builds.fetch_sub(1, Relaxed);
            opened
        };
        self.opened.get_or_init(counted).as_ref().map_err(Error::clone)
    }

    pub fn config(&self, memory: &Reservation, tuning: &Tuning) -> Result<Config> {
        let config = strategy::store_config(tuning, self.blueprint.table_bytes.unwrap_or(0), memory.bytes())?;
        Ok(Config { has_reach: self.layout().reach.is_some(), ..config })
    }

    fn loading(&self, context: &Context) -> Chosen<Loading> {
        let Blueprint { layout, keeping, table_bytes, demand, .. } = &self.blueprint;
        let table = TableUse {
            is_exact: layout.is_exact(),
            is_saved: keeping.is_some(),
            has_one_connected_lookup: demand.lookups == 1 && !demand.is_called,
            table_bytes: *table_bytes,
            source_rows: context.source_rows,
        };
        strategy::loading(&context.budget.tuning, &table)
    }

    fn loader(&self, store: Store, loading: Loading, threads: usize) -> AdaptiveLoader {
        match loading {
            Loading::Tree(build) => Loader::new(store, build, threads).into(),
            Loading::Adaptive(access) => AdaptiveLoader::new(store, access, self.blueprint.table_bytes, threads),
        }
    }

    fn built(&self, index: Arc<dyn Index>, loading: &Chosen<Loading>, was_sorting: bool) -> Opened {
        let was_sorted_here = was_sorting && index.is_ordered();
        let decision = loading.decision(&*index, was_sorted_here, self.share_bytes);
        Opened { was_sorted_here, ..Opened::new(index, self.layout().stored.clone(), CacheUse::Built, decision) }
    }

    fn build_temporary(&self, memory: Reservation, threads: usize, context: &Context) -> Result<Opened> {
        let budget = context.budget;
        let loading = self.loading(context);
        let store = Store::temporary(&budget.disk, self.config(&memory, &budget.tuning)?, memory)?;
        let loader = self.loader(store, loading.choice, threads);
        let buffers = self.read_into(&loader, threads, context)?;
        let was_sorting = loader.takes_any_order();
        Ok(self.built(loader.finish(buffers, budget.threads)?, &loading, was_sorting))
    }

    fn read_into(&self, loader: &AdaptiveLoader, threads: usize, context: &Context) -> Result<Vec<LoadBuffer>> {
        let Blueprint { layout, db_sort, .. } = &self.blueprint;
        let keys = self.blueprint.key_columns();
        let OpenTable { reader, database } = match self.table.lock().take() {
            Some(table) => table,
            None => self.blueprint.open_table(context.budget)?,
        };
        if !reader.fields.iter().map(|field| &field.name).eq(layout.fields.iter().map(|field| &field.name)) {
            return Err(failed!(Io, "{} changed while it was being read; run again", reader.origin.name));
        }
        let needed = layout.needed();
        let pieces = match (database, db_sort) {
            (Some(database), DbSort::Keys) => database.pieces(&needed, &keys),
            (Some(database), DbSort::All) => database.pieces(&needed, &[&keys[..], &needed].concat()),
            _ => reader.source.start(&needed)?,
        };
        let buffers = load(loader, layout, &reader.origin, pieces, threads, context)?;
        context.note_skipped_lines(&reader.origin);
        Ok(buffers)
    }
}
