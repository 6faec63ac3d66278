//! Filling an empty store from rows in any order.

mod pack;

use std::sync::OnceLock;

use pack::{Packer, Target, build_upwards};
use parking_lot::Mutex;

use crate::Result;
use crate::btree::Store;
use crate::bytes::{Records, field};
use crate::memory::release_idle_blocks;
use crate::probe::Reach;
use crate::sort::{Merge, Record, SortBuffer, Sorter};
use crate::threads::in_parallel;

crate::choices! {
    /// How an index is built.
    pub enum Build {
        /// By hashing for a temporary cache of exact keys, else bulk
        Auto("auto"),
        /// Bottom-up, sorting only if the rows turn out unsorted
        Bulk("bulk"),
        /// Row by row, with splits
        Insert("insert"),
    }
}

/// Rows with their keys.
#[derive(Default)]
pub struct LoadBatch {
    pub keys: Records,
    pub rows: Records,
    /// One for each row, in a store that keeps reaches.
    pub reaches: Vec<Reach>,
}

impl LoadBatch {
    pub fn clear(&mut self) {
        self.keys.clear();
        self.rows.clear();
        self.reaches.clear();
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8], Reach)> {
        let reaches = self.reaches.iter().copied().chain(std::iter::repeat(0));
        self.keys.iter().zip(self.rows.iter()).zip(reaches).map(|((key, row), reach)| (key, row, reach))
    }
}

/// Every batch goes to [`Self::append`] in order. Those that it declines go to [`Self::sort`], from any thread.
pub struct Loader {
    pub(crate) store: Mutex<Store>,
    build: Build,
    pub(crate) threads: usize,
    has_reach: bool,
    /// The packer and the last key, while the keys have come in order.
    in_order: Mutex<Option<(Packer, Vec<u8>)>>,
    sorter: OnceLock<Sorter>,
}

impl Loader {
    pub fn new(store: Store, build: Build, threads: usize) -> Self {
        let in_order = Mutex::new((build != Build::Insert).then(|| (Packer::new(&store, true), Vec::new())));
        Self {
            has_reach: store.shape.has_reach,
            store: Mutex::new(store),
            build,
            threads,
            in_order,
            sorter: OnceLock::new(),
        }
    }

    /// Whether the rows turned out to need sorting.
    pub fn is_sorting(&self) -> bool {
        self.sorter.get().is_some()
    }

    /// A loader that sorts every row, and needs no call of [`Self::append`].
    pub(crate) fn sorting(store: Store, threads: usize) -> Self {
        let loader = Self::new(store, Build::Bulk, threads);
        loader.in_order.lock().take();
        loader.start_sorter(&loader.store.lock());
        loader
    }

    fn start_sorter(&self, store: &Store) -> &Sorter {
        self.sorter.get_or_init(|| Sorter::new(&store.disk, store.lendable_bytes(), self.threads))
    }

    pub(crate) fn sorter(&self) -> &Sorter {
        self.sorter.get().expect("a batch was declined")
    }

    fn target(&self, working_bytes: usize) -> Target<'_> {
        Target { store: &self.store, sorter: self.sorter.get(), working_bytes }
    }

    /// Returns whether the batch was taken.
    pub fn append(&self, batch: &LoadBatch) -> Result<bool> {
        if self.build == Build::Insert {
            let mut store = self.store.lock();
            return batch.entries().try_for_each(|(key, row, reach)| store.insert(key, row, reach)).map(|()| true);
        }
        let (mut in_order, target) = (self.in_order.lock(), self.target(Packer::MEMORY_BYTES));
        let Some((packer, last_key)) = in_order.as_mut() else { return Ok(false) };
        if std::iter::once(last_key.as_slice()).chain(batch.keys.iter()).is_sorted() {
            batch.entries().try_for_each(|(key, row, reach)| packer.push(target, key, row, reach))?;
            batch.keys.last().inspect(|key| (*key).clone_into(last_key));
            return Ok(true);
        }
        // What has been packed becomes the first run.
        let (packer, _) = in_order.take().expect("checked above");
        build_upwards(target, vec![packer.finish(target)?])?;
        let mut store = self.store.lock();
        let sorter = self.start_sorter(&store);
        if store.shape.entries > 0 {
            let mut value = Vec::new();
            sorter.add_sorted(|run| {
                store.for_each(|key, row, reach| run.push(self.record(key, row, reach, 0, &mut value)))
            })?;
            store.clear()?;
            release_idle_blocks();
        }
        Ok(false)
    }

    #[inline]
    fn record<'a>(&self, key: &'a [u8], row: &'a [u8], reach: Reach, batch: u64, value: &'a mut Vec<u8>) -> Record<'a> {
        if !self.has_reach {
            return Record { key, value: row, batch };
        }
        value.clear();
        value.extend_from_slice(&reach.to_le_bytes());
        value.extend_from_slice(row);
        Record { key, value, batch }
    }

    /// Takes a batch that [`Self::append`] declined. `number` is its place among the batches.
    pub fn sort(&self, buffer: &mut SortBuffer, number: u64, batch: &LoadBatch) -> Result<()> {
        let (sorter, mut value) = (self.sorter(), Vec::new());
        batch
            .entries()
            .try_for_each(|(key, row, reach)| buffer.push(sorter, self.record(key, row, reach, number, &mut value)))
    }

    /// Takes the threads' buffers, and completes the store.
    pub fn finish(self, buffers: Vec<SortBuffer>) -> Result<Store> {
        let target = self.target(Packer::MEMORY_BYTES);
        if let Some((packer, _)) = self.in_order.lock().take() {
            build_upwards(target, vec![packer.finish(target)?])?;
        } else if let Some(sorter) = self.sorter.get() {
            in_parallel(buffers, |buffer| buffer.finish(sorter)).into_iter().collect::<Result<()>>()?;
            let free_bytes = self.store.lock().lendable_bytes().saturating_sub(sorter.held_bytes());
            let parts = self.threads.min(free_bytes / 4 / Packer::MEMORY_BYTES).max(1);
            let merges = sorter.merge(parts, free_bytes.saturating_sub(parts * Packer::MEMORY_BYTES) / 8 * 7)?;
            let target = self.target(merges.iter().map(|merge| merge.memory_bytes() + Packer::MEMORY_BYTES).sum());
            let leaves =
                in_parallel(merges.into_iter().enumerate(), |(part, merge)| self.pack(target, part == 0, merge));
            build_upwards(target, leaves.into_iter().collect::<Result<_>>()?)?;
        }
        let mut store = self.store.into_inner();
        store.lend(0)?;
        Ok(store)
    }

    fn pack(&self, target: Target, is_leftmost: bool, mut merge: Merge) -> Result<pack::Level> {
        let mut packer = Packer::new(&self.store.lock(), is_leftmost);
        while let Some(Record { key, value, .. }) = merge.next_record()? {
            let reach = if self.has_reach { Reach::from_le_bytes(field(value, 0)) } else { 0 };
            packer.push(target, key, &value[usize::from(self.has_reach) * size_of::<Reach>()..], reach)?;
        }
        packer.finish(target)
    }
}
