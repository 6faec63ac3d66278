//! Opening any table for writing.

use std::path::Path;

use clap::{Args, ValueEnum};

use crate::Result;
use crate::arguments::choice;
use crate::budget::Budget;
use crate::databases::{OutputTable, Transactions, open_sink};
use crate::error::usage;
use crate::formats::{Compression, FileOutput, Format, delimiter};
use crate::sink::{Contents, Sink, StagedFile};
use crate::table::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OutputMode {
    /// Keep the table's rows
    Append,
    /// Delete them in the same transaction
    Replace,
}

/// Where the rows go.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// A file, sqlite:FILE or postgres://... [default: standard output]
    #[arg(short, long, value_name = "OUT", value_parser = Table::parser())]
    pub output: Option<Table>,
    /// The output's format [default: by its extension, else csv]
    #[arg(long, value_name = "FORMAT", value_parser = choice::<Format>())]
    pub output_format: Option<Format>,
    /// The output's cell separator
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub output_delimiter: Option<u8>,
    /// The database table to add the rows to, which is created if need be
    #[arg(long, value_name = "TABLE")]
    pub output_table: Option<String>,
    /// What becomes of the rows that the output table has [default: append]
    #[arg(long, value_name = "MODE")]
    pub output_mode: Option<OutputMode>,
    /// Replace only the output table's rows for which this condition, in the database's own SQL, is true
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub replace_where: Option<String>,
}

impl OutputOptions {
    /// Whether rows are seen as they are written, as in a pipe or on a terminal.
    pub fn is_live(&self) -> bool {
        let path = match &self.output {
            None | Some(Table::Standard) => Path::new("/proc/self/fd/1"),
            Some(Table::File(path)) => path,
            Some(_) => return false,
        };
        path.metadata().is_ok_and(|file| !file.is_file())
    }

    /// SQL that is true for the output table's rows that are replaced.
    fn replaced(&self) -> Result<Option<String>> {
        match (self.output_mode, &self.replace_where) {
            (Some(OutputMode::Append), Some(_)) => Err(usage!("--replace-where contradicts --output-mode append")),
            (_, Some(condition)) => Ok(Some(condition.clone())),
            (Some(OutputMode::Replace), None) => Ok(Some("1 = 1".into())),
            (Some(OutputMode::Append) | None, None) => Ok(None),
        }
    }
}

/// The extensions of formats that are not written, and of archives.
const FOREIGN_EXTENSIONS: [&str; 43] = [
    "7z", "accdb", "avro", "br", "db", "db3", "dbf", "ddb", "dta", "duckdb", "geojson", "gpkg", "h5", "hdf5", "htm",
    "html", "lz4", "lzma", "mdb", "ods", "orc", "pdf", "pickle", "pkl", "rar", "rds", "sas7bdat", "sav", "snappy",
    "sql", "sqlite", "sqlite3", "tar", "tgz", "xls", "xlsb", "xlsm", "xlsx", "xml", "xz", "yaml", "yml", "zip",
];

fn format_of(options: &OutputOptions, path: Option<&Path>) -> Result<Format> {
    if let Some(format) =
        options.output_format.or(path.and_then(Format::of).filter(|own| own.implementation().is_written()))
    {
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
    open_beside(&Transactions::default(), options, contents, budget)
}

/// A table in the database of one of the `transactions` is written in that transaction.
pub fn open_beside(
    transactions: &Transactions,
    options: &OutputOptions,
    contents: &Contents,
    budget: &Budget,
) -> Result<Box<dyn Sink>> {
    let table = options.output.as_ref().unwrap_or(&Table::Standard);
    table.check_scheme()?;
    let path = match (table, &options.output_table) {
        (Table::Database(database), Some(name)) => {
            let output = OutputTable { database, name, replaced: options.replaced()? };
            return open_sink(output, contents, transactions, budget);
        }
        (Table::Database(_), None) => return Err(usage!("name the table in {table} with --output-table")),
        (_, Some(_)) => return Err(usage!("--output-table needs a database as the output, such as -o sqlite:FILE")),
        _ if options.replace_where.is_some() || options.output_mode == Some(OutputMode::Append) => {
            return Err(usage!(
                "--output-mode append and --replace-where are for a table; a file is always written whole"
            ));
        }
        (Table::File(path), None) => Some(path.as_path()),
        (Table::Standard, None) => None,
        (Table::Cache(_) | Table::Batches(_), None) => return Err(usage!("{table} cannot be an output")),
    };
    let format = format_of(options, path)?.implementation();
    let compression = path.and_then(Compression::of);
    if compression.is_some() && !format.is_text() {
        return Err(usage!("only text formats are compressed from outside; drop the last extension of {table}"));
    }
    format.check_columns(&contents.fields)?;
    budget.hold(compression.map_or(0, |compression| compression.memory_bytes() * budget.threads), "compressing")?;
    // A pipe or a device would show whatever a format writes first.
    let is_direct = path.is_none() || options.is_live();
    let path = if transactions.is_trial && is_direct { Some(Path::new("/dev/null")) } else { path };
    let output = FileOutput { file: StagedFile::create(path)?, compression, delimiter: options.output_delimiter };
    format.write(output, contents, budget)
}
