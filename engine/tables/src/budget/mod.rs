//! What `--memory` is spent on, and the settings that follow from it.

mod limit;
mod machine;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytesize::ByteSize;
pub use limit::{Limit, Workers};
use lookaside_store::btree::Store;
use lookaside_store::io::{Backend, Disk, DiskConfig, REGISTERED_BYTES, RingFeature};
use lookaside_store::memory::{Ledger, Reservation};
use lookaside_store::threads::Cancel;

use crate::Result;
use crate::error::{Doing, failed, usage};
use crate::tuning::{ProbeMethod, Tuning};

/// How long a wait goes on before it looks whether the work has been cancelled.
pub const CANCEL_PAUSE: Duration = Duration::from_millis(10);

const MIB: usize = 1 << 20;
const MOST_ROW_BYTES: usize = 64 * MIB;

/// How much of a table is in hand at once.
#[derive(Clone, Copy)]
pub struct Portion {
    pub bytes: usize,
    pub rows: usize,
    /// The longest row that is allowed.
    pub row_bytes: usize,
    /// How much `--memory` each byte of that takes.
    pub memory_per_row_byte: usize,
}

impl Portion {
    /// The most that a batch may grow to, on its way through the steps, before it is cut into parts.
    pub fn grown_bytes(&self) -> usize {
        12 * self.bytes
    }

    /// The same for a single row, which is refused instead.
    pub fn grown_row_bytes(&self) -> usize {
        3 * self.row_bytes
    }

    pub fn row_grown_too_long(&self, place: impl std::fmt::Display, bytes: usize) -> crate::Error {
        if self.row_bytes >= MOST_ROW_BYTES {
            return self.row_too_long(place);
        }
        let needed_bytes = (bytes.div_ceil(3) * self.memory_per_row_byte).next_multiple_of(MIB);
        let [grown, needed] = [bytes, needed_bytes].map(|bytes| ByteSize(bytes as u64));
        failed!(Limit, "{place}: the row grows to {grown}, which needs a --memory of {needed}")
    }

    pub fn row_too_long(&self, place: impl std::fmt::Display) -> crate::Error {
        let most = ByteSize(self.row_bytes as u64);
        if self.row_bytes >= MOST_ROW_BYTES {
            return failed!(Limit, "{place}: the row is longer than {most}, which is the limit");
        }
        let rate = self.memory_per_row_byte;
        failed!(
            Limit,
            "{place}: the row is longer than {most}, which is all that --memory allows; each MiB of a row needs {rate} MiB"
        )
    }
}

/// What one job or one prepared lookup has to work with.
pub struct Budget {
    /// Its memory, as the `--memory` that would leave it as much.
    pub limit_bytes: usize,
    pub cancel: Cancel,
    pub ledger: Ledger,
    pub threads: usize,
    pub portion: Portion,
    pub disk: Disk,
    pub tuning: Tuning,
    /// Whether somebody sees each row as soon as it is written.
    pub has_live_output: bool,
    held: parking_lot::Mutex<Reservation>,
    freed_before_output: AtomicUsize,
}

impl Budget {
    /// `memory` is a part of `limit`.
    pub fn new(tuning: &Tuning, limit: Limit, memory: Reservation, cancel: &Cancel) -> Result<Self> {
        let limit_bytes = memory.bytes() + Limit::PROGRAM_BYTES;
        let Workers { threads, portion, bytes, .. } = Workers::under(limit_bytes, tuning);
        let ledger = Ledger::within(memory);
        let mut held = ledger.reserve(bytes, "the threads")?;
        if tuning.ring.contains(&RingFeature::Buffers) {
            // A store reads two files, itself and on each thread.
            held.merge(ledger.reserve(2 * (1 + threads) * REGISTERED_BYTES, "registered buffers")?);
        }
        let backend = match tuning.io {
            any if tuning.ring.is_empty() => any,
            Backend::Auto | Backend::Uring => Backend::Uring,
            _ => return Err(usage!("--ring is for --io uring")),
        };
        if tuning.queue_depth.0.is_some_and(|depth| depth.get() > Disk::MAX_QUEUE_DEPTH) {
            return Err(usage!("--queue-depth is at most {}", Disk::MAX_QUEUE_DEPTH));
        }
        let disk = Disk::open(DiskConfig {
            backend,
            ring_features: tuning.ring.clone(),
            page_listener: tuning.page_listener.clone(),
            queue_depth: tuning.queue_depth.0.map(usize::from).or((tuning.probe == ProbeMethod::Row).then_some(1)),
            page_cache: tuning.page_cache,
            free_memory_bytes: limit.available_bytes as u64 / 2,
            cancel: cancel.clone(),
            ..DiskConfig::new(cache_dir(tuning).unwrap_or_else(|| "/var/tmp".into()))
        })?;
        Ok(Self {
            limit_bytes,
            cancel: cancel.clone(),
            ledger,
            threads,
            portion,
            disk,
            tuning: tuning.clone(),
            has_live_output: false,
            held: held.into(),
            freed_before_output: 0.into(),
        })
    }

