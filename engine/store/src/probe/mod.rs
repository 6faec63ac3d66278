//! What is asked of an index, and what comes back.

mod answers;
mod found;
mod probes;
mod span;
mod stats;

pub use answers::Answers;
pub use found::Found;
pub(crate) use found::TOO_MUCH;
pub use probes::Probes;
pub use span::{Reach, Scan, Span};
pub use stats::StoreStats;
