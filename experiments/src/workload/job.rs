//! The job file that a workload comes to.

use std::path::Path;

use clap::Args;
use toml::{Table, toml};

use super::{Call, Engine, Home, Saved, Scenario, Workload};

/// Where a job's tables are.
#[derive(Clone, Default)]
pub struct Tables {
    pub source: String,
    pub lookup: String,
    /// Their names in the lookup table's database.
    pub source_name: String,
    pub lookup_name: String,
}

/// What the factor `pool` comes to.
#[derive(Clone, Copy)]
pub struct Memory {
    pub limit_bytes: u64,
    /// The index's and the data's, unless they are left to the engine.
    pub pool_bytes: Option<[u64; 2]>,
}

/// All that a job needs besides its workload.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub tables: &'a Tables,
    pub cache_dir: &'a Path,
    pub cache_name: &'a str,
    pub memory: Option<Memory>,
}

fn set(table: &mut Table, key: &str, value: impl ToString) {
    table.insert(key.into(), value.to_string().into());
}

impl Workload {
    pub fn job(&self, setting: &Setting) -> Table {
        let tables = setting.tables;
        let mut job = self.tuning(setting);
        set(&mut job, "source", if self.source_delay_ms > 0 { "-" } else { &tables.source });
        if self.scenario == Scenario::SqlJoin && self.home != Home::File {
            let Tables { source_name: source, lookup_name: table, .. } = tables;
            let returned = self.returned_names().join(", ");
            let join = format!(
                "SELECT n, {source}.k, q, {returned} FROM {source} LEFT JOIN {table} ON {source}.k = {table}.k"
            );
            set(&mut job, "source", &tables.lookup);
            set(&mut job, "source-sql", join);
            return job;
        }
        if self.source_in_database && self.home != Home::File {
            set(&mut job, "source", &tables.lookup);
            set(&mut job, "source-table", &tables.source_name);
        }
        let mut lookup = self.lookup(setting);
        let tuning = lookaside::options::Tuning::augment_args(clap::Command::new(""));
        for (key, value) in self.options.clone() {
            // A level cannot be left out, so this one stands for no feature.
            if key == "ring" && value.as_str() == Some("none") {
                continue;
            }
            let is_tuning = tuning.get_arguments().any(|option| option.get_long() == Some(&key));
            let section = if is_tuning { &mut job } else { &mut lookup };
            section.insert(key, value);
        }
        let columns = self.computed_columns(&mut lookup);
        let mut lookups = vec![lookup; self.lookups];
        // A marker that never occurs keeps further lookups from sharing the first one's cache.
        for (number, further) in lookups.iter_mut().enumerate().skip(1) {
            set(further, "lookup-null", format!("none{number}"));
        }
        job.insert("lookup".into(), lookups.into());
        job.insert("column".into(), columns.into());
        job
    }

    fn returned_names(&self) -> Vec<String> {
        (1..=self.returned).map(|column| format!("c{column}")).collect()
    }

    fn tuning(&self, setting: &Setting) -> Table {
        let mut tuning = match self.engine {
            Engine::Classic => toml! { build = "insert" probe = "row" io = "pread" eviction = "lru" },
            Engine::Tuned => toml! { build = "bulk" },
            Engine::Defaults => Table::new(),
        };
        set(&mut tuning, "cache-dir", setting.cache_dir.display());
        if let Some(memory) = setting.memory {
            set(&mut tuning, "memory", memory.limit_bytes);
            if let Some([index_bytes, data_bytes]) = memory.pool_bytes {
                set(&mut tuning, "index-cache", index_bytes);
                set(&mut tuning, "data-cache", data_bytes);
            }
        }
        tuning
    }

    fn lookup(&self, setting: &Setting) -> Table {
        let mut lookup = Table::new();
        set(&mut lookup, "table", &setting.tables.lookup);
        if self.saved != Saved::No {
            set(&mut lookup, "cache", setting.cache_name);
            set(&mut lookup, "recache", self.saved == Saved::Stale);
        }
        if self.table.is_none() {
            lookup.extend(toml! { on = "k" type = "k=int" });
            set(&mut lookup, "return", self.returned_names().join(","));
        }
        let name = &setting.tables.lookup_name;
        if self.home != Home::File && self.selectivity < 1.0 {
            // Against a fraction, PostgreSQL would cast the column and pass over its index.
            let bound = (7.0 * self.selectivity * self.lookup_rows as f64).round();
            set(&mut lookup, "lookup-sql", format!("SELECT * FROM {name} WHERE k < {bound}"));
        } else if self.home != Home::File {
            set(&mut lookup, "lookup-table", name);
        }
        if let Some(prebuild) = self.prebuild {
            set(&mut lookup, "prebuild", prebuild);
        }
        lookup
    }

    /// The columns for the factor `call`, which may make the lookup unconnected. A source row qualifies if its `q`,
    /// which is uniform from 0 to 99, is low enough.
    fn computed_columns(&self, lookup: &mut Table) -> Vec<Table> {
        let Some(call) = self.call else { return Vec::new() };
        let column = |name: &str, value: String| toml! { name = name value = value };
        let if_qualifying = |value: &str| format!("IIF(q < {}, {value}, NULL)", 100.0 * self.qualifying);
        let mut columns = Vec::new();
        if call != Call::Connected {
            lookup.extend(toml! { name = "t" args = ["k"] });
        }
        if call == Call::Concatenated {
            set(lookup, "return", "joined");
            columns.push(column("joined", if_qualifying(":LKP.t(k)")));
        }
        for (place, name) in self.returned_names().iter().enumerate() {
            let value = match call {
                Call::Connected => if_qualifying(name),
                Call::Unconnected => if_qualifying(&format!(":LKP.t(k).{name}")),
                Call::Concatenated => format!("SUBSTR(joined, {}, {})", 1 + place * self.width, self.width),
            };
            columns.push(column(name, value));
        }
        columns
    }
}
