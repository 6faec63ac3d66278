//! Loading rows into the cheapest kind of store that can answer what will be asked.
//!
//! Rows are kept as they come while they fit, then scattered to partitions, and sorted into a tree only if that will
//! not do either. Each step down takes along the rows of the step before.

mod loaded;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub use loaded::Loaded;

use crate::Result;
use crate::btree::{Build, LoadBatch, Loader, SharedStore, Store};
use crate::hash::filled::Filled;
use crate::hash::hashed::HashIndex;
use crate::hash::partitioned::{Division, Scatter};
use crate::hash::{HashedStore, PartitionedStore};
use crate::memory::{BLOCK_BYTES, release_idle_blocks};
use crate::sort::{Record, SortBuffer};
use crate::threads::in_parallel;

/// What will be asked of a store that needs no order of keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Exact keys, a batch at a time.
    Batches,
    /// Exact keys, whose answers can wait until all have been asked.
    OnePass,
}

const KEEPING: u8 = 0;
const SCATTERING: u8 = 1;
const SORTING: u8 = 2;

/// One thread's rows. Its batches must come in order.
#[derive(Default)]
pub struct LoadBuffer {
    kept: Vec<Filled>,
    kept_records: usize,
    scatter: Option<Scatter>,
    sorting: SortBuffer,
}

/// It is fed as a [`Loader`] is.
pub struct AdaptiveLoader {
    tree: Loader,
    /// The least step that every thread must be on. It only rises.
    step: AtomicU8,
    access: Access,
    expected_bytes: Option<u64>,
    division: OnceLock<Option<Division>>,
}

/// A loader that always makes a tree.
impl From<Loader> for AdaptiveLoader {
    fn from(tree: Loader) -> Self {
        Self { tree, step: SORTING.into(), access: Access::Batches, expected_bytes: None, division: OnceLock::new() }
    }
}

impl AdaptiveLoader {
    /// Rows that may not fit still go straight into a tree if they start in order.
    pub fn new(store: Store, access: Access, expected_bytes: Option<u64>, threads: usize) -> Self {
        let will_fit = expected_bytes.is_some_and(|bytes| bytes < store.lendable_bytes() as u64 / 3);
        let tree = if will_fit { Loader::sorting(store, threads) } else { Loader::new(store, Build::Bulk, threads) };
        Self { step: KEEPING.into(), access, expected_bytes, ..tree.into() }
    }

    /// Whether [`Self::append`] has declined a batch, or would.
    pub fn takes_any_order(&self) -> bool {
        self.tree.is_sorting()
    }

    /// Returns whether the batch was taken.
    pub fn append(&self, batch: &LoadBatch) -> Result<bool> {
        let is_taken = self.tree.append(batch)?;
        if is_taken && !batch.keys.is_empty() {
            self.step.store(SORTING, Relaxed);
        }
        Ok(is_taken)
    }

    fn division(&self) -> Option<&Division> {
        let divide = || {
            let store = self.tree.store.lock();
            PartitionedStore::division(&store, self.expected_bytes, self.tree.sorter().buffer_bytes())
        };
        self.division.get_or_init(|| (self.access == Access::OnePass).then(divide)?).as_ref()
    }

    /// Takes a batch that [`Self::append`] declined. `number` is its place among the batches.
    pub fn push(&self, buffer: &mut LoadBuffer, number: u64, batch: &LoadBatch) -> Result<()> {
        let (mut step, mut row) = (self.step.load(Relaxed), 0);
        let record = |row| Record { key: batch.keys.get(row), value: batch.rows.get(row), batch: number };
        loop {
            self.catch_up(buffer, step)?;
            match &mut buffer.scatter {
                Some(scatter) => {
                    while row < batch.keys.len() && scatter.push(record(row))? {
                        row += 1;
                    }
                }
                None if step == KEEPING => {
                    while row < batch.keys.len() && self.keep(buffer, record(row))? {
                        row += 1;
                    }
                }
                None if row == 0 => return self.tree.sort(&mut buffer.sorting, number, batch),
                None => {
                    let mut rest = (row..batch.keys.len()).map(record);
                    return rest.try_for_each(|record| buffer.sorting.push(self.tree.sorter(), record));
                }
            }
            if row == batch.keys.len() {
                return Ok(());
            }
            step = self.step_down(step);
        }
    }

    fn step_down(&self, from: u8) -> u8 {
        let next = if from == KEEPING && self.division().is_some() { SCATTERING } else { SORTING };
        self.step.fetch_max(next, Relaxed).max(next)
    }

