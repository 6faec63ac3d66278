//! Starting a run, or going on with one.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::experiment::{Experiment, QUICK};
use super::results::{FORMAT, Manifest, TrialLog, read_trials};
use super::schedule::Runner;
use crate::measure::Bench;
use crate::measure::devices::{Character, Disks, emulated_kind};

/// The quick profile leaves out the built-in arms that have larger tables.
const QUICK_TABLE_BYTES: u64 = 100_000_000;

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
    /// Six rounds on the smaller tables, or ten on all, with crossings narrowed and tried
    #[arg(long, default_value = "quick", value_parser = ["quick", "full"])]
    pub profile: String,
    /// Instead of the profile's. Fewer than six give no intervals
    #[arg(long, value_name = "N")]
    pub rounds: Option<usize>,
    /// How often each crossing is narrowed [default: 0, or 2 in the full profile]
    #[arg(long, value_name = "N")]
    pub narrowings: Option<usize>,
    /// At how many new sizes each side of a crossing is tried [default: 0, or 2 in the full profile]
    #[arg(long, value_name = "N")]
    pub predictions: Option<usize>,
    /// The results folder
    #[arg(long, value_name = "DIR", default_value = "lookaside-results")]
    pub out: PathBuf,
    /// Where tables and caches go, and so which disk is measured [default: the results folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// A folder on a second physical disk
    #[arg(long, value_name = "DIR")]
    pub cache_disk: Option<PathBuf>,
    /// Folders on emulated devices, as scripts/emulate gives them
    #[arg(long, value_name = "DIR:...", env = "LOOKASIDE_EMULATED", value_delimiter = ':')]
    pub emulated: Vec<PathBuf>,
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

/// A table is there as a file, as a cache or two, and while it is sorted. Crossings add further tables.
fn check_space(experiments: &[(Experiment, u64)], dir: &Path) -> Result<()> {
    let mut sizes = BTreeSet::new();
    for (experiment, most_table_bytes) in experiments {
        for arm in experiment.arms() {
            let workload = experiment.workload(&arm)?;
            let copies = if workload.copies { workload.processes as u64 } else { 0 };
            let bytes = Some(workload.table_bytes()).filter(|bytes| bytes <= most_table_bytes);
            sizes.extend(bytes.map(|bytes| (bytes.saturating_mul(5 + copies), workload.order as u8)));
        }
    }
    let filesystem = rustix::fs::statvfs(dir)?;
    let needed = bytesize::ByteSize(sizes.into_iter().map(|(bytes, _)| bytes).fold(0, u64::saturating_add));
    let free = bytesize::ByteSize(filesystem.f_bavail * filesystem.f_frsize);
    ensure!(
        needed <= free,
        "the run needs about {needed} on the cache folder's disk, and {free} is free; choose another --cache-dir"
    );
    Ok(())
}

