//! The fresh process in which a trial's job runs, through the library's public interface.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use lookaside::{Counters, ErrorKind, Observer};
use serde::{Deserialize, Serialize};

use super::system::{Figures, own_figures, own_figures_since};
use super::traces::Recording;
use crate::workload::Workload;

#[derive(Serialize, Deserialize)]
pub struct Order {
    job: String,
    /// The columns that make up the answer, or none for all.
    digested: Vec<String>,
    /// Time to waste, as a share of the time taken.
    slowdown: f64,
    is_traced: bool,
    /// Whether it says when it is ready, and then waits for a byte on its input.
    waits: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Testimony {
    pub stats: lookaside::Stats,
    /// Does not depend on the order of the rows.
    pub digest: u64,
    pub process: Figures,
    pub miss_ratios: Figures,
    pub was_refused: bool,
}

/// Starts processes, with the files in which they leave further records.
#[derive(Clone, Default)]
pub struct Launcher {
    pub counter_log: Option<PathBuf>,
    /// With this, the process runs under strace.
    pub call_counts: Option<PathBuf>,
    /// Whether the processes wait for [`start_together`].
    pub waits: bool,
}

impl Launcher {
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(if self.call_counts.is_some() { Path::new("strace") } else { program });
        if let Some(file) = &self.call_counts {
            command.args(["--follow-forks", "--summary-only", "--summary-columns=calls", "-o"]).arg(file).arg(program);
        }
        command.env(Counters::LOG_VARIABLE, self.counter_log.clone().unwrap_or_default());
        command
    }

    /// Those of the last process that ended, if they were counted.
    pub fn system_calls(&self) -> Result<Option<f64>> {
        let Some(file) = &self.call_counts else { return Ok(None) };
        let summary = std::fs::read_to_string(file)?;
        let total = summary.lines().find_map(|line| line.strip_suffix("total")).context("strace gave no total")?;
        Ok(Some(total.trim().parse()?))
    }

    pub fn start(&self, job: &toml::Table, workload: &Workload) -> Result<Child> {
        let digested = if workload.table.is_none() { vec!["n".into(), "c1".into()] } else { Vec::new() };
        let order = Order {
            job: job.to_string(),
            digested,
            slowdown: workload.slowdown,
            is_traced: workload.trace,
            waits: self.waits,
        };
        let mut command = self.command(&std::env::current_exe()?);
        // The environment keeps a password out of the process list.
        command.arg("trial").env("LOOKASIDE_LAB_ORDER", serde_json::to_string(&order)?);
        Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
    }
}

/// Otherwise the first of many short jobs could end before the last had begun.
pub fn start_together(children: &mut [Child]) {
    // A process that has failed says why when it is heard.
    for output in children.iter_mut().flat_map(|child| &mut child.stdout) {
        let _ = output.read_exact(&mut [0]);
    }
    for input in children.iter_mut().flat_map(|child| &mut child.stdin) {
        let _ = input.write_all(b"\n");
    }
}

fn wait_for_the_others() -> std::io::Result<()> {
    std::io::stdout().write_all(b"\n")?;
    // Not through the buffered input, which might take some of a source that follows.
    rustix::io::read(std::io::stdin(), &mut [0])?;
    Ok(())
}

pub fn hear(child: Child) -> Result<Testimony> {
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Runs a job that is not itself a trial.
pub fn run_aside(job: &toml::Table, workload: &Workload) -> Result<Testimony> {
    hear(Launcher::default().start(job, &Workload { slowdown: 0.0, trace: false, ..workload.clone() })?)
}

/// The sum of the rows' hashes.
fn digest(batch: &RecordBatch, digested: &[String]) -> lookaside::Result<u64> {
    let mut hashes = vec![0u64; batch.num_rows()];
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        if digested.is_empty() || digested.contains(field.name()) {
            let text = arrow_cast::cast(column, &arrow_schema::DataType::Utf8)?;
            for (hash, cell) in hashes.iter_mut().zip(text.as_string::<i32>()) {
                *hash = xxhash_rust::xxh3::xxh3_64_with_seed(cell.unwrap_or("\0").as_bytes(), *hash);
            }
        }
    }
    Ok(hashes.into_iter().fold(0, u64::wrapping_add))
}

pub fn perform(order: &Order) -> Result<Testimony> {
    let mut job = lookaside::Job::from_toml(&order.job, "trial".as_ref())?;
    let recording = order.is_traced.then(|| Recording::attach(&mut job.tuning));
    let observer = Observer::default();
    let mut sum = 0u64;
    let consume = |batch| digest(&batch, &order.digested).map(|own| sum = sum.wrapping_add(own));
    let before = own_figures()?;
    if order.waits {
        wait_for_the_others()?;
    }
    let started = Instant::now();
    let mut stats = match observer.with_counter_log(|| job.stream_observed(&observer, consume)) {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            return Ok(Testimony { was_refused: true, ..Testimony::default() });
        }
        outcome => outcome?,
    };
    let until = started + started.elapsed().mul_f64(1.0 + order.slowdown);
    while Instant::now() < until {}
    stats.seconds = started.elapsed().as_secs_f64();
    let process = own_figures_since(&before)?;
    let miss_ratios = recording.map(|recording| recording.miss_ratios(&stats)).unwrap_or_default();
    Ok(Testimony { stats, digest: sum, process, miss_ratios, was_refused: false })
}
