//! Opening any table for reading.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use crate::Result;
use crate::budget::Budget;
use crate::databases::{DatabaseTable, Selection};
use crate::error::{Doing, usage};
use crate::folder::{self, Folder, ListedFile};
use crate::formats::{FileOpener, ReadOptions};
use crate::origin::Role;
use crate::source::{Reader, batches};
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
        if self.options.filename_column.is_some() && !matches!(self.table, Table::File(_)) {
            return Err(usage!("--filename-column is for files and folders, and {name} is neither"));
        }
        let mut database = None;
        let mut reader = match &self.table {
            Table::File(path) => self.open_named(path, wanted, budget)?,
            Table::Standard => {
                let file = std::io::stdin().as_fd().try_clone_to_owned().doing("read", &name)?.into();
                FileOpener { options: &self.options, role: self.role }.open_standard_input(file, wanted, budget)?
            }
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

    /// A file, a folder or a glob.
    fn open_named(&self, path: &Path, wanted: &[&str], budget: &Budget) -> Result<Reader> {
        let (name, opener) = (self.table.to_string(), FileOpener { options: &self.options, role: self.role });
        let (root, files) = match Folder::of(path) {
            Some(folder) => (folder.root, folder.files(&self.options.passed_over)?),
            None if self.options.filename_column.is_some() => {
                (path, vec![ListedFile { path: path.into(), metadata: path.metadata().doing("open", &name)? }])
            }
            None => return opener.open_named(path, name, wanted, budget),
        };
        folder::open(opener, name, root, files, wanted, budget)
    }
}
