//! A store that many threads probe at once.

use std::sync::Arc;

use parking_lot::{Condvar, MappedRwLockWriteGuard, Mutex, RwLock, RwLockWriteGuard};

use super::Store;
use super::directory::{LazyDirectory, Tree};
use super::reader::Reader;
use super::sweep::Sweep;
use crate::Result;
use crate::bytes::Records;

use crate::paging::pager::{Overlapping, PageFile, ReadHandle, Resident, Side};
use crate::probe::{Answers, Found, Index, Pass, PassMethod, PassSettings, Passing, Probes, Scan, StoreStats};
use crate::sort::{SortBuffer, Spool};
use crate::threads::NoFork;

/// While the store is wholly in memory, threads only read it. Otherwise they share its pools, and each waits for its
/// own reads outside the lock.
pub struct SharedStore {
    state: RwLock<State>,
    handles: Mutex<Handles>,
    handle_returned: Condvar,
    threads: usize,
}

struct State {
    store: Store,
    directory: LazyDirectory,
    /// Whether every changed page has been written, so that none will move.
    is_flushed: bool,
}

/// What one thread reads the store's two files with.
struct Handle {
    index: ReadHandle,
    data: ReadHandle,
}

/// A handle that goes back to its store however its reads end.
struct Lent<'a> {
    owner: &'a SharedStore,
    handle: Option<Handle>,
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        let mut handles = self.owner.handles.lock();
        // After a panic it may still have reads in flight.
        match self.handle.take().filter(|_| !std::thread::panicking()) {
            Some(handle) => handles.idle.push(handle),
            None => handles.made -= 1,
        }
        self.owner.handle_returned.notify_one();
    }
}

#[derive(Default)]
struct Handles {
    idle: Vec<Handle>,
    made: usize,
}

impl Store {
    fn resident(&self) -> Option<Reader<'_, Resident<'_>>> {
        let reader =
            || Reader { shape: &self.shape, index: Resident::new(&self.index), data: Resident::new(&self.data) };
        (self.index.is_resident() && self.data.is_resident() && !self.is_traced()).then(reader)
    }

    /// A trace needs every reference, so the ways round the pools' policies are not taken.
    fn is_traced(&self) -> bool {
        self.disk.page_listener().is_some()
    }

    /// Once random reads have fetched half of a store that fits, reading the rest in order is the cheaper way.
    fn should_read_all(&self) -> bool {
        self.fits() && !self.is_traced() && self.data.stats().misses as usize * 2 > self.data.live_pages()
    }
}

impl SharedStore {
    const HANDLE_BYTES: usize = 2 * PageFile::READ_MEMORY_BYTES;
    /// Handles beyond the first take no more than one part in so many of the budget.
    const HANDLES_SHARE: usize = 6;
    /// Making the directory costs about as much as a probe for one row in so many does.
    const ROWS_PER_PROBE_FOR_DIRECTORY: u64 = 16;

    /// `threads` is how many will probe it.
    pub fn new(store: Store, threads: usize) -> Self {
        let state = State { store, directory: LazyDirectory::default(), is_flushed: false };
        Self { state: state.into(), handles: Mutex::default(), handle_returned: Condvar::new(), threads }
    }

    /// The store, for one thread alone. Its rows must not change while other threads probe it.
    pub fn lock(&self) -> MappedRwLockWriteGuard<'_, Store> {
        RwLockWriteGuard::map(self.state.write(), |state| {
            state.directory = LazyDirectory::default();
            state.is_flushed = false;
            &mut state.store
        })
    }

    fn most_handles(memory_bytes: usize, threads: usize) -> usize {
        threads.min(1 + memory_bytes / Self::HANDLES_SHARE / Self::HANDLE_BYTES).max(1)
    }

    /// What so many threads' own reads take from the pools. The first has the store's own allowance for reading.
    pub fn readers_bytes(memory_bytes: usize, threads: usize) -> usize {
        (Self::most_handles(memory_bytes, threads) - 1) * Self::HANDLE_BYTES
    }

    /// An idle handle, or a new one if the budget allows, or else the next that another thread is done with.
    fn take_handle(&self) -> Result<Handle> {
        let mut handles = self.handles.lock();
        loop {
            let mut state = self.state.write();
            let State { store, is_flushed, .. } = &mut *state;
            let most = Self::most_handles(store.memory_bytes(), self.threads);
            if handles.idle.is_empty() && handles.made < most {
                // For all at once, so that the pools' size does not depend on whether threads happen to overlap.
                store.set_aside_for_readers(Self::readers_bytes(store.memory_bytes(), self.threads))?;
                handles.idle.push(Handle { index: store.index.read_handle(), data: store.data.read_handle() });
                handles.made += 1;
            }
            if !*is_flushed {
                *is_flushed = store.settle_for_readers()?;
            }
            drop(state);
            match handles.idle.pop() {
                Some(handle) => return Ok(handle),
                None => self.handle_returned.wait(&mut handles),
            }
        }
    }

    fn read_overlapping<T>(&self, read: impl FnOnce(Reader<Overlapping<State>>) -> Result<T>) -> Result<T> {
        let mut lent = Lent { owner: self, handle: Some(self.take_handle()?) };
        let handle = lent.handle.as_mut().expect("it was just lent");
        let shape = self.state.read().store.shape;
        let index = Side::<State> { get: |state| &state.store.index, get_mut: |state| &mut state.store.index };
        let data = Side::<State> { get: |state| &state.store.data, get_mut: |state| &mut state.store.data };
        read(Reader {
            shape: &shape,
            index: Overlapping::new(&self.state, index, &mut handle.index),
            data: Overlapping::new(&self.state, data, &mut handle.data),
        })
    }
}

