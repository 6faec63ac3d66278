use parking_lot::{RwLock, RwLockWriteGuard};

use crate::pager::Resident;
use crate::reader::Reader;
use crate::{Found, Probes, Records, Result, Scan, Store};

/// A store that many threads probe: all at once while it is wholly in memory, else one batch after another.
pub struct SharedStore(RwLock<Store>);

impl Store {
    fn resident(&self) -> Option<Reader<'_, Resident<'_>>> {
        let reader =
            || Reader { shape: &self.shape, index: Resident::new(&self.index), data: Resident::new(&self.data) };
        (self.index.is_resident() && self.data.is_resident()).then(reader)
    }

    /// Once random reads have fetched a good part of a store that fits, it gets its whole pools, and reading the rest
    /// in order is the cheaper way.
    fn settle_in(&mut self, may_read_ahead: bool) -> Result<()> {
        if !self.fits() || self.data.stats().misses as usize * 2 <= self.data.live_pages() {
            return Ok(());
        }
        self.balance()?;
        if may_read_ahead {
            self.index.read_all()?;
            self.data.read_all()?;
        }
        Ok(())
    }
}

impl SharedStore {
    pub fn new(store: Store) -> Self {
        Self(RwLock::new(store))
    }

    /// The store, for one thread alone.
    pub fn lock(&self) -> RwLockWriteGuard<'_, Store> {
        self.0.write()
    }

    /// Answers the probes `window` at a time. A window of one is the classic row-by-row lookup.
    pub fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        found.reset(probes.len());
        let mut windows = (0..probes.len()).step_by(window).map(|at| at..probes.len().min(at.saturating_add(window)));
        if let Some(mut reader) = self.0.read().resident() {
            return windows.try_for_each(|window| reader.probe(probes, window, found));
        }
        let mut store = self.lock();
        windows.try_for_each(|window| store.reader().probe(probes, window, found))?;
        store.settle_in(window > 1)
    }

    /// Replaces `rows` with the scan's next rows, about `byte_limit` of them. There are none once it has ended.
    pub fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        if let Some(mut reader) = self.0.read().resident() {
            return reader.scan(scan, rows, byte_limit);
        }
        self.lock().reader().scan(scan, rows, byte_limit)
    }
}
