//! Everything that follows from a results folder's raw rows.

mod compare;
pub mod curves;
mod figures;
pub mod series;

use crate::measure::devices::is_emulated;
use std::path::Path;

use anyhow::Result;
pub use compare::compare;
use minijinja::Environment;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::study::comparison::Finding;
use crate::study::curve::Curve;
use crate::study::experiment::{Claim, CurveRequest, Expect, Experiment};
use crate::study::results::{Evidence, Manifest, Trial, read_trials};
use crate::study::statistics::{Estimate, rounded};
use crate::study::verdict::{Verdict, judge};

/// Makes a user's text inert in Markdown.
fn markdown(text: &str) -> String {
    let mut inert = String::new();
    for character in text.replace('\n', " ").chars() {
        inert.extend("\\`*[]<>|#".contains(character).then_some('\\'));
        inert.push(character);
    }
    inert
}

fn brief(verdict: Option<&Verdict>) -> String {
    let Some(verdict) = verdict else { return "not run".into() };
    let word = json!(verdict.verdict);
    format!("{:13} {:>8}", word.as_str().unwrap_or_default(), verdict.ratio.map(rounded).unwrap_or_default())
}

/// Makes what the templates show, and writes its figures.
struct Report<'a> {
    dir: &'a Path,
    manifest: &'a Manifest,
    trials: &'a [Trial],
    verdicts: &'a [Verdict],
}

impl Report<'_> {
    fn figure(&self, experiment: &Experiment, name: &str, svg: String) -> Result<Value> {
        let stem = format!("{}-{name}", experiment.name).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let file = format!("figures/{stem}.svg");
        std::fs::write(self.dir.join(&file), &svg)?;
        Ok(json!({ "file": file, "svg": svg }))
    }

    /// Whether the claim that shows that such an effect would have been found did hold. `None` if it was not run.
    fn control_held(&self, id: &str) -> Option<bool> {
        let mut own =
            self.verdicts.iter().filter(|verdict| verdict.claim == id).flat_map(|verdict| &verdict.points).peekable();
        own.peek()?;
        Some(own.any(|point| point.finding == Finding::Holds))
    }

    fn claim(&self, experiment: &Experiment, claim: &Claim) -> Result<Value> {
        let is_own = |verdict: &&Verdict| verdict.experiment == experiment.name && verdict.claim == claim.id;
        let own: Vec<_> = self.verdicts.iter().filter(is_own).collect();
        let curves: Vec<_> = own.iter().flat_map(|verdict| &verdict.curves).collect();
        let svg =
            if curves.is_empty() { figures::claim(claim, &own)? } else { curves::panels(&curves, &claim.response, 2)? };
        let rule = match claim.expect {
            Expect::AtLeast => format!("at least {}", claim.threshold),
            Expect::Within => format!("within a factor of {}", claim.threshold),
        };
        let is_null = claim.b.is_some() && own.iter().any(|verdict| verdict.verdict == Finding::Refuted);
        let control = is_null.then(|| claim.control.as_deref().unwrap_or("planted"));
        Ok(json!({
            "claim": claim,
            "rule": rule,
            "verdicts": own,
            "sentences": Vec::from_iter(curves.iter().map(|curve| curve.sentence())),
            "control": control.map(|id| json!({ "id": id, "held": self.control_held(id) })),
            "figure": self.figure(experiment, &claim.id, svg)?,
        }))
    }

    fn curve(&self, experiment: &Experiment, request: &CurveRequest, evidence: &Evidence) -> Result<Value> {
        let curves: Vec<_> =
            request.grid().lines().iter().map(|line| Curve::requested(request, line, evidence)).collect();
        let mut figure = Value::Null;
        if !request.sweep.is_empty() {
            let axis = if let [only] = &request.responses[..] { only } else { "" };
            let svg = curves::panels(&Vec::from_iter(&curves), axis, request.responses.len())?;
            figure = self.figure(experiment, &request.id, svg)?;
        }
        Ok(json!({ "request": request, "curves": curves, "figure": figure }))
    }

    fn experiment(&self, experiment: &Experiment) -> Result<Value> {
        let evidence = Evidence::new(&experiment.name, self.manifest, self.trials);
        let trials: Vec<_> = self.trials.iter().filter(|trial| trial.experiment == experiment.name).collect();
        let mut series = Vec::new();
        for trial in trials.iter().filter(|trial| trial.round == 1 && !trial.measured.series.is_empty()) {
            let figure = self.figure(
                experiment,
                &format!("series-{}", series.len() + 1),
                series::panels(&trial.measured.series)?,
            )?;
            series.push(json!({ "arm": trial.arm, "device": trial.measured.obtained.get("device"), "figure": figure }));
        }
        let is_on_real_disk = |trial: &&Trial| {
            let is_emulated = trial.measured.obtained.get("device").is_some_and(|device| is_emulated(device));
            trial.measured.figures.contains_key("r_await") && !is_emulated
        };
        let real: Vec<_> = trials.into_iter().filter(is_on_real_disk).collect();
        let timeline =
            if real.is_empty() { Value::Null } else { self.figure(experiment, "io", figures::timeline(&real)?)? };
        Ok(json!({
            "name": experiment.name,
            "question": experiment.question,
            "claims": experiment.claims.iter().map(|claim| self.claim(experiment, claim)).collect::<Result<Vec<_>>>()?,
            "curves": experiment.curves.iter().map(|own| self.curve(experiment, own, &evidence)).collect::<Result<Vec<_>>>()?,
            "series": series,
            "timeline": timeline,
        }))
    }

    fn all(&self) -> Result<Value> {
        let planted =
            self.verdicts.iter().filter(|verdict| verdict.claim == "planted").flat_map(|verdict| &verdict.points);
        let crossings = self.verdicts.iter().flat_map(|verdict| &verdict.curves).flat_map(|curve| &curve.crossings);
        let tries = crossings.flat_map(|crossing| &crossing.tries);
        Ok(json!({
            "manifest": self.manifest,
            "experiments": self.manifest.experiments.iter().map(|own| self.experiment(own)).collect::<Result<Vec<_>>>()?,
            "trials": self.trials.len(),
            "failed": self.trials.iter().filter(|trial| !trial.error.is_empty()).count(),
            "flagged": self.trials.iter().filter(|trial| trial.measured.flag.contains("read_bytes")).count(),
            "missed_pools": self.trials.iter().filter(|trial| trial.measured.missed_its_pools()).count(),
            "smallest_detected": planted.filter(|point| point.finding == Finding::Holds).map(|point| &point.levels).next(),
            "tries": tries.clone().count(),
            "right_tries": tries.filter(|tried| tried.is_right).count(),
        }))
    }
}

