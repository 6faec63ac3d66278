//! What one arm does: its factors, its tables, and the job that they come to.

mod factors;
pub mod fixtures;
mod generated;
mod job;

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
pub use factors::{Factors, label, level_number};
pub use job::{Memory, Setting, Tables};
use serde::Deserialize;
use toml::{Table, toml};

macro_rules! levels {
    ($($(#[$doc:meta])* $name:ident { $first:ident $(, $rest:ident)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { #[default] $first, $($rest),* }
    )*};
}

levels! {
    Engine { Defaults, Tuned, Classic }
    Order { Random, Sorted, Reversed, NearlySorted }
    Skew { Uniform, Zipf }
    Home { File, Sqlite, Postgres }
    DbIndex { Key, None, Covering }
    /// The state of the cache when the trial starts.
    Saved { No, Warm, Cold, Stale }
    /// The kind of disk. `Own` is that of the run's cache folder, and the others are emulated.
    Device { Own, Cloud, Spinning }
    /// Whether the cache is on the first disk of that kind, in memory, or on a second one.
    Place { Same, Tmpfs, Dedicated }
    Call { Connected, Unconnected, Concatenated }
    /// Something other than a plain lookup.
    Scenario { Lookup, SqlJoin, SortSource, Restart, Fio }
}

const GENERATOR_FACTORS: [&str; 13] = [
    "lookup-rows",
    "source-rows",
    "source-share",
    "order",
    "source-order",
    "skew",
    "zipf-exponent",
    "hot-set-moves",
    "miss-share",
    "rows-per-key",
    "columns",
    "returned",
    "width",
];

/// docs/experiments.md explains each factor.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Workload {
    pub engine: Engine,
    pub scenario: Scenario,
    pub lookup_rows: usize,
    pub source_rows: usize,
    /// The source's rows over the table's, in place of `source_rows`.
    pub source_share: Option<f64>,
    pub order: Order,
    pub source_order: Order,
    pub skew: Skew,
    pub zipf_exponent: f64,
    pub hot_set_moves: usize,
    pub miss_share: f64,
    pub rows_per_key: usize,
    pub columns: usize,
    pub returned: usize,
    pub width: usize,
    pub home: Home,
    /// Whether the source is read from the table's database too.
    pub source_in_database: bool,
    pub db_index: DbIndex,
    pub selectivity: f64,
    pub round_trip_ms: f64,
    pub pool: Option<f64>,
    pub index_share: Option<f64>,
    pub saved: Saved,
    pub device: Device,
    pub place: Place,
    pub processes: usize,
    pub own_sources: bool,
    pub copies: bool,
    pub refresh: bool,
    pub competing_writer: bool,
    pub call: Option<Call>,
    pub qualifying: f64,
    pub lookups: usize,
    pub prebuild: Option<bool>,
    pub source_delay_ms: u64,
    pub slowdown: f64,
    /// Gives other tables than the run's own seed does.
    pub reseed: u64,
    /// These have no effect, and so tell identical arms apart: `pass` those of the trials that the lab adds.
    pub twin: u8,
    pub pass: usize,
    /// Further records of a trial.
    pub interval_ms: u64,
    pub keep_histogram: bool,
    pub trace: bool,
    pub count_calls: bool,
    /// The user's own tables, in place of generated ones.
    pub source: Option<String>,
    pub table: Option<String>,
    /// Every other factor is an option of the engine.
    #[serde(flatten)]
    pub options: Table,
}

impl Workload {
    pub fn new(factors: Factors) -> Result<Self> {
        let mut all = toml! {
            lookup-rows = 500_000
            source-rows = 100_000
            rows-per-key = 1
            columns = 2
            returned = 2
            width = 32
            zipf-exponent = 1.0
            selectivity = 1.0
            qualifying = 1.0
            processes = 1
            lookups = 1
        };
        if factors.contains_key("table")
            && let Some(factor) = GENERATOR_FACTORS.iter().find(|&&factor| factors.contains_key(factor))
        {
            bail!("{factor} shapes generated tables, and would do nothing to your own");
        }
        all.extend(factors);
        let mut workload: Self = all.try_into()?;
        if let Some(share) = workload.source_share {
            workload.source_rows = (share * workload.lookup_rows as f64).ceil() as usize;
        }
        workload.returned = workload.returned.min(workload.columns);
        workload.check()?;
        Ok(workload)
    }

    fn check(&self) -> Result<()> {
        let counts = [self.lookup_rows, self.columns, self.rows_per_key, self.processes, self.lookups];
        ensure!(!counts.contains(&0), "counts must be above zero");
        let mut shares = self.pool.iter().chain(&self.source_share).chain([&self.zipf_exponent]);
        ensure!(
            shares.all(|&share| share > 0.0 && share < 1e6),
            "pool, source-share and zipf-exponent must be above zero"
        );
        ensure!(
            self.index_share.is_none_or(|share| (0.0..1.0).contains(&share)),
            "index-share must be from 0 to below 1"
        );
        ensure!(
            [self.miss_share, self.selectivity, self.qualifying].iter().all(|share| (0.0..=1.0).contains(share)),
            "miss-share, selectivity and qualifying must be from 0 to 1"
        );
        ensure!(self.source.is_some() == self.table.is_some(), "source and table go together");
        ensure!(!self.trace || (self.lookups == 1 && self.saved != Saved::No), "trace needs one saved cache");
        let is_plain = self.source.is_none() && self.processes == 1;
        ensure!(
            is_plain || self.scenario != Scenario::SortSource,
            "sort-source is for one process and generated tables"
        );
        self.example_job(Path::new("caches")).map(drop)
    }

    /// The job as the engine reads it, with tables that do not exist.
    pub fn example_job(&self, cache_dir: &Path) -> Result<lookaside::Job> {
        let tables = Tables { source: "s".into(), lookup: "t".into(), ..Tables::default() };
        let job = self.job(&Setting { tables: &tables, cache_dir, cache_name: "c", memory: None });
        lookaside::Job::from_toml(&job.to_string(), Path::new("job")).map_err(|error| {
            // The message starts with a line of the job, which the user has never seen.
            let message = error.to_string();
            let problem = message.split_once(": ").map_or(&message[..], |(_, problem)| problem);
            anyhow!("a factor that docs/experiments.md does not list is taken for an option of the engine: {problem}")
        })
    }

    /// About how large the table is.
    pub fn table_bytes(&self) -> u64 {
        match &self.table {
            Some(path) => std::fs::metadata(path).map_or(0, |file| file.len()),
            None => self.lookup_rows.saturating_mul(self.columns.saturating_mul(self.width + 1) + 10) as u64,
        }
    }
}
