//! The database table that an upsert keeps up to date, all in one transaction.
//!
//! The table is locked and then read afresh by every run, so nobody else's changes go unseen. This run's changes
//! gather in a temporary table, and are applied together at the end.

use std::sync::Arc;

use super::Change;
use super::restart::Advance;
use crate::Result;
use crate::batch::{Batch, Cells, CellsBuilder, Column};
use crate::budget::Budget;
use crate::databases::{Connection, DatabaseTable, DbColumn, MARKERS, Sequence, identifier, literal, name_list};
use crate::error::failed;
use crate::input::Input;
use crate::origin::Origin;
use crate::source::Reader;
use crate::types::Field;

/// A row for each change: what was done, a hash of the key, the cache's columns, and a serial number.
const CHANGES: &str = "lookaside_changes";
/// A row for each changed key: its last values, with what was done first, and when.
const FINAL: &str = "lookaside_final";

pub struct Target {
    pub table: Arc<DatabaseTable>,
    input: Input,
    /// From the marker that the last run left.
    pub token: String,
    pub highest: i64,
    /// The database's own for the column of surrogate keys.
    sequence: Option<Sequence>,
    /// Every number above this one is free, as far as that sequence goes.
    pub sequence_start: i64,
    /// Those of [`CHANGES`].
    staged_columns: Vec<DbColumn>,
    roles: Roles,
    staged: u64,
    inserts: u64,
}

/// The table's columns that the upsert writes, and what it does with each.
#[derive(Default)]
pub struct Roles {
    /// In the order of the cache's.
    pub all: Vec<DbColumn>,
    pub key: Vec<usize>,
    /// Those that an update sets.
    pub values: Vec<usize>,
    pub sequence: Option<usize>,
}

fn is_marker_of(table: &DatabaseTable) -> String {
    table.dialect.names_table("target", &table.from)
}

impl Target {
    /// A table that does not exist is made with `fields`, in which no two rows may have the same `key`.
    pub fn open(input: &Input, key: &[&str], fields: &[Field], budget: &Budget) -> Result<(Self, Reader)> {
        budget.hold(8 << 20, "a database connection")?;
        let database = input.table.database()?;
        let mut connection = database.connect(true, budget.portion)?;
        // SQLite waits for another writer only in a transaction that has read nothing.
        let lock_file = |connection: &mut Box<dyn Connection>| {
            if database.dialect.is_file() { connection.lock("") } else { Ok(()) }
        };
        lock_file(&mut connection)?;
        if connection.create_markers()? {
            // Another target in the same database would wait for this transaction.
            connection.commit()?;
            connection.begin()?;
            lock_file(&mut connection)?;
        }
        let (name, exists) = connection.table(input.db_table.as_deref().unwrap_or_default())?;
        if exists {
            connection.lock(&name)?;
        } else {
            connection.create_table(&name, fields, key)?;
        }
        let table = DatabaseTable::over(connection, database, input.selection(), key, budget)?;
        let query = format!(
            "SELECT token AS lookaside_token, highest AS lookaside_highest FROM {MARKERS} WHERE {} ORDER BY highest DESC",
            is_marker_of(&table)
        );
        let marker = table.connection.lock().answer(&query, 2)?;
        let cell = |at: usize| marker.get(at).cloned().flatten().unwrap_or_default();
        let target = Self {
            table,
            input: input.clone(),
            token: cell(0),
            highest: cell(1).parse().unwrap_or(0),
            sequence: None,
            sequence_start: 0,
            staged_columns: Vec::new(),
            roles: Roles::default(),
            staged: 0,
            inserts: 0,
        };
        let reader = target.reader()?;
        Ok((target, reader))
    }

    /// The rows as they were before this run.
    pub fn reader(&self) -> Result<Reader> {
        let mut reader = self.table.clone().reader();
        self.input.describe(&mut reader.fields)?;
        Ok(reader)
    }

    /// Leaves out the changes that have been staged.
    pub fn discard_changes(&mut self) {
        self.staged = 0;
        self.inserts = 0;
    }

    pub fn start(&mut self, roles: Roles) -> Result<()> {
        let (mut connection, table) = (self.table.connection.lock(), &self.table.from);
        let columns = format!(
            "CAST(0 AS integer) AS lookaside_change, CAST('' AS text) AS lookaside_key, {}, \
             CAST(0 AS bigint) AS lookaside_serial",
            name_list(&roles.all)
        );
        connection.create_temporary(CHANGES, &format!("SELECT {columns} FROM {table} LIMIT 0"))?;
        self.staged_columns = connection.describe(CHANGES, &[])?;
        self.staged_columns[2..][..roles.all.len()].clone_from_slice(&roles.all);
        if let Some(column) = roles.sequence {
            self.sequence = connection.sequence(table, &roles.all[column].field.name)?;
            self.sequence_start = self.sequence.as_ref().map_or(0, |sequence| sequence.highest);
        }
        self.roles = roles;
        Ok(())
    }

