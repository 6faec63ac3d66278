//! Predicting a job's reads and time from its tables and this machine's calibration. All figures are modelled.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use lookaside::options::{Auto, Build, ProbeMethod, Size, Tuning};
use lookaside::{Job, Step};

use crate::model::recency_misses;
use crate::results::read_trials;
use crate::sampling::{PAGE_BYTES, Shape, shape};
use crate::statistics::{estimate, rounded};

const MIB: f64 = 1048576.0;
/// What a page costs when it is read in order, as a share of a random read.
const SEQUENTIAL_SHARE: f64 = 0.35;
/// The room that the engine asks for a hash index, in case every key repeats.
const HASH_INDEX_ROW_BYTES: f64 = 62.0;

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
    fn read(dir: &Path) -> Result<Self> {
        crate::results::Manifest::read(dir)?;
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
        let in_memory = |word: &'static str| {
            let suits =
                |arm: &str| arm.contains(word) && !arm.contains("pool") && arm.contains("bulk") == (word == "bulk");
            anyhow::Ok([cost(&suits, "build_seconds", "cache_bytes")?, cost(&suits, "probe_seconds", "rows")?])
        };
        let ([hashed_byte, hashed_probe], [insert_byte, row_probe]) = (in_memory("tuned")?, in_memory("classic")?);
        // Results without an arm for the tree are from an engine whose default it was.
        let [bulk_byte, probe] = in_memory("bulk").unwrap_or([hashed_byte, hashed_probe]);
        let [queued_read, lone_read] = ["tuned", "classic"]
            .map(|engine| cost(&|arm| arm.contains(engine) && arm.contains("pool"), "probe_seconds", "reads"));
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

/// `None` where the engine would build a tree.
fn predict_hashed(shape: &Shape, tuning: &Tuning, store_bytes: f64, costs: &Costs) -> Option<Prediction> {
    let bytes = shape.hashed_bytes.filter(|_| !shape.is_saved && !tuning.needs_tree())?;
    let in_memory = bytes * costs.hashed_byte + shape.probes * costs.hashed_probe;
    // The engine keeps room for the sorter's buffers, or else for the index.
    if bytes + (HASH_INDEX_ROW_BYTES * shape.rows).max(32.0 * MIB) < store_bytes {
        return Some(Prediction { reads: 0.0, seconds: in_memory });
    }
    let suits_partitions = store_bytes > 20.0 * MIB && bytes > store_bytes && 16.0 * shape.probes < bytes;
    let spilled_bytes = bytes + shape.probes * (40.0 + shape.hit_share * bytes / shape.rows);
    let seconds = in_memory + 2.0 * SEQUENTIAL_SHARE * costs.queued_read * spilled_bytes / PAGE_BYTES;
    (suits_partitions && !shape.is_sorted && tuning.probe == ProbeMethod::Auto)
        .then_some(Prediction { reads: bytes / PAGE_BYTES, seconds })
}

