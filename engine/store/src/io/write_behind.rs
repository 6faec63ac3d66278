use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::io::{Direction, Disk, DiskFile, Queue, Transfer};
use crate::memory::{BLOCK_BYTES, Buffer};

/// Writes that the caller does not wait for. Neighbouring pages are gathered into one request.
pub struct WriteBehind {
    queue: Queue,
    depth: usize,
    /// Writes share a system call.
    unkicked: usize,
    gathering: Option<Transfer>,
    /// The byte ranges in flight.
    unfinished: Vec<Range<u64>>,
}

impl WriteBehind {
    pub const MAX_IN_FLIGHT: usize = 8;
    pub const MEMORY_BYTES: usize = (Self::MAX_IN_FLIGHT + 1) * BLOCK_BYTES;

    pub fn new(disk: &Disk) -> Self {
        Self::with_depth(disk, Self::MAX_IN_FLIGHT)
    }

    /// One that holds up to `depth` blocks.
    pub fn with_depth(disk: &Disk, depth: usize) -> Self {
        Self { queue: Queue::new(disk), depth, unkicked: 0, gathering: None, unfinished: Vec::new() }
    }

    pub fn write_page(&mut self, file: &Arc<DiskFile>, offset: u64, page: &[u8]) -> Result<()> {
        let continues = |last: &Transfer| last.offset + last.len as u64 == offset && last.len < BLOCK_BYTES;
        let transfer = match self.gathering.take() {
            Some(last) if continues(&last) => last,
            last => {
                last.map(|last| self.start(last)).transpose()?;
                Transfer::new(file, Direction::Write, offset, Buffer::block()?, 0)
            }
        };
        let transfer = self.gathering.insert(transfer);
        transfer.buffer[transfer.len..][..page.len()].copy_from_slice(page);
        transfer.len += page.len();
        Ok(())
    }

    pub fn write_block(&mut self, file: &Arc<DiskFile>, offset: u64, block: Buffer, len: usize) -> Result<()> {
        self.start(Transfer::new(file, Direction::Write, offset, block, len))
    }

    fn start(&mut self, transfer: Transfer) -> Result<()> {
        if self.queue.is_full() || self.queue.in_flight() >= self.depth {
            self.finish_one()?;
        }
        self.unfinished.push(transfer.offset..transfer.offset + transfer.len as u64);
        self.queue.submit(transfer)?;
        self.unkicked += 1;
        if self.unkicked == Self::MAX_IN_FLIGHT / 2 {
            self.unkicked = 0;
            self.queue.kick();
        }
        Ok(())
    }

    fn finish_one(&mut self) -> Result<bool> {
        let Some(done) = self.queue.reap()? else { return Ok(false) };
        self.unfinished.retain(|range| range.start != done.offset);
        Ok(true)
    }

    /// Makes sure that a read at `offset` sees what was written there.
    pub fn settle(&mut self, offset: u64) -> Result<()> {
        let gathered = self.gathering.iter().map(|last| last.offset..last.offset + last.len as u64);
        let pending = self.unfinished.iter().cloned().chain(gathered).any(|range| range.contains(&offset));
        if pending { self.finish() } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.gathering.take().map(|last| self.start(last)).transpose()?;
        while self.finish_one()? {}
        Ok(())
    }
}
