//! Adding rows to a database table in one transaction, creating the table if need be.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{
    Connection, Database, DbColumn, Dialect, MARKERS, SharedConnection, Storing, TableKeys, Transactions, literal,
    name_list,
};
use crate::Result;
use crate::batch::{BadRow, Batch, Column};
use crate::budget::Budget;
use crate::error::failed;
use crate::origin::Origin;
use crate::sink::typed::once_typed;
use crate::sink::{Contents, Sink, Slot};
use crate::types::{Field, FieldNames};

/// A table to write to.
pub struct OutputTable<'a> {
    pub database: &'a Database,
    pub name: &'a str,
    /// SQL that is true for the rows that the new ones replace, if they replace any.
    pub replaced: Option<String>,
}

struct Destination {
    connection: SharedConnection,
    dialect: &'static dyn Dialect,
    /// As SQL, and as messages have it.
    table: String,
    name: String,
    replaced: Option<String>,
    /// Whether the transaction is that of a target, which then commits the rows.
    is_shared: bool,
    /// A temporary table in which the rows wait until the end. SQLite cannot write a file that the job is still
    /// reading, and a foreign key may refer to rows that a target gets only then.
    staging: Option<String>,
}

struct TableSink {
    to: Destination,
    /// The table's column for each of the output's.
    columns: Vec<DbColumn>,
    storings: Vec<Storing>,
    origin: Origin,
    /// The fields of a table that is made only when the staged rows are ready.
    to_create: Option<Vec<Field>>,
    /// The condition on the rows to replace, until they have been deleted.
    to_delete: Mutex<Option<String>>,
    rows: AtomicU64,
    /// The sum of the rows' hashes.
    digest: AtomicU64,
}

pub fn open_sink(
    output: OutputTable,
    contents: &Contents,
    transactions: &Transactions,
    budget: &Budget,
) -> Result<Box<dyn Sink>> {
    let OutputTable { database, name, replaced } = output;
    let dialect = database.dialect;
    let shared = transactions.find(database);
    let connection = match &shared {
        Some(transaction) => transaction.connection.clone(),
        None => {
            budget.hold(6 << 20, "a database connection")?;
            Arc::new(transactions.connect(database, budget)?.into())
        }
    };
    let (table, exists) = connection.lock().table(name)?;
    let is_staged = dialect.is_file() || (shared.is_some() && exists);
    let to = Destination {
        connection,
        dialect,
        table,
        name: format!("{database} table {name:?}"),
        // The line break ends any comment.
        replaced: replaced.map(|condition| format!("({condition}\n)")),
        is_shared: shared.is_some(),
        staging: is_staged.then(|| format!("{}.lookaside_output", dialect.temporary_schema())),
    };
    if exists {
        return TableSink::open(to, contents, None);
    }
    to.end_reading()?;
    once_typed(contents, Box::new(|contents, typed| TableSink::open(to, contents, Some(typed))))
}

impl Destination {
    /// A look at SQLite's schema takes a read lock, which could not be raised if another writer came between.
    fn end_reading(&self) -> Result<()> {
        let mut connection = self.connection.lock();
        if self.needs_file_lock() { connection.commit().and_then(|()| connection.begin()) } else { Ok(()) }
    }

    fn needs_file_lock(&self) -> bool {
        self.dialect.is_file() && !self.is_shared
    }

    /// The table's column for each field.
    fn prepare(&self, fields: &[Field], new_fields: Option<&[Field]>) -> Result<Vec<DbColumn>> {
        let mut connection = self.connection.lock();
        let model = self.staging.as_ref().filter(|_| new_fields.is_some()).unwrap_or(&self.table);
        if let Some(fields) = new_fields {
            connection.create_table(model, fields, TableKeys::default())?;
        }
        let all = connection.describe(model, &[])?;
        let names = FieldNames::new(&Vec::from_iter(all.iter().map(|column| column.field.clone())), &self.name);
        let column_for = |field: &Field| Ok(all[names.find(&field.name)?].clone());
        let columns: Vec<DbColumn> = fields.iter().map(column_for).collect::<Result<_>>()?;
        if let Some(staging) = self.staging.as_ref().filter(|_| new_fields.is_none()) {
            connection.create_temporary(staging, &format!("SELECT {} FROM {model} LIMIT 0", name_list(&columns)))?;
        }
        if let Some(condition) = &self.replaced {
            connection.check_condition(model, condition).map_err(|error| error.at("in --replace-where"))?;
        }
        Ok(columns)
    }
}

