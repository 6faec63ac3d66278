//! The one model of what work costs. Its figures were measured on an NVMe disk and a local database.

/// A page that is read in order, as a share of one that is read at random with many in flight.
pub const SEQUENTIAL_READ: f64 = 0.35;
/// Sorting one probe and its answer, in the same unit.
pub const SPILLED_PROBE: f64 = 0.06;
/// A pool's misses say little about a source until it has had so many probes.
pub const PROBES_BEFORE_SPILLING: u64 = 20_000;
/// Asking a database for one key, in rows that are read in bulk.
pub const ROWS_PER_KEY_ASKED: u64 = 12;
/// The same for a target, whose rows must be sorted into a tree.
pub const TARGET_ROWS_PER_KEY_ASKED: u64 = 6;
/// A target of so many rows is read in the time that it takes to find out whether it has an index.
pub const SMALL_TARGET_ROWS: u64 = 1000;
/// Reading one row of a database into a cache.
pub const BUILD_NS_PER_ROW: u64 = 200;
/// No build takes less.
pub const LEAST_BUILD_NS: u64 = 5_000_000;
/// A source with more rows than a table has bytes over this is likely to have popular keys, which a pool would serve.
pub const LEAST_TABLE_BYTES_PER_PROBE: u64 = 16;

/// Answering probes a batch at a time, in random reads.
pub fn of_batches(probes: f64, reads_per_probe: f64) -> f64 {
    // The first reads of a saved cache also fetch its page tables and inner nodes, which later probes will not.
    probes * reads_per_probe.min(2.0)
}

/// Answering them in one sweep over so many pages, in the same unit.
pub fn of_sweep(probes: f64, pages: f64) -> f64 {
    probes * SPILLED_PROBE + pages * SEQUENTIAL_READ
}
