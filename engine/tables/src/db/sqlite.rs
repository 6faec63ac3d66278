use std::io::Write;
use std::path::Path;

use arrow_schema::DataType;
use bigdecimal::BigDecimal;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{OpenFlags, params_from_iter};

use super::{Connection, DbColumn, Emit, KeyQuery, identifier, name_list};
use crate::Result;
use crate::batch::{Batch, CellsBuilder, Field, Names};
use crate::budget::Portion;
use crate::error::{Doing, failed};
use crate::key::{Kind, parse_bool};

pub struct Sqlite {
    connection: rusqlite::Connection,
    name: String,
    portion: Portion,
    /// The columns that their first rows made numbers, each with whether they are floats. They are those of the
    /// connection's own table, which is the first to be described.
    numbers: Option<foldhash::HashMap<String, bool>>,
    /// The broken foreign keys at the time of the lock, in a database that defers some.
    orphans: Option<i64>,
}

/// The type of a key for a column that may hold any value.
const ANY: &str = "any";

impl Sqlite {
    /// SQLite allows 32,766.
    const MOST_PARAMETERS: usize = 30_000;

    pub fn open(path: &Path, writable: bool, portion: Portion) -> Result<Self> {
        let name = format!("sqlite:{}", path.display());
        // A reader that may write can roll back what a killed writer left. A relative path could be taken for a URI.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let flags = if writable { flags | OpenFlags::SQLITE_OPEN_CREATE } else { flags };
        let connection =
            rusqlite::Connection::open_with_flags(Path::new(".").join(path), flags).doing("open", &name)?;
        let setup =
            format!("PRAGMA busy_timeout = 30000; PRAGMA query_only = {}; PRAGMA foreign_keys = ON; BEGIN", !writable);
        connection.execute_batch(&setup).doing("open", &name)?;
        Ok(Self { connection, name, portion, numbers: Default::default(), orphans: None })
    }

    fn query(&self, query: &str, parameters: &[Value], columns: usize, emit: Emit) -> Result<()> {
        let mut statement = self.connection.prepare_cached(query).doing("query", &self.name)?;
        let names: Vec<String> = statement.columns().map(|column| column.name().into()).collect();
        let numbers: Vec<_> = names.iter().map(|name| self.numbers.as_ref()?.get(name).copied()).collect();
        let mut rows = statement.query(params_from_iter(parameters)).doing("query", &self.name)?;
        let (mut cells, mut first_row) = (CellsBuilder::default(), 1);
        loop {
            let (row, start) = (rows.next().doing("read", &self.name)?, cells.bytes.len());
            for (column, value) in
                row.iter().flat_map(|row| (0..columns).map(|column| (column, row.get_ref_unwrap(column))))
            {
                if numbers[column].is_some_and(|is_float| would_change(value, is_float)) {
                    let (table, name) = (&self.name, &names[column]);
                    return Err(failed!(
                        "{name:?} in {table} starts with numbers, and a later value would change if read as one; select it as CAST({name} AS TEXT)"
                    ));
                }
                match value {
                    ValueRef::Null => cells.push(None),
                    ValueRef::Integer(value) => cells.push(Some(itoa::Buffer::new().format(value).as_bytes())),
                    ValueRef::Real(value) => drop(cells.write(|out| write!(out, "{value:?}"))),
                    // Two broken cells could make one whole character in the check of the batch.
                    ValueRef::Text([0x80..0xc0, ..]) => cells.push(Some(&[0xff])),
                    ValueRef::Text(text) => cells.push(Some(text)),
                    ValueRef::Blob(bytes) => drop(cells.write(|out| write!(out, "\\x{}", hex::encode(bytes)))),
                }
            }
            let count = cells.spans.len() / columns;
            if cells.bytes.len() - start > self.portion.row_bytes {
                return Err(self.portion.row_too_long(format!("{}, row {}", self.name, first_row + count as u64 - 1)));
            }
            if count > 0
                && (row.is_none()
                    || count >= self.portion.rows
                    || cells.bytes.len() + 4 * cells.spans.len() >= self.portion.bytes)
            {
                simdutf8::basic::from_utf8(&cells.bytes)
                    .map_err(|_| failed!("{} has text that is not UTF-8, at or after row {first_row}", self.name))?;
                let batch = Batch::numbered(std::mem::take(&mut cells).finish_columns(columns), first_row, count);
                first_row += count as u64;
                emit(Box::new(|| Ok(batch)))?;
            }
            if row.is_none() {
                return Ok(());
            }
        }
    }

    fn first_number(&self, query: &str) -> rusqlite::Result<Option<i64>> {
        self.connection.query_row(query, [], |row| row.get(0))
    }

    fn count_orphans(&self) -> Option<i64> {
        self.first_number("SELECT count(*) FROM pragma_foreign_key_check").ok()?
    }

    /// The statement for a table of keys with this many values in all.
    fn key_sql(query: &KeyQuery, values: usize) -> String {
        let row = format!("({})", vec!["?"; query.keys.len()].join(","));
        let table = format!("IN (SELECT * FROM (VALUES {}))", vec![row; values / query.keys.len().max(1)].join(","));
        query.sql(String::clone, if query.bound.is_some() { "?" } else { &table })
    }
}

