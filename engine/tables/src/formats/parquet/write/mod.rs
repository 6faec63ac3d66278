//! Parquet. Batches gather into row groups, which threads encode on their own and append in order.

mod categories;
mod footer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, TimeUnit};
use footer::Footer;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};

use crate::batch::{BadRow, Batch, Column};
use crate::budget::Budget;
use crate::error::failed;
use crate::formats::parquet::read::with_wide_keys;
use crate::sink::typed::{Arranging, once_typed};
use crate::sink::{Contents, Sink, Slot, StagedFile};
use crate::types::Field;
use crate::{Error, Result, annotations};

/// Parquet has no unit of seconds and no date in milliseconds. Other readers would see such columns as bare integers.
fn written_leaf(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::Dictionary(keys, values) => {
            with_wide_keys(DataType::Dictionary(keys.clone(), written_leaf(values).into()))
        }
        other => other.clone(),
    }
}

/// Batches that wait to become a row group.
#[derive(Default)]
struct Gathering {
    batches: Vec<RecordBatch>,
    bytes: usize,
    group: usize,
}

/// One leaf column of a row group.
enum Chunk {
    Plain(ArrowColumnChunk),
    Ordered(categories::Chunk),
}

struct Appending {
    file: TrackedWrite<File>,
    footer: Footer,
    /// Row groups that were encoded out of turn wait here for the ones before them.
    ready: BTreeMap<usize, Vec<Chunk>>,
}

struct Encoding {
    properties: Arc<WriterProperties>,
    factory: ArrowRowGroupWriterFactory,
}

struct Parquet {
    file: StagedFile,
    fields: Vec<Field>,
    arranging: Arranging,
    schema: SchemaDescPtr,
    group_bytes: usize,
    gathering: Mutex<Gathering>,
    /// Made with the first rows, which show the columns that a dictionary would help.
    encoding: OnceLock<Result<Encoding>>,
    appending: Mutex<Appending>,
}

/// What the library keeps for each column of each row group that is being encoded.
const ENCODER_BYTES: usize = 4 << 10;
/// What an array takes besides its values.
const ARRAY_BYTES: usize = 200;

pub fn open(file: StagedFile, contents: &Contents, budget: &Budget) -> Result<Box<dyn Sink>> {
    let group_bytes = (budget.limit_bytes / 24 / budget.threads).min(12 << 20);
    let footer_bytes = budget.limit_bytes / 32;
    budget.hold_for_output((2 << 20) + 2 * footer_bytes + group_bytes * (1 + 2 * budget.threads), "writing Parquet")?;
    budget.hold(contents.fields.len() * (1 + budget.threads) * ENCODER_BYTES, "the columns of a Parquet file")?;
    let spill_folder = budget.disk.clone();
    let open = move |contents: &Contents, typed: &[Field]| -> Result<Box<dyn Sink>> {
        let arranging = Arranging::new(contents, typed, written_leaf);
        let schema = parquet_schema(&arranging, typed).map_err(|error| explained(error, &file))?;
        let footer = Footer::new(schema.clone(), footer_bytes, spill_folder);
        let mut output = TrackedWrite::new(file.handle()?);
        output.write_all(footer::MAGIC).map_err(|error| file.error(&error))?;
        Ok(Box::new(Parquet {
            appending: Mutex::new(Appending { file: output, footer, ready: BTreeMap::new() }),
            file,
            fields: typed.to_vec(),
            arranging,
            schema,
            group_bytes,
            gathering: Mutex::default(),
            encoding: OnceLock::new(),
        }))
    };
    once_typed(contents, Box::new(open))
}

fn parquet_schema(arranging: &Arranging, fields: &[Field]) -> Result<SchemaDescPtr, ParquetError> {
    let plain = ArrowSchemaConverter::new().convert(&arranging.schema)?;
    let roots = plain.root_schema().get_fields().iter().zip(fields);
    let roots = roots.map(|(root, field)| annotations::with_logical_types(root, field)).collect::<Result<_, _>>()?;
    Ok(SchemaDescriptor::new(Type::group_type_builder(plain.name()).with_fields(roots).build()?.into()).into())
}

fn explained(error: ParquetError, file: &StagedFile) -> Error {
    match &error {
        ParquetError::External(cause) if let Some(cause) = cause.downcast_ref() => file.error(cause),
        _ => failed!(Data, "cannot write Parquet: {error}"),
    }
}

