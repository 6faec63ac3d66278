//! The Arrow types of a Parquet file's columns, where the library's own choice would change values.

use std::fs::File;
use std::sync::Arc;

use arrow_schema::{DataType, Schema, TimeUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self, FixedLenByteArrayType, Int96, Int96Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::batch::{Extension, Field, with_leaves};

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

/// Nanoseconds in 64 bits end in 2262, and warehouses close their intervals with 9999-12-31. Only the values can tell.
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
    Ok(if is_far { TimeUnit::Microsecond } else { TimeUnit::Nanosecond })
}

pub fn choose(file: &Arc<File>, metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata> {
    let usual = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
    let mut leaves = metadata.file_metadata().schema_descr().columns().iter().enumerate();
    let mut better = |own: &DataType| {
        let Some((leaf, column)) = leaves.next() else { return Ok(own.clone()) };
        Ok::<_, ParquetError>(match own {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) if column.physical_type() == Type::INT96 => {
                DataType::Timestamp(int96_unit(file, &metadata, leaf)?, zone.clone())
            }
            DataType::Binary if column.converted_type() == ConvertedType::ENUM => DataType::Utf8,
            other => with_wide_keys(other.clone()),
        })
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

pub fn fields(chosen: &ArrowReaderMetadata) -> Vec<Field> {
    let roots = chosen.parquet_schema().root_schema().get_fields();
    let field = |(field, root): (&Arc<arrow_schema::Field>, &Arc<parquet::schema::types::Type>)| {
        let info = root.get_basic_info();
        match (info.logical_type_ref(), field.data_type()) {
            (Some(LogicalType::Uuid), DataType::FixedSizeBinary(16)) => Field::native(field).marked(Extension::Uuid),
            (_, DataType::Utf8) if info.converted_type() == ConvertedType::JSON => {
                Field::native(field).marked(Extension::Json)
            }
            _ => Field::native(field),
        }
    };
    chosen.schema().fields().iter().zip(roots).map(field).collect()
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
