//! Writing batches to any table. Threads encode their own batches, and take turns only to write them.

mod columnar;
mod staged;
mod text;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::Mutex;
pub use staged::StagedFile;

use crate::batch::{Batch, Field, schema};
use crate::budget::Budget;
use crate::compression::Compression;
use crate::error::usage;
use crate::options::{Format, OutputOptions};
use crate::workers::{Gate, Turn};
use crate::{Result, Table};

/// A batch's place in the order of one sink.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub turn: &'a Turn<'a>,
    pub gate: Gate,
    pub is_last_part: bool,
}

impl Slot<'_> {
    pub fn in_order<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.turn.in_order(self.gate, self.is_last_part, work)
    }
}

/// Nothing shows until `publish`, except on a pipe or a device.
pub trait Sink: Send + Sync {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()>;

    /// Does all that can still fail for want of space. With `durable`, what is published survives a power loss.
    fn finish(&self, durable: bool) -> Result<()>;

    fn publish(&self) -> Result<()>;

    /// After a durable `finish`, says that the whole job has committed, and so will not be run again.
    fn settle(&self) -> Result<()> {
        Ok(())
    }
}

pub fn open(options: &OutputOptions, fields: &[Field], budget: &Budget) -> Result<Box<dyn Sink>> {
    let table = options.output.as_ref().unwrap_or(&Table::Standard);
    let path = match (table, &options.output_table) {
        (Table::Sqlite(_) | Table::Postgres(_), Some(name)) => {
            return Ok(Box::new(crate::db::TableSink::open(table, name, fields, budget)?));
        }
        (Table::Sqlite(_) | Table::Postgres(_), None) => {
            return Err(usage!("name the table in {table} with --output-table"));
        }
        (_, Some(_)) => return Err(usage!("--output-table needs a database as the output, such as -o sqlite:FILE")),
        (Table::File(path), None) => Some(path.as_path()),
        (Table::Standard, None) => None,
        (Table::Cache(_) | Table::Batches(_), None) => return Err(usage!("{table} cannot be an output")),
    };
    let format = options.output_format.or(path.and_then(Format::of)).unwrap_or(Format::Csv);
    let extension = path.and_then(|path| path.extension()?.to_str()).unwrap_or_default().to_lowercase();
    if options.output_format.is_none()
        && ["xlsx", "xls", "ods", "db", "sqlite", "zip", "xz", "avro", "orc"].contains(&&extension[..])
    {
        return Err(usage!(
            "{table} would hold CSV, whatever its name says; choose .csv, .parquet or sqlite:FILE, or give --output-format"
        ));
    }
    let compression = path.and_then(Compression::of);
    if compression.is_some() && matches!(format, Format::Parquet | Format::Arrow) {
        return Err(usage!("only text formats are compressed from outside; drop the last extension of {table}"));
    }
    budget.hold(compression.map_or(0, |compression| compression.memory_bytes() * budget.threads), "compressing")?;
    let file = StagedFile::create(path)?;
    Ok(match format {
        Format::Parquet => Box::new(columnar::Parquet::new(file, fields, budget)?),
        Format::Arrow => Box::new(columnar::Ipc::new(file, fields)?),
        Format::Jsonl => Box::new(text::TextSink::new(file, fields, None, compression)?),
        _ => Box::new(text::TextSink::new(
            file,
            fields,
            Some(options.output_delimiter.unwrap_or(format.delimiter())),
            compression,
        )?),
    })
}

pub type Consumer<'a> = &'a mut (dyn FnMut(RecordBatch) -> Result<()> + Send);

/// Hands Arrow batches to the caller: at least one, so that the schema is known.
pub struct CallerSink<'a> {
    fields: Vec<Field>,
    schema: SchemaRef,
    /// With whether it has been called.
    consumer: Mutex<(Consumer<'a>, bool)>,
}

impl<'a> CallerSink<'a> {
    pub fn new(fields: &[Field], consumer: Consumer<'a>) -> Self {
        Self { fields: fields.to_vec(), schema: schema(fields), consumer: Mutex::new((consumer, false)) }
    }
}

impl Sink for CallerSink<'_> {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let batch = batch.to_arrow(&self.fields, &self.schema)?;
        slot.in_order(|| {
            let (consumer, was_called) = &mut *self.consumer.lock();
            *was_called = true;
            consumer(batch)
        })
    }

    fn finish(&self, _durable: bool) -> Result<()> {
        let (consumer, was_called) = &mut *self.consumer.lock();
        if *was_called { Ok(()) } else { consumer(RecordBatch::new_empty(self.schema.clone())) }
    }

    fn publish(&self) -> Result<()> {
        Ok(())
    }
}
