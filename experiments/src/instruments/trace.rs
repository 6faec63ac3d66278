//! Page traces, out of a job and back through each policy.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lookaside::{Job, Step};
use serde_json::json;

use crate::measure::traces::{Recording, misses, next_uses, policy_names};
use crate::study::curve::{Curve, Stop};
use crate::study::grid::Line;
use crate::study::statistics::estimate;

/// libCacheSim's `oracleGeneral`: a time in 32 bits, an object in 64, its size in 32, and its next use in 64.
const RECORD_BYTES: usize = 24;

#[derive(clap::Args)]
pub struct Export {
    /// A job with one lookup. Its rows are not written
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// A name that ends in .txt gets a page's number on each line, and any other libCacheSim's oracleGeneral format
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(clap::Args)]
pub struct Replay {
    /// As `trace` writes it. Every object counts as one page, whatever its size
    #[arg(value_name = "FILE")]
    trace: PathBuf,
    /// The sizes of the pool, in pages [default: from a 128th of the trace's pages to all of them]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    frames: Vec<NonZeroUsize>,
    /// Print the counts of misses as JSON
    #[arg(long)]
    json: bool,
    /// Draw the miss-ratio curves here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn is_text(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "txt")
}

fn write_trace(path: &Path, trace: &[u32]) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for (at, (&page, next_use)) in trace.iter().zip(next_uses(trace)).enumerate() {
        if is_text(path) {
            writeln!(file, "{page}")?;
        } else {
            file.write_all(&(at as u32).to_le_bytes())?;
            file.write_all(&u64::from(page).to_le_bytes())?;
            // With a size of one, a cache's size there is a number of pages.
            file.write_all(&1u32.to_le_bytes())?;
            file.write_all(&next_use.map_or(-1, |next| next as i64 + 1).to_le_bytes())?;
        }
    }
    file.flush()
}

fn read_objects(path: &Path) -> Result<Vec<u64>> {
    let bytes = std::fs::read(path)?;
    if is_text(path) {
        let number = |word: &str| word.parse().with_context(|| format!("{word:?} is no page's number"));
        return str::from_utf8(&bytes)?.split_whitespace().map(number).collect();
    }
    let (records, rest) = bytes.as_chunks::<RECORD_BYTES>();
    let is_binary = bytes.is_empty() || bytes.contains(&0);
    ensure!(
        rest.is_empty() && is_binary,
        "it is not in the oracleGeneral format; a trace of lines needs a name that ends in .txt"
    );
    Ok(records.iter().map(|record| u64::from_le_bytes(std::array::from_fn(|byte| record[4 + byte]))).collect())
}

/// S3-FIFO hashes a page's number, so the engine's own numbers are kept. Larger ones are replaced, in order of first use.
fn read_trace(path: &Path) -> Result<Vec<u32>> {
    const MOST_KEPT: u64 = 1 << 26;
    let objects = read_objects(path)?;
    ensure!(!objects.is_empty(), "it has no reference");
    if objects.iter().all(|&object| object < MOST_KEPT) {
        return Ok(objects.into_iter().map(|object| object as u32).collect());
    }
    let mut numbers = HashMap::new();
    let number = |object| {
        let next = numbers.len() as u32;
        *numbers.entry(object).or_insert(next)
    };
    Ok(objects.into_iter().map(number).collect())
}

pub fn export(options: &Export) -> Result<String> {
    let mut job = Job::from_file(&options.job)?;
    let lookups = job.steps.iter().filter(|step| matches!(step, Step::Lookup(_))).count();
    let has_upsert = job.steps.iter().any(|step| matches!(step, Step::Upsert(_)));
    ensure!(lookups == 1 && !has_upsert, "a trace is of one cache, so the job must have one lookup and no upsert");
    let observer = lookaside::Observer { report_path: Some(options.out.clone()), ..Default::default() };
    let recording = Recording::attach(&mut job.tuning);
    let stats = job.stream_observed(&observer, |_| Ok(()))?;
    let store = stats.lookups[0].store;
    let trace = recording.take();
    ensure!(!trace.is_empty(), "the job used no page of a data cache");
    write_trace(&options.out, &trace).with_context(|| format!("cannot write {}", options.out.display()))?;
    let frames = store.data.capacity_bytes as usize / store.page_size;
    let caveat = match stats.settings.threads {
        1 => "",
        _ => {
            "The order depends on how the threads ran. For a trace that replays exactly, set threads = 1 in the job.\n"
        }
    };
    Ok(format!(
        "{} references; the engine read {} pages, with a pool of {frames}\n{caveat}",
        trace.len(),
        store.data.misses
    ))
}

pub fn replay(options: &Replay) -> Result<String> {
    let trace = read_trace(&options.trace).with_context(|| format!("cannot read {}", options.trace.display()))?;
    let pages = HashSet::<_>::from_iter(&trace).len();
    let mut sizes = options.frames.clone();
    if sizes.is_empty() {
        sizes = (0..8).filter_map(|halvings| NonZeroUsize::new(pages >> halvings)).collect();
    }
    sizes.sort_unstable();
    let rows: Vec<_> = sizes.into_iter().map(|frames| (frames, misses(&trace, frames))).collect();
    let ratio = |misses: &u64| *misses as f64 / trace.len() as f64;
    if let Some(path) = &options.svg {
        let stop = |(frames, misses): &(NonZeroUsize, Vec<u64>)| Stop {
            at: Some(frames.get() as f64),
            values: misses.iter().map(|misses| estimate([ratio(misses)])).collect(),
            cache_bytes: None,
            point: None,
        };
        let curve = Curve {
            line: Line { engine: String::new(), levels: Default::default() },
            title: format!("{} references to {pages} pages", trace.len()),
            factor: Some("pages in the pool".into()),
            names: policy_names().map(str::to_owned).collect(),
            stops: rows.iter().map(stop).collect(),
            crossings: Vec::new(),
            needs: None,
        };
        let svg = crate::report::curves::panels(&[&curve], "miss ratio", curve.names.len())?;
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if options.json {
        let row = |(frames, misses): &(_, Vec<u64>)| json!({ "frames": frames, "misses": HashMap::<_, _>::from_iter(policy_names().zip(misses)) });
        return Ok(format!(
            "{:#}\n",
            json!({ "references": trace.len(), "pages": pages, "pools": Vec::from_iter(rows.iter().map(row)) })
        ));
    }
    let mut text = format!("Miss ratios of {} references to {pages} pages\n{:>9}", trace.len(), "frames");
    text.extend(policy_names().map(|name| format!(" {name:>8}")));
    for (frames, misses) in &rows {
        text += &format!("\n{frames:>9}");
        text.extend(misses.iter().map(|misses| format!(" {:>8.4}", ratio(misses))));
    }
    Ok(text + "\n")
}
