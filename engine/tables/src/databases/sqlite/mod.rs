//! SQLite, which gives each value a sort of its own, whatever its column's type.

mod columns;
mod storage;

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::config::DbConfig;
use rusqlite::types::{Value as SqlValue, ValueRef};
use rusqlite::{OpenFlags, params_from_iter};
use storage::{Affinity, Storage, number_written_as};

use super::{
    Connection, DbColumn, Dialect, KeyQuery, Sequence, TableKeys, TakePiece, create_table_sql, identifier, literal,
    name_list,
};
use crate::Result;
use crate::batch::{Batch, CellsBuilder, mixed};
use crate::budget::Portion;
use crate::error::{ErrorKind, FailingAs, failed};
use crate::origin::Origin;
use crate::source::ready;
use crate::types::{Field, Form, Kind};
use crate::value::Value;

pub struct SqliteDialect;

impl Dialect for SqliteDialect {
    fn location<'a>(&self, name: &'a OsStr) -> Option<&'a OsStr> {
        name.as_bytes().strip_prefix(b"sqlite:").map(OsStr::from_bytes)
    }

    fn is_file(&self) -> bool {
        true
    }

    fn shown(&self, path: &OsStr) -> String {
        format!("sqlite:{}", crate::secrets::hidden(&path.to_string_lossy()))
    }

    fn connect(&self, path: &OsStr, writable: bool, portion: Portion) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Sqlite::open(Path::new(path), writable, portion)?))
    }

    fn stand_in(&self, path: &Path, portion: Portion) -> Result<Box<dyn Connection>> {
        let name = format!("sqlite:{}", path.display());
        let folder = Path::new(".").join(path).with_file_name("");
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).failing_as(ErrorKind::Database, "open", &name)?;
        let connection = rusqlite::Connection::open_in_memory().doing("open", &name)?;
        connection.execute_batch("BEGIN").doing("open", &name)?;
        Ok(Box::new(Sqlite { connection, name, portion, orphans: None }))
    }

    fn temporary_schema(&self) -> &'static str {
        "temp"
    }

    fn stores_rows_by_primary_key(&self) -> bool {
        true
    }

    fn in_order_added(&self, columns: &[DbColumn]) -> String {
        // A column may have taken one of the row id's names.
        let is_free = |alias: &&str| columns.iter().all(|column| !column.field.name.eq_ignore_ascii_case(alias));
        format!("ORDER BY {}", ["rowid", "_rowid_", "oid"].into_iter().find(is_free).unwrap_or("NULL"))
    }

    fn strict_conflicts(&self) -> &'static str {
        "OR ABORT "
    }
}

pub struct Sqlite {
    connection: rusqlite::Connection,
    name: String,
    portion: Portion,
    /// The broken foreign keys at the time of the lock, in a database that defers some.
    orphans: Option<i64>,
}

/// Says what was being done when SQLite failed.
trait Doing<T> {
    fn doing(self, action: &str, database: &str) -> Result<T>;
}

impl<T> Doing<T> for rusqlite::Result<T> {
    fn doing(self, action: &str, database: &str) -> Result<T> {
        self.failing_as(ErrorKind::Database, action, database)
    }
}

