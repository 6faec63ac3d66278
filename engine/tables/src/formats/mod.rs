//! File formats. Each is a [`FileFormat`], with a line in [`Format`].

mod arrow;
mod compression;
mod delimited;
mod jsonl;
mod opener;
mod options;
mod parquet;
mod text;
mod titles;
mod workbook;

use std::fs::File;
use std::io::Seek;
use std::path::Path;

pub use compression::Compression;
use lookaside_store::choice::Choice;
pub(crate) use opener::FileOpener;
pub(crate) use options::delimiter;
pub use options::{Quote, ReadOptions};

use crate::Result;
use crate::budget::Budget;
use crate::error::Doing;
use crate::origin::Role;
use crate::sink::typed::check_distinct_names;
use crate::sink::{Contents, Sink, StagedFile};
use crate::source::Reader;
use crate::types::Field;

// Saved caches record a format by its place in this list, so a new one goes last.
lookaside_store::choices! {
    /// A format's names are also its files' extensions.
    pub enum Format -> &'static dyn FileFormat {
        /// Comma-separated values
        Csv("csv") => &delimited::CSV,
        /// Tab-separated values
        Tsv("tsv") => &delimited::TSV,
        /// JSON Lines. An array of objects is read too
        Jsonl("jsonl", "ndjson", "json") => &jsonl::JsonLines,
        /// Apache Parquet
        Parquet("parquet", "pq") => &parquet::Parquet,
        /// Arrow IPC
        Arrow("arrow", "ipc", "feather") => &arrow::FILE,
        /// Arrow IPC's stream format
        ArrowStream("arrow-stream", "arrows") => &arrow::STREAM,
        /// A workbook of Excel or OpenDocument, which is only read
        Workbook("xlsx", "xlsm", "xls", "ods") => &workbook::Workbook,
    }
}

impl Format {
    /// By a file's extension, under that of any compression.
    pub fn of(path: &Path) -> Option<Self> {
        Self::named(Compression::strip(path).extension()?.to_str()?)
    }
}

pub(crate) struct FileInput<'a> {
    /// As messages show it.
    pub name: &'a str,
    pub compression: Option<Compression>,
    pub options: &'a ReadOptions,
    pub role: Role,
    /// The columns that will be compared, which tell a header from title lines.
    pub wanted: &'a [&'a str],
}

pub(crate) struct FileOutput {
    pub file: StagedFile,
    pub compression: Option<Compression>,
    pub delimiter: Option<u8>,
}

pub(crate) trait FileFormat: Sync {
    /// `file` may be a pipe. What the reader will hold beyond its batches is reserved from `budget`.
    fn read(&self, input: &FileInput, file: File, budget: &Budget) -> Result<Reader>;

    fn write(&self, output: FileOutput, contents: &Contents, budget: &Budget) -> Result<Box<dyn Sink>>;

    fn is_written(&self) -> bool {
        true
    }

    /// Whether its files may be compressed from outside.
    fn is_text(&self) -> bool {
        false
    }

    /// Refuses an output's columns before its file is made.
    fn check_columns(&self, fields: &[Field]) -> Result<()> {
        check_distinct_names(fields)
    }
}

/// For formats that have their index at the end.
fn copy_to_file(mut pipe: impl std::io::Read, name: &str, budget: &Budget) -> Result<File> {
    let mut copy = budget.temporary_file()?;
    std::io::copy(&mut pipe, &mut copy).and_then(|_| copy.rewind()).doing("copy", name)?;
    Ok(copy)
}
