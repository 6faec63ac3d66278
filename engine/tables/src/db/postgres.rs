use std::collections::HashMap;
use std::io::{BufRead, Write};

use arrow_schema::{DataType, TimeUnit};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::Type;

use super::connect::{connect, explained};
use super::settings::identity;
use super::{Connection, DbColumn, Emit, KeyQuery, copy, identifier, literal, name_list};
use crate::Result;
use crate::batch::{Batch, Cells, CellsBuilder, Field};
use crate::budget::Portion;
use crate::error::{Doing, failed, shown, usage};
use crate::key::Kind;
use crate::key::time::Moment;

pub struct Postgres {
    client: postgres::Client,
    name: String,
    portion: Portion,
    statements: HashMap<String, postgres::Statement>,
}

fn checked<T>(outcome: Result<T, impl std::error::Error + 'static>, name: &str) -> Result<T> {
    outcome.map_err(|error| explained(&error)).doing("use", name)
}

impl Postgres {
    pub fn open(url: &str, writable: bool, portion: Portion) -> Result<Self> {
        let (mut client, name) = (connect(url)?, identity(url));
        // A writer must see what was committed while it waited for its lock.
        let begin = if writable {
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET default_transaction_isolation = 'read committed'; SET DateStyle = YMD"
        } else {
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        };
        let formats = "SET DateStyle = ISO; SET extra_float_digits = 3; SET bytea_output = hex; SET standard_conforming_strings = on";
        checked(client.batch_execute(&format!("{begin}; {formats}")), &name)?;
        Ok(Self { client, name, portion, statements: HashMap::new() })
    }

    fn first_cell(&mut self, query: &str) -> Result<Option<String>> {
        Ok((self as &mut dyn Connection).answer(query, 1)?.into_iter().next().flatten())
    }

    /// `concat` writes a value as COPY does, where a cast to text would trim a CHAR.
    fn key_sql(query: &KeyQuery) -> String {
        let arrays: Vec<_> =
            query.keys.iter().zip(1..).map(|(key, number)| format!("${number}::text[]::{}[]", key.1)).collect();
        let values = match &arrays[..] {
            [array] if query.bound.is_some() => format!("ALL ({array})"),
            [array] => format!("= ANY ({array})"),
            _ => format!("IN (SELECT * FROM unnest({}))", arrays.join(", ")),
        };
        query.sql(|name| format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"), &values)
    }

    fn run_with_keys(
        &mut self,
        sql: String,
        query: &KeyQuery,
        keys: &[String],
        mut take: impl FnMut(&postgres::Row) -> Result<()>,
    ) -> Result<()> {
        if !self.statements.contains_key(&sql) {
            self.statements.insert(sql.clone(), checked(self.client.prepare(&sql), &self.name)?);
        }
        let arrays =
            (0..query.keys.len()).map(|column| keys.iter().skip(column).step_by(query.keys.len()).collect::<Vec<_>>());
        let mut rows = checked(self.client.query_raw(&self.statements[&sql], arrays), &self.name)?;
        while let Some(row) = checked(rows.next(), &self.name)? {
            take(&row)?;
        }
        Ok(())
    }
}

fn describe(column: &postgres::Column) -> DbColumn {
    let (name, modifier) = (column.name(), column.type_modifier() - 4);
    let (data_type, key_type) = match *column.type_() {
        Type::INT2 => (DataType::Int16, "int8"),
        Type::INT4 => (DataType::Int32, "int8"),
        Type::INT8 => (DataType::Int64, "int8"),
        Type::FLOAT4 => (DataType::Float32, "float8"),
        Type::FLOAT8 => (DataType::Float64, "float8"),
        Type::BOOL => (DataType::Boolean, "bool"),
        Type::DATE => (DataType::Date32, "date"),
        Type::TIMESTAMP => (DataType::Timestamp(TimeUnit::Microsecond, None), "timestamp"),
        Type::TIMESTAMPTZ => (DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), "timestamptz"),
        Type::NUMERIC => match (modifier >> 16, modifier & 0xffff) {
            (precision @ 1..=38, scale) if scale <= precision => {
                (DataType::Decimal128(precision as u8, scale as i8), "numeric")
            }
            _ => return DbColumn::new(Field::number(name), Some("numeric")),
        },
        Type::TEXT | Type::VARCHAR | Type::NAME => (DataType::Utf8, "text"),
        Type::BPCHAR => (DataType::Utf8, "bpchar"),
        Type::UUID => (DataType::Utf8, "uuid"),
        Type::BYTEA => return DbColumn::new(Field::written(name, DataType::Binary), None),
        _ => return DbColumn::new(Field::text(name), (column.type_().name() == "citext").then_some("citext")),
    };
    DbColumn::new(Field::written(name, data_type), Some(key_type))
}

