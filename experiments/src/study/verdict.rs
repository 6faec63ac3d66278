//! From trials to verdicts, by each claim's own rule.

use serde::Serialize;

use super::comparison::{Finding, Point};
use super::curve::Curve;
use super::experiment::{Claim, Experiment};
use super::grid::Line;
use super::results::{Evidence, Manifest, Trial};

#[derive(Clone, Serialize)]
pub struct Verdict {
    pub claim: String,
    pub engine: String,
    pub verdict: Finding,
    /// Where the effect is greatest.
    pub ratio: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub evidence: String,
    pub experiment: String,
    pub by_design: bool,
    pub points: Vec<Point>,
    /// Of a claim with a sweep.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
}

fn overall(points: &[Point]) -> Finding {
    let has = |finding| points.iter().any(|point| point.finding == finding);
    match (has(Finding::Holds), has(Finding::Refuted), has(Finding::Inconclusive)) {
        _ if has(Finding::Refused) => Finding::Refused,
        (true, false, false) => Finding::Holds,
        (true, ..) => Finding::Conditional,
        (false, true, false) => Finding::Refuted,
        (false, _, true) => Finding::Inconclusive,
        (false, false, false) => Finding::NotTestable,
    }
}

/// A sentence for the points of each finding.
fn sentences(points: &[Point]) -> Vec<String> {
    let groups = [
        (Finding::Holds, "Holds"),
        (Finding::Refuted, "Fails"),
        (Finding::Inconclusive, "Undecided"),
        (Finding::NotTestable, "Not tested"),
        (Finding::Refused, "Refused"),
    ];
    let place = |point: &Point| match &point.levels[..] {
        "" => format!(": {}", point.summary),
        levels => format!(" at {levels}: {}", point.summary),
    };
    let sentence = |(finding, word): (Finding, &str)| {
        let places: Vec<_> = points.iter().filter(|point| point.finding == finding).map(place).collect();
        (!places.is_empty()).then(|| format!("{word}{}.", places.join(";")))
    };
    groups.into_iter().filter_map(sentence).collect()
}

/// `lines` are those of one engine.
fn verdict(experiment: &Experiment, claim: &Claim, lines: &[Line], evidence: &Evidence) -> Verdict {
    let curves: Vec<_> =
        lines.iter().filter(|_| !claim.sweep.is_empty()).map(|line| Curve::of_claim(claim, line, evidence)).collect();
    let mut points: Vec<_> = curves.iter().flat_map(|curve| &curve.stops).flat_map(|stop| stop.point.clone()).collect();
    if points.is_empty() {
        points =
            lines.iter().flat_map(|line| claim.planned(line)).map(|comparison| comparison.judge(evidence)).collect();
    }
    let verdict = overall(&points);
    let mut sentences =
        if curves.is_empty() { sentences(&points) } else { curves.iter().map(Curve::sentence).collect() };
    if verdict == Finding::Inconclusive {
        sentences.push("Deciding it would take more rounds or a quieter machine.".into());
    }
    let greatest = points.iter().filter_map(|point| point.ratio).max_by(|a, b| a.median.total_cmp(&b.median));
    Verdict {
        claim: claim.id.clone(),
        engine: lines[0].engine.clone(),
        verdict,
        ratio: greatest.map(|ratio| ratio.median),
        interval: greatest.and_then(|ratio| ratio.interval),
        evidence: sentences.join(" "),
        experiment: experiment.name.clone(),
        by_design: claim.by_design,
        points,
        curves,
    }
}

pub fn judge(manifest: &Manifest, trials: &[Trial]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for experiment in &manifest.experiments {
        let evidence = Evidence::new(&experiment.name, manifest, trials);
        for claim in &experiment.claims {
            for lines in claim.grid().lines().chunk_by(|a, b| a.engine == b.engine) {
                verdicts.push(verdict(experiment, claim, lines, &evidence));
            }
        }
    }
    verdicts
}
