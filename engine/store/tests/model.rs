//! The store against a sorted list, for every way of building and probing it.

use lookaside_store::Error;
use lookaside_store::adaptive::{Access, AdaptiveLoader, LoadBuffer};
use lookaside_store::btree::{Build, Config, LoadBatch, Loader, SharedStore, Store, Verdict};
use lookaside_store::bytes::Records;
use lookaside_store::io::{Backend, Disk, DiskConfig, SimulatedDisk};
use lookaside_store::memory::{Ledger, Reservation};
use lookaside_store::paging::{Eviction, PageSize};
use lookaside_store::probe::{Found, Index, PassSettings, Probes, Reach, Scan, Span};
use lookaside_store::sort::{Record, SortBuffer, Sorter};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;

type Row = (Vec<u8>, Vec<u8>, Reach);

/// Keys that collide, share long prefixes, and straddle the lengths at which a node changes its layout.
fn key(random: &mut fastrand::Rng, style: u8) -> Vec<u8> {
    let (prefix, tail) = match if style == 5 { random.u8(..5) } else { style } {
        0 => return random.u64(..3000).to_be_bytes().to_vec(),
        1 => (0, random.usize(..5)),
        6 => (0, random.usize(..18)),
        7 => (*random.choice(&[3, 13, 28, 42]).unwrap(), random.usize(..6)),
        2 => (40, random.usize(..24)),
        3 => (random.usize(500..520), random.usize(..6)),
        _ => (*random.choice(&[0, 600, 8185]).unwrap(), random.usize(..7)),
    };
    std::iter::repeat_n(b'k', prefix).chain((0..tail).map(|_| *random.choice(&[0, 1, b'k', 255]).unwrap())).collect()
}

fn rows(random: &mut fastrand::Rng, count: usize, style: u8, sorted_share: usize) -> Vec<Row> {
    let row = |number: usize| {
        let len = if random.u8(..) == 0 { random.usize(4000..70_000) } else { random.usize(..90) };
        let mut value = number.to_string().into_bytes();
        value.resize(len, number as u8);
        (key(random, style), value, random.u128(..1000).pow(2) / 1000)
    };
    let mut rows: Vec<_> = (0..count).map(row).collect();
    rows[..count * sorted_share / 2].sort_by(|a, b| a.0.cmp(&b.0));
    rows
}

fn load(store: Store, build: Build, threads: usize, rows: &[Row], has_reach: bool) -> Store {
    let loader = Loader::new(store, build, threads).into();
    let buffers = feed(&loader, threads, rows, has_reach);
    loader.finish_tree(buffers).unwrap()
}

fn feed(loader: &AdaptiveLoader, threads: usize, rows: &[Row], has_reach: bool) -> Vec<LoadBuffer> {
    let mut buffers: Vec<_> = (0..threads).map(|_| LoadBuffer::default()).collect();
    for (number, rows) in rows.chunks(97).enumerate() {
        let (keys, reaches) =
            (rows.iter().map(|r| &r.0).collect(), rows.iter().filter(|_| has_reach).map(|r| r.2).collect());
        let batch = LoadBatch { keys, rows: rows.iter().map(|r| &r.1).collect(), reaches };
        if !loader.append(&batch).unwrap() {
            loader.push(&mut buffers[number % threads], number as u64, &batch).unwrap();
        }
    }
    buffers
}

fn expected<'a>(sorted: &'a [Row], span: &Span, limit: usize) -> Vec<&'a [u8]> {
    let inside = |row: &&Row| row.0 >= span.low && (span.high.is_empty() || row.0 < span.high) && row.2 >= span.reach;
    let mut rows: Vec<_> = sorted.iter().filter(inside).map(|row| row.1.as_slice()).collect();
    if span.reverse {
        rows.reverse();
    }
    rows.truncate(limit);
    rows
}

fn answer(store: &dyn Index, probes: &Probes, found: &Found, probe: usize) -> Vec<Vec<u8>> {
    if let Some(rows) = found.rows(probe) {
        return rows.map(<[u8]>::to_vec).collect();
    }
    let (mut scan, mut stretch, mut all) = (Scan::new(probes.span(probe)), Records::default(), Vec::new());
    while all.len() < probes.limit && store.scan(&mut scan, &mut stretch, 10_000).map(|()| !stretch.is_empty()).unwrap()
    {
        all.extend(stretch.iter().map(<[u8]>::to_vec));
    }
    all.truncate(probes.limit);
    all
}

fn disk(dir: &tempfile::TempDir, io: u8, seed: u64) -> Disk {
    let backend = if io == 0 { Backend::Pread } else { Backend::Auto };
    let simulated = (io > 1).then(|| SimulatedDisk::new(seed));
    Disk::open(DiskConfig { backend, simulated, ..DiskConfig::new(dir.path()) }).unwrap()
}

