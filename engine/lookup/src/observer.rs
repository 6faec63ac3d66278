use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lookaside_store::threads::Cancel;

use crate::Error;
use crate::stats::{Stats, Status};

type Listener<T, R> = Option<Box<dyn Fn(&T) -> R + Send + Sync>>;

/// Lets another thread follow a run, or stop it.
#[derive(Default)]
pub struct Observer {
    /// Stops the work with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), unless it has begun to commit.
    pub cancel: Cancel,
    pub lookup_rows: AtomicU64,
    pub source_rows: AtomicU64,
    /// An estimate, or zero.
    pub expected_source_rows: AtomicU64,
    /// A file that the caller will write, and that the job therefore must not name.
    pub report_path: Option<std::path::PathBuf>,
    /// Told at once of anything that keeps the run waiting.
    pub on_notice: Listener<str, ()>,
    /// Told of the outcome after the commit, and before an upsert counts as finished.
    pub on_done: Listener<Stats, crate::Result<()>>,
    /// Told how far a run came that failed. Not told of a job that names one file twice, which is never begun.
    pub on_failure: Listener<Stats, ()>,
    /// What [`Self::counters`] reads besides the rows. The engine fills it in.
    pub gauges: Gauges,
}

#[derive(Default)]
pub struct Gauges {
    pub(crate) disk: parking_lot::Mutex<Option<lookaside_store::io::Disk>>,
    /// How many caches are being built or opened.
    pub(crate) builds: AtomicU64,
}

impl Observer {
    pub(crate) fn notice(&self, text: &str) {
        self.on_notice.iter().for_each(|tell| tell(text));
    }

    /// Work that is cancelled fails wherever it happens to be, with whatever that makes of it.
    pub(crate) fn explained(&self, error: Error) -> Error {
        self.cancel.check().map_or_else(Error::from, |()| error)
    }

    pub(crate) fn failed(&self, stats: Stats, error: &Error) {
        if let Some(tell) = &self.on_failure {
            tell(&Stats { status: Status::Failed, error: Some(error.clone()), ..stats });
        }
    }

    pub(crate) fn lookup_rows_read(&self, rows: usize) {
        self.lookup_rows.fetch_add(rows as u64, Relaxed);
    }
}
