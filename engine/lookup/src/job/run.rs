//! Running a job: plan it, pass over the source, commit, and report.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use super::build::with_prebuilding;
use super::check::{StepPlan, described};
use super::commit::{CommitOrder, Destinations, Recovery, Shares};
use super::identity::RunIdentity;
use super::plan::{Planned, Planner};
use super::report::Report;
use super::{Job, conflicts};
use crate::budget::Budget;
use crate::databases::Transactions;
use crate::dimension::{RunNote, UpsertStep};
use crate::engine::Engine;
use crate::error::failed;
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

/// A run that has committed. Its upserts still hold the locks of their caches.
struct Finished {
    upserts: Vec<PipelineStep>,
    order: CommitOrder,
    hash: Option<String>,
}

/// How one try at a job ends. One that has only dealt with an interrupted run is followed by another.
enum Ending<T> {
    Done(T),
    Again(Clock),
}

#[derive(Clone, Copy, PartialEq)]
enum Clock {
    /// That of an interrupted run of the same command, if there is one.
    Inherited,
    Own,
}

/// Without an `engine`, the job has one of its own.
pub fn run(engine: Option<&Engine>, job: &Job, mut consumer: Option<Consumer>, observer: &Observer) -> Result<Stats> {
    let started = Instant::now();
    let job = &job.spelled_out(observer);
    conflicts::check(job, observer, consumer.is_none())?;
    let start = || {
        strategy::store_config(&job.tuning, 0, 1)?;
        engine.map_or_else(|| Engine::sole(&job.tuning), |shared| Ok(shared.for_job(&job.tuning)))?.start(observer)
    };
    let mut so_far = SoFar { stats: Stats::default(), started, phase_started: started };
    let mut clock = Clock::Inherited;
    loop {
        let (_work, mut budget) = start().inspect_err(|error| observer.failed(Stats::default(), error))?;
        budget.has_live_output = consumer.is_none() && job.output.is_live();
        let consumer = consumer.as_mut().map(|own| &mut **own as Consumer);
        let ending = execute(job, clock, consumer, &budget, observer, &mut so_far)
            .map_err(|error| budget.with_advice(observer.explained(error)))
            .inspect_err(|error| observer.failed(so_far.completed(&budget), error))?;
        match ending {
            Ending::Again(next) => clock = next,
            Ending::Done(Finished { upserts, order, hash }) => {
                let stats = so_far.completed(&budget);
                observer.on_done.iter().try_for_each(|report| report(&stats))?;
                order.forget_run(&upserts, hash.as_deref())?;
                return Ok(stats);
            }
        }
    }
}

/// Whatever it makes in a database is rolled back.
pub fn check(job: &Job, observer: &Observer) -> Result<Vec<StepPlan>> {
    let (mut job, now) = (job.spelled_out(observer), SystemTime::now());
    job.set_clock(now);
    conflicts::check(&job, observer, true)?;
    strategy::store_config(&job.tuning, 0, 1)?;
    let (_work, budget) = Engine::sole(&job.tuning)?.start(observer)?;
    let (source, planner) = plan(&job, &budget, now, Transactions::for_trial(), observer)?;
    let _sink = output::open_beside(&planner.transactions, &job.output, &planner.output, &budget)?;
    let contents = planner.output.clone();
    let context = Context::new(&budget, observer, source.origin.clone(), source.rows);
    Ok(described(&job, &source, &planner.finish()?, &contents, &context))
}

fn plan<'a>(
    job: &'a Job,
    budget: &'a Budget,
    now: SystemTime,
    transactions: Transactions,
    observer: &Observer,
) -> Result<(Reader, Planner<'a>)> {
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
        let planner = Planner::plan(job, budget, &source, now, transactions, observer)?;
        Ok((source, planner))
    };
    crate::workers::on_deep_stack(plan)
}

fn execute(
    job: &Job,
    clock: Clock,
    consumer: Option<Consumer>,
    budget: &Budget,
    observer: &Observer,
    so_far: &mut SoFar,
) -> Result<Ending<Finished>> {
    let identity = RunIdentity::of(job);
    let earlier_clock =
        identity.as_ref().filter(|_| clock == Clock::Inherited).and_then(|own| own.earlier_clock(budget));
    let now = earlier_clock.unwrap_or_else(SystemTime::now);
    let mut job = job.clone();
    job.set_clock(now);
    let (source, planner) = plan(&job, budget, now, Transactions::default(), observer)?;
    let sink_bytes_per_row = planner.output.most_bytes_per_row();
    let output_database = job.output.output.as_ref().filter(|_| consumer.is_none()).and_then(|own| own.database().ok());
    let with_output = output_database.and_then(|database| planner.transactions.find(database));
    let sink = match consumer {
        Some(consumer) => to_caller(&planner.output, consumer)?,
        None => output::open_beside(&planner.transactions, &job.output, &planner.output, budget)?,
    };
    let mut planned = planner.finish()?;
    let shares = planned.shares.drain(..).map(Some).collect();
    let order = CommitOrder::new(&planned.steps, with_output);
    observer.expected_source_rows.store(source.rows.unwrap_or(0), Relaxed);
    let context = &Context::new(budget, observer, source.origin.clone(), source.rows);
    so_far.end_phase("plan");
    let run = Run {
        report: Report { job: &job, steps: &planned.steps, calls: &planned.calls, context },
        destinations: Destinations { steps: &planned.steps, order: &order, output: &*sink, context },
        planned: &planned,
        identity: identity.as_ref(),
        now,
        has_earlier_clock: earlier_clock.is_some(),
        sink_bytes_per_row,
    };
    let outcome = run.all(source, shares, so_far);
    so_far.stats.notes.extend(context.notes());
    if let Ending::Again(clock) = outcome? {
        return Ok(Ending::Again(clock));
    }
    planned.steps.retain(|step| matches!(step, PipelineStep::Upsert(_)));
    Ok(Ending::Done(Finished { upserts: planned.steps, order, hash: identity.map(|own| own.hash) }))
}

