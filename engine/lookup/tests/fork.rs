//! A child of `fork` can use what its parent did. This file has one test, so that it knows every thread that runs at the fork.
#![expect(unsafe_code, reason = "calls fork")]

#[path = "library/tables.rs"]
mod tables;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lookaside::{Job, Observer, Table};
use tables::Folder;

fn in_child(work: impl FnOnce() -> bool) -> bool {
    // SAFETY: the other threads only wait or probe, which the library makes safe; the child leaves through `_exit`.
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
fn jobs_and_prepared_lookups_work_on_both_sides_of_a_fork() {
    let folder = Folder::with_rows(50_000);
    let mut job = Job::new(Table::new(folder.path("t.csv"))).lookup(folder.lookup(None));
    job.tuning = folder.tuning(256);
    let finds_all = || job.stream(|_| Ok(())).unwrap().lookups[0].counts.hits == 50_000;
    assert!(finds_all());
    assert!(in_child(finds_all));
    assert!(finds_all());

    for (store, lookup) in folder.each_store() {
        let is_over = AtomicBool::new(false);
        let probe = |seed| folder.probe_checked(&lookup, &mut fastrand::Rng::with_seed(seed)) == 0;
        let probe_and_refresh = || (0..10).all(probe) && lookup.refresh(&Observer::default()).is_ok() && probe(0);
        let children_worked = std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| assert!((0..).take_while(|_| !is_over.load(Relaxed)).all(probe)));
            }
            let worked = (0..5).all(|_| in_child(probe_and_refresh));
            is_over.store(true, Relaxed);
            worked
        });
        assert!(children_worked && probe(1), "{store}");
    }
}
