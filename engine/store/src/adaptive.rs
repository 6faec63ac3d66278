//! Loading rows into the cheapest kind of store that can answer what will be asked.
//!
//! Rows are kept as they come while they fit, then scattered to partitions, and sorted into a tree only if that will
//! not do either. Each step down takes along the rows of the step before.

use crate::probe::Index;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::btree::{Build, LoadBatch, Loader, SharedStore, Store};
use crate::hash::filled::Filled;
use crate::hash::hashed::HashIndex;
use crate::hash::partitioned::{Division, Scatter};
use crate::hash::{HashedStore, PartitionedStore};
use crate::memory::{BLOCK_BYTES, release_idle_blocks};
use crate::sort::{Record, SortBuffer, Sorter};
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

fn is_sure_to_fit(expected_bytes: u64, memory_bytes: usize) -> bool {
    expected_bytes < Store::lendable_when_empty(memory_bytes) as u64 / 3
}

fn can_hash(blocks: usize, records: usize, memory_bytes: usize) -> bool {
    let room = Store::lendable_when_empty(memory_bytes);
    HashIndex::most_bytes(blocks, records).is_some_and(|bytes| bytes + blocks * BLOCK_BYTES <= room)
}

/// The kinds of store that a loader can end with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Hashed,
    Partitioned,
    Tree,
}

/// A table, and the memory for it.
pub struct Prospect {
    /// Of the keys and rows.
    pub bytes: u64,
    pub rows: u64,
    pub starts_in_order: bool,
    pub memory_bytes: usize,
    pub threads: usize,
}

impl Prospect {
    /// What an [`AdaptiveLoader`] would end with, by the tests that it makes as it goes.
    pub fn outcome(&self, access: Access) -> Outcome {
        let (buffer_bytes, quota_bytes) = Sorter::shares(Store::lendable_when_empty(self.memory_bytes), self.threads);
        let may_scatter = access == Access::OnePass
            && PartitionedStore::partitions(self.memory_bytes, Some(self.bytes), buffer_bytes).is_some();
        let blocks = (self.bytes as usize).div_ceil(BLOCK_BYTES);
        let is_kept = is_sure_to_fit(self.bytes, self.memory_bytes) || !self.starts_in_order;
        if is_kept && self.bytes <= quota_bytes as u64 && can_hash(blocks, self.rows as usize, self.memory_bytes) {
            Outcome::Hashed
        } else if is_kept && may_scatter {
            Outcome::Partitioned
        } else {
            Outcome::Tree
        }
    }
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
        let will_fit = expected_bytes.is_some_and(|bytes| is_sure_to_fit(bytes, store.memory_bytes()));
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
            let count = PartitionedStore::partitions(
                store.memory_bytes(),
                self.expected_bytes,
                self.tree.sorter().buffer_bytes(),
            )?;
            Some(Division::new(&store.disk, count))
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
    pub fn finish(self, buffers: Vec<LoadBuffer>, probing_threads: usize) -> Result<Arc<dyn Index>> {
        let step = if self.takes_any_order() { self.step.load(Relaxed) } else { SORTING };
        let blocks = buffers.iter().map(|buffer| buffer.kept.len()).sum();
        let records = buffers.iter().map(|buffer| buffer.kept_records).sum();
        match self.division.get().cloned().flatten() {
            Some(division) if step == SCATTERING => self.finish_scattered(division, buffers, probing_threads),
            _ if step == KEEPING && self.can_hash(blocks, records) => {
                self.hashed(buffers.into_iter().flat_map(|buffer| buffer.kept).collect(), records)
            }
            _ => Ok(Arc::new(SharedStore::new(self.finish_tree(buffers)?, probing_threads))),
        }
    }

    fn can_hash(&self, blocks: usize, records: usize) -> bool {
        can_hash(blocks, records, self.tree.store.lock().memory_bytes())
    }

    fn hashed(self, blocks: Vec<Filled>, records: usize) -> Result<Arc<dyn Index>> {
        Ok(Arc::new(HashedStore::new(self.tree.store.into_inner(), blocks, records, self.tree.threads)?))
    }

    /// A filter, or few returned columns, may have left rows that fit after all.
    fn finish_scattered(
        self,
        division: Division,
        buffers: Vec<LoadBuffer>,
        probing_threads: usize,
    ) -> Result<Arc<dyn Index>> {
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
            return Ok(Arc::new(PartitionedStore::new(self.tree.store.into_inner(), division, shares)?));
        }
        Ok(Arc::new(SharedStore::new(division.sort_all(&shares, self.tree)?, probing_threads)))
    }
}
