//! The raw part of a results folder: `manifest.json`, `trials.csv` and `records.jsonl`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::experiment::Experiment;
use super::grid::Line;
use super::statistics::{Estimate, estimate};
use crate::measure::devices::Character;
use crate::measure::responses::{self, Measured};
use crate::measure::series::Interval;
use crate::workload::{Factors, label};

pub const FORMAT: u64 = 2;
const TEXT_COLUMNS: [&str; 7] = ["experiment", "arm", "round", "error", "flag", "digest", "obtained"];

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    pub commit: String,
    pub compiler: String,
    pub seed: u64,
    pub profile: String,
    pub rounds: usize,
    /// How often each crossing is narrowed, and at how many sizes on each side it is then tried.
    #[serde(default)]
    pub narrowings: usize,
    #[serde(default)]
    pub predictions: usize,
    pub machine: serde_json::Value,
    #[serde(default)]
    pub devices: Vec<Character>,
    /// With their rules, so that the folder can be judged on its own.
    pub experiments: Vec<Experiment>,
    /// By experiment and arm: what it would take to run an arm that was left out.
    pub lacking: BTreeMap<String, BTreeMap<String, String>>,
    /// By experiment: the sizes and times of the user's own tables, which must not change while it is run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub own_tables: BTreeMap<String, Vec<String>>,
    /// By experiment.
    #[serde(default)]
    pub follow_ups: BTreeMap<String, Vec<FollowUp>>,
}

/// A level that the lab added to a sweep.
#[derive(Clone, Serialize, Deserialize)]
pub struct FollowUp {
    pub claim: String,
    pub line: Line,
    pub stop: toml::Value,
    pub pass: usize,
    /// `None` if it narrows a crossing, and so is part of the curve.
    pub predicted_to_hold: Option<bool>,
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join("manifest.json");
        let read = || {
            let value: serde_json::Value = std::fs::read_to_string(&path)?.parse()?;
            let is_known = value["format"].as_u64().is_some_and(|format| (1..=FORMAT).contains(&format));
            ensure!(is_known, "its format is {}, and this program reads formats up to {FORMAT}", value["format"]);
            Ok(serde_json::from_value(value)?)
        };
        let mut manifest: Self = read().with_context(|| format!("cannot read {}", path.display()))?;
        if manifest.format == 1 {
            // Its trials have the defaults under this name.
            let claims = manifest.experiments.iter_mut().flat_map(|experiment| &mut experiment.claims);
            claims.filter(|claim| claim.engines.is_empty()).for_each(|claim| claim.engines.push("tuned".into()));
        }
        Ok(manifest)
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let mut file = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(dir)?;
        file.write_all(serde_json::to_string_pretty(self)?.as_bytes())?;
        Ok(file.persist(dir.join("manifest.json")).map(drop)?)
    }
}

#[derive(Clone, Default)]
pub struct Trial {
    pub experiment: String,
    pub arm: String,
    pub round: usize,
    /// Empty unless it failed.
    pub error: String,
    pub measured: Measured,
}

/// What a trial has that is too long for a cell.
#[derive(Serialize, Deserialize)]
struct Record {
    experiment: String,
    arm: String,
    round: usize,
    read_latency_ns: Vec<(u64, u64)>,
    series: Vec<Interval>,
}

/// The lines that are whole. A run that was killed may have left part of one more.
fn whole_lines(path: &Path) -> Result<String> {
    let mut bytes = if path.exists() { std::fs::read(path)? } else { Vec::new() };
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    Ok(String::from_utf8(bytes)?)
}

fn trial_of(mut row: IndexMap<String, String>) -> Result<Trial> {
    let [experiment, arm, round, error, flag, digest, obtained] =
        TEXT_COLUMNS.map(|name| row.shift_remove(name).unwrap_or_default());
    // Format 1 has this one setting, as text.
    row.shift_remove("io");
    let filled = row.into_iter().filter(|(_, cell)| !cell.is_empty());
    let figures = filled.map(|(name, cell)| Ok((name, cell.parse()?))).collect::<Result<_>>()?;
    let settings = obtained.split(';').filter_map(|setting| setting.split_once('='));
    let obtained = settings.map(|(name, value)| (name.into(), value.into())).collect();
    let measured = Measured { figures, digest, obtained, flag, ..Measured::default() };
    Ok(Trial { experiment, arm, round: round.parse()?, error, measured })
}

