//! Building a job's caches: ahead of time, or while its source starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use lookaside_store::threads::in_parallel;

use super::{CacheBuild, Job, conflicts};
use crate::cache::{Cache, Catalog};
use crate::engine::Engine;
use crate::error::usage;
use crate::flow::Context;
use crate::lookup::{Binding, Usage};
use crate::options::steps::Lookup;
use crate::options::{Condition, Names, Renaming, Renamings};
use crate::origin::Origin;
use crate::{Error, Observer, Result, Stats, strategy};

/// Builds caches while `pass` starts. Also returns how many were built at once.
pub fn with_prebuilding<T: Send>(
    caches: &[Arc<Cache>],
    context: &Context,
    pass: impl FnOnce() -> Result<T>,
) -> Result<(T, usize)> {
    let waiting: Vec<_> = caches.iter().filter(|cache| cache.demand().prebuild).collect();
    let threads = context.budget.threads;
    let from_databases = waiting.iter().filter(|cache| cache.is_from_database()).count();
    let builders = strategy::builders(&context.budget.tuning, waiting.len(), from_databases, threads);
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
    let stats = build_cache(&job, &lookup, observer)
        .map_err(|error| observer.explained(error))
        .inspect_err(|error| observer.failed(Stats::default(), error))?;
    observer.on_done.iter().try_for_each(|report| report(&stats))?;
    Ok(stats)
}

fn build_cache(job: &Job, lookup: &Lookup, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    let (_work, budget) = Engine::sole(&job.tuning)?.start(observer)?;
    let mut catalog = Catalog::new(&budget, &job.read);
    let (binding, _) = Binding::plan(&mut catalog, lookup, None, Usage::Connected { source_rows: None })?;
    catalog.check_types_were_used()?;
    let step = binding.with_cache(catalog.finish(0)?.caches.remove(0), Arc::default());
    let context = Context::new(&budget, observer, Origin::default(), None);
    step.cache.open(budget.threads, &context)?;
    let lookups = vec![step.stats(true, &context)];
    Ok(Stats { lookups, notes: context.notes(), ..Stats::default() }.completed(&budget, started))
}
