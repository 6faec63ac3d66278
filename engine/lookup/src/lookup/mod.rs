//! One static lookup of a job: a batch is asked about, answered from a cache or a database, and resolved.

mod ask;
mod binding;
mod closest;
mod comparisons;
mod conditions;
mod misses;
mod resolve;
mod spill;
mod uncached;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ask::Asked;
pub use binding::{Binding, Usage};
use closest::Neighbours;
use conditions::Conditions;
pub use conditions::Side;
use lookaside_store::probe::{Found, Index};
use misses::Misses;
use parking_lot::Mutex;
use resolve::{Resolved, Resolver};
use spill::{Offered, Spilling};
use uncached::Uncached;

use crate::batch::{Batch, CellsBuilder, Column};
use crate::cache::Cache;
use crate::error::failed;
use crate::flow::{BatchPart, Context, Emit};
use crate::stats::{CacheUse, Counts, LookupStats};
use crate::workers::{self, Gate, Turn};
use crate::{Result, strategy};

pub struct LookupStep {
    pub binding: Binding,
    pub cache: Arc<Cache>,
    score: Arc<Score>,
    progress: Progress,
}

/// What a lookup's rows have come to.
#[derive(Default)]
pub struct Score {
    counts: Mutex<Counts>,
    misses: Mutex<Misses>,
}

/// What a step learns of its cache as it runs.
#[derive(Default)]
struct Progress {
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

impl LookupStep {
    /// Adds the returned columns to a batch, and passes it on in one or more parts.
    /// `wanted` lists the rows to look up, if not all. Without a `part`, the batch is never set aside.
    pub fn process(
        &self,
        batch: Batch,
        wanted: Option<Vec<u32>>,
        part: Option<BatchPart>,
        context: &Context,
        emit: Emit,
    ) -> Result<Vec<Answered>> {
        let cache = &*self.cache;
        let opened =
            if cache.demand().prebuild { Some(cache.open(context.budget.threads, context)?) } else { cache.if_open() };
        // Rows that are found and do not fit have to be fetched again, one at a time.
        let rows = batch.len() * self.progress.fan_out.load(Relaxed).clamp(1, 64);
        let found_bytes = rows * opened.map_or(0, |opened| opened.row_bytes.max(Found::LEAST_ROW_BYTES));
        let parts = found_bytes.div_ceil(context.budget.found_bytes() / 8 * 7).min(batch.len());
        if parts <= 1 {
            return Ok(Vec::from_iter(self.answer(batch, wanted, part, context, emit)?));
        }
        let mut answered = Vec::new();
        for rows in batch.all_rows().chunks(batch.len() / parts) {
            let own = rows[0]..rows[0] + rows.len() as u32;
            let part = part.map(|part| BatchPart { is_last: part.is_last && own.end as usize == batch.len(), ..part });
            let among_own =
                |wanted: &Vec<u32>| wanted.iter().filter(|row| own.contains(row)).map(|row| row - own.start).collect();
            answered.extend(self.answer(batch.take(rows)?, wanted.as_ref().map(among_own), part, context, emit)?);
        }
        Ok(answered)
    }

    pub fn count(&self, answered: impl IntoIterator<Item = Answered>) -> Result<()> {
        for Answered { batch, asked, resolved } in answered {
            self.score.counts.lock().add(resolved.counts);
            if resolved.counts.misses > 0 {
                self.score.misses.lock().note(&self.binding.conditions, &batch, &asked, &resolved.missed)?;
            }
        }
        Ok(())
    }