/// Refuses what the server would change without a word.
fn check_storable(field: &Field, cells: &Cells) -> Result<()> {
    let name = &field.name;
    if name.len() > 63 {
        return Err(usage!("PostgreSQL would cut the column name {name:?} to 63 bytes; rename it"));
    }
    let has_no_zone = matches!(field.data_type, DataType::Timestamp(_, None));
    for cell in cells.iter().flatten().take_while(|_| field.own_kind().is_time() && field.holds_text()) {
        let text = String::from_utf8_lossy(cell.trim_ascii());
        if (1..4).contains(&text.bytes().take_while(u8::is_ascii_digit).count()) && !text.contains(char::is_alphabetic)
        {
            let value = shown(cell);
            return Err(failed!(
                "PostgreSQL would guess at the date {value} in {name:?}; give its format, as in --type '{name}=date:%d/%m/%y'"
            ));
        }
        let is_shifted = || {
            !["Z", "+00", "+0000", "+00:00"].iter().any(|utc| text.ends_with(utc))
                && Moment::parse(&text, None).is_some_and(|moment| moment.is_zoned == Some(true))
        };
        if has_no_zone && is_shifted() {
            return Err(failed!("{} would lose its offset in {name:?}; make the column timestamptz", shown(cell)));
        }
    }
    Ok(())
}

