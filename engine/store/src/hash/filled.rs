//! Blocks of whole records, which can be read from any record's start.

use std::ops::Range;

use crate::Result;
use crate::bytes::Records;
use crate::memory::{BLOCK_BYTES, Buffer, prefetch};
use crate::sort::{Quota, Record, SortBuffer, Sorter};

pub struct Filled {
    pub block: Buffer,
    pub len: usize,
    /// For a block that counts against a sorter's memory.
    pub _quota: Option<Quota>,
}

impl Filled {
    pub fn empty(quota: Option<Quota>) -> Result<Self> {
        Ok(Self { block: Buffer::block()?, len: 0, _quota: quota })
    }

    /// Returns false if there is no room.
    #[inline(always)]
    pub fn push(&mut self, record: Record) -> bool {
        let has_room = self.len + record.most_bytes() <= BLOCK_BYTES;
        if has_room {
            self.len += record.write(&mut self.block[self.len..]);
        }
        has_room
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.block[..self.len]
    }

    #[inline]
    pub fn record(&self, at: usize) -> Record<'_> {
        Record::parse(&self.bytes()[at..]).expect("a record starts here").0
    }

    pub fn sort(self, buffer: &mut SortBuffer, sorter: &Sorter) -> Result<()> {
        self.records().try_for_each(|(record, _)| buffer.push(sorter, record))
    }

    /// Each record with the bytes that it takes.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = (Record<'_>, Range<usize>)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let (record, len) = Record::parse(&self.bytes()[at..])?;
            prefetch(self.bytes(), at + 1024);
            at += len;
            Some((record, at - len..at))
        })
    }
}

/// The least keys of the first records, at most `count` of them and 16 bytes for each.
pub fn least_keys(blocks: &[Filled], count: usize) -> Records {
    let mut keys: Vec<_> = blocks.iter().flat_map(Filled::records).take(8 * count).map(|own| own.0.key).collect();
    if keys.len() > count {
        keys.select_nth_unstable(count);
    }
    let mut bytes = 0;
    let has_room = |key: &&[u8]| {
        bytes += key.len();
        bytes - key.len() < 16 * count
    };
    keys.into_iter().take(count).take_while(has_room).collect()
}
