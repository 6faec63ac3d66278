//! Parquet, Arrow IPC, and batches from the caller.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use arrow_array::{Array, RecordBatch, RecordBatchReader, new_null_array};
use arrow_schema::DataType;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{Pieces, Reader, ready};
use crate::Result;
use crate::batch::{Batch, Column, Field};
use crate::budget::{Budget, Portion};
use crate::error::{Doing, failed, usage};

/// Decoders panic on some damaged files.
fn guarded<T, E: std::fmt::Display>(name: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    outcome.map_err(|_| failed!("cannot read {name}: the file is damaged"))?.doing("read", name)
}

/// Gives batches out in slices of a portion. `columns` says where the batches' columns go among `width`.
fn slices(
    name: String,
    mut batches: Box<dyn RecordBatchReader + Send>,
    columns: Vec<usize>,
    width: usize,
    portion: Portion,
) -> Pieces {
    let (mut rest, mut slice_rows, mut line) = (RecordBatch::new_empty(batches.schema()), 0, 1);
    Box::new(move || {
        while rest.num_rows() == 0 {
            let Some(batch) = guarded(&name, || batches.next().transpose())? else { return Ok(None) };
            let bytes: usize =
                batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
            slice_rows = (portion.bytes * batch.num_rows() / bytes.max(1)).clamp(1, portion.rows);
            rest = batch;
        }
        let rows = if rest.num_rows() < 2 * slice_rows { rest.num_rows() } else { slice_rows };
        let mut all = vec![Column::Arrow(new_null_array(&DataType::Null, rows)); width];
        columns
            .iter()
            .zip(rest.columns())
            .for_each(|(&column, array)| all[column] = Column::Arrow(array.slice(0, rows)));
        rest = rest.slice(rows, rest.num_rows() - rows);
        line += rows as u64;
        Ok(Some(ready(Batch::numbered(all, line - rows as u64, rows))))
    })
}

pub fn batches(name: String, batches: Box<dyn RecordBatchReader + Send>, portion: Portion) -> Reader {
    let fields: Vec<_> = batches.schema().fields().iter().map(|field| Field::native(field)).collect();
    let width = fields.len();
    Reader::new(name.clone(), fields, move |_| Ok(slices(name, batches, (0..width).collect(), width, portion)))
}

pub fn parquet(name: &str, mut file: File, budget: &Budget) -> Result<Reader> {
    /// Writers keep a page, and a dictionary, to about a mebibyte; a reader also holds the page compressed.
    const COLUMN_BYTES: i64 = 3 << 20;
    if !file.metadata().doing("read", name)?.is_file() {
        // The index of a Parquet file is at its end.
        budget.disk.create_dir()?;
        let mut copy = tempfile::tempfile_in(budget.disk.dir())
            .doing("create a temporary file in", budget.disk.dir().display())?;
        std::io::copy(&mut file, &mut copy).doing("copy", name)?;
        file = copy;
    }
    let builder = guarded(name, || ParquetRecordBatchReaderBuilder::try_new(file))?;
    let (metadata, portion) = (builder.metadata().clone(), budget.portion);
    let groups = || metadata.row_groups().iter();
    let group_bytes = |cap: i64| {
        groups().map(move |group| {
            group.columns().iter().map(|column| column.uncompressed_size().clamp(0, cap) as u64).sum::<u64>()
        })
    };
    // A dictionary hides how long values are, unless the writer recorded that.
    let decoded =
        groups().flat_map(|group| group.columns()).filter_map(|column| column.unencoded_byte_array_data_bytes());
    let bytes = group_bytes(1 << 48).sum::<u64>().max(decoded.map(|bytes| bytes.clamp(0, 1 << 48) as u64).sum());
    let rows = metadata.file_metadata().num_rows().max(0) as u64;
    budget.hold(
        (2 << 20) + metadata.memory_size() + group_bytes(COLUMN_BYTES).max().unwrap_or(0) as usize,
        "reading Parquet",
    )?;

    let fields: Vec<_> = builder.schema().fields().iter().map(|field| Field::native(field)).collect();
    let (name, width) = (name.to_owned(), fields.len());
    // Dictionaries make rows look small, so each column is taken to cost something.
    let row_bytes = (bytes / rows.max(1)).max(8 * width as u64).max(1);
    let reader = Reader::new(name.clone(), fields, move |columns| {
        let mut columns = columns.to_vec();
        columns.sort_unstable();
        columns.dedup();
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
        let batch_rows = (portion.bytes / row_bytes as usize).clamp(1, portion.rows);
        let batches = guarded(&name, || builder.with_projection(mask).with_batch_size(batch_rows).build())?;
        Ok(slices(name, Box::new(batches), columns, width, portion))
    });
    Ok(Reader { rows: Some(rows), bytes: Some(rows.saturating_mul(row_bytes) * 3 / 2), ..reader })
}

/// The size of the largest batch in an IPC file, from its footer.
fn largest_ipc_batch(file: &File, len: u64) -> Option<usize> {
    let mut trailer = [0; 10];
    file.read_exact_at(&mut trailer, len.checked_sub(10)?).ok()?;
    let footer_len = arrow_ipc::reader::read_footer_length(trailer).ok().filter(|&footer| footer as u64 + 10 <= len)?;
    let mut footer = vec![0; footer_len];
    file.read_exact_at(&mut footer, len - 10 - footer_len as u64).ok()?;
    let batches = arrow_ipc::root_as_footer(&footer).ok()?.recordBatches()?;
    batches.iter().map(|block| block.bodyLength().max(0) as usize).max()
}

pub fn ipc(name: &str, file: File, budget: &Budget) -> Result<Reader> {
    let len = file.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len());
    // A batch is read whole, while workers still hold slices of the one before.
    let batch_bytes = len.and_then(|len| largest_ipc_batch(&file, len)).unwrap_or(budget.portion.row_bytes);
    budget
        .hold(batch_bytes.saturating_mul(2), "the batches of an Arrow file")
        .map_err(|error| usage!("{name}: {error}, or write it in smaller batches"))?;
    let mut input = BufReader::new(file);
    let is_file_format = input.fill_buf().doing("read", name)?.starts_with(b"ARROW1");
    let stream: Box<dyn RecordBatchReader + Send> = if is_file_format && len.is_some() {
        Box::new(guarded(name, || arrow_ipc::reader::FileReader::try_new(input, None))?)
    } else {
        // After its eight bytes of magic, the file format holds a stream.
        input.read_exact(&mut [0; 8][..8 * usize::from(is_file_format)]).doing("read", name)?;
        Box::new(guarded(name, || arrow_ipc::reader::StreamReader::try_new(input, None))?)
    };
    Ok(Reader { bytes: len, ..batches(name.into(), stream, budget.portion) })
}