impl Connection for Postgres {
    /// The name as it is, else as `schema.table`, else in lower case.
    fn table(&mut self, name: &str) -> Result<(String, bool)> {
        let qualified = |name: &str| name.splitn(2, '.').map(identifier).collect::<Vec<_>>().join(".");
        if name.is_empty() {
            return Err(usage!("the name of the table in {} is empty", self.name));
        }
        if name.len() > 63 && name.split('.').any(|part| part.len() > 63) {
            return Err(usage!("PostgreSQL would cut the table name {name:?} to 63 bytes"));
        }
        let spellings = [identifier(name), qualified(name), qualified(&name.to_lowercase())];
        let cases: String = spellings
            .iter()
            .filter(|sql| !sql.split('.').any(|part| part == "\"\""))
            .map(|sql| format!("WHEN to_regclass({0}) IS NOT NULL THEN {0} ", literal(sql)))
            .collect();
        if let Some(found) = self.first_cell(&format!("SELECT CASE {cases}END"))? {
            return Ok((found, true));
        }
        let schema = name
            .split_once('.')
            .map(|parts| format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(parts.0)));
        let has_schema = schema.map(|query| self.first_cell(&query)).transpose()?.flatten().is_some();
        Ok((if has_schema { qualified(name) } else { identifier(name) }, false))
    }

    fn describe(&mut self, from: &str, _keys: &[&str]) -> Result<Vec<DbColumn>> {
        let statement = checked(self.client.prepare(&format!("SELECT * FROM {from}")), &self.name)?;
        if statement.columns().is_empty() {
            return Err(usage!("the table or query on {} has no columns", self.name));
        }
        Ok(statement.columns().iter().map(describe).collect())
    }

    fn estimate_rows(&mut self, from: &str) -> Result<Option<u64>> {
        let plan = checked(self.client.query_typed(&format!("EXPLAIN SELECT * FROM {from}"), &[]), &self.name)?;
        Ok(plan.first().and_then(|row| row.get::<_, &str>(0).rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok()))
    }

    fn stream(&mut self, query: &str, columns: usize, emit: Emit) -> Result<()> {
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

    fn fetch(&mut self, query: &KeyQuery, keys: &[String], emit: Emit) -> Result<()> {
        let (mut cells, columns, portion) = (CellsBuilder::default(), query.select.len(), self.portion);
        let mut flush = |cells: &mut CellsBuilder| {
            let rows = cells.spans.len() / columns;
            let batch = Batch::numbered(std::mem::take(cells).finish_columns(columns), 1, rows);
            emit(Box::new(|| Ok(batch)))
        };
        self.run_with_keys(Self::key_sql(query), query, keys, |row| {
            (0..columns).for_each(|column| cells.push(row.get::<_, Option<&str>>(column).map(str::as_bytes)));
            if cells.bytes.len() + 8 * cells.spans.len() >= portion.bytes { flush(&mut cells) } else { Ok(()) }
        })?;
        flush(&mut cells)
    }

    fn scans(&mut self, query: &KeyQuery, keys: &[String]) -> Result<bool> {
        let mut scans = false;
        self.run_with_keys(format!("EXPLAIN {}", Self::key_sql(query)), query, &keys[..query.keys.len()], |step| {
            scans |= step.get::<_, &str>(0).contains("Seq Scan");
            Ok(())
        })?;
        Ok(scans)
    }

    fn execute(&mut self, statement: &str) -> Result<u64> {
        checked(self.client.execute(statement, &[]), &self.name)
    }

    fn takes_any_text(&mut self) -> Result<bool> {
        let encoding = self.first_cell("SELECT current_setting('server_encoding')")?;
        Ok(matches!(encoding.as_deref(), Some("UTF8" | "SQL_ASCII")))
    }

    fn column_type(&self, field: &Field) -> String {
        match (field.value_type(), field.own_kind()) {
            (DataType::Decimal128(precision, scale @ 0..) | DataType::Decimal256(precision, scale @ 0..), _) => {
                return format!("numeric({precision}, {scale})");
            }
            (DataType::Int8 | DataType::UInt8 | DataType::Int16, _) => "smallint",
            (DataType::UInt16 | DataType::Int32, _) => "integer",
            (DataType::UInt64, _) | (_, Kind::Decimal) => "numeric",
            (DataType::Timestamp(_, Some(_)), _) => "timestamptz",
            (_, Kind::Int) => "bigint",
            (_, Kind::Float) => "double precision",
            (_, Kind::Float32) => "real",
            (_, Kind::Bool) => "boolean",
            (_, Kind::Date | Kind::Timestamp) => field.own_kind().name(),
            _ if field.is_binary() => "bytea",
            (_, Kind::Text) => "text",
        }
        .into()
    }

    fn lock(&mut self, table: &str) -> Result<()> {
        self.execute(&format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")).map(drop)
    }

    fn copy_in(&mut self, table: &str, fields: &[Field], batch: &Batch) -> Result<()> {
        let columns: Vec<_> =
            batch.columns.iter().zip(fields).map(|(column, field)| column.values(field)).collect::<Result<_>>()?;
        fields.iter().zip(&columns).try_for_each(|(field, cells)| check_storable(field, cells))?;
        let text = copy::text(fields, &columns, batch.len());
        let mut writer =
            checked(self.client.copy_in(&format!("COPY {table} ({}) FROM STDIN", name_list(fields))), &self.name)?;
        checked(writer.write_all(&text), &self.name)?;
        checked(writer.finish(), &self.name).map(drop)
    }

    fn check_constraints(&mut self) -> Result<()> {
        self.execute("SET CONSTRAINTS ALL IMMEDIATE").map(drop)
    }
}
