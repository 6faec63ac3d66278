//! A file of checked pages, and the pool that holds some of them in memory.

pub(crate) mod mapped;
mod page;
pub(crate) mod pager;
pub(crate) mod pool;
pub(crate) mod space;
pub(crate) mod table;

pub use page::PageSize;
pub(crate) use page::{PageId, RowId};
pub use pool::{Eviction, PoolStats};
