//! What a run did. `--stats` writes this as JSON.

use std::collections::BTreeMap;

use std::time::Instant;

use lookaside_store::btree::Build;
use lookaside_store::choice::Choice;
use lookaside_store::io::PageCache;
use lookaside_store::probe::StoreStats;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::budget::Budget;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheUse {
    Built,
    Reused,
    /// Another lookup of the job has the same cache.
    Shared,
    Uncached,
    #[default]
    Unused,
}

/// The first five add up to the rows that a lookup saw.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub hits: u64,
    pub misses: u64,
    pub null_keys: u64,
    pub skipped: u64,
    pub bad_rows: u64,
    pub inserted: u64,
    pub updated: u64,
    #[serde(default)]
    pub new_versions: u64,
    /// By a row of the source.
    #[serde(default)]
    pub deleted: u64,
    /// Keys that were deleted because the source lacks them.
    #[serde(default)]
    pub absent: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, other: Self) {
        self.hits += other.hits;
        self.misses += other.misses;
        self.null_keys += other.null_keys;
        self.skipped += other.skipped;
        self.bad_rows += other.bad_rows;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.new_versions += other.new_versions;
        self.deleted += other.deleted;
        self.absent += other.absent;
    }
}

/// One choice that the engine made for a lookup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// `store`, `probe` or `mode`.
    pub subject: String,
    pub choice: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LookupStats {
    pub name: String,
    pub is_dynamic: bool,
    #[serde(flatten)]
    pub counts: Counts,
    pub cache: CacheUse,
    /// Why the cache was rebuilt, or how old it is.
    pub cache_remark: Option<String>,
    pub build_seconds: f64,
    /// Whether the table's rows came out of order, so that a bulk load sorted them.
    pub sorted_by_engine: bool,
    /// Whether the cache got a hash index in place of a B+tree.
    #[serde(default)]
    pub hashed: bool,
    /// `row`, `batch` or `spill`, as obtained.
    pub probe: String,
    #[serde(default)]
    pub strategy: Vec<Decision>,
    /// Uncached queries.
    pub queries: u64,
    #[serde(flatten)]
    pub store: StoreStats,
    /// Keys with their counts, which are lower bounds where very many keys missed.
    pub commonest_misses: Vec<(String, u64)>,
    pub miss_counts_are_exact: bool,
    /// Why a sample of them missed.
    pub miss_reasons: Vec<String>,
}

/// Transfers on cache and spill files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IoSummary {
    pub backend: String,
    /// Whether every such file had O_DIRECT. With no files, whether it was demanded.
    pub direct: bool,
    pub reads: u64,
    pub writes: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// An HDR histogram's buckets, each as its highest value and its count.
    pub read_latency_ns: Vec<(u64, u64)>,
}

/// The settings obtained.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub memory_bytes: usize,
    pub threads: usize,
    pub queue_depth: usize,
    #[serde(default)]
    pub ring: Vec<String>,
    pub build: String,
    pub eviction: String,
    pub page_cache: String,
    pub concurrent_builds: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    #[default]
    Done,
    /// The figures are those of the work that had been done by then.
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    #[serde(default)]
    pub status: Status,
    #[serde(default)]
    pub error: Option<Error>,
    pub rows_in: u64,
    pub rows_out: u64,
    /// Of the whole process, as the kernel counts it.
    pub peak_rss_bytes: u64,
    pub seconds: f64,
    /// `plan`, `build`, `probe` and `finish`. Builds may overlap one another and the probing.
    pub phase_seconds: BTreeMap<String, f64>,
    pub settings: Settings,
    pub io: IoSummary,
    /// How long each source batch took, as HDR buckets.
    pub batch_latency_ns: Vec<(u64, u64)>,
    pub lookups: Vec<LookupStats>,
    /// Skipped lines, fallbacks and warnings.
    pub notes: Vec<String>,
}

impl Stats {
    /// Adds what is known about the run as a whole.
    pub(crate) fn completed(mut self, budget: &Budget, started: Instant) -> Self {
        let (tuning, io) = (&budget.tuning, budget.disk.stats());
        self.notes.extend(
            budget.disk.refusal().map(|reason| format!("io_uring is not available here ({reason}), so pread was used")),
        );
        let built: f64 = self
            .lookups
            .iter()
            .filter(|lookup| lookup.cache != CacheUse::Shared)
            .map(|lookup| lookup.build_seconds)
            .sum();
        self.phase_seconds.insert("build".into(), built);
        self.phase_seconds.entry("probe".into()).and_modify(|seconds| {
            *seconds = (*seconds - built / self.settings.concurrent_builds.max(1) as f64).max(0.0)
        });
        let status = procfs::process::Process::myself().and_then(|process| process.status());
        for lookup in &mut self.lookups {
            for text in [&mut lookup.name].into_iter().chain(&mut lookup.cache_remark) {
                *text = crate::secrets::without_environment(text);
            }
        }
        Stats {
            peak_rss_bytes: status.ok().and_then(|status| status.vmhwm).unwrap_or(0) * 1024,
            seconds: started.elapsed().as_secs_f64(),
            settings: Settings {
                memory_bytes: budget.limit_bytes,
                threads: budget.threads,
                queue_depth: budget.disk.queue_depth(),
                ring: tuning.ring.iter().map(|feature| feature.name().into()).collect(),
                build: if tuning.build == Build::Auto { Build::Bulk } else { tuning.build }.name().into(),
                eviction: tuning.eviction.unwrap_or_default().name().into(),
                page_cache: tuning.page_cache.name().into(),
                ..self.settings
            },
            io: IoSummary {
                backend: budget.disk.backend().name().into(),
                direct: io.buffered_files == 0 && (io.direct_files > 0 || tuning.page_cache == PageCache::Bypass),
                reads: io.reads,
                writes: io.writes,
                read_bytes: io.read_bytes,
                write_bytes: io.write_bytes,
                read_latency_ns: buckets(&io.read_latency_ns),
            },
            ..self
        }
    }
}

pub(crate) fn buckets(histogram: &hdrhistogram::Histogram<u64>) -> Vec<(u64, u64)> {
    histogram.iter_recorded().map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect()
}
