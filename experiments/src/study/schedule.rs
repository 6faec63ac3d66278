//! Rounds of trials: every arm once a round, in a seeded random order.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::curve::Curve;
use super::experiment::Experiment;
use super::follow_up;
use super::results::{Evidence, FollowUp, Manifest, Trial, TrialLog, read_trials};
use crate::measure::Bench;
use crate::workload::{Factors, Workload, label};

/// A try is judged by the median of so many rounds.
const ROUNDS_OF_A_TRY: usize = 3;

/// One run's work on a results folder.
pub struct Runner<'a> {
    pub out: &'a Path,
    pub manifest: Manifest,
    pub bench: Bench,
    pub log: TrialLog,
}

/// A message may have this machine's paths in it.
fn without_paths(message: &str) -> String {
    Vec::from_iter(message.split(' ').map(|word| if word.contains('/') { "…" } else { word })).join(" ")
}

impl Runner<'_> {
    /// Runs what is missing of the experiment's own arms, then of each pass that narrows its crossings, and last of
    /// the predictions. An arm with a table of over `most_table_bytes` is left out.
    pub fn run(&mut self, experiment: &Experiment, most_table_bytes: u64) -> Result<()> {
        let mut arms = Vec::new();
        let lacking = self.manifest.lacking.entry(experiment.name.clone()).or_default();
        lacking.clear();
        for arm in experiment.arms() {
            let workload = experiment.workload(&arm)?;
            let too_large = (workload.table_bytes() > most_table_bytes).then(|| "--profile full".to_owned());
            match too_large.or_else(|| self.bench.lacks(&workload)) {
                Some(need) => drop(lacking.insert(label(&arm), need)),
                None => arms.push(arm),
            }
        }
        self.manifest.write(self.out)?;
        self.run_rounds(experiment, "", arms, self.manifest.rounds)?;
        for pass in 1..=self.manifest.narrowings + 1 {
            let is_last = pass > self.manifest.narrowings;
            let follow_ups = self.follow_ups(experiment, pass, is_last)?;
            let mut arms = Vec::new();
            for claim in &experiment.claims {
                for follow_up in follow_ups.iter().filter(|own| own.claim == claim.id) {
                    arms.extend(claim.followed_up(follow_up).arms().cloned());
                }
            }
            let (what, rounds) =
                if is_last { (", predicting", ROUNDS_OF_A_TRY) } else { (", narrowing", self.manifest.rounds) };
            self.run_rounds(experiment, what, arms, rounds)?;
        }
        Ok(())
    }

    /// Those of one pass. They are written down before they run, so that a run which resumes has the same.
    fn follow_ups(&mut self, experiment: &Experiment, pass: usize, predicts: bool) -> Result<Vec<FollowUp>> {
        let trials = read_trials(self.out)?;
        let evidence = Evidence::new(&experiment.name, &self.manifest, &trials);
        if evidence.follow_ups.iter().any(|own| own.pass >= pass) {
            return Ok(evidence.follow_ups.iter().filter(|own| own.pass == pass).cloned().collect());
        }
        let mut random = Rng::with_seed(self.manifest.seed);
        let mut new = Vec::new();
        for claim in &experiment.claims {
            for line in claim.grid().lines() {
                let curve = Curve::of_claim(claim, &line, &evidence);
                let at = |stop, predicted_to_hold| FollowUp {
                    claim: claim.id.clone(),
                    line: line.clone(),
                    stop,
                    pass,
                    predicted_to_hold,
                };
                for crossing in &curve.crossings {
                    if predicts {
                        let levels =
                            follow_up::predictions(claim, &curve, crossing, self.manifest.predictions, &mut random);
                        new.extend(levels.into_iter().map(|(stop, holds)| at(stop, Some(holds))));
                    } else {
                        new.extend(follow_up::narrowing(claim, &curve, crossing).map(|stop| at(stop, None)));
                    }
                }
            }
        }
        self.manifest.follow_ups.entry(experiment.name.clone()).or_default().extend(new.clone());
        self.manifest.write(self.out)?;
        Ok(new)
    }

    fn missing_trials(
        &self,
        experiment: &Experiment,
        arms: Vec<Factors>,
        rounds: usize,
    ) -> Result<Vec<(Trial, Workload)>> {
        let earlier = read_trials(self.out)?.into_iter().filter(|trial| trial.experiment == experiment.name);
        // A trial that failed is tried again, since its cause may have been mended.
        let mut taken: HashSet<_> =
            earlier.filter(|trial| trial.error.is_empty()).map(|trial| (trial.arm, trial.round)).collect();
        let (mut arms, mut random) = (arms, Rng::with_seed(self.manifest.seed));
        let mut trials = Vec::new();
        for round in 1..=rounds {
            random.shuffle(&mut arms);
            for arm in arms.iter().filter(|arm| taken.insert((label(arm), round))) {
                let trial = Trial { experiment: experiment.name.clone(), arm: label(arm), round, ..Trial::default() };
                trials.push((trial, experiment.workload(arm)?));
            }
        }
        Ok(trials)
    }

    fn run_rounds(&mut self, experiment: &Experiment, what: &str, arms: Vec<Factors>, rounds: usize) -> Result<()> {
        let trials = self.missing_trials(experiment, arms, rounds)?;
        let total = trials.len();
        let bar = ProgressBar::new(total as u64);
        bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?);
        let started = Instant::now();
        for (done, (mut trial, workload)) in trials.into_iter().enumerate() {
            let left = HumanDuration(started.elapsed().mul_f64((total - done) as f64 / done.max(1) as f64));
            let place = format!("{}{what}, round {} of {rounds}", trial.experiment, trial.round);
            let message = if done == 0 { place.clone() } else { format!("{place}, about {left} left") };
            if bar.is_hidden() && !bar.message().starts_with(&place) {
                eprintln!("{message}");
            }
            bar.set_message(message);
            match self.bench.run(&workload) {
                Ok(measured) => trial.measured = measured,
                Err(error) => {
                    bar.suspend(|| eprintln!("{} ({}) failed: {error:#}", trial.experiment, trial.arm));
                    trial.error = without_paths(&format!("{error:#}"));
                }
            }
            self.log.add(&trial)?;
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(())
    }
}
