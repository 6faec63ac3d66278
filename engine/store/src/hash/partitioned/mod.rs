//! A store for exact keys that does not fit in memory, and answers all its probes in one pass.
//!
//! Rows and probes are divided by the same hash. Each partition's rows then get a hash index for as long as its probes
//! take, and the answers are merged back into the order of their batches. Nothing is sorted.

mod scatter;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use scatter::{Division, Scatter, Share};

use crate::btree::{Loader, SharedStore, Store};
use crate::bytes::{Records, varint};
use crate::hash::filled::{Filled, least_keys};
use crate::hash::hashed::HashIndex;
use crate::memory::{BLOCK_BYTES, Reservation, return_freed_memory};
use crate::paging::{PageSize, PoolStats};
use crate::probe::{Answers, Found, Index, Pass, PassMethod, PassSettings, Passing, Probes, Scan, Span, StoreStats};
use crate::sort::{Record, Sorter, Spool, Stored};
use crate::threads::in_parallel;
use crate::{Error, Result};

pub struct PartitionedStore {
    division: Division,
    /// By loading thread, then by partition.
    shares: Vec<Vec<Share>>,
    page_size: PageSize,
    /// The whole share of the budget, less what the caller keeps.
    memory_bytes: usize,
    /// The part of it that is not `spare`'s.
    _memory: Reservation,
    probes: Mutex<Option<Scatter>>,
    /// An empty store, which becomes `tree`.
    spare: Mutex<Option<Store>>,
    tree: OnceLock<SharedStore>,
    counts: Mutex<[PoolStats; 2]>,
}

fn row_bytes(shares: &[Vec<Share>]) -> u64 {
    shares.iter().flatten().flat_map(|share| &share.blocks).map(|block| u64::from(block.len)).sum()
}

fn blocks_of(shares: &[Vec<Share>], partition: usize) -> impl Iterator<Item = &Stored> + Clone {
    shares.iter().flat_map(move |own| &own[partition].blocks)
}

fn records_of(shares: &[Vec<Share>], partition: usize) -> usize {
    shares.iter().map(|own| own[partition].records).sum()
}

impl PartitionedStore {
    /// The answers to one batch are joined into records of about this size.
    const BUNDLE_BYTES: usize = 4 << 10;
    /// One key's answer may be this long.
    const ANSWER_BYTES: usize = 256 << 10;
    /// What a thread needs besides a partition and its index: its reads, its writes, probes and answers.
    const WORKER_BYTES: usize = Scatter::QUEUE_BYTES + Spool::OVERHEAD_BYTES + 4 * Self::ANSWER_BYTES;

    /// What the caller may use of a budget for as long as the store lasts, to set its batches aside.
    fn kept_bytes(memory_bytes: usize) -> usize {
        memory_bytes / 16 + 2 * Spool::OVERHEAD_BYTES
    }

    /// What is left of an empty store's budget.
    pub(crate) fn usable_bytes(budget_bytes: usize) -> usize {
        Store::lendable_when_empty(budget_bytes).saturating_sub(Self::kept_bytes(budget_bytes))
    }

    /// How many partitions to make, or `None` if they do not suit rows of this size. A loading thread has `buffer_bytes`.
    pub(crate) fn partitions(budget_bytes: usize, expected_bytes: Option<u64>, buffer_bytes: usize) -> Option<usize> {
        // So large a partition stays in the processor's cache, and the merge of the answers needs few buffers.
        const IDEAL_BYTES: u64 = 6 << 20;
        let memory_bytes = Self::usable_bytes(budget_bytes);
        let most = (memory_bytes / 2 / (Sorter::BYTES_PER_RUN + 2 * Self::BUNDLE_BYTES))
            .min(buffer_bytes.saturating_sub(Scatter::QUEUE_BYTES) / BLOCK_BYTES);
        let count = expected_bytes.map_or(most, |bytes| most.min((bytes / IDEAL_BYTES).max(64) as usize));
        // Rows that leave no room for a hash index may still fit as a tree.
        let suitable = memory_bytes as u64..=(count * memory_bytes / 2) as u64;
        (count >= 64 && expected_bytes.is_none_or(|bytes| suitable.contains(&bytes))).then_some(count)
    }

