//! The ordered store: a B+tree as the index cache, and slotted pages as the data cache.

mod change;
pub(crate) mod data;
mod directory;
pub(crate) mod index;
mod load;
mod reader;
mod shared;
mod store;
mod sweep;

pub use load::{Build, LoadBatch, Loader};
pub use shared::SharedStore;
pub use store::{Config, Store};
pub use sweep::Sweep;
