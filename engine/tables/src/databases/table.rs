//! A table or query in a database, read whole or by key, from one snapshot.

use std::sync::Arc;

use arrow_schema::DataType;
use lookaside_store::threads::Cancel;

use super::{Database, DbColumn, Dialect, SharedConnection, TakePiece, identifier, name_list};
use crate::Result;
use crate::batch::{Batch, Column};
use crate::budget::Budget;
use crate::error::usage;
use crate::key::Operand;
use crate::origin::Role;
use crate::source::{Piece, Pieces, Reader, pushed};
use crate::types::Kind;

pub struct DatabaseTable {
    pub name: String,
    pub connection: SharedConnection,
    /// What follows FROM.
    pub from: String,
    pub columns: Vec<DbColumn>,
    pub rows: Option<u64>,
    pub dialect: &'static dyn Dialect,
    cancel: Cancel,
}

/// Which rows of a database to read.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub table: Option<&'a str>,
    pub sql: Option<&'a str>,
    pub role: Role,
}

/// Asks for the rows of some keys. It may give more rows than that, and never fewer.
pub struct KeyQuery {
    pub select: Vec<DbColumn>,
    pub from: String,
    pub keys: Vec<DbColumn>,
    pub null_columns: Vec<DbColumn>,
    /// For a bound on one column, `<=` or `>=`. Rows where it is null are fetched too.
    pub bound: Option<&'static str>,
}

impl KeyQuery {
    /// How many keys of so many columns to ask for at once, where `wanted` are. SQLite has several spellings for each.
    pub fn most_keys(columns: usize, wanted: Option<usize>) -> usize {
        wanted.unwrap_or(1000).min(10_000 >> columns.saturating_sub(1).min(12))
    }

    /// `select` and `compared` make SQL of a column's name. `values` is SQL for a table of the keys, or for the bound.
    pub(super) fn sql(&self, select: fn(String) -> String, compared: fn(String) -> String, values: &str) -> String {
        let each = |columns: &[DbColumn], sql: fn(String) -> String| -> Vec<String> {
            columns.iter().map(|column| sql(identifier(&column.field.name))).collect()
        };
        let names = each(&self.keys, compared).join(", ");
        let mut tests = each(&self.null_columns, |name| name + " IS NULL");
        match self.bound {
            _ if self.keys.is_empty() => {}
            Some(operator) => tests.push(format!("({names} {operator} {values} OR {names} IS NULL)")),
            None => tests.push(format!("({names}) {values}")),
        }
        format!("SELECT {} FROM {} WHERE {}", each(&self.select, select).join(", "), self.from, tests.join(" AND "))
    }
}

impl DatabaseTable {
    pub fn open(database: &Database, selection: Selection, keys: &[&str], budget: &Budget) -> Result<Arc<Self>> {
        budget.hold(4 << 20, "a database connection")?;
        Self::over(Arc::new(database.connect(false, budget.portion)?.into()), database, selection, keys, budget)
    }

    pub fn over(
        shared: SharedConnection,
        database: &Database,
        selection: Selection,
        keys: &[&str],
        budget: &Budget,
    ) -> Result<Arc<Self>> {
        let role = selection.role;
        let mut connection = shared.lock();
        let (from, name, rows) = match (selection.table, selection.sql) {
            (Some(table), _) => match connection.table(table)? {
                (from, true) => (from.clone(), format!("{database} table {table:?}"), connection.estimate_rows(&from)?),
                _ => return Err(usage!("{database} has no table {table:?}")),
            },
            // The line break ends any comment.
            (_, Some(query)) => {
                let from = format!("({}\n) AS query", query.trim().trim_end_matches(';'));
                (from.clone(), format!("the query on {database}"), connection.estimate_rows(&from)?)
            }
            _ => {
                return Err(usage!(
                    "{database} is a database; name its table with {}, or give {}",
                    role.option("table"),
                    role.option("sql")
                ));
            }
        };
        let columns = connection.describe(&from, keys)?;
        drop(connection);
        let (dialect, cancel) = (database.dialect, budget.cancel.clone());
        Ok(Arc::new(Self { name, connection: shared, from, columns, rows, dialect, cancel }))
    }

