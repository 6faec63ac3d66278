//! Two jobs under one limit. This file has one test, so that the process's peak is that of its jobs.

use std::io::{BufWriter, Write};

use lookaside::options::{Auto, Size, Tuning};
use lookaside::{Engine, Job, Lookup, Observer, Table};

#[test]
fn two_jobs_that_each_could_use_all_the_memory_stay_inside_it_together() {
    const LIMIT_BYTES: usize = 96 << 20;
    const ROWS: u64 = 900_000;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("t.csv");
    let mut file = BufWriter::new(std::fs::File::create(&path).unwrap());
    writeln!(file, "k,v").unwrap();
    (0..ROWS).try_for_each(|row| writeln!(file, "{},{row:0120}", row * 7919 % ROWS)).unwrap();
    file.flush().unwrap();

    let tuning =
        Tuning { memory: Auto(Some(Size(LIMIT_BYTES))), cache_dir: Some(folder.path().into()), ..Tuning::default() };
    let engine = Engine::new(&tuning).unwrap();
    let job = Job::new(Table::new(&path)).lookup(Lookup::new(Table::new(&path), &["k"]).unwrap());
    let run = || {
        let has_own_value = |batch: arrow_array::RecordBatch| {
            assert_eq!(batch.column(1), batch.column(2));
            Ok(())
        };
        engine.stream(&job, &Observer::default(), has_own_value).unwrap()
    };
    let both = std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|job| job.join().unwrap()));
    for stats in both {
        assert_eq!(stats.lookups[0].counts.hits, ROWS);
        assert!(stats.peak_rss_bytes <= LIMIT_BYTES as u64, "{}", stats.peak_rss_bytes);
    }
}
