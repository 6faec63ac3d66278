//! Running a job: plan it, pass over the source, commit, and report.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use lookaside_store::memory::Reservation;

use super::build::{share_memory, with_prebuilding};
use super::commit::{Destinations, forget_run, run_identity};
use super::pipeline::Pipeline;
use super::plan::{Planned, Planner, Stage};
use super::report::Report;
use super::{Context, Job, conflicts};
use crate::budget::Budget;
use crate::convert::Checks;
use crate::db::DatabaseTable;
use crate::error::Doing;
use crate::origin::Role;
use crate::read::{Input, Reader};
use crate::stats::buckets;
use crate::upsert::RunIdentity;
use crate::write::{self, Consumer};
use crate::{Observer, Result, Stats, lookup};

/// Deeply nested expressions need more stack than a thread has by default.
const PLANNING_STACK_BYTES: usize = 64 << 20;

/// The figures so far, which a failure reports too.
struct Progress {
    stats: Stats,
    started: Instant,
    phase_started: Instant,
}

impl Progress {
    fn end_phase(&mut self, name: &str) {
        let started = std::mem::replace(&mut self.phase_started, Instant::now());
        self.stats.phase_seconds.insert(name.into(), started.elapsed().as_secs_f64());
    }

    fn completed(&self, budget: &Budget) -> Stats {
        self.stats.clone().completed(budget, self.started)
    }
}

pub fn run(job: &Job, consumer: Option<Consumer>, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    let job = &job.with_inherited_timezone();
    conflicts::check(job, observer, consumer.is_none())?;
    let budget = Budget::new(&job.tuning).inspect_err(|error| observer.failed(Stats::default(), error))?;
    let mut progress = Progress { stats: Stats::default(), started, phase_started: started };
    let stages = execute(job, consumer, &budget, observer, &mut progress)
        .inspect_err(|error| observer.failed(progress.completed(&budget), error))?;
    let stats = progress.completed(&budget);
    observer.on_done.iter().try_for_each(|report| report(&stats))?;
    forget_run(&stages)?;
    Ok(stats)
}

fn plan<'a>(job: &'a Job, budget: &'a Budget, observer: &Observer) -> Result<(Reader, Planner<'a>, Planned)> {
    let options = &job.source_options;
    let input = Input {
        table: job.source.clone(),
        options: options.read.0.or(&job.read),
        db_table: options.source_table.clone(),
        db_sql: options.source_sql.clone(),
        role: Role::Source,
    };
    let plan = || {
        let source = input.open(&job.header_names(), budget, crate::cache::open_cache)?;
        let mut planner = Planner::new(job, budget, source.rows);
        let planned = planner.plan(&source, observer)?;
        Ok((source, planner, planned))
    };
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(PLANNING_STACK_BYTES);
        let thread = builder.spawn_scoped(scope, plan).doing("start", "a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Returns the stages, which still hold the locks of their caches.
fn execute(
    job: &Job,
    consumer: Option<Consumer>,
    budget: &Budget,
    observer: &Observer,
    progress: &mut Progress,
) -> Result<Vec<Stage>> {
    let identity = run_identity(job);
    let (source, planner, planned) = plan(job, budget, observer)?;
    let sink = match consumer {
        Some(consumer) => write::to_caller(&planned.output, consumer)?,
        None => write::open(&job.output, &planned.output, budget)?,
    };
    let Planner { stages, calls, mut caches, databases, .. } = planner;
    let calls: Vec<_> = calls.into_iter().map(|call| call.0).collect();
    let upserts = stages.iter().filter(|stage| matches!(stage, Stage::Upsert(_))).count();
    let shares = share_memory(budget, &mut caches, upserts)?;
    observer.expected_source_rows.store(source.rows.unwrap_or(0), Relaxed);
    let context = &Context {
        budget,
        observer,
        caches: &caches,
        origin: source.origin.clone(),
        source_rows: source.rows,
        notes: Default::default(),
    };
    progress.end_phase("plan");
    let run = Run {
        report: Report { job, stages: &stages, calls: &calls, context },
        destinations: Destinations { stages: &stages, output: &*sink, context },
        checks: &planned.checks,
        databases: &databases,
    };
    let outcome = run.all(source, identity, shares, progress);
    progress.stats.notes = context.notes.lock().clone();
    outcome?;
    Ok(stages)
}

struct Run<'a> {
    report: Report<'a>,
    destinations: Destinations<'a>,
    checks: &'a [Checks],
    /// The lookup tables that have a snapshot open.
    databases: &'a [Arc<DatabaseTable>],
}

impl Run<'_> {
    fn all(
        &self,
        source: Reader,
        identity: Option<RunIdentity>,
        shares: Vec<Reservation>,
        progress: &mut Progress,
    ) -> Result<()> {
        let destinations = &self.destinations;
        for stage in destinations.upserts() {
            stage.recover(identity.clone(), destinations.context.budget)?;
        }
        let has_landed = destinations.upserts().any(|stage| stage.has_landed());
        if has_landed && identity.is_some_and(|identity| identity.covers_inputs) {
            drop(source);
            destinations.complete(shares.into_iter().map(Some).collect())?;
            progress.stats.lookups = destinations.upserts().map(|stage| stage.stats()).collect();
        } else {
            for (stage, memory) in destinations.upserts().zip(shares) {
                stage.open(memory, destinations.context)?;
            }
            self.pass(source, progress)?;
            self.commit(&mut progress.stats)?;
        }
        destinations.settle()?;
        progress.end_phase("finish");
        Ok(())
    }

    fn pass(&self, source: Reader, progress: &mut Progress) -> Result<()> {
        let Report { stages, calls, context, .. } = self.report;
        let sink = self.destinations.output;
        let pipeline = Pipeline { stages, checks: self.checks, calls, sink, context, rows_out: 0.into() };
        let outcome = with_prebuilding(context, || pipeline.pass(source.all_columns()?));
        context.note_skipped_lines(&context.origin);
        progress.end_phase("probe");
        let stats = &mut progress.stats;
        stats.rows_in = context.observer.source_rows.load(Relaxed);
        stats.rows_out = pipeline.rows_out.into_inner();
        let reasons =
            |stage: &lookup::Stage| if outcome.is_ok() { stage.miss_reasons(context) } else { Ok(Vec::new()) };
        stats.lookups = self.report.lookups(reasons)?;
        let (latencies, concurrent_builds) = outcome?;
        stats.batch_latency_ns = buckets(&latencies);
        stats.settings.concurrent_builds = concurrent_builds;
        Ok(())
    }

    fn commit(&self, stats: &mut Stats) -> Result<()> {
        let destinations = &self.destinations;
        if let Err(error) = self.report.check_miss_rates(&stats.lookups) {
            destinations.publish_rejects()?;
            return Err(error);
        }
        // SQLite lets nobody commit while a snapshot of the same file is open.
        for table in self.databases.iter().filter(|table| !table.is_remote) {
            table.connection.lock().commit()?;
        }
        if !destinations.upserts().next().is_some_and(|first| first.had_these_rows()) {
            return destinations.commit();
        }
        destinations.complete(destinations.upserts().map(|stage| stage.discard_pass()).collect::<Result<_>>()?)?;
        for (own, stage) in stats.lookups.iter_mut().filter(|own| own.is_dynamic).zip(destinations.upserts()) {
            own.counts = stage.stats().counts;
        }
        Ok(())
    }
}
