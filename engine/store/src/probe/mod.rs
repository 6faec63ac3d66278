//! What is asked of an index, and what comes back.

mod answers;
mod found;
mod index;
mod pass;
mod probes;
mod span;
mod stats;

pub(crate) use answers::Answers;
pub use found::Found;
pub(crate) use found::TOO_MUCH;
pub use index::{Index, Passing};
pub(crate) use pass::PassMethod;
pub use pass::{Pass, PassSettings, Replay};
pub use probes::Probes;
pub use span::{Reach, Scan, Span};
pub use stats::StoreStats;
