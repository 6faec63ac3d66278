//! A lookup table's cache: built when first needed, or found ready.

pub mod admin;
mod keeping;
mod layout;
mod saved;

use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

pub use keeping::Keeping;
pub use layout::{Layout, OnNull, Part, reach_of};
use lookaside_store::adaptive::{Access, AdaptiveLoader, LoadBuffer, Loaded};
use lookaside_store::btree::{Config, LoadBatch, Loader, SharedStore, Store};
use lookaside_store::memory::{Reservation, return_freed_memory};
use parking_lot::Mutex;
pub use saved::{Definition, Provenance, Saved, Upserts, named, open_cache, would_lose_upserts};

use crate::job::Context;
use crate::options::{DbSort, ProbeMethod};
use crate::read::{Input, Origin, Pieces, Reader};
use crate::stats::CacheUse;
use crate::{Error, ErrorKind, Result, workers};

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
    pub store: Loaded,
    /// The table's columns that its rows hold, after the checks, in ascending order.
    pub stored: Vec<usize>,
    /// Whether the pools have room for all of it.
    pub fits: bool,
    /// The mean size of a row in the data pages.
    pub row_bytes: usize,
    pub usage: CacheUse,
    /// Why it was built again, or how old it is.
    pub remark: Option<String>,
    pub was_sorted_here: bool,
    pub seconds: f64,
}

impl Opened {
    fn new(store: Loaded, stored: Vec<usize>, usage: CacheUse) -> Self {
        let stats = store.stats();
        let row_bytes = stats.data.bytes.saturating_sub(stats.page_size as u64).div_ceil(stats.entries.max(1)) as usize;
        let fits = store.fits();
        Self { store, stored, fits, row_bytes, usage, remark: None, was_sorted_here: false, seconds: 0.0 }
    }
}

pub struct Cache {
    pub input: Input,
    pub provenance: Provenance,
    pub origin: Origin,
    pub layout: Layout,
    pub keeping: Option<Keeping>,
    /// The table itself, if that is a saved cache with the right key.
    pub ready_made: Option<Saved>,
    pub db_sort: DbSort,
    pub table_bytes: Option<u64>,
    /// How many lookups probe it.
    pub users: usize,
    /// Whether an unconnected lookup is among them.
    pub is_called: bool,
    pub prebuild: bool,
    pub share_bytes: usize,
    /// `None` if the table has not been opened, because a saved cache seemed good.
    pub reader: Mutex<Option<Reader>>,
    pub memory: Mutex<Option<Reservation>>,
    pub opened: OnceLock<Result<Opened>>,
}

impl Cache {
    pub fn if_open(&self) -> Option<&Opened> {
        self.opened.get()?.as_ref().ok()
    }

    /// The first caller does the work, with this many threads, and the others wait for it.
    pub fn open(&self, threads: usize, context: &Context) -> Result<&Opened> {
        let open = || {
            let (started, memory) = (Instant::now(), self.memory.lock().take().expect("the job divided its memory"));
            let opened = match (&self.ready_made, &self.keeping) {
                (Some(saved), _) => self.reuse(saved, (0..self.layout.fields.len()).collect(), memory, context),
                (_, Some(keeping)) => self.open_kept(keeping, memory, threads, context),
                _ => self.build_temporary(memory, threads, context),
            }?;
            if context.budget.limit_bytes < 1 << 30 {
                return_freed_memory();
            }
            Ok(Opened { seconds: started.elapsed().as_secs_f64(), ..opened })
        };
        self.opened.get_or_init(open).as_ref().map_err(Error::clone)
    }

    pub fn config(&self, memory: &Reservation, context: &Context) -> Result<Config> {
        Ok(Config {
            has_reach: self.layout.reach.is_some(),
            ..context.budget.store_config(self.table_bytes.unwrap_or(0), memory.bytes())?
        })
    }

    fn reuse(&self, saved: &Saved, stored: Vec<usize>, memory: Reservation, context: &Context) -> Result<Opened> {
        self.layout.parts().zip(&saved.definition.zones).for_each(|(part, &seen)| part.operand.zones.add(seen));
        self.reader.lock().take();
        let age = humantime::format_duration(std::time::Duration::from_secs(saved.definition.age().as_secs()));
        let mut store = saved.store(context.budget, memory)?;
        store.start_small()?;
        let remark = Some(format!("{:?}, {age} old", saved.name));
        let store = Loaded::Tree(SharedStore::new(store, context.budget.threads));
        Ok(Opened { remark, ..Opened::new(store, stored, CacheUse::Reused) })
    }

    /// One pass sets the whole source aside. A source of unknown length may be a slow stream, whose rows should not
    /// wait for its end; and one that dwarfs the table may have popular keys, which a pool would serve.
    fn access(&self, context: &Context) -> Access {
        const LEAST_TABLE_BYTES_PER_PROBE: u64 = 16;
        let most_rows = self.table_bytes.map_or(u64::MAX, |bytes| bytes / LEAST_TABLE_BYTES_PER_PROBE);
        let can_wait = self.users == 1 && !self.is_called && context.source_rows.is_some_and(|rows| rows <= most_rows);
        if can_wait && context.budget.tuning.probe == ProbeMethod::Auto { Access::OnePass } else { Access::Batches }
    }

