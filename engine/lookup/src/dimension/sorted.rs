//! Records that are gathered during the pass, and read once in the order of their keys.

use lookaside_store::io::Disk;
use lookaside_store::memory::Reservation;
use lookaside_store::sort::{Merge, Record, SortBuffer, Sorter};

use crate::Result;

pub struct Sorted {
    sorter: Sorter,
    buffer: SortBuffer,
    records: u64,
    memory: Reservation,
}

impl Sorted {
    pub const LEAST_BYTES: usize = 1 << 20;

    pub fn new(disk: &Disk, memory: Reservation) -> Self {
        // The rest is for the merge, which starts while runs are still held.
        let sorter = Sorter::new(disk, memory.bytes() / 4 * 3, 1);
        Self { sorter, buffer: SortBuffer::default(), records: 0, memory }
    }

    /// Records with equal keys stay in order. Each is read back with its number as its `batch`.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.records += 1;
        Ok(self.buffer.push(&self.sorter, Record { key, value, batch: self.records })?)
    }

    pub fn read(&mut self) -> Result<Merge> {
        std::mem::take(&mut self.buffer).finish(&self.sorter)?;
        let mut merges = self.sorter.merge(1, self.memory.bytes().saturating_sub(self.sorter.held_bytes()) / 8 * 7)?;
        Ok(merges.pop().expect("a merge has at least one part"))
    }

    pub fn into_memory(self) -> Reservation {
        self.memory
    }
}
