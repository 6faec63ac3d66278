//! One build, probed again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray};
use lookaside::options::{Auto, OnMiss, OnMultiple, Tuning};
use lookaside::{Engine, ErrorKind, Job, Lookup, Observer, Table};

use crate::tables::{Folder, keys, value};

#[test]
fn a_lookup_answers_batches_keys_and_jobs_after_its_table_is_gone() {
    let folder = Folder::with_rows(20_000);
    let stores = folder.each_store();
    std::fs::remove_file(folder.path("t.csv")).unwrap();
    for (store, lookup) in stores {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10 {
            folder.probe_checked(&lookup, &mut random);
        }
        assert_eq!(lookup.get(&["17"]).unwrap()["v"].as_string::<i32>().value(0), value(17, 0));
        assert_eq!(lookup.get(&["-1"]).unwrap().num_rows(), 0);
        assert_eq!(lookup.probe(&keys([])).unwrap().schema(), lookup.probe(&keys([1])).unwrap().schema());
        let stats = lookup.stats().unwrap();
        assert_eq!(stats.counts.hits + stats.counts.misses, 3003);
        assert_eq!(stats.strategy[0].choice, store);

        let source = keys(0..30_000);
        let table = Table::batches(RecordBatchIterator::new([Ok(source.clone())], source.schema()));
        let batches = Job::new(table).prepared(&lookup).collect().unwrap();
        let whole = arrow_select::concat::concat_batches(batches[0].schema_ref(), &batches).unwrap();
        assert_eq!(whole.columns(), lookup.probe(&source).unwrap().columns());
    }
}

#[test]
fn more_threads_than_the_engine_has_get_right_answers() {
    let folder = Folder::with_rows(20_000);
    for (_, lookup) in folder.each_store() {
        std::thread::scope(|scope| {
            for seed in 0..16 {
                let (folder, lookup) = (&folder, &lookup);
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    for _ in 0..20 {
                        folder.probe_checked(lookup, &mut random);
                    }
                });
            }
        });
        let counts = lookup.stats().unwrap().counts;
        assert_eq!(counts.hits + counts.misses, 16 * 20 * 300);
    }
}

#[test]
fn under_refreshes_each_probe_sees_one_edition_and_none_goes_back() {
    const EDITIONS: usize = 5;
    for cache in [None, Some("saved")] {
        let folder = Folder::with_rows(20_000);
        let lookup = folder.prepare(&folder.tuning(512), cache);
        let (published, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for seed in 0..3 {
                let (folder, lookup, published, is_over) = (&folder, &lookup, &published, &is_over);
                scope.spawn(move || {
                    let (mut random, mut seen) = (fastrand::Rng::with_seed(seed), 0);
                    while !is_over.load(Relaxed) {
                        let least = published.load(Relaxed).max(seen);
                        seen = folder.probe_checked(lookup, &mut random);
                        assert!(seen >= least);
                    }
                });
            }
            let refreshed = (1..=EDITIONS).try_for_each(|edition| {
                folder.write_edition(edition);
                lookup.refresh(&Observer::default()).map(|()| published.store(edition, Relaxed))
            });
            is_over.store(true, Relaxed);
            refreshed.unwrap();
        });
        std::fs::write(folder.path("t.csv"), "other\n1\n").unwrap();
        lookup.refresh(&Observer::default()).unwrap_err();
        std::fs::write(folder.path("renamed.csv"), "k,w\n1,a\n").unwrap();
        let renamed = lookup.refresh_from(Table::new(folder.path("renamed.csv")), &Observer::default());
        assert!(renamed.unwrap_err().to_string().contains("prepare a new one"));
        assert_eq!(folder.probe_checked(&lookup, &mut fastrand::Rng::with_seed(9)), EDITIONS);
    }
}

#[test]
fn errors_have_kinds_and_leave_the_lookup_usable() {
    let folder = Folder::with_rows(100);
    std::fs::write(folder.path("t.csv"), "k,v\n1,a\n1,b\n2,c\n").unwrap();
    let tuning = Tuning { threads: Auto(1.try_into().ok()), ..folder.tuning(256) };
    let engine = Engine::new(&tuning).unwrap();
    let prepare = |lookup: &Lookup| engine.prepare(lookup, &keys([]).schema(), &Observer::default());
    let mut lookup = folder.lookup(None);
    lookup.options.on_miss = OnMiss::Fail;
    let strict = prepare(&lookup).unwrap();
    assert_eq!(strict.probe(&keys([2, 1])).unwrap_err().kind(), ErrorKind::MultipleMatches);
    assert_eq!(strict.probe(&keys([3])).unwrap_err().kind(), ErrorKind::NoMatch);
    assert_eq!(strict.get(&["one"]).unwrap_err().kind(), ErrorKind::Data);
    assert_eq!(strict.get(&["1", "2"]).unwrap_err().kind(), ErrorKind::Usage);
    let other = RecordBatch::try_from_iter([("j", Arc::new(StringArray::from(vec!["2"])) as ArrayRef)]).unwrap();
    assert_eq!(strict.probe(&other).unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(strict.probe(&keys([2])).unwrap()["v"].as_string::<i32>().value(0), "c");

    lookup.options.on_multiple = OnMultiple::All;
    assert_eq!(prepare(&lookup).unwrap().probe(&keys([1, 2])).unwrap().num_rows(), 3);
    lookup.table = Table::new(folder.path("none.csv"));
    assert_eq!(prepare(&lookup).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn damage_under_a_mapped_cache_gives_an_error_and_no_wrong_row() {
    use std::os::unix::fs::FileExt;

    let folder = Folder::with_rows(20_000);
    let (_, mapped) = folder.each_store().pop().unwrap();
    let all = keys(0..folder.rows);
    // Until the files' times have settled, pages are copied and not mapped.
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(mapped.probe(&all).unwrap()["v"].null_count(), 0);
    let data = std::fs::File::options().write(true).open(folder.path("caches/saved.dat")).unwrap();
    let len = data.metadata().unwrap().len();
    data.write_all_at(b"wrong", len / 2).unwrap();
    assert_eq!(mapped.probe(&all).unwrap_err().kind(), ErrorKind::DamagedCache);
    data.set_len(len / 4).unwrap();
    assert_eq!(mapped.probe(&all).unwrap_err().kind(), ErrorKind::DamagedCache);
}

#[test]
fn an_expression_that_a_job_takes_is_taken_on_a_small_stack() {
    let folder = Folder::with_rows(100);
    let mut lookup = folder.lookup(None);
    lookup.options.when = Some(format!("k{} > 101", " + 1".repeat(100)));
    let engine = Engine::new(&folder.tuning(256)).unwrap();
    let prepared = engine.prepare(&lookup, &keys([]).schema(), &Observer::default()).unwrap();
    assert_eq!(prepared.probe(&keys([1, 2, 3])).unwrap()["v"].null_count(), 1);
}
