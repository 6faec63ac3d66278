//! Running a job: plan it, pass over the source, commit, and report.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use lookaside_store::memory::Reservation;

use super::build::with_prebuilding;
use super::commit::{Destinations, forget_run, run_identity};
use super::plan::{Planned, Planner};
use super::report::Report;
use super::{Job, conflicts};
use crate::budget::Budget;
use crate::cache::Cache;
use crate::convert::Checks;
use crate::databases::DatabaseTable;
use crate::dimension::RunIdentity;
use crate::engine::Engine;

use crate::flow::Context;
use crate::input::Input;
use crate::lookup::LookupStep;
use crate::origin::Role;
use crate::pipeline::{Pipeline, PipelineStep};
use crate::sink::{Consumer, to_caller};
use crate::source::Reader;
use crate::stats::buckets;
use crate::{Observer, Result, Stats, output, strategy};

/// The figures so far, which a failure reports too.
struct SoFar {
    stats: Stats,
    started: Instant,
    phase_started: Instant,
}

impl SoFar {
    fn end_phase(&mut self, name: &str) {
        let started = std::mem::replace(&mut self.phase_started, Instant::now());
        self.stats.phase_seconds.insert(name.into(), started.elapsed().as_secs_f64());
    }

    fn completed(&self, budget: &Budget) -> Stats {
        self.stats.clone().completed(budget, self.started)
    }
}

/// Without an `engine`, the job has one of its own.
pub fn run(engine: Option<&Engine>, job: &Job, consumer: Option<Consumer>, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    let job = &job.with_inherited_timezone();
    conflicts::check(job, observer, consumer.is_none())?;
    let start = || {
        strategy::store_config(&job.tuning, 0, 1)?;
        engine.map_or_else(|| Engine::sole(&job.tuning), |shared| Ok(shared.for_job(&job.tuning)))?.start(observer)
    };
    let (_work, budget) = start().inspect_err(|error| observer.failed(Stats::default(), error))?;
    let mut so_far = SoFar { stats: Stats::default(), started, phase_started: started };
    let steps = execute(job, consumer, &budget, observer, &mut so_far)
        .map_err(|error| budget.with_advice(observer.explained(error)))
        .inspect_err(|error| observer.failed(so_far.completed(&budget), error))?;
    let stats = so_far.completed(&budget);
    observer.on_done.iter().try_for_each(|report| report(&stats))?;
    forget_run(&steps)?;
    Ok(stats)
}

fn plan<'a>(job: &'a Job, budget: &'a Budget, observer: &Observer) -> Result<(Reader, Planner<'a>)> {
    let options = &job.source_options;
    let input = Input {
        table: job.source.clone(),
        options: options.read.0.or(&job.read),
        db_table: options.source_table.clone(),
        db_sql: options.source_sql.clone(),
        role: Role::Source,
    };
    let plan = || {
        let source = input.open(&job.header_names(), budget, crate::cache::open_cache)?.reader;
        let planner = Planner::plan(job, budget, &source, observer)?;
        Ok((source, planner))
    };
    crate::workers::on_deep_stack(plan)
}

/// Returns the upserts, which still hold the locks of their caches.
fn execute(
    job: &Job,
    consumer: Option<Consumer>,
    budget: &Budget,
    observer: &Observer,
    so_far: &mut SoFar,
) -> Result<Vec<PipelineStep>> {
    let identity = run_identity(job);
    let (source, planner) = plan(job, budget, observer)?;
    let sink_bytes_per_row = planner.output.most_bytes_per_row();
    let sink = match consumer {
        Some(consumer) => to_caller(&planner.output, consumer)?,
        None => output::open(&job.output, &planner.output, budget)?,
    };
    let Planned { mut steps, calls, checks, caches, shares, databases, _prepared } = planner.finish()?;
    observer.expected_source_rows.store(source.rows.unwrap_or(0), Relaxed);
    let context = &Context::new(budget, observer, source.origin.clone(), source.rows);
    so_far.end_phase("plan");
    let run = Run {
        report: Report { job, steps: &steps, calls: &calls, context },
        destinations: Destinations { steps: &steps, output: &*sink, context },
        checks: &checks,
        caches: &caches,
        databases: &databases,
        sink_bytes_per_row,
    };
    let outcome = run.all(source, identity, shares, so_far);
    so_far.stats.notes = context.notes();
    outcome?;
    steps.retain(|step| matches!(step, PipelineStep::Upsert(_)));
    Ok(steps)
}

struct Run<'a> {
    report: Report<'a>,
    destinations: Destinations<'a>,
    checks: &'a [Checks],
    caches: &'a [Arc<Cache>],
    sink_bytes_per_row: usize,
    /// The lookup tables that have a snapshot open.
    databases: &'a [Arc<DatabaseTable>],
}

impl Run<'_> {
    fn all(
        &self,
        source: Reader,
        identity: Option<RunIdentity>,
        shares: Vec<Reservation>,
        so_far: &mut SoFar,
    ) -> Result<()> {
        let destinations = &self.destinations;
        for step in destinations.upserts() {
            step.recover(identity.clone(), destinations.context.budget)?;
        }
        let has_landed = destinations.upserts().any(|step| step.has_landed());
        if has_landed && identity.is_some_and(|identity| identity.covers_inputs) {
            drop(source);
            destinations.complete(shares.into_iter().map(Some).collect())?;
            so_far.stats.lookups = destinations.upserts().map(|step| step.stats()).collect();
        } else {
            for (step, memory) in destinations.upserts().zip(shares) {
                step.open(memory, destinations.context)?;
            }
            self.pass(source, so_far)?;
            self.commit(&mut so_far.stats)?;
        }
        destinations.settle()?;
        so_far.end_phase("finish");
        Ok(())
    }

    fn pass(&self, source: Reader, so_far: &mut SoFar) -> Result<()> {
        let Report { steps, calls, context, .. } = self.report;
        let sink = self.destinations.output;
        let pipeline = Pipeline {
            steps,
            checks: self.checks,
            calls,
            sink,
            sink_bytes_per_row: self.sink_bytes_per_row,
            context,
            rows_out: 0.into(),
        };
        let outcome = with_prebuilding(self.caches, context, || pipeline.pass(source.all_columns()?));
        context.note_skipped_lines(&context.origin);
        so_far.end_phase("probe");
        let stats = &mut so_far.stats;
        stats.rows_in = context.observer.source_rows.load(Relaxed);
        stats.rows_out = pipeline.rows_out.into_inner();
        let reasons = |step: &LookupStep| if outcome.is_ok() { step.miss_reasons() } else { Ok(Vec::new()) };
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
        for table in self.databases.iter().filter(|table| table.dialect.is_file()) {
            table.connection.lock().commit()?;
        }
        if !destinations.upserts().next().is_some_and(|first| first.had_these_rows()) {
            return destinations.commit();
        }
        destinations.complete(destinations.upserts().map(|step| step.discard_pass()).collect::<Result<_>>()?)?;
        for (own, step) in stats.lookups.iter_mut().filter(|own| own.is_dynamic).zip(destinations.upserts()) {
            own.counts = step.stats().counts;
        }
        Ok(())
    }
}
