//! How far a run has come, for another thread or another program to sample.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Doing;
use crate::observer::Observer;

/// Totals since the run began.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub process: u32,
    pub unix_seconds: f64,
    /// Whether a cache is being built or opened.
    pub is_building: bool,
    pub lookup_rows: u64,
    pub source_rows: u64,
    /// Requests and bytes on cache and spill files.
    pub reads: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

impl Counters {
    /// The environment variable that names the file for [`Observer::with_counter_log`].
    pub const LOG_VARIABLE: &str = "LOOKASIDE_COUNTERS";
    const LOG_INTERVAL: Duration = Duration::from_millis(20);
}

impl Observer {
    pub fn counters(&self) -> Counters {
        let io = self.gauges.disk.lock().as_ref().map(|disk| disk.stats());
        let (reads, read_bytes, write_bytes) =
            io.map(|io| (io.reads, io.read_bytes, io.write_bytes)).unwrap_or_default();
        Counters {
            process: std::process::id(),
            unix_seconds: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
            is_building: self.gauges.builds.load(Relaxed) > 0,
            lookup_rows: self.lookup_rows.load(Relaxed),
            source_rows: self.source_rows.load(Relaxed),
            reads,
            read_bytes,
            write_bytes,
        }
    }

    /// Does `work`. If [`Counters::LOG_VARIABLE`] names a file, a line of JSON is added to it 50 times a second.
    pub fn with_counter_log<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(path) = std::env::var_os(Counters::LOG_VARIABLE).filter(|path| !path.is_empty()) else {
            return work();
        };
        let mut file = std::fs::File::options().create(true).append(true).open(&path).doing("write", path.display())?;
        // One call for each line keeps the lines of several processes apart. A log that fails must not fail the run.
        let mut log = move || drop(file.write_all(format!("{}\n", serde_json::json!(self.counters())).as_bytes()));
        log();
        let (running, stopped) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while stopped.recv_timeout(Counters::LOG_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    log();
                }
                log();
            });
            let _running = running;
            work()
        })
    }
}
