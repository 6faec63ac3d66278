//! Working on several threads.

mod parallel;

pub use parallel::in_parallel;
