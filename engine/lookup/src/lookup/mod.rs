//! One static lookup of a job: a batch is asked about, answered from a cache or a database, and resolved.

mod ask;
mod misses;
mod plan;
mod resolve;
mod spill;
mod uncached;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use lookaside_store::{Found, Loaded};
use misses::Misses;
use parking_lot::Mutex;
pub use plan::{Circumstances, Plan, Side};
use resolve::Resolver;
use spill::Spilling;
pub use uncached::Uncached;

use crate::batch::{Batch, Column};
use crate::cache::Cache;
use crate::error::failed;
use crate::expr::{Calls, Expression};
use crate::job::{Context, Part, Rejects};
use crate::options::{LookupOptions, ProbeMethod};
use crate::stats::{CacheUse, Counts, LookupStats};
use crate::{Result, workers};

pub type Emit<'a> = &'a mut dyn FnMut(Batch, bool) -> Result<()>;

pub struct Stage {
    pub name: String,
    pub options: LookupOptions,
    pub plan: Plan,
    /// Its place among the job's caches.
    pub cache: usize,
    pub when: Option<Expression>,
    pub rejects: Option<Rejects>,
    pub uncached: Option<Uncached>,
    pub tally: Tally,
}

/// What a stage gathers as it runs.
#[derive(Default)]
pub struct Tally {
    counts: Mutex<Counts>,
    misses: Mutex<Misses>,
    spilling: Spilling,
    probes: AtomicU64,
    /// How many rows a probe of the latest batch found, on average.
    fan_out: AtomicUsize,
    /// The outcomes of probes that had to be streamed, so that a key with very many rows is walked once.
    walked: Mutex<foldhash::HashMap<Vec<u8>, Option<Vec<u8>>>>,
}

impl Stage {
    /// Adds the returned columns to a batch, and passes it on in one or more parts.
    pub fn process(&self, batch: Batch, part: Option<Part>, calls: Calls, context: &Context, emit: Emit) -> Result<()> {
        let cache = &context.caches[self.cache];
        let opened = if cache.prebuild { Some(cache.open(context.budget.threads, context)?) } else { cache.if_open() };
        // Rows that are found and do not fit have to be fetched again, one at a time.
        let rows = batch.len() * self.tally.fan_out.load(Relaxed).clamp(1, 64);
        let found_bytes = rows * opened.map_or(0, |opened| opened.row_bytes.max(Found::LEAST_ROW_BYTES));
        let parts = found_bytes.div_ceil(context.budget.found_bytes() / 8 * 7).min(batch.len());
        if parts <= 1 {
            return self.answer(batch, part, calls, context, emit);
        }
        for rows in Vec::from_iter(0..batch.len() as u32).chunks(batch.len() / parts) {
            let is_last = rows.last() == Some(&(batch.len() as u32 - 1));
            let part = part.map(|part| Part { is_last: part.is_last && is_last, ..part });
            self.answer(batch.take(rows)?, part, calls, context, emit)?;
        }
        Ok(())
    }

    fn answer(&self, batch: Batch, part: Option<Part>, calls: Calls, context: &Context, emit: Emit) -> Result<()> {
        let (cache, budget) = (&context.caches[self.cache], context.budget);
        let wanted = self.when.as_ref().map(|when| when.select(&batch, &context.origin, Some(calls))).transpose()?;
        let asked = self.plan.ask(&batch, wanted.as_deref(), &self.options)?;
        let fetched;
        let answering = match &self.uncached {
            _ if asked.probes.is_empty() && cache.if_open().is_none() => None,
            Some(uncached) if uncached.is_cheaper(cache, &self.plan, &asked, context)? => {
                fetched = uncached.fetch(cache, &self.plan, &asked, context)?;
                Some((&fetched, &cache.layout.stored[..]))
            }
            _ => {
                let opened = cache.open(budget.threads, context)?;
                // A table that was opened just now has brought its timestamps to light.
                self.plan.tests.iter().try_for_each(|test| test.source.check_zones())?;
                Some((&opened.store, &opened.stored[..]))
            }
        };
        let probes_before = self.tally.probes.fetch_add(asked.probes.len() as u64, Relaxed);
        if let Some(part) = part
            && self.tally.spilling.takes(
                self,
                (&batch, wanted.as_deref(), &asked.probes),
                probes_before,
                part,
                context,
            )?
        {
            return Ok(());
        }
        let mut found = Found::new(budget.found_bytes());
        if let Some((store, _)) = answering {
            store.probe(&asked.probes, budget.tuning.window(), &mut found)?;
        }
        Resolver::new(self, &batch, &asked, answering, context).run(&found, part, emit)
    }

