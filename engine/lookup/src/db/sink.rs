use parking_lot::Mutex;

use super::{Connection, connect, name_list};
use crate::batch::{Batch, Field, Names};
use crate::budget::Budget;
use crate::write::{Sink, Slot};
use crate::{Result, Table};

/// Adds rows to a database table in one transaction, creating the table if need be.
pub struct TableSink {
    connection: Mutex<Box<dyn Connection>>,
    fields: Vec<Field>,
    table: String,
    /// SQLite cannot write a file that the job is still reading, so there the rows wait in a temporary table.
    staging: Option<&'static str>,
    exists: bool,
}

impl TableSink {
    pub fn open(database: &Table, name: &str, fields: &[Field], budget: &Budget) -> Result<Self> {
        budget.hold(6 << 20, "a database connection")?;
        let (mut connection, mut fields) = (connect(database, true, budget.portion)?, fields.to_vec());
        let (table, exists) = connection.table(name)?;
        if exists {
            let own: Vec<_> = connection.describe(&table, &[])?.into_iter().map(|column| column.field).collect();
            let names = Names::new(&own, format!("{database} table {name:?}"));
            fields
                .iter_mut()
                .try_for_each(|field| names.find(&field.name).map(|column| field.name = own[column].name.clone()))?;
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
        Ok(Self { connection: connection.into(), fields, table, staging, exists })
    }
}

impl Sink for TableSink {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        slot.in_order(|| self.connection.lock().copy_in(self.staging.unwrap_or(&self.table), &self.fields, batch))
    }

    fn finish(&self, _durable: bool) -> Result<()> {
        let (mut connection, table) = (self.connection.lock(), &self.table);
        if let Some(staging) = self.staging {
            connection.lock(table)?;
            if !self.exists {
                connection.create_table(table, &self.fields)?;
            }
            connection.execute(&format!(
                "INSERT INTO {table} ({}) SELECT * FROM {staging} ORDER BY rowid",
                name_list(&self.fields)
            ))?;
        }
        connection.check_constraints()
    }

    fn publish(&self) -> Result<()> {
        self.connection.lock().execute("COMMIT").map(drop)
    }
}