fn predict(shapes: &[Shape], tuning: &Tuning, costs: &Costs) -> Prediction {
    let (mut total, memory) = (Prediction::default(), tuning.memory.0.map_or(f64::MAX, |size| size.0 as f64));
    // The program and its workers come first.
    let pool_pages = ((memory * 0.8125).min(memory - 0.25 * memory.min(64.0 * MIB)) - 13.2 * MIB)
        / shapes.len() as f64
        / (PAGE_BYTES + 64.0);
    for shape in shapes {
        if let Some(hashed) = predict_hashed(shape, tuning, pool_pages * PAGE_BYTES, costs) {
            (total.reads, total.seconds) = (total.reads + hashed.reads, total.seconds + hashed.seconds);
            continue;
        }
        let (pages, is_by_row) = (shape.index_pages + shape.data_pages, tuning.probe == ProbeMethod::Row);
        let index_frames = tuning
            .index_cache
            .0
            .map_or(shape.index_pages.min(pool_pages * 15.0 / 16.0), |size| size.0 as f64 / PAGE_BYTES);
        let data_frames =
            tuning.data_cache.0.map_or(pool_pages - index_frames, |size| size.0 as f64 / PAGE_BYTES).max(1.0);
        let misses = |pages: f64, frames: f64| {
            let trace: Vec<_> = shape.places.iter().map(|place| (place * pages) as usize).collect();
            let window = if is_by_row { 1 } else { ((memory / 16384.0).min(8192.0) * shape.hit_share) as usize + 1 };
            let sampled =
                if frames >= pages { 0 } else { recency_misses(&trace, frames as usize, window, !shape.is_saved) };
            sampled as f64 * shape.probes * shape.hit_share / trace.len().max(1) as f64
        };
        let random_reads = misses(shape.index_pages, index_frames) + misses(shape.data_pages, data_frames);
        let by_batch = random_reads * if is_by_row { costs.lone_read } else { costs.queued_read };
        let by_sweep = (SEQUENTIAL_SHARE * pages + 0.06 * shape.probes) * costs.queued_read;
        let spills = tuning.probe == ProbeMethod::Spill
            || (tuning.probe == ProbeMethod::Auto && by_sweep < by_batch && shape.probes > 20_000.0);
        total.reads += if spills { pages + random_reads * (20_000.0 / shape.probes).min(1.0) } else { random_reads };
        total.seconds += shape.probes * if is_by_row { costs.row_probe } else { costs.probe }
            + if spills { by_sweep } else { by_batch };
        total.seconds += match tuning.build {
            _ if shape.is_saved => 0.0,
            Build::Insert => {
                pages * PAGE_BYTES * costs.insert_byte
                    + shape.rows
                        * (1.0 - index_frames / shape.index_pages / 2.0).max(0.0)
                        * f64::from(!shape.is_sorted)
                        * costs.lone_read
            }
            _ => pages * PAGE_BYTES * costs.bulk_byte + (pages - pool_pages).max(0.0) * costs.queued_read,
        };
    }
    total
}

pub fn advise(options: &Options) -> Result<String> {
    let (job, scratch) = (Job::from_file(&options.job)?, tempfile::tempdir_in(".").or_else(|_| tempfile::tempdir())?);
    if options.results.is_none() {
        let (experiments, profile, out) = (vec!["calibrate".into()], "quick".into(), scratch.path().into());
        crate::run::run(&crate::run::Options {
            experiments,
            profile,
            out,
            rounds: None,
            cache_dir: None,
            cache_disk: None,
            postgres: None,
            seed: 1,
        })?;
    }
    let costs = Costs::read(options.results.as_deref().unwrap_or(scratch.path()))?;
    let lookups = job.steps.iter().filter_map(|step| if let Step::Lookup(lookup) = step { Some(lookup) } else { None });
    let shapes: Vec<_> = lookups.map(|lookup| shape(&job, lookup)).collect::<Result<_>>()?;
    anyhow::ensure!(!shapes.is_empty(), "advise models static lookups, and this job has none");
    let roomy_bytes = |shape: &Shape| {
        shape.hashed_bytes.map_or((shape.index_pages + shape.data_pages) * PAGE_BYTES, |bytes| {
            bytes + HASH_INDEX_ROW_BYTES * shape.rows
        })
    };
    let (tuning, whole_bytes) = (&job.tuning, shapes.iter().map(roomy_bytes).sum::<f64>());
    let with_memory = |bytes: f64| Tuning {
        memory: Auto(Some(Size(bytes as usize))),
        index_cache: Auto(None),
        data_cache: Auto(None),
        ..tuning.clone()
    };
    let sizes: Vec<_> = (0..)
        .map(|doubling| 32.0 * MIB * 2f64.powi(doubling))
        .take_while(|bytes| bytes / 2.0 < 1.3 * whole_bytes + 60.0 * MIB)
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
    Ok(format!(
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
    ))
}
