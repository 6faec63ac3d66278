//! The raw part of a results folder: `manifest.json` and `trials.csv`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::measure::trial::{Measured, RESPONSES};
use crate::study::experiment::Experiment;

pub const FORMAT: u64 = 1;
const TEXT_COLUMNS: [&str; 7] = ["experiment", "arm", "round", "error", "flag", "digest", "io"];

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    pub commit: String,
    pub compiler: String,
    pub seed: u64,
    pub profile: String,
    pub rounds: usize,
    pub machine: serde_json::Value,
    /// The I/O path obtained for a cache that swaps.
    pub io: String,
    /// With their rules, so that the folder can be judged on its own.
    pub experiments: Vec<Experiment>,
    /// By experiment and arm: what it would take to run an arm that was left out.
    pub lacking: BTreeMap<String, BTreeMap<String, String>>,
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join("manifest.json");
        let read = || {
            let value: serde_json::Value = std::fs::read_to_string(&path)?.parse()?;
            ensure!(
                value["format"] == FORMAT,
                "its format is {}, and this program reads format {FORMAT}",
                value["format"]
            );
            Ok(serde_json::from_value(value)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let mut file = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(dir)?;
        serde_json::to_writer_pretty(&mut file, self)?;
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

/// The rows that are whole. A run that was killed may have left part of one more.
fn whole_rows(dir: &Path) -> Result<String> {
    let path = dir.join("trials.csv");
    let mut text = if path.exists() { std::fs::read_to_string(path)? } else { String::new() };
    text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
    Ok(text)
}

pub fn read_trials(dir: &Path) -> Result<Vec<Trial>> {
    let trial = |row: csv::Result<HashMap<String, String>>| {
        let row = row?;
        let [experiment, arm, round, error, flag, digest, io] =
            TEXT_COLUMNS.map(|name| row.get(name).cloned().unwrap_or_default());
        let filled = RESPONSES
            .split_whitespace()
            .filter_map(|name| Some((name, row.get(name).filter(|cell| !cell.is_empty())?)));
        let figures = filled.map(|(name, cell)| Ok((name.into(), cell.parse()?))).collect::<Result<_>>()?;
        Ok(Trial { experiment, arm, round: round.parse()?, error, measured: Measured { figures, digest, io, flag } })
    };
    let trials: Result<_> = csv::Reader::from_reader(whole_rows(dir)?.as_bytes()).deserialize().map(trial).collect();
    trials.with_context(|| format!("cannot read {}", dir.join("trials.csv").display()))
}

pub struct TrialLog(csv::Writer<std::fs::File>);

impl TrialLog {
    pub fn open(dir: &Path) -> Result<Self> {
        let file = std::fs::File::options().append(true).create(true).open(dir.join("trials.csv"))?;
        file.try_lock().ok().context("another run is writing to this folder")?;
        let len = whole_rows(dir)?.len();
        file.set_len(len as u64)?;
        let mut writer = csv::Writer::from_writer(file);
        if len == 0 {
            writer.write_record(TEXT_COLUMNS.into_iter().chain(RESPONSES.split_whitespace()))?;
        }
        Ok(Self(writer))
    }

    pub fn add(&mut self, Trial { experiment, arm, round, error, measured }: &Trial) -> Result<()> {
        let texts = [
            experiment,
            arm,
            &round.to_string(),
            &error.replace('\n', " "),
            &measured.flag,
            &measured.digest,
            &measured.io,
        ]
        .map(String::clone);
        let number = |name| {
            measured.figures.get(name).map(|value| ((value * 1e6).round() / 1e6).to_string()).unwrap_or_default()
        };
        self.0.write_record(texts.into_iter().chain(RESPONSES.split_whitespace().map(number)))?;
        Ok(self.0.flush()?)
    }
}