fn config() -> impl Strategy<Value = Config> {
    let eviction = prop::sample::select(&[Eviction::S3Fifo, Eviction::Sieve, Eviction::Clock, Eviction::Lru][..]);
    let shift = prop::sample::select(&[0, 0, 0, 1, 2, 3, 4][..]);
    (shift, eviction, prop::option::of(1..5usize), any::<bool>()).prop_map(|(shift, eviction, pages, has_reach)| {
        let page_size = PageSize::new(4096 << shift).unwrap();
        let pool = pages.map(|pages| pages * page_size.bytes());
        Config { page_size, eviction, index_pool_bytes: pool, data_pool_bytes: pool, has_reach }
    })
}

fn memory(bytes: usize) -> Reservation {
    Ledger::new(bytes).reserve(bytes, "the test").unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 240, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20, ..Default::default() })]

    #[test]
    fn probes_agree_with_a_sorted_list(
        seed: u64, config in config(), insert: bool, io in 0..4u8, style in 0..8u8, count in 0..2500usize,
        sorted_share in 0..3usize, threads in 1..4usize, window in prop::sample::select(&[0, 1, 64, 4096][..]),
        unique: bool, tight: bool,
    ) {
        let (mut random, dir) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let mut rows = rows(&mut random, count, style, sorted_share);
        let mut seen = std::collections::HashSet::new();
        rows.retain(|row| !unique || seen.insert(row.0.clone()));
        let budget = if tight { Store::LEAST_BYTES + (1 << 20) } else { 256 << 20 };
        let store = Store::temporary(&disk(&dir, io, seed), config, memory(budget)).unwrap();
        let build = if insert { Build::Insert } else { Build::Bulk };
        let store = Arc::new(SharedStore::new(load(store, build, threads, &rows, config.has_reach), threads));
        store.lock().verify().unwrap();
        rows.sort_by(|a, b| a.0.cmp(&b.0));

        for exact in [true, false] {
            let limit = *random.choice(&[1, 2, usize::MAX]).unwrap();
            let mut probes = Probes { reverse: random.bool(), limit, ..Probes::default() };
            for _ in 0..if exact { 150 } else { 40 } {
                let known = random.choice(&rows).filter(|_| random.bool()).map(|row| row.0.clone());
                probes.keys.push(&known.unwrap_or_else(|| key(&mut random, style)));
                if !exact {
                    probes.ends.push(&key(&mut random, style));
                    probes.reaches.extend(config.has_reach.then(|| random.u128(..1010)));
                }
            }
            if exact && random.bool() {
                let mut keys: Vec<_> = probes.keys.iter().collect();
                keys.sort();
                probes.keys = keys.into_iter().collect();
            }
            let mut found = Found::new(100_000);
            if window == 0 {
                let pass = store.clone().start_pass(&PassSettings { kind: probes.clone(), threads, users: 1 }).unwrap().unwrap();
                pass.ask(pass.hold(b"batch", &probes).unwrap(), &probes).unwrap();
                prop_assert_eq!(pass.finish().unwrap().next_batch(&mut found).unwrap().unwrap(), b"batch");
            } else {
                store.probe(&probes, window, &mut found).unwrap();
            }
            for probe in 0..probes.len() {
                prop_assert!(answer(&*store, &probes, &found, probe) == expected(&rows, &probes.span(probe), limit), "probe {}", probe);
            }
        }
    }

    #[test]
    fn upserts_and_deletes_agree_with_a_map(seed: u64, config in config(), style in 0..6u8) {
        let (mut random, dir) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let mut model: std::collections::BTreeMap<_, _> = rows(&mut random, 500, style, 0).into_iter().map(|r| (r.0, r.1)).collect();
        let first: Vec<_> = model.iter().map(|(key, row)| (key.clone(), row.clone(), 0)).collect();
        let store = Store::temporary(&disk(&dir, 2, seed), config, memory(64 << 20)).unwrap();
        let mut store = load(store, Build::Bulk, 1, &first, config.has_reach);
        for batch in rows(&mut random, 1500, style, 0).chunks_mut(300) {
            // Some batches take nearly every key away, so that whole nodes and levels go.
            let removed_share = *random.choice(&[0.0, 0.3, 1.0]).unwrap();
            let mut known: Vec<_> = model.keys().filter(|_| removed_share > 0.0).cloned().collect();
            if random.bool() {
                random.shuffle(&mut known);
            }
            batch.iter_mut().zip(known).for_each(|(row, key)| row.0 = key);
            let keys = Probes::exact(batch.iter().map(|row| &row.0).collect());
            store.upsert_each::<Error>(&keys, random.choice([1, 7, usize::MAX]).unwrap(), |at, old, new| {
                let (key, row, _) = batch[at].clone();
                if random.f64() < removed_share {
                    assert_eq!(old, model.remove(&key).as_deref());
                    return Ok(Verdict::Remove);
                }
                new.extend_from_slice(&row);
                assert_eq!(old, model.insert(key, row).as_deref());
                Ok(Verdict::Write)
            }).unwrap();
            store.verify().unwrap();
        }
        let mut all = Vec::new();
        store.for_each::<Error>(|key, row, _| {
            all.push((key.to_vec(), row.to_vec()));
            Ok(())
        }).unwrap();
        prop_assert!(all == model.into_iter().collect::<Vec<_>>());
    }
}

