mod buffer;
mod ledger;

pub(crate) use buffer::{BLOCK_BYTES, Buffer, prefetch, release_idle_blocks};
pub use buffer::{return_freed_memory, tune_allocator};
pub use ledger::{Ledger, Reservation};
