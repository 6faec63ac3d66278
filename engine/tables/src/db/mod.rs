//! SQLite and PostgreSQL. The engine converts each value to its column's type, and makes every comparison itself.

mod postgres;
mod sink;
mod sqlite;
mod table;

use arrow_array::timezone::Tz;
pub use postgres::{identity as postgres_identity, options_hash};
pub use sink::open_sink;
pub use table::{DatabaseTable, KeyQuery};

use crate::batch::{Batch, Column};
use crate::budget::Portion;
use crate::convert::Converted;
use crate::error::usage;
use crate::origin::Origin;
use crate::read::Piece;
pub use crate::syntax::quoted_name as identifier;
use crate::types::Field;
use crate::value::Value;
use crate::{Result, Table};

/// The table in which a database keeps what a killed run had done to it.
pub const MARKERS: &str = "lookaside_marker";

/// What a column can hold, in its own database's terms.
#[derive(Clone)]
enum Storage {
    Postgres(postgres::Storage),
    Sqlite(sqlite::Storage),
}

#[derive(Clone)]
pub struct DbColumn {
    pub field: Field,
    storage: Storage,
}

impl DbColumn {
    /// Whether a predicate on the column is sure to find every row with a key.
    pub fn can_seek(&self) -> bool {
        match &self.storage {
            Storage::Postgres(storage) => storage.key_type.is_some(),
            Storage::Sqlite(_) => true,
        }
    }

    /// A key or a bound as the database reads it, or `None` if no value of the column can equal it.
    pub fn key_text(&self, key: Value, is_bound: bool) -> Option<String> {
        match &self.storage {
            Storage::Postgres(storage) => storage.key_text(key, is_bound),
            Storage::Sqlite(_) => Some(sqlite::key_text(&key)),
        }
    }

    /// Whether numbers are stored as such, however a user's text spells them.
    pub fn holds_plain_numbers(&self) -> bool {
        matches!(&self.storage, Storage::Sqlite(storage) if storage.holds_numbers)
    }
}

/// The way of one column's values into a column of a database.
#[derive(Clone)]
pub struct Storing {
    pub from: Field,
    pub to: DbColumn,
    /// That of timestamps without an offset.
    pub zone: Option<Tz>,
}

impl Storing {
    /// Cells as the column would give them back, or equal to those, which are what [`Connection::insert`] takes.
    /// The connection is used only for a type that the engine does not know.
    pub fn apply(&self, column: &Column, connection: &parking_lot::Mutex<Box<dyn Connection>>) -> Result<Converted> {
        match &self.to.storage {
            Storage::Sqlite(storage) => storage.convert(self, column),
            Storage::Postgres(storage) => {
                let converted = storage.convert(self, column)?;
                if storage.is_opaque() { connection.lock().as_stored(self, converted) } else { Ok(converted) }
            }
        }
    }
}

/// A database's own source of surrogate keys for a column.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// As SQL.
    name: String,
    /// It will give no number up to this one.
    pub highest: i64,
}

pub type Emit<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;

