//! Making a run's work last, and finishing what an interrupted run of the same job began.

use std::sync::Arc;

use lookaside_store::memory::Reservation;

use crate::Result;
use crate::databases::Transaction;
use crate::dimension::{RunNote, UpsertStep};
use crate::flow::Context;
use crate::pipeline::PipelineStep;
use crate::sink::Sink;

pub fn upserts(steps: &[PipelineStep]) -> impl Iterator<Item = &UpsertStep> {
    steps.iter().filter_map(|step| if let PipelineStep::Upsert(step) = step { Some(&**step) } else { None })
}

/// The upserts that commit to something which outlives the run, in the order in which they do so.
pub struct CommitOrder {
    /// Places among the job's upserts.
    all: Vec<usize>,
    /// How many of them the first commit covers.
    together: usize,
}

impl CommitOrder {
    /// The transaction that has the output table goes first, since no journal could bring back those rows.
    pub fn new(steps: &[PipelineStep], with_output: Option<Arc<Transaction>>) -> Self {
        let lasting = || upserts(steps).enumerate().filter(|(_, step)| step.notes.is_some());
        let first = with_output.or_else(|| lasting().next()?.1.transaction());
        let is_in_first =
            |step: &UpsertStep| first.as_ref().zip(step.transaction()).is_some_and(|(a, b)| Arc::ptr_eq(a, &b));
        let (early, late): (Vec<_>, Vec<_>) = lasting().partition(|(_, step)| is_in_first(step));
        let all: Vec<_> = early.iter().chain(&late).map(|(place, _)| *place).collect();
        Self { together: early.len().max(1).min(all.len()), all }
    }

    fn of<'a>(&self, steps: &'a [PipelineStep]) -> Vec<&'a UpsertStep> {
        let upserts: Vec<_> = upserts(steps).collect();
        self.all.iter().map(|&place| upserts[place]).collect()
    }

    /// The very last step. The first note goes last, since that is the one by which a rerun knows.
    pub fn forget_run(&self, steps: &[PipelineStep], run: Option<&str>) -> Result<()> {
        self.of(steps).into_iter().rev().flat_map(|step| &step.notes).try_for_each(|notes| notes.forget(run))
    }
}

/// All that a run writes to.
pub struct Destinations<'a> {
    pub steps: &'a [PipelineStep],
    pub order: &'a CommitOrder,
    pub output: &'a dyn Sink,
    pub context: &'a Context<'a>,
}

/// What earlier runs have left unfinished.
pub enum Recovery {
    Nothing,
    /// The last run of this job committed some of its upserts, and not the others.
    HalfCommitted(RunNote),
    /// A run with this one's hash committed.
    Committed(RunNote),
}

/// The memory of each upsert, until it is used.
pub type Shares = Vec<Option<Reservation>>;

impl Destinations<'_> {
    pub fn upserts(&self) -> impl Iterator<Item = &UpsertStep> {
        upserts(self.steps)
    }

    fn rejects(&self) -> impl Iterator<Item = &dyn Sink> {
        self.steps.iter().filter_map(PipelineStep::rejects).map(|rejects| &*rejects.0)
    }

    fn is_lasting(&self) -> bool {
        !self.order.all.is_empty()
    }

    fn peers(&self) -> Vec<String> {
        if self.order.together == self.order.all.len() {
            return Vec::new();
        }
        self.order.of(self.steps).iter().filter_map(|step| Some(step.notes.as_ref()?.name.clone())).collect()
    }

    /// `run` is this run's hash.
    pub fn recover(&self, run: Option<&str>) -> Result<Recovery> {
        let (lasting, peers) = (self.order.of(self.steps), self.peers());
        lasting.iter().try_for_each(|step| step.recover(&peers))?;
        let Some(first) = lasting.first() else { return Ok(Recovery::Nothing) };
        if let Some(last) = first.landed_run().filter(|last| lasting.iter().any(|step| step.lags_behind(last))) {
            return Ok(Recovery::HalfCommitted(last));
        }
        let own = run.and_then(|run| first.landed_note_of(run));
        Ok(own.map_or(Recovery::Nothing, |note| Recovery::Committed(note.shared)))
    }

    /// Commits the upserts that such a run did not get to.
    pub fn roll_forward(&self, run: &RunNote, shares: &mut Shares) -> Result<()> {
        let mut lagging = Vec::new();
        for (step, share) in self.upserts().zip(shares) {
            if let Some(memory) = share.take_if(|_| step.lags_behind(run)) {
                step.replay(memory, self.context)?;
                step.prepare(&run.token, self.context)?;
                lagging.push(step);
            }
        }
        lagging.iter().try_for_each(|step| step.commit())
    }

    pub fn open(&self, shares: Shares) -> Result<()> {
        for (step, memory) in self.upserts().zip(shares.into_iter().flatten()) {
            step.open(memory, self.context)?;
        }
        self.order.of(self.steps)[self.order.together..]
            .iter()
            .try_for_each(|step| step.start_journal(self.context.budget))
    }

    /// For a run that fails because of the very rows that they list.
    pub fn publish_rejects(&self) -> Result<()> {
        self.rejects().try_for_each(|sink| sink.finish(false).and_then(|()| sink.publish()))
    }

    /// All that can fail comes first. Then the files get their names, and last the targets and caches commit.
    pub fn commit(&self, run: RunNote) -> Result<()> {
        let run = RunNote { token: format!("{:032x}", fastrand::u128(..)), peers: self.peers(), ..run };
        let (lasting, budget) = (self.order.of(self.steps), self.context.budget);
        // An output table may have foreign keys to the targets.
        self.upserts().try_for_each(|step| step.prepare(&run.token, self.context))?;
        let sinks: Vec<&dyn Sink> = self.rejects().chain([self.output]).collect();
        sinks.iter().try_for_each(|sink| sink.finish(self.is_lasting()))?;
        for transaction in self.upserts().filter_map(UpsertStep::transaction) {
            transaction.connection.lock().check_constraints()?;
        }
        self.context.check_cancelled()?;
        budget.disk.ignore_cancel();
        lasting.iter().try_for_each(|step| step.announce(&run, budget))?;
        sinks.iter().try_for_each(|sink| sink.publish())?;
        lasting.iter().try_for_each(|step| step.commit())
    }

    /// Finishes an interrupted run that had committed. Only a cache that lags behind its target is left to load.
    pub fn complete(&self, run: &RunNote, shares: Shares) -> Result<()> {
        for (step, share) in self.upserts().zip(shares) {
            step.resume(run.run.as_deref().unwrap_or_default());
            share.map_or(Ok(()), |memory| step.catch_up_cache(memory, self.context))?;
        }
        let note =
            "an interrupted run of this command had committed and written its output, so no row was applied again";
        self.context.note(note.into());
        Ok(())
    }

    /// Tells the output that the job will not be run again, and lets go of the stores.
    pub fn settle(&self) -> Result<()> {
        if self.is_lasting() {
            self.output.settle()?;
        }
        for step in self.upserts() {
            if let Err(error) = step.give_back_space(self.context) {
                self.context.note(format!("warning: the cache of {} keeps its unused space: {error}", step.name));
            }
            step.close();
        }
        Ok(())
    }
}
