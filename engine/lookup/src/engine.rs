//! One memory limit for any number of jobs and prepared lookups.

use crate::observer::Observer;
use std::cell::Cell;
use std::sync::Arc;

use bytesize::ByteSize;
use lookaside_store::memory::{Ledger, Reservation, fit_allocator, return_freed_memory};
use lookaside_store::threads::{NoFork, generation};
use parking_lot::Mutex;

use crate::Result;
use crate::budget::{Budget, CANCEL_PAUSE, Limit};
use crate::error::failed;
use crate::options::{Size, Tuning};

/// A memory limit that jobs and prepared lookups share. Its clones are the same engine.
///
/// Each job, and each build of a prepared lookup, gets half of the memory that is free as it starts. A prepared lookup
/// then gives back what it does not need. Work that would get less than a quarter of the limit waits while other
/// work runs, unless it was started by a job's consumer.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    tuning: Tuning,
    share: Share,
}

#[derive(Clone, Copy, PartialEq)]
enum Share {
    All,
    Half,
    Bytes(usize),
}

struct Shared {
    limit: Limit,
    ledger: Ledger,
    running: Mutex<Running>,
}

/// The work that will give memory back by itself.
#[derive(Default)]
struct Running {
    count: usize,
    /// A child of `fork` has none of its parent's.
    generation: usize,
}

thread_local!(static IS_CONSUMING: Cell<bool> = const { Cell::new(false) });

/// Runs a job's consumer. Work that it starts must not wait, since that job cannot end before it does.
pub(crate) fn consuming<T>(consume: impl FnOnce() -> T) -> T {
    let before = IS_CONSUMING.replace(true);
    let outcome = consume();
    IS_CONSUMING.set(before);
    outcome
}

/// Counts as running until it is dropped.
pub(crate) struct Work {
    engine: Engine,
    generation: usize,
}

impl Engine {
    /// The least that any work can do with.
    const LEAST_SHARE_BYTES: usize = Limit::LEAST_BYTES - Limit::PROGRAM_BYTES;

    /// `tuning.memory` is the limit. Its other settings go for the lookups that are prepared here, and its cache folder
    /// also for jobs that name none.
    pub fn new(tuning: &Tuning) -> Result<Self> {
        let limit = Limit::of(tuning)?;
        let shared =
            Shared { limit, ledger: Ledger::new(limit.bytes - Limit::PROGRAM_BYTES), running: Mutex::default() };
        Ok(Self { shared: shared.into(), tuning: tuning.clone(), share: Share::Half })
    }

    /// One that has a single piece of work to do, and gives it all the memory.
    pub(crate) fn sole(tuning: &Tuning) -> Result<Self> {
        Ok(Self { share: Share::All, ..Self::new(tuning)? })
    }

    /// The same engine, on which each piece of work gets this much of the limit in place of half of what is free.
    pub fn with_share(&self, share: Size) -> Self {
        Self { share: Share::Bytes(share.0), ..self.clone() }
    }

    /// The part of the limit that no job or prepared lookup has now.
    pub fn free_bytes(&self) -> usize {
        self.shared.ledger.left()
    }

    /// The engine and the settings for a job. On a shared engine, the job's own `memory` is its share.
    pub(crate) fn for_job(&self, tuning: &Tuning) -> Self {
        let mut tuning = tuning.clone();
        if tuning.cache_dir.is_none() && tuning.cache_disk.is_none() {
            tuning.cache_dir.clone_from(&self.tuning.cache_dir);
            tuning.cache_disk.clone_from(&self.tuning.cache_disk);
        }
        let share =
            tuning.memory.0.filter(|_| self.share != Share::All).map_or(self.share, |size| Share::Bytes(size.0));
        Self { shared: self.shared.clone(), tuning, share }
    }

    /// Takes a share of the memory, and waits for one if other work has too much.
    pub(crate) fn start(&self, observer: &Observer) -> Result<(Work, Budget)> {
        let cancel = &observer.cancel;
        let memory = loop {
            cancel.check()?;
            match self.try_to_reserve()? {
                Some(memory) => break memory,
                None => std::thread::sleep(CANCEL_PAUSE),
            }
        };
        let work = Work { engine: self.clone(), generation: generation() };
        let budget = Budget::new(&self.tuning, self.shared.limit, memory, cancel)?;
        *observer.gauges.disk.lock() = Some(budget.disk.clone());
        if self.share == Share::All {
            fit_allocator(budget.limit_bytes / 32 / budget.threads);
        } else {
            // What earlier work has freed may still be resident, and is about to be spent again.
            return_freed_memory();
        }
        Ok((work, budget))
    }

    fn try_to_reserve(&self) -> Result<Option<Reservation>> {
        let _no_fork = NoFork::enter();
        let mut running = self.shared.running.lock();
        if running.generation != generation() {
            *running = Running { count: 0, generation: generation() };
        }
        let free_bytes = self.free_bytes();
        let bytes = match self.share {
            Share::All => free_bytes,
            Share::Half => (free_bytes / 2).max(Self::LEAST_SHARE_BYTES),
            Share::Bytes(bytes) => bytes,
        };
        let [wanted, least, free] = [bytes, Self::LEAST_SHARE_BYTES, free_bytes].map(|bytes| ByteSize(bytes as u64));
        if bytes < Self::LEAST_SHARE_BYTES {
            return Err(failed!(Memory, "a share of {wanted} is too little; the least is {least}"));
        }
        let is_slight = self.share == Share::Half && bytes < (self.shared.limit.bytes - Limit::PROGRAM_BYTES) / 4;
        if (bytes > free_bytes || is_slight) && running.count > 0 && !IS_CONSUMING.get() {
            return Ok(None);
        }
        let memory = self.shared.ledger.reserve(bytes, "a share").map_err(|_| {
            failed!(Memory, "the work needs {wanted} of the engine's memory, and {free} is free; raise the limit, or drop a prepared lookup")
        })?;
        running.count += 1;
        Ok(Some(memory))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let _no_fork = NoFork::enter();
        if self.generation == generation() {
            self.engine.shared.running.lock().count -= 1;
        }
    }
}
