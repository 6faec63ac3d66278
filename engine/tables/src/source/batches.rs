//! Arrow batches, from a file or from the caller, cut to size.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType, Schema};

use super::ahead::Ahead;
use super::{Piece, Pieces, Reader, ready};
use crate::annotations::RangeIndex;
use crate::batch::{Batch, Column};
use crate::budget::Portion;
use crate::error::{ErrorKind, FailingAs, failed};
use crate::types::Field;
use crate::{Result, annotations};

/// Decoders panic on some damaged files.
pub fn guarded<T, E: std::fmt::Display>(name: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    crate::panics::caught(decode).ok_or_else(|| failed!(Data, "cannot read {name}: the file is damaged"))?.failing_as(
        ErrorKind::Data,
        "read",
        name,
    )
}

/// Gives the length of a row's text or binary value, as it is once written out.
fn text_length<'a>(array: &'a dyn Array) -> Option<Box<dyn Fn(usize) -> usize + 'a>> {
    fn by_offsets<'a>(offsets: &'a [impl ArrowNativeType]) -> Box<dyn Fn(usize) -> usize + 'a> {
        Box::new(|row| offsets[row + 1].as_usize() - offsets[row].as_usize())
    }
    let by_views = |views: &'a [u128]| Box::new(|row: usize| views[row] as u32 as usize);
    Some(match array.data_type() {
        DataType::Utf8 => by_offsets(array.as_string::<i32>().value_offsets()),
        DataType::LargeUtf8 => by_offsets(array.as_string::<i64>().value_offsets()),
        DataType::Binary => by_offsets(array.as_binary::<i32>().value_offsets()),
        DataType::LargeBinary => by_offsets(array.as_binary::<i64>().value_offsets()),
        DataType::Utf8View => by_views(array.as_string_view().views()),
        DataType::BinaryView => by_views(array.as_binary_view().views()),
        _ => {
            let dictionary = array.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty())?;
            let (length, keys) = (text_length(dictionary.values())?, dictionary.normalized_keys());
            Box::new(move |row| length(keys[row]))
        }
    })
}

/// A dictionary is shared by every slice, so only its keys count.
fn own_bytes(array: &ArrayRef) -> usize {
    let own = array.as_any_dictionary_opt().map_or(array.as_ref(), |dictionary| dictionary.keys());
    own.to_data().get_slice_memory_size().unwrap_or(0)
}

/// Gives batches out in slices of a portion. `columns` says where the batches' columns go among `width`.
pub fn slices(
    name: String,
    mut batches: Box<dyn RecordBatchReader + Send>,
    columns: Vec<usize>,
    width: usize,
    portion: Portion,
    ahead: Option<Ahead>,
) -> Pieces {
    let (mut rest, mut slice_rows, mut line) = (RecordBatch::new_empty(batches.schema()), 0, 1);
    let own_name = name.clone();
    let batches = std::iter::from_fn(move || guarded(&own_name, || batches.next().transpose()).transpose());
    let mut batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send> = match ahead {
        Some(ahead) => {
            Box::new(ahead.items(batches, |batch| batch.as_ref().map_or(0, RecordBatch::get_array_memory_size)))
        }
        None => Box::new(batches),
    };
    Box::new(move || {
        while rest.num_rows() == 0 {
            let Some(batch) = batches.next().transpose()? else { return Ok(None) };
            let bytes: usize = batch.columns().iter().map(own_bytes).sum();
            slice_rows = (portion.bytes * batch.num_rows() / bytes.max(1)).clamp(1, portion.rows);
            rest = batch;
        }
        let mut lengths = vec![0; if rest.num_rows() < 2 * slice_rows { rest.num_rows() } else { slice_rows }];
        for length in rest.slice(0, lengths.len()).columns().iter().filter_map(|array| text_length(array)) {
            lengths.iter_mut().enumerate().for_each(|(row, total)| *total += length(row));
        }
        if lengths[0] > portion.row_bytes {
            return Err(portion.row_too_long(format!("{name}, row {line}")));
        }
        // The average says nothing of these rows.
        let mut room = Some(3 * portion.bytes);
        let fitting = lengths.iter().take_while(|&&length| {
            room = room.and_then(|room| room.checked_sub(length));
            room.is_some()
        });
        let rows = fitting.count().max(1);
        let own = rest.columns().iter().map(|array| Column::Arrow(array.slice(0, rows))).collect();
        rest = rest.slice(rows, rest.num_rows() - rows);
        line += rows as u64;
        Ok(Some(ready(Batch::numbered(own, line - rows as u64, rows).spread(&columns, width))))
    })
}

/// `rows` is how many there are in all, if that is known.
pub fn batches(
    name: String,
    mut batches: Box<dyn RecordBatchReader + Send>,
    rows: Option<u64>,
    portion: Portion,
) -> Result<Reader> {
    let schema = batches.schema();
    let mut fields: Vec<_> = schema.fields().iter().map(|field| Field::native(field)).collect();
    let ordered = annotations::ordered_columns(&schema);
    // Ordered categories come with the first batch.
    let first = if ordered.is_empty() { None } else { guarded(&name, || batches.next().transpose())? };
    if let Some(first) = &first {
        for column in ordered {
            let values = Column::Arrow(first.column(column).as_any_dictionary().values().clone()).cells()?;
            fields[column].categories =
                Some(values.iter().flatten().map(|value| String::from_utf8_lossy(value).into()).collect());
        }
    }
    let (width, whole) = (fields.len(), schema.clone());
    let reader = Reader::new(name.clone(), fields, move |columns| {
        let (projection, wanted) = (whole.project(columns)?.into(), columns.to_vec());
        let projected = first.map(Ok).into_iter().chain(batches).map(move |batch| batch?.project(&wanted));
        Ok(slices(
            name,
            Box::new(RecordBatchIterator::new(projected, projection)),
            columns.to_vec(),
            width,
            portion,
            None,
        ))
    });
    Ok(annotated(Reader { rows, ..reader }, &schema))
}

/// Gives the columns what the table's own metadata says of them, and adds an index that pandas has kept only there.
pub fn annotated(mut reader: Reader, schema: &Schema) -> Reader {
    let width = reader.fields.len();
    let range = reader.rows.and_then(|rows| RangeIndex::of(schema, rows));
    reader.fields.extend(range.as_ref().map(RangeIndex::field));
    annotations::hand_down(schema, &mut reader.fields);
    let Some(RangeIndex { start: first, step, .. }) = range else { return reader };
    let source = reader.source;
    reader.source = Box::new(move |columns: &[usize]| -> Result<Pieces> {
        let stored: Vec<_> = columns.iter().copied().filter(|&column| column < width).collect();
        let mut pieces = source.start(&stored)?;
        let with_index = move |piece: Piece| -> Piece {
            Box::new(move || {
                let mut batch = piece()?;
                let values = batch.lines.iter().map(|&row| first.wrapping_add(step.wrapping_mul(row as i64 - 1)));
                batch.columns.push(Column::Arrow(std::sync::Arc::new(Int64Array::from_iter_values(values))));
                Ok(batch)
            })
        };
        Ok(Box::new(move || Ok(pieces()?.map(with_index))))
    });
    reader
}
