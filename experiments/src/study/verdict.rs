//! From trials to verdicts, by each claim's own rule.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::study::experiment::{Claim, Comparison, Expect, Experiment};
use crate::study::results::{Manifest, Trial};
use crate::study::statistics::{Estimate, estimate, rounded};
use crate::workload::{Factors, label};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finding {
    Holds,
    Conditional,
    Refuted,
    Inconclusive,
    NotTestable,
}

/// A claim at one combination of levels.
#[derive(Clone, Serialize)]
pub struct Point {
    pub levels: String,
    pub finding: Finding,
    pub ratio: Option<Estimate>,
    /// The medians of the two arms' responses.
    pub responses: [Option<f64>; 2],
    pub summary: String,
}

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
}

/// The whole interval must lie on one side of the threshold.
fn decide(claim: &Claim, ratio: Option<Estimate>) -> Finding {
    let Some([low, high]) = ratio.and_then(|ratio| ratio.interval) else { return Finding::Inconclusive };
    let (least, most) = if claim.expect == Expect::AtLeast {
        (claim.threshold, f64::INFINITY)
    } else {
        (1.0 / claim.threshold, claim.threshold)
    };
    match () {
        _ if least <= low && high <= most => Finding::Holds,
        _ if high < least || most < low => Finding::Refuted,
        _ => Finding::Inconclusive,
    }
}

fn point(
    claim: &Claim,
    comparison: &Comparison,
    trials: &[&Trial],
    lacking: Option<&BTreeMap<String, String>>,
) -> Point {
    let by_round = |arm: &Factors| {
        let arm = label(arm);
        let sound = trials.iter().filter(|trial| trial.arm == arm && trial.error.is_empty());
        sound
            .filter_map(|trial| {
                Some((trial.round, (*trial.measured.figures.get(&claim.response)?, &trial.measured.digest)))
            })
            .collect::<BTreeMap<_, _>>()
    };
    let (a, b) = (by_round(&comparison.a), comparison.b.as_ref().map(by_round));
    let mut mismatches = 0;
    let ratio = estimate(a.iter().filter_map(|(round, &(value, digest))| {
        let Some(b) = &b else { return Some(value) };
        let &(other, other_digest) = b.get(round)?;
        let agrees = digest == other_digest || digest.is_empty() || other_digest.is_empty();
        mismatches += usize::from(!agrees);
        agrees.then_some((value + claim.floor) / (other + claim.floor))
    }));
    let need =
        [Some(&comparison.a), comparison.b.as_ref()].into_iter().flatten().find_map(|arm| lacking?.get(&label(arm)));
    let (finding, summary) = match (ratio, need) {
        (None, Some(need)) => (Finding::NotTestable, format!("needs {need}")),
        _ if mismatches > 0 => {
            (Finding::Inconclusive, format!("the arms gave different answers in {mismatches} rounds"))
        }
        (Some(Estimate { median, interval: Some([low, high]), .. }), _) => {
            (decide(claim, ratio), format!("{} ({} to {})", rounded(median), rounded(low), rounded(high)))
        }
        _ => (Finding::Inconclusive, "fewer than six rounds gave this response".into()),
    };
    let responses = [Some(&a), b.as_ref()].map(|arm| Some(estimate(arm?.values().map(|value| value.0))?.median));
    Point { levels: label(&comparison.levels), finding, ratio, responses, summary }
}

fn verdict(experiment: &Experiment, claim: &Claim, engine: &str, points: Vec<Point>) -> Verdict {
    let has = |finding| points.iter().any(|point| point.finding == finding);
    let verdict = match (has(Finding::Holds), has(Finding::Refuted), has(Finding::Inconclusive)) {
        (true, false, false) => Finding::Holds,
        (true, ..) => Finding::Conditional,
        (false, true, false) => Finding::Refuted,
        (false, _, true) => Finding::Inconclusive,
        (false, false, false) => Finding::NotTestable,
    };
    let groups = [
        (Finding::Holds, "Holds"),
        (Finding::Refuted, "Fails"),
        (Finding::Inconclusive, "Undecided"),
        (Finding::NotTestable, "Not tested"),
    ];
    let sentence = |(finding, word): (Finding, &str)| {
        let place = |point: &Point| {
            if point.levels.is_empty() {
                format!(": {}", point.summary)
            } else {
                format!(" at {}: {}", point.levels, point.summary)
            }
        };
        let places: Vec<_> = points.iter().filter(|point| point.finding == finding).map(place).collect();
        (!places.is_empty()).then(|| format!("{word}{}.", places.join(";")))
    };
    let mut sentences: Vec<_> = groups.into_iter().filter_map(sentence).collect();
    sentences.extend(
        (verdict == Finding::Inconclusive).then(|| "Deciding it would take more rounds or a quieter machine.".into()),
    );
    let greatest = points.iter().filter_map(|point| point.ratio).max_by(|a, b| a.median.total_cmp(&b.median));
    let (ratio, interval) = (greatest.map(|ratio| ratio.median), greatest.and_then(|ratio| ratio.interval));
    Verdict {
        claim: claim.id.clone(),
        engine: engine.into(),
        verdict,
        ratio,
        interval,
        evidence: sentences.join(" "),
        experiment: experiment.name.clone(),
        by_design: claim.by_design,
        points,
    }
}

pub fn judge(manifest: &Manifest, trials: &[Trial]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for experiment in &manifest.experiments {
        let trials: Vec<_> = trials.iter().filter(|trial| trial.experiment == experiment.name).collect();
        for claim in &experiment.claims {
            for comparisons in claim.comparisons().chunk_by(|a, b| a.engine == b.engine) {
                let points = comparisons
                    .iter()
                    .map(|comparison| point(claim, comparison, &trials, manifest.lacking.get(&experiment.name)))
                    .collect();
                verdicts.push(verdict(experiment, claim, &comparisons[0].engine, points));
            }
        }
    }
    verdicts
}
