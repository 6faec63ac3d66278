//! PostgreSQL, over its text formats.

mod connect;
mod copy;
mod sequence;
mod settings;
mod tls;
mod types;
mod writing;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::BufRead;
use std::sync::Arc;

use connect::{connect, explained};
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, SimpleQueryMessage, Statement};
use settings::{identity, options_hash};
use types::Storage;

use super::{
    Connection, DbColumn, Dialect, KeyQuery, Sequence, Storing, TableKeys, TakePiece, create_table_sql, identifier,
    literal,
};
use crate::Result;
use crate::batch::{Batch, CellsBuilder};
use crate::budget::Portion;
use crate::convert::Converted;
use crate::error::{ErrorKind, FailingAs, usage};
use crate::origin::Origin;
use crate::types::Field;

const MOST_NAME_BYTES: usize = 63;

/// The formats that values are read in. DateStyle keeps its order of day and month, for users' own queries.
const FORMATS: &str = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; \
    SET LOCAL bytea_output = hex; SET LOCAL standard_conforming_strings = on";

/// A transaction lasts as long as the source does, which a timeout of the role or the server knows nothing of. One in
/// the URL's `options` stays. And the server should notice a client that is killed during a long statement, which it
/// can on Linux from version 14.
const TIMEOUTS: &str = "SELECT set_config(name, CASE WHEN name LIKE '%timeout' THEN '0' ELSE '1000' END, true) \
    FROM pg_settings WHERE source <> 'client' \
    AND (name IN ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout') \
    OR name = 'client_connection_check_interval' AND version() LIKE '%linux%')";

pub struct Postgres {
    client: Client,
    name: String,
    is_writer: bool,
    /// Whether the server's encoding has every character.
    takes_any_text: bool,
    portion: Portion,
    statements: HashMap<String, Statement>,
    /// By table.
    takes_copy: HashMap<String, bool>,
}

fn checked<T>(outcome: Result<T, impl std::error::Error + 'static>, name: &str) -> Result<T> {
    outcome.map_err(|error| explained(&error)).failing_as(ErrorKind::Database, "use", name)
}

fn storage(column: &DbColumn) -> &Storage {
    column.own_storage()
}

pub struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn location<'a>(&self, name: &'a OsStr) -> Option<&'a OsStr> {
        let schemes = ["postgres://", "postgresql://"];
        schemes.iter().any(|scheme| name.as_encoded_bytes().starts_with(scheme.as_bytes())).then_some(name)
    }

    fn is_file(&self) -> bool {
        false
    }

    fn shown(&self, url: &OsStr) -> String {
        identity(&url.to_string_lossy())
    }

    /// Options may set the search path, and so change which table a name means.
    fn identity(&self, url: &OsStr) -> String {
        match options_hash(&url.to_string_lossy()) {
            Some(hash) => format!("{} with options {hash:016x}", self.shown(url)),
            None => self.shown(url),
        }
    }

    fn connect(&self, url: &OsStr, writable: bool, portion: Portion) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Postgres::open(&url.to_string_lossy(), writable, portion)?))
    }

    /// A table has a name with its schema, and may have one without.
    fn names_table(&self, column: &str, table: &str) -> String {
        let visible = "CASE WHEN pg_table_is_visible(c.oid) THEN c.relname END";
        let quoted = |name: &str| format!(r#"'"' || replace({name}, '"', '""') || '"'"#);
        let (short, schema, own) = (quoted(visible), quoted("n.nspname"), quoted("c.relname"));
        format!(
            "{column} IN (SELECT unnest(ARRAY[{short}, {schema} || '.' || {own}]) FROM pg_class c \
             JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass({}))",
            literal(table)
        )
    }

    fn temporary_schema(&self) -> &'static str {
        "pg_temp"
    }

    fn own_generated_values(&self) -> &'static str {
        "OVERRIDING SYSTEM VALUE "
    }
}

