//! Running a planned job: builds, the pass over the source, the drains of spilled stages, and the commit.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use hdrhistogram::Histogram;
use lookaside_store::in_parallel;

use super::plan::{Planner, Stage};
use super::{CacheBuild, Context, Job, Lookup, Part, Step, conflicts};
use crate::batch::Batch;
use crate::budget::Budget;
use crate::cache::Cache;
use crate::error::{Doing, failed, usage};
use crate::options::{Condition, Names, Renaming, Renamings};
use crate::read::{Input, Origin, Pieces};
use crate::stats::buckets;
use crate::workers::{self, Turn};
use crate::write::{CallerSink, Consumer, Sink, Slot};
use crate::{Error, LookupStats, Observer, Result, Stats, Table, lookup, upsert};

/// Deeply nested expressions need more stack than a thread has by default.
const PLANNING_STACK_BYTES: usize = 64 << 20;

struct Pipeline<'a> {
    stages: &'a [Stage],
    calls: &'a [lookup::Stage],
    sink: &'a dyn Sink,
    context: &'a Context<'a>,
    rows_out: AtomicU64,
}

impl Pipeline<'_> {
    /// Takes a batch through the stages from `first` on. Each stage has two gates, and the sink the last.
    fn carry(&self, first: usize, mut batch: Batch, turn: &Turn, is_last: bool) -> Result<()> {
        let (context, part) = (self.context, Part { turn, gate: 2 * first, is_last });
        let calls = |call: usize, column, arguments| self.calls[call].call(column, arguments, context);
        match self.stages.get(first) {
            None => {
                self.rows_out.fetch_add(batch.len() as u64, Relaxed);
                return self.sink.write(&batch, Slot { turn, gate: part.gate, is_last_part: is_last });
            }
            Some(Stage::Lookup(stage)) => {
                return stage.process(batch, Some(part), &calls, context, &mut |batch, is_last| {
                    self.carry(first + 1, batch, turn, is_last)
                });
            }
            Some(Stage::Upsert(stage)) => batch = stage.process(batch, part, context)?,
            Some(Stage::Column(expression, replaced)) => {
                match (expression.column(&batch, &context.origin, Some(&calls))?, replaced) {
                    (column, Some(replaced)) => (batch.columns[*replaced], batch.verbatim) = (column, None),
                    (column, None) => batch.columns.push(column),
                }
            }
        }
        self.carry(first + 1, batch, turn, is_last)
    }

    /// Returns how long each batch took.
    fn pass(&self, pieces: Pieces) -> Result<Histogram<u64>> {
        let (context, gates) = (self.context, 2 * self.stages.len() + 1);
        let latencies = parking_lot::Mutex::new(Histogram::new(2).expect("two digits are allowed"));
        workers::run(context.budget.threads, gates, pieces, |(): &mut (), piece, turn| {
            let (started, batch) = (Instant::now(), piece()?);
            context.observer.source_rows.fetch_add(batch.len() as u64, Relaxed);
            self.carry(0, batch, turn, true)?;
            // The histogram resizes itself, so no value is out of range.
            let _ = latencies.lock().record(started.elapsed().as_nanos() as u64);
            Ok(())
        })?;
        for (index, stage) in self.stages.iter().enumerate() {
            if let Stage::Lookup(stage) = stage {
                stage.drain((2 * index, gates), context, |batch, turn, is_last| {
                    self.carry(index + 1, batch, turn, is_last)
                })?;
            }
        }
        Ok(latencies.into_inner())
    }
}

/// The same for the same command on an unchanged source. `None` if the source cannot be read again.
fn run_identity(job: &Job) -> Option<String> {
    let state = match &job.source {
        Table::File(path) => crate::table::fingerprint(&path.metadata().ok()?)?,
        Table::Standard => crate::table::fingerprint(&std::fs::metadata("/proc/self/fd/0").ok()?)?,
        Table::Batches(_) => return None,
        _ => String::new(),
    };
    let command = format!(
        "{state} {} {:?} {:?} {:?} {:?}",
        job.source.identity(),
        job.output,
        job.read,
        job.source_options,
        job.steps
    );
    Some(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(command.as_bytes())))
}