impl Parquet {
    fn properties(&self, sample: Option<&RecordBatch>) -> WriterProperties {
        let schema = &self.arranging.schema;
        let pairs = schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut properties = WriterProperties::builder()
            .set_compression(parquet::basic::Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_data_page_size_limit(256 << 10)
            .set_key_value_metadata(Some(pairs.collect()));
        for (field, array) in self.fields.iter().zip(sample.iter().flat_map(|sample| sample.columns())) {
            let Ok(cells) = Column::Arrow(array.slice(0, array.len().min(2048))).cells() else { continue };
            let distinct: foldhash::HashSet<_> = cells.iter().flatten().collect();
            if distinct.len() * 50 > cells.iter().flatten().count() * 49 {
                properties = properties.set_column_dictionary_enabled(field.name.as_str().into(), false);
            }
        }
        let mut properties = properties.build();
        add_encoded_arrow_schema_to_metadata(schema, &mut properties);
        properties
    }

    fn encoding(&self, sample: Option<&RecordBatch>) -> Result<&Encoding> {
        let start = || {
            let properties = Arc::new(self.properties(sample));
            // The library makes column writers only for a file writer of its own, which is then not needed.
            let model = SerializedFileWriter::new(std::io::sink(), self.schema.root_schema_ptr(), properties.clone())?;
            let factory = ArrowRowGroupWriterFactory::try_new(&model, self.arranging.schema.clone())?;
            Ok(Encoding { properties, factory })
        };
        let encoding = self.encoding.get_or_init(|| start().map_err(|error| explained(error, &self.file)));
        encoding.as_ref().map_err(Error::clone)
    }

    /// A column at a time, so that only one has its buffers and its dictionary in use.
    fn encode(&self, group: &Gathering, encoding: &Encoding) -> Result<Vec<Chunk>, ParquetError> {
        let mut idle_writers = encoding.factory.create_column_writers(group.group)?.into_iter();
        let mut chunks = Vec::new();
        for (column, field) in self.arranging.schema.fields().iter().enumerate() {
            let arrays = group.batches.iter().map(|batch| batch.column(column));
            let leaves = chunks.len()..self.schema.num_columns();
            let leaf_count = leaves.take_while(|&leaf| self.schema.get_column_root_idx(leaf) == column).count();
            let mut writers: Vec<_> = idle_writers.by_ref().take(leaf_count).collect();
            if let Some(categories) = &self.fields[column].categories {
                chunks.push(Chunk::Ordered(categories::encode(self.schema.column(chunks.len()), categories, arrays)?));
                continue;
            }
            for array in arrays {
                for (leaf, writer) in compute_leaves(field, array)?.iter().zip(&mut writers) {
                    writer.write(leaf)?;
                }
            }
            for writer in writers {
                chunks.push(Chunk::Plain(writer.close()?));
            }
        }
        Ok(chunks)
    }

    fn append(&self, number: usize, chunks: Vec<Chunk>, encoding: &Encoding) -> Result<(), ParquetError> {
        let Appending { file, footer, ready } = &mut *self.appending.lock();
        ready.insert(number, chunks);
        while let Some(chunks) = ready.remove(&footer.groups()) {
            let (schema, properties) = (self.schema.clone(), encoding.properties.clone());
            let mut group = SerializedRowGroupWriter::new(schema, properties, file, footer.groups() as i32, None);
            for chunk in chunks {
                match chunk {
                    Chunk::Plain(chunk) => chunk.append_to_row_group(&mut group)?,
                    Chunk::Ordered(chunk) => group.append_column(&chunk.pages, chunk.summary)?,
                }
            }
            footer.add(Arc::unwrap_or_clone(group.close()?))?;
        }
        Ok(())
    }

    fn write_group(&self, group: Gathering) -> Result<()> {
        let (number, encoding) = (group.group, self.encoding(group.batches.first())?);
        let chunks = self.encode(&group, encoding);
        drop(group);
        chunks.and_then(|chunks| self.append(number, chunks, encoding)).map_err(|error| explained(error, &self.file))
    }
}

impl Sink for Parquet {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let batch = self.arranging.arrange(batch)?;
        let bytes: usize = batch
            .columns()
            .iter()
            .map(|array| ARRAY_BYTES + array.to_data().get_slice_memory_size().unwrap_or(0))
            .sum();
        let full = slot.in_order(|| {
            let mut gathering = self.gathering.lock();
            if batch.num_rows() > 0 {
                gathering.batches.push(batch);
                gathering.bytes += bytes;
            }
            let next = Gathering { group: gathering.group + 1, ..Gathering::default() };
            Ok((gathering.bytes >= self.group_bytes).then(|| std::mem::replace(&mut *gathering, next)))
        })?;
        full.map_or(Ok(()), |group| self.write_group(group))
    }

    fn bad_rows(&self, batch: &Batch, columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        self.arranging.bad_rows(batch, columns)
    }

    fn finish(&self, durable: bool) -> Result<()> {
        let last = std::mem::take(&mut *self.gathering.lock());
        if !last.batches.is_empty() {
            self.write_group(last)?;
        }
        let properties = &self.encoding(None)?.properties;
        let Appending { file, footer, .. } = &mut *self.appending.lock();
        footer.write(properties, file).map_err(|error| explained(error, &self.file))?;
        self.file.finish(durable)
    }

    fn publish(&self) -> Result<()> {
        self.file.publish()
    }
}
