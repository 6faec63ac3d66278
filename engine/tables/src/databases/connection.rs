use super::{DbColumn, KeyQuery, Storing};
use crate::Result;
use crate::batch::Batch;
use crate::convert::Converted;
use crate::error::failed;
use crate::origin::Origin;
use crate::source::Piece;
use crate::types::Field;

/// The table in which a database keeps what a killed run had done to it.
pub const MARKERS: &str = "lookaside_marker";

/// A database's own source of surrogate keys for a column.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// As SQL.
    pub(super) name: String,
    /// It will give no number up to this one.
    pub highest: i64,
}

/// What tells the rows of a new table apart.
#[derive(Clone, Copy, Default)]
pub struct TableKeys<'a> {
    pub key: &'a [&'a str],
    pub has_nulls: bool,
    /// The column of surrogate keys, which rise in the order in which the rows are added.
    pub sequence: Option<&'a str>,
}

pub type TakePiece<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;

/// A connection that is inside a transaction from the start. Nothing that it sets outlasts a transaction, since a
/// pooler may give the next one to another client.
pub trait Connection: Send {
    /// The table's name as SQL, and whether it exists.
    fn table(&mut self, name: &str) -> Result<(String, bool)>;
    /// The one name of a table that exists, of which [`Self::table`] gave any.
    fn full_name(&mut self, table: &str) -> Result<String> {
        Ok(table.into())
    }
    /// The columns of a table or a subquery. Those in `keys` will be compared, so their types must be right.
    fn describe(&mut self, from: &str, keys: &[&str]) -> Result<Vec<DbColumn>>;
    fn estimate_rows(&mut self, from: &str) -> Result<Option<u64>>;
    fn stream(&mut self, query: &str, columns: usize, emit: TakePiece) -> Result<()>;
    /// The same for a query that gives these columns of a table.
    fn select(&mut self, query: &str, columns: &[DbColumn], emit: TakePiece) -> Result<()> {
        self.stream(query, columns.len(), emit)
    }
    /// `keys` has a value for each of the query's key columns, key after key.
    fn fetch(&mut self, query: &KeyQuery, keys: &[String], emit: TakePiece) -> Result<()>;
    /// Whether the query would read the whole table for one key.
    fn scans(&mut self, query: &KeyQuery, keys: &[String]) -> Result<bool>;
    /// Fails if a user's condition cannot be tested on the table's rows.
    fn check_condition(&mut self, table: &str, condition: &str) -> Result<()> {
        self.stream(&format!("SELECT count(*) FROM {table} WHERE 1 = 0 AND {condition}"), 1, &mut |_| Ok(()))
    }
    /// Returns how many rows were changed.
    fn execute(&mut self, statement: &str) -> Result<u64>;
    /// Starts another transaction.
    fn begin(&mut self) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
    /// `fields` are as a typed output has them.
    fn create_table(&mut self, table: &str, fields: &[Field], keys: TableKeys) -> Result<()>;
    /// Makes a table of a query's rows for this transaction.
    fn create_temporary(&mut self, table: &str, query: &str) -> Result<()>;
    /// Tells the planner what a table now holds, where it needs to know.
    fn analyze(&mut self, _table: &str) -> Result<()> {
        Ok(())
    }
    /// Lets a database in this process keep so much of its file in memory.
    fn cache_pages(&mut self, _bytes: usize) -> Result<()> {
        Ok(())
    }
    /// Keeps other writers out until the transaction ends.
    fn lock(&mut self, table: &str) -> Result<()>;
    /// Has the database read and write out values of a type that only it knows.
    fn as_stored(&mut self, _storing: &Storing, given: Converted) -> Result<Converted> {
        Ok(given)
    }
    /// Adds rows of cells that [`Storing`] has made, or that were read from such columns.
    fn insert(&mut self, table: &str, columns: &[DbColumn], batch: &Batch, origin: &Origin) -> Result<()>;
    /// Whether a column of integers is, by itself, the table's primary key or as good as that.
    fn identifies_rows(&mut self, table: &str, column: &str) -> Result<bool>;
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

    /// `from` is what follows FROM.
    pub fn count(&mut self, from: &str) -> Result<u64> {
        let count = self.first_cell(&format!("SELECT count(*) FROM {from}"))?;
        count.and_then(|count| count.parse().ok()).ok_or_else(|| failed!(Database, "the database gave no count"))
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
