//! The combinations of levels at which a claim or a curve is measured.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Value;

use crate::workload::{Factors, level_number};

/// Factors, each with a list of levels.
pub type Levels = IndexMap<String, Vec<Value>>;

pub struct Grid<'a> {
    pub engines: &'a [String],
    pub given: &'a Factors,
    pub over: &'a Levels,
    /// At most one factor.
    pub sweep: &'a Levels,
}

/// An engine and one combination of the levels in `over`. A sweep runs along it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub engine: String,
    pub levels: Factors,
}

impl Grid<'_> {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.over.values().chain(self.sweep.values()).all(|levels| !levels.is_empty()),
            "each factor needs a level"
        );
        ensure!(self.sweep.len() <= 1, "a sweep has one factor; put the others in over");
        let is_size = |level| level_number(level).is_some_and(|number| number > 0.0);
        ensure!(self.sweep.values().flatten().all(is_size), "a sweep's levels are numbers above zero");
        Ok(())
    }

    pub fn lines(&self) -> Vec<Line> {
        let engines = if self.engines.is_empty() { vec!["defaults".into()] } else { self.engines.to_vec() };
        let mut lines: Vec<_> = engines.into_iter().map(|engine| Line { engine, levels: Factors::new() }).collect();
        for (factor, levels) in self.over {
            let with = |line: &Line, level: &Value| {
                let mut line = line.clone();
                line.levels.insert(factor.clone(), level.clone());
                line
            };
            lines = lines.iter().flat_map(|line| levels.iter().map(move |level| with(line, level))).collect();
        }
        lines
    }

    pub fn swept_factor(&self) -> Option<&String> {
        self.sweep.keys().next()
    }

    /// The levels of the sweep, or without one a single `None`.
    pub fn stops(&self) -> Vec<Option<&Value>> {
        self.sweep.values().next().map_or(vec![None], |levels| levels.iter().map(Some).collect())
    }

    /// A line's levels, with that of the sweep.
    pub fn levels_at(&self, line: &Line, stop: Option<&Value>) -> Factors {
        let mut levels = line.levels.clone();
        levels.extend(self.swept_factor().cloned().zip(stop.cloned()));
        levels
    }

    /// What sets an arm apart from its experiment's workload. Its `own` factors go before all others.
    pub fn arm(&self, line: &Line, stop: Option<&Value>, own: &Factors) -> Factors {
        let mut arm = Factors::from([("engine".into(), line.engine.clone().into())]);
        arm.extend(self.given.clone());
        arm.extend(self.levels_at(line, stop));
        arm.extend(own.clone());
        arm
    }
}
