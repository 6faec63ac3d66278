//! The factors of one arm, and the job that they come to.

mod factors;
pub mod fixtures;

pub use factors::{Factors, label};
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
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
    Engine { Tuned, Classic }
    Order { Random, Sorted, Reversed, NearlySorted }
    Skew { Uniform, Zipf }
    Home { File, Sqlite, Postgres }
    DbIndex { Key, None, Covering }
    /// The state of the cache when the trial starts.
    Saved { No, Warm, Cold, Stale }
    Place { Same, Tmpfs, Dedicated }
    Call { Connected, Unconnected, Concatenated }
    /// Something other than a plain lookup.
    Scenario { Lookup, SqlJoin, SortSource, Restart, Fio }
}

/// docs/experiments.md explains each factor.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Workload {
    pub engine: Engine,
    pub scenario: Scenario,
    pub lookup_rows: usize,
    pub source_rows: usize,
    pub order: Order,
    pub source_order: Order,
    pub skew: Skew,
    pub miss_share: f64,
    pub rows_per_key: usize,
    pub columns: usize,
    pub returned: usize,
    pub width: usize,
    pub home: Home,
    pub db_index: DbIndex,
    pub selectivity: f64,
    pub round_trip_ms: f64,
    pub pool: Option<f64>,
    pub index_share: Option<f64>,
    pub saved: Saved,
    pub place: Place,
    pub processes: usize,
    pub copies: bool,
    pub refresh: bool,
    pub competing_writer: bool,
    pub call: Option<Call>,
    pub qualifying: f64,
    pub lookups: usize,
    pub prebuild: Option<bool>,
    pub source_delay_ms: u64,
    pub slowdown: f64,
    /// Has no effect, and so tells two identical arms apart.
    pub twin: u8,
    /// The user's own tables, in place of generated ones.
    pub source: Option<String>,
    pub table: Option<String>,
    /// Every other factor is an option of the engine.
    #[serde(flatten)]
    pub options: Table,
}

impl Default for Workload {
    fn default() -> Self {
        let (engine, scenario, order, source_order, skew, home, db_index, saved, place) = Default::default();
        let (miss_share, round_trip_ms, pool, index_share, copies, refresh, competing_writer, call, prebuild) =
            Default::default();
        let (source_delay_ms, slowdown, twin, source, table, options) = Default::default();
        Self {
            engine,
            scenario,
            order,
            source_order,
            skew,
            home,
            db_index,
            saved,
            place,
            miss_share,
            round_trip_ms,
            pool,
            index_share,
            copies,
            refresh,
            competing_writer,
            call,
            prebuild,
            source_delay_ms,
            slowdown,
            twin,
            source,
            table,
            options,
            lookup_rows: 500_000,
            source_rows: 100_000,
            rows_per_key: 1,
            columns: 2,
            returned: 2,
            width: 32,
            selectivity: 1.0,
            processes: 1,
            qualifying: 1.0,
            lookups: 1,
        }
    }
}

/// Where a job's tables are.
#[derive(Clone, Default)]
pub struct Tables {
    pub source: String,
    pub lookup: String,
    /// The names of the two, in a database.
    pub names: [String; 2],
}

impl Workload {
    pub fn new(factors: Factors) -> Result<Self> {
        let workload: Self = Table::from_iter(factors).try_into()?;
        ensure!(
            [workload.lookup_rows, workload.columns, workload.rows_per_key, workload.processes, workload.lookups]
                .iter()
                .all(|&count| count > 0),
            "counts must be above zero"
        );
        ensure!(workload.source.is_some() == workload.table.is_some(), "source and table go together");
        let tables = Tables { source: "s".into(), lookup: "t".into(), ..Tables::default() };
        lookaside::Job::from_toml(
            &workload.job(&tables, Path::new("c"), "c", 1 << 20).to_string(),
            Path::new("the job made from the factors"),
        )?;
        Ok(workload)
    }

    /// About how large the cache of a generated table is.
    pub fn cache_bytes(&self) -> usize {
        self.lookup_rows * (self.returned.min(self.columns) * (self.width + 1) + 22)
    }

