//! Parquet. The library decodes a page and a dictionary whole, so their sizes are read first and reserved.

mod footer;
mod page_header;
mod types;

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::{RecordBatchIterator, RecordBatchReader};
use arrow_schema::ArrowError;
use bytesize::ByteSize;
use page_header::PageHeader;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Encoding, Type};

use parquet::data_type::ByteArrayType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

pub use types::with_wide_keys;

use crate::Result;
use crate::budget::{Budget, Portion};
use crate::error::{Doing, failed};
use crate::source::Reader;
use crate::source::ahead::Ahead;
use crate::source::batches::{annotated, guarded, slices};

/// The most that reading one column takes, in any row group.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// A dictionary and a page.
    held: u64,
    /// While the next of those is unpacked. Columns do that one at a time.
    passing: u64,
    /// For each row, in the page whose values are longest.
    row: u64,
}

impl Demand {
    /// Asking the pages of a smaller column chunk would cost more than it saves.
    const SMALL_BYTES: u64 = 64 << 10;
    /// What the library keeps for each column that it reads.
    const DECODER_BYTES: u64 = 11 << 10;

    fn of(chunk: &ColumnChunkMetaData, rows: u64, file: &mut BufReader<File>) -> Self {
        let (bytes, values) = (chunk.uncompressed_size().max(0) as u64, chunk.num_values().max(0) as u64);
        let values_per_row = values.div_ceil(rows.max(1));
        let whole = Self { held: bytes, passing: bytes, row: bytes / rows.max(1) + values_per_row.saturating_mul(8) };
        let mut by_pages = || {
            let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
            let (mut at, mut dictionary, mut most) = (start, 0, Self::default());
            while at < start.checked_add(chunk.compressed_size().try_into().ok()?)? {
                file.seek(SeekFrom::Start(at)).ok()?;
                let page = PageHeader::read(&mut file.by_ref().bytes().map_while(Result::ok))?;
                at = file.stream_position().ok()? + page.stored_bytes;
                most.passing = most.passing.max(page.stored_bytes + page.bytes);
                if page.is_dictionary {
                    dictionary = page.bytes;
                } else {
                    most.held = most.held.max(page.bytes);
                    most.row = most.row.max((8 + page.bytes / page.values.max(1)).saturating_mul(values_per_row));
                }
            }
            Some(Self { held: most.held + dictionary, ..most })
        };
        // Damage is for the decoder to report.
        (bytes > Self::SMALL_BYTES).then(&mut by_pages).flatten().unwrap_or(whole)
    }

    fn or(self, other: Self) -> Self {
        Self { held: self.held.max(other.held), passing: self.passing.max(other.passing), row: self.row.max(other.row) }
    }

    fn total(demands: impl Iterator<Item = Self> + Clone) -> usize {
        demands
            .clone()
            .map(|demand| demand.held.saturating_add(Self::DECODER_BYTES))
            .fold(demands.map(|demand| demand.passing).max().unwrap_or(0), u64::saturating_add) as usize
    }
}

/// A dictionary, or shared prefixes, make long values look short. Zero for a column chunk that has neither.
fn longest_hidden_value(file: &Arc<File>, chunk: &ColumnChunkMetaData, rows: usize) -> Result<usize, ParquetError> {
    let uses = |wanted: &[Encoding]| chunk.encodings().any(|encoding| wanted.contains(&encoding));
    let mut longest = chunk.column_descr().type_length().max(0) as usize;
    if chunk.column_type() != Type::BYTE_ARRAY {
        return Ok(if chunk.column_type() == Type::FIXED_LEN_BYTE_ARRAY { longest } else { 0 });
    }
    if uses(&[Encoding::DELTA_BYTE_ARRAY]) {
        types::each_value::<ByteArrayType>(file, chunk, (rows, 4), |value| longest = longest.max(value.len()))?;
    } else {
        types::each_in_dictionary(file, chunk, |value| longest = longest.max(value.len()))?;
    }
    Ok(longest)
}

