//! A saved version that is probed where the kernel's cache has it, so that it exists once in a machine's memory.
//!
//! A writer never touches the pages of a version that is being read, but something else might. A check of a mapped
//! page therefore holds only while the files' sizes and times stay as they were. Those are compared before and after
//! every batch. If they have changed, the batch is answered from checked copies instead, and the checks start over.

use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;

use super::index::Shape;
use super::reader::Reader;
use super::{SharedStore, Store};
use crate::Result;
use crate::bytes::Records;
use crate::memory::Reservation;

use crate::paging::mapped::{CheckedPages, MappedFile};
use crate::probe::{Found, Index, Probes, Scan, StoreStats};
use crate::threads::NoFork;

/// A file's length, and its ctime, which every write changes and nobody can set.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    len: u64,
    changed: Duration,
}

impl Stamp {
    /// A file's times may come from a clock that ticks no faster than this, so two writes within it can look like one.
    const TICK: Duration = Duration::from_millis(20);

    /// `None` if the file has been cut short.
    fn of(mapped: &MappedFile) -> Option<Self> {
        let file = mapped.file().as_real()?.metadata().ok().filter(|file| file.len() >= mapped.len() as u64)?;
        Some(Self { len: file.len(), changed: Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) })
    }

    fn is_settled(&self) -> bool {
        UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(self.changed) > Self::TICK)
    }
}

/// What has been checked since the files last changed.
struct View {
    stamps: [Stamp; 2],
    index: CheckedPages,
    data: CheckedPages,
}

pub struct MappedStore {
    shape: Shape,
    index: Arc<MappedFile>,
    data: Arc<MappedFile>,
    view: Mutex<Option<Arc<View>>>,
    /// The same version through small pools.
    copying: SharedStore,
    /// For the mapped files.
    memory: Mutex<Reservation>,
}

impl MappedStore {
    /// Each of the pools of the store that copies.
    pub(crate) const POOL_BYTES: usize = 1 << 20;

    pub(crate) fn new(copying: Store, [index, data]: [Arc<MappedFile>; 2], memory: Reservation) -> Self {
        let shape = copying.shape;
        Self {
            shape,
            index,
            data,
            view: Mutex::default(),
            copying: SharedStore::new(copying, 1),
            memory: memory.into(),
        }
    }

    fn stamps(&self) -> Option<[Stamp; 2]> {
        Some([Stamp::of(&self.index)?, Stamp::of(&self.data)?])
    }

    /// `None` while the files are being written.
    fn view(&self) -> Result<Option<Arc<View>>> {
        let Some(stamps) = self.stamps().filter(|stamps| stamps.iter().all(Stamp::is_settled)) else { return Ok(None) };
        let mut view = self.view.lock();
        if view.as_ref().is_none_or(|view| view.stamps != stamps) {
            *view = None;
            let (index, data) = (CheckedPages::none(&self.index)?, CheckedPages::none(&self.data)?);
            *view = Some(Arc::new(View { stamps, index, data }));
        }
        Ok(view.clone())
    }

    /// `None` if the files changed meanwhile, in which case nothing that `read` did can be believed.
    fn read<T>(&self, read: impl FnOnce(Reader<&CheckedPages>) -> Result<T>) -> Result<Option<T>> {
        let _no_fork = NoFork::enter();
        let Some(view) = self.view()? else { return Ok(None) };
        let reader = Reader { shape: &self.shape, index: &view.index, data: &view.data };
        // A page that changes after its check may break what the check had shown.
        let outcome = catch_unwind(AssertUnwindSafe(|| read(reader)));
        if self.stamps() != Some(view.stamps) {
            return Ok(None);
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).map(Some)
    }
}

impl Index for MappedStore {
    fn name(&self) -> &'static str {
        "mapped"
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn probe(&self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        // A directory would be quicker, but each process would have one of its own.
        let answered = self.read(|mut reader| reader.probe_all(probes, window, found))?;
        answered.map_or_else(|| self.copying.probe(probes, window, found), Ok)
    }

    fn scan(&self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        let mut advanced = scan.clone();
        if self.read(|mut reader| reader.scan(&mut advanced, rows, byte_limit))?.is_none() {
            return self.copying.scan(scan, rows, byte_limit);
        }
        *scan = advanced;
        Ok(())
    }

    fn first_keys(&self, count: usize) -> Result<Records> {
        self.read(|mut reader| reader.first_keys(count))?.map_or_else(|| self.copying.first_keys(count), Ok)
    }

    fn fits(&self) -> bool {
        true
    }

    fn release_spare_memory(&self) -> Result<()> {
        let mut memory = self.memory.lock();
        let spare_bytes = memory.bytes().saturating_sub(self.index.len() + self.data.len());
        drop(memory.split(spare_bytes));
        Ok(())
    }

    fn stats(&self) -> StoreStats {
        let copying = self.copying.stats();
        StoreStats {
            index: self.index.stats().plus(copying.index),
            data: self.data.stats().plus(copying.data),
            ..copying
        }
    }
}
