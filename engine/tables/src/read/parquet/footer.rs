//! A Parquet footer, with the faults that some writers leave in it put right.

use std::fs::File;

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

pub fn read(file: &File) -> Result<ParquetMetaData> {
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
