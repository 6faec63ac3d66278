//! A Parquet footer, with the faults that some writers leave in it put right.

use std::fs::File;
use std::os::unix::fs::FileExt;

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

/// About what it takes to decode, by the length that stands before the closing magic number.
pub fn most_bytes(file: &File) -> usize {
    const GROWTH: usize = 8;
    let file_bytes = file.metadata().map_or(0, |file| file.len());
    let mut word = [0; 4];
    let is_read = file.read_exact_at(&mut word, file_bytes.saturating_sub(8)).is_ok();
    // Damage is for the decoder to report.
    let len = Some(u32::from_le_bytes(word)).filter(|&len| is_read && u64::from(len) < file_bytes);
    len.unwrap_or(0) as usize * GROWTH
}

pub fn read(file: &File) -> Result<ParquetMetaData> {
    let mut magic = [0; 4];
    if file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"PARE" {
        return Err(ParquetError::General(
            "the file is encrypted; decrypt it with the program that has its key".into(),
        ));
    }
    let metadata = ParquetMetaDataReader::new().parse_and_finish(file)?;
    let given = metadata.file_metadata().clone();
    let groups: Vec<_> = metadata.into_builder().take_row_groups().into_iter().map(mended).collect::<Result<_>>()?;
    // The library reads no more than the file's own count allows in one batch, which may be zero.
    let rows = groups.iter().map(|group| group.num_rows().max(0)).fold(0, i64::saturating_add);
    let (writer, pairs) = (given.created_by().map(Into::into), given.key_value_metadata().cloned());
    let orders = given.column_orders().cloned();
    Ok(ParquetMetaData::new(
        FileMetaData::new(given.version(), rows, writer, pairs, given.schema_descr_ptr(), orders),
        groups,
    ))
}

/// An encrypted column starts with the length of a page's header. Four bytes of a plain header make a far larger number.
pub fn check_not_encrypted(file: &File, metadata: &ParquetMetaData, leaf: usize) -> Result<()> {
    /// From a nonce and a tag alone.
    const ENCRYPTED_HEADER_BYTES: std::ops::Range<u32> = 28..1 << 16;
    let Some(chunk) = metadata.row_groups().first().map(|group| group.column(leaf)) else { return Ok(()) };
    let mut word = [0; 4];
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let is_read = chunk.num_values() > 0 && file.read_exact_at(&mut word, start as u64).is_ok();
    if is_read && ENCRYPTED_HEADER_BYTES.contains(&u32::from_le_bytes(word)) {
        return Err(ParquetError::General(format!(
            "the column {} is encrypted; decrypt the file with the program that has its key, \
             or leave a lookup table's column out with --return",
            chunk.column_path()
        )));
    }
    Ok(())
}

fn mended(mut group: RowGroupMetaData) -> Result<RowGroupMetaData> {
    for chunk in group.columns_mut() {
        if let Some(path) = chunk.file_path().filter(|path| !path.is_empty()) {
            return Err(ParquetError::General(format!(
                "its rows are in other files, such as {path:?}; name one of those"
            )));
        }
        // No page can lie at zero, where the magic number is.
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    Ok(group)
}
