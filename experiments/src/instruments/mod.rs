//! Commands that look at a user's own job, outside any experiment.

pub mod trace;
pub mod watch;
