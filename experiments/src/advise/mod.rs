//! Predicting a job's reads and time from its tables and this machine's calibration. All figures are modelled.

mod model;
mod sampling;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use lookaside::options::{Auto, Build, ProbeMethod, Size, Tuning};
use lookaside::strategy::{self, Outcome, Probing, TableUse, Workers, cost};
use lookaside::{Job, Step};

use self::model::recency_misses;
use crate::advise::sampling::{PAGE_BYTES, Shape, shape};
use crate::study::results::read_trials;
use crate::study::statistics::{estimate, rounded};

const MIB: f64 = 1048576.0;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// A results folder that has `calibrate` [default: calibrate now]
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    /// Print the prediction as JSON
    #[arg(long)]
    json: bool,
}

/// Seconds.
struct Costs {
    hashed_byte: f64,
    hashed_probe: f64,
    bulk_byte: f64,
    insert_byte: f64,
    probe: f64,
    row_probe: f64,
    lone_read: f64,
    queued_read: f64,
}

impl Costs {
    fn calibrate() -> Result<Self> {
        let scratch = tempfile::tempdir_in(".").or_else(|_| tempfile::tempdir())?;
        let arguments = ["calibrate".as_ref(), "--out".as_ref(), scratch.path().as_os_str()];
        crate::study::run::run(&lookaside::options::parse(arguments)?)?;
        Self::read(scratch.path())
    }
    fn read(dir: &Path) -> Result<Self> {
        crate::study::results::Manifest::read(dir)?;
        let trials = read_trials(dir)?;
        let cost = |is_wanted: &dyn Fn(&str) -> bool, seconds: &str, per: &str| {
            let own = trials
                .iter()
                .filter(|trial| {
                    trial.experiment == "calibrate" && !trial.arm.contains("slowdown") && is_wanted(&trial.arm)
                })
                .map(|trial| &trial.measured.figures);
            let each = estimate(own.filter_map(|figures| Some(figures.get(seconds)? / figures.get(per)?)));
            each.map(|each| each.median)
                .with_context(|| format!("{} has no calibration; run `lookaside-lab run calibrate`", dir.display()))
        };
        let in_memory = |is_classic: bool, is_tree: bool| {
            let suits = |arm: &str| {
                !arm.contains("pool") && arm.contains("classic") == is_classic && arm.contains("bulk") == is_tree
            };
            anyhow::Ok([cost(&suits, "build_seconds", "cache_bytes")?, cost(&suits, "probe_seconds", "rows")?])
        };
        let [hashed_byte, hashed_probe] = in_memory(false, false)?;
        let [insert_byte, row_probe] = in_memory(true, false)?;
        // Results without an arm for the tree are from an engine whose default it was.
        let [bulk_byte, probe] = in_memory(false, true).unwrap_or([hashed_byte, hashed_probe]);
        let [queued_read, lone_read] = [false, true].map(|is_classic| {
            cost(&|arm| arm.contains("classic") == is_classic && arm.contains("pool"), "probe_seconds", "reads")
        });
        Ok(Self {
            hashed_byte,
            hashed_probe,
            bulk_byte,
            insert_byte,
            probe,
            row_probe,
            lone_read: lone_read?,
            queued_read: queued_read?,
        })
    }
}

#[derive(Clone, Copy, Default, serde::Serialize)]
struct Prediction {
    reads: f64,
    seconds: f64,
}

/// The store that the engine would give a table, in `store_bytes`.
fn store_for(shape: &Shape, tuning: &Tuning, store_bytes: usize, threads: usize) -> Outcome {
    let bytes = shape.hashed_bytes.unwrap_or(shape.data_pages * PAGE_BYTES) as u64;
    let table = TableUse {
        is_exact: shape.hashed_bytes.is_some(),
        is_saved: shape.is_saved,
        has_one_connected_lookup: true,
        table_bytes: Some(bytes),
        source_rows: Some(shape.probes as u64),
    };
    strategy::loading(tuning, &table).expected(bytes, shape.rows as u64, shape.is_sorted, store_bytes, threads)
}

fn predict_hashed(shape: &Shape, is_partitioned: bool, costs: &Costs) -> Prediction {
    let bytes = shape.hashed_bytes.unwrap_or(0.0);
    let in_memory = bytes * costs.hashed_byte + shape.probes * costs.hashed_probe;
    if !is_partitioned {
        return Prediction { reads: 0.0, seconds: in_memory };
    }
    let spilled_bytes = bytes + shape.probes * (40.0 + shape.hit_share * bytes / shape.rows);
    // They are written once and read once.
    let transfers = cost::of_sweep(0.0, 2.0 * spilled_bytes / PAGE_BYTES);
    Prediction { reads: bytes / PAGE_BYTES, seconds: in_memory + transfers * costs.queued_read }
}

