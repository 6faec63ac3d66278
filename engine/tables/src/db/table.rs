//! A table or query in a database, read whole or by key, from one snapshot.

use std::sync::Arc;

use arrow_schema::DataType;
use parking_lot::Mutex;

use super::{Connection, DbColumn, Emit, connect, identifier, name_list};
use crate::Result;
use crate::batch::Field;
use crate::budget::Budget;
use crate::error::usage;
use crate::key::{Kind, Operand};
use crate::read::{Input, Piece, Pieces, Reader, pushed};

pub struct DatabaseTable {
    pub name: String,
    pub connection: Mutex<Box<dyn Connection>>,
    /// What follows FROM.
    pub from: String,
    pub columns: Vec<DbColumn>,
    pub rows: Option<u64>,
    /// Whether a query crosses a socket.
    pub is_remote: bool,
}

/// Asks for the rows of some keys. It may give more rows than that, and never fewer.
pub struct KeyQuery {
    pub select: Vec<String>,
    pub from: String,
    /// Each as SQL, with the type of its keys.
    pub keys: Vec<(String, &'static str)>,
    pub null_columns: Vec<String>,
    /// For a bound on one column, `<=` or `>=`. Rows where it is null are fetched too.
    pub bound: Option<&'static str>,
}

impl KeyQuery {
    /// `values` is SQL for a table of the keys, or for the bound.
    pub fn sql(&self, select: impl Fn(&String) -> String, values: &str) -> String {
        let names = self.keys.iter().map(|key| key.0.as_str()).collect::<Vec<_>>().join(", ");
        let by_key = match self.bound {
            Some(operator) => format!("({names} {operator} {values} OR {names} IS NULL)"),
            None => format!("({names}) {values}"),
        };
        let tests = self
            .null_columns
            .iter()
            .map(|name| format!("{name} IS NULL"))
            .chain((!self.keys.is_empty()).then_some(by_key));
        let select: Vec<_> = self.select.iter().map(select).collect();
        format!("SELECT {} FROM {} WHERE {}", select.join(", "), self.from, tests.collect::<Vec<_>>().join(" AND "))
    }
}

impl DatabaseTable {
    pub fn open(input: &Input, keys: &[&str], budget: &Budget) -> Result<Arc<Self>> {
        budget.hold(4 << 20, "a database connection")?;
        Self::over(connect(&input.table, false, budget.portion)?, input, keys)
    }

    pub fn over(mut connection: Box<dyn Connection>, input: &Input, keys: &[&str]) -> Result<Arc<Self>> {
        let (database, role) = (&input.table, input.role);
        let (from, name, rows) = match (&input.db_table, &input.db_sql) {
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
                    "{database} is a database; name its table with --{role}-table, or give --{role}-sql"
                ));
            }
        };
        let (columns, is_remote) = (connection.describe(&from, keys)?, matches!(database, crate::Table::Postgres(_)));
        Ok(Arc::new(Self { name, connection: connection.into(), from, columns, rows, is_remote }))
    }

    pub fn reader(self: Arc<Self>) -> Reader {
        let (fields, rows, table) =
            (self.columns.iter().map(|column| column.field.clone()).collect(), self.rows, self.clone());
        let reader = Reader::new(self.name.clone(), fields, move |columns| Ok(table.pieces(columns, &[])));
        Reader { rows, bytes: rows.map(|rows| rows * 16 * self.columns.len() as u64), database: Some(self), ..reader }
    }

    fn fields<'a>(&'a self, columns: &'a [usize]) -> impl Iterator<Item = &'a Field> {
        columns.iter().map(|&column| &self.columns[column].field)
    }

    /// Puts the columns that were fetched in their places among all.
    fn spread(&self, piece: Piece, columns: &[usize]) -> Piece {
        let (columns, width) = (columns.to_vec(), self.columns.len());
        Box::new(move || Ok(piece()?.spread(&columns, width)))
    }

    pub fn pieces(self: Arc<Self>, columns: &[usize], order_by: &[usize]) -> Pieces {
        let is_all = columns.iter().copied().eq(0..self.columns.len());
        let mut query =
            format!("SELECT {} FROM {}", if is_all { "*".into() } else { name_list(self.fields(columns)) }, self.from);
        if !order_by.is_empty() {
            query += &format!(" ORDER BY {}", name_list(self.fields(order_by)));
        }
        let columns = columns.to_vec();
        pushed(move |emit| {
            self.connection.lock().stream(&query, columns.len(), &mut |piece| emit(self.spread(piece, &columns)))
        })
    }

    /// Whether the database finds every row that the engine would take to match.
    pub fn can_seek(&self, operand: &Operand) -> bool {
        let (column, own) = (&self.columns[operand.column], operand.field.own_kind());
        let is_shifted = operand.timezone.is_some() && matches!(operand.field.data_type, DataType::Timestamp(_, None));
        let is_loose = own == Kind::Text && (operand.trim || operand.ignore_case);
        column.key_type.is_some()
            && own.encoding() == operand.encoding
            && own.is_float() == operand.read_as.is_float()
            && !is_shifted
            && !is_loose
    }

    /// An encoded value as the database reads it, or `None` if the column can hold no such value.
    pub fn key_text(&self, operand: &Operand, encoded: &[u8], is_bound: bool) -> Option<String> {
        let text = crate::key::written(operand.encoding, encoded)?;
        let is_uuid = || {
            text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
        };
        match self.columns[operand.column].key_type? {
            "int8" if !is_bound => text.parse::<i64>().is_ok().then_some(text),
            "uuid" => is_uuid().then_some(text),
            "timestamptz" if !text.ends_with("infinity") => Some(text + "+00"),
            _ => (!self.is_remote || !text.contains('\0')).then_some(text),
        }
    }

    pub fn key_query(
        &self,
        select: &[usize],
        keys: &[usize],
        nulls: &[usize],
        bound: Option<&'static str>,
    ) -> KeyQuery {
        let names = |columns| self.fields(columns).map(|field| identifier(&field.name)).collect::<Vec<_>>();
        // A bound on an integer need not be one.
        let key_type = |&key: &usize| {
            self.columns[key]
                .key_type
                .map_or("text", |name| if bound.is_some() && name == "int8" { "numeric" } else { name })
        };
        let keys = names(keys).into_iter().zip(keys.iter().map(key_type)).collect();
        KeyQuery { select: names(select), from: self.from.clone(), keys, null_columns: names(nulls), bound }
    }

    pub fn fetch(&self, query: &KeyQuery, select: &[usize], keys: &[String], emit: Emit) -> Result<()> {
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