/// As many rows as make a portion on average, and no more than a worker can hold where they are longest.
fn batch_rows(
    file: &Arc<File>,
    metadata: &ParquetMetaData,
    leaves: &[(usize, Demand)],
    portion: Portion,
) -> Result<usize, ParquetError> {
    let (rows, share) = (metadata.file_metadata().num_rows().max(1) as usize, portion.row_bytes / leaves.len().max(1));
    let (mut usual_row, mut longest_row) = (0usize, 0usize);
    for &(leaf, demand) in leaves {
        let (mut bytes, mut longest) = (0usize, demand.row as usize);
        for group in metadata.row_groups() {
            let (chunk, group_rows) = (group.column(leaf), group.num_rows().max(1) as usize);
            bytes = bytes.saturating_add(decoded_bytes(chunk) as usize);
            let is_harmless = chunk.unencoded_byte_array_data_bytes().is_some_and(|bytes| bytes as usize <= share)
                || (chunk.uncompressed_size() as usize).saturating_mul(portion.rows) <= share;
            if !is_harmless {
                let values_per_row = (chunk.num_values().max(0) as usize).div_ceil(group_rows);
                longest = longest.max(longest_hidden_value(file, chunk, group_rows)?.saturating_mul(values_per_row));
            }
        }
        usual_row = usual_row.saturating_add((bytes / rows).max(8));
        longest_row = longest_row.saturating_add(longest);
    }
    Ok((portion.bytes / usual_row.max(1)).min(portion.row_bytes / longest_row.max(1)).clamp(1, portion.rows))
}

fn decoded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)).clamp(0, 1 << 40) as u64
}

/// The library takes a damaged or missing page for the end of its column.
fn counted(mut batches: impl RecordBatchReader, expected: u64) -> impl RecordBatchReader {
    let (schema, mut rows) = (batches.schema(), 0);
    let checked = std::iter::from_fn(move || match batches.next() {
        Some(batch) => Some(batch.inspect(|batch| rows += batch.num_rows() as u64)),
        None if rows >= expected => None,
        None => Some(Err(ArrowError::ParquetError(format!("its pages hold {rows} of its {expected} rows")))),
    });
    RecordBatchIterator::new(checked, schema)
}

pub fn open(name: &str, mut file: File, budget: &Budget) -> Result<Reader> {
    if !file.metadata().doing("read", name)?.is_file() {
        file = crate::formats::copy_to_file(file, name, budget)?;
    }
    let mut headers = BufReader::with_capacity(256, file.try_clone().doing("read", name)?);
    drop(budget.ledger.reserve(footer::most_bytes(&file), "a Parquet file's footer")?);
    let (metadata, portion) = (Arc::new(guarded(name, || footer::read(&file))?), budget.portion);
    let (mut demands, mut bytes) =
        (vec![Demand::default(); metadata.file_metadata().schema_descr().num_columns()], 0u64);
    for group in metadata.row_groups() {
        for (demand, chunk) in demands.iter_mut().zip(group.columns()) {
            *demand = demand.or(Demand::of(chunk, group.num_rows().max(0) as u64, &mut headers));
            bytes = bytes.saturating_add(decoded_bytes(chunk));
        }
    }
    budget.hold((2 << 20) + metadata.memory_size(), "reading Parquet")?;
    let ahead = Ahead::reserve(budget, bytes)?;
    // Which columns are read is not known yet. If all would not leave room for a cache, some may still fit.
    let reserved = Demand::total(demands.iter().copied()).min(budget.ledger.left() / 4 * 3);
    budget.hold(reserved, "reading Parquet")?;

    let pages = Arc::new(headers.into_inner());
    let chosen = guarded(name, || types::choose(&pages, metadata.clone()))?;
    let fields = guarded(name, || types::fields(&pages, &chosen))?;
    let schema = chosen.schema().clone();
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, chosen);
    let (name, width, rows) = (name.to_owned(), fields.len(), metadata.file_metadata().num_rows().max(0) as u64);
    let reader = Reader::new(name.clone(), fields, move |columns| {
        let columns = Vec::from_iter(std::collections::BTreeSet::from_iter(columns.iter().copied()));
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
        let leaves: Vec<_> = demands.into_iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf)).collect();
        let needed = Demand::total(leaves.iter().map(|leaf| leaf.1));
        if needed > reserved {
            let (needed, reserved) = (ByteSize(needed as u64), ByteSize(reserved as u64));
            return Err(failed!(
                Memory,
                "the pages of {name} need {needed} to be read, and --memory leaves {reserved}; raise it, or write the file with smaller pages"
            ));
        }
        for &(leaf, _) in &leaves {
            guarded(&name, || footer::check_not_encrypted(&pages, &metadata, leaf))?;
            guarded(&name, || types::check_no_months(&pages, &metadata, leaf))?;
        }
        let batch_rows = guarded(&name, || batch_rows(&pages, &metadata, &leaves, portion))?;
        let batches = guarded(&name, || builder.with_projection(mask).with_batch_size(batch_rows).build())?;
        Ok(slices(name, Box::new(counted(batches, rows)), columns, width, portion, ahead))
    });
    let bytes = bytes.max(rows.saturating_mul(8 * width as u64)).saturating_mul(3) / 2;
    Ok(annotated(Reader { rows: Some(rows), bytes: Some(bytes), decoding_bytes: reserved, ..reader }, &schema))
}
