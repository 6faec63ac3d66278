//! What a job leaves unsaid: the zone and the clock of each step, and what its source must hold.

use std::time::SystemTime;

use super::{Job, Step};
use crate::Observer;
use crate::options::ReadOptions;
use crate::options::steps::{Lookup, Upsert, place_in_zone};

impl Job {
    pub(super) fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.steps.iter().filter_map(|step| if let Step::Lookup(lookup) = step { Some(&**lookup) } else { None })
    }

    /// The same job, in which each step that names no zone has the job's, each `timestamptz` knows its zone, and
    /// `--where` is the first step.
    pub(super) fn spelled_out(&self, observer: &Observer) -> Self {
        let mut job = self.clone();
        job.pass_over_own_files(observer);
        // A lookup table gets that column only if it is asked for by itself.
        let of_source = &mut job.source_options.read.0.filename_column;
        *of_source = of_source.take().or(job.read.filename_column.take());
        if let Some(condition) = job.rows.condition.take() {
            job.steps.insert(0, Step::Filter { condition });
            job.places.splice(..0, job.file.iter().map(|file| file.display().to_string()));
        }
        place_in_zone(job.read.types.iter_mut().chain(&mut job.source_options.read.0.types), self.output_timezone());
        for step in &mut job.steps {
            match step {
                Step::Lookup(lookup) => lookup.inherit_timezone(self.timezone.as_ref()),
                Step::Upsert(upsert) => upsert.inherit_timezone(self.timezone.as_ref()),
                Step::Prepared(_) | Step::Column { .. } | Step::Filter { .. } => {}
            }
        }
        job
    }

    /// Gives every step the same `CURRENT_TIMESTAMP`.
    pub(super) fn set_clock(&mut self, now: SystemTime) {
        for step in &mut self.steps {
            match step {
                Step::Lookup(lookup) => lookup.keys.now = Some(now),
                Step::Upsert(upsert) => upsert.keys.now = Some(now),
                Step::Prepared(_) | Step::Column { .. } | Step::Filter { .. } => {}
            }
        }
    }

    /// The job's zone, or else the one that its steps agree on.
    pub(super) fn output_timezone(&self) -> Option<&String> {
        let mut zones = self.steps.iter().filter_map(|step| match step {
            Step::Lookup(lookup) => lookup.keys.timezone.as_ref(),
            Step::Upsert(upsert) => upsert.keys.timezone.as_ref(),
            Step::Prepared(_) | Step::Column { .. } | Step::Filter { .. } => None,
        });
        self.timezone.as_ref().or_else(|| zones.next().filter(|&first| zones.all(|other| other == first)))
    }

    /// The reading options for an upsert's tables.
    pub(super) fn reading_for(&self, upsert: &Upsert) -> ReadOptions {
        ReadOptions { types: [&self.read.types[..], &upsert.types].concat(), ..self.read.clone() }
    }

    /// Columns that the source's header must hold: those that the first step compares.
    pub(super) fn header_names(&self) -> Vec<&str> {
        let is_passed_over = |step: &&Step| match step {
            Step::Lookup(lookup) => lookup.args.is_some(),
            other => matches!(other, Step::Filter { .. }),
        };
        match self.steps.iter().find(|step| !is_passed_over(step)) {
            Some(Step::Lookup(lookup)) => lookup.options.on.iter().map(|condition| condition.source.as_str()).collect(),
            Some(Step::Upsert(upsert)) => crate::options::Names::all(&upsert.options.key).collect(),
            _ => Vec::new(),
        }
    }
}
