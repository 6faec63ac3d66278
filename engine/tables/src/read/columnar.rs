//! Arrow batches, from a file or from the caller, cut to size.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use super::ahead::Ahead;
use super::{Pieces, Reader, ready};
use crate::Result;
use crate::batch::{Batch, Column, Field};
use crate::budget::Portion;
use crate::error::{Doing, failed};

/// Decoders panic on some damaged files.
pub fn guarded<T, E: std::fmt::Display>(name: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    crate::panics::caught(decode).ok_or_else(|| failed!("cannot read {name}: the file is damaged"))?.doing("read", name)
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

pub fn batches(name: String, batches: Box<dyn RecordBatchReader + Send>, portion: Portion) -> Reader {
    let fields: Vec<_> = batches.schema().fields().iter().map(|field| Field::native(field)).collect();
    let width = fields.len();
    Reader::new(name.clone(), fields, move |columns| {
        let (schema, wanted) = (batches.schema().project(columns)?.into(), columns.to_vec());
        let projected = RecordBatchIterator::new(batches.map(move |batch| batch?.project(&wanted)), schema);
        Ok(slices(name, Box::new(projected), columns.to_vec(), width, portion, None))
    })
}