/// What must be the same for a run to go on.
fn conditions(own: &Manifest) -> [(&'static str, serde_json::Value); 10] {
    [
        ("format", own.format.into()),
        ("commit", own.commit.clone().into()),
        ("--seed", own.seed.into()),
        ("--profile", own.profile.clone().into()),
        ("--rounds", own.rounds.into()),
        ("--narrowings", own.narrowings.into()),
        ("--predictions", own.predictions.into()),
        ("kernel", own.machine["kernel"].clone()),
        ("processor", own.machine["cpu"].clone()),
        ("disk", own.machine["device"].clone()),
    ]
}

/// The size and time of each of the user's own tables.
fn own_tables(experiment: &Experiment) -> Result<Vec<String>> {
    let mut paths = BTreeSet::new();
    for arm in experiment.arms() {
        let workload = experiment.workload(&arm)?;
        paths.extend(workload.source.into_iter().chain(workload.table));
    }
    let files = paths.iter().filter_map(|path| std::fs::metadata(path).ok());
    Ok(files.map(|file| format!("{} bytes at {}.{:09}", file.len(), file.mtime(), file.mtime_nsec())).collect())
}

/// The manifest of an earlier run with these experiments added, or a new one.
fn manifest(options: &Options, experiments: &[(Experiment, u64)], dir: &Path) -> Result<Manifest> {
    let is_full = options.profile == "full";
    let mut manifest = Manifest {
        format: FORMAT,
        commit: env!("LAB_COMMIT").into(),
        compiler: env!("LAB_COMPILER").into(),
        seed: options.seed,
        profile: options.profile.clone(),
        rounds: options.rounds.unwrap_or(if is_full { 10 } else { 6 }),
        narrowings: options.narrowings.unwrap_or(if is_full { 2 } else { 0 }),
        predictions: options.predictions.unwrap_or(if is_full { 2 } else { 0 }),
        machine: crate::measure::system::describe(dir)?,
        devices: Vec::new(),
        experiments: Vec::new(),
        lacking: Default::default(),
        own_tables: Default::default(),
        follow_ups: Default::default(),
    };
    if options.out.join("manifest.json").exists() {
        let earlier = Manifest::read(&options.out)?;
        let differing = conditions(&earlier).into_iter().zip(conditions(&manifest)).find(|(old, new)| old != new);
        if let Some(((name, old), (_, new))) = differing {
            bail!("{} holds a run whose {name} is {old}, and not {new}; choose another --out", options.out.display());
        }
        manifest = earlier;
    }
    for (experiment, _) in experiments {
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
        let tables = own_tables(experiment)?;
        if !tables.is_empty() {
            let is_unchanged = *manifest.own_tables.entry(experiment.name.clone()).or_insert(tables.clone()) == tables;
            ensure!(
                is_unchanged,
                "a table of {} has changed since it was begun; choose another --out",
                experiment.name
            );
        }
    }
    Ok(manifest)
}

/// Each with the size of the largest table that it may use.
fn chosen(options: &Options) -> Result<Vec<(Experiment, u64)>> {
    let is_full = options.profile == "full";
    let built_in_bytes = if is_full { u64::MAX } else { QUICK_TABLE_BYTES };
    if options.experiments.is_empty() {
        let all = Experiment::built_in()?.into_iter().filter(|own| is_full || QUICK.contains(&own.name.as_str()));
        return Ok(all.map(|experiment| (experiment, built_in_bytes)).collect());
    }
    let find = |name: &String| {
        Ok((Experiment::find(name)?, if Experiment::is_built_in(name) { built_in_bytes } else { u64::MAX }))
    };
    options.experiments.iter().map(find).collect()
}

/// The folders last as long as the second value does.
fn scratch_folders(options: &Options, parent: &Path) -> Result<(Disks, Vec<Scratch>)> {
    let mut folders = Vec::new();
    let mut make = |parent: &Path| {
        let scratch = Scratch::new(parent, &options.out)?;
        let dir = scratch.0.clone();
        folders.push(scratch);
        anyhow::Ok(dir)
    };
    let disks = Disks {
        own: make(parent)?,
        dedicated: options.cache_disk.as_deref().map(&mut make).transpose()?,
        tmpfs: Some(Path::new("/dev/shm")).filter(|dir| dir.exists()).and_then(|dir| make(dir).ok()),
        emulated: options.emulated.iter().map(|dir| make(dir)).collect::<Result<_>>()?,
    };
    Ok((disks, folders))
}

fn check_disks(options: &Options, parent: &Path) -> Result<()> {
    if let Some(dir) = &options.cache_disk {
        lookaside::devices::check_dedicated(Path::new("/sys"), dir, [parent])?;
    }
    for dir in &options.emulated {
        ensure!(emulated_kind(dir).is_some(), "{} is on no device that scripts/emulate has made", dir.display());
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    let experiments = chosen(options).context(WrongCommand)?;
    let parent = options.cache_dir.as_ref().unwrap_or(&options.out);
    check_disks(options, parent).context(WrongCommand)?;
    for dir in [&options.out, parent] {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    }
    let mut manifest = manifest(options, &experiments, parent).context(WrongCommand)?;
    // The log's lock keeps a second run from taking this one's scratch folders.
    let log = TrialLog::open(&options.out)?;
    let (disks, _folders) = scratch_folders(options, parent)?;
    check_space(&experiments, parent)?;
    let devices = disks.characterise();
    let labels = |devices: &[Character]| Vec::from_iter(devices.iter().map(|device| device.label.clone()));
    if manifest.devices.is_empty() {
        manifest.devices = devices;
    } else if labels(&manifest.devices) != labels(&devices) {
        let (out, disks) = (options.out.display(), labels(&manifest.devices).join(", "));
        let remedy = "go on with the same --cache-disk and scripts/emulate, or choose another --out";
        return Err(anyhow!("{out} holds a run on other disks ({disks}); {remedy}").context(WrongCommand));
    }
    let bench = Bench::new(disks, options.seed, options.postgres.clone());
    let mut runner = Runner { out: &options.out, manifest, bench, log };
    experiments.iter().try_for_each(|(experiment, most_table_bytes)| runner.run(experiment, *most_table_bytes))
}

/// A run in which nothing could be measured has failed.
pub fn check_any_trial_worked(out: &Path) -> Result<()> {
    let trials = read_trials(out)?;
    match trials.last() {
        Some(last) if trials.iter().all(|trial| !trial.error.is_empty()) => bail!("every trial failed: {}", last.error),
        _ => Ok(()),
    }
}