    pub fn reader(self: Arc<Self>) -> Reader {
        let (fields, rows, table) =
            (self.columns.iter().map(|column| column.field.clone()).collect(), self.rows, self.clone());
        let reader = Reader::new(self.name.clone(), fields, move |columns| Ok(table.pieces(columns, &[])));
        Reader { rows, bytes: rows.map(|rows| rows * 16 * self.columns.len() as u64), ..reader }
    }

    fn chosen<'a>(&'a self, columns: &'a [usize]) -> impl Iterator<Item = &'a DbColumn> {
        columns.iter().map(|&column| &self.columns[column])
    }

    /// Puts the columns that were fetched in their places among all.
    fn spread(&self, piece: Piece, columns: &[usize]) -> Piece {
        let storages: Vec<_> = self.chosen(columns).map(|column| column.storage.clone()).collect();
        let (columns, width) = (columns.to_vec(), self.columns.len());
        Box::new(move || {
            let mut batch: Batch = piece()?;
            for (column, storage) in batch.columns.iter_mut().zip(storages) {
                *column = Column::Cells(storage.respell(column.cells()?));
            }
            Ok(batch.spread(&columns, width))
        })
    }

    pub fn pieces(self: Arc<Self>, columns: &[usize], order_by: &[usize]) -> Pieces {
        let is_all = columns.iter().copied().eq(0..self.columns.len());
        let mut query =
            format!("SELECT {} FROM {}", if is_all { "*".into() } else { name_list(self.chosen(columns)) }, self.from);
        if !order_by.is_empty() {
            query += &format!(" ORDER BY {}", name_list(self.chosen(order_by)));
        }
        let selected: Vec<_> = self.chosen(columns).cloned().collect();
        let columns = columns.to_vec();
        pushed(self.cancel.clone(), move |emit| {
            self.connection.lock().select(&query, &selected, &mut |piece| emit(self.spread(piece, &columns)))
        })
    }

    /// Whether the database finds every row that the engine would take to match.
    pub fn can_seek(&self, operand: &Operand) -> bool {
        let (column, matching) = (&self.columns[operand.column], operand.matching);
        let own = column.field.own_kind();
        let is_shifted = matching.timezone.is_some() && matches!(column.field.data_type, DataType::Timestamp(_, None));
        let is_loose = matching.is_loose() || (operand.is_padded && !column.field.is_padded);
        column.storage.can_seek()
            && own.encoding() == operand.encoding
            && own.is_float() == operand.kind().is_float()
            && !is_shifted
            && !(own == Kind::Text && is_loose)
    }

    /// An encoded value as the database reads it, or `None` if the column can hold no such value.
    pub fn key_text(&self, operand: &Operand, encoded: &[u8], is_bound: bool) -> Option<String> {
        self.columns[operand.column].storage.key_text(crate::key::decode(operand.encoding, encoded)?, is_bound)
    }

    pub fn key_query(
        &self,
        select: &[usize],
        keys: &[usize],
        nulls: &[usize],
        bound: Option<&'static str>,
    ) -> KeyQuery {
        let [select, keys, null_columns] = [select, keys, nulls].map(|columns| self.chosen(columns).cloned().collect());
        KeyQuery { select, from: self.from.clone(), keys, null_columns, bound }
    }

    pub fn fetch(&self, query: &KeyQuery, select: &[usize], keys: &[String], emit: TakePiece) -> Result<()> {
        self.connection.lock().fetch(query, keys, &mut |piece| emit(self.spread(piece, select)))
    }

    /// A hash of the whole answer to a user's query.
    pub fn version(&self, query: &str) -> Result<String> {
        let (from, mut connection) =
            (format!("({}\n) AS version", query.trim().trim_end_matches(';')), self.connection.lock());
        let columns = connection.describe(&from, &[])?.len();
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        connection.stream(&format!("SELECT * FROM {from}"), columns, &mut |piece| {
            piece()?.each_row(|row| hash.update(row))
        })?;
        Ok(format!("{:032x}", hash.digest128()))
    }
}
