//! The store's hot paths, in memory: a million rows of 8 + 64 bytes.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use lookaside_store::Result;
use lookaside_store::btree::{Build, Config, LoadBatch, Loader, SharedStore, Store};
use lookaside_store::io::{Disk, DiskConfig};
use lookaside_store::memory::Ledger;
use lookaside_store::probe::{Found, Index, Probes};
use lookaside_store::sort::SortBuffer;

const ROWS: u64 = 1_000_000;
const BATCH: usize = 2048;

fn key(row: u64) -> [u8; 8] {
    (7 * row + 3).to_be_bytes()
}

fn batches(rows: &[u64]) -> Vec<LoadBatch> {
    let batch = |rows: &[u64]| LoadBatch {
        keys: rows.iter().map(|&row| key(row)).collect(),
        rows: rows.iter().map(|&row| [row as u8; 64]).collect(),
        reaches: Vec::new(),
    };
    rows.chunks(BATCH).map(batch).collect()
}

fn load(batches: &[LoadBatch], build: Build) -> Result<Store> {
    let disk = Disk::open(DiskConfig::new(std::env::temp_dir()))?;
    let store = Store::temporary(&disk, Config::default(), Ledger::new(1 << 30).reserve(1 << 30, "the pools")?)?;
    let (loader, mut buffer) = (Loader::new(store, build, 1), SortBuffer::default());
    for (batch, number) in batches.iter().zip(0..) {
        if !loader.append(batch)? {
            loader.sort(&mut buffer, number, batch)?;
        }
    }
    loader.finish(vec![buffer])
}

fn benchmarks(criterion: &mut Criterion) {
    let mut rows: Vec<_> = (0..ROWS).collect();
    let sorted = batches(&rows);
    fastrand::Rng::with_seed(1).shuffle(&mut rows);
    let shuffled = batches(&rows);

    let mut group = criterion.benchmark_group("store");
    group.throughput(Throughput::Elements(ROWS)).sample_size(10);
    group.bench_function("load sorted", |b| b.iter(|| load(&sorted, Build::Bulk).unwrap()));
    group.bench_function("load shuffled", |b| b.iter(|| load(&shuffled, Build::Bulk).unwrap()));
    group.bench_function("insert shuffled", |b| b.iter(|| load(&shuffled, Build::Insert).unwrap()));
    let (store, mut found) = (SharedStore::new(load(&sorted, Build::Bulk).unwrap(), 1), Found::new(1 << 20));
    let probes: Vec<_> = shuffled.into_iter().map(|batch| Probes::exact(batch.keys)).collect();
    for (name, window) in [("probe by batch", BATCH), ("probe by row", 1)] {
        group.bench_function(name, |b| {
            b.iter(|| probes.iter().for_each(|p| store.probe(p, window, &mut found).unwrap()))
        });
    }
}

criterion_group!(benches, benchmarks);
criterion_main!(benches);
