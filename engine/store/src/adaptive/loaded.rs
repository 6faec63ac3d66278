use crate::Result;
use crate::btree::SharedStore;
use crate::bytes::Records;
use crate::hash::{HashedStore, PartitionedStore};
use crate::probe::{Found, Probes, Scan, Span, StoreStats};

/// A store of any kind, ready for probes from many threads. Only a tree knows spans of keys.
#[expect(clippy::large_enum_variant, reason = "there is one for each table, and it stays where it is")]
pub enum Loaded {
    Tree(SharedStore),
    Hashed(HashedStore),
    /// It has a way of its own to take probes. Those given here make it build a tree.
    Partitioned(PartitionedStore),
}

impl Loaded {
    /// See [`SharedStore::probe`].
    pub fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        match self {
            Self::Tree(tree) => tree.probe(probes, window, found)?,
            Self::Hashed(hashed) => hashed.probe(probes, found),
            Self::Partitioned(partitioned) => partitioned.tree()?.probe(probes, window, found)?,
        }
        Ok(())
    }

    /// See [`SharedStore::scan`].
    pub fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        match self {
            Self::Tree(tree) => tree.scan(scan, rows, byte_limit)?,
            Self::Hashed(hashed) => hashed.scan(scan, rows, byte_limit),
            Self::Partitioned(partitioned) => partitioned.tree()?.scan(scan, rows, byte_limit)?,
        }
        Ok(())
    }

    /// Whether a span has any row. It is meant for a few questions, not for a stream of them.
    pub fn has_any(&self, span: Span) -> Result<bool> {
        if let Self::Partitioned(partitioned) = self {
            return partitioned.contains(&span.low);
        }
        let mut rows = Records::default();
        self.scan(&mut Scan::new(span), &mut rows, 0).map(|()| !rows.is_empty())
    }

    /// Some of the least keys, at most `count` of them.
    pub fn first_keys(&self, count: usize) -> Result<Records> {
        match self {
            Self::Tree(tree) => tree.lock().first_keys(count),
            Self::Hashed(hashed) => Ok(hashed.first_keys(count)),
            Self::Partitioned(partitioned) => partitioned.first_keys(count),
        }
    }

    /// Whether there is room in memory for all of it.
    pub fn fits(&self) -> bool {
        match self {
            Self::Tree(tree) => tree.lock().fits(),
            Self::Hashed(_) => true,
            Self::Partitioned(_) => false,
        }
    }

    pub fn stats(&self) -> StoreStats {
        match self {
            Self::Tree(tree) => tree.lock().stats(),
            Self::Hashed(hashed) => hashed.stats(),
            Self::Partitioned(partitioned) => partitioned.stats(),
        }
    }
}
