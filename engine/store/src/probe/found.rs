use crate::paging::RowId;

/// A stretch of a list: its start and length.
pub(crate) type Stretch = (u32, u32);

/// In place of a length: there was too much to keep.
pub(crate) const TOO_MUCH: u32 = u32::MAX;

/// The rows found for a batch of probes, in bounded memory.
///
/// A probe with too many rows, or whose rows no longer fit, is *deferred*: the caller streams them with a
/// [`Scan`](super::Scan).
pub struct Found {
    pub(crate) byte_limit: usize,
    /// By probe, its stretch of `ids` and `rows`.
    pub(crate) probes: Vec<Stretch>,
    pub(crate) ids: Vec<RowId>,
    /// By row, its stretch of `bytes`.
    pub(crate) rows: Vec<Stretch>,
    pub(crate) bytes: Vec<u8>,
}

impl Found {
    pub(crate) const MOST_ROWS_PER_PROBE: usize = 512;

    /// A shorter row counts as this long against the limit.
    pub const LEAST_ROW_BYTES: usize = 32;

    /// Keeps about `byte_limit` of rows, and as much again for their addresses.
    pub fn new(byte_limit: usize) -> Self {
        let byte_limit = byte_limit.min(1 << 30);
        Self { byte_limit, probes: Vec::new(), ids: Vec::new(), rows: Vec::new(), bytes: Vec::new() }
    }

    pub(crate) fn reset(&mut self, probes: usize) {
        self.probes.clear();
        self.probes.resize(probes, (0, 0));
        self.ids.clear();
        self.rows.clear();
        self.bytes.clear();
    }

    /// How many rows the next probe may have.
    pub(crate) fn room(&self) -> usize {
        let most_rows = self.probes.len() + self.byte_limit / Self::LEAST_ROW_BYTES;
        most_rows.saturating_sub(self.ids.len().max(self.rows.len())).clamp(1, Self::MOST_ROWS_PER_PROBE)
    }

    /// Keeps a row's bytes if they fit.
    #[inline]
    pub(crate) fn keep(&mut self, row: &[u8]) -> Stretch {
        if self.bytes.len() + row.len() > self.byte_limit {
            return (0, TOO_MUCH);
        }
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(row);
        (start, row.len() as u32)
    }

    /// A probe's rows in order, or `None` if it is deferred.
    #[inline]
    pub fn rows(&self, probe: usize) -> Option<impl ExactSizeIterator<Item = &[u8]> + Clone> {
        let (start, len) = self.probes[probe];
        let rows = self.rows.get(start as usize..start as usize + len as usize)?;
        let whole = rows.iter().all(|row| row.1 != TOO_MUCH);
        whole.then(|| rows.iter().map(|&(start, len)| &self.bytes[start as usize..][..len as usize]))
    }
}
