//! What embedding costs: small batches beside a long stream, threads that wait for the disk, and processes that share
//! a cache. It prints the median of its rounds, and the least and the greatest. It needs 2 GB of disk.
//!
//! With `SLOW_DIR` set, the threads read a copy of the cache in that folder.

use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use lookaside::options::{Auto, PageCache, Size, Tuning};
use lookaside::{Engine, Job, Lookup, Observer, Prepared, Table};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROWS: i64 = 10_000_000;
const ROUNDS: usize = 9;

fn random_batches(count: usize, rows: usize) -> Vec<RecordBatch> {
    let keys = || Arc::new(Int64Array::from_iter_values((0..rows).map(|_| fastrand::i64(0..ROWS)))) as ArrayRef;
    (0..count).map(|_| RecordBatch::try_from_iter([("k", keys())]).expect("there is one column")).collect()
}

fn prepare(dir: &Path, tuning: Tuning, cache: Option<&str>) -> Result<Prepared> {
    let mut lookup = Lookup::new(Table::new(dir.join("t.csv")), &["k"])?;
    lookup.cache.cache = cache.map(str::to_owned);
    let engine = Engine::new(&Tuning { cache_dir: tuning.cache_dir.clone().or(Some(dir.into())), ..tuning })?;
    Ok(engine.prepare(&lookup, &random_batches(1, 0)[0].schema(), &Observer::default())?)
}

/// Seconds.
fn probe_on_threads(lookup: &Prepared, batches: &[RecordBatch], threads: usize) -> f64 {
    let started = Instant::now();
    std::thread::scope(|scope| {
        for own in batches.chunks(batches.len() / threads) {
            scope.spawn(move || own.iter().for_each(|batch| drop(lookup.probe(batch).expect("the cache is sound"))));
        }
    });
    started.elapsed().as_secs_f64()
}

/// Each round gives a figure for each name.
fn report<const N: usize>(names: [&str; N], mut round: impl FnMut() -> Result<[f64; N]>) -> Result<()> {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect::<Result<_>>()?;
    for (place, name) in names.into_iter().enumerate() {
        let mut figures: Vec<_> = rounds.iter().map(|round| round[place]).collect();
        figures.sort_by(f64::total_cmp);
        println!("{name}: {:.2} ({:.2} to {:.2})", figures[ROUNDS / 2], figures[0], figures[ROUNDS - 1]);
    }
    Ok(())
}

fn small_batches(dir: &Path) -> Result<()> {
    let lookup = prepare(dir, Tuning::default(), None)?;
    report(["ns a row in batches of 1,000", "ns a row in a stream, on one thread", "ratio"], || {
        let small = probe_on_threads(&lookup, &random_batches(2000, 1000), 1);
        let batches = random_batches(20, 100_000);
        let schema = batches[0].schema();
        let mut job = Job::new(Table::batches(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)));
        job.tuning.threads = Auto(1.try_into().ok());
        let long = job.prepared(&lookup).stream(|_| Ok(()))?.seconds;
        Ok([small * 500.0, long * 500.0, small / long])
    })
}

fn threads_on_the_disk(dir: &Path) -> Result<()> {
    let store = prepare(dir, Tuning::default(), Some("saved"))?.stats()?.store;
    let tuning = Tuning {
        index_cache: Auto(Some(Size(store.index.bytes as usize / 10))),
        data_cache: Auto(Some(Size(store.data.bytes as usize / 10))),
        queue_depth: Auto(1.try_into().ok()),
        page_cache: PageCache::Bypass,
        ..Tuning::default()
    };
    let slow_dir = std::env::var_os("SLOW_DIR").map(tempfile::tempdir_in).transpose()?;
    let cache_dir = slow_dir.as_ref().map_or(dir, |own| own.path());
    for name in ["saved.idx", "saved.dat"].iter().filter(|_| slow_dir.is_some()) {
        std::fs::copy(dir.join(name), cache_dir.join(name))?;
    }
    let lookup = prepare(dir, Tuning { cache_dir: Some(cache_dir.into()), ..tuning }, Some("saved"))?;
    probe_on_threads(&lookup, &random_batches(4, 1000), 2);
    let data = cache_dir.join("saved.dat");
    let names = ["lookups a second at depth 1, one thread", "two threads", "ratio", "the same ratio for bare reads"];
    report(names, || {
        let [one, two] = [1, 2].map(|threads| 1000.0 / probe_on_threads(&lookup, &random_batches(20, 50), threads));
        Ok([one, two, two / one, bare_reads(&data, 1)? / bare_reads(&data, 2)?])
    })
}

/// The seconds that threads take for 2,000 direct reads between them.
fn bare_reads(path: &Path, threads: usize) -> Result<f64> {
    #[repr(align(4096))]
    struct Page([u8; 4096]);

    let file = std::fs::File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    let pages = file.metadata()?.len() / 4096;
    let read =
        || file.read_exact_at(&mut Page([0; 4096]).0, fastrand::u64(..pages) * 4096).expect("it is inside the file");
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..2000 / threads).for_each(|_| read()));
        }
    });
    Ok(started.elapsed().as_secs_f64())
}

/// Makes a million probes, says so, and stays until its input is closed.
fn be_a_reader(dir: &Path) -> Result<()> {
    let lookup = prepare(dir, Tuning::default(), Some("saved"))?;
    for _ in 0..1000 {
        lookup.probe(&random_batches(1, 1000)[0])?;
    }
    println!();
    Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

fn processes_on_one_cache(dir: &Path) -> Result<()> {
    let store = prepare(dir, Tuning::default(), Some("saved"))?.stats()?.store;
    let cache_bytes = (store.index.bytes + store.data.bytes) as f64;
    let mut command = Command::new(std::env::current_exe()?);
    command.env("READ_CACHE_IN", dir).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut readers: Vec<_> = (0..8).map(|_| command.spawn()).collect::<std::io::Result<_>>()?;
    for reader in &mut readers {
        reader.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;
    }
    let mut held_bytes = 0.0;
    for reader in &readers {
        let rollup = procfs::process::Process::new(reader.id() as i32)?.smaps_rollup()?.memory_map_rollup;
        held_bytes += rollup.iter().map(|map| map.extension.map["Pss"] as f64).sum::<f64>();
    }
    readers.iter_mut().try_for_each(|reader| reader.wait().map(drop))?;
    let (held, cache) = (held_bytes / 1e6, cache_bytes / 1e6);
    println!("eight processes hold {held:.0} MB (summed PSS) of a cache of {cache:.0} MB: {:.2}", held / cache);
    Ok(())
}

fn main() -> Result<()> {
    if let Some(dir) = std::env::var_os("READ_CACHE_IN") {
        return be_a_reader(dir.as_ref());
    }
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut table = BufWriter::new(std::fs::File::create(dir.path().join("t.csv"))?);
    writeln!(table, "k,name,hex,amount")?;
    for row in 0..ROWS {
        writeln!(table, "{},name-{row:020},{:032x},{}", row * 7_654_321 % ROWS, fastrand::u128(..), row % 9973)?;
    }
    table.into_inner()?.sync_all()?;
    small_batches(dir.path())?;
    processes_on_one_cache(dir.path())?;
    threads_on_the_disk(dir.path())
}