impl Postgres {
    pub fn open(url: &str, is_writer: bool, portion: Portion) -> Result<Self> {
        let mut postgres = Self {
            client: connect(url)?,
            name: identity(url),
            is_writer,
            takes_any_text: true,
            portion,
            statements: HashMap::new(),
            takes_copy: HashMap::new(),
        };
        postgres.begin()?;
        let encoding = postgres.cell("SHOW server_encoding")?;
        postgres.takes_any_text = matches!(encoding.as_deref(), Some("UTF8" | "SQL_ASCII"));
        Ok(postgres)
    }

    /// The first of a short answer.
    fn cell(&mut self, query: &str) -> Result<Option<String>> {
        let first_cell = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).map(Into::into)),
            _ => None,
        };
        Ok(checked(self.client.simple_query(query), &self.name)?.into_iter().find_map(first_cell).flatten())
    }

    fn prepared(&mut self, sql: &str) -> Result<Statement> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql.into(), checked(self.client.prepare(sql), &self.name)?);
        }
        Ok(self.statements[sql].clone())
    }

    /// Runs a statement whose failure leaves the transaction usable.
    fn attempt<T>(
        &mut self,
        run: impl FnOnce(&mut Client) -> Result<T, postgres::Error>,
    ) -> Result<Result<T, postgres::Error>> {
        self.execute("SAVEPOINT attempt")?;
        let outcome = run(&mut self.client);
        self.execute(if outcome.is_ok() { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" })?;
        Ok(outcome)
    }

    /// `concat` writes a value as COPY does, where a cast to text would trim a CHAR.
    fn key_sql(query: &KeyQuery) -> String {
        let array = |(key, number): (&DbColumn, usize)| match storage(key).key_type.unwrap_or("text") {
            // A bound on an integer need not be one.
            "int8" if query.bound.is_some() => format!("${number}::text[]::numeric[]"),
            key_type => format!("${number}::text[]::{key_type}[]"),
        };
        let arrays: Vec<_> = query.keys.iter().zip(1..).map(array).collect();
        let values = match &arrays[..] {
            [array] if query.bound.is_some() => format!("ALL ({array})"),
            [array] => format!("= ANY ({array})"),
            _ => format!("IN (SELECT * FROM unnest({}))", arrays.join(", ")),
        };
        query.sql(|name| format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"), |name| name, &values)
    }

    /// The keys, of `width` values each, that have only characters of the server's encoding. No row has any other.
    fn encodable<'k>(&mut self, keys: &'k [String], width: usize) -> Result<Vec<&'k String>> {
        if self.takes_any_text || keys.iter().all(|text| text.is_ascii()) {
            return Ok(keys.iter().collect());
        }
        let statement = self.prepared("SELECT cardinality($1::text[])")?;
        match self.attempt(|client| client.execute(&statement, &[&keys]))? {
            Err(error) if error.code() == Some(&SqlState::UNTRANSLATABLE_CHARACTER) => {
                if keys.len() == width {
                    return Ok(Vec::new());
                }
                let (first, second) = keys.split_at(keys.len() / width / 2 * width);
                Ok([self.encodable(first, width)?, self.encodable(second, width)?].concat())
            }
            outcome => checked(outcome, &self.name).map(|_| keys.iter().collect()),
        }
    }

    fn run_with_keys(
        &mut self,
        sql: &str,
        query: &KeyQuery,
        keys: &[String],
        mut take: impl FnMut(&postgres::Row) -> Result<()>,
    ) -> Result<()> {
        let (statement, width) = (self.prepared(sql)?, query.keys.len());
        let keys = self.encodable(keys, width)?;
        let arrays = (0..width).map(|column| keys.iter().skip(column).step_by(width).collect::<Vec<_>>());
        let mut rows = checked(self.client.query_raw(&statement, arrays), &self.name)?;
        while let Some(row) = checked(rows.next(), &self.name)? {
            take(&row)?;
        }
        Ok(())
    }
}