    /// `None` if the batch was spilled.
    fn answer(
        &self,
        batch: Batch,
        wanted: Option<Vec<u32>>,
        part: Option<BatchPart>,
        context: &Context,
        emit: Emit,
    ) -> Result<Option<Answered>> {
        let (cache, budget) = (&*self.cache, context.budget);
        let asked = self.binding.conditions.ask(&batch, wanted.as_deref(), &self.binding.options, &context.origin)?;
        let fetched;
        let answering: Option<(&dyn Index, &[usize])> = match &self.binding.uncached {
            _ if asked.probes.is_empty() && cache.if_open().is_none() => None,
            Some(uncached) if uncached.should_ask(cache, &self.binding.conditions, &asked, context)? => {
                fetched = uncached.fetch(cache, &self.binding.conditions, &asked, context)?;
                Some((&fetched, &cache.layout().stored[..]))
            }
            _ => {
                let opened = cache.open(budget.threads, context)?;
                // A table that was opened just now has brought its timestamps to light.
                self.binding.conditions.tests.iter().try_for_each(|test| test.source.check_zones())?;
                Some((&*opened.index, &opened.stored[..]))
            }
        };
        let probes_before = self.progress.probes.fetch_add(asked.probes.len() as u64, Relaxed);
        let offered = Offered { batch: &batch, wanted: wanted.as_deref(), probes: &asked.probes, probes_before };
        if let Some(part) = part.filter(|_| !self.cache.is_prepared())
            && self.progress.spilling.takes(self, offered, part, context)?
        {
            return Ok(None);
        }
        let mut found = Found::new(budget.found_bytes());
        let mut above = self.binding.conditions.is_near().then(|| Found::new(budget.found_bytes()));
        if let Some((store, _)) = answering {
            store.probe(&asked.probes, budget.tuning.window(), &mut found)?;
            if let Some(above) = &mut above {
                store.probe(&asked.above, budget.tuning.window(), above)?;
            }
        }
        let found = Neighbours { below: &found, above: above.as_ref() };
        let resolved = Resolver::new(self, &batch, &asked, answering, context).run(found, part, emit)?;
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
        gate: Gate,
        gates: usize,
        context: &Context,
        carry_on: impl Fn(Batch, &Turn, bool) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some((opened, mut replay)) = self.cache.if_open().zip(self.progress.spilling.finish()?) else {
            return Ok(());
        };
        let answering = Some((&*opened.index, &opened.stored[..]));
        let next = || {
            let mut found = Found::new(context.budget.found_bytes());
            Ok(replay.next_batch(&mut found)?.map(|bytes| (bytes, found)))
        };
        workers::run(context.budget.threads, gates, next, |(): &mut (), (bytes, found), turn| {
            let (batch, wanted) = spill::decode(bytes, self.binding.when.is_some())?;
            let asked =
                self.binding.conditions.ask(&batch, wanted.as_deref(), &self.binding.options, &context.origin)?;
            let part = BatchPart { turn, gate, is_last: true };
            let resolved = Resolver::new(self, &batch, &asked, answering, context).run(
                Neighbours { below: &found, above: None },
                Some(part),
                &mut |batch, is_last| carry_on(batch, turn, is_last),
            )?;
            self.count([Answered { batch, asked, resolved }])
        })
        .map(drop)
    }

    /// How it would be answered, and why.
    pub fn forecast(&self, context: &Context) -> String {
        let cached = self.cache.forecast(context);
        match self.binding.uncached.as_ref().map(|uncached| uncached.choose(false, context.source_rows)) {
            Some(asks) if asks.choice && self.binding.options.mode == crate::options::Mode::Auto => {
                format!("the database is asked for each batch's keys while an index makes that cheaper; then {cached}")
            }
            Some(asks) if asks.choice => "the database is asked for each batch's keys".into(),
            _ => cached,
        }
    }

    pub fn stats(&self, is_first_user: bool, context: &Context) -> LookupStats {
        let (counts, misses) = (*self.score.counts.lock(), self.score.misses.lock());
        let opened = self.cache.if_open();
        let uncached = self.binding.uncached.as_ref();
        let queries = uncached.map_or(0, Uncached::queries);
        let probe = strategy::probe_decision(
            &context.budget.tuning,
            opened.is_none_or(|opened| opened.fits),
            self.progress.spilling.reason(),
        );
        let mut stats = LookupStats {
            name: self.binding.name.clone(),
            counts,
            cache: if queries > 0 { CacheUse::Uncached } else { CacheUse::Unused },
            probe: probe.choice.clone(),
            queries,
            commonest_misses: misses.commonest(),
            miss_counts_are_exact: misses.is_exact(),
            ..LookupStats::default()
        };
        if let Some(asks) = uncached.map(|uncached| uncached.choose(opened.is_some(), context.source_rows)) {
            stats.strategy.push(asks.reported("mode", if asks.choice { "uncached" } else { "cached" }));
        }
        if let Some(opened) = opened {
            stats.cache = if is_first_user { opened.usage } else { CacheUse::Shared };
            stats.cache_remark.clone_from(&opened.remark);
            stats.build_seconds = opened.seconds;
            stats.sorted_by_engine = opened.was_sorted_here;
            stats.store = opened.index.stats();
            stats.hashed = !opened.index.is_ordered();
            stats.strategy.extend([opened.decision.clone(), probe]);
        }
        stats
    }

    /// Why a sample of the keys missed. Every probe must have been answered.
    pub fn miss_reasons(&self) -> Result<Vec<String>> {
        let cache = &*self.cache;
        // A copy, so that probes can go on while the store is asked.
        let misses = self.score.misses.lock().clone();
        match cache.if_open() {
            Some(opened) => misses.reasons(cache.layout(), &*opened.index),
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