impl Index for SharedStore {
    fn name(&self) -> &'static str {
        "tree"
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        let _no_fork = NoFork::enter();
        if let State { store, directory, .. } = &*self.state.read()
            && let Some(mut reader) = store.resident()
        {
            let data = store.data.pool();
            let tree = Tree { shape: &store.shape, index: store.index.pool(), data };
            let due_after = store.shape.entries / Self::ROWS_PER_PROBE_FOR_DIRECTORY;
            let make = || tree.directory(store.spare_bytes(), self.threads);
            let Some(directory) = directory.get(probes, window, due_after, make) else {
                return reader.probe_all(probes, window, found);
            };
            found.reset(probes.len());
            directory.probe(data, probes, 0..probes.len(), found);
            store.data.count_resident_hits(found.rows.len());
            return Ok(());
        }
        self.read_overlapping(|mut reader| reader.probe_all(probes, window, found))?;
        if window > 1 && self.state.read().store.should_read_all() {
            self.state.write().store.read_all(self.threads)?;
        }
        Ok(())
    }

    fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        let _no_fork = NoFork::enter();
        if let Some(mut reader) = self.state.read().store.resident() {
            return reader.scan(scan, rows, byte_limit);
        }
        self.read_overlapping(|mut reader| reader.scan(scan, rows, byte_limit))
    }

    fn first_keys(&self, count: usize) -> Result<Records> {
        let _no_fork = NoFork::enter();
        if let Some(mut reader) = self.state.read().store.resident() {
            return reader.first_keys(count);
        }
        self.read_overlapping(|mut reader| reader.first_keys(count))
    }

    fn fits(&self) -> bool {
        let _no_fork = NoFork::enter();
        self.state.read().store.fits()
    }

    /// It keeps room for a directory, and for each thread's reads. A store that is partly on disk is flushed, so that a
    /// child of `fork` never writes to the file that it shares with its parent.
    fn release_spare_memory(&self) -> Result<()> {
        let mut state = self.state.write();
        let store = &mut state.store;
        let kept_bytes = LazyDirectory::most_bytes(&store.shape) + self.threads * Self::HANDLE_BYTES;
        let spare_bytes = store.spare_bytes().saturating_sub(kept_bytes + store.memory_bytes() / 64);
        drop(store.give_up(spare_bytes)?);
        if store.resident().is_none() {
            store.index.flush()?;
            store.data.flush()?;
            state.is_flushed = true;
        }
        Ok(())
    }

    fn stats(&self) -> StoreStats {
        let _no_fork = NoFork::enter();
        self.state.read().store.stats()
    }

    fn passing(&self) -> Passing {
        let _no_fork = NoFork::enter();
        let has_room = self.state.read().store.memory_bytes() >= 2 * Store::LEAST_BYTES;
        if has_room { Passing::Possible } else { Passing::Impossible }
    }

    fn start_pass(self: Arc<Self>, settings: &PassSettings) -> Result<Option<Pass>> {
        // Handles that nobody is using give their buffers back.
        let mut handles = self.handles.lock();
        handles.made -= std::mem::take(&mut handles.idle).len();
        self.lock().set_aside_for_readers(handles.made.saturating_sub(1) * Self::HANDLE_BYTES)?;
        drop(handles);
        let mut store = self.lock();
        // The batches that are set aside get a sixteenth of this pass's share, and other passes keep theirs.
        let share = store.memory_bytes() / settings.users;
        let kept_bytes = store.memory_bytes() - share + share / 16 + 2 * Spool::OVERHEAD_BYTES;
        let sweep = Sweep::new(&mut store, &settings.kind, settings.threads, kept_bytes)?;
        let batches = Spool::new(&store.disk, share / 16);
        drop(store);
        Ok(Some(Pass::new(Sweeping { store: self, sweep, idle_buffers: Mutex::default() }, batches)))
    }
}

struct Sweeping {
    store: Arc<SharedStore>,
    sweep: Sweep,
    idle_buffers: Mutex<Vec<SortBuffer>>,
}

impl PassMethod for Sweeping {
    fn take(&self, number: u64, probes: &Probes) -> Result<()> {
        let mut buffer = self.idle_buffers.lock().pop().unwrap_or_default();
        self.sweep.push(&mut buffer, number, probes)?;
        self.idle_buffers.lock().push(buffer);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Answers> {
        self.sweep.finish(&mut self.store.lock(), self.idle_buffers.into_inner())
    }
}