#[test]
fn the_sorter_is_stable_through_several_rounds_of_merging() {
    let (mut random, dir) = (fastrand::Rng::with_seed(5), tempfile::tempdir().unwrap());
    let sorter = Sorter::new(&disk(&dir, 1, 0), 1 << 20, 2);
    let mut buffers = [SortBuffer::default(), SortBuffer::default()];
    let mut model: Vec<_> =
        (0..120_000u32).map(|n| (key(&mut random, (n % 3) as u8), n.to_le_bytes().to_vec())).collect();
    for (batch, records) in model.chunks(500).enumerate() {
        let buffer = &mut buffers[random.usize(..2)];
        records
            .iter()
            .for_each(|(key, value)| buffer.push(&sorter, Record { key, value, batch: batch as u64 }).unwrap());
    }
    buffers.into_iter().for_each(|buffer| buffer.finish(&sorter).unwrap());
    let (merges, mut sorted) = (sorter.merge(2, 1 << 20).unwrap(), Vec::new());
    assert_eq!(merges.len(), 2);
    for mut merge in merges {
        while let Some(record) = merge.next_record().unwrap() {
            sorted.push((record.key.to_vec(), record.value.to_vec()));
        }
    }
    model.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(sorted == model);
}

#[test]
fn near_dense_integer_keys_take_under_five_bytes_each() {
    let dir = tempfile::tempdir().unwrap();
    let rows: Vec<_> = (0..200_000u64).map(|i| ((7 * i + 3).to_be_bytes().to_vec(), vec![0; 64], 0)).collect();
    let disk = disk(&dir, 1, 0);
    let stats =
        load(Store::temporary(&disk, Config::default(), memory(64 << 20)).unwrap(), Build::Bulk, 1, &rows, false)
            .stats();
    assert!(stats.index.bytes < 5 * 200_000, "{stats:?}");
    assert_eq!((stats.splits, disk.stats().write_bytes), (0, 0));
}

#[test]
fn a_store_in_memory_answers_alike_once_it_has_its_directory() {
    let dir = tempfile::tempdir().unwrap();
    for seed in 0..60 {
        let (mut random, style) = (fastrand::Rng::with_seed(seed), [0, 1, 2, 6, 7][seed as usize % 5]);
        let count = random.usize(1..1 << (1 + seed % 12));
        let mut rows = rows(&mut random, count, style, 0);
        let config = Config { has_reach: seed % 7 > 2, ..Config::default() };
        let store = Store::temporary(&disk(&dir, 1, 0), config, memory(64 << 20)).unwrap();
        let store = load(store, [Build::Bulk, Build::Insert][seed as usize % 2], 1, &rows, config.has_reach);
        let store = SharedStore::new(store, 3);
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        for (exact, limit) in [(true, 1), (true, usize::MAX), (false, 1), (false, 3), (false, usize::MAX)] {
            let (mut probes, mut found) =
                (Probes { reverse: random.bool(), limit, ..Probes::default() }, Found::new(1 << 20));
            for _ in 0..300 {
                let mut any_key = || {
                    [key(&mut random, style), key(&mut random, 6), random.choice(&rows).unwrap().0.clone()]
                        [random.usize(..3)]
                    .clone()
                };
                probes.keys.push(&any_key());
                (!exact).then(|| probes.ends.push(&any_key()));
                probes.reaches.extend((config.has_reach && !exact).then(|| random.u128(..1010)));
            }
            store.probe(&probes, usize::MAX, &mut found).unwrap();
            for probe in 0..probes.len() {
                assert!(
                    answer(&store, &probes, &found, probe) == expected(&rows, &probes.span(probe), limit),
                    "{seed} {probe}"
                );
            }
        }
    }
}