impl TableSink {
    /// `new_fields` are given if the table does not exist.
    fn open(to: Destination, contents: &Contents, new_fields: Option<&[Field]>) -> Result<Box<dyn Sink>> {
        let columns = to.prepare(&contents.fields, new_fields)?;
        to.end_reading()?;
        let storing =
            |(from, to): (&Field, &DbColumn)| Storing { from: from.clone(), to: to.clone(), zone: contents.zone };
        Ok(Box::new(Self {
            storings: contents.fields.iter().zip(&columns).map(storing).collect(),
            to_create: new_fields.filter(|_| to.staging.is_some()).map(<[Field]>::to_vec),
            to_delete: to.replaced.clone().into(),
            origin: contents.origin.clone(),
            rows: 0.into(),
            digest: 0.into(),
            columns,
            to,
        }))
    }

    fn marker(&self) -> String {
        literal(&format!("output {}", self.to.table))
    }

    /// An upsert elsewhere commits after its output, so a run that was killed in between gives the same rows again.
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

    /// Comes before the first row is added. Without the lock, two runs at once would each leave the other's rows.
    fn delete_replaced(&self, connection: &mut dyn Connection) -> Result<()> {
        let Some(condition) = self.to_delete.lock().take() else { return Ok(()) };
        if !self.to.dialect.is_file() {
            connection.lock(&self.to.table)?;
        }
        connection.execute(&format!("DELETE FROM {} WHERE {condition}", self.to.table)).map(drop)
    }

    /// A row outside the condition would be there twice after a second run.
    fn check_replacements(&self, connection: &mut (dyn Connection + 'static)) -> Result<()> {
        let Some(condition) = &self.to.replaced else { return Ok(()) };
        let rows = self.rows.load(Relaxed);
        match rows.saturating_sub(connection.count(&format!("{} WHERE {condition}", self.to.table))?) {
            0 => Ok(()),
            outside => Err(failed!(
                Data,
                "{outside} of the {rows} new rows of {} lie outside --replace-where; keep them out with --where, or widen it",
                self.to.name
            )),
        }
    }

    fn move_staged_rows(&self, staging: &str, connection: &mut dyn Connection) -> Result<()> {
        let (table, names, dialect) = (&self.to.table, name_list(&self.columns), self.to.dialect);
        let (strictly, overriding) = (dialect.strict_conflicts(), dialect.own_generated_values());
        let order = dialect.in_order_added(&self.columns);
        let insert = format!("INSERT {strictly}INTO {table} ({names}) {overriding}SELECT * FROM {staging} {order}");
        connection.execute(&insert).map(drop)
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
        self.rows.fetch_add(stored.len() as u64, Relaxed);
        slot.in_order(|| {
            let mut connection = self.to.connection.lock();
            if self.to.staging.is_none() {
                self.delete_replaced(&mut **connection)?;
            }
            connection.insert(self.to.staging.as_ref().unwrap_or(&self.to.table), &self.columns, &stored, &self.origin)
        })
    }

    fn bad_rows(&self, batch: &Batch, columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        let mut bad = Vec::new();
        for &column in columns {
            bad.extend(self.storings[column].apply(&batch.columns[column], &self.to.connection)?.bad);
        }
        Ok(bad)
    }

    fn finish(&self, durable: bool) -> Result<()> {
        let connection = &mut **self.to.connection.lock();
        if self.to.needs_file_lock() {
            connection.lock(&self.to.table)?;
        }
        if durable && !self.to.is_shared && self.to.replaced.is_none() && self.is_repeat(connection)? {
            connection.execute("ROLLBACK")?;
            return connection.begin();
        }
        if let Some(fields) = &self.to_create {
            connection.create_table(&self.to.table, fields, TableKeys::default())?;
        }
        self.delete_replaced(connection)?;
        if let Some(staging) = &self.to.staging {
            self.move_staged_rows(staging, connection)?;
        }
        self.check_replacements(connection)?;
        connection.check_constraints()
    }

    fn publish(&self) -> Result<()> {
        if self.to.is_shared {
            return Ok(());
        }
        let mut connection = self.to.connection.lock();
        connection.commit()?;
        connection.begin()
    }

    fn settle(&self) -> Result<()> {
        if self.to.is_shared {
            return Ok(());
        }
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
