//! A lookup that is built once and probed many times.

mod prober;
mod version;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use lookaside_store::threads::NoFork;
use parking_lot::Mutex;
pub(crate) use version::Version;

use crate::engine::Engine;
use crate::error::usage;
use crate::lookup::Score;
use crate::observer::Observer;
use crate::options::steps::Lookup;
use crate::options::{Mode, OnBadRow};
use crate::stats::LookupStats;
use crate::{Result, Table};

/// A lookup whose cache has been built, to be probed from any number of threads. Its clones are the same lookup.
///
/// ```
/// use std::sync::Arc;
///
/// use arrow_array::{ArrayRef, RecordBatch, StringArray, cast::AsArray};
/// use lookaside::{Engine, Lookup, Observer, Table};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("countries.csv");
/// # std::fs::write(&path, "code,name\nNO,Norway\nNZ,New Zealand\n")?;
/// let orders = RecordBatch::try_from_iter([("country", Arc::new(StringArray::from(vec!["NZ", "XX"])) as ArrayRef)])?;
/// let engine = Engine::new(&Default::default())?;
/// let lookup = Lookup::new(Table::new(&path), &["country = code"])?;
/// let countries = engine.prepare(&lookup, &orders.schema(), &Observer::default())?;
///
/// let enriched = countries.probe(&orders)?;
/// assert_eq!(Vec::from_iter(enriched["name"].as_string::<i32>()), [Some("New Zealand"), None]);
/// assert_eq!(countries.get(&["NO"])?["name"].as_string::<i32>().value(0), "Norway");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A child of `fork` may go on using it: `fork` waits for the probes that other threads are making.
#[derive(Clone)]
pub struct Prepared(Arc<Shared>);

struct Shared {
    engine: Engine,
    schema: SchemaRef,
    score: Arc<Score>,
    current: Mutex<Current>,
    refreshes_begun: AtomicU64,
}

struct Current {
    version: Arc<Version>,
    /// Which refresh made it. Of two at once, the one that began later has seen the later table.
    refresh: u64,
}

impl Engine {
    /// Builds a lookup's cache, or opens its saved one, for source rows that have this schema.
    ///
    /// A database is read once, whatever the lookup's `mode`. The options that are about a whole run, which are
    /// `rejects`, `max_miss_rate` and `args`, are refused.
    pub fn prepare(&self, lookup: &Lookup, source: &Schema, observer: &Observer) -> Result<Prepared> {
        let options = &lookup.options;
        let is_for_runs =
            options.rejects.is_some() || options.on_bad_row == OnBadRow::Reject || options.max_miss_rate.is_some();
        if is_for_runs || options.mode == Mode::Uncached || lookup.args.is_some() {
            return Err(usage!(
                "a prepared lookup takes no rejects, on-bad-row reject, max-miss-rate, mode uncached or args"
            ));
        }
        let mut lookup = lookup.clone();
        lookup.options.mode = Mode::Cached;
        lookup.inherit_timezone(None);
        let version = Version::build(self, lookup, source, observer)?.into();
        let current = Mutex::new(Current { version, refresh: 0 });
        let schema = Arc::new(source.clone());
        Ok(Prepared(Arc::new(Shared {
            engine: self.clone(),
            schema,
            score: Arc::default(),
            current,
            refreshes_begun: 0.into(),
        })))
    }
}

impl Prepared {
    pub(crate) fn version(&self) -> Arc<Version> {
        let _no_fork = NoFork::enter();
        self.0.current.lock().version.clone()
    }

    /// The batch's rows in order, with the returned columns after their own. The result is not under the
    /// memory limit, and nor are the passing copies of any very long row in it.
    ///
    /// The batch may have another schema than the lookup was prepared for, if its keys are compared in the same way.
    pub fn probe(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.probe_observed(batch, &Observer::default())
    }

    /// The same, for a batch that is large enough to be worth watching or cancelling.
    pub fn probe_observed(&self, batch: &RecordBatch, observer: &Observer) -> Result<RecordBatch> {
        self.version().probe(batch, &self.0.score, observer)
    }

    /// The returned columns for one key, with no row if it has no match. There is a value for each source column
    /// that the conditions name, in their order, written as in a CSV file. An empty one is null.
    pub fn get(&self, key: &[&str]) -> Result<RecordBatch> {
        self.version().get(key, &self.0.score)
    }

    /// Reads the table again, or opens the latest version of a saved cache.
    ///
    /// Probes go on meanwhile, and each sees one version whole. Both versions need memory until the new one is ready.
    /// If this fails, the old one stays.
    pub fn refresh(&self, observer: &Observer) -> Result<()> {
        self.refresh_from(self.version().lookup.table.clone(), observer)
    }

    /// The same from another table, such as new Arrow batches.
    pub fn refresh_from(&self, table: Table, observer: &Observer) -> Result<()> {
        let refresh = self.0.refreshes_begun.fetch_add(1, Relaxed) + 1;
        let lookup = Lookup { table, ..self.version().lookup.clone() };
        let mut new =
            Current { version: Version::build(&self.0.engine, lookup, &self.0.schema, observer)?.into(), refresh };
        let _no_fork = NoFork::enter();
        let mut current = self.0.current.lock();
        if current.refresh < refresh {
            // The old version is freed when `new` is, which is after the lock has been let go.
            std::mem::swap(&mut *current, &mut new);
        }
        Ok(())
    }

    /// The rows that it has seen since it was prepared, and the state of its present cache.
    pub fn stats(&self) -> Result<LookupStats> {
        self.version().stats(&self.0.score)
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Prepared").field(&self.version().lookup).finish()
    }
}
