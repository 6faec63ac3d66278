//! Responses along a sweep, and the places where a claim turns.

use serde::Serialize;

use super::comparison::{Comparison, Finding, Point};
use super::experiment::{Claim, CurveRequest};
use super::grid::Line;
use super::results::Evidence;
use super::statistics::{Estimate, rounded};
use crate::workload::{Factors, label, level_number};

#[derive(Clone, Serialize)]
pub struct Curve {
    #[serde(flatten)]
    pub line: Line,
    /// The engine, the levels and the kind of disk.
    pub title: String,
    pub factor: Option<String>,
    /// What each of a stop's values is: an arm, or a response.
    pub names: Vec<String>,
    pub stops: Vec<Stop>,
    pub crossings: Vec<Crossing>,
    /// What it would take to measure the stops that were left out.
    pub needs: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Stop {
    pub at: Option<f64>,
    pub values: Vec<Option<Estimate>>,
    pub cache_bytes: Option<f64>,
    /// Of a claim.
    pub point: Option<Point>,
}

/// The claim is decided one way at `low` and the other way at `high`, and at no stop between.
#[derive(Clone, Serialize)]
pub struct Crossing {
    pub low: f64,
    pub high: f64,
    pub holds_below: bool,
    pub tries: Vec<Try>,
}

/// A prediction, at a size that the sweep did not visit. Tables that are generated are new ones.
#[derive(Clone, Serialize)]
pub struct Try {
    pub at: f64,
    pub predicted_to_hold: bool,
    /// `None` if its trials failed or have not run, which counts as wrong.
    pub ratio: Option<f64>,
    pub is_right: bool,
}

/// Stops in a row that have one finding.
pub struct Stretch {
    pub finding: Finding,
    pub first: f64,
    pub last: f64,
}

impl Curve {
    fn along(line: &Line, factor: Option<&String>, names: Vec<String>, arms: &[&Factors], evidence: &Evidence) -> Self {
        let device = arms.iter().find_map(|arm| evidence.device_of(arm)).unwrap_or_default();
        let mut levels = line.levels.clone();
        levels.retain(|name, _| name != "device" || device.is_empty());
        let missed_pools =
            arms.iter().flat_map(|arm| evidence.of(arm)).any(|(_, measured)| measured.missed_its_pools());
        let remark = if missed_pools { "not always with the pools asked for" } else { "" };
        let parts = [&line.engine, &label(&levels), device, remark];
        Self {
            line: line.clone(),
            title: Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(", "),
            factor: factor.cloned(),
            names,
            stops: Vec::new(),
            crossings: Vec::new(),
            needs: arms.iter().find_map(|arm| evidence.lacked_by(arm)).cloned(),
        }
    }

    pub fn requested(request: &CurveRequest, line: &Line, evidence: &Evidence) -> Self {
        let grid = request.grid();
        let names: Vec<_> = request.responses.iter().chain(&request.also).cloned().collect();
        let arms: Vec<_> = grid.stops().into_iter().map(|stop| grid.arm(line, stop, &Factors::new())).collect();
        let mut curve = Self::along(line, grid.swept_factor(), names.clone(), &Vec::from_iter(&arms), evidence);
        for (stop, arm) in grid.stops().into_iter().zip(&arms) {
            let values = names.iter().map(|response| evidence.estimate(arm, response)).collect();
            curve.add(stop.and_then(level_number), arm, values, None, evidence);
        }
        curve
    }

    /// With the stops that were added to narrow its crossings.
    pub fn of_claim(claim: &Claim, line: &Line, evidence: &Evidence) -> Self {
        let follow_ups = || evidence.follow_ups.iter().filter(|own| own.claim == claim.id && own.line == *line);
        let mut comparisons = claim.planned(line);
        comparisons
            .extend(follow_ups().filter(|own| own.predicted_to_hold.is_none()).map(|own| claim.followed_up(own)));
        let arms: Vec<_> = comparisons.iter().flat_map(Comparison::arms).collect();
        let mut curve = Self::along(line, claim.grid().swept_factor(), claim.arm_names(), &arms, evidence);
        for comparison in &comparisons {
            let values = comparison.arms().map(|arm| evidence.estimate(arm, &claim.response)).collect();
            let at = comparison.stop.as_ref().and_then(level_number);
            curve.add(at, &comparison.a, values, Some(comparison.judge(evidence)), evidence);
        }
        curve.find_crossings();
        for follow_up in follow_ups() {
            if let Some((predicted_to_hold, at)) = follow_up.predicted_to_hold.zip(level_number(&follow_up.stop)) {
                let ratio = claim.followed_up(follow_up).judge(evidence).ratio.map(|ratio| ratio.median);
                let is_right = ratio.is_some_and(|ratio| claim.accepted().contains(&ratio) == predicted_to_hold);
                curve.add_try(Try { at, predicted_to_hold, ratio, is_right });
            }
        }
        curve
    }

