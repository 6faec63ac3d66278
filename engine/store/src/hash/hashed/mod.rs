//! A store for exact keys that is wholly in memory. Nothing in it is sorted or packed.

mod build;
mod index;
mod slot;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use index::{HashIndex, KeyHasher, home};
use parking_lot::Mutex;

use crate::Result;
use crate::btree::Store;
use crate::bytes::Records;
use crate::hash::filled::{Filled, least_keys};
use crate::memory::BLOCK_BYTES;
use crate::paging::{PageSize, PoolStats};
use crate::probe::{Found, Index, Probes, Scan, StoreStats, TOO_MUCH};

pub struct HashedStore {
    /// Empty. It holds the share of the budget.
    owner: Mutex<Store>,
    page_size: PageSize,
    index: HashIndex,
    entries: usize,
    probes: AtomicU64,
    rows_found: AtomicU64,
}

impl HashedStore {
    pub(crate) fn new(owner: Store, blocks: Vec<Filled>, entries: usize, threads: usize) -> Result<Self> {
        let index = HashIndex::new(blocks, entries, threads, &owner.disk)?;
        Ok(Self {
            page_size: owner.config.page_size,
            owner: owner.into(),
            index,
            entries,
            probes: 0.into(),
            rows_found: 0.into(),
        })
    }
}

impl Index for HashedStore {
    fn name(&self) -> &'static str {
        "hashed"
    }

    fn is_ordered(&self) -> bool {
        false
    }

    fn probe(&self, probes: &Probes, _window: usize, found: &mut Found) -> Result<()> {
        found.reset(probes.len());
        let Ok(()) = self.index.each_hit::<Infallible>(probes, |probe, rows| {
            found.probes[probe] = (found.rows.len() as u32, rows.len() as u32);
            if rows.len() > 1 && rows.len() > found.room() {
                found.probes[probe] = (0, TOO_MUCH);
                return Ok(());
            }
            for row in rows {
                let kept = found.keep(row);
                found.rows.push(kept);
            }
            Ok(())
        });
        self.probes.fetch_add(probes.len() as u64, Relaxed);
        self.rows_found.fetch_add(found.rows.len() as u64, Relaxed);
        Ok(())
    }

    fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        rows.clear();
        let Some(matches) = self.index.get(&scan.span.low, scan.span.reverse) else { return Ok(()) };
        for row in matches.skip(scan.rows_given) {
            rows.push(row);
            if rows.byte_len() + 8 * rows.len() >= byte_limit {
                break;
            }
        }
        scan.rows_given += rows.len();
        Ok(())
    }

    fn first_keys(&self, count: usize) -> Result<Records> {
        Ok(least_keys(&self.index.blocks, count))
    }

    fn fits(&self) -> bool {
        true
    }

    fn release_spare_memory(&self) -> Result<()> {
        let mut owner = self.owner.lock();
        let spare_bytes =
            owner.lendable_bytes().saturating_sub(self.index.bytes() + self.index.blocks.len() * BLOCK_BYTES);
        owner.give_up(spare_bytes).map(drop)
    }

    fn stats(&self) -> StoreStats {
        let resident = |bytes: usize, pool_bytes: usize, hits: &AtomicU64| PoolStats {
            bytes: bytes as u64,
            pool_bytes: pool_bytes as u64,
            hits: hits.load(Relaxed),
            ..PoolStats::default()
        };
        let (blocks, index_bytes) = (&self.index.blocks, self.index.bytes());
        let row_bytes = blocks.iter().map(|block| block.len).sum();
        StoreStats {
            index: resident(index_bytes, index_bytes, &self.probes),
            data: resident(row_bytes, blocks.len() * BLOCK_BYTES, &self.rows_found),
            ..HashIndex::stats(self.entries, self.page_size)
        }
    }
}
