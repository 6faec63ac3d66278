//! Reading any table as batches.

mod ahead;
mod chunks;
mod columnar;
mod delimited;
mod footer;
mod header;
mod ipc;
mod json;
mod json_line;
pub mod parquet;
mod scanner;

use std::fs::File;
use std::io::Seek;
use std::os::fd::AsFd;
use std::sync::Arc;

pub use lookaside_values::origin::Origin;

use crate::batch::Batch;
use crate::budget::Budget;
use crate::db::DatabaseTable;
use crate::error::{Doing, failed, usage};
use crate::options::{Format, ReadOptions};
use crate::origin::Role;
use crate::types::{Field, Kind, Names, check_column_count};
use crate::{Result, Table};

/// A batch to be. Reading it took turns with the other threads, and finishing it does not.
pub type Piece = Box<dyn FnOnce() -> Result<Batch> + Send>;
pub type Pieces = Box<dyn FnMut() -> Result<Option<Piece>> + Send>;

/// Reads the saved cache of this name as a table.
pub type OpenCache = fn(&str, &Budget) -> Result<Reader>;

pub fn ready(batch: Batch) -> Piece {
    Box::new(|| Ok(batch))
}

/// A table and how to read it.
#[derive(Clone, Debug)]
pub struct Input {
    pub table: Table,
    pub options: ReadOptions,
    pub db_table: Option<String>,
    pub db_sql: Option<String>,
    pub role: Role,
}

/// Starts the reading. The batches have every column, but only those listed need hold values.
type Start = Box<dyn FnOnce(&[usize]) -> Result<Pieces> + Send>;

/// A table whose columns are known.
pub struct Reader {
    pub origin: Origin,
    pub fields: Vec<Field>,
    /// Estimates of its size in a cache.
    pub bytes: Option<u64>,
    pub rows: Option<u64>,
    pub database: Option<Arc<DatabaseTable>>,
    pub start: Start,
}

impl Reader {
    pub fn new(
        name: String,
        fields: Vec<Field>,
        start: impl FnOnce(&[usize]) -> Result<Pieces> + Send + 'static,
    ) -> Self {
        Self {
            origin: Origin { name, ..Origin::default() },
            fields,
            bytes: None,
            rows: None,
            database: None,
            start: Box::new(start),
        }
    }

    pub fn all_columns(self) -> Result<Pieces> {
        (self.start)(&Vec::from_iter(0..self.fields.len()))
    }
}

impl Input {
    /// `wanted` names columns that the header must have, which tells it from title lines.
    pub fn open(&self, wanted: &[&str], budget: &Budget, open_cache: OpenCache) -> Result<Reader> {
        self.table.check_scheme()?;
        let name = self.table.to_string();
        if !self.table.is_database() && (self.db_table.is_some() || self.db_sql.is_some()) {
            return Err(usage!(
                "{} and {} are for databases, and {name} is none; name one as sqlite:FILE or postgres://...",
                self.role.option("table"),
                self.role.option("sql")
            ));
        }
        let mut reader = match &self.table {
            Table::File(path) => self.open_file(File::open(path).doing("open", &name)?, wanted, budget)?,
            Table::Standard => self.open_file(
                std::io::stdin().as_fd().try_clone_to_owned().doing("read", &name)?.into(),
                wanted,
                budget,
            )?,
            Table::Sqlite(_) | Table::Postgres(_) => DatabaseTable::open(self, wanted, budget)?.reader(),
            Table::Cache(name) => open_cache(name, budget)?,
            Table::Batches(batches) => {
                let batches = batches.0.lock().take().ok_or_else(|| usage!("{name} have been read already"))?;
                columnar::batches(name, batches, None, budget.portion)?
            }
        };
        check_column_count(reader.fields.len(), &reader.origin.name)?;
        self.describe(&mut reader.fields)?;
        Ok(reader)
    }

    /// Marks fields with what the options say about their values.
    pub fn describe(&self, fields: &mut [Field]) -> Result<()> {
        let marks = self.options.number_marks()?;
        let nan_is_null = self.options.null.iter().any(|marker| marker.eq_ignore_ascii_case("nan"));
        for field in fields.iter_mut() {
            field.role = Some(self.role);
            let markers = match field.own_kind() {
                Kind::Text if field.has_plain_spelling => self.options.null.clone(),
                Kind::Text if field.holds_text() => {
                    field.marks.decimal_comma |= marks.decimal_comma;
                    field.marks.thousands = marks.thousands.or(field.marks.thousands);
                    self.options.null.clone()
                }
                Kind::Float | Kind::Float32 | Kind::Decimal if nan_is_null => vec!["NaN".into()],
                _ => Vec::new(),
            };
            for marker in markers {
                if !field.nulls.contains(&marker) {
                    field.nulls.push(marker);
                }
            }
        }
        Names::new(fields, &self.table).declare(fields, &self.options.types, true)
    }

    fn open_file(&self, file: File, wanted: &[&str], budget: &Budget) -> Result<Reader> {
        let name = self.table.to_string();
        let (watched, before) = (file.try_clone().doing("read", &name)?, file.metadata().doing("read", &name)?);
        let mut reader = match self.options.format.or(self.table.path().and_then(Format::of)).unwrap_or(Format::Csv) {
            Format::Parquet => parquet::open(&name, file, budget)?,
            Format::Arrow => ipc::open(&name, file, budget)?,
            Format::Jsonl => json::open(self, file, wanted, budget)?,
            format => delimited::open(self, file, format, wanted, budget)?,
        };
        let start = reader.start;
        reader.start = Box::new(move |columns| {
            let mut pieces = start(columns)?;
            Ok(Box::new(move || {
                let piece = pieces();
                let state = |file: &std::fs::Metadata| (file.len(), file.modified().ok());
                if !matches!(piece, Ok(Some(_)))
                    && before.is_file()
                    && watched.metadata().is_ok_and(|now| state(&now) != state(&before))
                {
                    return Err(failed!(Io, "{name} changed while it was being read; run again once it is complete"));
                }
                piece
            }))
        });
        Ok(reader)
    }
}

/// Reads on a thread of its own from something that pushes its batches. The thread ends when they are not wanted.
pub fn pushed(produce: impl FnOnce(&mut dyn FnMut(Piece) -> Result<()>) -> Result<()> + Send + 'static) -> Pieces {
    let mut pieces = ahead::on_own_thread(1, |send| {
        if let Err(error) = produce(&mut |piece| send(Ok(piece)).then_some(()).ok_or(crate::Error::closed())) {
            send(Err(error));
        }
    });
    Box::new(move || pieces.next().transpose())
}

/// For formats that have their index at the end.
fn copy_to_file(mut pipe: impl std::io::Read, name: &str, budget: &Budget) -> Result<File> {
    let mut copy = budget.temporary_file()?;
    std::io::copy(&mut pipe, &mut copy).and_then(|_| copy.rewind()).doing("copy", name)?;
    Ok(copy)
}
