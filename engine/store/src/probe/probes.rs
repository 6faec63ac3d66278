use crate::bytes::Records;
use crate::probe::{Reach, Span};

/// A batch of questions for a store: exact keys, or spans of keys.
#[derive(Clone, Debug)]
pub struct Probes {
    /// Each probe's key, or the least key of its span.
    pub keys: Records,
    /// Where each span ends, exclusive, with an empty key for no end. No records at all for exact keys.
    pub ends: Records,
    /// The least reach that each probe accepts. Empty if any will do.
    pub reaches: Vec<Reach>,
    /// Whether rows come from the greatest key down.
    pub reverse: bool,
    /// The most rows that one probe wants.
    pub limit: usize,
}

impl Default for Probes {
    fn default() -> Self {
        Self::exact(Records::default())
    }
}

impl Probes {
    /// Asks for every row of each key.
    pub fn exact(keys: Records) -> Self {
        Self { keys, ends: Records::default(), reaches: Vec::new(), reverse: false, limit: usize::MAX }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.ends.clear();
        self.reaches.clear();
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub(crate) fn reach(&self, probe: usize) -> Reach {
        self.reaches.get(probe).copied().unwrap_or(0)
    }

    pub fn span(&self, probe: usize) -> Span {
        let low = self.keys.get(probe).to_vec();
        let high = if self.is_exact() { [&low[..], &[0]].concat() } else { self.ends.get(probe).to_vec() };
        Span { low, high, reach: self.reach(probe), reverse: self.reverse }
    }
}