fn share_memory(budget: &Budget, caches: &mut [Cache], others: usize) -> Result<Vec<lookaside_store::Reservation>> {
    let sizes: Vec<_> = caches.iter().map(|cache| cache.table_bytes).chain(std::iter::repeat_n(None, others)).collect();
    let mut shares = budget.divide(&sizes)?.into_iter();
    caches
        .iter_mut()
        .zip(&mut shares)
        .for_each(|(cache, share)| (cache.share_bytes, *cache.memory.get_mut()) = (share.bytes(), Some(share)));
    Ok(shares.collect())
}

pub fn run(job: &Job, consumer: Option<Consumer>, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    conflicts::check(job, observer)?;
    let (budget, identity, options) = (Budget::new(&job.tuning)?, run_identity(job), &job.source_options);
    let (db_table, db_sql) = (options.source_table.clone(), options.source_sql.clone());
    let source =
        Input { table: job.source.clone(), options: options.read.0.or(&job.read), db_table, db_sql, role: "source" };
    let (source, mut planner, fields) = std::thread::scope(|scope| {
        let plan = || {
            let source = source.open(&job.header_names(), &budget, crate::cache::open_cache)?;
            let mut planner = Planner::new(job, &budget, source.rows);
            planner.plan(&source, observer).map(|fields| (source, planner, fields))
        };
        let thread = std::thread::Builder::new()
            .stack_size(PLANNING_STACK_BYTES)
            .spawn_scoped(scope, plan)
            .doing("start", "a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let sink: Box<dyn Sink> = match consumer {
        Some(consumer) => Box::new(CallerSink::new(&fields, consumer)),
        None => crate::write::open(&job.output, &fields, &budget)?,
    };
    let calls: Vec<_> = std::mem::take(&mut planner.calls).into_iter().map(|call| call.0).collect();
    let Planner { stages, mut caches, databases, .. } = planner;
    let upserts: Vec<_> = stages
        .iter()
        .filter_map(|stage| if let Stage::Upsert(stage) = stage { Some(&**stage) } else { None })
        .collect();
    let shares = share_memory(&budget, &mut caches, upserts.len())?;
    observer.expected_source_rows.store(source.rows.unwrap_or(0), Relaxed);
    let context = Context {
        budget: &budget,
        observer,
        caches: &caches,
        origin: source.origin.clone(),
        source_rows: source.rows,
        notes: Default::default(),
    };
    let mut stats = Stats::default();
    let mut lap = started;
    let mut phase = |stats: &mut Stats, name: &str| {
        stats.phase_seconds.insert(name.into(), std::mem::replace(&mut lap, Instant::now()).elapsed().as_secs_f64())
    };
    phase(&mut stats, "plan");

    let earlier: Vec<_> =
        upserts.iter().map(|stage| stage.recover(identity.as_deref(), &budget)).collect::<Result<_>>()?;
    let is_completing = earlier.iter().any(Option::is_some);
    if is_completing {
        drop(source);
        stats.lookups = complete(&upserts, earlier, shares, &context)?;
    } else {
        upserts.iter().zip(shares).try_for_each(|(stage, memory)| stage.open(memory, &context))?;
        let pipeline = Pipeline { stages: &stages, calls: &calls, sink: &*sink, context: &context, rows_out: 0.into() };
        let latencies;
        (latencies, stats.settings.concurrent_builds) =
            with_prebuilding(&context, || pipeline.pass(source.all_columns()?))?;
        (stats.rows_in, stats.rows_out, stats.batch_latency_ns) =
            (observer.source_rows.load(Relaxed), pipeline.rows_out.into_inner(), buckets(&latencies));
        context.note_skipped_lines(&context.origin);
        phase(&mut stats, "probe");
        stats.lookups = lookup_stats(job, &stages, &calls, &context)?;
        // SQLite lets nobody commit while a snapshot of the same file is open.
        databases
            .iter()
            .filter(|table| !table.is_remote)
            .try_for_each(|table| table.connection.lock().execute("COMMIT").map(drop))?;
        commit(&stages, &*sink, &upserts, &budget)?;
    }
    if upserts.iter().any(|stage| stage.note_path().is_some()) {
        sink.settle()?;
    }
    phase(&mut stats, "finish");
    let stats = Stats { notes: context.notes.lock().clone(), ..stats }.completed(&budget, started);
    upserts.iter().for_each(|stage| stage.close());
    drop((sink, calls, caches, databases));
    observer.on_done.iter().try_for_each(|report| report(&stats))?;
    upserts
        .iter()
        .filter_map(|stage| stage.note_path())
        .try_for_each(|path| std::fs::remove_file(&path).doing("remove", path.display()))?;
    Ok(stats)
}

/// Finishes what a run of the same command began to commit. Its output was in place before that.
fn complete(
    upserts: &[&upsert::Stage],
    earlier: Vec<Option<LookupStats>>,
    shares: Vec<lookaside_store::Reservation>,
    context: &Context,
) -> Result<Vec<LookupStats>> {
    for ((stage, earlier), memory) in upserts.iter().zip(&earlier).zip(shares) {
        if earlier.is_none() && stage.note_path().is_some() {
            return Err(failed!(
                "an interrupted run of this job committed some of its dynamic lookups, but not {:?}; run that one in a job of its own",
                stage.name
            ));
        }
        if stage.cache_lags() {
            stage.open(memory, context).and_then(|()| stage.prepare()).and_then(|()| stage.commit())?;
        }
    }
    context.note(
        "an interrupted run of this command had committed and written its output, so no row was applied again".into(),
    );
    Ok(earlier.into_iter().flatten().collect())
}

/// All that can fail comes first. Then the files get their names, and last the targets and caches commit.
fn commit(stages: &[Stage], output: &dyn Sink, upserts: &[&upsert::Stage], budget: &Budget) -> Result<()> {
    let rejects = stages.iter().filter_map(|stage| match stage {
        Stage::Lookup(stage) => stage.rejects.as_ref(),
        Stage::Upsert(stage) => stage.rejects.as_ref(),
        Stage::Column(..) => None,
    });
    let sinks: Vec<&dyn Sink> = rejects.map(|rejects| &*rejects.0).chain([output]).collect();
    sinks.iter().try_for_each(|sink| sink.finish(upserts.iter().any(|stage| stage.note_path().is_some())))?;
    upserts.iter().try_for_each(|stage| stage.prepare())?;
    sinks.iter().try_for_each(|sink| sink.publish())?;
    upserts.iter().try_for_each(|stage| stage.announce(budget))?;
    upserts.iter().try_for_each(|stage| stage.commit())
}

/// Builds caches while `pass` starts. Also returns how many were built at once.
fn with_prebuilding<T: Send>(context: &Context, pass: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    let (waiting, threads) =
        (Vec::from_iter(context.caches.iter().filter(|cache| cache.prebuild)), context.budget.threads);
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

/// In the order of the job's steps.
fn lookup_stats(job: &Job, stages: &[Stage], calls: &[lookup::Stage], context: &Context) -> Result<Vec<LookupStats>> {
    let (mut all, mut stages, mut seen_caches) = (Vec::new(), stages.iter(), HashSet::new());
    let mut of =
        |stage: &lookup::Stage| stage.stats(&context.caches[stage.cache], seen_caches.insert(stage.cache), context);
    for step in &job.steps {
        if let Step::Lookup(lookup) = step
            && lookup.args.is_some()
        {
            let name = lookup.short_name();
            let mut each =
                calls.iter().filter(|call| call.name == name).map(&mut of).collect::<Result<Vec<_>>>()?.into_iter();
            let mut total = each.next().unwrap_or(LookupStats { name, ..LookupStats::default() });
            each.for_each(|other| total.counts.add(other.counts));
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

pub fn build(build: &CacheBuild, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    if build.cache.cache.is_none() && !build.cache.persistent {
        return Err(usage!("name the cache with --cache NAME"));
    }
    let CacheBuild { table, keys, cache, table_options, read, tuning, .. } = build.clone();
    let mut lookup = Lookup { keys, cache, table_options, ..Lookup::new(table.clone(), &[])? };
    lookup.options.on = Names::all(&build.key).map(Condition::on).collect();
    lookup.options.returned = vec![Renamings(
        Names::all(&build.returned).map(|column| Renaming { column: column.into(), new_name: None }).collect(),
    )];
    let (job, budget) = (Job { read, tuning: tuning.clone(), ..Job::new(table) }, Budget::new(&tuning)?);
    conflicts::check(&job, observer)?;
    let mut planner = Planner::new(&job, &budget, None);
    let stage = planner.lookup(&lookup, None)?;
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
    let lookups = vec![stage.stats(&planner.caches[0], true, &context)?];
    let stats = Stats { lookups, notes: context.notes.into_inner(), ..Stats::default() }.completed(&budget, started);
    observer.on_done.iter().try_for_each(|report| report(&stats)).map(|()| stats)
}