pub fn read_trials(dir: &Path) -> Result<Vec<Trial>> {
    let read = || {
        let rows = whole_lines(&dir.join("trials.csv"))?;
        let mut rows = csv::Reader::from_reader(rows.as_bytes());
        let mut trials: Vec<_> = rows.deserialize().map(|row| trial_of(row?)).collect::<Result<_>>()?;
        for line in whole_lines(&dir.join("records.jsonl"))?.lines() {
            let record: Record = serde_json::from_str(line)?;
            let is_its = |trial: &&mut Trial| {
                let is_same =
                    trial.round == record.round && trial.arm == record.arm && trial.experiment == record.experiment;
                is_same && trial.error.is_empty()
            };
            if let Some(trial) = trials.iter_mut().find(is_its) {
                trial.measured.read_latencies = record.read_latency_ns;
                trial.measured.series = record.series;
            }
        }
        anyhow::Ok(trials)
    };
    read().with_context(|| format!("cannot read the trials in {}", dir.display()))
}

pub struct TrialLog {
    rows: csv::Writer<File>,
    records: PathBuf,
}

/// Opens a file to add lines to, after its last whole one.
fn continued(path: &Path) -> Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    file.try_lock().ok().context("another run is writing to this folder")?;
    file.set_len(whole_lines(path)?.len() as u64)?;
    Ok(file)
}

impl TrialLog {
    pub fn open(dir: &Path) -> Result<Self> {
        let file = continued(&dir.join("trials.csv"))?;
        let is_new = file.metadata()?.len() == 0;
        let mut rows = csv::Writer::from_writer(file);
        if is_new {
            rows.write_record(TEXT_COLUMNS.map(str::to_owned).into_iter().chain(responses::names()))?;
        }
        Ok(Self { rows, records: dir.join("records.jsonl") })
    }

    pub fn add(&mut self, trial: &Trial) -> Result<()> {
        let Trial { experiment, arm, round, error, measured } = trial.clone();
        let settings: Vec<_> = measured.obtained.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let texts = [
            &experiment,
            &arm,
            &round.to_string(),
            &error.replace('\n', " "),
            &measured.flag,
            &measured.digest,
            &settings.join(";"),
        ];
        let number = |name: String| measured.figures.get(&name).map(|value| ((value * 1e6).round() / 1e6).to_string());
        let row: Vec<_> = texts
            .into_iter()
            .cloned()
            .chain(responses::names().into_iter().map(|name| number(name).unwrap_or_default()))
            .collect();
        // The row comes last, since a trial that has one is not run again.
        if !measured.read_latencies.is_empty() || !measured.series.is_empty() {
            let record =
                Record { experiment, arm, round, read_latency_ns: measured.read_latencies, series: measured.series };
            continued(&self.records)?.write_all((serde_json::to_string(&record)? + "\n").as_bytes())?;
        }
        self.rows.write_record(row)?;
        Ok(self.rows.flush()?)
    }
}

/// All that one experiment has shown.
pub struct Evidence<'a> {
    /// Those that did not fail, by arm.
    trials: HashMap<&'a str, Vec<&'a Trial>>,
    lacking: Option<&'a BTreeMap<String, String>>,
    pub follow_ups: &'a [FollowUp],
}

impl<'a> Evidence<'a> {
    pub fn new(experiment: &str, manifest: &'a Manifest, all: &'a [Trial]) -> Self {
        let mut trials = HashMap::<_, Vec<_>>::new();
        for trial in all.iter().filter(|trial| trial.experiment == experiment && trial.error.is_empty()) {
            trials.entry(trial.arm.as_str()).or_default().push(trial);
        }
        let follow_ups = manifest.follow_ups.get(experiment).map_or(&[][..], Vec::as_slice);
        Self { trials, lacking: manifest.lacking.get(experiment), follow_ups }
    }

    /// An arm's trials, each with its round.
    pub fn of(&self, arm: &Factors) -> impl Iterator<Item = (usize, &'a Measured)> {
        self.trials.get(label(arm).as_str()).into_iter().flatten().map(|trial| (trial.round, &trial.measured))
    }

    pub fn estimate(&self, arm: &Factors, response: &str) -> Option<Estimate> {
        estimate(self.of(arm).filter_map(|(_, measured)| measured.figures.get(response).copied()))
    }

    pub fn lacked_by(&self, arm: &Factors) -> Option<&'a String> {
        self.lacking?.get(&label(arm))
    }

    pub fn device_of(&self, arm: &Factors) -> Option<&'a str> {
        self.of(arm).find_map(|(_, measured)| Some(measured.obtained.get("device")?.as_str()))
    }
}
