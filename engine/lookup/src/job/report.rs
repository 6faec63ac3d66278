//! The figures of a job's lookups, in the order of its steps.

use std::collections::HashSet;

use super::plan::Stage;
use super::{Context, Job, Step};
use crate::{LookupStats, Result, lookup};

pub struct Report<'a> {
    pub job: &'a Job,
    pub stages: &'a [Stage],
    pub calls: &'a [lookup::Stage],
    pub context: &'a Context<'a>,
}

impl Report<'_> {
    /// `reasons` says why one stage's keys missed.
    pub fn lookups(&self, reasons: impl Fn(&lookup::Stage) -> Result<Vec<String>>) -> Result<Vec<LookupStats>> {
        let mut seen_caches = HashSet::new();
        let mut of = |stage: &lookup::Stage| {
            let stats = stage.stats(seen_caches.insert(stage.cache), self.context);
            reasons(stage).map(|miss_reasons| LookupStats { miss_reasons, ..stats })
        };
        let mut stages = self.stages.iter();
        let mut all = Vec::new();
        for step in &self.job.steps {
            if let Step::Lookup(lookup) = step
                && lookup.args.is_some()
            {
                let name = lookup.short_name();
                let mut each = self.calls.iter().filter(|call| call.name == name).map(&mut of);
                let mut total =
                    each.next().transpose()?.unwrap_or(LookupStats { name: name.clone(), ..LookupStats::default() });
                for other in each {
                    total.counts.add(other?.counts);
                }
                all.push(total);
                continue;
            }
            match stages.next() {
                Some(Stage::Lookup(stage)) => all.push(of(stage)?),
                Some(Stage::Upsert(stage)) => all.push(stage.stats()),
                _ => {}
            }
        }
        Ok(all)
    }

    /// `lookups` is what [`Self::lookups`] gave.
    pub fn check_miss_rates(&self, lookups: &[LookupStats]) -> Result<()> {
        for (lookup, stats) in self.job.lookups().zip(lookups.iter().filter(|stats| !stats.is_dynamic)) {
            if let Some(most) = lookup.options.max_miss_rate {
                lookup::check_miss_rate(stats, most)?;
            }
        }
        Ok(())
    }
}