/// SQLite types values, not columns. Text that is no number at all fails where it is converted.
fn would_change(value: ValueRef, is_float: bool) -> bool {
    match value {
        ValueRef::Integer(value) => is_float && value as f64 as i128 != value.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).trim().parse::<f64>().is_ok_and(f64::is_finite),
        _ => false,
    }
}

/// Under numeric affinity, a number that is not a 64-bit integer becomes a float.
fn is_rounded(text: &str) -> bool {
    let text = text.trim();
    let is_exact = |float: f64| float.is_finite() && float.to_string().parse::<BigDecimal>().ok() == text.parse().ok();
    let is_short = text.len() <= 15 && !text.contains(['e', 'E']);
    !is_short
        && text.parse::<i64>().is_err()
        && text.contains(|character: char| character.is_ascii_digit())
        && text.parse().is_ok_and(|float| !is_exact(float))
}

/// A code such as `00501`, which would be stored as a number.
fn is_padded(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0' | b'+', b'0'..=b'9', ..]) && text.parse::<f64>().is_ok()
}

/// Every stored value that is written as `text`.
fn spellings(text: &str, key_type: &str) -> Vec<Value> {
    let number = text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Real)).ok();
    let blob = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).map(Value::Blob);
    match key_type {
        "text" | ANY => {
            [Some(Value::Text(text.into())), blob, number.filter(|_| key_type == ANY)].into_iter().flatten().collect()
        }
        _ => Vec::from_iter(number),
    }
}

impl Connection for Sqlite {
    fn table(&mut self, name: &str) -> Result<(String, bool)> {
        let query = "SELECT max(name) FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE";
        let found: Option<String> =
            self.connection.query_row(query, [name], |row| row.get(0)).doing("read", &self.name)?;
        Ok((format!("main.{}", identifier(found.as_deref().unwrap_or(name))), found.is_some()))
    }