impl Connection for Postgres {
    /// The name as it is, else as `schema.table`, else in lower case.
    fn table(&mut self, name: &str) -> Result<(String, bool)> {
        let qualified = |name: &str| name.splitn(2, '.').map(identifier).collect::<Vec<_>>().join(".");
        if name.is_empty() {
            return Err(usage!("the name of the table in {} is empty", self.name));
        }
        if name.split('.').any(|part| part.len() > MOST_NAME_BYTES) {
            return Err(usage!("PostgreSQL would cut the table name {name:?} to {MOST_NAME_BYTES} bytes"));
        }
        let spellings = [identifier(name), qualified(name), qualified(&name.to_lowercase())];
        let cases: String = spellings
            .iter()
            .filter(|sql| !sql.split('.').any(|part| part == "\"\""))
            .map(|sql| format!("WHEN to_regclass({0}) IS NOT NULL THEN {0} ", literal(sql)))
            .collect();
        if let Some(found) = self.cell(&format!("SELECT CASE {cases}END"))? {
            return Ok((found, true));
        }
        let schema = name
            .split_once('.')
            .map(|parts| format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(parts.0)));
        let has_schema = schema.map(|query| self.cell(&query)).transpose()?.flatten().is_some();
        Ok((if has_schema { qualified(name) } else { identifier(name) }, false))
    }

    fn full_name(&mut self, table: &str) -> Result<String> {
        let query = format!(
            "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = to_regclass({})",
            literal(table)
        );
        Ok(self.cell(&query)?.unwrap_or(table.into()))
    }

    fn describe(&mut self, from: &str, _keys: &[&str]) -> Result<Vec<DbColumn>> {
        let statement = checked(self.client.prepare(&format!("SELECT * FROM {from}")), &self.name)?;
        if statement.columns().is_empty() {
            return Err(usage!("the table or query on {} has no columns", self.name));
        }
        let (types, modifiers): (Vec<_>, Vec<_>) =
            statement.columns().iter().map(|column| (column.type_().oid(), column.type_modifier())).unzip();
        let query = "SELECT format_type(t, m), format_type(t, -1) \
            FROM unnest($1::oid[], $2::int4[]) WITH ORDINALITY AS given (t, m, n) ORDER BY n";
        let names = checked(self.client.query(query, &[&types, &modifiers]), &self.name)?;
        let describe = |(column, names): (&postgres::Column, postgres::Row)| {
            let (field, storage) = types::describe(column, names.get(0), names.get(1));
            DbColumn { field, storage: Arc::new(storage) }
        };
        Ok(statement.columns().iter().zip(names).map(describe).collect())
    }

    fn estimate_rows(&mut self, from: &str) -> Result<Option<u64>> {
        let plan = checked(self.client.query_typed(&format!("EXPLAIN SELECT * FROM {from}"), &[]), &self.name)?;
        Ok(plan.first().and_then(|row| row.get::<_, &str>(0).rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok()))
    }

    fn stream(&mut self, query: &str, columns: usize, emit: TakePiece) -> Result<()> {
        let mut reader = checked(self.client.copy_out(&format!("COPY ({query}) TO STDOUT")), &self.name)?;
        let mut first_row = 1;
        loop {
            let (mut text, mut rows) = (Vec::new(), 0);
            while text.len() < self.portion.bytes && rows < self.portion.rows as u64 {
                match checked(reader.read_until(b'\n', &mut text), &self.name)? {
                    0 => break,
                    len if len > self.portion.row_bytes => {
                        return Err(self.portion.row_too_long(format!("{}, row {}", self.name, first_row + rows)));
                    }
                    _ => rows += 1,
                }
            }
            let is_last = text.len() < self.portion.bytes && rows < self.portion.rows as u64;
            if rows > 0 {
                emit(Box::new(move || Ok(copy::parse(&text, columns, first_row))))?;
            }
            if is_last {
                return Ok(());
            }
            first_row += rows;
        }
    }

    fn fetch(&mut self, query: &KeyQuery, keys: &[String], emit: TakePiece) -> Result<()> {
        let (mut cells, columns, portion) = (CellsBuilder::default(), query.select.len(), self.portion);
        let mut flush = |cells: &mut CellsBuilder| {
            let rows = cells.spans.len() / columns;
            let batch = Batch::numbered(std::mem::take(cells).finish_columns(columns), 1, rows);
            emit(Box::new(|| Ok(batch)))
        };
        self.run_with_keys(&Self::key_sql(query), query, keys, |row| {
            (0..columns).for_each(|column| cells.push(row.get::<_, Option<&str>>(column).map(str::as_bytes)));
            if cells.memory_bytes() >= portion.bytes { flush(&mut cells) } else { Ok(()) }
        })?;
        flush(&mut cells)
    }

    fn scans(&mut self, query: &KeyQuery, keys: &[String]) -> Result<bool> {
        let mut scans = false;
        self.run_with_keys(&format!("EXPLAIN {}", Self::key_sql(query)), query, &keys[..query.keys.len()], |step| {
            scans |= step.get::<_, &str>(0).contains("Seq Scan");
            Ok(())
        })?;
        Ok(scans)
    }

    fn execute(&mut self, statement: &str) -> Result<u64> {
        let changed = |message| if let SimpleQueryMessage::CommandComplete(rows) = message { rows } else { 0 };
        Ok(checked(self.client.simple_query(statement), &self.name)?.into_iter().map(changed).sum())
    }

    fn begin(&mut self) -> Result<()> {
        // A writer must see what was committed while it waited for its lock.
        let level = if self.is_writer { "READ COMMITTED" } else { "REPEATABLE READ READ ONLY" };
        self.execute(&format!("BEGIN ISOLATION LEVEL {level}; {FORMATS}; {TIMEOUTS}")).map(drop)
    }

    /// The driver keeps statements of its own, whose names the next client of a pooler would find taken.
    fn commit(&mut self) -> Result<()> {
        self.statements.clear();
        self.execute("DEALLOCATE ALL; COMMIT").map(drop)
    }

    fn create_table(&mut self, table: &str, fields: &[Field], keys: TableKeys) -> Result<()> {
        if let Some(Field { name, .. }) = fields.iter().find(|field| field.name.len() > MOST_NAME_BYTES) {
            return Err(usage!("PostgreSQL would cut the column name {name:?} to {MOST_NAME_BYTES} bytes; rename it"));
        }
        let primary = if keys.has_nulls { keys.sequence.as_slice() } else { keys.key };
        self.execute(&create_table_sql(table, fields, types::column_type, keys, primary)).map(drop)
    }

    fn create_temporary(&mut self, table: &str, query: &str) -> Result<()> {
        self.execute(&format!("CREATE TEMPORARY TABLE {table} ON COMMIT DROP AS {query}")).map(drop)
    }

    fn analyze(&mut self, table: &str) -> Result<()> {
        self.execute(&format!("ANALYZE {table}")).map(drop)
    }

    fn lock(&mut self, table: &str) -> Result<()> {
        self.execute(&format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")).map(drop)
    }

    fn as_stored(&mut self, storing: &Storing, given: Converted) -> Result<Converted> {
        self.read_by_server(storing, given)
    }

    fn insert(&mut self, table: &str, columns: &[DbColumn], batch: &Batch, origin: &Origin) -> Result<()> {
        self.insert_rows(table, columns, batch, origin)
    }

    /// An index does not cover the tables that inherit from its own.
    fn identifies_rows(&mut self, table: &str, column: &str) -> Result<bool> {
        let query = format!(
            "SELECT 1 FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid \
             JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0]) \
             WHERE i.indrelid = to_regclass({}) AND a.attname = {} AND a.attnotnull AND NOT c.relhassubclass \
             AND i.indnkeyatts = 1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL \
             AND a.atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)",
            literal(table),
            literal(column)
        );
        Ok(self.cell(&query)?.is_some())
    }

    fn sequence(&mut self, table: &str, column: &str) -> Result<Option<Sequence>> {
        self.sequence_of(table, column)
    }

    fn advance(&mut self, sequence: &Sequence, highest: i64) -> Result<()> {
        self.advance_sequence(sequence, highest)
    }

    fn check_constraints(&mut self) -> Result<()> {
        self.execute("SET CONSTRAINTS ALL IMMEDIATE").map(drop)
    }
}
