//! The storage layer of Lookaside: a multi-map from byte keys to byte rows, under a memory limit.
//!
//! A [`btree::Store`] is an *index cache* (a B+tree) and a *data cache* (slotted pages), each a paged file with a pool.
//! An [`adaptive::AdaptiveLoader`] takes rows in any order, and makes the cheapest [`probe::Index`] that can answer what
//! will be asked: a hash index, partitions on the disk, or such a tree. A [`commit::SavedCache`] gives a tree named
//! files, snapshots and a crash-safe commit.
//!
//! ```
//! use lookaside_store::btree::{Config, Store};
//! use lookaside_store::io::{Disk, DiskConfig};
//! use lookaside_store::memory::Ledger;
//! use lookaside_store::probe::{Found, Probes};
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

pub mod adaptive;
pub mod btree;
pub mod bytes;
pub mod choice;
pub mod commit;
mod error;
#[cfg(test)]
mod fuzz;
mod hash;
pub mod io;
pub mod memory;
pub mod paging;
pub mod probe;
pub mod sort;
pub mod threads;

pub use error::{Error, Result};
