use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{MappedRwLockWriteGuard, RwLock, RwLockWriteGuard};

use crate::Result;
use crate::btree::directory::Directory;
use crate::btree::reader::{Reader, fetch};
use crate::btree::{Store, directory};
use crate::bytes::Records;
use crate::paging::pager::{PageFile, Pager, Resident};
use crate::probe::{Found, Probes, Scan};

/// A store that many threads probe: all at once while it is wholly in memory, else one batch after another.
pub struct SharedStore {
    state: RwLock<(Store, Aids)>,
    threads: usize,
}

/// What speeds up the probing of a store for as long as it does not change.
#[derive(Default)]
struct Aids {
    probes: AtomicU64,
    directory: OnceLock<Option<Box<dyn Directory>>>,
    /// While the data pages are left to the kernel's cache, each thread copies them out with a pager of its own.
    idle_forks: Vec<Pager>,
}

impl Aids {
    /// Made once the probes have cost about as much as making it does.
    fn directory(&self, store: &Store, probes: usize, threads: usize) -> Option<&dyn Directory> {
        let is_due = self.probes.fetch_add(probes as u64, Relaxed) + probes as u64 > store.shape.entries / 16;
        is_due.then(|| self.directory.get_or_init(|| directory::of(store, threads)).as_deref())?
    }
}

impl Store {
    fn resident(&self) -> Option<Reader<'_, Resident<'_>>> {
        let reader =
            || Reader { shape: &self.shape, index: Resident::new(&self.index), data: Resident::new(&self.data) };
        (self.index.is_resident() && self.data.is_resident()).then(reader)
    }

    /// Whether the memory that the data pool does without covers a fork for every thread.
    fn has_room_for_forks(&self, threads: usize) -> bool {
        let fork_bytes = PageFile::READ_MEMORY_BYTES + self.data.ids() * Pager::PAGE_OVERHEAD_BYTES;
        let unused_pages = self.data.live_pages().saturating_sub(self.data.capacity());
        self.is_held_back && unused_pages * self.config.page_size.bytes() > 2 * threads * fork_bytes
    }

    /// Once random reads have fetched a good part of a store that fits, it gets its whole pools, and reading the rest
    /// in order is the cheaper way.
    fn settle_in(&mut self, may_read_ahead: bool, threads: usize) -> Result<()> {
        if !self.fits() || self.data.stats().misses as usize * 2 <= self.data.live_pages() {
            return Ok(());
        }
        self.balance()?;
        if may_read_ahead { self.read_all(threads) } else { Ok(()) }
    }
}

impl SharedStore {
    /// `threads` is how many will probe it.
    pub fn new(store: Store, threads: usize) -> Self {
        Self { state: RwLock::new((store, Aids::default())), threads }
    }

    /// The store, for one thread alone.
    pub fn lock(&self) -> MappedRwLockWriteGuard<'_, Store> {
        RwLockWriteGuard::map(self.state.write(), |(store, aids)| {
            *aids = Aids::default();
            store
        })
    }

    /// Answers the probes `window` at a time. A window of one is the classic row-by-row lookup.
    pub fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        const LEAST_FORKED_PROBES: usize = 256;
        found.reset(probes.len());
        let mut windows = (0..probes.len()).step_by(window).map(|at| at..probes.len().min(at.saturating_add(window)));
        if let (store, aids) = &*self.state.read()
            && let Some(mut reader) = store.resident()
        {
            if window > 1
                // The directory searches intervals from the end, which is the long way to the first of many.
                && (probes.reaches.is_empty() || probes.reverse || probes.limit == usize::MAX)
                && let Some(directory) = aids.directory(store, probes.len(), self.threads)
            {
                windows.for_each(|window| directory.probe(&store.data, probes, window, found));
                return Ok(());
            }
            return windows.try_for_each(|window| reader.probe(probes, window, found));
        }
        let mut locked = self.state.write();
        if (LEAST_FORKED_PROBES..=window).contains(&probes.len()) && locked.0.has_room_for_forks(self.threads) {
            locked.0.reader().locate(probes, 0..probes.len(), found)?;
            let mut data = locked.1.idle_forks.pop().unwrap_or_else(|| locked.0.data.fork());
            RwLockWriteGuard::unlocked(&mut locked, || fetch(&mut &mut data, found))?;
            locked.0.data.take_counts(&mut data);
            locked.1.idle_forks.push(data);
        } else {
            windows.try_for_each(|window| locked.0.reader().probe(probes, window, found))?;
        }
        let (store, aids) = &mut *locked;
        store.settle_in(window > 1, self.threads)?;
        aids.idle_forks.retain(|_| store.has_room_for_forks(self.threads));
        Ok(())
    }

    /// Replaces `rows` with the scan's next rows, about `byte_limit` of them. There are none once it has ended.
    pub fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        if let Some(mut reader) = self.state.read().0.resident() {
            return reader.scan(scan, rows, byte_limit);
        }
        self.state.write().0.reader().scan(scan, rows, byte_limit)
    }
}
