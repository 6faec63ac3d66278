//! Adding rows to a database table in one transaction, creating the table if need be.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Connection, Database, DbColumn, MARKERS, Storing, literal, name_list};
use crate::Result;
use crate::batch::{BadRow, Batch, Column};
use crate::budget::Budget;
use crate::origin::Origin;
use crate::sink::typed::once_typed;
use crate::sink::{Contents, Sink, Slot};
use crate::types::{Field, FieldNames};

/// SQLite cannot write a file that the job is still reading, so there the rows wait in a temporary table.
const STAGING: &str = "temp.lookaside_output";

struct Destination {
    connection: Mutex<Box<dyn Connection>>,
    /// As SQL, and as messages have it.
    table: String,
    name: String,
    is_staged: bool,
    strict_conflicts: &'static str,
}

struct TableSink {
    to: Destination,
    /// The table's column for each of the output's.
    columns: Vec<DbColumn>,
    storings: Vec<Storing>,
    origin: Origin,
    /// The fields of a table that is made only when the staged rows are ready.
    to_create: Option<Vec<Field>>,
    /// The sum of the rows' hashes.
    digest: AtomicU64,
}

pub fn open_sink(database: &Database, name: &str, contents: &Contents, budget: &Budget) -> Result<Box<dyn Sink>> {
    budget.hold(6 << 20, "a database connection")?;
    let mut connection = database.connect(true, budget.portion)?;
    let (table, exists) = connection.table(name)?;
    let is_staged = database.dialect.is_file();
    let mut to = Destination {
        connection: connection.into(),
        table,
        name: format!("{database} table {name:?}"),
        is_staged,
        strict_conflicts: database.dialect.strict_conflicts(),
    };
    if exists {
        return TableSink::open(to, contents, None);
    }
    to.end_reading()?;
    once_typed(contents, Box::new(|contents, typed| TableSink::open(to, contents, Some(typed))))
}

impl Destination {
    /// A look at SQLite's schema takes a read lock, which could not be raised if another writer came between.
    fn end_reading(&mut self) -> Result<()> {
        let connection = self.connection.get_mut();
        if self.is_staged { connection.commit().and_then(|()| connection.begin()) } else { Ok(()) }
    }
}

impl TableSink {
    /// `new_fields` are given if the table does not exist.
    fn open(mut to: Destination, contents: &Contents, new_fields: Option<&[Field]>) -> Result<Box<dyn Sink>> {
        let connection = to.connection.get_mut();
        let model = if to.is_staged && new_fields.is_some() { STAGING } else { &to.table };
        if let Some(fields) = new_fields {
            connection.create_table(model, fields, &[])?;
        }
        let all = connection.describe(model, &[])?;
        let names = FieldNames::new(&Vec::from_iter(all.iter().map(|column| column.field.clone())), &to.name);
        let column_for = |field: &Field| Ok(all[names.find(&field.name)?].clone());
        let columns: Vec<DbColumn> = contents.fields.iter().map(column_for).collect::<Result<_>>()?;
        if to.is_staged && new_fields.is_none() {
            connection.create_temporary(STAGING, &format!("SELECT {} FROM {model} LIMIT 0", name_list(&columns)))?;
        }
        to.end_reading()?;
        let storing =
            |(from, to): (&Field, &DbColumn)| Storing { from: from.clone(), to: to.clone(), zone: contents.zone };
        Ok(Box::new(Self {
            storings: contents.fields.iter().zip(&columns).map(storing).collect(),
            to_create: new_fields.filter(|_| to.is_staged).map(<[Field]>::to_vec),
            origin: contents.origin.clone(),
            digest: 0.into(),
            columns,
            to,
        }))
    }

    fn marker(&self) -> String {
        literal(&format!("output {}", self.to.table))
    }

    /// An upsert commits after its output, so a run that was killed in between gives the same rows again.
    /// The marker shows them until the job has settled. Returns whether it did.
    fn is_repeat(&self, connection: &mut (dyn Connection + 'static)) -> Result<bool> {
        let (marker, digest) = (self.marker(), self.digest.load(Relaxed).to_string());
        connection.create_markers()?;
        if connection.first_cell(&format!("SELECT token FROM {MARKERS} WHERE target = {marker}"))?.as_ref()
            == Some(&digest)
        {
            return Ok(true);
        }
        connection.execute(&format!("DELETE FROM {MARKERS} WHERE target = {marker}"))?;
        connection.execute(&format!("INSERT INTO {MARKERS} VALUES ({marker}, '{digest}', 0)")).map(|_| false)
    }

    fn move_staged_rows(&self, connection: &mut dyn Connection) -> Result<()> {
        let (table, names) = (&self.to.table, name_list(&self.columns));
        if let Some(fields) = &self.to_create {
            connection.create_table(table, fields, &[])?;
        }
        // A column may have taken one of the row id's names.
        let is_free = |alias: &&str| self.columns.iter().all(|column| !column.field.name.eq_ignore_ascii_case(alias));
        let order = ["rowid", "_rowid_", "oid"].into_iter().find(is_free).unwrap_or("NULL");
        let strictly = self.to.strict_conflicts;
        connection
            .execute(&format!("INSERT {strictly}INTO {table} ({names}) SELECT * FROM {STAGING} ORDER BY {order}"))?;
        Ok(())
    }
}

impl Sink for TableSink {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let mut stored = Batch::new(Vec::new(), batch.lines.clone());
        for (storing, column) in self.storings.iter().zip(&batch.columns) {
            let converted = storing.apply(column, &self.to.connection)?;
            stored.mark_bad(converted.bad);
            stored.columns.push(Column::Cells(converted.cells));
        }
        stored.check_none_bad(&self.origin)?;
        self.digest.fetch_add(stored.digest()?, Relaxed);
        let table = if self.to.is_staged { STAGING } else { &self.to.table };
        slot.in_order(|| self.to.connection.lock().insert(table, &self.columns, &stored, &self.origin))
    }

    fn bad_rows(&self, batch: &Batch, columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        let mut bad = Vec::new();
        for &column in columns {
            bad.extend(self.storings[column].apply(&batch.columns[column], &self.to.connection)?.bad);
        }
        Ok(bad)
    }

    fn finish(&self, durable: bool) -> Result<()> {
        let mut connection = self.to.connection.lock();
        if self.to.is_staged {
            connection.lock(&self.to.table)?;
        }
        if durable && self.is_repeat(&mut **connection)? {
            connection.execute("ROLLBACK")?;
            return connection.begin();
        }
        if self.to.is_staged {
            self.move_staged_rows(&mut **connection)?;
        }
        connection.check_constraints()
    }

    fn publish(&self) -> Result<()> {
        let mut connection = self.to.connection.lock();
        connection.commit()?;
        connection.begin()
    }

    fn settle(&self) -> Result<()> {
        let mut connection = self.to.connection.lock();
        let has_markers = connection.table(MARKERS)?.1;
        // A run that only completed an earlier one has begun an output that it does not want.
        connection.execute("ROLLBACK")?;
        if has_markers {
            connection.execute(&format!("DELETE FROM {MARKERS} WHERE target = {}", self.marker()))?;
        }
        Ok(())
    }
}
