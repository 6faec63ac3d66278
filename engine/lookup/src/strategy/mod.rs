//! Every choice of how a lookup is done: which store, how it is probed, when to spill, and when to ask the database.
//!
//! These are functions of facts, with no state. A run calls them with what it knows so far, and reports their reasons
//! in its stats. An adviser calls them with estimates.

pub mod cost;
mod database;
mod probing;
mod store;

pub use database::{Asking, TargetUse, asks_database, asks_target};
pub use probing::{Probing, builders, may_spill, probe_decision, reads_all_first, spills};
pub use store::{
    Loading, Outcome, TableUse, cache_bytes, limit_bytes, loading, maps, moves_to_front, pool_pages, repacks,
    store_config,
};

pub use crate::budget::{Workers, shares};
use crate::stats::Decision;

/// A choice, and why it was made.
#[derive(Clone, Debug)]
pub struct Chosen<T> {
    pub choice: T,
    pub reason: String,
}

impl<T> Chosen<T> {
    fn new(choice: T, reason: impl Into<String>) -> Self {
        Self { choice, reason: reason.into() }
    }

    pub(crate) fn reported(&self, subject: &str, choice: &str) -> Decision {
        Decision { subject: subject.into(), choice: choice.into(), reason: self.reason.clone() }
    }
}
