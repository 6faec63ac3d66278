//! Databases. Each is a [`Dialect`], with a line in [`DIALECTS`]. The engine converts each value to its column's type,
//! and makes every comparison itself.

mod connection;
mod postgres;
mod sink;
mod sqlite;
mod storing;
mod table;
mod transaction;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;

pub use connection::{Connection, MARKERS, Sequence, TableKeys, TakePiece};
pub(crate) use sink::{OutputTable, open_sink};
use storing::Storage;
pub use storing::{DbColumn, Storing};
pub use table::{DatabaseTable, KeyQuery, Selection};
pub use transaction::{SharedConnection, Transaction, Transactions};

use crate::Result;
use crate::budget::Portion;
pub use crate::syntax::quoted_name as identifier;
use crate::types::Field;

static DIALECTS: &[&dyn Dialect] = &[&sqlite::SqliteDialect, &postgres::PostgresDialect];

/// What can be said of a kind of database without connecting to one.
pub trait Dialect: Sync {
    /// The part of a table's name that says where the database is, if the name is of this kind.
    fn location<'a>(&self, name: &'a OsStr) -> Option<&'a OsStr>;

    /// Whether a location is the path of a file, which has one writer at a time and none while it is being read.
    fn is_file(&self) -> bool;

    /// The name without any password.
    fn shown(&self, location: &OsStr) -> String;

    /// For a server: the same text for the same database.
    fn identity(&self, location: &OsStr) -> String {
        self.shown(location)
    }

    fn connect(&self, location: &OsStr, writable: bool, portion: Portion) -> Result<Box<dyn Connection>>;

    /// For a file: an empty database that is kept nowhere, and is called by that file's name.
    fn stand_in(&self, path: &Path, portion: Portion) -> Result<Box<dyn Connection>> {
        self.connect(path.as_os_str(), true, portion)
    }

    fn temporary_schema(&self) -> &'static str;

    /// Whether a table's rows lie in the order of a primary key of one integer.
    fn stores_rows_by_primary_key(&self) -> bool {
        false
    }

    /// What follows a SELECT from a new table of these columns, so that its rows come as they were added.
    fn in_order_added(&self, _columns: &[DbColumn]) -> String {
        String::new()
    }

    /// SQL that is true if the text in `column` names the table, which [`Connection::table`] gave as `table`.
    fn names_table(&self, column: &str, table: &str) -> String {
        format!("{column} = {}", literal(table))
    }

    /// What follows INSERT or UPDATE, so that a conflict fails and does not delete or drop a row.
    fn strict_conflicts(&self) -> &'static str {
        ""
    }

    /// What stands before an INSERT's rows, so that a generated column takes the values that it is given.
    fn own_generated_values(&self) -> &'static str {
        ""
    }
}

/// One database.
#[derive(Clone)]
pub struct Database {
    pub dialect: &'static dyn Dialect,
    location: OsString,
}

impl Database {
    pub fn named(name: &OsStr) -> Option<Self> {
        DIALECTS.iter().find_map(|&dialect| Some(Self { dialect, location: dialect.location(name)?.into() }))
    }

    pub fn path(&self) -> Option<&Path> {
        self.dialect.is_file().then(|| Path::new(&self.location))
    }

    pub fn relative_to(self, folder: &Path) -> Self {
        Self { location: self.path().map_or(self.location.clone(), |path| folder.join(path).into()), ..self }
    }

    /// The same text for the same database, from whichever folder it is named.
    pub(crate) fn identity(&self) -> String {
        self.path().map_or_else(|| self.dialect.identity(&self.location), crate::paths::identity)
    }

    pub fn connect(&self, writable: bool, portion: Portion) -> Result<Box<dyn Connection>> {
        self.dialect.connect(&self.location, writable, portion)
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.dialect.shown(&self.location))
    }
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn name_list<'a>(columns: impl IntoIterator<Item = &'a DbColumn>) -> String {
    columns.into_iter().map(|column| identifier(&column.field.name)).collect::<Vec<_>>().join(", ")
}

/// `primary` is the key that the database would have as the table's primary one. Any other is unique.
fn create_table_sql(
    table: &str,
    fields: &[Field],
    type_of: fn(&Field) -> String,
    keys: TableKeys,
    primary: &[&str],
) -> String {
    let mut parts: Vec<_> =
        fields.iter().map(|field| format!("{} {}", identifier(&field.name), type_of(field))).collect();
    for key in [keys.key, keys.sequence.as_slice()].into_iter().filter(|key| !key.is_empty()) {
        let constraint = if key == primary { "PRIMARY KEY" } else { "UNIQUE" };
        parts.push(format!("{constraint} ({})", Vec::from_iter(key.iter().map(|name| identifier(name))).join(", ")));
    }
    format!("CREATE TABLE {table} ({})", parts.join(", "))
}
