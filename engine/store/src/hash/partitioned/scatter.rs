//! Dealing records out to the partitions of a spill file by the hashes of their keys, and reading one back.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::Result;
use crate::btree::{Loader, Store};
use crate::hash::filled::Filled;
use crate::hash::hashed::{KeyHasher, home};
use crate::io::{Disk, WriteBehind};
use crate::memory::{BLOCK_BYTES, release_idle_blocks};
use crate::sort::{BlockReads, Record, SortBuffer, Sorter, Spill, Stored};
use crate::threads::in_parallel;

/// The most blocks that one thread has on their way to or from the disk.
const DEPTH: usize = 32;

/// Which partition a key belongs to.
#[derive(Clone)]
pub struct Division {
    hasher: KeyHasher,
    pub count: usize,
    /// One file takes everything, so that none is freed while the disk has other work.
    pub spill: Arc<Spill>,
}

impl Division {
    pub fn new(disk: &Disk, count: usize) -> Self {
        Self { hasher: KeyHasher::default(), count, spill: Arc::new(Spill::new(disk, 0)) }
    }

    pub fn disk(&self) -> &Disk {
        &self.spill.disk
    }

    #[inline]
    pub fn of(&self, key: &[u8]) -> usize {
        home(self.hasher.hash(key), self.count)
    }

    /// Gives one thread's records to a sorter. Those of one key are in one share, and so keep their order.
    pub fn sort(&self, shares: &[Share], buffer: &mut SortBuffer, sorter: &Sorter) -> Result<()> {
        let blocks = shares.iter().flat_map(|share| &share.blocks);
        self.read_ahead(blocks, 4, |block| block.sort(buffer, sorter))
    }

    /// Makes a tree of every thread's records.
    pub fn sort_all(&self, shares: &[Vec<Share>], loader: Loader) -> Result<Store> {
        release_idle_blocks();
        let sort = |shares: &Vec<Share>| {
            let mut buffer = SortBuffer::default();
            self.sort(shares, &mut buffer, loader.sorter()).map(|()| buffer)
        };
        let buffers = in_parallel(shares, sort).into_iter().collect::<Result<_>>()?;
        loader.finish(buffers)
    }

    /// Hands over these blocks in order, reading ahead.
    pub fn read<'a>(
        &self,
        blocks: impl IntoIterator<Item = &'a Stored>,
        visit: impl FnMut(Filled) -> Result<()>,
    ) -> Result<()> {
        self.read_ahead(blocks, DEPTH, visit)
    }

    pub fn read_all<'a>(&self, blocks: impl IntoIterator<Item = &'a Stored>) -> Result<Vec<Filled>> {
        let mut all = Vec::new();
        self.read(blocks, |block| {
            all.push(block);
            Ok(())
        })?;
        Ok(all)
    }

    fn read_ahead<'a>(
        &self,
        blocks: impl IntoIterator<Item = &'a Stored>,
        depth: usize,
        mut visit: impl FnMut(Filled) -> Result<()>,
    ) -> Result<()> {
        let mut blocks = blocks.into_iter();
        let mut reads = BlockReads::new(&self.spill);
        let mut asked = VecDeque::new();
        loop {
            for &block in blocks.by_ref().take(depth - asked.len()) {
                asked.push_back(reads.ask(block)?);
            }
            let Some(ticket) = asked.pop_front() else { return Ok(()) };
            let len = ticket.len();
            visit(Filled { block: reads.take(ticket)?, len, _quota: None })?;
        }
    }
}

/// The records that one [`Scatter`] gave to one partition, in the order in which they came.
#[derive(Default)]
pub struct Share {
    pub blocks: Vec<Stored>,
    pub records: usize,
}

pub struct Scatter {
    division: Division,
    shares: Vec<Share>,
    open: Vec<Filled>,
    writes: WriteBehind,
}

impl Scatter {
    /// What reading takes, and writing besides a block for each partition.
    pub const QUEUE_BYTES: usize = (DEPTH + 1) * BLOCK_BYTES;

    pub fn new(division: &Division) -> Result<Self> {
        Ok(Self {
            division: division.clone(),
            shares: (0..division.count).map(|_| Share::default()).collect(),
            open: (0..division.count).map(|_| Filled::empty(None)).collect::<Result<_>>()?,
            writes: WriteBehind::with_depth(division.disk(), DEPTH),
        })
    }

    /// Returns false if the record is longer than a block.
    #[inline]
    pub fn push(&mut self, record: Record) -> Result<bool> {
        let partition = self.division.of(record.key);
        let (open, share) = (&mut self.open[partition], &mut self.shares[partition]);
        // The first blocks differ in length, so that the partitions do not all fill theirs at once.
        let is_due = share.blocks.is_empty() && open.len * self.division.count > (partition + 1) * BLOCK_BYTES;
        if is_due || !open.push(record) {
            self.store(partition)?;
            if !self.open[partition].push(record) {
                return Ok(false);
            }
        }
        self.shares[partition].records += 1;
        Ok(true)
    }

    #[inline(never)]
    fn store(&mut self, partition: usize) -> Result<()> {
        if self.open[partition].len > 0 {
            let Filled { block, len, .. } = std::mem::replace(&mut self.open[partition], Filled::empty(None)?);
            let (offset, checksum) = self.division.spill.write(block, len, &mut self.writes)?;
            self.shares[partition].blocks.push(Stored { offset, len: len as u32, checksum });
        }
        Ok(())
    }

    /// One share for each partition.
    pub fn finish(mut self) -> Result<Vec<Share>> {
        (0..self.division.count).try_for_each(|partition| self.store(partition))?;
        self.writes.finish()?;
        Ok(self.shares)
    }
}
