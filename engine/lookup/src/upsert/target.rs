//! The database table that an upsert keeps up to date, all in one transaction.
//!
//! The table is locked and then read afresh by every run, so nobody else's changes go unseen. This run's changes
//! gather in a temporary table, and are applied together at the end.

use std::sync::Arc;

use arrow_schema::DataType;

use crate::Result;
use crate::batch::{Batch, CellsBuilder, Column, Field, Names};
use crate::budget::Budget;
use crate::cache::{Layout, Part};
use crate::db::{Connection, DatabaseTable, MARKERS, connect, identifier, literal, name_list};
use crate::error::failed;
use crate::key::Kind;
use crate::read::{Input, Reader};

const CHANGES: &str = "lookaside_changes";

pub struct Target {
    table: Arc<DatabaseTable>,
    /// From the marker that the last run left.
    pub token: String,
    pub highest: i64,
    /// Those of the changes: what was done, a hash of the key, the cache's columns, a serial number,
    /// and the key's text as it was given.
    fields: Vec<Field>,
    /// Each with whether it is compared byte by byte.
    keys: Vec<(usize, bool)>,
    staged: u64,
    inserts: u64,
}

/// PostgreSQL knows a table by more than one name.
fn is_marker_of(table: &DatabaseTable) -> String {
    let name = literal(&table.from);
    if table.is_remote {
        let visible = "CASE WHEN pg_table_is_visible(c.oid) THEN c.relname END";
        let quoted = |name: &str| format!(r#"'"' || replace({name}, '"', '""') || '"'"#);
        let (short, schema, own) = (quoted(visible), quoted("n.nspname"), quoted("c.relname"));
        format!(
            "target IN (SELECT unnest(ARRAY[{short}, {schema} || '.' || {own}]) FROM pg_class c \
             JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass({name}))"
        )
    } else {
        format!("target = {name}")
    }
}

impl Target {
    /// A table that does not exist is made with `fields`.
    pub fn open(input: &Input, keys: &[&str], fields: &[Field], budget: &Budget) -> Result<(Self, Reader)> {
        budget.hold(8 << 20, "a database connection")?;
        let mut connection = connect(&input.table, true, budget.portion)?;
        // SQLite waits for another writer only in a transaction that has read nothing.
        let lock_file = |connection: &mut Box<dyn Connection>| match input.table {
            crate::Table::Sqlite(_) => connection.lock(""),
            _ => Ok(()),
        };
        lock_file(&mut connection)?;
        if connection.create_markers()? {
            // Another target in the same database would wait for this transaction.
            connection.execute("COMMIT")?;
            connection.execute("BEGIN")?;
            lock_file(&mut connection)?;
        }
        let (name, exists) = connection.table(input.db_table.as_deref().unwrap_or_default())?;
        if exists {
            connection.lock(&name)?;
        } else {
            connection.create_table(&name, fields)?;
        }
        let table = DatabaseTable::over(connection, input, keys)?;
        let marker = table.connection.lock().answer(
            &format!("SELECT token, highest FROM {MARKERS} WHERE {} ORDER BY highest DESC", is_marker_of(&table)),
            2,
        )?;
        let cell = |at: usize| marker.get(at).cloned().flatten().unwrap_or_default();
        let mut reader = table.clone().reader();
        input.describe(&mut reader.fields)?;
        Ok((
            Self {
                table,
                token: cell(0),
                highest: cell(1).parse().unwrap_or(0),
                fields: Vec::new(),
                keys: Vec::new(),
                staged: 0,
                inserts: 0,
            },
            reader,
        ))
    }

    /// Whether the database pads the column with spaces, which then do not count.
    pub fn is_padded(&self, name: &str) -> bool {
        self.table
            .columns
            .iter()
            .any(|column| column.key_type == Some("bpchar") && Names::loose(&column.field.name) == Names::loose(name))
    }

    pub fn start(&mut self, layout: &Layout) -> Result<()> {
        let own = |name| Field::written(format!("lookaside_{name}"), DataType::Int64);
        self.fields = [own("change"), Field::text("lookaside_key")]
            .into_iter()
            .chain(layout.fields.iter().cloned())
            .chain([own("serial"), Field::text("lookaside_text")])
            .collect();
        self.keys = layout
            .key
            .iter()
            .map(|Part { operand, .. }| {
                (
                    2 + operand.column,
                    operand.encoding == Kind::Text && !operand.ignore_case && !operand.field.is_binary(),
                )
            })
            .collect();
        let columns = format!(
            "0 AS lookaside_change, CAST('' AS text) AS lookaside_key, {}, CAST(0 AS bigint) AS lookaside_serial, CAST('' AS text) AS lookaside_text",
            name_list(&layout.fields)
        );
        self.table
            .connection
            .lock()
            .execute(&format!("CREATE TEMPORARY TABLE {CHANGES} AS SELECT {columns} FROM {} LIMIT 0", self.table.from))
            .map(drop)
    }

    /// The key's columns that are compared byte by byte.
    fn text_keys(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().filter(|key| key.1).map(|key| key.0)
    }

    pub fn stage(&mut self, changes: CellsBuilder) -> Result<()> {
        let (width, first) = (self.fields.len() - 2, self.staged);
        let mut batch = Batch::numbered(Vec::new(), first, changes.spans.len() / width);
        batch.columns = changes.finish_columns(width);
        for (column, field) in batch.columns.iter().zip(&self.fields).skip(2) {
            let own = self.table.columns.iter().find(|own| own.field.name == field.name);
            own.map_or(Ok(()), |own| own.check_kept(column, field))?;
        }
        batch.columns.push(Column::Cells(batch.lines.iter().map(|serial| Some(serial.to_string())).collect()));
        let keys: Vec<_> = self.text_keys().map(|column| batch.columns[column].cells()).collect::<Result<_>>()?;
        let text = |row| Some(keys.iter().filter_map(|cells| cells.get(row)).collect::<Vec<_>>().concat());
        batch.columns.push(Column::Cells((0..batch.len()).map(text).collect()));
        self.staged += batch.len() as u64;
        self.inserts += batch.columns[0].cells()?.iter().filter(|change| *change == Some(b"1")).count() as u64;
        if batch.len() == 0 { Ok(()) } else { self.table.connection.lock().copy_in(CHANGES, &self.fields, &batch) }
    }

    /// Gives each changed key its last values, and leaves the marker.
    pub fn apply(&mut self, token: &str, highest: i64, sequence: Option<&Field>) -> Result<()> {
        let (mut connection, table) = (self.table.connection.lock(), &self.table.from);
        let columns = 2..self.fields.len() - 2;
        // An SQLite table may otherwise resolve a conflict by deleting a row.
        let strictly = if self.table.is_remote { "" } else { "OR ABORT " };
        let stored: String = self
            .text_keys()
            .map(|column| format!(" || CAST({} AS text)", identifier(&self.fields[column].name)))
            .collect();
        let altered = format!(
            "SELECT lookaside_text FROM {CHANGES} WHERE replace(lookaside_text, ' ', '') <> replace(''{stored}, ' ', '') LIMIT 1"
        );
        if let Some(Some(key)) = connection.answer(&altered, 1)?.first() {
            return Err(failed!(
                "{} would store the key {key:?} in another form, and the next run would insert it again; make the column text, or give its --type",
                self.table.name
            ));
        }
        let equal = |prefix: &str, column: usize| format!("{prefix}{0} = c.{0}", identifier(&self.fields[column].name));
        connection.execute(&format!(
            "CREATE TEMPORARY TABLE lookaside_final AS SELECT c.*, k.lookaside_first, k.lookaside_start FROM {CHANGES} AS c JOIN \
             (SELECT max(lookaside_serial) AS lookaside_last, min(lookaside_change) AS lookaside_first, min(lookaside_serial) AS lookaside_start \
             FROM {CHANGES} GROUP BY lookaside_key) AS k ON c.lookaside_serial = k.lookaside_last"
        ))?;
        let expected = connection
            .answer("SELECT count(*) FROM lookaside_final WHERE lookaside_first = 2", 1)?
            .remove(0)
            .unwrap_or_default();
        let same_key: Vec<_> = self.keys.iter().map(|key| equal("t.", key.0)).collect();
        let clash = format!(
            "SELECT 1 FROM lookaside_final AS c JOIN {table} AS t ON {} WHERE c.lookaside_first = 1 LIMIT 1",
            same_key.join(" AND ")
        );
        if !connection.answer(&clash, 1)?.is_empty() {
            return Err(failed!(
                "a new key equals one that {} has, once its column's type or collation is applied; try --ignore-case or --trim, or round the key",
                self.table.name
            ));
        }
        if expected != "0" {
            let changes: Vec<_> = columns
                .clone()
                .filter(|column| self.keys.iter().all(|key| key.0 != *column))
                .map(|column| equal("", column))
                .collect();
            let update = format!(
                "UPDATE {strictly}{table} AS t SET {} FROM lookaside_final AS c WHERE c.lookaside_first = 2 AND {}",
                changes.join(", "),
                same_key.join(" AND ")
            );
            let updated = connection.execute(&update)?;
            if updated.to_string() != expected {
                return Err(failed!(
                    "{expected} updates would change {updated} rows of {}: it takes keys to be equal that this run does not; try --ignore-case or --trim",
                    self.table.name
                ));
            }
        }
        let names = name_list(&self.fields[columns]);
        let overriding = if self.table.is_remote && sequence.is_some() { "OVERRIDING SYSTEM VALUE " } else { "" };
        let inserted = connection.execute(&format!("INSERT {strictly}INTO {table} ({names}) {overriding}SELECT {names} FROM lookaside_final WHERE lookaside_first = 1 ORDER BY lookaside_start"))?;
        if inserted != self.inserts {
            return Err(failed!(
                "{} took {inserted} of {} new rows; a trigger or a conflict clause dropped the rest",
                self.table.name,
                self.inserts
            ));
        }
        connection.execute(&format!("DELETE FROM {MARKERS} WHERE {}", is_marker_of(&self.table)))?;
        connection.execute(&format!(
            "INSERT INTO {MARKERS} VALUES ({}, {}, {highest})",
            literal(table),
            literal(token)
        ))?;
        if let Some(column) = sequence.filter(|_| self.table.is_remote) {
            // Otherwise the next plain INSERT into a serial column would be given a number that is taken.
            connection.execute(&format!(
                "SELECT setval(s, {highest}) FROM pg_get_serial_sequence({}, {}) AS s WHERE CASE WHEN has_sequence_privilege(s, 'UPDATE') \
                 AND has_sequence_privilege(s, 'USAGE') THEN {highest} > coalesce(pg_sequence_last_value(s), 0) END",
                literal(table),
                literal(&column.name)
            ))?;
        }
        connection.check_constraints()
    }

    pub fn commit(&mut self) -> Result<()> {
        self.table.connection.lock().execute("COMMIT").map(drop)
    }
}
