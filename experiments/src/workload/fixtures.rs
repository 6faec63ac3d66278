//! Tables and caches that are made once and reused between trials.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::generated::{Generator, LookupTable, Source};
use super::{DbIndex, Home, Scenario, Tables, Workload};

pub struct Fixtures {
    pub dir: PathBuf,
    pub postgres: Option<String>,
    seed: u64,
    /// By description.
    made: HashMap<String, String>,
    postgres_tables: Vec<String>,
}

impl Fixtures {
    pub fn new(dir: &Path, seed: u64, postgres: Option<String>) -> Self {
        Self { dir: dir.into(), postgres, seed, made: HashMap::new(), postgres_tables: Vec::new() }
    }

    /// Returns the name under which `make` made it, now or earlier.
    pub fn once(&mut self, description: String, make: impl FnOnce(&mut Self, &str) -> Result<()>) -> Result<String> {
        if !self.made.contains_key(&description) {
            let name = format!(
                "lookaside_lab_{}_{:x}",
                std::process::id(),
                xxhash_rust::xxh3::xxh3_64(description.as_bytes())
            );
            make(self, &name)?;
            // Otherwise the kernel would write it back during some trial.
            rustix::fs::syncfs(std::fs::File::open(&self.dir)?)?;
            self.made.insert(description.clone(), name);
        }
        Ok(self.made[&description].clone())
    }

    fn file(&mut self, generator: &dyn Generator) -> Result<String> {
        let name = self.once(format!("{generator:?}"), |fixtures, name| {
            let mut file = BufWriter::with_capacity(1 << 20, std::fs::File::create(fixtures.dir.join(name))?);
            generator.write_csv(&mut file)?;
            Ok(file.flush()?)
        })?;
        Ok(self.dir.join(name).display().to_string())
    }

    /// The tables of one of a workload's processes.
    pub fn tables(&mut self, workload: &Workload, process: usize) -> Result<Tables> {
        if let Some((source, lookup)) = workload.source.clone().zip(workload.table.clone()) {
            return Ok(Tables { source, lookup, ..Tables::default() });
        }
        let seed = self.seed.wrapping_add(workload.reseed << 32);
        let source_seed = seed.wrapping_add(if workload.own_sources { (process as u64) << 16 } else { 0 });
        let source = self.file(&Source::of(workload, source_seed))?;
        let table = LookupTable::of(workload, seed);
        let lookup = self.file(&table)?;
        let names = table.value_names();
        if workload.home == Home::File {
            return Ok(Tables { source, lookup, ..Tables::default() });
        }
        let url = if workload.home == Home::Sqlite {
            format!("sqlite:{}", self.dir.join("tables.db").display())
        } else {
            self.postgres.clone().context("no --postgres")?
        };
        let index = match workload.db_index {
            DbIndex::None => None,
            DbIndex::Key => Some("k".to_owned()),
            DbIndex::Covering => Some(format!("k, {}", names[..workload.returned.min(names.len())].join(", "))),
        };
        let table = self.database_table(&url, &lookup, &format!("k bigint, {} text", names.join(" text, ")), index)?;
        let source_table = (workload.scenario == Scenario::SqlJoin || workload.source_in_database)
            .then(|| self.database_table(&url, &source, "n bigint, k bigint, q bigint", None))
            .transpose()?;
        Ok(Tables { source, lookup: url, source_name: source_table.unwrap_or_default(), lookup_name: table })
    }

    fn execute(url: &str, sql: &str) -> Result<()> {
        Ok(lookaside::Table::new(url).execute(sql)?)
    }

    fn database_table(&mut self, url: &str, file: &str, columns: &str, index: Option<String>) -> Result<String> {
        self.once(format!("{url} {file} {index:?}"), |fixtures, name| {
            Self::execute(url, &format!("CREATE TABLE {name} ({columns})"))?;
            fixtures.postgres_tables.extend(url.starts_with("postgres").then(|| name.to_owned()));
            let mut load = lookaside::Job::new(lookaside::Table::new(file));
            load.output.output = Some(lookaside::Table::new(url));
            load.output.output_table = Some(name.into());
            load.run(&Default::default())?;
            if let Some(columns) = index {
                Self::execute(url, &format!("CREATE INDEX {name}_i ON {name} ({columns})"))?;
            }
            Self::execute(url, &format!("ANALYZE {name}"))?;
            // Reading a new table sets its hint bits, which would otherwise be written during the first trial.
            if url.starts_with("postgres") {
                Self::execute(url, &format!("SELECT count(c) FROM {name} c"))
            } else {
                Ok(())
            }
        })
    }
}

impl Drop for Fixtures {
    fn drop(&mut self) {
        if let Some(url) = self.postgres.as_ref().filter(|_| !self.postgres_tables.is_empty()) {
            let _ = Self::execute(url, &format!("DROP TABLE IF EXISTS {}", self.postgres_tables.join(", ")));
        }
    }
}
