//! Parquet and Arrow IPC.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::fs::File;
use std::io::BufWriter;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{ArrowError, DataType, SchemaRef, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::LogicalType;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type};

use super::{Sink, Slot, StagedFile};
use crate::batch::{Batch, Column, Extension, Field, schema, with_leaves};
use crate::budget::Budget;
use crate::error::{failed, usage};
use crate::read::parquet::with_wide_keys;
use crate::{Error, Result};

/// Formats that find columns by name would lose one of two.
pub fn check_distinct_names(fields: &[Field]) -> Result<()> {
    let mut seen = HashSet::new();
    match fields.iter().find(|field| !seen.insert(&field.name)) {
        Some(field) => Err(usage!(
            "the output would have two columns named {:?}, which its format cannot keep apart; rename one",
            field.name
        )),
        None => Ok(()),
    }
}

/// The fields' own schema, and the one that a format holds them in.
struct Schemas {
    own: SchemaRef,
    written: SchemaRef,
}

impl Schemas {
    fn new(fields: &[Field], written_type: impl Fn(&Field) -> DataType) -> Result<Self> {
        check_distinct_names(fields)?;
        let written: Vec<_> =
            fields.iter().map(|field| Field { data_type: written_type(field), ..field.clone() }).collect();
        Ok(Self { own: schema(fields), written: schema(&written) })
    }

    fn arrange(&self, batch: &Batch, fields: &[Field]) -> Result<RecordBatch> {
        let (batch, options) =
            (batch.to_arrow(fields, &self.own)?, CastOptions { safe: false, ..CastOptions::default() });
        let arrays = batch
            .columns()
            .iter()
            .zip(self.written.fields())
            .map(|(array, field)| cast_with_options(array, field.data_type(), &options));
        Ok(RecordBatch::try_new(self.written.clone(), arrays.collect::<Result<_, _>>()?)?)
    }
}

/// Parquet has no unit of seconds and no date in milliseconds. Other readers would see such columns as bare integers.
fn parquet_leaf(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::Dictionary(keys, values) => {
            with_wide_keys(DataType::Dictionary(keys.clone(), parquet_leaf(values).into()))
        }
        other => other.clone(),
    }
}

fn parquet_type(field: &Field) -> DataType {
    let whole = arrow_schema::Field::new("", field.data_type.clone(), true).into();
    let Ok(written) = with_leaves::<Infallible>(&whole, &mut |leaf| Ok(parquet_leaf(leaf)));
    written.data_type().clone()
}

/// The library's own schema, with the annotations that it leaves out.
fn parquet_schema(written: &SchemaRef, fields: &[Field]) -> Result<SchemaDescriptor, ParquetError> {
    let plain = ArrowSchemaConverter::new().convert(written)?;
    let annotated = |(column, field): (&Arc<Type>, &Field)| {
        let (logical, length) = match field.extension() {
            Some(Extension::Uuid) => (LogicalType::Uuid, 16),
            Some(Extension::Json) => (LogicalType::Json, -1),
            None => return Ok(column.clone()),
        };
        let leaf = Type::primitive_type_builder(column.name(), column.get_physical_type());
        leaf.with_logical_type(Some(logical)).with_length(length).build().map(Arc::new)
    };
    let columns = plain.root_schema().get_fields().iter().zip(fields).map(annotated).collect::<Result<_, _>>()?;
    Ok(SchemaDescriptor::new(Type::group_type_builder(plain.name()).with_fields(columns).build()?.into()))
}

/// Batches that wait to become a row group.
#[derive(Default)]
struct Gathering {
    batches: Vec<RecordBatch>,
    bytes: usize,
    group: usize,
}

/// Row groups that were encoded out of turn wait here for the ones before them.
struct Appending {
    writer: SerializedFileWriter<File>,
    ready: BTreeMap<usize, Vec<ArrowColumnChunk>>,
}

pub struct Parquet {
    file: StagedFile,
    fields: Vec<Field>,
    schemas: Schemas,
    group_bytes: usize,
    /// The footer stays in memory, with an entry for each column of each row group.
    most_chunks: usize,
    gathering: Mutex<Gathering>,
    /// Made with the first rows, which show the columns that a dictionary would help.
    started: OnceLock<Result<(ArrowRowGroupWriterFactory, Mutex<Appending>)>>,
}

impl Parquet {
    pub fn new(file: StagedFile, fields: &[Field], budget: &Budget) -> Result<Self> {
        let group_bytes = (budget.limit_bytes / 24 / budget.threads).min(12 << 20);
        let (footer_bytes, most_chunks) = (budget.limit_bytes / 16, budget.limit_bytes / 16 / 600);
        budget.hold((2 << 20) + footer_bytes + group_bytes * (1 + 2 * budget.threads), "writing Parquet")?;
        let (fields, schemas) = (fields.to_vec(), Schemas::new(fields, parquet_type)?);
        Ok(Self {
            file,
            fields,
            schemas,
            group_bytes,
            most_chunks,
            gathering: Mutex::default(),
            started: OnceLock::new(),
        })
    }

