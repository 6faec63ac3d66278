//! From the factor `pool` to settings of the engine.

use lookaside::options::Tuning;
use lookaside::strategy;

use crate::workload::{Engine, Memory, Workload};

const PAGE_BYTES: u64 = 4096;
/// The least `--memory` that the engine takes.
pub const LEAST_LIMIT_BYTES: u64 = 32 << 20;
/// How far the pools obtained may be from those asked for.
pub const TOLERANCE: f64 = 0.02;

/// The sizes of a cache that has been built.
#[derive(Clone, Copy)]
pub struct CacheSize {
    pub index_bytes: u64,
    pub data_bytes: u64,
}

impl CacheSize {
    pub fn bytes(self) -> u64 {
        self.index_bytes + self.data_bytes
    }
}

/// The least limit of which the engine's own rules leave `pool_bytes` for one cache's pools.
fn limit_for(pool_bytes: u64, size: CacheSize, tuning: &Tuning) -> u64 {
    let pools_under = |limit_bytes: u64| {
        let (cache_bytes, workers) = strategy::cache_bytes(tuning, limit_bytes as usize);
        strategy::pool_pages(cache_bytes, (size.bytes() / PAGE_BYTES) as usize, workers.threads) as u64 * PAGE_BYTES
    };
    let mut limit_bytes = LEAST_LIMIT_BYTES;
    while pools_under(limit_bytes) < pool_bytes {
        limit_bytes += (pool_bytes - pools_under(limit_bytes)).next_multiple_of(PAGE_BYTES);
    }
    limit_bytes
}

/// The defaults get only a limit. The other engines get pools of fixed sizes, and a limit with room besides.
pub fn memory_for(workload: &Workload, pool_bytes: u64, size: CacheSize, tuning: &Tuning) -> Memory {
    /// For the readers of the tables, the threads' own reads and a sorter.
    const ROOM_BYTES: u64 = 24 << 20;
    let lookups = workload.lookups as u64;
    if workload.engine == Engine::Defaults {
        return Memory { limit_bytes: limit_for(lookups * pool_bytes, size, tuning), pool_bytes: None };
    }
    let index_bytes = match workload.index_share {
        Some(share) => (share * pool_bytes as f64) as u64,
        // The index is served first, as the engine does it.
        None => (pool_bytes / 16 * 15).min(size.index_bytes.max(size.index_bytes * pool_bytes / size.bytes())),
    };
    let index_bytes = index_bytes / PAGE_BYTES * PAGE_BYTES;
    let data_bytes = (pool_bytes - index_bytes + PAGE_BYTES / 2) / PAGE_BYTES * PAGE_BYTES;
    let limit_bytes = limit_for(lookups * (pool_bytes + pool_bytes / 16 + ROOM_BYTES), size, tuning);
    Memory { limit_bytes, pool_bytes: Some([index_bytes, data_bytes]) }
}
