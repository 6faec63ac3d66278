//! Writing batches to any table. Threads encode their own batches, and take turns only to write them.

mod caller;
mod ipc;
mod parquet;
mod staged;
mod text;
pub(crate) mod typed;

use std::path::Path;

use arrow_array::timezone::Tz;
pub use caller::{Consumer, to_caller};
pub use staged::StagedFile;

use crate::batch::{BadRow, Batch};
use crate::budget::Budget;
use crate::compression::Compression;
use crate::error::usage;
use crate::options::{Format, OutputOptions};
use crate::origin::Origin;
use crate::types::Field;
use crate::workers::{Gate, Turn};
use crate::{Result, Table};

/// A batch's place in the order of one sink.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub turn: &'a Turn<'a>,
    pub gate: Gate,
    pub is_last_part: bool,
}

impl Slot<'_> {
    pub fn in_order<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.turn.in_order(self.gate, self.is_last_part, work)
    }
}

/// What an output is given.
#[derive(Clone)]
pub struct Contents {
    pub fields: Vec<Field>,
    /// Where the rows came from, which a message about one names.
    pub origin: Origin,
    /// That of timestamps without an offset.
    pub zone: Option<Tz>,
}

/// Nothing shows until `publish`, except on a pipe or a device.
pub trait Sink: Send + Sync {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()>;

    /// The rows that have a value in one of `columns` which the output cannot hold. The batch may lack later columns.
    /// `slot` is at another gate than that of `write`.
    fn bad_rows(&self, _batch: &Batch, _columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        Ok(Vec::new())
    }

    /// Does all that can still fail for want of space. With `durable`, what is published survives a power loss.
    fn finish(&self, durable: bool) -> Result<()>;

    fn publish(&self) -> Result<()>;

    /// After a durable `finish`, says that the whole job has committed, and so will not be run again.
    fn settle(&self) -> Result<()> {
        Ok(())
    }
}

/// The extensions of formats that are not written, and of archives.
const FOREIGN_EXTENSIONS: [&str; 43] = [
    "7z", "accdb", "avro", "br", "db", "db3", "dbf", "ddb", "dta", "duckdb", "geojson", "gpkg", "h5", "hdf5", "htm",
    "html", "lz4", "lzma", "mdb", "ods", "orc", "pdf", "pickle", "pkl", "rar", "rds", "sas7bdat", "sav", "snappy",
    "sql", "sqlite", "sqlite3", "tar", "tgz", "xls", "xlsb", "xlsm", "xlsx", "xml", "xz", "yaml", "yml", "zip",
];

fn format_of(options: &OutputOptions, path: Option<&Path>) -> Result<Format> {
    if let Some(format) = options.output_format.or(path.and_then(Format::of)) {
        return Ok(format);
    }
    let extension = path.and_then(|path| Compression::strip(path).extension()?.to_str()).unwrap_or_default();
    match FOREIGN_EXTENSIONS.iter().find(|own| own.eq_ignore_ascii_case(extension)) {
        Some(extension) => Err(usage!(
            "a .{extension} file cannot be written, and would hold CSV; choose .csv, .tsv, .jsonl, .parquet, .arrow \
             or sqlite:FILE, or give --output-format"
        )),
        None => Ok(Format::Csv),
    }
}

pub fn open(options: &OutputOptions, contents: &Contents, budget: &Budget) -> Result<Box<dyn Sink>> {
    let table = options.output.as_ref().unwrap_or(&Table::Standard);
    table.check_scheme()?;
    let path = match (table, &options.output_table) {
        (Table::Sqlite(_) | Table::Postgres(_), Some(name)) => {
            return crate::db::open_sink(table, name, contents, budget);
        }
        (Table::Sqlite(_) | Table::Postgres(_), None) => {
            return Err(usage!("name the table in {table} with --output-table"));
        }
        (_, Some(_)) => return Err(usage!("--output-table needs a database as the output, such as -o sqlite:FILE")),
        (Table::File(path), None) => Some(path.as_path()),
        (Table::Standard, None) => None,
        (Table::Cache(_) | Table::Batches(_), None) => return Err(usage!("{table} cannot be an output")),
    };
    let (format, compression) = (format_of(options, path)?, path.and_then(Compression::of));
    if compression.is_some() && matches!(format, Format::Parquet | Format::Arrow) {
        return Err(usage!("only text formats are compressed from outside; drop the last extension of {table}"));
    }
    if !matches!(format, Format::Csv | Format::Tsv) {
        typed::check_distinct_names(&contents.fields)?;
    }
    budget.hold(compression.map_or(0, |compression| compression.memory_bytes() * budget.threads), "compressing")?;
    let file = StagedFile::create(path)?;
    let delimiter = match format {
        Format::Parquet => return parquet::open(file, contents, budget),
        Format::Arrow => return ipc::open(file, contents),
        Format::Jsonl => None,
        Format::Csv | Format::Tsv => Some(options.output_delimiter.unwrap_or(format.delimiter())),
    };
    Ok(Box::new(text::TextSink::new(file, contents, delimiter, compression)))
}
