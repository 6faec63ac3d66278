//! Making a run's work last, and finishing what an interrupted run of the same command began.

use lookaside_store::memory::Reservation;

use super::{Job, Step};
use crate::dimension::RunIdentity;
use crate::dimension::UpsertStep;
use crate::error::Doing;
use crate::flow::Context;
use crate::pipeline::PipelineStep;
use crate::sink::Sink;
use crate::table::fingerprint;
use crate::{Result, Table};

/// `None` if the source cannot be read again, so that no run is the same as an earlier one.
pub fn run_identity(job: &Job) -> Option<RunIdentity> {
    let state_of = |table: &Table| match table {
        Table::File(path) => fingerprint(&path.metadata().ok()?),
        Table::Standard => fingerprint(&std::fs::metadata("/proc/self/fd/0").ok()?),
        _ => None,
    };
    let tables = job.lookups().map(|lookup| &lookup.table);
    let states: Vec<_> = std::iter::once(&job.source).chain(tables).map(state_of).collect();
    let is_stored = job.source.is_database() || matches!(job.source, Table::Cache(_));
    if (states[0].is_none() && !is_stored) || !job.steps.iter().any(|step| matches!(step, Step::Upsert(_))) {
        return None;
    }
    let Job { output, read, source_options, steps, .. } = job;
    let command = format!("{states:?} {} {output:?} {read:?} {source_options:?} {steps:?}", job.source.identity());
    Some(RunIdentity {
        hash: format!("{:032x}", xxhash_rust::xxh3::xxh3_128(command.as_bytes())),
        covers_inputs: states.iter().all(Option::is_some)
            && !steps.iter().any(|step| matches!(step, Step::Prepared(_))),
    })
}

/// All that a run writes to.
pub struct Destinations<'a> {
    pub steps: &'a [PipelineStep],
    pub output: &'a dyn Sink,
    pub context: &'a Context<'a>,
}

impl Destinations<'_> {
    pub fn upserts(&self) -> impl Iterator<Item = &UpsertStep> {
        self.steps.iter().filter_map(|step| if let PipelineStep::Upsert(step) = step { Some(&**step) } else { None })
    }

    fn rejects(&self) -> impl Iterator<Item = &dyn Sink> {
        self.steps.iter().filter_map(PipelineStep::rejects).map(|rejects| &*rejects.0)
    }

    /// Whether an upsert commits to something that outlives the run.
    fn is_lasting(&self) -> bool {
        self.upserts().any(|step| step.note_path().is_some())
    }

    /// For a run that fails because of the very rows that they list.
    pub fn publish_rejects(&self) -> Result<()> {
        self.rejects().try_for_each(|sink| sink.finish(false).and_then(|()| sink.publish()))
    }

    /// All that can fail comes first. Then the files get their names, and last the targets and caches commit.
    pub fn commit(&self) -> Result<()> {
        let sinks: Vec<&dyn Sink> = self.rejects().chain([self.output]).collect();
        sinks.iter().try_for_each(|sink| sink.finish(self.is_lasting()))?;
        self.upserts().try_for_each(|step| step.prepare())?;
        self.context.check_cancelled()?;
        self.context.budget.disk.ignore_cancel();
        self.upserts().try_for_each(|step| step.announce(self.context.budget))?;
        sinks.iter().try_for_each(|sink| sink.publish())?;
        self.upserts().try_for_each(|step| step.commit())
    }

    /// Finishes an interrupted run that had committed. Only a cache that lags behind its target is left to load.
    pub fn complete(&self, shares: Vec<Option<Reservation>>) -> Result<()> {
        for (step, memory) in self.upserts().zip(shares) {
            step.resume();
            if let Some(memory) = memory.filter(|_| step.cache_lags()) {
                step.open(memory, self.context)?;
                step.prepare()?;
                step.commit()?;
            }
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
        self.upserts().for_each(UpsertStep::close);
        Ok(())
    }
}

/// The very last step: after it, the same command is a new run.
pub fn forget_run(steps: &[PipelineStep]) -> Result<()> {
    for step in steps {
        if let PipelineStep::Upsert(step) = step
            && let Some(path) = step.note_path()
        {
            std::fs::remove_file(&path).doing("remove", path.display())?;
        }
    }
    Ok(())
}
