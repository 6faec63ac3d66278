use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::{Backend, Direction, DiskFile, Driver, RingFeature, SimulatedDisk, Transfer, unnamed_file};
use crate::threads::Cancel;
use crate::{Error, Result};

crate::choices! {
    /// Whether files go through the kernel's cache.
    pub enum PageCache {
        /// The kernel's cache for a saved cache that fits in free memory, else O_DIRECT where it works
        Auto("auto"),
        /// The kernel's cache
        Use("use"),
        /// O_DIRECT
        Bypass("bypass"),
    }
}

/// Is told the number of each page that a pool is asked for, in the order in which its policy hears of them.
#[derive(Clone)]
pub struct PageListener(pub Arc<dyn Fn(u32) + Send + Sync>);

impl PageListener {
    pub(crate) fn tell(&self, page: u32) {
        self.0(page);
    }
}

impl std::fmt::Debug for PageListener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PageListener")
    }
}

#[derive(Clone)]
pub struct DiskConfig {
    /// Where cache and spill files go. It is created, private to the user, when first needed.
    pub dir: PathBuf,
    pub backend: Backend,
    pub queue_depth: Option<usize>,
    pub ring_features: Vec<RingFeature>,
    /// For the data pools of the stores on this disk.
    pub page_listener: Option<PageListener>,
    pub page_cache: PageCache,
    /// How much the kernel's cache can hold, for [`PageCache::Auto`].
    pub free_memory_bytes: u64,
    /// Fails all work on the stores of this disk, until [`Disk::ignore_cancel`].
    pub cancel: Cancel,
    /// Stands in for the real disk, in tests of faults.
    pub simulated: Option<SimulatedDisk>,
}

impl DiskConfig {
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            backend: Backend::Auto,
            queue_depth: None,
            ring_features: Vec::new(),
            page_listener: None,
            page_cache: PageCache::Auto,
            free_memory_bytes: 0,
            cancel: Cancel::default(),
            simulated: None,
        }
    }
}

/// Completed transfers on cache and spill files.
#[derive(Clone, Debug)]
pub struct IoStats {
    pub reads: u64,
    pub writes: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// How many of the files opened have O_DIRECT, and how many do not.
    pub direct_files: u64,
    pub buffered_files: u64,
    /// From submission until the caller took the result.
    pub read_latency_ns: Histogram<u64>,
}

/// The folder for cache and spill files, and the way to reach it.
#[derive(Clone)]
pub struct Disk(Arc<Shared>);

struct Shared {
    config: DiskConfig,
    /// Why the I/O path cannot be used, once somebody has asked.
    refusal: OnceLock<Option<String>>,
    heeds_cancel: AtomicBool,
    stats: Mutex<IoStats>,
}

impl Disk {
    pub const MAX_QUEUE_DEPTH: usize = 1024;

    /// Fails at once if an explicit setting cannot be had.
    pub fn open(config: DiskConfig) -> Result<Self> {
        let stats = IoStats {
            reads: 0,
            writes: 0,
            read_bytes: 0,
            write_bytes: 0,
            direct_files: 0,
            buffered_files: 0,
            read_latency_ns: Histogram::new(2).expect("two digits are allowed"),
        };
        let disk = Self(Arc::new(Shared {
            config,
            refusal: OnceLock::new(),
            heeds_cancel: true.into(),
            stats: Mutex::new(stats),
        }));
        if disk.0.config.backend != Backend::Auto
            && let Some(reason) = disk.refusal()
        {
            return Err(Error::NoIoPath { path: disk.0.config.backend.implementation().name, reason: reason.into() });
        }
        if disk.0.config.page_cache == PageCache::Bypass && (disk.dir().exists() || disk.create_dir().is_ok()) {
            // A folder that cannot be written may still hold caches to read, which are checked as they open.
            if let Err(error @ Error::NoDirectIo { .. }) = disk.temporary_file() {
                return Err(error);
            }
        }
        Ok(disk)
    }

    pub fn dir(&self) -> &Path {
        &self.0.config.dir
    }

    /// Why the I/O path that was wanted is not used.
    pub fn refusal(&self) -> Option<&str> {
        self.0.refusal.get_or_init(|| (self.0.config.backend.implementation().refusal)(&self.0.config)).as_deref()
    }