/// Writes the verdicts, figures, guidelines and report, and returns a line for each verdict.
pub fn write(dir: &Path) -> Result<String> {
    let manifest = Manifest::read(dir)?;
    let trials = read_trials(dir)?;
    let verdicts = judge(&manifest, &trials);
    std::fs::create_dir_all(dir.join("figures"))?;
    let context = Report { dir, manifest: &manifest, trials: &trials, verdicts: &verdicts }.all()?;
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
    templates.add_filter("md", markdown);
    templates.add_filter("level", |level: f64| level.to_string());
    templates.add_filter("rounded", |value: Option<f64>| value.map(rounded).unwrap_or_default());
    templates
        .add_filter("estimate", |value: Serde<Option<Estimate>>| value.map(|own| own.to_string()).unwrap_or_default());
    for (name, source) in [
        ("GUIDELINES.md", include_str!("../../templates/GUIDELINES.md")),
        ("report.html", include_str!("../../templates/report.html")),
    ] {
        std::fs::write(dir.join(name), templates.render_named_str(name, source, Serde(&context))? + "\n")?;
    }
    std::fs::write(dir.join("verdicts.json"), serde_json::to_string_pretty(&verdicts)? + "\n")?;
    let line = |verdict: &Verdict| format!("{:12} {:8} {}\n", verdict.claim, verdict.engine, brief(Some(verdict)));
    let lines: String = verdicts.iter().map(line).collect();
    Ok(format!("{lines}See {} and {}.\n", dir.join("GUIDELINES.md").display(), dir.join("report.html").display()))
}
