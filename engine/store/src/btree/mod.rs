//! The ordered store: a B+tree as the index cache, and slotted pages as the data cache.

mod change;
pub(crate) mod data;
mod directory;
pub(crate) mod index;
mod load;
mod mapped;
mod reader;
mod shared;
mod store;
mod sweep;

pub use change::Verdict;
pub use load::{Build, LoadBatch, Loader};
pub(crate) use mapped::MappedStore;
pub use shared::SharedStore;
pub use store::{Config, Store};
