//! SQLite and PostgreSQL. Values travel as text, with their types on the side, and are compared only by the engine.

mod connect;
mod copy;
mod postgres;
mod settings;
mod sink;
mod sqlite;
mod table;
mod tls;

pub use settings::{identity as postgres_identity, options_hash, without_password};
pub use sink::TableSink;
pub use table::{DatabaseTable, KeyQuery};

use crate::batch::{Batch, Column, Field};
use crate::budget::Portion;
use crate::error::{failed, shown, usage};
use crate::read::Piece;
use crate::{Result, Table};

/// The table in which a database keeps what a killed run had done to it.
pub const MARKERS: &str = "lookaside_marker";

#[derive(Clone)]
pub struct DbColumn {
    pub field: Field,
    /// The type that a key is bound as, or `None` if no predicate on the column is sure to find it.
    pub key_type: Option<&'static str>,
    /// Says whether the column would store some text as another value, without a word.
    pub alters: Option<fn(&str) -> bool>,
}

impl DbColumn {
    fn new(field: Field, key_type: Option<&'static str>) -> Self {
        Self { field, key_type, alters: None }
    }

    pub fn check_kept(&self, column: &Column, field: &Field) -> Result<()> {
        let Some(alters) = self.alters else { return Ok(()) };
        match column.values(field)?.iter().flatten().find(|cell| alters(&String::from_utf8_lossy(cell))) {
            Some(cell) => Err(failed!(
                "the database would store {} in {:?} as another value; declare the column TEXT",
                shown(cell),
                self.field.name
            )),
            None => Ok(()),
        }
    }
}

pub type Emit<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;

/// A connection that is inside one transaction from start to end.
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
    /// Whether any text can be sent as a key. A server refuses what its own encoding lacks.
    fn takes_any_text(&mut self) -> Result<bool>;
    fn column_type(&self, field: &Field) -> String;
    /// Keeps other writers out until the transaction ends.
    fn lock(&mut self, table: &str) -> Result<()>;
    fn copy_in(&mut self, table: &str, fields: &[Field], batch: &Batch) -> Result<()>;
    /// Finds now any violation that the commit would find.
    fn check_constraints(&mut self) -> Result<()>;
}

impl dyn Connection {
    /// A short answer, cell after cell.
    pub fn answer(&mut self, query: &str, columns: usize) -> Result<Vec<Option<String>>> {
        let mut cells = Vec::new();
        self.stream(query, columns, &mut |piece| {
            let batch = piece()?;
            let columns: Vec<_> = batch.columns.iter().map(|column| column.cells()).collect::<Result<_>>()?;
            let text = |cell: &[u8]| String::from_utf8_lossy(cell).into_owned();
            cells.extend((0..batch.len()).flat_map(|row| columns.iter().map(move |column| column.get(row).map(text))));
            Ok(())
        })?;
        Ok(cells)
    }

    /// Returns whether the table had to be made.
    pub fn create_markers(&mut self) -> Result<bool> {
        let create = format!("CREATE TABLE {MARKERS} (target text PRIMARY KEY, token text, highest bigint)");
        if self.table(MARKERS)?.1 { Ok(false) } else { self.execute(&create).map(|_| true) }
    }

    pub fn create_table(&mut self, table: &str, fields: &[Field]) -> Result<()> {
        let columns: Vec<_> =
            fields.iter().map(|field| format!("{} {}", identifier(&field.name), self.column_type(field))).collect();
        self.execute(&format!("CREATE TABLE {table} ({})", columns.join(", "))).map(drop)
    }
}

pub fn connect(database: &Table, writable: bool, portion: Portion) -> Result<Box<dyn Connection>> {
    match database {
        Table::Sqlite(path) => Ok(Box::new(sqlite::Sqlite::open(path, writable, portion)?)),
        Table::Postgres(url) => Ok(Box::new(postgres::Postgres::open(url, writable, portion)?)),
        other => Err(usage!("{other} is not a database; name one as sqlite:FILE or postgres://...")),
    }
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn name_list<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    fields.into_iter().map(|field| identifier(&field.name)).collect::<Vec<_>>().join(", ")
}
