//! Opening any table for reading.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use crate::Result;
use crate::budget::Budget;
use crate::databases::{DatabaseTable, Selection};
use crate::error::{Doing, failed, usage};
use crate::formats::{Compression, FileInput, Format, ReadOptions};
use crate::origin::Role;
use crate::source::{Pieces, Reader, batches};
use crate::table::Table;
use crate::types::{Field, FieldNames, Kind, check_column_count};

/// What a table's columns cost, besides their cells: their descriptions in each step, and their places in each batch.
const COLUMN_BYTES: usize = 1536;

/// Reads the saved cache of this name as a table.
pub type OpenCache = fn(&str, &Budget) -> Result<Reader>;

/// A table and how to read it.
#[derive(Clone, Debug)]
pub struct Input {
    pub table: Table,
    pub options: ReadOptions,
    pub db_table: Option<String>,
    pub db_sql: Option<String>,
    pub role: Role,
}

pub struct OpenTable {
    pub reader: Reader,
    /// For a table that can also be asked for single keys.
    pub database: Option<Arc<DatabaseTable>>,
}

impl Input {
    pub fn selection(&self) -> Selection<'_> {
        Selection { table: self.db_table.as_deref(), sql: self.db_sql.as_deref(), role: self.role }
    }
    /// `wanted` names columns that the header must have, which tells it from title lines.
    pub fn open(&self, wanted: &[&str], budget: &Budget, open_cache: OpenCache) -> Result<OpenTable> {
        self.table.check_scheme()?;
        let name = self.table.to_string();
        if !self.table.is_database() && (self.db_table.is_some() || self.db_sql.is_some()) {
            return Err(usage!(
                "{} and {} are for databases, and {name} is none; name one as sqlite:FILE or postgres://...",
                self.role.option("table"),
                self.role.option("sql")
            ));
        }
        let mut database = None;
        let mut reader = match &self.table {
            Table::File(path) => self.open_file(File::open(path).doing("open", &name)?, wanted, budget)?,
            Table::Standard => self.open_file(
                std::io::stdin().as_fd().try_clone_to_owned().doing("read", &name)?.into(),
                wanted,
                budget,
            )?,
            Table::Database(own) => {
                database.insert(DatabaseTable::open(own, self.selection(), wanted, budget)?).clone().reader()
            }
            Table::Cache(name) => open_cache(name, budget)?,
            Table::Batches(batches) => {
                let batches = batches.0.lock().take().ok_or_else(|| usage!("{name} have been read already"))?;
                batches::batches(name, batches, None, budget.portion)?
            }
        };
        check_column_count(reader.fields.len(), &reader.origin.name)?;
        budget.hold(reader.fields.len() * COLUMN_BYTES, "the columns")?;
        self.describe(&mut reader.fields)?;
        Ok(OpenTable { reader, database })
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
        FieldNames::new(fields, &self.table).declare(fields, &self.options.types, true)
    }

    fn open_file(&self, file: File, wanted: &[&str], budget: &Budget) -> Result<Reader> {
        let name = self.table.to_string();
        let (watched, before) = (file.try_clone().doing("read", &name)?, file.metadata().doing("read", &name)?);
        let path = self.table.path();
        let format = self.options.format.or(path.and_then(Format::of)).unwrap_or_default();
        let input = FileInput {
            name: &name,
            compression: path.and_then(Compression::of),
            options: &self.options,
            role: self.role,
            wanted,
        };
        let mut reader = format.implementation().read(&input, file, budget)?;
        let source = reader.source;
        reader.source = Box::new(move |columns: &[usize]| -> Result<Pieces> {
            let mut pieces = source.start(columns)?;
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