    /// The back end obtained.
    pub fn backend(&self) -> Backend {
        match self.0.config.backend {
            Backend::Auto if self.refusal().is_some() => Backend::Pread,
            Backend::Auto => Backend::Uring,
            named => named,
        }
    }

    pub fn queue_depth(&self) -> usize {
        let default = || self.backend().implementation().default_depth;
        self.0.config.queue_depth.unwrap_or_else(default).clamp(1, Self::MAX_QUEUE_DEPTH)
    }

    pub(crate) fn page_listener(&self) -> Option<&PageListener> {
        self.0.config.page_listener.as_ref()
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.0.heeds_cancel.load(Relaxed) { self.0.config.cancel.check() } else { Ok(()) }
    }

    /// For work that must be finished once begun, and for stores that outlive the work that made them.
    pub fn ignore_cancel(&self) {
        self.0.heeds_cancel.store(false, Relaxed);
    }

    pub fn stats(&self) -> IoStats {
        self.0.stats.lock().clone()
    }

    pub fn create_dir(&self) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(self.dir());
        created.map_err(Error::io("create the cache folder", self.dir()))
    }

    pub(crate) fn simulated(&self) -> Option<&SimulatedDisk> {
        self.0.config.simulated.as_ref()
    }

    /// A file with no name, which vanishes with the process.
    pub(crate) fn temporary_file(&self) -> Result<Arc<DiskFile>> {
        if let Some(simulated) = self.simulated() {
            return Ok(Arc::new(DiskFile::simulated(simulated.file(None), self.dir().to_owned())));
        }
        self.create_dir()?;
        let file = unnamed_file(self.dir(), 0o600)
            .and_then(|file| file.map_or_else(|| tempfile::tempfile_in(self.dir()), Ok))
            .map_err(Error::io("create a temporary file in", self.dir()))?;
        self.adopt(file, self.dir().to_owned(), None)
    }

    /// Wraps an open file, with O_DIRECT or not as the settings say. `saved_bytes` is the size of a saved cache.
    pub(crate) fn adopt(&self, file: std::fs::File, path: PathBuf, saved_bytes: Option<u64>) -> Result<Arc<DiskFile>> {
        let config = &self.0.config;
        let wants_direct = match config.page_cache {
            PageCache::Auto => saved_bytes.is_none_or(|bytes| bytes > config.free_memory_bytes),
            setting => setting == PageCache::Bypass,
        };
        let mut file = DiskFile::real(file, path);
        file.closes_in_background = saved_bytes.is_none() && self.backend() == Backend::Uring;
        let direct = wants_direct && config.backend.implementation().can_be_direct && file.bypass_page_cache();
        if config.page_cache == PageCache::Bypass && !direct {
            return Err(Error::NoDirectIo { folder: self.dir().into() });
        }
        let mut stats = self.0.stats.lock();
        stats.direct_files += u64::from(direct);
        stats.buffered_files += u64::from(!direct);
        Ok(Arc::new(file))
    }

    pub(super) fn driver(&self, has_ring_features: bool) -> Result<Box<dyn Driver>> {
        if let Some(simulated) = self.simulated() {
            return Ok(Box::new(simulated.driver()));
        }
        let features = if has_ring_features { &self.0.config.ring_features[..] } else { &[] };
        let open = |backend: Backend| (backend.implementation().open)(self.queue_depth(), features);
        let opened = match open(self.backend()) {
            // Out of descriptors or locked memory; pread needs neither.
            Err(_) if self.0.config.backend == Backend::Auto => open(Backend::Pread),
            outcome => outcome,
        };
        opened.map_err(Error::io("set up a queue for", self.dir()))
    }

    pub(super) fn count(&self, transfer: &Transfer) {
        let mut stats = self.0.stats.lock();
        if transfer.direction == Direction::Read {
            stats.reads += 1;
            stats.read_bytes += transfer.len as u64;
            // The histogram resizes itself, so no value is out of range.
            let _ = stats.read_latency_ns.record(transfer.started.elapsed().as_nanos() as u64);
        } else {
            stats.writes += 1;
            stats.write_bytes += transfer.len as u64;
        }
    }
}
