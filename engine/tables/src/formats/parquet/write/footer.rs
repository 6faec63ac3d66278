//! A Parquet footer that need not fit in memory.
//!
//! It has an entry for each column of each row group, and the library encodes one only from all of them at once. So
//! each row group is encoded in a footer of its own, from which its bytes are cut and kept until the end.

use std::io::{Seek, Write};

use lookaside_store::bytes::varint;
use lookaside_store::io::Disk;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescPtr;
use tempfile::SpooledTempFile;

pub const MAGIC: &[u8] = b"PAR1";

/// In Thrift's compact protocol: the field after the last, which is a list; and a list of structs whose length follows.
const NEXT_FIELD_IS_LIST: u8 = 0x19;
const LONG_LIST_OF_STRUCTS: u8 = 0xfc;
/// A list of up to 14 has its length in the header's high bits.
const SHORT_LIST_OF_STRUCTS: u8 = 0x0c;
/// What an empty footer has in place of the count of rows and the list of row groups.
const NO_ROWS: [u8; 3] = [0, NEXT_FIELD_IS_LIST, SHORT_LIST_OF_STRUCTS];

pub struct Footer {
    schema: SchemaDescPtr,
    encoded_groups: SpooledTempFile,
    bytes: usize,
    most_bytes: usize,
    disk: Disk,
    groups: usize,
    rows: u64,
    /// Known once there is a row group.
    count_at: Option<usize>,
}

impl Footer {
    /// Beyond `most_bytes`, the entries wait in a file on `disk`.
    pub fn new(schema: SchemaDescPtr, most_bytes: usize, disk: Disk) -> Self {
        let encoded_groups = tempfile::spooled_tempfile_in(most_bytes, disk.dir());
        Self { schema, encoded_groups, bytes: 0, most_bytes, disk, groups: 0, rows: 0, count_at: None }
    }

    pub fn groups(&self) -> usize {
        self.groups
    }

    /// A whole footer, without the length and the magic number after it.
    fn encoded(&self, groups: Vec<RowGroupMetaData>, properties: Option<&WriterProperties>) -> Result<Vec<u8>> {
        let writer = properties.map(|properties| properties.created_by().into());
        let pairs = properties.and_then(|properties| properties.key_value_metadata().cloned());
        let metadata = ParquetMetaData::new(FileMetaData::new(1, 0, writer, pairs, self.schema.clone(), None), groups);
        let mut bytes = Vec::new();
        ParquetMetaDataWriter::new(&mut bytes, &metadata).finish()?;
        bytes.truncate(bytes.len() - size_of::<u32>() - MAGIC.len());
        Ok(bytes)
    }

    /// Where the count of rows stands: at the first byte in which footers with and without rows differ.
    fn find_count(empty: &[u8], other: &[u8]) -> Result<usize> {
        let at = empty.iter().zip(other).take_while(|(a, b)| a == b).count();
        if empty[at..].starts_with(&NO_ROWS) {
            Ok(at)
        } else {
            Err(ParquetError::General("the library lays out a footer in an unknown way".into()))
        }
    }

    /// `group` has at least one row.
    pub fn add(&mut self, group: RowGroupMetaData) -> Result<()> {
        self.rows += group.num_rows() as u64;
        self.groups += 1;
        let (empty, single) = (self.encoded(Vec::new(), None)?, self.encoded(vec![group], None)?);
        let at = Self::find_count(&empty, &single)?;
        let mut rest = &single[at..single.len() - (empty.len() - at - NO_ROWS.len())];
        varint::take(&mut rest);
        let entry = &rest[[NEXT_FIELD_IS_LIST, SHORT_LIST_OF_STRUCTS].len()..];
        self.bytes += entry.len();
        if self.bytes > self.most_bytes && !self.encoded_groups.is_rolled() {
            self.disk.create_dir().map_err(|error| ParquetError::General(error.to_string()))?;
        }
        self.count_at = Some(at);
        Ok(self.encoded_groups.write_all(entry)?)
    }

    pub fn write(&mut self, properties: &WriterProperties, out: &mut impl Write) -> Result<()> {
        let empty = self.encoded(Vec::new(), Some(properties))?;
        let (mut head, mut tail) = (Vec::new(), &empty[..]);
        if let Some(at) = self.count_at {
            head.extend_from_slice(&empty[..at]);
            // Thrift doubles a signed number that is not negative.
            varint::put(&mut head, 2 * self.rows);
            head.push(NEXT_FIELD_IS_LIST);
            if self.groups < 15 {
                head.push((self.groups as u8) << 4 | SHORT_LIST_OF_STRUCTS);
            } else {
                head.push(LONG_LIST_OF_STRUCTS);
                varint::put(&mut head, self.groups as u64);
            }
            tail = &empty[at + NO_ROWS.len()..];
        }
        let len = i32::try_from(head.len() + self.bytes + tail.len());
        let len = len.map_err(|_| ParquetError::General("its footer is over 2 GiB; raise --memory".into()))?;
        out.write_all(&head)?;
        self.encoded_groups.rewind()?;
        std::io::copy(&mut self.encoded_groups, out)?;
        out.write_all(&[tail, &len.to_le_bytes(), MAGIC].concat())?;
        Ok(out.flush()?)
    }
}