    fn build_temporary(&self, memory: Reservation, threads: usize, context: &Context) -> Result<Opened> {
        let budget = context.budget;
        let store = Store::temporary(&budget.disk, self.config(&memory, context)?, memory)?;
        let loader = if self.layout.is_exact() && !budget.tuning.needs_tree() {
            AdaptiveLoader::new(store, self.access(context), self.table_bytes, threads)
        } else {
            Loader::new(store, budget.tuning.build, threads).into()
        };
        let (buffers, is_sorting) = (self.read_into(&loader, threads, context)?, loader.takes_any_order());
        let store = loader.finish(buffers, budget.threads)?;
        let was_sorted_here = is_sorting && matches!(store, Loaded::Tree(_));
        Ok(Opened { was_sorted_here, ..Opened::new(store, self.layout.stored.clone(), CacheUse::Built) })
    }

    fn read_into(&self, loader: &AdaptiveLoader, threads: usize, context: &Context) -> Result<Vec<LoadBuffer>> {
        let layout = &self.layout;
        let keys: Vec<_> = layout.key[..layout.compared].iter().map(|part| part.operand.column).collect();
        let reopen = || {
            self.input.open(
                &keys.iter().map(|&column| &layout.fields[column].name[..]).collect::<Vec<_>>(),
                context.budget,
                open_cache,
            )
        };
        let reader = self.reader.lock().take().map_or_else(reopen, Ok)?;
        if !reader.fields.iter().map(|field| &field.name).eq(layout.fields.iter().map(|field| &field.name)) {
            return Err(crate::error::failed!(Io, "{} changed while it was being read; run again", reader.origin.name));
        }
        let needed = layout.needed();
        let pieces = match (reader.database, self.db_sort) {
            (Some(database), DbSort::Keys) => database.pieces(&needed, &keys),
            (Some(database), DbSort::All) => database.pieces(&needed, &[&keys[..], &needed].concat()),
            _ => (reader.start)(&needed)?,
        };
        load(loader, layout, &reader.origin, pieces, threads, context)
            .inspect(|_| context.note_skipped_lines(&reader.origin))
    }

    fn open_kept(&self, keeping: &Keeping, memory: Reservation, threads: usize, context: &Context) -> Result<Opened> {
        let (name, options, files) = (&keeping.name, &keeping.options, named(context.budget, &keeping.name)?);
        // The cache to reuse, or the reason not to.
        let judge = |found: Result<Option<Saved>>, may_be_reused: &dyn Fn(&Saved) -> bool| match found {
            Ok(Some(saved)) if saved.definition.is_only_copy() && !options.discard_upserts => {
                Err(would_lose_upserts(name))
            }
            Ok(Some(saved)) if !may_be_reused(&saved) => Ok(Err(Some("--recache was given".to_owned()))),
            Ok(Some(saved)) => Ok(keeping
                .objection(&saved.definition, &self.provenance, &self.layout)
                .map_or(Ok(saved), |reason| Err(Some(reason)))),
            Ok(None) => Ok(Err(None)),
            Err(_) if options.recache && options.discard_upserts => Ok(Err(Some("it was damaged".to_owned()))),
            Err(error) if options.recache && error.kind() == ErrorKind::DamagedCache => Err(crate::error::failed!(
                DamagedCache,
                "{error} --discard-upserts, since it cannot say whether it holds any"
            )),
            Err(error) => Err(error),
        };
        let first = Saved::open(context.budget, name);
        let first_version =
            first.as_ref().map_or(0, |saved| saved.as_ref().map_or(0, |saved| saved.snapshot.version()));
        if first.is_err() && options.recache && options.discard_upserts {
            files.remove(|| Ok::<_, Error>(()))?;
        }
        if let Ok(saved) = judge(first, &|_| !options.recache)? {
            return self.reuse(&saved, saved.definition.stored.clone(), memory, context);
        }
        let waiting =
            || context.observer.notice(&format!("waiting for another process that is writing the cache {name:?}"));
        let mut writer = files.writer(self.table_bytes.unwrap_or(0), waiting)?;
        // Whoever held the lock may have built just what is needed.
        let reason = match judge(Saved::open(context.budget, name), &|saved| {
            !options.recache || saved.snapshot.version() > first_version
        })? {
            Ok(saved) => return self.reuse(&saved, saved.definition.stored.clone(), memory, context),
            Err(reason) => reason,
        };
        let started = SystemTime::now();
        let store = writer.empty_store(self.config(&memory, context)?, memory)?;
        let loader = AdaptiveLoader::from(Loader::new(store, context.budget.tuning.build, threads));
        let (buffers, was_sorted_here) = (self.read_into(&loader, threads, context)?, loader.takes_any_order());
        let mut store = loader.finish_tree(buffers)?;
        writer.commit(&mut store, &Definition::new(&self.layout, self.provenance.clone(), started).to_bytes())?;
        let store = Loaded::Tree(SharedStore::new(store, context.budget.threads));
        let remark =
            reason.map_or(format!("saved as {name:?}"), |reason| format!("{name:?} was rebuilt because {reason}"));
        let opened = Opened::new(store, self.layout.stored.clone(), CacheUse::Built);
        Ok(Opened { remark: Some(remark), was_sorted_here, ..opened })
    }
}