    fn error(&self, error: ParquetError) -> Error {
        match &error {
            ParquetError::External(cause) if let Some(cause) = cause.downcast_ref() => self.file.error(cause),
            _ => failed!("cannot write Parquet: {error}"),
        }
    }

    fn start(&self, sample: Option<&RecordBatch>) -> Result<&(ArrowRowGroupWriterFactory, Mutex<Appending>)> {
        let start = || {
            let mut properties = WriterProperties::builder()
                .set_compression(parquet::basic::Compression::SNAPPY)
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(true)
                .set_data_page_size_limit(256 << 10);
            for (field, array) in self.fields.iter().zip(sample.iter().flat_map(|sample| sample.columns())) {
                let Ok(cells) = Column::Arrow(array.slice(0, array.len().min(2048))).cells() else { continue };
                let distinct: foldhash::HashSet<_> = cells.iter().flatten().collect();
                if distinct.len() * 50 > cells.iter().flatten().count() * 49 {
                    properties = properties.set_column_dictionary_enabled(field.name.as_str().into(), false);
                }
            }
            let schema = parquet_schema(&self.schemas.written, &self.fields).map_err(|error| self.error(error))?;
            let options = ArrowWriterOptions::new().with_properties(properties.build()).with_parquet_schema(schema);
            let writer = ArrowWriter::try_new_with_options(self.file.handle()?, self.schemas.written.clone(), options);
            let (writer, factory) =
                writer.and_then(ArrowWriter::into_serialized_writer).map_err(|error| self.error(error))?;
            Ok((factory, Mutex::new(Appending { writer, ready: BTreeMap::new() })))
        };
        self.started.get_or_init(start).as_ref().map_err(Error::clone)
    }

    fn write_group(&self, group: Gathering) -> Result<()> {
        if group.group * self.fields.len() > self.most_chunks {
            return Err(failed!("the footer of so large a Parquet file does not fit in memory; raise --memory"));
        }
        let (factory, appending) = self.start(group.batches.first())?;
        let write = || {
            let mut writers = factory.create_column_writers(group.group)?;
            for batch in group.batches {
                let mut writers = writers.iter_mut();
                for (field, array) in self.schemas.written.fields().iter().zip(batch.columns()) {
                    compute_leaves(field, array)?
                        .iter()
                        .zip(&mut writers)
                        .try_for_each(|(leaf, writer)| writer.write(leaf))?;
                }
            }
            let chunks = writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?;
            let Appending { writer, ready } = &mut *appending.lock();
            ready.insert(group.group, chunks);
            while let Some(chunks) = ready.remove(&writer.flushed_row_groups().len()) {
                let mut group = writer.next_row_group()?;
                chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
                group.close()?;
            }
            Ok(())
        };
        write().map_err(|error| self.error(error))
    }
}

impl Sink for Parquet {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let batch = self.schemas.arrange(batch, &self.fields)?;
        let bytes: usize =
            batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        let full = slot.in_order(|| {
            let mut gathering = self.gathering.lock();
            gathering.batches.extend((batch.num_rows() > 0).then_some(batch));
            gathering.bytes += bytes;
            let next = Gathering { group: gathering.group + 1, ..Gathering::default() };
            Ok((gathering.bytes >= self.group_bytes).then(|| std::mem::replace(&mut *gathering, next)))
        })?;
        full.map_or(Ok(()), |group| self.write_group(group))
    }

    fn finish(&self, durable: bool) -> Result<()> {
        let last = std::mem::take(&mut *self.gathering.lock());
        if !last.batches.is_empty() {
            self.write_group(last)?;
        }
        self.start(None)?.1.lock().writer.finish().map_err(|error| self.error(error))?;
        self.file.finish(durable)
    }

    fn publish(&self) -> Result<()> {
        self.file.publish()
    }
}

pub struct Ipc {
    file: StagedFile,
    fields: Vec<Field>,
    /// An IPC file has one dictionary for a column, and batches each have their own; so they are written out.
    schemas: Schemas,
    writer: Mutex<FileWriter<BufWriter<File>>>,
}

impl Ipc {
    pub fn new(file: StagedFile, fields: &[Field]) -> Result<Self> {
        let schemas = Schemas::new(fields, |field| field.value_type().clone())?;
        let writer = Mutex::new(FileWriter::try_new_buffered(file.handle()?, &schemas.written)?);
        Ok(Self { file, fields: fields.to_vec(), schemas, writer })
    }

    fn error(&self, error: ArrowError) -> Error {
        match error {
            ArrowError::IoError(_, cause) => self.file.error(&cause),
            other => other.into(),
        }
    }
}

impl Sink for Ipc {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let batch = self.schemas.arrange(batch, &self.fields)?;
        slot.in_order(|| self.writer.lock().write(&batch).map_err(|error| self.error(error)))
    }

    fn finish(&self, durable: bool) -> Result<()> {
        self.writer.lock().finish().map_err(|error| self.error(error))?;
        self.file.finish(durable)
    }

    fn publish(&self) -> Result<()> {
        self.file.publish()
    }
}
