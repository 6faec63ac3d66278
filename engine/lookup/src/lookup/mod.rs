//! One static lookup of a job: a batch is asked about, answered from a cache or a database, and resolved.

mod ask;
mod misses;
mod plan;
mod resolve;
mod spill;
mod uncached;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ask::Asked;
use lookaside_store::adaptive::Loaded;
use lookaside_store::probe::Found;
use misses::Misses;
use parking_lot::Mutex;
pub use plan::{Circumstances, Plan, Side};
use resolve::{Resolved, Resolver};
use spill::Spilling;
pub use uncached::Uncached;

use crate::batch::{Batch, CellsBuilder, Column};

use crate::error::failed;
use crate::expr::Expression;
use crate::job::{Context, Emit, Part, Rejects};
use crate::options::{LookupOptions, ProbeMethod};
use crate::stats::{CacheUse, Counts, LookupStats};
use crate::{Result, workers};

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

/// A batch that has been looked up and is not yet in the stats, since it may have to be done again in parts.
pub struct Answered {
    batch: Batch,
    asked: Asked,
    resolved: Resolved,
}

impl Stage {
    /// Adds the returned columns to a batch, and passes it on in one or more parts.
    /// `wanted` lists the rows to look up, if not all. A call has no `part`.
    pub fn process(
        &self,
        batch: Batch,
        wanted: Option<Vec<u32>>,
        part: Option<Part>,
        context: &Context,
        emit: Emit,
    ) -> Result<Vec<Answered>> {
        let cache = &context.caches[self.cache];
        let opened = if cache.prebuild { Some(cache.open(context.budget.threads, context)?) } else { cache.if_open() };
        // Rows that are found and do not fit have to be fetched again, one at a time.
        let rows = batch.len() * self.tally.fan_out.load(Relaxed).clamp(1, 64);
        let found_bytes = rows * opened.map_or(0, |opened| opened.row_bytes.max(Found::LEAST_ROW_BYTES));
        let parts = found_bytes.div_ceil(context.budget.found_bytes() / 8 * 7).min(batch.len());
        if parts <= 1 {
            return Ok(Vec::from_iter(self.answer(batch, wanted, part, context, emit)?));
        }
        let mut answered = Vec::new();
        for rows in batch.all_rows().chunks(batch.len() / parts) {
            let own = rows[0]..rows[0] + rows.len() as u32;
            let part = part.map(|part| Part { is_last: part.is_last && own.end as usize == batch.len(), ..part });
            let among_own =
                |wanted: &Vec<u32>| wanted.iter().filter(|row| own.contains(row)).map(|row| row - own.start).collect();
            answered.extend(self.answer(batch.take(rows)?, wanted.as_ref().map(among_own), part, context, emit)?);
        }
        Ok(answered)
    }

    pub fn count(&self, answered: impl IntoIterator<Item = Answered>) -> Result<()> {
        for Answered { batch, asked, resolved } in answered {
            self.tally.counts.lock().add(resolved.counts);
            if resolved.counts.misses > 0 {
                self.tally.misses.lock().note(&self.plan, &batch, &asked, &resolved.missed)?;
            }
        }
        Ok(())
    }

    /// `None` if the batch was spilled.
    fn answer(
        &self,
        batch: Batch,
        wanted: Option<Vec<u32>>,
        part: Option<Part>,
        context: &Context,
        emit: Emit,
    ) -> Result<Option<Answered>> {
        let (cache, budget) = (&context.caches[self.cache], context.budget);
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
            return Ok(None);
        }
        let mut found = Found::new(budget.found_bytes());
        if let Some((store, _)) = answering {
            store.probe(&asked.probes, budget.tuning.window(), &mut found)?;
        }
        let resolved = Resolver::new(self, &batch, &asked, answering, context).run(&found, part, emit)?;
        Ok(Some(Answered { batch, asked, resolved }))
    }

    /// One returned column for a call's arguments. `None` if the values for several rows are too long to hold at once.
    pub fn call(&self, column: usize, arguments: Batch, context: &Context) -> Result<Option<(Column, Vec<Answered>)>> {
        let place = arguments.columns.len() + column;
        let most_bytes = if arguments.len() > 1 { 2 * context.budget.found_bytes() } else { usize::MAX };
        let mut values = CellsBuilder::default();
        let outcome = self.process(arguments, None, None, context, &mut |batch, _| {
            for cell in batch.columns[place].cells()?.iter() {
                values.push(cell);
            }
            if values.bytes.len() > most_bytes { Err(failed!(Limit, "the values are too long")) } else { Ok(()) }
        });
        if values.bytes.len() > most_bytes {
            return Ok(None);
        }
        Ok(Some((Column::Cells(values.finish()), outcome?)))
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
            let resolved = Resolver::new(self, &batch, &asked, answering, context).run(
                &found,
                Some(part),
                &mut |batch, is_last| carry_on(batch, turn, is_last),
            )?;
            self.count([Answered { batch, asked, resolved }])
        })
        .map(drop)
    }

    pub fn stats(&self, is_first_user: bool, context: &Context) -> LookupStats {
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
        if let Some(opened) = context.caches[self.cache].if_open() {
            stats.cache = if is_first_user { opened.usage } else { CacheUse::Shared };
            (stats.cache_remark, stats.build_seconds, stats.sorted_by_engine) =
                (opened.remark.clone(), opened.seconds, opened.was_sorted_here);
            (stats.store, stats.hashed) = (opened.store.stats(), !matches!(opened.store, Loaded::Tree(_)));
        }
        stats
    }

    /// Why a sample of the keys missed. Every probe must have been answered.
    pub fn miss_reasons(&self, context: &Context) -> Result<Vec<String>> {
        let cache = &context.caches[self.cache];
        match cache.if_open() {
            Some(opened) => self.tally.misses.lock().reasons(&cache.layout, &opened.store),
            None => Ok(Vec::new()),
        }
    }
}

/// Fails if more than the share `most` of the rows that were looked up missed.
pub fn check_miss_rate(stats: &LookupStats, most: f64) -> Result<()> {
    let missed = stats.counts.misses + stats.counts.null_keys;
    let looked_up = missed + stats.counts.hits;
    if looked_up == 0 || missed as f64 / looked_up as f64 <= most {
        return Ok(());
    }
    let commonest = stats.commonest_misses.first().map(|(key, _)| format!("the commonest missing key is {key}"));
    let details: String = commonest.iter().chain(&stats.miss_reasons).map(|detail| format!("; {detail}")).collect();
    Err(failed!(
        NoMatch,
        "{missed} of {looked_up} rows found no match in {}, which is more than --max-miss-rate {most}{details}",
        stats.name
    ))
}
