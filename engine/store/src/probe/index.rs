use std::sync::Arc;

use super::{Found, Pass, PassSettings, Probes, Scan, Span, StoreStats};
use crate::Result;
use crate::bytes::Records;

/// Whether an index can answer all its probes in one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passing {
    Impossible,
    /// By reading each of its pages once.
    Possible,
    /// Probing a batch at a time would first make it build a tree.
    Needed,
}

/// A table's rows by key, ready for probes from any number of threads.
pub trait Index: Send + Sync {
    /// What the stats call this kind of index.
    fn name(&self) -> &'static str;

    /// Whether it knows spans of keys. Otherwise a span stands for the one key at which it starts.
    fn is_ordered(&self) -> bool;

    /// Answers the probes `window` at a time. A window of one is the classic row-by-row lookup.
    fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()>;

    /// Replaces `rows` with the scan's next rows, about `byte_limit` of them. There are none once it has ended.
    fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()>;

    /// Whether a span has any row. It is meant for a few questions, not for a stream of them.
    fn has_any(&self, span: Span) -> Result<bool> {
        let mut rows = Records::default();
        self.scan(&mut Scan::new(span), &mut rows, 0)?;
        Ok(!rows.is_empty())
    }

    /// Some of the least keys, at most `count` of them.
    fn first_keys(&self, count: usize) -> Result<Records>;

    /// Whether there is room in memory for all of it.
    fn fits(&self) -> bool;

    /// Gives back the part of its budget that it will never use.
    fn release_spare_memory(&self) -> Result<()> {
        Ok(())
    }

    fn stats(&self) -> StoreStats;

    fn passing(&self) -> Passing {
        Passing::Impossible
    }

    /// `None` if that is [`Passing::Impossible`].
    fn start_pass(self: Arc<Self>, _settings: &PassSettings) -> Result<Option<Pass>> {
        Ok(None)
    }
}
