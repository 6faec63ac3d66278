//! The Arrow types of a Parquet file's columns, where the library's own choice would change values.

use std::fs::File;
use std::sync::Arc;

use arrow_schema::{DataType, Schema, TimeUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Encoding, LogicalType, Type};
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self, FixedLenByteArrayType, Int96, Int96Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::annotations;
use crate::types::{Categories, Extension, Field, with_leaves};

/// Shows `visit` every value of a column chunk, a few at a time.
pub fn each_value<T: data_type::DataType>(
    file: &Arc<File>,
    chunk: &ColumnChunkMetaData,
    (rows, rows_at_once): (usize, usize),
    mut visit: impl FnMut(T::T),
) -> Result<()> {
    let pages = SerializedPageReader::new(file.clone(), chunk, rows, None)?;
    let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
    let (mut levels, mut repeats, mut values) = (Vec::new(), Vec::new(), Vec::new());
    while reader.read_records(rows_at_once, Some(&mut levels), Some(&mut repeats), &mut values)?.0 > 0 {
        values.drain(..).for_each(&mut visit);
        levels.clear();
        repeats.clear();
    }
    Ok(())
}

/// Shows `visit` the values in the dictionary of a chunk of text or bytes, if it has one.
pub fn each_in_dictionary(file: &Arc<File>, chunk: &ColumnChunkMetaData, mut visit: impl FnMut(&[u8])) -> Result<()> {
    if chunk.encodings().any(|encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY))
        && let Some(Page::DictionaryPage { buf, .. }) =
            SerializedPageReader::new(file.clone(), chunk, 0, None)?.get_next_page()?
    {
        let mut rest = &buf[..];
        while let Some((len, after)) = rest.split_first_chunk()
            && let Some((value, after)) = after.split_at_checked(u32::from_le_bytes(*len) as usize)
        {
            visit(value);
            rest = after;
        }
    }
    Ok(())
}

/// The order of categories is that of the dictionary. There is none unless every row group has the same.
fn categories(file: &Arc<File>, metadata: &ParquetMetaData, leaf: usize) -> Result<Option<Categories>> {
    let mut common = None;
    for group in metadata.row_groups() {
        let mut own = Vec::new();
        each_in_dictionary(file, group.column(leaf), |value| own.push(String::from_utf8_lossy(value).into_owned()))?;
        if own.is_empty() || common.as_ref().is_some_and(|common| *common != own) {
            return Ok(None);
        }
        common = Some(own);
    }
    Ok(common.map(Into::into))
}

fn each_of_leaf<T: data_type::DataType>(
    file: &Arc<File>,
    metadata: &ParquetMetaData,
    leaf: usize,
    mut visit: impl FnMut(T::T),
) -> Result<()> {
    let mut groups = metadata.row_groups().iter();
    groups
        .try_for_each(|group| each_value::<T>(file, group.column(leaf), (group.num_rows() as usize, 1024), &mut visit))
}

/// Spark reads no nanoseconds, and in 64 bits they end in 2262. So they are used only for values that need them.
fn int96_unit(file: &Arc<File>, metadata: &ParquetMetaData, leaf: usize) -> Result<TimeUnit> {
    let (mut is_far, mut is_fine) = (false, false);
    each_of_leaf::<Int96Type>(file, metadata, leaf, |value: Int96| {
        is_far |= value.to_micros().unsigned_abs() >= i64::MAX as u64 / 1000;
        is_fine |= (u64::from(value.data()[1]) << 32 | u64::from(value.data()[0])) as i64 % 1000 != 0;
    })?;
    if is_far && is_fine {
        let name = metadata.file_metadata().schema_descr().column(leaf).path().clone();
        let problem =
            "has both nanoseconds and years outside 1678 to 2261, which no type holds; write it in microseconds";
        return Err(ParquetError::General(format!("the INT96 column {name} {problem}")));
    }
    Ok(if is_fine { TimeUnit::Nanosecond } else { TimeUnit::Microsecond })
}

pub fn choose(file: &Arc<File>, metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata> {
    let usual = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
    let mut leaves = metadata.file_metadata().schema_descr().columns().iter().enumerate();
    let mut better = |own: arrow_schema::Field| {
        let Some((leaf, column)) = leaves.next() else { return Ok(own) };
        let data_type = match own.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) if column.physical_type() == Type::INT96 => {
                DataType::Timestamp(int96_unit(file, &metadata, leaf)?, zone.clone())
            }
            DataType::Binary if column.converted_type() == ConvertedType::ENUM => DataType::Utf8,
            other => with_wide_keys(other.clone()),
        };
        Ok::<_, ParquetError>(own.with_data_type(data_type))
    };
    let fields = usual.schema().fields().iter().map(|field| with_leaves(field, &mut better));
    let schema = Schema::new_with_metadata(fields.collect::<Result<Vec<_>>>()?, usual.schema().metadata().clone());
    if schema == **usual.schema() {
        return Ok(usual);
    }
    ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(schema.into()))
}

/// A batch may join the dictionaries of several row groups, and a row group those of several batches.
pub fn with_wide_keys(data_type: DataType) -> DataType {
    match data_type {
        DataType::Dictionary(keys, values) if keys.primitive_width() < Some(4) => {
            DataType::Dictionary(DataType::Int32.into(), values)
        }
        other => other,
    }
}

pub fn fields(file: &Arc<File>, chosen: &ArrowReaderMetadata) -> Result<Vec<Field>> {
    let schema = chosen.parquet_schema();
    let mut fields = Vec::new();
    for (own, root) in chosen.schema().fields().iter().zip(schema.root_schema().get_fields()) {
        let info = root.get_basic_info();
        let mut field = match (info.logical_type_ref(), own.data_type()) {
            (Some(LogicalType::Uuid), DataType::FixedSizeBinary(16)) => Field::native(own).marked(Extension::Uuid),
            (_, DataType::Utf8) if info.converted_type() == ConvertedType::JSON => {
                Field::native(own).marked(Extension::Json)
            }
            _ => Field::native(own),
        };
        annotations::note_logical_types(&mut field, root);
        fields.push(field);
    }
    for column in annotations::ordered_columns(chosen.schema()) {
        if let Some(leaf) = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column) {
            fields[column].categories = categories(file, chosen.metadata(), leaf)?;
        }
    }
    Ok(fields)
}

/// The library reads an INTERVAL without its months, unless Arrow wrote the file and has said which part is in use.
pub fn check_no_months(file: &Arc<File>, metadata: &ParquetMetaData, leaf: usize) -> Result<()> {
    let (about, mut has_months) = (metadata.file_metadata(), false);
    let column = about.schema_descr().column(leaf);
    let is_arrows = about.key_value_metadata().into_iter().flatten().any(|pair| pair.key == ARROW_SCHEMA_META_KEY);
    if column.converted_type() == ConvertedType::INTERVAL && !is_arrows {
        each_of_leaf::<FixedLenByteArrayType>(file, metadata, leaf, |value| {
            has_months |= !value.data().starts_with(&[0; 4])
        })?;
    }
    let problem = "has months, which would be lost; write it as text, or leave it out with --return";
    if has_months {
        Err(ParquetError::General(format!("the INTERVAL column {} {problem}", column.path())))
    } else {
        Ok(())
    }
}
