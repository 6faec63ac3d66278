//! How a store is probed, and how many are built at once.

use super::{Chosen, cost};
use crate::options::{ProbeMethod, Tuning};
use crate::stats::Decision;

/// How the probing of a store that does not fit has gone so far.
pub struct Probing {
    /// Whether the store has no other way than one pass.
    pub needs_pass: bool,
    pub data_pages: u64,
    pub probes_so_far: u64,
    pub reads_so_far: u64,
    /// In all, if the source's length is known.
    pub expected_probes: Option<u64>,
}

/// Whether [`spills`] need be asked.
pub fn may_spill(tuning: &Tuning, store_fits: bool) -> bool {
    tuning.probe == ProbeMethod::Spill || (tuning.probe == ProbeMethod::Auto && !store_fits)
}

/// Why the rest of the probes should wait for one pass, if they should.
pub fn spills(tuning: &Tuning, probing: &Probing) -> Option<String> {
    let &Probing { needs_pass, data_pages, probes_so_far, reads_so_far, expected_probes } = probing;
    if tuning.probe == ProbeMethod::Spill {
        return Some("--probe spill was given".into());
    }
    if needs_pass {
        return Some("partitions are read one at a time".into());
    }
    if probes_so_far < cost::PROBES_BEFORE_SPILLING {
        return None;
    }
    // With no idea of the source's length, as many probes are expected as there have been.
    let to_come =
        expected_probes.and_then(|expected| expected.checked_sub(probes_so_far)).unwrap_or(probes_so_far) as f64;
    let by_batches = cost::of_batches(to_come, reads_so_far as f64 / probes_so_far as f64);
    let by_sweep = cost::of_sweep(to_come, data_pages as f64);
    (by_sweep < by_batches).then(|| {
        format!("after {probes_so_far} probes, the rest would cost {by_batches:.0} random reads, and a sweep as much as {by_sweep:.0}")
    })
}

/// `spilled` is what [`spills`] said, if the lookup spilled.
pub fn probe_decision(tuning: &Tuning, store_fits: bool, spilled: Option<&str>) -> Decision {
    let (choice, reason) = match (spilled, tuning.probe) {
        (Some(reason), _) => ("spill", reason),
        (_, ProbeMethod::Row) => ("row", "--probe row was given"),
        (_, ProbeMethod::Batch) => ("batch", "--probe batch was given"),
        _ if store_fits => ("batch", "the store fits in memory"),
        _ => ("batch", "its probes could not wait, or cost less than a sweep would"),
    };
    Chosen::new((), reason).reported("probe", choice)
}

/// Whether a dynamic cache that fits is read whole before its first row. A source with more rows than the cache has
/// pages will want most of them, and they come sooner in order and on several threads.
pub fn reads_all_first(tuning: &Tuning, data_pages: usize, source_rows: Option<u64>) -> bool {
    tuning.probe != ProbeMethod::Row && source_rows.is_some_and(|rows| rows > data_pages as u64)
}

/// How many of a job's caches are built at once. A file keeps every thread busy, and a database leaves them waiting.
pub fn builders(tuning: &Tuning, caches: usize, from_databases: usize, threads: usize) -> usize {
    tuning.concurrent_builds.0.unwrap_or(from_databases.min(2 * threads)).clamp(1, caches.max(1))
}