    fn add(
        &mut self,
        at: Option<f64>,
        arm: &Factors,
        values: Vec<Option<Estimate>>,
        point: Option<Point>,
        evidence: &Evidence,
    ) {
        // A stop whose trials failed stays, so that no range is stated across it.
        if point.as_ref().map_or(values.iter().any(Option::is_some), |own| own.finding != Finding::NotTestable) {
            let cache_bytes = evidence.estimate(arm, "cache_bytes").map(|bytes| bytes.median);
            let place = self.stops.partition_point(|stop| stop.at <= at);
            self.stops.insert(place, Stop { at, values, cache_bytes, point });
        }
    }

    /// It goes to the nearest crossing.
    fn add_try(&mut self, tried: Try) {
        let distance = |crossing: &Crossing| (tried.at.ln() - (crossing.low * crossing.high).sqrt().ln()).abs();
        if let Some(crossing) = self.crossings.iter_mut().min_by(|a, b| distance(a).total_cmp(&distance(b))) {
            crossing.tries.push(tried);
        }
    }

    pub fn stretches(&self) -> Vec<Stretch> {
        let findings: Vec<_> =
            self.stops.iter().filter_map(|stop| Some((stop.at?, stop.point.as_ref()?.finding))).collect();
        let stretch =
            |run: &[(f64, Finding)]| Stretch { finding: run[0].1, first: run[0].0, last: run[run.len() - 1].0 };
        findings.chunk_by(|a, b| a.1 == b.1).map(stretch).collect()
    }

    fn find_crossings(&mut self) {
        let mut decided = self.stretches();
        decided.retain(|stretch| matches!(stretch.finding, Finding::Holds | Finding::Refuted));
        for [below, above] in decided.array_windows().filter(|[below, above]| below.finding != above.finding) {
            let holds_below = below.finding == Finding::Holds;
            self.crossings.push(Crossing { low: below.last, high: above.first, holds_below, tries: Vec::new() });
        }
    }

    /// What a claim comes to along this curve, with the range that was tested.
    pub fn sentence(&self) -> String {
        let factor = self.factor.as_deref().unwrap_or_default();
        let mut clauses = Vec::new();
        for Stretch { finding, first, last } in self.stretches() {
            let points = self
                .stops
                .iter()
                .filter(|stop| (Some(first)..=Some(last)).contains(&stop.at))
                .flat_map(|stop| &stop.point);
            let ratios: Vec<_> =
                points.clone().flat_map(|point| point.ratio).map(|ratio| rounded(ratio.median)).collect();
            let figures = match &ratios[..] {
                [] => points.map(|point| point.summary.clone()).next().unwrap_or_default(),
                [only] => only.clone(),
                [first, .., last] => format!("{first} to {last}"),
            };
            let word = match finding {
                Finding::Holds => "holds",
                Finding::Refuted => "fails",
                Finding::Refused => "is refused",
                _ => "is undecided",
            };
            let range =
                if first == last { format!("at {factor} {first}") } else { format!("from {factor} {first} to {last}") };
            clauses.push(format!("{word} {range} ({figures})"));
        }
        clauses.extend(
            self.crossings.iter().map(|crossing| format!("turns between {} and {}", crossing.low, crossing.high)),
        );
        let rest = if self.stops.is_empty() { "not tested" } else { "the rest is not tested" };
        clauses.extend(self.needs.iter().map(|needs| format!("{rest}, since it needs {needs}")));
        format!("{}: {}.", self.title, clauses.join("; "))
    }
}