    /// One returned column for a call's arguments.
    pub fn call(&self, column: usize, arguments: Batch, context: &Context) -> Result<Column> {
        let (first, mut parts) = (arguments.columns.len(), Vec::new());
        self.process(
            arguments,
            None,
            &|_, _, _| unreachable!("an unconnected lookup has no expression"),
            context,
            &mut |batch, _| {
                parts.push(batch.columns[first + column].cells()?);
                context
                    .budget
                    .check_gathered(parts.iter().map(|cells: &crate::batch::Cells| cells.buffer().len()).sum())
            },
        )?;
        Ok(Column::Cells(if parts.len() == 1 {
            parts.remove(0)
        } else {
            parts.iter().flat_map(|cells| cells.iter()).collect()
        }))
    }

    /// Resolves the batches that were spilled, if any were, and gives each part to `carry_on`.
    pub fn drain(
        &self,
        (gate, gates): (usize, usize),
        context: &Context,
        carry_on: impl Fn(Batch, &workers::Turn, bool) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some(opened) = context.caches[self.cache].if_open() else { return Ok(()) };
        let Some(next) = self.tally.spilling.finish(self, &opened.store, context)? else { return Ok(()) };
        let answering: Option<(&Loaded, &[usize])> = Some((&opened.store, &opened.stored));
        workers::run(context.budget.threads, gates, next, |(): &mut (), (bytes, found), turn| {
            let (batch, wanted) = Spilling::decode(bytes, self.when.is_some())?;
            let asked = self.plan.ask(&batch, wanted.as_deref(), &self.options)?;
            let part = Part { turn, gate, is_last: true };
            Resolver::new(self, &batch, &asked, answering, context)
                .run(&found, Some(part), &mut |batch, is_last| carry_on(batch, turn, is_last))
        })
        .map(drop)
    }

    /// Fails if too many rows missed.
    pub fn stats(&self, cache: &Cache, is_first_user: bool, context: &Context) -> Result<LookupStats> {
        let (counts, misses) = (*self.tally.counts.lock(), self.tally.misses.lock());
        let queries = self.uncached.as_ref().map_or(0, Uncached::queries);
        let probe = match context.budget.tuning.probe {
            _ if self.tally.spilling.has_happened() => "spill",
            ProbeMethod::Row => "row",
            _ => "batch",
        };
        let mut stats = LookupStats {
            name: self.name.clone(),
            counts,
            cache: if queries > 0 { CacheUse::Uncached } else { CacheUse::Unused },
            probe: probe.into(),
            queries,
            commonest_misses: misses.commonest(),
            miss_counts_are_exact: misses.is_exact(),
            ..LookupStats::default()
        };
        if let Some(opened) = cache.if_open() {
            stats.cache = if is_first_user { opened.usage } else { CacheUse::Shared };
            (stats.cache_remark, stats.build_seconds, stats.sorted_by_engine) =
                (opened.remark.clone(), opened.seconds, opened.was_sorted_here);
            (stats.store, stats.hashed) = (opened.store.stats(), !matches!(opened.store, Loaded::Tree(_)));
            stats.miss_reasons = misses.reasons(&cache.layout, &opened.store)?;
        }
        let (missed, most) = (counts.misses + counts.null_keys, self.options.max_miss_rate.unwrap_or(1.0));
        let (looked_up, name) = (missed + counts.hits, &self.name);
        if looked_up > 0 && missed as f64 / looked_up as f64 > most {
            let keys = stats
                .commonest_misses
                .first()
                .map(|(key, _)| format!("; the commonest missing key is {key}"))
                .unwrap_or_default();
            let reasons: String = stats.miss_reasons.iter().map(|reason| format!("; {reason}")).collect();
            return Err(failed!(
                "{missed} of {looked_up} rows found no match in {name}, which is more than --max-miss-rate {most}{keys}{reasons}"
            ));
        }
        Ok(stats)
    }
}