    /// For opening one of many files on one thread. What its reader holds counts against `bytes`, and not against this
    /// budget, so the caller must have held as much.
    pub fn for_one_file(&self, bytes: usize) -> Self {
        let ledger = Ledger::new(bytes);
        Self {
            held: ledger.reserve(0, "nothing").expect("there is always room for nothing").into(),
            ledger,
            limit_bytes: self.limit_bytes,
            cancel: self.cancel.clone(),
            threads: 1,
            portion: self.portion,
            disk: self.disk.clone(),
            tuning: self.tuning.clone(),
            has_live_output: false,
            freed_before_output: 0.into(),
        }
    }

    /// Sets memory aside for the rest of the run.
    pub fn hold(&self, bytes: usize, what: &'static str) -> Result<()> {
        self.held.lock().merge(self.ledger.reserve(bytes, what)?);
        Ok(())
    }

    /// Says that so much of what is held will be free again before the first row reaches the output.
    pub fn expect_freed(&self, bytes: usize) {
        self.freed_before_output.store(bytes, Relaxed);
    }

    /// Sets memory aside for the output's rows, beyond what will have been freed for them.
    pub fn hold_for_output(&self, bytes: usize, what: &'static str) -> Result<()> {
        self.hold(bytes.saturating_sub(self.freed_before_output.swap(0, Relaxed)), what)
    }

    /// Gives back all that is held, except what the threads need for batches of ordinary rows.
    pub fn release_holds(&self) {
        let mut held = self.held.lock();
        let surplus = held.bytes() - Workers::under(self.limit_bytes, &self.tuning).batch_bytes;
        drop(held.split(surplus));
    }

    /// The most that the rows found for one batch may take.
    pub fn found_bytes(&self) -> usize {
        4 * self.portion.bytes
    }

    /// Divides what is left among stores of these estimated sizes.
    pub fn divide(&self, table_bytes: &[Option<u64>]) -> Result<Vec<Reservation>> {
        drop(self.ledger.reserve(least_share(&self.tuning).saturating_mul(table_bytes.len()), "the caches")?);
        let shares = shares(&self.tuning, self.ledger.left(), table_bytes);
        shares.into_iter().map(|bytes| Ok(self.ledger.reserve(bytes, "a cache")?)).collect()
    }

    /// A want of memory may come of the threads that were asked for.
    pub fn with_advice(&self, error: crate::Error) -> crate::Error {
        let usual_threads = Workers::under(self.limit_bytes, &Tuning::default()).threads;
        let is_theirs = error.kind() == crate::error::ErrorKind::Memory && self.threads > usual_threads;
        if is_theirs { failed!(Memory, "{error}, or lower --threads") } else { error }
    }

    /// A file in the cache folder that has no name.
    pub fn temporary_file(&self) -> Result<std::fs::File> {
        self.disk.create_dir()?;
        tempfile::tempfile_in(self.disk.dir()).doing("create a temporary file in", self.disk.dir().display())
    }

    /// The disk, for a cache that must be found again.
    pub fn lasting_disk(&self) -> Result<&Disk> {
        cache_dir(&self.tuning)
            .map(|_| &self.disk)
            .ok_or_else(|| usage!("there is no home folder to keep caches in; give --cache-dir"))
    }
}

fn least_share(tuning: &Tuning) -> usize {
    let fixed: usize = [tuning.index_cache.0, tuning.data_cache.0].iter().flatten().map(|size| size.0).sum();
    (Store::LEAST_BYTES + 2 * MIB).max(Store::LEAST_BYTES.saturating_add(fixed).saturating_add(fixed / 32))
}

/// Divides memory among stores of these estimated sizes: small ones get enough, and large ones equal shares.
pub fn shares(tuning: &Tuning, mut left_bytes: usize, table_bytes: &[Option<u64>]) -> Vec<usize> {
    let enough = |store: usize| {
        table_bytes[store]
            .map_or(usize::MAX, |bytes| (bytes as usize).saturating_mul(3).saturating_add(least_share(tuning)))
    };
    let mut order: Vec<_> = (0..table_bytes.len()).collect();
    order.sort_by_key(|&store| enough(store));
    let mut shares = vec![0; order.len()];
    for (done, &store) in order.iter().enumerate() {
        let equal = left_bytes / (order.len() - done);
        let ample = (equal / 4).clamp(enough(store), enough(store).saturating_add(48 * MIB));
        shares[store] = if done + 1 == order.len() { equal } else { equal.min(ample) };
        left_bytes -= shares[store];
    }
    shares
}

fn cache_dir(tuning: &Tuning) -> Option<PathBuf> {
    let from_environment = || std::env::var_os("LOOKASIDE_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let in_home = || {
        dirs::data_dir().filter(|_| dirs::home_dir().is_some_and(|home| home.is_dir())).map(|dir| dir.join("lookaside"))
    };
    tuning.cache_disk.clone().or(tuning.cache_dir.clone()).or_else(from_environment).or_else(in_home)
}
