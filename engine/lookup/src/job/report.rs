//! The figures of a job's lookups, in the order of its steps.

use std::collections::HashSet;

use super::{Job, Step};
use crate::flow::Context;
use crate::lookup::LookupStep;
use crate::pipeline::PipelineStep;
use crate::{LookupStats, Result, lookup};

pub struct Report<'a> {
    pub job: &'a Job,
    pub steps: &'a [PipelineStep],
    pub calls: &'a [LookupStep],
    pub context: &'a Context<'a>,
}

impl Report<'_> {
    /// `reasons` says why one step's keys missed.
    pub fn lookups(&self, reasons: impl Fn(&LookupStep) -> Result<Vec<String>>) -> Result<Vec<LookupStats>> {
        let mut seen_caches = HashSet::new();
        let mut of = |step: &LookupStep| {
            let stats = step.stats(
                seen_caches.insert(std::sync::Arc::as_ptr(&step.cache)) && !step.cache.is_prepared(),
                self.context,
            );
            reasons(step).map(|miss_reasons| LookupStats { miss_reasons, ..stats })
        };
        let mut steps = self.steps.iter();
        let mut all = Vec::new();
        for step in &self.job.steps {
            if let Step::Lookup(lookup) = step
                && lookup.args.is_some()
            {
                let name = lookup.short_name();
                let mut each = self.calls.iter().filter(|call| call.binding.name == name).map(&mut of);
                let mut total =
                    each.next().transpose()?.unwrap_or(LookupStats { name: name.clone(), ..LookupStats::default() });
                for other in each {
                    total.counts.add(other?.counts);
                }
                all.push(total);
                continue;
            }
            match steps.next() {
                Some(PipelineStep::Lookup(step)) => all.push(of(step)?),
                Some(PipelineStep::Upsert(step)) => all.push(step.stats()),
                _ => {}
            }
        }
        Ok(all)
    }

    /// `lookups` is what [`Self::lookups`] gave.
    pub fn check_miss_rates(&self, lookups: &[LookupStats]) -> Result<()> {
        let steps = self.job.steps.iter().filter(|step| !matches!(step, Step::Column { .. } | Step::Filter { .. }));
        for (step, stats) in steps.zip(lookups) {
            if let Step::Lookup(lookup) = step
                && let Some(most) = lookup.options.max_miss_rate
            {
                lookup::check_miss_rate(stats, most)?;
            }
        }
        Ok(())
    }
}
