//! Stopping work from another thread.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow_array::RecordBatchIterator;
use lookaside::{Engine, ErrorKind, Job, Observer, Result, Table};

use crate::tables::{Folder, keys};

/// Cancels `work` once `is_due` says so, and returns how long it then took to stop. `None` if it ended before that.
fn cancelled(
    is_due: impl Fn(&Observer) -> bool,
    work: impl FnOnce(&Observer) -> Result<()> + Send,
) -> Option<Duration> {
    let observer = Observer::default();
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| work(&observer));
        while !is_due(&observer) && !worker.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        observer.cancel.cancel();
        let asked = Instant::now();
        let error = worker.join().unwrap().err()?;
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
        Some(asked.elapsed())
    })
}

fn endless() -> Table {
    let batch = keys(0..1000);
    Table::batches(RecordBatchIterator::new(std::iter::repeat(batch.clone()).map(Ok), batch.schema()))
}

#[test]
fn endless_work_stops_and_leaves_nothing() {
    let folder = Folder::with_rows(1000);
    let engine = Engine::new(&folder.tuning(128)).unwrap();
    let free_bytes = engine.free_bytes();

    let mut lookup = folder.lookup(Some("saved"));
    lookup.table = endless();
    let has_read = |observer: &Observer| observer.lookup_rows.load(Relaxed) > 100_000;
    cancelled(has_read, |observer| engine.prepare(&lookup, &keys([]).schema(), observer).map(drop)).unwrap();
    assert!(lookaside::Caches::open(&folder.tuning(128)).unwrap().inspect("saved").is_err());

    let mut job = Job::new(endless()).lookup(folder.lookup(None));
    job.output.output = Some(Table::new(folder.path("out.csv")));
    let has_probed = |observer: &Observer| observer.source_rows.load(Relaxed) > 100_000;
    cancelled(has_probed, |observer| engine.run(&job, observer).map(drop)).unwrap();
    assert!(!folder.path("out.csv").exists());
    assert_eq!(engine.free_bytes(), free_bytes);
}

#[test]
fn a_job_that_waits_on_a_silent_pipe_stops() {
    let folder = Folder::with_rows(1000);
    let path = folder.path("pipe.csv");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
    let mut pipe = std::fs::File::options().read(true).write(true).open(&path).unwrap();
    pipe.write_all(b"k\n1\n").unwrap();
    let job = Job::new(Table::new(&path)).lookup(folder.lookup(None));
    let engine = Engine::new(&folder.tuning(128)).unwrap();
    let is_drained = |_: &Observer| rustix::io::ioctl_fionread(&pipe).unwrap() == 0;
    cancelled(is_drained, |observer| engine.stream(&job, observer, |_| Ok(())).map(drop)).unwrap();
}

/// Cancels a job at twenty moments of its life, for each way of building and probing.
#[test]
#[ignore = "timed: run it with --release on a quiet machine"]
fn work_stops_within_a_tenth_of_a_second() {
    let folder = Folder::with_rows(3_000_000);
    let mut slowest = Duration::ZERO;
    for (mebibytes, is_saved) in [(4096, false), (160, false), (4096, true), (160, true)] {
        let engine = Engine::new(&folder.tuning(mebibytes)).unwrap();
        let mut lookup = folder.lookup(is_saved.then_some("saved"));
        lookup.cache.recache = is_saved;
        let mut job = Job::new(Table::new(folder.path("t.csv"))).lookup(lookup);
        job.output.output = Some(Table::new("/dev/null"));
        let whole = Duration::from_secs_f64(engine.run(&job, &Observer::default()).unwrap().seconds);
        let wait = |step| {
            let due = Instant::now() + whole * step / 20;
            cancelled(|_| Instant::now() >= due, |observer| engine.run(&job, observer).map(drop))
        };
        let waits: Vec<_> = (0..20).filter_map(wait).collect();
        println!("{mebibytes} MiB, saved {is_saved}: {waits:.0?}");
        slowest = waits.into_iter().fold(slowest, Duration::max);
    }
    assert!(slowest < Duration::from_millis(100), "{slowest:?}");
}
