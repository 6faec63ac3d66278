//! One arm of the store workload: rows of 8 + 64 bytes with near-dense keys, probed uniformly at random.
//! Prints the seconds for as many operations as there are rows, and a sum over the first answers.

mod rivals;

use std::time::Instant;

use anyhow::{Result, bail};
use lookaside_store::Error;
use lookaside_store::btree::{Build, Config, LoadBatch, Loader, SharedStore, Store};
use lookaside_store::commit::SavedCache;
use lookaside_store::io::{Disk, DiskConfig, PageCache};
use lookaside_store::memory::{Ledger, Reservation};
use lookaside_store::probe::{Found, Index, PassSettings, Probes};
use serde_json::{Value, json};

const BATCH: usize = 4096;
const SMALL_MEMORY: usize = 64 << 20;
/// Slow arms do this many probes, and their time is scaled. Their caches are full long before.
const SAMPLE: usize = 400_000;

fn key(row: usize) -> [u8; 8] {
    (7 * row as u64 + 3).to_be_bytes()
}

fn value(row: usize) -> [u8; 64] {
    [row as u8; 64]
}

/// Adds up the last bytes of the first answers.
#[derive(Default)]
struct Sum(usize, u64);

impl Sum {
    fn add(&mut self, row: &[u8]) {
        self.0 += 1;
        self.1 += u64::from(std::hint::black_box(row[63])) * u64::from(self.0 <= SAMPLE);
    }

    fn add_found(&mut self, found: &Found, probes: usize) {
        (0..probes).flat_map(|probe| found.rows(probe).expect("a batch fits")).for_each(|row| self.add(row));
    }
}

fn memory(bytes: usize) -> Result<Reservation> {
    Ok(Ledger::new(bytes).reserve(bytes, "the store")?)
}

fn load(store: Store, rows: usize) -> Result<Store> {
    let (loader, mut batch) = (Loader::new(store, Build::Bulk, 1), LoadBatch::default());
    for first in (0..rows).step_by(BATCH) {
        batch.clear();
        for row in first..rows.min(first + BATCH) {
            batch.keys.push(&key(row));
            batch.rows.push(&value(row));
        }
        loader.append(&batch)?;
    }
    Ok(loader.finish(Vec::new())?)
}

fn ours(arm: &str, rows: usize, keys: &[[u8; 8]]) -> Result<Value> {
    let disk = Disk::open(DiskConfig { page_cache: PageCache::Bypass, ..DiskConfig::new("store") })?;
    let (cache, config, mut started) = (SavedCache::new(&disk, "rows"), Config::default(), Instant::now());
    if arm == "ours-load" || cache.snapshot()?.is_none() {
        cache.remove(|| Ok::<_, Error>(()))?;
        started = Instant::now();
        let mut writer = cache.writer(0, || {})?;
        writer.commit(&mut load(writer.empty_store(config, memory(SMALL_MEMORY)?)?, rows)?, b"rows")?;
    }
    let saved = || anyhow::Ok(cache.snapshot()?.expect("committed").store(config, memory(SMALL_MEMORY)?)?);
    let (mut found, mut sum) = (Found::new(1 << 20), Sum::default());
    let batches =
        |keys: &[[u8; 8]]| keys.chunks(BATCH).map(|keys| Probes::exact(keys.iter().collect())).collect::<Vec<_>>();
    let mut probe = |store: &SharedStore, keys: &[[u8; 8]]| {
        let started = Instant::now();
        for keys in keys.chunks(BATCH) {
            store.probe(&batches(keys)[0], BATCH, &mut found)?;
            sum.add_found(&found, keys.len());
        }
        anyhow::Ok(started.elapsed().as_secs_f64())
    };
    Ok(match arm {
        "ours-load" => json!({ "seconds": started.elapsed().as_secs_f64() }),
        "ours-memory" => {
            let store = SharedStore::new(load(Store::temporary(&disk, config, memory(4 << 30)?)?, rows)?, 1);
            json!({ "seconds": probe(&store, keys)?, "answer": sum.1 })
        }
        "ours-batches" => {
            let (store, before) = (SharedStore::new(saved()?, 1), disk.stats().reads);
            let (seconds, reads) = (probe(&store, &keys[..SAMPLE])?, (disk.stats().reads - before) as f64);
            json!({ "seconds": seconds / reads * rows as f64, "reads_per_lookup": reads / SAMPLE as f64 })
        }
        "ours-stream" => {
            let (store, started) = (std::sync::Arc::new(SharedStore::new(saved()?, 2)), Instant::now());
            let pass =
                store.start_pass(&PassSettings { kind: Probes::default(), threads: 2, users: 1 })?.expect("a tree");
            for keys in keys.chunks(BATCH) {
                let probes = &batches(keys)[0];
                pass.ask(pass.hold(&[], probes)?, probes)?;
            }
            let mut replay = pass.finish()?;
            for keys in keys.chunks(BATCH) {
                replay.next_batch(&mut found)?;
                sum.add_found(&found, keys.len());
            }
            json!({ "seconds": started.elapsed().as_secs_f64(), "answer": sum.1 })
        }
        _ => bail!("there is no arm {arm}"),
    })
}

/// From a program's start to its exit, without the cost of reaching it from Python.
fn timed(program: &str, arguments: &[String]) -> Result<()> {
    let started = Instant::now();
    anyhow::ensure!(std::process::Command::new(program).args(arguments).status()?.success(), "{program} failed");
    println!("{}", json!({ "seconds": started.elapsed().as_secs_f64() }));
    Ok(())
}

fn main() -> Result<()> {
    let (arm, rows) = match &Vec::from_iter(std::env::args())[1..] {
        [word, program, arguments @ ..] if word == "timed" => return timed(program, arguments),
        [arm, rows] => (arm.clone(), rows.clone()),
        _ => bail!("usage: stores ARM ROWS, or stores timed PROGRAM ARGUMENT..."),
    };
    let (rows, mut random): (usize, _) = (rows.parse()?, fastrand::Rng::with_seed(1));
    let keys: Vec<_> = (0..rows.max(SAMPLE)).map(|_| key(random.usize(..rows))).collect();
    let report = match arm.as_str() {
        "lmdb-load" | "lmdb-get" => rivals::lmdb(arm == "lmdb-load", rows, &keys),
        "sqlite-upsert" => rivals::sqlite_upsert(),
        "rocksdb-get" => rivals::rocksdb(rows, &keys[..SAMPLE]),
        "fio" => ours("ours-batches", rows, &keys).and_then(|_| rivals::fio(rows)),
        _ => ours(&arm, rows, &keys),
    }?;
    println!("{report}");
    Ok(())
}
