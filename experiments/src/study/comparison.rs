//! A claim at one combination of levels: its two arms, and what their trials show.

use crate::measure::devices::is_emulated;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use toml::Value;

use super::experiment::{Claim, Expect};
use super::grid::Line;
use super::results::{Evidence, FollowUp};
use super::statistics::{Estimate, estimate};
use crate::measure::responses::Measured;
use crate::workload::{Factors, label};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finding {
    Holds,
    Conditional,
    Refuted,
    Inconclusive,
    NotTestable,
    /// The arms differ in a setting that the claim does not name.
    Refused,
}

#[derive(Clone, Serialize)]
pub struct Point {
    pub levels: String,
    pub finding: Finding,
    pub ratio: Option<Estimate>,
    /// The medians of the two arms' responses.
    pub responses: [Option<f64>; 2],
    pub summary: String,
}

pub struct Comparison<'a> {
    claim: &'a Claim,
    pub line: Line,
    /// The level of the sweep.
    pub stop: Option<Value>,
    pub a: Factors,
    pub b: Option<Factors>,
}

impl Claim {
    /// `marks` go into both arms.
    fn comparison(&self, line: &Line, stop: Option<&Value>, marks: &Factors) -> Comparison<'_> {
        let arm = |own: &Factors| self.grid().arm(line, stop, &own.clone().into_iter().chain(marks.clone()).collect());
        Comparison {
            claim: self,
            line: line.clone(),
            stop: stop.cloned(),
            a: arm(&self.a),
            b: self.b.as_ref().map(arm),
        }
    }

    /// Those that its file asks for on one line.
    pub fn planned(&self, line: &Line) -> Vec<Comparison<'_>> {
        self.grid().stops().into_iter().map(|stop| self.comparison(line, stop, &Factors::new())).collect()
    }

    /// Both arms are marked with the pass, so that one which has run before runs again, in the same rounds as the other.
    pub fn followed_up(&self, follow_up: &FollowUp) -> Comparison<'_> {
        let mut marks = Factors::from([("pass".into(), (follow_up.pass as i64).into())]);
        marks.extend(follow_up.predicted_to_hold.map(|_| ("reseed".into(), 1.into())));
        self.comparison(&follow_up.line, Some(&follow_up.stop), &marks)
    }

    /// The ratios that meet the rule.
    pub fn accepted(&self) -> std::ops::RangeInclusive<f64> {
        match self.expect {
            Expect::AtLeast => self.threshold..=f64::INFINITY,
            Expect::Within => 1.0 / self.threshold..=self.threshold,
        }
    }

    /// The whole interval must lie on one side of the threshold.
    fn decide(&self, [low, high]: [f64; 2]) -> Finding {
        let accepted = self.accepted();
        if accepted.contains(&low) && accepted.contains(&high) {
            Finding::Holds
        } else if high < *accepted.start() || *accepted.end() < low {
            Finding::Refuted
        } else {
            Finding::Inconclusive
        }
    }

    /// Whether the arms may differ in a setting that the engine obtained.
    fn names(&self, setting: &str) -> bool {
        let is_factor = |name: &str| self.a.contains_key(name) || self.b.as_ref().is_some_and(|b| b.contains_key(name));
        let follows_from = if setting == "device" { "place" } else { "engine" };
        is_factor(setting) || is_factor(follows_from) || self.also_differs.iter().any(|name| name == setting)
    }
}

impl Comparison<'_> {
    pub fn arms(&self) -> impl Iterator<Item = &Factors> {
        [&self.a].into_iter().chain(&self.b)
    }

    /// Each as a phrase.
    fn unnamed_differences(&self, pairs: &[[&Measured; 2]]) -> BTreeSet<String> {
        let mut phrases = BTreeSet::new();
        for [a, b] in pairs {
            for (setting, own) in a.obtained.iter().filter(|(setting, _)| !self.claim.names(setting)) {
                if let Some(other) = b.obtained.get(setting).filter(|&other| other != own) {
                    phrases.insert(format!("{setting} ({own} against {other})"));
                }
            }
        }
        phrases
    }

    /// Why these pairs of trials cannot be compared, if they cannot.
    fn objection(&self, pairs: &[[&Measured; 2]]) -> Option<String> {
        for pair in pairs {
            if let [Some(a), Some(b)] = pair.map(|measured| measured.obtained.get("device"))
                && a != b
                && (is_emulated(a) || is_emulated(b))
            {
                return Some(format!("an emulated disk is compared only with one of its kind ({a} against {b})"));
            }
            for figures in pair.iter().filter(|own| own.missed_its_pools()).map(|own| &own.figures) {
                if let [Some(obtained), Some(asked)] =
                    ["pool_obtained_bytes", "pool_asked_bytes"].map(|name| figures.get(name))
                {
                    return Some(format!("an arm got pools of {obtained} bytes, and asked for {asked}"));
                }
            }
        }
        let differences = Vec::from_iter(self.unnamed_differences(pairs)).join(" and ");
        (!differences.is_empty())
            .then(|| format!("the arms also differ in {differences}; fix that setting, or name it in also-differs"))
    }

    pub fn judge(&self, evidence: &Evidence) -> Point {
        let claim = self.claim;
        let by_round = |arm: &Factors| -> BTreeMap<_, _> {
            evidence.of(arm).filter(|(_, measured)| measured.figures.contains_key(&claim.response)).collect()
        };
        let value = |measured: &Measured| measured.figures[&claim.response];
        let a = by_round(&self.a);
        let b = self.b.as_ref().map(by_round);
        let pairs: Vec<_> = a.iter().filter_map(|(round, &own)| Some([own, *b.as_ref()?.get(round)?])).collect();
        let agree = |[a, b]: &&[&Measured; 2]| a.digest == b.digest || a.digest.is_empty() || b.digest.is_empty();
        let mismatches = pairs.len() - pairs.iter().filter(agree).count();
        let ratio = match b {
            Some(_) => {
                estimate(pairs.iter().filter(agree).map(|[a, b]| (value(a) + claim.floor) / (value(b) + claim.floor)))
            }
            None => estimate(a.values().map(|measured| value(measured))),
        };
        let need = self.arms().find_map(|arm| evidence.lacked_by(arm));
        let objection = self.objection(&pairs);
        let (finding, mut summary) = match (ratio, need) {
            (None, Some(need)) => (Finding::NotTestable, format!("needs {need}")),
            _ if mismatches > 0 => {
                (Finding::Inconclusive, format!("the arms gave different answers in {mismatches} rounds"))
            }
            _ if let Some(objection) = objection => (Finding::Refused, objection),
            (Some(ratio @ Estimate { interval: Some(interval), .. }), _) => (claim.decide(interval), ratio.to_string()),
            _ => (Finding::Inconclusive, "fewer than six rounds gave this response".into()),
        };
        if let Some(device) = evidence.device_of(&self.a).filter(|device| is_emulated(device)) {
            summary += &format!(", on an {device}");
        }
        let median = |arm: &Factors| Some(evidence.estimate(arm, &claim.response)?.median);
        Point {
            levels: label(&claim.grid().levels_at(&self.line, self.stop.as_ref())),
            finding,
            ratio: ratio.filter(|_| finding != Finding::Refused && mismatches == 0),
            responses: [median(&self.a), self.b.as_ref().and_then(median)],
            summary,
        }
    }
}
