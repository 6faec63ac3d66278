//! Experiment files: a workload, and claims that each name the arms they compare and their rule.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::grid::{Grid, Levels};
use crate::measure::responses::SETTINGS;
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
    pub over: Levels,
    /// One factor, along which the arms become curves.
    #[serde(default)]
    pub sweep: Levels,
    /// Settings of the engine that may differ between the arms, besides those that `a` and `b` name.
    #[serde(default)]
    pub also_differs: Vec<String>,
    /// The claim whose holding shows that an effect of this kind would have been found.
    pub control: Option<String>,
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
    #[serde(default, rename = "claim")]
    pub claims: Vec<Claim>,
    #[serde(default, rename = "curve")]
    pub curves: Vec<CurveRequest>,
}

/// Responses that are to be measured and shown, with no rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct CurveRequest {
    pub id: String,
    pub text: String,
    /// These are drawn together, and those in `also` are only listed.
    pub responses: Vec<String>,
    #[serde(default)]
    pub also: Vec<String>,
    #[serde(default)]
    pub engines: Vec<String>,
    #[serde(default)]
    pub given: Factors,
    #[serde(default)]
    pub over: Levels,
    #[serde(default)]
    pub sweep: Levels,
}

fn check_names<'a>(id: &str, mut responses: impl Iterator<Item = &'a String>) -> Result<()> {
    ensure!(
        !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "an id has only letters, digits and dashes"
    );
    let known = crate::measure::responses::names();
    let unknown = responses.find(|response| !known.contains(response));
    unknown.map_or(Ok(()), |response| bail!("there is no response {response:?}; docs/experiments.md lists them"))
}

impl CurveRequest {
    pub fn grid(&self) -> Grid<'_> {
        Grid { engines: &self.engines, given: &self.given, over: &self.over, sweep: &self.sweep }
    }

    fn check(&self) -> Result<()> {
        check_names(&self.id, self.responses.iter().chain(&self.also))?;
        ensure!(!self.responses.is_empty(), "a curve needs a response");
        self.grid().check()
    }
}

impl Claim {
    pub fn grid(&self) -> Grid<'_> {
        Grid { engines: &self.engines, given: &self.given, over: &self.over, sweep: &self.sweep }
    }

    /// For a legend. An arm with no factors of its own is known by the other's.
    pub fn arm_names(&self) -> Vec<String> {
        let Some(b) = &self.b else { return vec![self.response.clone()] };
        let name = |own: &Factors, other: &Factors| {
            if own.is_empty() { format!("without {}", label(other)) } else { label(own) }
        };
        vec![name(&self.a, b), name(b, &self.a)]
    }

    fn check(&self) -> Result<()> {
        check_names(&self.id, [&self.response].into_iter())?;
        ensure!(self.threshold > 0.0, "the threshold must be above zero");
        if let Some(b) = &self.b {
            let differs = |name: &&String| self.a.get(*name) != b.get(*name) && !self.also_differs.contains(name);
            let factors: BTreeSet<_> = self.a.keys().chain(b.keys()).filter(differs).collect();
            ensure!(factors.len() <= 1, "the arms differ in {factors:?}; keep one, or name the others in also-differs");
        }
        let is_factor = |name: &String| self.a.contains_key(name) || self.b.iter().any(|b| b.contains_key(name));
        if let Some(name) = self.also_differs.iter().find(|name| !is_factor(name) && !SETTINGS.contains(&name.as_str()))
        {
            bail!("also-differs names {name:?}, which is no factor of the arms and none of {}", SETTINGS.join(", "));
        }
        self.grid().check()
    }
}

impl Experiment {
    /// A control may be a claim of a built-in experiment too.
    fn check_controls(self) -> Result<Self> {
        let built_in = Self::built_in()?;
        let ids: HashSet<_> =
            built_in.iter().chain([&self]).flat_map(|own| &own.claims).map(|claim| &claim.id).collect();
        if let Some(control) = self.claims.iter().flat_map(|claim| &claim.control).find(|id| !ids.contains(id)) {
            bail!("the control {control:?} is no claim of this file or of a built-in experiment");
        }
        Ok(self)
    }

    fn parse(name: &str, text: &str) -> Result<Self> {
        let experiment = Self { name: name.into(), ..toml::from_str(text)? };
        let claims = experiment.claims.iter().map(|claim| (&claim.id, claim.check()));
        let mut ids = HashSet::new();
        for (id, checked) in claims.chain(experiment.curves.iter().map(|curve| (&curve.id, curve.check()))) {
            checked.with_context(|| format!("in {id:?}"))?;
            ensure!(ids.insert(id), "the id {id:?} stands twice");
        }
        ensure!(!ids.is_empty(), "it has no [[claim]] and no [[curve]]");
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
                experiment
                    .claims
                    .first()
                    .and_then(|claim| claim.id.strip_prefix('C')?.parse().ok())
                    .unwrap_or(u32::MAX),
            )
        });
        Ok(all)
    }

    /// A built-in experiment, or a file.
    pub fn find(name: &str) -> Result<Self> {
        if let Some(file) = BUILT_IN.get_file(format!("{name}.toml")) {
            return Self::parse(name, file.contents_utf8().unwrap_or_default());
        }
        let text = std::fs::read_to_string(name)
            .with_context(|| format!("{name} is neither an experiment (see `lookaside-lab list`) nor a file"))?;
        Self::parse(&Path::new(name).file_stem().unwrap_or_default().to_string_lossy(), &text)
            .and_then(Self::check_controls)
            .with_context(|| format!("in {name}"))
    }

    /// Each once, however many claims need it.
    pub fn arms(&self) -> Vec<Factors> {
        let mut arms = Vec::new();
        for claim in &self.claims {
            for comparison in claim.grid().lines().iter().flat_map(|line| claim.planned(line)) {
                arms.extend(comparison.arms().cloned());
            }
        }
        for grid in self.curves.iter().map(CurveRequest::grid) {
            for line in grid.lines() {
                arms.extend(grid.stops().into_iter().map(|stop| grid.arm(&line, stop, &Factors::new())));
            }
        }
        arms.into_iter().map(|arm| (label(&arm), arm)).collect::<IndexMap<_, _>>().into_values().collect()
    }

    pub fn is_built_in(name: &str) -> bool {
        BUILT_IN.contains(format!("{name}.toml"))
    }

    pub fn workload(&self, arm: &Factors) -> Result<Workload> {
        Workload::new(self.workload.clone().into_iter().chain(arm.clone()).collect())
    }
}

#[test]
fn arms_that_differ_in_two_factors_are_refused_and_no_built_in_claim_has_such() {
    Experiment::built_in().unwrap();
    let claim = "question = 'q'\n[[claim]]\nid = 'a'\ntext = 't'\nmeasure = 'm'\nresponse = 'seconds'\nthreshold = 3.0\n\
                 a = { pool = 0.1 }\nb = { pool = 2.0, page-cache = 'use' }";
    assert!(format!("{:#}", Experiment::parse("mine", claim).unwrap_err()).contains("page-cache"));
    Experiment::parse("mine", &format!("{claim}\nalso-differs = ['page-cache']")).unwrap();
}