#[test]
fn exact_keys_get_the_same_answers_whether_or_not_the_rows_fit_a_hash_index() {
    let (dir, mut hashed) = (tempfile::tempdir().unwrap(), 0);
    for seed in 0..128 {
        let (mut random, style, threads) = (fastrand::Rng::with_seed(seed), seed as u8 % 8, seed as usize % 3 + 1);
        let (count, sorted_share) = (random.usize(..1 << (1 + seed % 15)), random.usize(..3));
        let mut rows = rows(&mut random, count, style, sorted_share);
        rows.retain(|row| seed % 5 == 0 || row.1.len() < 50_000);
        let budget = Store::LEAST_BYTES + random.choice([3 << 20, 6 << 20, 256 << 20]).unwrap();
        let store = Store::temporary(&disk(&dir, 2, seed), Config::default(), memory(budget)).unwrap();
        let loader =
            AdaptiveLoader::new(store, Access::Batches, random.choice([None, Some(0), Some(0)]).unwrap(), threads);
        let buffers = feed(&loader, threads, &rows, false);
        let store = loader.finish(buffers, threads).unwrap();
        hashed += usize::from(store.name() == "hashed");
        assert_eq!(store.stats().entries as usize, rows.len());
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        for limit in [1, 3, usize::MAX] {
            let mut probes = Probes { reverse: random.bool(), limit, ..Probes::default() };
            for _ in 0..random.usize(..100) {
                let known = random.choice(&rows).filter(|_| random.bool()).map(|row| row.0.clone());
                probes.keys.push(&known.unwrap_or_else(|| key(&mut random, style)));
            }
            let mut found = Found::new(random.usize(..100_000));
            store.probe(&probes, usize::MAX, &mut found).unwrap();
            for probe in 0..probes.len() {
                let expected = expected(&rows, &probes.span(probe), limit);
                assert!(answer(&*store, &probes, &found, probe) == expected, "{seed} {probe}");
            }
        }
    }
    assert!((30..100).contains(&hashed), "both kinds must be tried, and {hashed} were hashed");
}

#[test]
fn rows_beyond_the_memory_are_partitioned_unless_one_key_or_row_is_too_large() {
    let dir = tempfile::tempdir().unwrap();
    for (seed, threads, is_skewed, longest) in
        [(1, 1, false, 0), (2, 2, false, 60_000), (3, 2, true, 0), (4, 2, false, 70_000)]
    {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), std::collections::HashMap::<_, Vec<_>>::new());
        let any_key = |random: &mut fastrand::Rng| match random.u8(..100) {
            0 => vec![0; random.usize(..3)],
            1..80 if is_skewed => b"common".to_vec(),
            _ => random.u32(..50_000).to_string().into_bytes(),
        };
        let row = |number: usize| {
            let mut value = number.to_string().into_bytes();
            value.resize(if number == 80_000 { longest } else { random.usize(..1000) }, b'.');
            (any_key(&mut random), value, 0)
        };
        let rows: Vec<_> = (0..90_000).map(row).collect();
        rows.iter().for_each(|row| model.entry(&row.0[..]).or_default().push(row.1.clone()));
        let store = Store::temporary(&disk(&dir, seed as u8 % 3, seed), Config::default(), memory(32 << 20)).unwrap();
        let loader = AdaptiveLoader::new(store, Access::OnePass, None, threads);
        let buffers = feed(&loader, threads, &rows, false);
        let store = loader.finish(buffers, threads).unwrap();
        assert_eq!(store.name() == "partitioned", !is_skewed && longest < 65_000, "{seed}");

        let kind =
            Probes { reverse: seed % 2 == 0, limit: if is_skewed { 2 } else { usize::MAX }, ..Probes::default() };
        let batch = |len| Probes { keys: (0..len).map(|_| any_key(&mut random)).collect(), ..kind.clone() };
        let (batches, mut found, mut answers) = ([300, 0, 1, 5000].map(batch), Found::new(1 << 20), None);
        if store.name() == "partitioned" {
            let pass =
                store.clone().start_pass(&PassSettings { kind: kind.clone(), threads, users: 1 }).unwrap().unwrap();
            for probes in &batches {
                pass.ask(pass.hold(&[], probes).unwrap(), probes).unwrap();
            }
            answers = Some(pass.finish().unwrap());
        }
        for probes in &batches {
            match &mut answers {
                Some(answers) => drop(answers.next_batch(&mut found).unwrap()),
                None => store.probe(probes, usize::MAX, &mut found).unwrap(),
            }
            for (probe, key) in probes.keys.iter().enumerate() {
                let all = model.get(key).into_iter().flatten();
                let expected: Vec<_> = if kind.reverse { all.rev().collect() } else { all.collect() };
                assert!(answer(&*store, probes, &found, probe).iter().eq(expected.into_iter().take(kind.limit)));
                assert!(probe > 9 || store.has_any(probes.span(probe)).unwrap() == model.contains_key(key));
            }
        }
    }
}