    /// `changes` has all but the serial number of each row, and `lines` says which source row made it.
    pub fn stage(&mut self, changes: CellsBuilder, lines: Vec<u64>, origin: &Origin) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let mut batch = Batch::new(changes.finish_columns(self.staged_columns.len() - 1), lines);
        let serials: Cells = (self.staged..).take(batch.len()).map(|serial| Some(serial.to_string())).collect();
        batch.columns.push(Column::Cells(serials));
        self.staged += batch.len() as u64;
        let is_insert = |change: &Option<&[u8]>| *change == Some(Change::Inserted.code().as_bytes());
        self.inserts += batch.columns[0].cells()?.iter().filter(is_insert).count() as u64;
        self.table.connection.lock().insert(CHANGES, &self.staged_columns, &batch, origin)
    }

    /// Gives each changed key its last values, and leaves the marker.
    pub fn apply(&mut self, token: &str, highest: i64) -> Result<()> {
        let connection = &mut **self.table.connection.lock();
        if self.staged > 0 {
            let last_changes = format!(
                "SELECT c.*, k.lookaside_first, k.lookaside_start FROM {CHANGES} AS c JOIN \
                 (SELECT max(lookaside_serial) AS lookaside_last, min(lookaside_change) AS lookaside_first, \
                 min(lookaside_serial) AS lookaside_start FROM {CHANGES} GROUP BY lookaside_key) AS k \
                 ON c.lookaside_serial = k.lookaside_last"
            );
            connection.create_temporary(FINAL, &last_changes)?;
            self.update(connection)?;
            self.insert(connection)?;
        }
        connection.execute(&format!("DELETE FROM {MARKERS} WHERE {}", is_marker_of(&self.table)))?;
        let (table, token) = (literal(&self.table.from), literal(token));
        connection.execute(&format!("INSERT INTO {MARKERS} VALUES ({table}, {token}, {highest})"))?;
        connection.check_constraints()
    }

    /// `PREFIXcolumn = c.column` for each of the columns.
    fn equalities(&self, prefix: &str, columns: &[usize]) -> Vec<String> {
        let equality = |&column: &usize| format!("{prefix}{0} = c.{0}", identifier(&self.roles.all[column].field.name));
        columns.iter().map(equality).collect()
    }

    fn has_same_key(&self) -> String {
        self.equalities("t.", &self.roles.key).join(" AND ")
    }

    fn update(&self, connection: &mut (dyn Connection + 'static)) -> Result<()> {
        let is_update = format!("c.lookaside_first = {}", Change::Updated.code());
        let expected = count(connection, &format!("{FINAL} AS c WHERE {is_update}"))?;
        if expected == 0 {
            return Ok(());
        }
        let updated = connection.execute(&format!(
            "UPDATE {}{} AS t SET {} FROM {FINAL} AS c WHERE {is_update} AND {}",
            self.table.dialect.strict_conflicts(),
            self.table.from,
            self.equalities("", &self.roles.values).join(", "),
            self.has_same_key()
        ))?;
        if updated != expected {
            return Err(failed!(
                Database,
                "{expected} updates would change {updated} rows of {}: it takes keys to be equal that this run does not; \
                 try --ignore-case or --trim",
                self.table.name
            ));
        }
        Ok(())
    }

    fn insert(&self, connection: &mut (dyn Connection + 'static)) -> Result<()> {
        if self.inserts == 0 {
            return Ok(());
        }
        let DatabaseTable { from: table, name, .. } = &*self.table;
        let is_insert = format!("c.lookaside_first = {}", Change::Inserted.code());
        // Under a LIMIT, a planner that expects an early match would compare every pair of rows.
        if count(connection, &format!("{FINAL} AS c JOIN {table} AS t ON {} WHERE {is_insert}", self.has_same_key()))?
            > 0
        {
            return Err(failed!(
                Database,
                "a new key equals one that {name} has, once its column's collation is applied; try --ignore-case or --trim"
            ));
        }
        let names = name_list(&self.roles.all);
        let overriding = if self.roles.sequence.is_some() { self.table.dialect.own_generated_values() } else { "" };
        let inserted = connection.execute(&format!(
            "INSERT {}INTO {table} ({names}) {overriding}SELECT {names} FROM {FINAL} AS c WHERE {is_insert} \
             ORDER BY lookaside_start",
            self.table.dialect.strict_conflicts()
        ))?;
        if inserted != self.inserts {
            return Err(failed!(
                Database,
                "{name} took {inserted} of {} new rows; a trigger or a conflict clause dropped the rest",
                self.inserts
            ));
        }
        Ok(())
    }

    /// Takes back the numbers that a run moved the sequence past and never committed, if nobody has drawn one since.
    pub fn reclaim(&mut self, earlier: Advance) {
        if self.sequence_start == earlier.to {
            self.sequence_start = earlier.from;
        }
    }

    pub fn planned_advance(&self, highest: i64) -> Option<Advance> {
        (self.sequence.is_some() && self.inserts > 0).then_some(Advance { from: self.sequence_start, to: highest })
    }

    /// Keeps a later plain INSERT from being given a number that this run has used.
    pub fn advance(&mut self, highest: i64) -> Result<()> {
        match &self.sequence {
            Some(sequence) if self.inserts > 0 => self.table.connection.lock().advance(sequence, highest),
            _ => Ok(()),
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.table.connection.lock().commit()
    }
}

fn count(connection: &mut (dyn Connection + 'static), from: &str) -> Result<u64> {
    let count = connection.first_cell(&format!("SELECT count(*) AS lookaside_count FROM {from}"))?;
    count.and_then(|count| count.parse().ok()).ok_or_else(|| failed!(Database, "the database gave no count"))
}