struct Run<'a> {
    report: Report<'a>,
    destinations: Destinations<'a>,
    planned: &'a Planned,
    identity: Option<&'a RunIdentity>,
    now: SystemTime,
    has_earlier_clock: bool,
    sink_bytes_per_row: usize,
}

impl Run<'_> {
    fn all(&self, source: Reader, mut shares: Shares, so_far: &mut SoFar) -> Result<Ending<()>> {
        let destinations = &self.destinations;
        let hash = self.identity.map(|identity| identity.hash.as_str());
        let covers_inputs = self.identity.is_some_and(|identity| identity.covers_inputs);
        match destinations.recover(hash)? {
            // Nothing says that the rows are those which the interrupted run had.
            Recovery::Nothing if self.has_earlier_clock && !covers_inputs && self.report.job.can_be_read_again() => {
                return Ok(Ending::Again(Clock::Own));
            }
            Recovery::Nothing => {
                destinations.open(shares)?;
                let digest = self.pass(source, so_far)?;
                self.end_snapshots()?;
                self.check_rates(&so_far.stats)?;
                destinations.commit(RunNote {
                    run: hash.map(Into::into),
                    digest,
                    now: Some(self.now),
                    ..RunNote::default()
                })?;
            }
            Recovery::HalfCommitted(last) => {
                drop(source);
                self.end_snapshots()?;
                destinations.roll_forward(&last, &mut shares)?;
                if !covers_inputs || last.run.as_deref() != hash {
                    return self.start_again(Clock::Inherited);
                }
                self.complete(&last, shares, so_far)?;
            }
            Recovery::Committed(own) => {
                if !covers_inputs && own.digest != Some(self.digest(source, so_far)?) {
                    destinations.order.forget_run(destinations.steps, hash)?;
                    return self.start_again(Clock::Own);
                }
                self.end_snapshots()?;
                self.complete(&own, shares, so_far)?;
            }
        }
        destinations.settle()?;
        so_far.end_phase("finish");
        Ok(Ending::Done(()))
    }

    fn complete(&self, interrupted: &RunNote, shares: Shares, so_far: &mut SoFar) -> Result<()> {
        self.destinations.complete(interrupted, shares)?;
        so_far.stats.lookups = self.destinations.upserts().map(UpsertStep::stats).collect();
        Ok(())
    }

    /// The source has been read, or a transaction is over, so the job must be planned anew.
    fn start_again(&self, clock: Clock) -> Result<Ending<()>> {
        let completed = "the last run of this job was interrupted as it committed, and has now been completed";
        if !self.report.job.can_be_read_again() {
            return Err(failed!(
                Io,
                "{completed}; this run's own rows were not applied, so run the job again for them"
            ));
        }
        self.report.context.note(completed.into());
        self.report.context.observer.source_rows.store(0, Relaxed);
        Ok(Ending::Again(clock))
    }

    /// The sum of the rows' hashes, from a pass that changes nothing.
    fn digest(&self, source: Reader, so_far: &mut SoFar) -> Result<u64> {
        let pipeline = Pipeline { ends_at_digest: true, ..self.pipeline() };
        pipeline.pass(source.source.start(&self.planned.source_columns)?)?;
        so_far.stats.rows_in = pipeline.context.observer.source_rows.load(Relaxed);
        Ok(pipeline.digest.into_inner())
    }

    fn pipeline(&self) -> Pipeline<'_> {
        let Planned { steps, calls, checks, selection, .. } = self.planned;
        let first_upsert = steps.iter().position(|step| matches!(step, PipelineStep::Upsert(_)));
        let digested_step = match self.identity {
            Some(RunIdentity { covers_inputs: false, reads_own_work: true, .. }) => Some(0),
            Some(RunIdentity { covers_inputs: false, .. }) => first_upsert,
            _ => None,
        };
        Pipeline {
            steps,
            checks,
            calls,
            selection: selection.as_deref(),
            sink: self.destinations.output,
            sink_bytes_per_row: self.sink_bytes_per_row,
            context: self.report.context,
            rows_out: 0.into(),
            digested_step,
            digest: 0.into(),
            ends_at_digest: false,
        }
    }

    /// Returns the sum of the rows' hashes, if only that can tell this run from another.
    fn pass(&self, source: Reader, so_far: &mut SoFar) -> Result<Option<u64>> {
        let Planned { caches, source_columns, .. } = self.planned;
        let (pipeline, context) = (self.pipeline(), self.report.context);
        let outcome = with_prebuilding(caches, context, || pipeline.pass(source.source.start(source_columns)?));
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
        Ok(pipeline.digested_step.map(|_| pipeline.digest.into_inner()))
    }

    /// SQLite lets nobody commit while a snapshot of the same file is open.
    fn end_snapshots(&self) -> Result<()> {
        let mut files = self.planned.databases.iter().filter(|table| table.dialect.is_file());
        files.try_for_each(|table| table.connection.lock().commit())
    }

    fn check_rates(&self, stats: &Stats) -> Result<()> {
        let misses = self.report.check_miss_rates(&stats.lookups);
        let outcome = misses.and_then(|()| self.destinations.upserts().try_for_each(UpsertStep::check_absent_rate));
        if outcome.is_err() {
            self.destinations.publish_rejects()?;
        }
        outcome
    }
}
