//! Blocks of memory, mapped files, and the ledger that keeps them under a limit.

mod buffer;
mod ledger;
mod mapping;

pub(crate) use buffer::{BLOCK_BYTES, Buffer, idle_block_bytes, prefetch, register_fork_handlers, release_idle_blocks};
pub use buffer::{fit_allocator, return_freed_memory, tune_allocator};
pub use ledger::{Ledger, Reservation};
pub(crate) use mapping::Mapping;