/// A connection that is inside a transaction from the start. Nothing that it sets outlasts a transaction, since a
/// pooler may give the next one to another client.
pub trait Connection: Send {
    /// The table's name as SQL, and whether it exists.
    fn table(&mut self, name: &str) -> Result<(String, bool)>;
    /// The columns of a table or a subquery. Those in `keys` will be compared, so their types must be right.
    fn describe(&mut self, from: &str, keys: &[&str]) -> Result<Vec<DbColumn>>;
    fn estimate_rows(&mut self, from: &str) -> Result<Option<u64>>;
    fn stream(&mut self, query: &str, columns: usize, emit: Emit) -> Result<()>;
    /// `keys` has a value for each of the query's key columns, key after key.
    fn fetch(&mut self, query: &KeyQuery, keys: &[String], emit: Emit) -> Result<()>;
    /// Whether the query would read the whole table for one key.
    fn scans(&mut self, query: &KeyQuery, keys: &[String]) -> Result<bool>;
    /// Returns how many rows were changed.
    fn execute(&mut self, statement: &str) -> Result<u64>;
    /// Starts another transaction.
    fn begin(&mut self) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
    /// `fields` are as a typed output has them. No two rows may be equal in the columns of `key`, if it has any.
    fn create_table(&mut self, table: &str, fields: &[Field], key: &[&str]) -> Result<()>;
    /// Makes a table of a query's rows for this transaction, whose size the planner knows.
    fn create_temporary(&mut self, table: &str, query: &str) -> Result<()>;
    /// Keeps other writers out until the transaction ends.
    fn lock(&mut self, table: &str) -> Result<()>;
    /// Has the database read and write out values of a type that only it knows.
    fn as_stored(&mut self, _storing: &Storing, given: Converted) -> Result<Converted> {
        Ok(given)
    }
    /// Adds rows of cells that [`Storing`] has made, or that were read from such columns.
    fn insert(&mut self, table: &str, columns: &[DbColumn], batch: &Batch, origin: &Origin) -> Result<()>;
    /// The column's own sequence, if it has one.
    fn sequence(&mut self, table: &str, column: &str) -> Result<Option<Sequence>>;
    /// Makes sure that it gives only numbers above `highest`. A rollback does not undo this.
    fn advance(&mut self, _sequence: &Sequence, _highest: i64) -> Result<()> {
        Ok(())
    }
    /// Finds now any violation that the commit would find.
    fn check_constraints(&mut self) -> Result<()>;
}

impl dyn Connection {
    /// A short answer, cell after cell.
    pub fn answer(&mut self, query: &str, columns: usize) -> Result<Vec<Option<String>>> {
        let mut cells = Vec::new();
        self.stream(query, columns, &mut |piece| {
            let batch = piece()?;
            let columns = batch.cells()?;
            let text = |cell: &[u8]| String::from_utf8_lossy(crate::batch::mixed::untagged(cell)).into_owned();
            cells.extend((0..batch.len()).flat_map(|row| columns.iter().map(move |column| column.get(row).map(text))));
            Ok(())
        })?;
        Ok(cells)
    }

    pub fn first_cell(&mut self, query: &str) -> Result<Option<String>> {
        Ok(self.answer(query, 1)?.into_iter().next().flatten())
    }

    /// Returns whether the table had to be made.
    pub fn create_markers(&mut self) -> Result<bool> {
        if self.table(MARKERS)?.1 {
            return Ok(false);
        }
        let create = format!("CREATE TABLE {MARKERS} (target text PRIMARY KEY, token text, highest bigint)");
        self.execute(&create).map(|_| true).map_err(|error| {
            let remedy = format!("have it made with `{create}`, and grant SELECT, INSERT and DELETE on it");
            crate::Error::new(
                error.kind(),
                format_args!("{error}; an upsert records its commits in {MARKERS}, so {remedy}"),
            )
        })
    }
}

pub fn connect(database: &Table, writable: bool, portion: Portion) -> Result<Box<dyn Connection>> {
    database.check_scheme()?;
    match database {
        Table::Sqlite(path) => Ok(Box::new(sqlite::Sqlite::open(path, writable, portion)?)),
        Table::Postgres(url) => Ok(Box::new(postgres::Postgres::open(url, writable, portion)?)),
        other => Err(usage!("{other} is not a database; name one as sqlite:FILE or postgres://...")),
    }
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn name_list<'a>(columns: impl IntoIterator<Item = &'a DbColumn>) -> String {
    columns.into_iter().map(|column| identifier(&column.field.name)).collect::<Vec<_>>().join(", ")
}

/// `unique` is the database's words for the key's constraint.
fn create_table_sql(
    table: &str,
    fields: &[Field],
    type_of: fn(&Field) -> String,
    unique: &str,
    key: &[&str],
) -> String {
    let mut parts: Vec<_> =
        fields.iter().map(|field| format!("{} {}", identifier(&field.name), type_of(field))).collect();
    if !key.is_empty() {
        parts.push(format!("{unique} ({})", Vec::from_iter(key.iter().map(|name| identifier(name))).join(", ")));
    }
    format!("CREATE TABLE {table} ({})", parts.join(", "))
}
