//! A child of `fork` can use what its parent did. This file has one test, so that no other thread runs at the fork.
#![expect(unsafe_code, reason = "calls fork")]

use lookaside::{Job, Lookup, Table};

fn in_child(work: impl FnOnce() -> bool) -> bool {
    // SAFETY: the harness's other thread only waits for this one, and the child leaves through `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let has_worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(false);
            libc::_exit(i32::from(!has_worked));
        }
        let mut status = 0;
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn a_job_runs_before_and_after_a_fork() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("t.csv");
    let rows: String = (0..50_000).map(|row| format!("{},{row}\n", row * 7 % 50_000)).collect();
    std::fs::write(&path, format!("k,v\n{rows}")).unwrap();
    let mut job = Job::new(Table::new(&path)).lookup(Lookup::new(Table::new(&path), &["k"]).unwrap());
    job.tuning.cache_dir = Some(folder.path().into());
    let finds_all = || job.stream(|_| Ok(())).unwrap().lookups[0].counts.hits == 50_000;
    assert!(finds_all());
    assert!(in_child(finds_all));
    assert!(finds_all());
}
