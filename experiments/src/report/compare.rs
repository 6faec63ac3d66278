//! Two runs side by side.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::brief;
use crate::study::comparison::Finding;
use crate::study::results::{Manifest, read_trials};
use crate::study::verdict::{Verdict, judge};

fn conditions(manifest: &Manifest) -> Value {
    let mut conditions = manifest.machine.clone();
    conditions["commit"] = json!(manifest.commit);
    conditions["seed"] = json!(manifest.seed);
    conditions["profile"] = json!(manifest.profile);
    conditions
}

/// Whether a comparison holds in one run and fails, at the same levels, in the other.
fn is_reversed(a: &Verdict, b: &Verdict) -> bool {
    let pairs =
        a.points.iter().filter_map(|own| Some([own, b.points.iter().find(|other| other.levels == own.levels)?]));
    let mut findings = pairs.map(|pair| pair.map(|point| point.finding));
    findings.any(|pair| pair.contains(&Finding::Holds) && pair.contains(&Finding::Refuted))
}

pub fn compare(first: &Path, second: &Path) -> Result<String> {
    let manifests = [Manifest::read(first)?, Manifest::read(second)?];
    let [own, other] = manifests.each_ref().map(conditions);
    let differing = own.as_object().into_iter().flatten().filter(|(key, value)| other[key] != **value);
    let mut lines: Vec<_> = differing.map(|(key, value)| format!("{key}: {value} against {}", other[key])).collect();
    let runs = [judge(&manifests[0], &read_trials(first)?), judge(&manifests[1], &read_trials(second)?)];
    let key = |verdict: &Verdict| [&verdict.experiment, &verdict.claim, &verdict.engine].map(String::clone);
    let mut reversals = 0;
    for own in runs.iter().flatten().map(key).collect::<IndexSet<_>>() {
        let [a, b] = runs.each_ref().map(|verdicts| verdicts.iter().find(|verdict| key(verdict) == own));
        let [_, claim, engine] = own;
        let mut line = format!("{claim:12} {engine:8} {:22} | {}", brief(a), brief(b));
        if a.zip(b).is_some_and(|(a, b)| is_reversed(a, b)) {
            reversals += 1;
            line += " REVERSED";
        }
        lines.push(line);
    }
    Ok(format!("{}\n{reversals} reversed\n", lines.join("\n")))
}
