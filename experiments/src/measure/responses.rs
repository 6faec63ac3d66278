//! What a trial measures. docs/experiments.md defines each response.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use lookaside::{LookupStats, Stats};

use super::series::Interval;
use super::subject::Testimony;
use super::system::Figures;

const FIXED: &str = "seconds build_seconds probe_seconds cpu_seconds peak_rss_bytes rows lookups reads reads_per_lookup \
    read_requests reads_per_second cpu_us_per_read cpu_us_per_lookup system_calls system_calls_per_read \
    splits index_bytes data_bytes cache_bytes pool_bytes pool_asked_bytes pool_obtained_bytes \
    queries sorted_by_engine refused restart_differs residency \
    read_latency_p50_us read_latency_p99_us read_latency_p999_us batch_latency_p50_us batch_latency_p99_us batch_latency_p999_us \
    engine_read_bytes engine_write_bytes process_read_bytes process_write_bytes device_read_bytes device_write_bytes \
    r/s rkB/s rrqm/s r_await rareq-sz w/s wkB/s wrqm/s w_await wareq-sz aqu-sz %util \
    writer_r/s writer_w/s writer_wkB/s writer_w_await writer_%util iowait_seconds io_pressure_seconds \
    vmstat_pgpgin vmstat_pgpgout vmstat_pswpin vmstat_pswpout vmstat_pgmajfault vmstat_context_switches miss_ratio";

impl Measured {
    pub fn missed_its_pools(&self) -> bool {
        self.flag.contains("pool_obtained_bytes")
    }
}

pub const PERCENTILES: [(&str, f64); 3] = [("p50", 50.0), ("p99", 99.0), ("p999", 99.9)];

/// The columns of trials.csv that hold numbers.
pub fn names() -> Vec<String> {
    let of_traces = super::traces::policy_names().map(|policy| format!("miss_ratio_{policy}"));
    FIXED.split_whitespace().map(str::to_owned).chain(of_traces).collect()
}

/// The settings that the engine obtained, by the names of their options. One that played no part is left out.
pub type Obtained = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub struct Measured {
    pub figures: Figures,
    pub digest: String,
    pub obtained: Obtained,
    /// How the witnesses disagree, if they do.
    pub flag: String,
    /// Buckets of nanoseconds, each as its highest value and its count, if they are to be kept.
    pub read_latencies: Vec<(u64, u64)>,
    pub series: Vec<Interval>,
}

/// Adds the responses that are one figure over another.
pub fn add_rates(figures: &mut Figures) {
    for (rate, scale, total, count) in [
        ("reads_per_lookup", 1.0, "reads", "lookups"),
        ("cpu_us_per_read", 1e6, "cpu_seconds", "read_requests"),
        ("cpu_us_per_lookup", 1e6, "cpu_seconds", "lookups"),
        ("system_calls_per_read", 1.0, "system_calls", "read_requests"),
    ] {
        if let (Some(&total), Some(&count @ 1.0..)) = (figures.get(total), figures.get(count)) {
            figures.insert(rate.into(), scale * total / count);
        }
    }
}

/// The names that a trial's obtained settings may have.
pub const SETTINGS: [&str; 12] = [
    "threads",
    "store",
    "probe",
    "mode",
    "build",
    "eviction",
    "page-size",
    "io",
    "ring",
    "queue-depth",
    "page-cache",
    "device",
];

fn obtained(stats: &Stats) -> Obtained {
    let mut obtained = Obtained::new();
    let mut put = |name: &str, value: &dyn ToString| drop(obtained.insert(name.into(), value.to_string()));
    let Some(lookup) = stats.lookups.first() else { return obtained };
    let settings = &stats.settings;
    put("threads", &settings.threads);
    for decision in &lookup.strategy {
        put(&decision.subject, &decision.choice);
    }
    if lookup.store.height > 0 && !lookup.hashed {
        put("build", &settings.build);
        put("eviction", &settings.eviction);
        put("page-size", &lookup.store.page_size);
    }
    if stats.io.reads + stats.io.writes > 0 {
        put("io", &stats.io.backend);
        put("ring", &settings.ring.join("+"));
        put("queue-depth", &settings.queue_depth);
        put("page-cache", &if stats.io.direct { "bypass" } else { "use" });
    }
    obtained
}