    /// What a thread needs for the largest partition.
    fn worker_bytes(shares: &[Vec<Share>]) -> Option<usize> {
        let of = |partition: usize| {
            let (blocks, records) = (blocks_of(shares, partition).count(), records_of(shares, partition));
            Some(Self::WORKER_BYTES + blocks * BLOCK_BYTES + HashIndex::most_bytes(blocks, records)?)
        };
        (0..shares.first()?.len()).try_fold(0, |most, partition| Some(of(partition)?.max(most)))
    }

    /// Whether the whole is beyond the memory, and each partition within it.
    pub(crate) fn suits(store: &Store, shares: &[Vec<Share>]) -> bool {
        let memory_bytes = Self::usable_bytes(store.memory_bytes());
        row_bytes(shares) > memory_bytes as u64 && Self::worker_bytes(shares).is_some_and(|bytes| bytes <= memory_bytes)
    }

    pub(crate) fn new(mut store: Store, division: Division, shares: Vec<Vec<Share>>) -> Result<Self> {
        let memory_bytes = Self::usable_bytes(store.memory_bytes());
        Ok(Self {
            division,
            shares,
            page_size: store.config.page_size,
            memory_bytes,
            _memory: store.give_up(memory_bytes / 2 + Self::kept_bytes(store.memory_bytes()))?,
            probes: Mutex::default(),
            spare: Mutex::new(Some(store)),
            tree: OnceLock::new(),
            counts: Mutex::default(),
        })
    }

    /// Adds the probes of batch `number`, which are for exact keys. Batches must come in order.
    fn push(&self, number: u64, probes: &Probes) -> Result<()> {
        let (mut scatter, mut position) = (self.probes.lock(), [0; varint::MAX_BYTES]);
        let scatter = match &mut *scatter {
            Some(scatter) => scatter,
            none => none.insert(Scatter::new(&self.division)?),
        };
        for (key, at) in probes.keys.iter().zip(0..) {
            let len = varint::write(&mut position, at);
            // A key that is longer than a block is no row's.
            scatter.push(Record { key, value: &position[..len], batch: number })?;
        }
        Ok(())
    }

    /// Answers every probe, with the limit and direction of `kind`.
    fn finish(&self, kind: &Probes, threads: usize) -> Result<Answers> {
        let probes = self.probes.lock().take().map_or(Ok(Vec::new()), Scatter::finish)?;
        return_freed_memory();
        // Half of the workers wait for the disk at any time.
        let workers = (self.memory_bytes / Self::worker_bytes(&self.shares).expect("it has room")).min(2 * threads);
        let (answers, next) = (Sorter::of_runs(&self.division.spill), AtomicUsize::new(0));
        let work = |_| {
            let partitions = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let mut own = partitions.map_while(|partition| Some((partition, probes.get(partition)?)));
            own.try_for_each(|(partition, probes)| self.answer(partition, probes, kind, &answers))
                .inspect_err(|_| next.store(probes.len(), Relaxed))
        };
        in_parallel(0..workers, work).into_iter().collect::<Result<()>>()?;
        return_freed_memory();
        Answers::merge(&answers, self.memory_bytes / 2)
    }

    fn read(&self, partition: usize) -> Result<Vec<Filled>> {
        let blocks = blocks_of(&self.shares, partition);
        let pages: usize = blocks.clone().map(|block| (block.len as usize).div_ceil(self.page_size.bytes())).sum();
        self.counts.lock()[1].misses += pages as u64;
        self.division.read_all(blocks)
    }