/// How many pages of each kind a tree's pools hold.
struct Frames {
    index: f64,
    data: f64,
}

impl Frames {
    fn of(shape: &Shape, tuning: &Tuning, store_bytes: usize, threads: usize) -> Self {
        let all = strategy::pool_pages(store_bytes, (shape.index_pages + shape.data_pages) as usize, threads) as f64;
        let given = |size: Auto<Size>| size.0.map(|size| size.0 as f64 / PAGE_BYTES);
        let index = given(tuning.index_cache).unwrap_or(shape.index_pages.min(all * 15.0 / 16.0));
        Self { index, data: given(tuning.data_cache).unwrap_or(all - index).max(1.0) }
    }
}

/// `window` probes share their reads.
fn random_reads(shape: &Shape, frames: &Frames, window: usize) -> f64 {
    let misses = |pages: f64, frames: f64| {
        if frames >= pages {
            return 0.0;
        }
        let trace: Vec<_> = shape.places.iter().map(|place| (place * pages) as usize).collect();
        let sampled = recency_misses(&trace, frames as usize, window, !shape.is_saved);
        sampled as f64 * shape.probes * shape.hit_share / trace.len().max(1) as f64
    };
    misses(shape.index_pages, frames.index) + misses(shape.data_pages, frames.data)
}

fn tree_build_seconds(shape: &Shape, build: Build, frames: &Frames, costs: &Costs) -> f64 {
    let pages = shape.index_pages + shape.data_pages;
    if shape.is_saved {
        return 0.0;
    }
    if build != Build::Insert {
        let written_pages = (pages - frames.index - frames.data).max(0.0);
        return pages * PAGE_BYTES * costs.bulk_byte + written_pages * costs.queued_read;
    }
    let reads_per_row = if shape.is_sorted { 0.0 } else { (1.0 - frames.index / shape.index_pages / 2.0).max(0.0) };
    pages * PAGE_BYTES * costs.insert_byte + shape.rows * reads_per_row * costs.lone_read
}

fn predict_tree(shape: &Shape, tuning: &Tuning, store_bytes: usize, workers: &Workers, costs: &Costs) -> Prediction {
    let frames = Frames::of(shape, tuning, store_bytes, workers.threads);
    let is_by_row = tuning.probe == ProbeMethod::Row;
    let window = if is_by_row { 1 } else { (workers.portion.rows as f64 * shape.hit_share) as usize + 1 };
    let reads = random_reads(shape, &frames, window);
    let early_share = (cost::PROBES_BEFORE_SPILLING as f64 / shape.probes).min(1.0);
    let probing = Probing {
        needs_pass: false,
        data_pages: shape.data_pages as u64,
        probes_so_far: cost::PROBES_BEFORE_SPILLING.min(shape.probes as u64),
        reads_so_far: (reads * early_share) as u64,
        expected_probes: Some(shape.probes as u64),
    };
    let (probe_cost, read_cost) =
        if is_by_row { (costs.row_probe, costs.lone_read) } else { (costs.probe, costs.queued_read) };
    let seconds = tree_build_seconds(shape, tuning.build, &frames, costs) + shape.probes * probe_cost;
    if strategy::may_spill(tuning, reads == 0.0) && strategy::spills(tuning, &probing).is_some() {
        let pages = shape.index_pages + shape.data_pages;
        let sweep_seconds = cost::of_sweep(shape.probes, pages) * costs.queued_read;
        return Prediction { reads: pages + reads * early_share, seconds: seconds + sweep_seconds };
    }
    Prediction { reads, seconds: seconds + reads * read_cost }
}

fn predict(shapes: &[Shape], tuning: &Tuning, costs: &Costs) -> Prediction {
    let (cache_bytes, workers) = strategy::cache_bytes(tuning, strategy::limit_bytes(tuning));
    let sizes: Vec<_> =
        shapes.iter().map(|shape| Some(((shape.index_pages + shape.data_pages) * PAGE_BYTES) as u64)).collect();
    let mut total = Prediction::default();
    for (shape, store_bytes) in shapes.iter().zip(strategy::shares(tuning, cache_bytes, &sizes)) {
        let own = match store_for(shape, tuning, store_bytes, workers.threads) {
            Outcome::Tree => predict_tree(shape, tuning, store_bytes, &workers, costs),
            hashed => predict_hashed(shape, hashed == Outcome::Partitioned, costs),
        };
        total.reads += own.reads;
        total.seconds += own.seconds;
    }
    total
}

