//! Building a job's caches: ahead of time, or while its source starts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use lookaside_store::memory::Reservation;
use lookaside_store::threads::in_parallel;

use super::plan::Planner;
use super::{CacheBuild, Context, Job, Lookup, conflicts};
use crate::budget::Budget;
use crate::cache::Cache;
use crate::error::usage;
use crate::options::{Condition, Names, Renaming, Renamings};
use crate::origin::Origin;
use crate::{Error, Observer, Result, Stats, Table};

/// Gives each cache its share of the memory, and returns the shares of as many other stores.
pub fn share_memory(budget: &Budget, caches: &mut [Cache], others: usize) -> Result<Vec<Reservation>> {
    let sizes: Vec<_> = caches.iter().map(|cache| cache.table_bytes).chain(std::iter::repeat_n(None, others)).collect();
    let mut shares = budget.divide(&sizes)?.into_iter();
    for (cache, share) in caches.iter_mut().zip(&mut shares) {
        cache.share_bytes = share.bytes();
        *cache.memory.get_mut() = Some(share);
    }
    Ok(shares.collect())
}

/// Builds caches while `pass` starts. Also returns how many were built at once.
pub fn with_prebuilding<T: Send>(context: &Context, pass: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    let waiting: Vec<_> = context.caches.iter().filter(|cache| cache.prebuild).collect();
    let threads = context.budget.threads;
    // A file keeps every thread busy, and a database leaves them waiting.
    let suitable = waiting
        .iter()
        .filter(|cache| !matches!(cache.input.table, Table::File(_) | Table::Cache(_)))
        .count()
        .min(2 * threads);
    let builders = context.budget.tuning.concurrent_builds.0.unwrap_or(suitable).clamp(1, waiting.len().max(1));
    let next = AtomicUsize::new(0);
    let build = |_| {
        while let Some(cache) = waiting.get(next.fetch_add(1, Relaxed)) {
            cache.open(threads.div_ceil(builders), context)?;
        }
        Ok::<_, Error>(())
    };
    std::thread::scope(|scope| {
        let building = scope.spawn(|| in_parallel(0..builders, build));
        let passed = pass();
        if passed.is_err() {
            next.store(waiting.len(), Relaxed);
        }
        let built: Result<()> =
            building.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).into_iter().collect();
        passed.and_then(|outcome| built.map(|()| (outcome, builders)))
    })
}

pub fn build(build: &CacheBuild, observer: &Observer) -> Result<Stats> {
    if build.cache.cache.is_none() && !build.cache.persistent {
        return Err(usage!("name the cache with --cache NAME"));
    }
    let CacheBuild { table, keys, cache, table_options, read, tuning, .. } = build.clone();
    let mut lookup = Lookup { keys, cache, table_options, ..Lookup::new(table.clone(), &[])? };
    lookup.options.on = Names::all(&build.key).map(Condition::on).collect();
    let returned = Names::all(&build.returned).map(|column| Renaming { column: column.into(), new_name: None });
    lookup.options.returned = vec![Renamings(returned.collect())];
    let job = Job { read, tuning, ..Job::new(table) };
    conflicts::check(&job, observer, false)?;
    let stats = build_cache(&job, &lookup, observer).inspect_err(|error| observer.failed(Stats::default(), error))?;
    observer.on_done.iter().try_for_each(|report| report(&stats))?;
    Ok(stats)
}

fn build_cache(job: &Job, lookup: &Lookup, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    let budget = Budget::new(&job.tuning)?;
    let mut planner = Planner::new(job, &budget, None);
    let stage = planner.lookup(lookup, None)?;
    planner.check_types_were_used()?;
    share_memory(&budget, &mut planner.caches, 0)?;
    let context = Context {
        budget: &budget,
        observer,
        caches: &planner.caches,
        origin: Origin::default(),
        source_rows: None,
        notes: Default::default(),
    };
    planner.caches[0].open(budget.threads, &context)?;
    let lookups = vec![stage.stats(true, &context)];
    Ok(Stats { lookups, notes: context.notes.into_inner(), ..Stats::default() }.completed(&budget, started))
}
