//! Experiment files: a workload, and claims that each name the arms they compare and their rule.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::workload::{Factors, Workload, label};

static BUILT_IN: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/studies");

pub const QUICK: [&str; 4] = ["calibrate", "sorted-build", "memory-budget", "shared-contention"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expect {
    /// The ratio is at least the threshold.
    #[default]
    AtLeast,
    /// It lies between the threshold and its inverse.
    Within,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Claim {
    pub id: String,
    pub text: String,
    /// A column of trials.csv.
    pub response: String,
    /// What is divided by what, in words.
    pub measure: String,
    #[serde(default)]
    pub engines: Vec<String>,
    #[serde(default)]
    pub given: Factors,
    /// The two arms. Without `b`, the response itself is judged.
    pub a: Factors,
    pub b: Option<Factors>,
    /// Each combination of these levels is judged on its own.
    #[serde(default)]
    pub over: IndexMap<String, Vec<toml::Value>>,
    #[serde(default)]
    pub expect: Expect,
    pub threshold: f64,
    /// Added to both responses, where they may be zero.
    #[serde(default)]
    pub floor: f64,
    /// Whether it follows from the engine's design, so that one check decides it.
    #[serde(default)]
    pub by_design: bool,
    /// What to do about it, with the option to set.
    pub advice: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Experiment {
    #[serde(default)]
    pub name: String,
    pub question: String,
    #[serde(default)]
    pub workload: Factors,
    #[serde(rename = "claim")]
    pub claims: Vec<Claim>,
}

/// One place at which a claim is judged.
pub struct Comparison {
    pub engine: String,
    pub levels: Factors,
    /// What sets each arm apart from the experiment's workload.
    pub a: Factors,
    pub b: Option<Factors>,
}

impl Claim {
    pub fn comparisons(&self) -> Vec<Comparison> {
        let extend = |grid: Vec<Factors>, (name, levels): (&String, &Vec<toml::Value>)| {
            let with = |point: &Factors, level: &toml::Value| {
                point.clone().into_iter().chain([(name.clone(), level.clone())]).collect()
            };
            grid.iter().flat_map(|point| levels.iter().map(move |level| with(point, level))).collect()
        };
        let (grid, tuned) = (self.over.iter().fold(vec![Factors::new()], extend), ["tuned".to_owned()]);
        let at = |engine: &String, levels: &Factors| {
            let arm = |own: &Factors| {
                [("engine".into(), engine.clone().into())]
                    .into_iter()
                    .chain([&self.given, levels, own].into_iter().flat_map(Factors::clone))
                    .collect()
            };
            Comparison { engine: engine.clone(), levels: levels.clone(), a: arm(&self.a), b: self.b.as_ref().map(arm) }
        };
        (if self.engines.is_empty() { &tuned[..] } else { &self.engines })
            .iter()
            .flat_map(|engine| grid.iter().map(|levels| at(engine, levels)))
            .collect()
    }
}

impl Experiment {
    fn parse(name: &str, text: &str) -> Result<Self> {
        let experiment = Self { name: name.into(), ..toml::from_str(text)? };
        for claim in &experiment.claims {
            ensure!(
                !claim.id.is_empty() && claim.id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
                "a claim's id has only letters, digits and dashes"
            );
            ensure!(
                claim.threshold > 0.0 && claim.over.values().all(|levels| !levels.is_empty()),
                "{} needs a threshold above zero, and levels for each factor",
                claim.id
            );
            ensure!(
                crate::measure::trial::is_response(&claim.response),
                "{}: there is no response {:?}; docs/experiments.md lists them",
                claim.id,
                claim.response
            );
        }
        experiment.arms().iter().try_for_each(|arm| experiment.workload(arm).map(drop))?;
        Ok(experiment)
    }

    pub fn built_in() -> Result<Vec<Self>> {
        let parse = |file: &include_dir::File| {
            Self::parse(
                &file.path().file_stem().unwrap_or_default().to_string_lossy(),
                file.contents_utf8().unwrap_or_default(),
            )
        };
        let mut all: Vec<_> = BUILT_IN.files().map(parse).collect::<Result<_>>()?;
        all.sort_by_key(|experiment| {
            (
                experiment.name != "calibrate",
                experiment.claims[0].id.trim_start_matches('C').parse().unwrap_or(u32::MAX),
            )
        });
        Ok(all)
    }

    /// A built-in experiment, or a file. The paths in a file are relative to it.
    pub fn find(name: &str) -> Result<Self> {
        if let Some(found) = Self::built_in()?.into_iter().find(|experiment| experiment.name == name) {
            return Ok(found);
        }
        let text = std::fs::read_to_string(name)
            .with_context(|| format!("{name} is neither an experiment (see `lookaside-lab list`) nor a file"))?;
        Self::parse(&Path::new(name).file_stem().unwrap_or_default().to_string_lossy(), &text)
            .with_context(|| format!("in {name}"))
    }

    /// Each once, however many claims need it.
    pub fn arms(&self) -> Vec<Factors> {
        let arms = self
            .claims
            .iter()
            .flat_map(Claim::comparisons)
            .flat_map(|comparison| [Some(comparison.a), comparison.b])
            .flatten();
        arms.map(|arm| (label(&arm), arm)).collect::<IndexMap<_, _>>().into_values().collect()
    }

    pub fn workload(&self, arm: &Factors) -> Result<Workload> {
        Workload::new(self.workload.clone().into_iter().chain(arm.clone()).collect())
    }
}