pub fn advise(options: &Options) -> Result<String> {
    let job = Job::from_file(&options.job)?;
    let costs = options.results.as_deref().map_or_else(Costs::calibrate, Costs::read)?;
    let lookups = job.steps.iter().filter_map(|step| if let Step::Lookup(lookup) = step { Some(lookup) } else { None });
    let shapes: Vec<_> = lookups.map(|lookup| shape(&job, lookup)).collect::<Result<_>>()?;
    anyhow::ensure!(!shapes.is_empty(), "advise models static lookups, and this job has none");
    let tuning = &job.tuning;
    let whole_bytes: f64 = shapes.iter().map(|shape| (shape.index_pages + shape.data_pages) * PAGE_BYTES).sum();
    let is_roomy = |bytes: f64| {
        let (cache_bytes, workers) = strategy::cache_bytes(tuning, bytes as usize);
        let fits =
            |shape| store_for(shape, tuning, cache_bytes / shapes.len(), workers.threads) != Outcome::Partitioned;
        cache_bytes as f64 > 1.5 * whole_bytes && shapes.iter().all(fits)
    };
    let with_memory = |bytes: f64| Tuning {
        memory: Auto(Some(Size(bytes as usize))),
        index_cache: Auto(None),
        data_cache: Auto(None),
        ..tuning.clone()
    };
    let sizes: Vec<_> = (0..)
        .map(|doubling| 32.0 * MIB * 2f64.powi(doubling))
        .take_while(|&bytes| bytes <= 128.0 * MIB || !is_roomy(bytes / 2.0))
        .collect();
    let (now, roomy) = (predict(&shapes, tuning, &costs), sizes[sizes.len() - 1]);
    let saved: Vec<_> = shapes.iter().map(|shape| Shape { is_saved: true, ..shape.clone() }).collect();
    let mut changes = vec![
        ("--probe auto".to_owned(), predict(&shapes, &Tuning { probe: ProbeMethod::Auto, ..tuning.clone() }, &costs)),
        ("--build auto".to_owned(), predict(&shapes, &Tuning { build: Build::Auto, ..tuning.clone() }, &costs)),
        (format!("--memory {}MiB", roomy / MIB), predict(&shapes, &with_memory(roomy), &costs)),
        ("persistent = true, from the second run on".to_owned(), predict(&saved, tuning, &costs)),
    ];
    changes.retain(|change| change.1.seconds < 0.9 * now.seconds);
    changes.sort_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds));
    let curve: Vec<_> = sizes.iter().map(|&bytes| (bytes, predict(&shapes, &with_memory(bytes), &costs))).collect();
    if options.json {
        return Ok(format!(
            "{:#}\n",
            serde_json::json!({ "modelled": now, "by_memory_bytes": curve, "changes": changes })
        ));
    }
    Ok(describe(&shapes, now, &curve, &changes))
}

/// `curve` is by the memory in bytes.
fn describe(
    shapes: &[Shape],
    now: Prediction,
    curve: &[(f64, Prediction)],
    changes: &[(String, Prediction)],
) -> String {
    let describe = |shape: &Shape| {
        let (order, size) = (
            if shape.is_sorted { "sorted" } else { "unsorted" },
            ByteSize(((shape.index_pages + shape.data_pages) * PAGE_BYTES) as u64),
        );
        let distinct = shape.places.iter().map(|place| place.to_bits()).collect::<HashSet<_>>().len() as f64
            / shape.places.len().max(1) as f64;
        let [duplicates, hits, repeats] =
            [shape.duplicate_share, shape.hit_share, 1.0 - distinct].map(|share| (100.0 * share).round());
        format!(
            "{}: {} rows, {order}, {duplicates}% duplicate keys, a cache of {size}; {} probes, {hits}% hit, {repeats}% repeat a key\n",
            shape.name, shape.rows, shape.probes
        )
    };
    let slowest = curve.iter().map(|point| point.1.seconds).fold(0.0, f64::max);
    let bar = |(bytes, at): &(f64, Prediction)| {
        format!(
            "  {:>10} {:>8} s {}\n",
            ByteSize(*bytes as u64).to_string(),
            rounded(at.seconds),
            "#".repeat((40.0 * at.seconds / slowest) as usize)
        )
    };
    let change = |(change, after): &(String, Prediction)| {
        format!("  {change}: {} s, {} times as fast\n", rounded(after.seconds), rounded(now.seconds / after.seconds))
    };
    format!(
        "{}\nModelled, as the job stands: {:.0} page reads and {} s.\n\nTime against --memory:\n{}\nChanges worth making:\n{}",
        shapes.iter().map(describe).collect::<String>(),
        now.reads,
        rounded(now.seconds),
        curve.iter().map(bar).collect::<String>(),
        if changes.is_empty() {
            "  none would save a tenth of the time\n".into()
        } else {
            changes.iter().map(change).collect::<String>()
        },
    )
}
