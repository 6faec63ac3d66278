//! A column of ordered categories. Readers take their order from the dictionary page, which the library would fill
//! in the order that values come, leaving out any that do not.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use bytes::Bytes;
use lookaside_store::bytes::varint;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

pub struct Chunk {
    pub pages: Bytes,
    pub summary: ColumnCloseResult,
}

/// Parquet's run-length encoding, of values that are `width` bytes wide.
fn put_runs(out: &mut Vec<u8>, values: &[usize], width: usize) {
    for run in values.chunk_by(|a, b| a == b) {
        varint::put(out, (run.len() as u64) << 1);
        out.extend_from_slice(&run[0].to_le_bytes()[..width]);
    }
}

fn dictionary_page(categories: &[String]) -> Page {
    let mut buf = Vec::new();
    for category in categories {
        buf.extend_from_slice(&(category.len() as u32).to_le_bytes());
        buf.extend_from_slice(category.as_bytes());
    }
    Page::DictionaryPage {
        buf: buf.into(),
        num_values: categories.len() as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    }
}

/// The array's keys are places among `count` categories.
fn data_page(array: &ArrayRef, count: usize) -> Page {
    let is_present: Vec<usize> = (0..array.len()).map(|row| array.is_valid(row).into()).collect();
    let keys = if count == 0 { Vec::new() } else { array.as_any_dictionary().normalized_keys() };
    let places: Vec<usize> =
        keys.into_iter().enumerate().filter(|&(row, _)| array.is_valid(row)).map(|key| key.1).collect();
    let mut levels = Vec::new();
    put_runs(&mut levels, &is_present, 1);
    let bits = count.max(2).next_power_of_two().ilog2() as u8;
    let mut buf = [&(levels.len() as u32).to_le_bytes()[..], &levels, &[bits]].concat();
    put_runs(&mut buf, &places, bits.div_ceil(8).into());
    Page::DataPage {
        buf: buf.into(),
        num_values: array.len() as u32,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    }
}

pub fn encode<'a>(
    column: ColumnDescPtr,
    categories: &[String],
    arrays: impl Iterator<Item = &'a ArrayRef>,
) -> Result<Chunk> {
    let mut pages = TrackedWrite::new(Vec::new());
    let mut writer = SerializedPageWriter::new(&mut pages);
    let mut write = |page: Page| {
        let len = page.buffer().len();
        writer.write_page(CompressedPage::new(page, len))
    };
    let data_at = write(dictionary_page(categories))?.bytes_written;
    let mut rows = 0;
    for array in arrays {
        write(data_page(array, categories.len()))?;
        rows += array.len() as u64;
    }
    let pages = Bytes::from(pages.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(column)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_num_values(rows as i64)
        .set_total_compressed_size(pages.len() as i64)
        .set_total_uncompressed_size(pages.len() as i64)
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(data_at as i64)
        .build()?;
    let summary = ColumnCloseResult {
        bytes_written: pages.len() as u64,
        rows_written: rows,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok(Chunk { pages, summary })
}