/// Whether the file uses a write-ahead log, whose index must be made beside it even to read it, and cannot be.
fn lacks_room_for_log(path: &Path) -> bool {
    let mut header = [0; 20];
    let has_log =
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok() && header[19] == 2;
    let folder = path.canonicalize().ok().and_then(|path| Some(path.parent()?.to_owned()));
    has_log && folder.is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_err())
}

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
            format!("PRAGMA busy_timeout = 30000; PRAGMA query_only = {}; PRAGMA foreign_keys = ON;  BEGIN", !writable);
        let outcome =
            connection.execute_batch(&setup).and_then(|()| connection.prepare("SELECT * FROM sqlite_schema").map(drop));
        if outcome.is_err() && lacks_room_for_log(path) {
            return Err(failed!(
                Database,
                "{name} is in WAL mode, which needs files beside it even to be read, and its folder is read-only; \
                 copy it to a folder that can be written, or have its owner run PRAGMA journal_mode = DELETE"
            ));
        }
        outcome.doing("open", &name)?;
        Ok(Self { connection, name, portion, orphans: None })
    }

    /// A column that has a kind is checked against it, and tagged if it is mixed.
    fn query(&self, query: &str, parameters: &[SqlValue], kinds: &[Option<Kind>], emit: TakePiece) -> Result<()> {
        let width = kinds.len();
        let mut statement = self.connection.prepare_cached(query).doing("query", &self.name)?;
        let names: Vec<String> = statement.columns().map(|column| column.name().into()).collect();
        let mut rows = statement.query(params_from_iter(parameters)).doing("query", &self.name)?;
        let (mut cells, mut first_row, mut count) = (CellsBuilder::default(), 1, 0);
        while let Some(row) = rows.next().doing("read", &self.name)? {
            let place = || format!("{}, row {}", self.name, first_row + count as u64);
            let start = cells.bytes.len();
            for (column, &kind) in kinds.iter().enumerate() {
                let (value, name) = (row.get_ref_unwrap(column), &names[column]);
                if kind.is_some_and(|kind| columns::would_change(value, kind)) {
                    let sort = if kind == Some(Kind::Binary) { "bytes" } else { "numbers" };
                    return Err(failed!(
                        Data,
                        "{}: {name:?} starts with {sort}, and this value would change if read as such; select it as CAST({name} AS TEXT)",
                        place()
                    ));
                }
                let write = if kind == Some(Kind::Text) { mixed::write } else { mixed::write_untagged };
                match value {
                    ValueRef::Null => cells.push(None),
                    ValueRef::Integer(number) => cells.write(|out| write(&Value::Int(number), out)),
                    ValueRef::Real(number) => cells.write(|out| write(&Value::Float(number), out)),
                    ValueRef::Blob(bytes) => cells.write(|out| write(&Value::Binary(bytes.into()), out)),
                    ValueRef::Text(text) if text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok() => {
                        cells.push(Some(text))
                    }
                    ValueRef::Text(_) => return Err(failed!(Data, "{}: the text in {name:?} is not UTF-8", place())),
                }
            }
            if cells.bytes.len() - start > self.portion.row_bytes {
                return Err(self.portion.row_too_long(place()));
            }
            count += 1;
            if count >= self.portion.rows || cells.memory_bytes() >= self.portion.bytes {
                emit(ready(Batch::numbered(std::mem::take(&mut cells).finish_columns(width), first_row, count)))?;
                first_row += std::mem::take(&mut count) as u64;
            }
        }
        if count == 0 { Ok(()) } else { emit(ready(Batch::numbered(cells.finish_columns(width), first_row, count))) }
    }

    /// The steps of a query's plan, whose parameters do not matter.
    fn plan(&self, query: &str) -> Result<Vec<String>> {
        let explain = || {
            let mut statement = self.connection.prepare(&format!("EXPLAIN QUERY PLAN {query}"))?;
            let zeros = vec![0; statement.parameter_count()];
            statement.query_map(params_from_iter(zeros), |row| row.get(3))?.collect::<rusqlite::Result<_>>()
        };
        explain().doing("query", &self.name)
    }

    fn first_number(&self, query: &str) -> rusqlite::Result<Option<i64>> {
        self.connection.query_row(query, [], |row| row.get(0))
    }

    fn count_orphans(&self) -> Option<i64> {
        self.first_number("SELECT count(*) FROM pragma_foreign_key_check").ok()?
    }

    /// The statement for a table of keys with this many values in all.
    fn key_sql(&self, query: &KeyQuery, values: usize) -> String {
        let row = format!("({})", vec!["?"; query.keys.len()].join(","));
        let table = format!("IN (SELECT * FROM (VALUES {}))", vec![row; values / query.keys.len().max(1)].join(","));
        let is_compound = query.keys.iter().any(|key| key.own_storage::<Storage>().is_compound);
        let compared: fn(String) -> String = if is_compound { |name| format!("+{name}") } else { |name| name };
        query.sql(|name| name, compared, if query.bound.is_some() { "?" } else { &table })
    }

    /// Every stored value that the column gives as `text`, or as a number equal to it.
    fn spellings(&self, text: &str, column: &DbColumn) -> Vec<SqlValue> {
        let number = text.parse().map(SqlValue::Integer).or_else(|_| text.parse().map(SqlValue::Real)).ok();
        if column.field.own_kind().is_number() {
            return Vec::from_iter(number);
        }
        let storage = column.own_storage::<Storage>();
        let number = number.filter(|_| storage.is_compound || storage.affinity != Affinity::Text);
        [Some(SqlValue::Text(text.into())), blob(text).map(SqlValue::Blob), number].into_iter().flatten().collect()
    }
}