    /// Returns false if the record is longer than a block, or the memory is used up.
    #[inline]
    fn keep(&self, buffer: &mut LoadBuffer, record: Record) -> Result<bool> {
        if !buffer.kept.last_mut().is_some_and(|last| last.push(record)) {
            let Some(quota) = self.tree.sorter().take_quota() else { return Ok(false) };
            let mut block = Filled::empty(Some(quota))?;
            if !block.push(record) {
                return Ok(false);
            }
            buffer.kept.push(block);
        }
        buffer.kept_records += 1;
        Ok(true)
    }

    /// Moves a thread's earlier rows to `step`. Each block is free again as soon as it has been read.
    fn catch_up(&self, buffer: &mut LoadBuffer, step: u8) -> Result<()> {
        if step == SCATTERING && buffer.scatter.is_none() {
            let scatter = buffer.scatter.insert(Scatter::new(self.division().expect("it was chosen"))?);
            for block in buffer.kept.drain(..) {
                block.records().try_for_each(|(record, _)| scatter.push(record).map(drop))?;
            }
        } else if step == SORTING {
            if let Some((scatter, division)) = buffer.scatter.take().and_then(|own| Some((own, self.division()?))) {
                let shares = scatter.finish()?;
                release_idle_blocks();
                division.sort(&shares, &mut buffer.sorting, self.tree.sorter())?;
            }
            buffer.kept.drain(..).try_for_each(|block| block.sort(&mut buffer.sorting, self.tree.sorter()))?;
        }
        Ok(())
    }

    /// Takes the threads' buffers, and completes a tree.
    pub fn finish_tree(self, buffers: Vec<LoadBuffer>) -> Result<Store> {
        let sort = |mut buffer: LoadBuffer| self.catch_up(&mut buffer, SORTING).map(|()| buffer.sorting);
        let buffers = in_parallel(buffers, sort).into_iter().collect::<Result<_>>()?;
        self.tree.finish(buffers)
    }

    /// Takes the threads' buffers, and completes a store of whichever kind the rows allow.
    pub fn finish(self, buffers: Vec<LoadBuffer>, probing_threads: usize) -> Result<Loaded> {
        let step = if self.takes_any_order() { self.step.load(Relaxed) } else { SORTING };
        let blocks = buffers.iter().map(|buffer| buffer.kept.len()).sum();
        let records = buffers.iter().map(|buffer| buffer.kept_records).sum();
        match self.division.get().cloned().flatten() {
            Some(division) if step == SCATTERING => self.finish_scattered(division, buffers, probing_threads),
            _ if step == KEEPING && self.can_hash(blocks, records) => {
                self.hashed(buffers.into_iter().flat_map(|buffer| buffer.kept).collect(), records)
            }
            _ => Ok(Loaded::Tree(SharedStore::new(self.finish_tree(buffers)?, probing_threads))),
        }
    }

    fn can_hash(&self, blocks: usize, records: usize) -> bool {
        let room = self.tree.store.lock().lendable_bytes();
        HashIndex::most_bytes(blocks, records).is_some_and(|bytes| bytes + blocks * BLOCK_BYTES <= room)
    }

    fn hashed(self, blocks: Vec<Filled>, records: usize) -> Result<Loaded> {
        HashedStore::new(self.tree.store.into_inner(), blocks, records, self.tree.threads).map(Loaded::Hashed)
    }

    /// A filter, or few returned columns, may have left rows that fit after all.
    fn finish_scattered(self, division: Division, buffers: Vec<LoadBuffer>, probing_threads: usize) -> Result<Loaded> {
        let scatter = |mut buffer: LoadBuffer| {
            self.catch_up(&mut buffer, SCATTERING)?;
            buffer.scatter.expect("it has caught up").finish()
        };
        let shares: Vec<_> = in_parallel(buffers, scatter).into_iter().collect::<Result<_>>()?;
        let stored = shares.iter().flatten().flat_map(|share| &share.blocks);
        let records = shares.iter().flatten().map(|share| share.records).sum();
        release_idle_blocks();
        if self.can_hash(stored.clone().count() + Scatter::QUEUE_BYTES / BLOCK_BYTES, records) {
            return self.hashed(division.read_all(stored)?, records);
        }
        if PartitionedStore::suits(&self.tree.store.lock(), &shares) {
            return PartitionedStore::new(self.tree.store.into_inner(), division, shares).map(Loaded::Partitioned);
        }
        Ok(Loaded::Tree(SharedStore::new(division.sort_all(&shares, self.tree)?, probing_threads)))
    }
}