    /// A declared type binds nothing, so the first rows have a say. Text in a key column is looked for everywhere.
    fn describe(&mut self, from: &str, keys: &[&str]) -> Result<Vec<DbColumn>> {
        let describe = || {
            let mut statement = self.connection.prepare(&format!("SELECT * FROM {from} LIMIT 1000"))?;
            let declared = |column: rusqlite::Column| {
                (column.name().to_owned(), column.decl_type().unwrap_or_default().to_uppercase(), 0u8)
            };
            let mut columns: Vec<_> = statement.columns().map(declared).collect();
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                for (index, column) in columns.iter_mut().enumerate() {
                    column.2 |= [0, 1, 2, 4, 8][row.get_ref(index)?.data_type() as usize];
                }
            }
            let describe_column = |(name, declared, seen): (String, String, u8)| {
                let says = |words: &[&str]| words.iter().any(|word| declared.contains(word));
                let is_text = !says(&["INT"]) && says(&["CHAR", "CLOB", "TEXT"]);
                let hint = if says(&["INT"]) {
                    1
                } else if says(&["REAL", "FLOA", "DOUB"]) {
                    2
                } else if says(&["NUM", "DEC"]) {
                    3
                } else {
                    0
                };
                let mut sorts = if seen == 0 && says(&["BLOB"]) { 8 } else { seen | hint };
                let any_text = format!("SELECT EXISTS (SELECT 1 FROM {from} WHERE {} >= '')", identifier(&name));
                if (1..4).contains(&sorts)
                    && keys.iter().any(|key| Names::loose(key) == Names::loose(&name))
                    && self.first_number(&any_text)? == Some(1)
                {
                    sorts |= 4;
                }
                let (field, key_type) = match sorts {
                    1 => (Field::written(name, DataType::Int64), "number"),
                    2 => (Field::written(name, DataType::Float64), "number"),
                    3 => (Field::number(name), "number"),
                    8 => (Field::written(name, DataType::Binary), ANY),
                    _ => (Field::text(name), if is_text { "text" } else { ANY }),
                };
                // Any other name of a type gives the column numeric affinity.
                let is_numeric = !(is_text || declared.is_empty() || hint == 2 || (hint != 1 && says(&["BLOB"])));
                let alters: fn(&str) -> bool =
                    if hint == 0 { |text| is_rounded(text) || is_padded(text) } else { is_rounded };
                Ok(DbColumn { field, key_type: Some(key_type), alters: is_numeric.then_some(alters) })
            };
            columns.into_iter().map(describe_column).collect::<rusqlite::Result<_>>()
        };
        let columns: Vec<DbColumn> = crate::panics::caught(describe)
            .ok_or_else(|| failed!("a column of {} has a name or type that is not UTF-8; rename it", self.name))?
            .doing("query", &self.name)?;
        let numbers = columns.iter().filter(|column| column.key_type == Some("number")).map(|column| &column.field);
        self.numbers
            .get_or_insert_with(|| numbers.map(|field| (field.name.clone(), field.own_kind().is_float())).collect());
        Ok(columns)
    }

    /// Row ids may be sparse, but there are never more rows than the file has room for.
    fn estimate_rows(&mut self, from: &str) -> Result<Option<u64>> {
        let span = format!("SELECT (SELECT max(rowid) FROM {from}) - (SELECT min(rowid) FROM {from}) + 1");
        let room = self
            .first_number("SELECT page_count * page_size / 16 FROM pragma_page_count, pragma_page_size")
            .doing("read", &self.name)?;
        Ok([self.first_number(&span).ok().flatten(), room].into_iter().flatten().min().map(|rows| rows as u64))
    }

    fn stream(&mut self, query: &str, columns: usize, emit: Emit) -> Result<()> {
        self.query(query, &[], columns, emit)
    }

    fn fetch(&mut self, query: &KeyQuery, keys: &[String], emit: Emit) -> Result<()> {
        let mut values = Vec::new();
        for key in keys.chunks(query.keys.len().max(1)) {
            let mut rows = vec![Vec::new()];
            for (text, column) in key.iter().zip(&query.keys) {
                rows = spellings(text, column.1)
                    .iter()
                    .flat_map(|value| rows.iter().map(|row| [row, std::slice::from_ref(value)].concat()))
                    .collect();
            }
            values.extend(rows.into_iter().flatten());
        }
        if values.len() > Self::MOST_PARAMETERS {
            return Err(failed!("one query on {} would have too many parameters; lower --batch-size", self.name));
        }
        if values.is_empty() && !query.keys.is_empty() {
            return Ok(());
        }
        self.query(&Self::key_sql(query, values.len()), &values, query.select.len(), emit)
    }

    fn scans(&mut self, query: &KeyQuery, _keys: &[String]) -> Result<bool> {
        let explain = || {
            let mut statement =
                self.connection.prepare(&format!("EXPLAIN QUERY PLAN {}", Self::key_sql(query, query.keys.len())))?;
            let steps =
                statement.query_map(params_from_iter(query.keys.iter().map(|_| 0)), |row| row.get::<_, String>(3))?;
            Ok::<_, rusqlite::Error>(
                !steps.flatten().any(|step| step.starts_with("SEARCH") && !step.contains("AUTOMATIC")),
            )
        };
        explain().doing("query", &self.name)
    }

    fn execute(&mut self, statement: &str) -> Result<u64> {
        self.connection.execute(statement, []).map(|rows| rows as u64).doing("write", &self.name)
    }

    fn takes_any_text(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// A decimal is kept as text, since SQLite would round it to a float.
    fn column_type(&self, field: &Field) -> String {
        match field.own_kind() {
            Kind::Int if *field.value_type() != DataType::UInt64 => "INTEGER",
            Kind::Bool => "INTEGER",
            Kind::Float | Kind::Float32 => "REAL",
            _ if field.is_binary() => "BLOB",
            _ => "TEXT",
        }
        .into()
    }

    fn lock(&mut self, _table: &str) -> Result<()> {
        self.connection.execute_batch("COMMIT; BEGIN IMMEDIATE").doing("lock", &self.name)?;
        let defers = self.first_number("SELECT count(*) FROM sqlite_schema WHERE sql LIKE '%DEFERRED%'");
        self.orphans = (defers.doing("read", &self.name)? > Some(0)).then(|| self.count_orphans()).flatten();
        Ok(())
    }

    fn copy_in(&mut self, table: &str, fields: &[Field], batch: &Batch) -> Result<()> {
        let insert =
            format!("INSERT INTO {table} ({}) VALUES ({})", name_list(fields), vec!["?"; fields.len()].join(","));
        let mut statement = self.connection.prepare_cached(&insert).doing("write", &self.name)?;
        let columns: Vec<_> = batch
            .columns
            .iter()
            .zip(fields)
            .map(|(column, field)| Ok((column.values(field)?, self.column_type(field))))
            .collect::<Result<_>>()?;
        for row in 0..batch.len() {
            for ((cells, column_type), number) in columns.iter().zip(1..) {
                let cell = cells.get(row);
                let typed = cell.and_then(|cell| match (column_type.as_str(), || String::from_utf8_lossy(cell)) {
                    ("INTEGER", text) => {
                        text().parse().ok().or_else(|| parse_bool(&text()).map(i64::from)).map(Value::Integer)
                    }
                    ("REAL", text) => text().parse().ok().filter(|value: &f64| !value.is_nan()).map(Value::Real),
                    ("BLOB", _) => hex::decode(cell.strip_prefix(b"\\x").unwrap_or(cell)).ok().map(Value::Blob),
                    _ => None,
                });
                let value = typed.as_ref().map_or(cell.map_or(ValueRef::Null, ValueRef::Text), ValueRef::from);
                statement.raw_bind_parameter(number as usize, value).doing("write", &self.name)?;
            }
            statement.raw_execute().doing("write", &self.name)?;
        }
        Ok(())
    }

    /// SQLite checks deferred foreign keys only as it commits.
    fn check_constraints(&mut self) -> Result<()> {
        if self.orphans.is_some() && self.count_orphans() > self.orphans {
            return Err(failed!("cannot write {}: FOREIGN KEY constraint failed", self.name));
        }
        Ok(())
    }
}
