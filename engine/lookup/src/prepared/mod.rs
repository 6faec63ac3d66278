//! A lookup that is built once and probed many times.

mod prober;
mod version;

use std::sync::Arc;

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
}

struct Current {
    version: Arc<Version>,
    /// Which refresh made it. Of two at once, the one that began later has seen the later table.
    refresh: u64,
    refreshes_begun: u64,
    /// The table of the latest refresh that has begun and has not failed.
    table: Table,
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
        let table = lookup.table.clone();
        let version = Version::build(self, lookup, source, observer)?.into();
        let current = Mutex::new(Current { version, refresh: 0, refreshes_begun: 0, table });
        let schema = Arc::new(source.clone());
        Ok(Prepared(Arc::new(Shared { engine: self.clone(), schema, score: Arc::default(), current })))
    }
}

impl Prepared {
    fn with_current<T>(&self, work: impl FnOnce(&mut Current) -> T) -> T {
        let _no_fork = NoFork::enter();
        work(&mut self.0.current.lock())
    }

    pub(crate) fn version(&self) -> Arc<Version> {
        self.with_current(|current| current.version.clone())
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
    /// If this fails, the old one stays. It fails if the returned columns would have other names or types.
    pub fn refresh(&self, observer: &Observer) -> Result<()> {
        self.replace(None, observer)
    }

    /// The same from another table, such as new Arrow batches.
    pub fn refresh_from(&self, table: Table, observer: &Observer) -> Result<()> {
        self.replace(Some(table), observer)
    }

    fn replace(&self, table: Option<Table>, observer: &Observer) -> Result<()> {
        let (refresh, lookup, columns) = self.with_current(|current| {
            current.refreshes_begun += 1;
            if let Some(table) = table {
                current.table = table;
            }
            let lookup = Lookup { table: current.table.clone(), ..current.version.lookup.clone() };
            (current.refreshes_begun, lookup, current.version.returned_columns())
        });
        let built = Version::build(&self.0.engine, lookup, &self.0.schema, observer).and_then(|new| {
            match new.returned_columns() {
                own if own == columns => Ok(Arc::new(new)),
                own => Err(usage!("the lookup returns {columns}, and would now return {own}; prepare a new one")),
            }
        });
        // The version that is not wanted is freed here, after the lock has been let go.
        self.with_current(|current| match built {
            Ok(new) if current.refresh < refresh => {
                current.refresh = refresh;
                Ok(std::mem::replace(&mut current.version, new))
            }
            Err(error) if current.refreshes_begun == refresh => {
                current.table = current.version.lookup.table.clone();
                Err(error)
            }
            overtaken => overtaken,
        })
        .map(drop)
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
