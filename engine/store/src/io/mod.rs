//! Files, and queues of reads and writes on them.

mod disk;
mod file;
mod mmap;
mod pread;
mod simulated;
mod unnamed;
mod uring;
mod write_behind;

use std::sync::Arc;
use std::time::Instant;

pub use disk::{Disk, DiskConfig, IoStats, PageCache, PageListener};
pub(crate) use file::{ALIGNMENT, DiskFile};
pub use simulated::{Faults, SimulatedDisk};
pub use unnamed::{link_unnamed, unnamed_file};
pub use uring::{REGISTERED_BYTES, RingFeature};
pub(crate) use write_behind::WriteBehind;

use crate::memory::Buffer;
use crate::threads::generation;
use crate::{Error, Result};

crate::choices! {
    /// How cache and spill files are read and written.
    pub enum Backend -> IoPath {
        /// io_uring, or pread where that is forbidden
        Auto("auto") => uring::PATH,
        /// io_uring
        Uring("uring") => uring::PATH,
        /// Blocking calls, on one thread per request in flight
        Pread("pread") => pread::PATH,
        /// Page faults on a mapping, through the kernel's cache
        Mmap("mmap") => mmap::PATH,
    }
}

/// A kind of [`Driver`].
pub(crate) struct IoPath {
    /// For messages.
    name: &'static str,
    default_depth: usize,
    /// Whether its reads can bypass the kernel's cache.
    can_be_direct: bool,
    /// Why it cannot be used here, if it cannot.
    refusal: fn(&DiskConfig) -> Option<String>,
    open: Open,
}

type Open = fn(depth: usize, &[RingFeature]) -> std::io::Result<Box<dyn Driver>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// One read or write of `buffer[..len]`. It owns its buffer and file, so neither can go away under the kernel.
pub(crate) struct Transfer {
    pub file: Arc<DiskFile>,
    pub direction: Direction,
    pub offset: u64,
    pub buffer: Buffer,
    pub len: usize,
    /// The caller's own mark.
    pub tag: usize,
    pub started: Instant,
}

impl Transfer {
    pub fn new(file: &Arc<DiskFile>, direction: Direction, offset: u64, buffer: Buffer, len: usize) -> Self {
        assert!(len <= buffer.len());
        Self { file: file.clone(), direction, offset, buffer, len, tag: 0, started: Instant::now() }
    }

    pub fn tagged(self, tag: usize) -> Self {
        Self { tag, ..self }
    }

    /// Its bytes in the file.
    fn range(&self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset as usize + self.len
    }

    /// Does the transfer on this thread.
    fn perform(mut self) -> Completion {
        let outcome = match self.direction {
            Direction::Read => self.file.read_at(&mut self.buffer[..self.len], self.offset),
            Direction::Write => self.file.write_at(&self.buffer[..self.len], self.offset),
        };
        (self, outcome)
    }
}

type Completion = (Transfer, std::io::Result<()>);

/// A way of doing transfers. They complete whole or fail, in any order.
trait Driver: Send + Sync {
    fn submit(&mut self, transfer: Transfer);
    /// Starts what was submitted, without waiting.
    fn kick(&mut self) {}
    /// Waits for one transfer. At least one is in flight.
    fn reap(&mut self) -> Completion;
}

/// Transfers in flight, counted and timed. The driver is made on first use.
pub(crate) struct Queue {
    disk: Disk,
    driver: Option<Box<dyn Driver>>,
    in_flight: usize,
    has_ring_features: bool,
    /// That of the process which made the driver.
    generation: usize,
}

impl Queue {
    pub fn new(disk: &Disk) -> Self {
        Self { disk: disk.clone(), driver: None, in_flight: 0, has_ring_features: false, generation: generation() }
    }

    /// One with the disk's ring features. It is only for reads, and a thread must reap all that it submits.
    pub fn for_page_reads(disk: &Disk) -> Self {
        let mut queue = Self::new(disk);
        queue.has_ring_features = true;
        queue
    }

    /// A child of `fork` shares its parent's ring, and lacks its threads, so it must not even close the driver.
    fn forget_inherited_driver(&mut self) {
        if self.generation != generation() {
            std::mem::forget(self.driver.take());
            self.in_flight = 0;
            self.generation = generation();
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn is_full(&self) -> bool {
        self.in_flight >= self.disk.queue_depth()
    }

    /// The queue must not be full.
    pub fn submit(&mut self, transfer: Transfer) -> Result<()> {
        debug_assert!(!self.is_full());
        self.disk.check_cancelled()?;
        self.forget_inherited_driver();
        if transfer.direction == Direction::Write {
            transfer.file.reserve_space(transfer.offset + transfer.len as u64);
        }
        let driver = match &mut self.driver {
            Some(driver) => driver,
            None => self.driver.insert(self.disk.driver(self.has_ring_features)?),
        };
        driver.submit(transfer);
        self.in_flight += 1;
        Ok(())
    }

    pub fn kick(&mut self) {
        if let Some(driver) = &mut self.driver {
            driver.kick();
        }
    }

    /// Waits for one transfer, or returns `None` if none is in flight.
    pub fn reap(&mut self) -> Result<Option<Transfer>> {
        self.forget_inherited_driver();
        let Some(driver) = self.driver.as_mut().filter(|_| self.in_flight > 0) else { return Ok(None) };
        self.in_flight -= 1;
        let (transfer, outcome) = driver.reap();
        let path = transfer.file.path();
        match (outcome, transfer.direction) {
            (Ok(()), _) => {
                self.disk.count(&transfer);
                Ok(Some(transfer))
            }
            (Err(error), Direction::Read) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                Err(Error::damaged(path, "it ends too soon"))
            }
            (Err(error), Direction::Read) => Err(Error::io("read", path)(error)),
            (Err(error), Direction::Write) => Err(Error::io("write", path)(error)),
        }
    }

    /// Does one transfer on an idle queue.
    pub fn run(&mut self, transfer: Transfer) -> Result<Buffer> {
        self.discard();
        self.submit(transfer)?;
        Ok(self.reap()?.expect("one is in flight").buffer)
    }

    /// Waits out whatever an earlier error left in flight.
    pub fn discard(&mut self) {
        while !matches!(self.reap(), Ok(None)) {}
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.forget_inherited_driver();
    }
}
