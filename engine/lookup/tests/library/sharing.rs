//! Several pieces of work under one limit. The kernel's count of it is checked in `tests/limit.rs`.

use lookaside::options::Size;
use lookaside::{Engine, ErrorKind, Observer};

use crate::tables::{Folder, keys};

#[test]
fn a_prepared_lookup_keeps_only_what_it_needs_until_it_is_dropped() {
    let folder = Folder::with_rows(20_000);
    let engine = Engine::new(&folder.tuning(1024)).unwrap();
    let free_bytes = engine.free_bytes();
    let prepare = |engine: &Engine| engine.prepare(&folder.lookup(None), &keys([]).schema(), &Observer::default());
    let lookups: Vec<_> = (0..10).map(|_| prepare(&engine).unwrap()).collect();
    assert!((free_bytes / 2..free_bytes - (20 << 20)).contains(&engine.free_bytes()), "{}", engine.free_bytes());
    assert_eq!(prepare(&engine.with_share(Size(free_bytes))).unwrap_err().kind(), ErrorKind::Memory);
    drop(lookups);
    assert_eq!(engine.free_bytes(), free_bytes);
}

#[test]
fn a_consumer_that_wants_its_own_job_s_memory_gets_an_error_and_does_not_wait() {
    let folder = Folder::with_rows(100);
    let engine = Engine::new(&folder.tuning(64)).unwrap();
    let mut job = lookaside::Job::new(lookaside::Table::new(folder.path("t.csv")));
    job.tuning = folder.tuning(40);
    let observer = &Observer::default();
    let prepare = |_| engine.prepare(&folder.lookup(None), &keys([]).schema(), observer).map(drop);
    assert_eq!(engine.stream(&job, observer, prepare).unwrap_err().kind(), ErrorKind::Memory);
}