    /// The probes lie in the order of their batches, so their answers make a sorted run.
    fn answer(&self, partition: usize, probes: &Share, kind: &Probes, answers: &Sorter) -> Result<()> {
        if probes.records == 0 {
            return Ok(());
        }
        let (records, mut rows_found) = (records_of(&self.shares, partition), 0);
        let index = HashIndex::new(self.read(partition)?, records, 1, self.division.disk())?;
        let mut window = Probes { reverse: kind.reverse, limit: kind.limit, ..Probes::default() };
        let (mut tickets, mut bundle, mut bundle_batch) = (Vec::new(), Vec::new(), 0u64);
        answers.add_sorted(|run| {
            let mut send = |bundle: &mut Vec<u8>, batch: u64| {
                run.push(Record { key: &batch.to_be_bytes(), value: bundle, batch: 0 }).map(|()| bundle.clear())
            };
            self.division.read(&probes.blocks, |block| {
                window.clear();
                tickets.clear();
                for (Record { key, mut value, batch }, _) in block.records() {
                    window.keys.push(key);
                    tickets.push((batch, varint::take(&mut value).expect("written by push")));
                }
                index.each_hit(&window, |probe, rows| {
                    let (batch, position) = tickets[probe];
                    if batch != bundle_batch || bundle.len() > Self::BUNDLE_BYTES {
                        send(&mut bundle, std::mem::replace(&mut bundle_batch, batch))?;
                    }
                    let is_kept = rows.len() == 1
                        || (rows.len() <= Found::MOST_ROWS_PER_PROBE
                            && rows.clone().map(<[u8]>::len).sum::<usize>() <= Self::ANSWER_BYTES);
                    rows_found += rows.len() as u64;
                    Answers::encode(&mut bundle, position, is_kept.then_some(rows));
                    Ok(())
                })
            })?;
            send(&mut bundle, bundle_batch)
        })?;
        let mut counts = self.counts.lock();
        let used = [(index.bytes(), probes.records as u64), (index.blocks.len() * BLOCK_BYTES, rows_found)];
        for (counts, (bytes, hits)) in counts.iter_mut().zip(used) {
            (counts.pool_bytes, counts.hits) = (counts.pool_bytes.max(bytes as u64), counts.hits + hits);
        }
        Ok(())
    }

    /// The same rows in a tree, for the probes that were deferred. It is built when first wanted.
    fn tree(&self) -> Result<&SharedStore> {
        if let Some(tree) = self.tree.get() {
            return Ok(tree);
        }
        // Other threads wait here for the one that builds it.
        let mut spare = self.spare.lock();
        if let Some(store) = spare.take() {
            let tree = self.division.sort_all(&self.shares, Loader::sorting(store, self.shares.len()))?;
            return Ok(self.tree.get_or_init(|| SharedStore::new(tree, self.shares.len())));
        }
        self.tree.get().ok_or(Error::Unsorted)
    }
}

struct Partitioning {
    store: Arc<PartitionedStore>,
    kind: Probes,
    threads: usize,
}

impl PassMethod for Partitioning {
    fn take_in_order(&self, number: u64, probes: &Probes) -> Result<()> {
        self.store.push(number, probes)
    }

    fn finish(self: Box<Self>) -> Result<Answers> {
        self.store.finish(&self.kind, self.threads)
    }
}

impl Index for PartitionedStore {
    fn name(&self) -> &'static str {
        "partitioned"
    }

    fn is_ordered(&self) -> bool {
        false
    }

    fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        self.tree()?.probe(probes, window, found)
    }

    fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        self.tree()?.scan(scan, rows, byte_limit)
    }

    fn fits(&self) -> bool {
        false
    }

    fn passing(&self) -> Passing {
        Passing::Needed
    }

    fn start_pass(self: Arc<Self>, settings: &PassSettings) -> Result<Option<Pass>> {
        let batches = Spool::over(&self.division.spill, self.memory_bytes / 16);
        Ok(Some(Pass::new(
            Partitioning { store: self, kind: settings.kind.clone(), threads: settings.threads },
            batches,
        )))
    }

    /// Reads the key's whole partition.
    fn has_any(&self, span: Span) -> Result<bool> {
        let key = &span.low[..];
        let (partition, mut is_there) = (self.division.of(key), false);
        self.division.read(blocks_of(&self.shares, partition), |block| {
            is_there |= block.records().any(|(record, _)| record.key == key);
            Ok(())
        })?;
        Ok(is_there)
    }

    fn first_keys(&self, count: usize) -> Result<Records> {
        let firsts = self.shares[0].iter().rev().filter_map(|share| share.blocks.first());
        Ok(least_keys(&self.division.read_all(firsts.take(32))?, count))
    }

    /// A page that was read has left memory again.
    fn stats(&self) -> StoreStats {
        let ([index, data], records) = (*self.counts.lock(), self.shares.iter().flatten().map(|own| own.records).sum());
        StoreStats {
            index: PoolStats { bytes: HashIndex::least_bytes(records) as u64, ..index },
            data: PoolStats { bytes: row_bytes(&self.shares), evictions: data.misses, ..data },
            ..HashIndex::stats(records, self.page_size)
        }
    }
}
