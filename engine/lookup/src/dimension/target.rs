//! The database table that an upsert keeps up to date, all in one transaction.
//!
//! The table is locked and then read afresh by every run, so nobody else's changes go unseen. This run's changes are
//! applied together at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Columns;
use super::changes::ChangeLog;
use super::shape::{Shape, Supply};
use super::staging::Staging;
use crate::Result;
use crate::budget::Budget;
use crate::cache::Provenance;
use crate::convert::Typing;
use crate::databases::{DatabaseTable, MARKERS, Sequence, TableKeys, Transaction, Transactions, literal};
use crate::flow::Context;
use crate::input::Input;
use crate::options::steps::Upsert;
use crate::source::Reader;

pub struct Target {
    pub table: Arc<DatabaseTable>,
    pub transaction: Arc<Transaction>,
    input: Input,
    /// From the marker that the last run left.
    pub token: String,
    pub highest: i64,
    /// The database's own for the column of surrogate keys.
    sequence: Option<Sequence>,
    /// Every number above this one is free, as far as that sequence goes.
    pub sequence_start: i64,
    /// Whether the column of surrogate keys is the table's primary key.
    pub is_keyed_by_sequence: bool,
}

/// How a run moves its target's own sequence, which no rollback undoes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Advance {
    pub from: i64,
    pub to: i64,
}

fn is_marker_of(table: &DatabaseTable) -> String {
    table.dialect.names_table("target", &table.from)
}

impl Target {
    /// A table that does not exist is made in this `shape`.
    pub fn open(
        input: &Input,
        upsert: &Upsert,
        shape: &Shape,
        transactions: &mut Transactions,
        budget: &Budget,
    ) -> Result<Self> {
        let database = input.table.database()?;
        let transaction = transactions.join(database, budget)?;
        let mut connection = transaction.connection.lock();
        let (name, exists) = connection.table(input.db_table.as_deref().unwrap_or_default())?;
        let key = shape.key_names();
        if !exists {
            let fields = Typing::new(&shape.fields, upsert.keys.matching()?.timezone).fields();
            let name_of = |supply| shape.column_of(supply).map(|column| fields[column].name.as_str());
            let unique = [&key[..], name_of(Supply::ValidFrom).as_slice()].concat();
            let keys =
                TableKeys { key: &unique, has_nulls: upsert.options.nulls_match, sequence: name_of(Supply::Sequence) };
            connection.create_table(&name, &fields, keys)?;
        } else if !database.dialect.is_file() {
            connection.lock(&name)?;
        }
        drop(connection);
        let table = DatabaseTable::over(transaction.connection.clone(), database, input.selection(), &key, budget)?;
        let query = format!(
            "SELECT token AS lookaside_token, highest AS lookaside_highest FROM {MARKERS} WHERE {} ORDER BY highest DESC",
            is_marker_of(&table)
        );
        let marker = table.connection.lock().answer(&query, 2)?;
        let cell = |at: usize| marker.get(at).cloned().flatten().unwrap_or_default();
        Ok(Self {
            table,
            transaction,
            input: input.clone(),
            token: cell(0),
            highest: cell(1).parse().unwrap_or(0),
            sequence: None,
            sequence_start: 0,
            is_keyed_by_sequence: false,
        })
    }

    /// The same however the table is spelled.
    pub fn lasting_name(&self) -> Result<String> {
        let database = Provenance { table: self.input.table.identity(), ..Provenance::default() };
        Ok(database.cache_name("target", &self.full_name()?))
    }

    fn full_name(&self) -> Result<String> {
        self.table.connection.lock().full_name(&self.table.from)
    }

    /// The name of the marker that has the time of the latest snapshot, as SQL.
    fn snapshot_marker(&self) -> Result<String> {
        Ok(literal(&format!("snapshot {}", self.full_name()?)))
    }

    /// Encoded, and empty if there has been none.
    pub fn latest_snapshot(&self) -> Result<Vec<u8>> {
        let query = format!("SELECT token FROM {MARKERS} WHERE target = {}", self.snapshot_marker()?);
        let token = self.table.connection.lock().first_cell(&query)?;
        Ok(token.and_then(|token| hex::decode(token).ok()).unwrap_or_default())
    }

    pub fn record_snapshot(&self, time: &[u8]) -> Result<()> {
        let marker = self.snapshot_marker()?;
        let mut connection = self.table.connection.lock();
        connection.execute(&format!("DELETE FROM {MARKERS} WHERE target = {marker}"))?;
        if !time.is_empty() {
            connection.execute(&format!("INSERT INTO {MARKERS} VALUES ({marker}, '{}', 0)", hex::encode(time)))?;
        }
        Ok(())
    }

    /// The rows as they were before this run.
    pub fn reader(&self) -> Result<Reader> {
        let mut reader = self.table.clone().reader();
        self.input.describe(&mut reader.fields)?;
        Ok(reader)
    }

    /// Finds the database's own sequence for a column. That may draw a number from it.
    pub fn find_sequence(&mut self, column: &str) -> Result<()> {
        self.sequence = self.table.connection.lock().sequence(&self.table.from, column)?;
        self.is_keyed_by_sequence = self.table.connection.lock().identifies_rows(&self.table.from, column)?;
        self.sequence_start = self.sequence.as_ref().map_or(0, |sequence| sequence.highest);
        Ok(())
    }

    /// Makes the changes, and leaves the marker.
    pub fn apply(
        &self,
        columns: &Columns,
        log: &mut ChangeLog,
        token: &str,
        highest: i64,
        context: &Context,
    ) -> Result<()> {
        let mut staging = Staging::new(columns, &self.table, &self.transaction, self.is_keyed_by_sequence, context)?;
        log.fold(&mut |change, serial| staging.push(change, serial))?;
        staging.apply()?;
        let mut connection = self.table.connection.lock();
        connection.execute(&format!("DELETE FROM {MARKERS} WHERE {}", is_marker_of(&self.table)))?;
        let (table, token) = (literal(&self.table.from), literal(token));
        connection.execute(&format!("INSERT INTO {MARKERS} VALUES ({table}, {token}, {highest})")).map(drop)
    }

    /// Takes back the numbers that a run moved the sequence past and never committed, if nobody has drawn one since.
    pub fn reclaim(&mut self, earlier: Advance) {
        if self.sequence_start == earlier.to {
            self.sequence_start = earlier.from;
        }
    }

    pub fn advance_to(&self, highest: i64) -> Option<Advance> {
        self.sequence.as_ref().map(|_| Advance { from: self.sequence_start, to: highest })
    }

    /// Keeps a later plain INSERT from being given a number that this run has used.
    pub fn advance(&self, advance: Advance) -> Result<()> {
        self.sequence.as_ref().map_or(Ok(()), |sequence| self.table.connection.lock().advance(sequence, advance.to))
    }
}
