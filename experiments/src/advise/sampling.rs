//! What a job's tables are like, from their first rows.

use std::collections::HashSet;

use anyhow::Result;
use arrow_array::cast::AsArray;
use lookaside::options::{Operator, Tuning};
use lookaside::{Job, Lookup, Table};

pub const PAGE_BYTES: f64 = 4096.0;
const SAMPLE_ROWS: usize = 300_000;

/// A table's size, and its first keys.
#[derive(Default)]
struct Sample {
    rows: f64,
    value_bytes: f64,
    keys: Vec<String>,
}

/// `is_kept` picks the columns whose size counts.
fn sample(mut job: Job, keys: &[&str], is_kept: impl Fn(&str) -> bool + Sync) -> Result<Sample> {
    anyhow::ensure!(!matches!(job.source, Table::Standard), "advise cannot sample standard input; name a file");
    (job.steps, job.tuning, job.read.types) =
        (Vec::new(), Tuning { cache_dir: job.tuning.cache_dir.clone(), ..Tuning::default() }, Vec::new());
    let mut sample = Sample::default();
    job.stream(|batch| {
        sample.rows += batch.num_rows() as f64;
        if sample.keys.len() < SAMPLE_ROWS {
            let first = sample.keys.len();
            sample.keys.resize(first + batch.num_rows(), String::new());
            for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
                let text = arrow_cast::cast(column, &arrow_schema::DataType::Utf8)?;
                let cells = || text.as_string::<i32>().iter().map(Option::unwrap_or_default);
                if keys.iter().any(|key| key.eq_ignore_ascii_case(field.name().trim())) {
                    sample.keys[first..].iter_mut().zip(cells()).for_each(|(key, cell)| key.push_str(cell));
                } else if is_kept(field.name()) {
                    sample.value_bytes += cells().map(|cell| cell.len() + 1).sum::<usize>() as f64;
                }
            }
        }
        Ok(())
    })?;
    sample.value_bytes /= sample.keys.len().max(1) as f64;
    Ok(sample)
}

/// A leaf keeps its keys' common prefix once. Each key has a head of 4 or 8 bytes, and a tail for what that lacks.
fn index_entry_bytes(sorted: &[&String], sampled_share: f64, rows_per_page: f64) -> f64 {
    let leaves = sorted.chunks(((400.0 * sampled_share) as usize).max(2));
    let entry_bytes = |keys: &[&String]| {
        let prefix = keys[0].bytes().zip(keys[keys.len() - 1].bytes()).take_while(|(a, b)| a == b).count();
        let suffix = 1.0 + keys.iter().map(|key| key.len() - prefix).sum::<usize>() as f64 / keys.len() as f64;
        if suffix < 4.0 {
            4.0
        } else if suffix < 8.0 {
            8.0
        } else {
            suffix + 3.0
        }
    };
    leaves.clone().map(entry_bytes).sum::<f64>() / leaves.len().max(1) as f64 + 8.0 / rows_per_page.max(1.0)
}

/// What matters about one lookup.
#[derive(Clone)]
pub struct Shape {
    pub name: String,
    pub probes: f64,
    pub rows: f64,
    pub index_pages: f64,
    pub data_pages: f64,
    /// For the sampled probes that hit, how far through the table each lands.
    pub places: Vec<f64>,
    pub hit_share: f64,
    pub duplicate_share: f64,
    pub is_sorted: bool,
    pub is_saved: bool,
    /// What the rows take with their keys, if the conditions allow a hash index.
    pub hashed_bytes: Option<f64>,
}

pub fn shape(job: &Job, lookup: &Lookup) -> Result<Shape> {
    let equalities = || lookup.options.on.iter().filter(|condition| condition.operator == Operator::Equal);
    let source = sample(job.clone(), &equalities().map(|on| on.source.as_str()).collect::<Vec<_>>(), |_| false)?;
    let mut of_table = job.clone();
    (of_table.source, of_table.source_options.read.0) = (lookup.table.clone(), lookup.table_options.read.0.clone());
    (of_table.source_options.source_table, of_table.source_options.source_sql) =
        (lookup.table_options.lookup_table.clone(), lookup.table_options.lookup_sql.clone());
    let returned: Vec<_> = lookup.options.returned.iter().flat_map(|list| &list.0).collect();
    let is_returned =
        |name: &str| returned.is_empty() || returned.iter().any(|returned| returned.column.eq_ignore_ascii_case(name));
    let table = sample(of_table, &equalities().map(|on| on.lookup.as_str()).collect::<Vec<_>>(), is_returned)?;

    let (known, mut sorted): (HashSet<_>, Vec<_>) = (table.keys.iter().collect(), table.keys.iter().collect());
    sorted.sort_unstable();
    let sampled_share = table.keys.len() as f64 / table.rows.max(1.0);
    let distinct: HashSet<_> = source.keys.iter().collect();
    let hit_share = (distinct.iter().filter(|key| known.contains(*key)).count() as f64
        / distinct.len().max(1) as f64
        / sampled_share.max(1e-9))
    .min(1.0);
    // Whether a key hits is known only for the table's sampled rows, so a like share of all keys is taken to.
    let hits = |key: &&String| {
        if sampled_share < 1.0 {
            (xxhash_rust::xxh3::xxh3_64(key.as_bytes()) as f64) < hit_share * u64::MAX as f64
        } else {
            known.contains(key)
        }
    };
    let place = |key: &String| {
        let between = if sampled_share < 1.0 {
            xxhash_rust::xxh3::xxh3_64_with_seed(key.as_bytes(), 1) as f64 / u64::MAX as f64
        } else {
            0.0
        };
        (sorted.partition_point(|other| *other < key) as f64 + between) / (sorted.len() + 1) as f64
    };
    let places: Vec<_> = source.keys.iter().filter(hits).map(place).collect();
    let rows_per_page = ((PAGE_BYTES - 2.0) / (table.value_bytes + 3.0)).floor();
    let key_bytes = table.keys.iter().map(String::len).sum::<usize>() as f64 / table.keys.len().max(1) as f64;
    let is_exact = equalities().count() == lookup.options.on.len() && lookup.options.order_by.is_empty();
    Ok(Shape {
        // A key has a mark at each end, and a record a header of about four bytes.
        hashed_bytes: is_exact.then_some(table.rows * (key_bytes + table.value_bytes + 6.0)),
        name: lookup.name.clone().unwrap_or_else(|| lookup.table.to_string()),
        probes: source.rows,
        rows: table.rows,
        index_pages: table.rows * index_entry_bytes(&sorted, sampled_share, rows_per_page) / PAGE_BYTES,
        data_pages: if rows_per_page >= 1.0 {
            table.rows / rows_per_page
        } else {
            table.rows * table.value_bytes / PAGE_BYTES
        },
        hit_share: places.len() as f64 / source.keys.len().max(1) as f64,
        places,
        duplicate_share: 1.0 - known.len() as f64 / table.keys.len().max(1) as f64,
        is_sorted: table.keys.is_sorted(),
        is_saved: lookup.cache.cache.is_some() || lookup.cache.persistent || matches!(lookup.table, Table::Cache(_)),
    })
}
