//! The storage layer of Lookaside: an ordered multi-map from byte keys to byte rows, under a memory limit.
//!
//! A [`Store`] is an *index cache* (a B+tree) and a *data cache* (slotted pages), each a paged file with a pool.
//! A [`Loader`] fills one from rows in any order, and a [`SharedStore`] answers batches of probes from many threads.
//! [`SavedCache`] gives a store named files, snapshots and a crash-safe commit.
//!
//! Where only exact keys will be asked for, an [`AdaptiveLoader`] makes a [`HashedStore`] of rows that fit in memory,
//! and a [`PartitionedStore`] of rows that do not.
//!
//! ```
//! use lookaside_store::{Config, Disk, DiskConfig, Found, Ledger, Probes, Store};
//!
//! let disk = Disk::open(DiskConfig::new(std::env::temp_dir()))?;
//! let memory = Ledger::new(8 << 20).reserve(8 << 20, "the pools")?;
//! let mut store = Store::temporary(&disk, Config::default(), memory)?;
//! store.insert(b"NZ", b"New Zealand", 0)?;
//!
//! let probes = Probes::exact([b"NZ", b"XX"].into_iter().collect());
//! let mut found = Found::new(1 << 20);
//! store.probe(&probes, &mut found)?;
//! assert_eq!(found.rows(0).unwrap().next(), Some(&b"New Zealand"[..]));
//! assert_eq!(found.rows(1).unwrap().next(), None);
//! # Ok::<(), lookaside_store::Error>(())
//! ```

mod answers;
mod change;
mod data;
mod directory;
mod error;
mod filled;
mod found;
#[cfg(test)]
mod fuzz;
mod hashed;
mod index;
mod io;
mod load;
mod loaded;
mod memory;
mod page;
mod page_table;
mod pager;
mod partitioned;
mod pool;
mod probes;
mod reader;
mod records;
mod saved;
mod shared;
mod sort;
mod space;
mod store;
mod sweep;
pub mod varint;
mod write_behind;

pub use answers::Answers;
pub use error::{Error, Result};
pub use found::Found;
pub use hashed::HashedStore;
pub use index::Reach;
pub use index::scan::{Scan, Span};
pub use io::{Backend, Disk, DiskConfig, Faults, IoStats, PageCache, SimulatedDisk, link_unnamed, unnamed_file};
pub use load::{Access, AdaptiveLoader, Build, LoadBatch, LoadBuffer, Loader};
pub use loaded::Loaded;
pub use memory::{Ledger, Reservation, return_freed_memory, tune_allocator};
pub use page::PageSize;
pub use partitioned::PartitionedStore;
pub use pool::{Eviction, PoolStats};
pub use probes::Probes;
pub use records::Records;
pub use saved::{FORMAT_VERSION, Prepared, SavedCache, Snapshot, Writer};
pub use shared::SharedStore;
pub use sort::{Merge, Record, SortBuffer, Sorter, Spool};
pub use store::{Config, Store, StoreStats};
pub use sweep::Sweep;

/// Runs `work` once per item, each on a thread of its own, and returns the results in order.
pub fn in_parallel<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let mut items = items.into_iter();
    let Some(first) = items.next() else { return Vec::new() };
    std::thread::scope(|scope| {
        let others: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let mut results = vec![work(first)];
        results.extend(others.into_iter().map(|thread| thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p))));
        results
    })
}