    /// The job file. `cache_bytes` is what `pool` is a share of.
    pub fn job(&self, tables: &Tables, cache_dir: &Path, cache_name: &str, cache_bytes: usize) -> Table {
        let (mut job, mut lookup) = (Table::new(), Table::new());
        let set = |table: &mut Table, key: &str, value: String| drop(table.insert(key.into(), value.into()));
        set(&mut job, "source", if self.source_delay_ms > 0 { "-".into() } else { tables.source.clone() });
        set(&mut job, "cache-dir", cache_dir.display().to_string());
        set(&mut lookup, "table", tables.lookup.clone());
        if self.engine == Engine::Classic {
            job.extend(toml! { build = "insert" probe = "row" io = "pread" eviction = "lru" });
        }
        if let Some(pool) = self.pool {
            let bytes = pool * cache_bytes as f64;
            // Left alone, the index is served first, as the engine does it.
            let index = self.index_share.map_or(
                (bytes * 15.0 / 16.0)
                    .min(self.lookup_rows as f64 * if self.engine == Engine::Classic { 28.0 } else { 10.0 }),
                |share| share * bytes,
            );
            [("index-cache", index), ("data-cache", bytes - index), ("memory", 1.1 * bytes + f64::from(40 << 20))]
                .into_iter()
                .for_each(|(key, bytes)| set(&mut job, key, (bytes as u64).to_string()));
        }
        if self.saved != Saved::No {
            set(&mut lookup, "cache", cache_name.into());
            lookup.insert("recache".into(), (self.saved == Saved::Stale).into());
        }
        let returned: Vec<_> = (1..=self.returned.min(self.columns)).map(|column| format!("c{column}")).collect();
        if self.table.is_none() {
            lookup.extend(toml! { on = "k" type = "k=int" });
            set(&mut lookup, "return", returned.join(","));
        }
        let [source, table] = &tables.names;
        match (self.home, self.scenario) {
            (Home::File, _) => {}
            (_, Scenario::SqlJoin) => {
                set(&mut job, "source", tables.lookup.clone());
                set(
                    &mut job,
                    "source-sql",
                    format!(
                        "SELECT n, {source}.k, q, {} FROM {source} LEFT JOIN {table} ON {source}.k = {table}.k ORDER BY n",
                        returned.join(", ")
                    ),
                );
                return job;
            }
            _ if self.selectivity < 1.0 => set(
                &mut lookup,
                "lookup-sql",
                // Against a fraction, PostgreSQL would cast the column and pass over its index.
                format!("SELECT * FROM {table} WHERE k < {:.0}", 7.0 * self.selectivity * self.lookup_rows as f64),
            ),
            _ => set(&mut lookup, "lookup-table", table.clone()),
        }
        lookup.extend(self.prebuild.map(|prebuild| ("prebuild".into(), prebuild.into())));
        let tuning = lookaside::options::Tuning::augment_args(clap::Command::new(""));
        for (key, value) in self.options.clone() {
            if tuning.get_arguments().any(|option| option.get_long() == Some(&key)) {
                job.insert(key, value)
            } else {
                lookup.insert(key, value)
            };
        }
        let (lookups, columns) = self.steps(lookup, &returned);
        job.extend([("lookup".into(), lookups.into()), ("column".into(), columns.into())]);
        job
    }

    /// A source row qualifies if its `q`, which is uniform from 0 to 99, is low enough.
    fn steps(&self, mut lookup: Table, returned: &[String]) -> (Vec<Table>, Vec<Table>) {
        let column = |name: &str, value: String| {
            Table::from_iter([("name".into(), name.into()), ("value".into(), value.into())])
        };
        let if_qualifying = |value: String| format!("IIF(q < {}, {value}, NULL)", 100.0 * self.qualifying);
        let mut columns = Vec::new();
        match self.call {
            None => {}
            Some(Call::Connected) => {
                columns.extend(returned.iter().map(|name| column(name, if_qualifying(name.clone()))))
            }
            Some(Call::Unconnected) => {
                columns.extend(returned.iter().map(|name| column(name, if_qualifying(format!(":LKP.t(k).{name}")))))
            }
            Some(Call::Concatenated) => {
                lookup.insert("return".into(), "joined".into());
                columns.push(column("joined", if_qualifying(":LKP.t(k)".into())));
                columns.extend(returned.iter().zip(0..).map(|(name, at)| {
                    column(name, format!("SUBSTR(joined, {}, {})", 1 + at * self.width, self.width))
                }));
            }
        }
        if matches!(self.call, Some(Call::Unconnected | Call::Concatenated)) {
            lookup.extend(toml! { name = "t" args = ["k"] });
        }
        // A marker that never occurs keeps further lookups from sharing the first one's cache.
        let further = (1..self.lookups).map(|number| {
            lookup.clone().into_iter().chain([("lookup-null".into(), format!("none{number}").into())]).collect()
        });
        ([lookup.clone()].into_iter().chain(further).collect(), columns)
    }
}
