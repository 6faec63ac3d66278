//! Everything that follows from a results folder's raw rows.

mod figures;

use std::path::Path;

use anyhow::Result;
use minijinja::{Environment, Value};
use serde_json::json;

use crate::study::experiment::Expect;

use crate::study::results::{Manifest, read_trials};
use crate::study::statistics::rounded;
use crate::study::verdict::{Finding, Verdict, judge};

fn word(finding: Finding) -> String {
    json!(finding).as_str().unwrap_or_default().into()
}

/// Makes a user's text inert in Markdown.
fn markdown(text: &str) -> String {
    text.chars()
        .flat_map(|c| "\\`*[]<>|#".contains(c).then_some('\\').into_iter().chain([if c == '\n' { ' ' } else { c }]))
        .collect()
}

/// Writes the verdicts, figures, guidelines and report, and returns a line for each verdict.
pub fn write(dir: &Path) -> Result<String> {
    let (manifest, trials) = (Manifest::read(dir)?, read_trials(dir)?);
    let (verdicts, mut experiments) = (judge(&manifest, &trials), Vec::new());
    std::fs::create_dir_all(dir.join("figures"))?;
    let save = |name: String, svg: String| {
        let file = format!("figures/{}.svg", name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        std::fs::write(dir.join(&file), &svg).map(|()| json!({ "file": file, "svg": svg }))
    };
    for experiment in &manifest.experiments {
        let mut claims = Vec::new();
        for claim in &experiment.claims {
            let own: Vec<_> = verdicts
                .iter()
                .filter(|verdict| verdict.experiment == experiment.name && verdict.claim == claim.id)
                .collect();
            let figure = save(format!("{}-{}", experiment.name, claim.id), figures::claim(claim, &own)?)?;
            let rule = if claim.expect == Expect::AtLeast {
                format!("at least {}", claim.threshold)
            } else {
                format!("within a factor of {}", claim.threshold)
            };
            claims.push(json!({ "claim": claim, "rule": rule, "verdicts": own, "figure": figure }));
        }
        let own: Vec<_> = trials.iter().filter(|trial| trial.experiment == experiment.name).collect();
        let has_device = own.iter().any(|trial| trial.measured.figures.contains_key("r_await"));
        let timeline = has_device
            .then(|| anyhow::Ok(save(format!("{}-io", experiment.name), figures::timeline(&own)?)?))
            .transpose()?;
        experiments.push(
            json!({ "name": experiment.name, "question": experiment.question, "claims": claims, "timeline": timeline }),
        );
    }
    let planted = verdicts.iter().filter(|verdict| verdict.claim == "planted").flat_map(|verdict| &verdict.points);
    let context = Value::from_serialize(json!({
        "manifest": manifest,
        "experiments": experiments,
        "trials": trials.len(),
        "failed": trials.iter().filter(|trial| !trial.error.is_empty()).count(),
        "flagged": trials.iter().filter(|trial| !trial.measured.flag.is_empty()).count(),
        "smallest_detected": planted.filter(|point| point.finding == Finding::Holds).map(|point| &point.levels).next(),
    }));
    let mut templates = Environment::new();
    templates.set_trim_blocks(true);
    templates.add_filter("md", markdown);
    templates.add_filter("rounded", |value: Option<f64>| value.map(rounded).unwrap_or_default());
    for (name, source) in [
        ("GUIDELINES.md", include_str!("../../templates/GUIDELINES.md")),
        ("report.html", include_str!("../../templates/report.html")),
    ] {
        std::fs::write(dir.join(name), templates.render_named_str(name, source, &context)? + "\n")?;
    }
    std::fs::write(dir.join("verdicts.json"), serde_json::to_string_pretty(&verdicts)? + "\n")?;
    let lines: String = verdicts
        .iter()
        .map(|verdict| format!("{:12} {:8} {}\n", verdict.claim, verdict.engine, brief(Some(verdict))))
        .collect();
    Ok(format!("{lines}See {} and {}.\n", dir.join("GUIDELINES.md").display(), dir.join("report.html").display()))
}

fn brief(verdict: Option<&Verdict>) -> String {
    verdict.map_or("not run".into(), |verdict| {
        format!("{:13} {:>8}", word(verdict.verdict), verdict.ratio.map(rounded).unwrap_or_default())
    })
}

/// A reversal is a comparison that holds in one run and fails in the other.
pub fn compare(first: &Path, second: &Path) -> Result<String> {
    let (manifests, mut lines) = ([Manifest::read(first)?, Manifest::read(second)?], Vec::new());
    let about = manifests.each_ref().map(|manifest| json!({ "commit": manifest.commit, "seed": manifest.seed, "profile": manifest.profile, "io": manifest.io, "machine": manifest.machine }));
    for [a, b] in [about.each_ref(), about.each_ref().map(|about| &about["machine"])] {
        let differing =
            a.as_object().into_iter().flatten().filter(|(key, value)| *key != "machine" && b[key] != **value);
        lines.extend(differing.map(|(key, value)| format!("{key}: {value} against {}", b[key])));
    }
    let [a, b] = [judge(&manifests[0], &read_trials(first)?), judge(&manifests[1], &read_trials(second)?)];
    let key = |verdict: &Verdict| (verdict.experiment.clone(), verdict.claim.clone(), verdict.engine.clone());
    let mut reversals = 0;
    for own in a.iter().chain(&b).map(key).collect::<indexmap::IndexSet<_>>() {
        let [a, b] = [&a, &b].map(|verdicts| verdicts.iter().find(|verdict| key(verdict) == own));
        let pairs = a.zip(b).into_iter().flat_map(|(a, b)| a.points.iter().zip(&b.points));
        let is_reversed = pairs.into_iter().any(|(a, b)| {
            matches!([a.finding, b.finding], [Finding::Holds, Finding::Refuted] | [Finding::Refuted, Finding::Holds])
        });
        reversals += usize::from(is_reversed);
        lines.push(
            format!(
                "{:12} {:8} {:22} | {:22} {}",
                own.1,
                own.2,
                brief(a),
                brief(b),
                if is_reversed { "REVERSED" } else { "" }
            )
            .trim_end()
            .into(),
        );
    }
    Ok(format!("{}\n{reversals} reversed\n", lines.join("\n")))
}