/// What the pools of a tree can hold. `None` for a store that has none, and after a sweep, which borrows from them.
pub fn pool_capacity(stats: &Stats) -> Option<u64> {
    let store = stats.lookups.first()?.store;
    let obtained = obtained(stats);
    (obtained.get("store")? == "tree" && obtained.get("probe")? != "spill")
        .then_some(store.index.capacity_bytes + store.data.capacity_bytes)
}

fn merged<'a>(buckets: impl Iterator<Item = &'a (u64, u64)>) -> Histogram<u64> {
    let mut merged = Histogram::new(2).expect("two digits are allowed");
    for &(nanoseconds, count) in buckets {
        merged.record_n(nanoseconds, count).expect("the histogram grows as need be");
    }
    merged
}

/// Times are those of the slowest process, and counts are summed.
pub fn summarise(testimonies: &[Testimony]) -> Measured {
    let all = || testimonies.iter().map(|testimony| &testimony.stats);
    let sum = |figure: fn(&Stats) -> u64| all().map(figure).sum::<u64>() as f64;
    let of_lookups =
        |figure: fn(&LookupStats) -> u64| all().flat_map(|stats| &stats.lookups).map(figure).sum::<u64>() as f64;
    let phase = |name: &str| all().filter_map(|stats| stats.phase_seconds.get(name)).copied().fold(0.0, f64::max);
    let first = &testimonies[0];
    let figures = [
        ("seconds", all().map(|stats| stats.seconds).fold(0.0, f64::max)),
        ("build_seconds", phase("build")),
        ("probe_seconds", phase("probe")),
        ("peak_rss_bytes", sum(|stats| stats.peak_rss_bytes)),
        ("rows", sum(|stats| stats.rows_in)),
        ("lookups", of_lookups(|lookup| lookup.counts.hits + lookup.counts.misses)),
        ("reads", of_lookups(|lookup| lookup.store.index.misses + lookup.store.data.misses)),
        ("read_requests", sum(|stats| stats.io.reads)),
        ("reads_per_second", sum(|stats| stats.io.reads) / phase("probe").max(1e-9)),
        ("splits", of_lookups(|lookup| lookup.store.splits)),
        ("index_bytes", of_lookups(|lookup| lookup.store.index.bytes)),
        ("data_bytes", of_lookups(|lookup| lookup.store.data.bytes)),
        ("cache_bytes", of_lookups(|lookup| lookup.store.index.bytes + lookup.store.data.bytes)),
        ("pool_bytes", of_lookups(|lookup| lookup.store.index.pool_bytes + lookup.store.data.pool_bytes)),
        ("queries", of_lookups(|lookup| lookup.queries)),
        ("sorted_by_engine", of_lookups(|lookup| lookup.sorted_by_engine.into())),
        ("refused", f64::from(first.was_refused)),
        ("engine_read_bytes", sum(|stats| stats.io.read_bytes)),
        ("engine_write_bytes", sum(|stats| stats.io.write_bytes)),
    ];
    let mut figures: Figures = figures.into_iter().map(|(name, value)| (name.into(), value)).collect();
    figures.extend(pool_capacity(&first.stats).map(|bytes| ("pool_obtained_bytes".into(), bytes as f64)));
    figures.extend(first.miss_ratios.clone());
    for (name, value) in testimonies.iter().flat_map(|testimony| &testimony.process) {
        *figures.entry(name.clone()).or_default() += value;
    }
    let reads = merged(all().flat_map(|stats| &stats.io.read_latency_ns));
    let batches = merged(all().flat_map(|stats| &stats.batch_latency_ns));
    for (what, histogram) in [("read", &reads), ("batch", &batches)] {
        for (name, percent) in PERCENTILES.iter().filter(|_| !histogram.is_empty()) {
            figures.insert(format!("{what}_latency_{name}_us"), histogram.value_at_percentile(*percent) as f64 / 1e3);
        }
    }
    Measured {
        figures,
        digest: format!("{:016x}", first.digest),
        obtained: obtained(&first.stats),
        read_latencies: reads
            .iter_recorded()
            .map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()))
            .collect(),
        ..Measured::default()
    }
}
