//! Generated tables, made once and reused between trials.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::workload::{Call, DbIndex, Home, Order, Scenario, Skew, Tables, Workload};

pub struct Fixtures {
    pub dir: PathBuf,
    pub postgres: Option<String>,
    seed: u64,
    /// By description.
    made: HashMap<String, String>,
    postgres_tables: Vec<String>,
}

/// The lookup table's row that each source row asks for, or for a miss, the number of keys plus the row
/// that it falls after.
pub fn probed_rows(workload: &Workload, seed: u64) -> Vec<usize> {
    let (mut random, keys) = (Rng::with_seed(seed ^ 1), workload.lookup_rows.div_ceil(workload.rows_per_key));
    let row = |_| match workload.skew {
        _ if random.f64() < workload.miss_share => keys + random.usize(..keys),
        Skew::Uniform => random.usize(..keys),
        // Rank r has a chance in proportion to 1/r, and the ranks are scattered over the table.
        Skew::Zipf => ((keys as f64).powf(random.f64()) as usize).wrapping_mul(2_654_435_761) % keys,
    };
    (0..workload.source_rows).map(row).collect()
}

fn arrange<T: Ord>(rows: &mut [T], order: Order, random: &mut Rng) {
    rows.sort_unstable();
    match order {
        Order::Sorted => {}
        Order::Reversed => rows.reverse(),
        Order::Random => random.shuffle(rows),
        Order::NearlySorted => {
            (0..rows.len() / 100).for_each(|_| rows.swap(random.usize(..rows.len()), random.usize(..rows.len())))
        }
    }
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

    fn file(
        &mut self,
        description: String,
        fill: impl FnOnce(&mut dyn Write, &mut Rng) -> std::io::Result<()>,
    ) -> Result<String> {
        let name = self.once(description, |fixtures, name| {
            let mut file = BufWriter::new(std::fs::File::create(fixtures.dir.join(name))?);
            Ok(fill(&mut file, &mut Rng::with_seed(fixtures.seed)).and_then(|()| file.flush())?)
        })?;
        Ok(self.dir.join(name).display().to_string())
    }

    pub fn tables(&mut self, workload: &Workload) -> Result<Tables> {
        let &Workload {
            lookup_rows,
            source_rows,
            order,
            source_order,
            skew,
            miss_share,
            rows_per_key,
            columns,
            width,
            ..
        } = workload;
        if let Some((source, lookup)) = workload.source.clone().zip(workload.table.clone()) {
            return Ok(Tables { source, lookup, ..Tables::default() });
        }
        let (seed, is_joined) = (self.seed, workload.call == Some(Call::Concatenated));
        let source = self.file(
            format!("{:?}", (source_rows, lookup_rows, rows_per_key, source_order, skew, miss_share)),
            |out, random| {
                let keys = lookup_rows.div_ceil(rows_per_key);
                let key = |row: usize| 7 * (row % keys) + 3 + row / keys;
                let mut rows: Vec<_> = probed_rows(workload, seed).into_iter().map(key).zip(0usize..).collect();
                if source_order != Order::Random {
                    arrange(&mut rows, source_order, random);
                }
                writeln!(out, "n,k,q").and_then(|()| {
                    rows.iter().try_for_each(|(key, number)| writeln!(out, "{number},{},{}", key, number * 37 % 100))
                })
            },
        )?;
        let names: Vec<_> =
            if is_joined { vec!["joined".into()] } else { (1..=columns).map(|column| format!("c{column}")).collect() };
        let lookup = self.file(format!("{:?}", (lookup_rows, rows_per_key, order, &names, width)), |out, random| {
            let mut rows: Vec<_> = (0..lookup_rows).map(|row| row / rows_per_key).collect();
            arrange(&mut rows, order, random);
            writeln!(out, "k,{}", names.join(","))?;
            rows.iter().try_for_each(|&row| {
                let cell = |column: usize| {
                    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&(row << 8 | column).to_le_bytes()))
                        .repeat(width.div_ceil(16))[..width]
                        .to_owned()
                };
                writeln!(
                    out,
                    "{},{}",
                    7 * row + 3,
                    (0..columns).map(cell).collect::<Vec<_>>().join(if is_joined { "" } else { "," })
                )
            })
        })?;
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
        let source_table = (workload.scenario == Scenario::SqlJoin)
            .then(|| self.database_table(&url, &source, "n bigint, k bigint, q bigint", None))
            .transpose()?;
        Ok(Tables { source, lookup: url, names: [source_table.unwrap_or_default(), table] })
    }

    fn execute(url: &str, sql: &str) -> Result<()> {
        Ok(lookaside::Table::new(url).execute(sql)?)
    }

    fn database_table(&mut self, url: &str, file: &str, columns: &str, index: Option<String>) -> Result<String> {
        self.once(format!("{url} {file} {index:?}"), |fixtures, name| {
            Self::execute(url, &format!("CREATE TABLE {name} ({columns})"))?;
            fixtures.postgres_tables.extend(url.starts_with("postgres").then(|| name.to_owned()));
            let mut load = lookaside::Job::new(lookaside::Table::new(file));
            (load.output.output, load.output.output_table) = (Some(lookaside::Table::new(url)), Some(name.into()));
            load.run(&Default::default())?;
            index
                .map(|columns| Self::execute(url, &format!("CREATE INDEX {name}_i ON {name} ({columns})")))
                .transpose()?;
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
