//! Commits on a disk that fails and loses power. `LOOKASIDE_SCHEDULES` sets how many seeds are tried.

use std::collections::BTreeMap;

use lookaside_store::btree::{Build, Config, LoadBatch, Loader, Verdict};
use lookaside_store::commit::SavedCache;
use lookaside_store::io::{Disk, DiskConfig, Faults, SimulatedDisk};
use lookaside_store::memory::{Ledger, Reservation};
use lookaside_store::paging::{Eviction, PageSize};
use lookaside_store::{Error, Result};

type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

const CONFIG: Config = Config {
    page_size: PageSize::MIN,
    eviction: Eviction::S3Fifo,
    index_pool_bytes: Some(8192),
    data_pool_bytes: Some(8192),
    has_reach: false,
};

fn memory() -> Reservation {
    Ledger::new(16 << 20).reserve(16 << 20, "the test").unwrap()
}

/// Replaces the cache with `changes`, or applies them to it. An empty row deletes its key.
fn write(cache: &SavedCache, changes: &Contents, replace: bool, repack: bool) -> Result<()> {
    let mut writer = cache.writer(0, || {})?;
    let mut store = if replace {
        let loader = Loader::new(writer.empty_store(CONFIG, memory())?, Build::Bulk, 1);
        loader.append(&LoadBatch {
            keys: changes.keys().collect(),
            rows: changes.values().collect(),
            reaches: Vec::new(),
        })?;
        loader.finish(Vec::new())?
    } else {
        let mut store = writer.continued_store(CONFIG, memory())?;
        for (key, row) in changes {
            store.upsert::<Error>(key, |_, new| {
                new.extend_from_slice(row);
                Ok(if row.is_empty() { Verdict::Remove } else { Verdict::Write })
            })?;
        }
        store
    };
    writer.commit(&mut store, b"definition")?;
    if repack {
        writer.repack(CONFIG, store.into_memory(), b"definition")?;
    }
    Ok(())
}

fn read(cache: &SavedCache) -> Result<Contents> {
    let mut contents = Contents::new();
    if let Some(snapshot) = cache.snapshot()? {
        assert_eq!(snapshot.definition()?, b"definition");
        let mut store = snapshot.store(CONFIG, memory())?;
        store.verify()?;
        store.for_each::<Error>(|key, row, _| {
            contents.insert(key.to_vec(), row.to_vec());
            Ok(())
        })?;
    }
    Ok(contents)
}

/// Several writers in a row, each with a fault. Says what went wrong, if anything did.
fn run_schedule(seed: u64, ignored_syncs: u64) -> Result<(), String> {
    let (mut random, simulated) = (fastrand::Rng::with_seed(seed), SimulatedDisk::new(seed));
    let disk = Disk::open(DiskConfig { simulated: Some(simulated.clone()), ..DiskConfig::new("/simulated") }).unwrap();
    let cache = SavedCache::new(&disk, "c");
    // Every version that the disk may show after a restart; the last is what it shows now.
    let (mut possible, mut operations) = (vec![Contents::new()], 40);
    for round in 0..6 {
        let row =
            |random: &mut fastrand::Rng| vec![round; if random.u8(..60) == 0 { 9000 } else { random.usize(1..400) }];
        let mut changes: Contents =
            (0..random.usize(1..60)).map(|_| ([random.u8(..), 7].repeat(30), row(&mut random))).collect();
        let replace = random.u8(..3) == 0;
        let mut new = if replace { Contents::new() } else { possible.last().unwrap().clone() };
        let deleted_share = *random.choice(&[0.0, 0.3, 0.95]).unwrap();
        changes.extend(new.keys().filter(|_| random.f64() < deleted_share).map(|key| (key.clone(), Vec::new())));
        new.extend(changes.clone());
        new.retain(|_, row| !row.is_empty());

        let at = Some(if random.bool() {
            random.u64(..operations + 2)
        } else {
            operations.saturating_sub(random.u64(..10))
        });
        let loses_power = random.u8(..4) > 0;
        let faults = match random.u8(..4) {
            0 => Faults::default(),
            _ if loses_power => Faults { power_loss_at: at, ..Faults::default() },
            _ => Faults { fail_at: at, ..Faults::default() },
        };
        simulated.schedule(Faults {
            ignored_syncs: if round > 0 && !possible[0].is_empty() { ignored_syncs } else { 0 },
            ..faults
        });
        if write(&cache, &changes, replace, random.u8(..4) == 0).is_ok() {
            operations = simulated.operations();
            possible.clear();
        }
        possible.push(new);
        if loses_power {
            simulated.power_cycle()
        } else {
            simulated.schedule(Faults::default())
        }

        let found = read(&cache).map_err(|error| format!("seed {seed}, round {round}: {error}"))?;
        if !possible.contains(&found) {
            return Err(format!("seed {seed}, round {round}: neither the old version nor the new"));
        }
        possible.retain(|_| !loses_power);
        possible.push(found);
    }
    Ok(())
}

#[test]
fn a_cache_reopens_as_the_old_or_the_new_version() {
    let schedules = std::env::var("LOOKASIDE_SCHEDULES").map_or(1000, |count| count.parse().unwrap());
    assert_eq!((0..schedules).try_for_each(|seed| run_schedule(seed, 0)), Ok(()));
}

/// A writer syncs once on opening, then the index file, the data file, the first meta page, and the others.
#[test]
fn every_sync_of_a_commit_is_needed() {
    for (name, syncs) in [("index pages", 0b10), ("data pages", 0b100), ("meta pages", 0b11000)] {
        assert!((0..1000).any(|seed| run_schedule(seed, syncs).is_err()), "no schedule needs the sync of the {name}");
    }
}
