//! Rounds of trials: every arm once a round, in a seeded random order.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::measure::trial::Bench;
use crate::study::experiment::{Experiment, QUICK};
use crate::study::results::{FORMAT, Manifest, Trial, TrialLog, read_trials};
use crate::workload::fixtures::Fixtures;
use crate::workload::label;

/// Marks an error as the command's own fault.
#[derive(Debug)]
pub struct WrongCommand;

impl std::fmt::Display for WrongCommand {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("cannot start")
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Names or files [default: four in the quick profile, all in the full]
    #[arg(value_name = "EXPERIMENT|FILE.toml")]
    pub experiments: Vec<String>,
    /// Six rounds, or ten
    #[arg(long, default_value = "quick", value_parser = ["quick", "full"])]
    pub profile: String,
    /// Instead of the profile's. Fewer than six give no intervals
    #[arg(long, value_name = "N")]
    pub rounds: Option<usize>,
    /// The results folder
    #[arg(long, value_name = "DIR", default_value = "lookaside-results")]
    pub out: PathBuf,
    /// Where tables and caches go, and so which disk is measured [default: the results folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// A folder on a second physical disk
    #[arg(long, value_name = "DIR")]
    pub cache_disk: Option<PathBuf>,
    /// A database in which the run may create and drop tables
    #[arg(long, value_name = "URL")]
    pub postgres: Option<String>,
    /// Decides the tables and the order of the trials
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

/// A folder that goes when the run ends, or else when the next run on these results starts.
struct Scratch(PathBuf);

impl Scratch {
    fn new(parent: &Path, out: &Path) -> Result<Self> {
        let name = format!(
            "lookaside-lab-{:016x}",
            xxhash_rust::xxh3::xxh3_64(out.canonicalize()?.as_os_str().as_encoded_bytes())
        );
        let dir = std::path::absolute(parent)?.join(name);
        let _ = std::fs::remove_dir_all(&dir);
        std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self(dir))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

fn check_space(experiments: &[Experiment], dir: &Path) -> Result<()> {
    let workloads = experiments
        .iter()
        .flat_map(|experiment| experiment.arms().into_iter().filter_map(|arm| experiment.workload(&arm).ok()));
    let sizes: HashSet<_> = workloads
        .map(|workload| workload.lookup_rows * (workload.columns * workload.width + 20) * (1 + workload.processes))
        .collect();
    let (needed, filesystem) = (4 * sizes.iter().sum::<usize>() as u64, rustix::fs::statvfs(dir)?);
    let [needed, free] = [needed, filesystem.f_bavail * filesystem.f_frsize].map(bytesize::ByteSize);
    ensure!(
        needed <= free,
        "the run needs about {needed} on the cache folder's disk, and {free} is free; choose another --cache-dir"
    );
    Ok(())
}

/// The manifest of an earlier run with these experiments added, or a new one.
fn manifest(options: &Options, experiments: &[Experiment], dir: &Path) -> Result<Manifest> {
    let mut manifest = Manifest {
        format: FORMAT,
        commit: env!("LAB_COMMIT").into(),
        compiler: env!("LAB_COMPILER").into(),
        seed: options.seed,
        profile: options.profile.clone(),
        rounds: options.rounds.unwrap_or(if options.profile == "full" { 10 } else { 6 }),
        machine: crate::measure::system::describe(dir)?,
        io: String::new(),
        experiments: Vec::new(),
        lacking: Default::default(),
    };
    if options.out.join("manifest.json").exists() {
        let earlier = Manifest::read(&options.out)?;
        let conditions =
            |m: &Manifest| (m.commit.clone(), m.seed, m.rounds, m.machine["kernel"].clone(), m.machine["cpu"].clone());
        ensure!(
            conditions(&earlier) == conditions(&manifest),
            "{} holds a run with another commit, seed, profile or machine; choose another --out",
            options.out.display()
        );
        manifest = earlier;
    }
    for experiment in experiments {
        // A user's own tables are named without their folders.
        let mut recorded = experiment.clone();
        recorded.workload.iter_mut().filter(|(name, _)| ["source", "table"].contains(&name.as_str())).for_each(
            |(_, path)| *path = path.as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default().into(),
        );
        match manifest.experiments.iter().find(|earlier| earlier.name == experiment.name) {
            Some(earlier) => ensure!(
                serde_json::json!(earlier) == serde_json::json!(recorded),
                "{} has changed since it was begun; choose another --out",
                experiment.name
            ),
            None => manifest.experiments.push(recorded),
        }
    }
    Ok(manifest)
}

pub fn run(options: &Options) -> Result<()> {
    let mut experiments: Vec<_> =
        options.experiments.iter().map(|name| Experiment::find(name)).collect::<Result<_>>().context(WrongCommand)?;
    if experiments.is_empty() {
        experiments = Experiment::built_in()?;
        experiments.retain(|experiment| options.profile == "full" || QUICK.contains(&experiment.name.as_str()));
    }
    std::fs::create_dir_all(&options.out).with_context(|| format!("cannot create {}", options.out.display()))?;
    let parent = options.cache_dir.as_ref().unwrap_or(&options.out);
    options
        .cache_disk
        .iter()
        .try_for_each(|dir| lookaside::devices::check_dedicated(Path::new("/sys"), dir, [parent.as_path()]))?;
    std::fs::create_dir_all(parent)?;
    let mut manifest = manifest(options, &experiments, parent).context(WrongCommand)?;
    check_space(&experiments, parent)?;
    let (mut log, scratch) = (TrialLog::open(&options.out)?, Scratch::new(parent, &options.out)?);
    let tmpfs =
        Some(Path::new("/dev/shm")).filter(|dir| dir.exists()).and_then(|dir| Scratch::new(dir, &options.out).ok());
    let dedicated = options.cache_disk.as_ref().map(|dir| Scratch::new(dir, &options.out)).transpose()?;
    let [tmpfs_dir, dedicated_dir] =
        [&tmpfs, &dedicated].map(|scratch| scratch.as_ref().map(|scratch| scratch.0.clone()));
    let fixtures = Fixtures::new(&scratch.0, options.seed, options.postgres.clone());
    let mut bench =
        Bench { fixtures, tmpfs: tmpfs_dir, dedicated: dedicated_dir, seed: options.seed, proxies: Default::default() };

    let done: HashSet<_> =
        read_trials(&options.out)?.into_iter().map(|trial| (trial.experiment, trial.arm, trial.round)).collect();
    let mut schedule = Vec::new();
    for experiment in &experiments {
        let (mut arms, lacking) = (Vec::new(), manifest.lacking.entry(experiment.name.clone()).or_default());
        for arm in experiment.arms() {
            let (label, workload) = (label(&arm), experiment.workload(&arm)?);
            match bench.lacks(&workload) {
                Some(need) => drop(lacking.insert(label, need.into())),
                None => arms.push((label, workload)),
            }
        }
        let mut random = fastrand::Rng::with_seed(options.seed);
        for round in 1..=manifest.rounds {
            random.shuffle(&mut arms);
            let fresh = arms.iter().filter(|arm| !done.contains(&(experiment.name.clone(), arm.0.clone(), round)));
            schedule.extend(fresh.map(|(arm, workload)| {
                (
                    Trial { experiment: experiment.name.clone(), arm: arm.clone(), round, ..Trial::default() },
                    workload.clone(),
                )
            }));
        }
    }
    manifest.write(&options.out)?;

    let (bar, started, total) = (ProgressBar::new(schedule.len() as u64), Instant::now(), schedule.len());
    bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?);
    for (index, (mut trial, workload)) in schedule.into_iter().enumerate() {
        let left = HumanDuration(started.elapsed().mul_f64((total - index) as f64 / index.max(1) as f64));
        let place = format!("{}, round {} of {}", trial.experiment, trial.round, manifest.rounds);
        if !bar.message().starts_with(&place) && bar.is_hidden() {
            eprintln!("{place} (trial {} of {total}, about {left} left)", index + 1);
        }
        bar.set_message(format!("{place}, about {left} left"));
        match bench.run(&workload) {
            Ok(measured) => trial.measured = measured,
            Err(error) => {
                bar.suspend(|| eprintln!("{} ({}) failed: {error:#}", trial.experiment, trial.arm));
                trial.error = format!("{error:#}")
                    .split(' ')
                    .map(|word| if word.contains('/') { "…" } else { word })
                    .collect::<Vec<_>>()
                    .join(" ");
            }
        }
        if manifest.io.is_empty()
            && workload.engine == crate::workload::Engine::Tuned
            && trial.measured.figures.get("reads").is_some_and(|&reads| reads > 0.0)
        {
            manifest.io.clone_from(&trial.measured.io);
            manifest.write(&options.out)?;
        }
        log.add(&trial)?;
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(())
}
