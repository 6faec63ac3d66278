//! Working on several threads: starting them, stopping them, and surviving a fork.

mod cancel;
mod fork;
mod parallel;

pub use cancel::Cancel;
pub use fork::{NoFork, generation};
pub use parallel::in_parallel;