fn kinds_of(columns: &[DbColumn]) -> Vec<Option<Kind>> {
    columns.iter().map(|column| Some(column.field.own_kind())).collect()
}

/// SQL that is true if `name` is that of the table, which [`Connection::table`] gave as `table`.
fn is_named(name: &str, table: &str) -> String {
    format!(r#"'main."' || replace({name}, '"', '""') || '"' = {}"#, literal(table))
}

fn blob(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x")?).ok()
}

/// The value that a cell of this field stands for. Only a mixed column needs tags for that.
fn stored_value<'a>(cell: &'a [u8], field: &Field) -> Value<'a> {
    if field.form == Form::Mixed {
        return mixed::value(cell);
    }
    let text = String::from_utf8_lossy(cell);
    number_written_as(&text).or_else(|| Some(Value::Binary(blob(&text)?.into()))).unwrap_or(Value::text(text))
}

impl Connection for Sqlite {
    fn table(&mut self, name: &str) -> Result<(String, bool)> {
        let query = "SELECT max(name) FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE";
        let found: Option<String> =
            self.connection.query_row(query, [name], |row| row.get(0)).doing("read", &self.name)?;
        Ok((format!("main.{}", identifier(found.as_deref().unwrap_or(name))), found.is_some()))
    }

    fn describe(&mut self, from: &str, keys: &[&str]) -> Result<Vec<DbColumn>> {
        let describe = || {
            let steps = self.plan(&format!("SELECT * FROM {from}"))?;
            let is_compound = steps.iter().any(|step| step.starts_with("COMPOUND") || step.starts_with("MERGE"));
            columns::describe(&self.connection, from, keys, is_compound).doing("query", &self.name)
        };
        let columns = crate::panics::caught(describe).ok_or_else(|| {
            failed!(Data, "a column of {} has a name or type that is not UTF-8; rename it", self.name)
        })??;
        Ok(columns.into_iter().map(|(field, storage)| DbColumn { field, storage: Arc::new(storage) }).collect())
    }

    /// Row ids may be sparse, but there are never more rows than the file has room for.
    fn estimate_rows(&mut self, from: &str) -> Result<Option<u64>> {
        let span = format!("SELECT (SELECT max(rowid) FROM {from}) - (SELECT min(rowid) FROM {from}) + 1");
        let room = self
            .first_number("SELECT page_count * page_size / 16 FROM pragma_page_count, pragma_page_size")
            .doing("read", &self.name)?;
        Ok([self.first_number(&span).ok().flatten(), room].into_iter().flatten().min().map(|rows| rows as u64))
    }

    fn stream(&mut self, query: &str, columns: usize, emit: TakePiece) -> Result<()> {
        self.query(query, &[], &vec![None; columns], emit)
    }

    fn select(&mut self, query: &str, columns: &[DbColumn], emit: TakePiece) -> Result<()> {
        self.query(query, &[], &kinds_of(columns), emit)
    }

    fn fetch(&mut self, query: &KeyQuery, keys: &[String], emit: TakePiece) -> Result<()> {
        let mut values = Vec::new();
        for key in keys.chunks(query.keys.len().max(1)) {
            let mut rows = vec![Vec::new()];
            for (text, column) in key.iter().zip(&query.keys) {
                rows = self
                    .spellings(text, column)
                    .iter()
                    .flat_map(|value| rows.iter().map(|row| [row, std::slice::from_ref(value)].concat()))
                    .collect();
            }
            values.extend(rows.into_iter().flatten());
        }
        if values.len() > Self::MOST_PARAMETERS {
            return Err(failed!(
                Limit,
                "one query on {} would have too many parameters; lower --batch-size",
                self.name
            ));
        }
        if values.is_empty() && !query.keys.is_empty() {
            return Ok(());
        }
        self.query(&self.key_sql(query, values.len()), &values, &kinds_of(&query.select), emit)
    }

    fn scans(&mut self, query: &KeyQuery, _keys: &[String]) -> Result<bool> {
        let steps = self.plan(&self.key_sql(query, query.keys.len()))?;
        Ok(!steps.iter().any(|step| step.starts_with("SEARCH") && !step.contains("AUTOMATIC")))
    }

