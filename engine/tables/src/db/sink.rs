use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Connection, DbColumn, MARKERS, connect, literal, name_list};
use crate::batch::{Batch, Column, Field, Names};
use crate::budget::Budget;
use crate::key::{Operand, Respelling};
use crate::options::KeyOptions;
use crate::write::{Sink, Slot};
use crate::{Result, Table};

/// Adds rows to a database table in one transaction, creating the table if need be.
pub struct TableSink {
    connection: Mutex<Box<dyn Connection>>,
    fields: Vec<Field>,
    /// For the columns that an existing table would otherwise misread.
    respellings: Vec<(usize, Respelling)>,
    /// An existing table's column for each field.
    existing: Vec<DbColumn>,
    table: String,
    /// SQLite cannot write a file that the job is still reading, so there the rows wait in a temporary table.
    staging: Option<&'static str>,
    exists: bool,
    /// The sum of the rows' hashes.
    digest: AtomicU64,
}

impl TableSink {
    pub fn open(database: &Table, name: &str, fields: &[Field], budget: &Budget) -> Result<Self> {
        budget.hold(6 << 20, "a database connection")?;
        let (mut connection, mut fields) = (connect(database, true, budget.portion)?, fields.to_vec());
        let (table, exists) = connection.table(name)?;
        let (mut respellings, mut existing) = (Vec::new(), Vec::new());
        if exists {
            let columns = connection.describe(&table, &[])?;
            let names = Names::new(
                &Vec::from_iter(columns.iter().map(|column| column.field.clone())),
                format!("{database} table {name:?}"),
            );
            for column in 0..fields.len() {
                existing.push(columns[names.find(&fields[column].name)?].clone());
                let (own, given) = (&existing[column].field, Operand::alone(&fields, column, &KeyOptions::default())?);
                let is_time_as_text = own.own_kind().is_time() && given.field.holds_text();
                let respelling = Respelling::of(given, own);
                fields[column] = if is_time_as_text || respelling.is_some() {
                    Field { nulls: fields[column].nulls.clone(), ..own.clone() }
                } else {
                    fields[column].renamed(own.name.clone())
                };
                respellings.extend(respelling.map(|respelling| (column, respelling)));
            }
        }
        let staging = matches!(database, Table::Sqlite(_)).then_some("temp.lookaside_output");
        if let Some(new) = staging.or((!exists).then_some(table.as_str())) {
            connection.create_table(new, &fields)?;
        }
        if staging.is_some() {
            // The look at the schema took a read lock, which could not be raised if another writer came between.
            connection.execute("COMMIT")?;
            connection.execute("BEGIN")?;
        }
        Ok(Self {
            connection: connection.into(),
            fields,
            respellings,
            existing,
            table,
            staging,
            exists,
            digest: 0.into(),
        })
    }

    fn marker(&self) -> String {
        literal(&format!("output {}", self.table))
    }

    /// An upsert commits after its output, so a run that was killed in between gives the same rows again.
    /// The marker shows them until the job has settled. Returns whether it did.
    fn is_repeat(&self, connection: &mut (dyn Connection + 'static)) -> Result<bool> {
        let (marker, digest) = (self.marker(), self.digest.load(Relaxed).to_string());
        connection.create_markers()?;
        if connection.answer(&format!("SELECT token FROM {MARKERS} WHERE target = {marker}"), 1)?
            == [Some(digest.clone())]
        {
            return Ok(true);
        }
        connection.execute(&format!("DELETE FROM {MARKERS} WHERE target = {marker}"))?;
        connection.execute(&format!("INSERT INTO {MARKERS} VALUES ({marker}, '{digest}', 0)")).map(|_| false)
    }
}

impl Sink for TableSink {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let mut batch = batch.clone();
        for (column, respelling) in &self.respellings {
            batch.columns[*column] =
                Column::Cells(respelling.texts(&batch, |line| format!("the source's row at {line}"))?);
        }
        let mut given = self.existing.iter().zip(&batch.columns).zip(&self.fields);
        given.try_for_each(|((own, column), field)| own.check_kept(column, field))?;
        let mut digest = 0u64;
        batch.each_row(|row| digest = digest.wrapping_add(xxhash_rust::xxh3::xxh3_64(row)))?;
        self.digest.fetch_add(digest, Relaxed);
        slot.in_order(|| self.connection.lock().copy_in(self.staging.unwrap_or(&self.table), &self.fields, &batch))
    }

    fn finish(&self, durable: bool) -> Result<()> {
        let (mut connection, table) = (self.connection.lock(), &self.table);
        self.staging.map(|_| connection.lock(table)).transpose()?;
        if durable && self.is_repeat(&mut **connection)? {
            return connection.execute("ROLLBACK").and_then(|_| connection.execute("BEGIN")).map(drop);
        }
        if let Some(staging) = self.staging {
            if !self.exists {
                connection.create_table(table, &self.fields)?;
            }
            // A column may have taken one of the row id's names.
            let is_free = |alias: &&str| self.fields.iter().all(|field| !field.name.eq_ignore_ascii_case(alias));
            let order = ["rowid", "_rowid_", "oid"].into_iter().find(is_free).unwrap_or("NULL");
            // The table's own conflict clause might delete rows, or drop new ones.
            connection.execute(&format!(
                "INSERT OR ABORT INTO {table} ({}) SELECT * FROM {staging} ORDER BY {order}",
                name_list(&self.fields)
            ))?;
        }
        connection.check_constraints()
    }

    fn publish(&self) -> Result<()> {
        let mut connection = self.connection.lock();
        connection.execute("COMMIT").and_then(|_| connection.execute("BEGIN")).map(drop)
    }

    fn settle(&self) -> Result<()> {
        let mut connection = self.connection.lock();
        let has_markers = connection.table(MARKERS)?.1;
        // A run that only completed an earlier one has begun an output that it does not want.
        connection.execute("ROLLBACK")?;
        if has_markers {
            connection.execute(&format!("DELETE FROM {MARKERS} WHERE target = {}", self.marker()))?;
        }
        Ok(())
    }
}