    /// SQLite takes a quoted name that it does not know for a text. Views and triggers may rely on that.
    fn check_condition(&mut self, table: &str, condition: &str) -> Result<()> {
        let allow_quoted_text =
            |is_allowed| self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, is_allowed);
        allow_quoted_text(false).doing("query", &self.name)?;
        let outcome = self.connection.prepare(&format!("SELECT 1 FROM {table} WHERE {condition}")).map(drop);
        allow_quoted_text(true).and(outcome).doing("query", &self.name)
    }

    fn execute(&mut self, statement: &str) -> Result<u64> {
        self.connection.execute(statement, []).map(|rows| rows as u64).doing("write", &self.name)
    }

    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN").map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT").map(drop)
    }

    /// A primary key of one integer takes the place of the row id, so any but the sequence would reorder the rows.
    fn create_table(&mut self, table: &str, fields: &[Field], keys: TableKeys) -> Result<()> {
        self.execute(&create_table_sql(table, fields, storage::column_type, keys, keys.sequence.as_slice())).map(drop)
    }

    fn cache_pages(&mut self, bytes: usize) -> Result<()> {
        // A sort takes as much again.
        let pragma = format!("PRAGMA cache_size = -{}", bytes / 2 / 1024);
        self.connection.execute_batch(&pragma).doing("open", &self.name)
    }

    fn create_temporary(&mut self, table: &str, query: &str) -> Result<()> {
        self.execute(&format!("CREATE TEMPORARY TABLE {table} AS {query}")).map(drop)
    }

    fn lock(&mut self, _table: &str) -> Result<()> {
        self.connection.execute_batch("COMMIT; BEGIN IMMEDIATE").doing("lock", &self.name)?;
        let defers = self.first_number("SELECT count(*) FROM sqlite_schema WHERE sql LIKE '%DEFERRED%'");
        self.orphans = (defers.doing("read", &self.name)? > Some(0)).then(|| self.count_orphans()).flatten();
        Ok(())
    }

    fn insert(&mut self, table: &str, columns: &[DbColumn], batch: &Batch, origin: &Origin) -> Result<()> {
        let insert =
            format!("INSERT INTO {table} ({}) VALUES ({})", name_list(columns), vec!["?"; columns.len()].join(","));
        let mut statement = self.connection.prepare_cached(&insert).doing("write", &self.name)?;
        let cells = batch.cells()?;
        for (row, &line) in batch.lines.iter().enumerate() {
            for ((cells, column), number) in cells.iter().zip(columns).zip(1usize..) {
                let value = cells.get(row).map_or(Value::Null, |cell| stored_value(cell, &column.field));
                let value = match &value {
                    Value::Int(number) => ValueRef::Integer(*number),
                    Value::Float(number) => ValueRef::Real(*number),
                    Value::Binary(bytes) => ValueRef::Blob(bytes),
                    Value::Text(text, _) => ValueRef::Text(text.as_bytes()),
                    _ => ValueRef::Null,
                };
                statement.raw_bind_parameter(number, value).doing("write", &self.name)?;
            }
            statement.raw_execute().doing("write", &self.name).map_err(|error| error.at(origin.at(line)))?;
        }
        Ok(())
    }

    /// Any primary key but the row id has an index, and may hold nulls.
    fn identifies_rows(&mut self, table: &str, column: &str) -> Result<bool> {
        let query = format!(
            "SELECT count(*) FROM sqlite_schema AS s, pragma_table_info(s.name) AS c \
             WHERE {} AND c.pk AND c.name = {} AND NOT EXISTS (SELECT 1 FROM pragma_index_list(s.name) WHERE origin = 'pk')",
            is_named("s.name", table),
            literal(column)
        );
        Ok(self.first_number(&query).doing("read", &self.name)? == Some(1))
    }

    /// AUTOINCREMENT follows the highest key by itself, so it needs no advancing.
    fn sequence(&mut self, table: &str, column: &str) -> Result<Option<Sequence>> {
        if !self.table("sqlite_sequence")?.1 {
            return Ok(None);
        }
        let query = format!(
            "SELECT max(seq) FROM sqlite_sequence AS s, pragma_table_info(s.name) AS c \
             WHERE {} AND c.pk AND c.name = {}",
            is_named("s.name", table),
            literal(column)
        );
        let highest = self.first_number(&query).doing("read", &self.name)?;
        Ok(highest.map(|highest| Sequence { name: table.into(), highest }))
    }

    /// SQLite checks deferred foreign keys only as it commits.
    fn check_constraints(&mut self) -> Result<()> {
        if self.orphans.is_some() && self.count_orphans() > self.orphans {
            return Err(failed!(Database, "cannot write {}: FOREIGN KEY constraint failed", self.name));
        }
        Ok(())
    }
}
