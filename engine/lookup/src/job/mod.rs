//! What a user asks for: one pass over a source, through a list of steps.

mod build;
mod check;
mod commit;
mod conflicts;
mod declarations;
pub mod devices;
mod file;
mod identity;
mod parameters;
mod plan;
mod report;
mod run;
mod selection;
mod spelling;

use arrow_array::RecordBatch;
pub use check::StepPlan;
use clap::Args;

use crate::engine::Engine;
use crate::observer::Observer;
use crate::options::steps::{Lookup, Upsert};
use crate::options::*;
use crate::prepared::Prepared;
use crate::stats::Stats;
use crate::{Result, Table};

#[derive(Clone, Debug)]
pub enum Step {
    Lookup(Box<Lookup>),
    /// A lookup whose cache is there already. The job uses the version that it finds as it starts.
    Prepared(Prepared),
    Upsert(Box<Upsert>),
    /// Adds the value of an SQL expression, or replaces the column of that name with it.
    Column {
        name: String,
        value: String,
    },
    /// Keeps only the rows for which an SQL expression is true.
    Filter {
        condition: String,
    },
}

/// One pass over a source, under one budget.
#[derive(Args, Clone, Debug)]
pub struct Job {
    /// The rows to enrich: a file, -, sqlite:FILE, postgres://... or cache:NAME
    #[arg(value_name = "SOURCE", value_parser = Table::parser())]
    pub source: Table,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub rows: RowOptions,
    /// For every input.
    #[command(flatten)]
    pub read: ReadOptions,
    #[command(flatten)]
    pub source_options: SourceOptions,
    #[command(flatten)]
    pub tuning: Tuning,
    #[arg(skip)]
    pub steps: Vec<Step>,
    /// The zone of timestamps that have none, for the output and for each step that names no other.
    #[arg(skip)]
    pub timezone: Option<String>,
    /// Where a job file asks for the stats to go. Writing them is left to the caller.
    #[arg(skip)]
    pub stats_file: Option<std::path::PathBuf>,
    /// Where each step stands in a job file, for messages.
    #[arg(skip)]
    places: Vec<String>,
    /// The job file, if it came from one.
    #[arg(skip)]
    file: Option<std::path::PathBuf>,
}

impl Job {
    pub fn new(source: Table) -> Self {
        Self {
            source,
            output: OutputOptions::default(),
            rows: RowOptions::default(),
            read: ReadOptions::default(),
            source_options: SourceOptions::default(),
            tuning: Tuning::default(),
            steps: Vec::new(),
            timezone: None,
            stats_file: None,
            places: Vec::new(),
            file: None,
        }
    }

    pub fn lookup(mut self, lookup: Lookup) -> Self {
        self.steps.push(Step::Lookup(lookup.into()));
        self
    }

    pub fn prepared(mut self, lookup: &Prepared) -> Self {
        self.steps.push(Step::Prepared(lookup.clone()));
        self
    }

    pub fn upsert(mut self, upsert: Upsert) -> Self {
        self.steps.push(Step::Upsert(upsert.into()));
        self
    }

    /// Refuses a job whose output, rejects or stats would overwrite another of its files. Every run starts with this.
    pub fn check_files(&self, observer: &Observer) -> Result<()> {
        conflicts::check(self, observer, true)
    }

    /// Opens the tables and plans the job as a run would, and changes nothing.
    pub fn check(&self, observer: &Observer) -> Result<Vec<StepPlan>> {
        run::check(self, observer)
    }

    /// Writes the rows where [`Self::output`] says.
    pub fn run(&self, observer: &Observer) -> Result<Stats> {
        run::run(None, self, None, observer)
    }

    /// Hands the rows over in order, as at least one batch. An error from `consume` ends the run.
    pub fn stream(&self, consume: impl FnMut(RecordBatch) -> Result<()> + Send) -> Result<Stats> {
        self.stream_observed(&Observer::default(), consume)
    }

    /// The same, for a run that is to be watched or cancelled.
    pub fn stream_observed(
        &self,
        observer: &Observer,
        mut consume: impl FnMut(RecordBatch) -> Result<()> + Send,
    ) -> Result<Stats> {
        run::run(None, self, Some(&mut consume), observer)
    }

    /// All the rows at once, in memory that the budget does not cover.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.stream(|batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(batches)
    }
}

impl Engine {
    /// As [`Job::run`], under the engine's limit. If the job has a `memory`, that is its share.
    pub fn run(&self, job: &Job, observer: &Observer) -> Result<Stats> {
        run::run(Some(self), job, None, observer)
    }

    /// As [`Job::stream`], in the same way.
    pub fn stream(
        &self,
        job: &Job,
        observer: &Observer,
        mut consume: impl FnMut(RecordBatch) -> Result<()> + Send,
    ) -> Result<Stats> {
        run::run(Some(self), job, Some(&mut |batch| crate::engine::consuming(|| consume(batch))), observer)
    }
}

/// Makes a saved cache ahead of time.
#[derive(Args, Clone, Debug)]
pub struct CacheBuild {
    /// The lookup table: a file, -, sqlite:FILE, postgres://... or cache:NAME
    #[arg(value_name = "LOOKUP", value_parser = Table::parser())]
    pub table: Table,
    /// The columns that lookups will match on
    #[arg(long, value_name = "COL", required = true, num_args = 1..)]
    pub key: Vec<Names>,
    /// The other columns to keep [default: all]
    #[arg(long = "return", id = "return", value_name = "COL,...")]
    pub returned: Vec<Names>,
    #[command(flatten)]
    pub keys: KeyOptions,
    #[command(flatten)]
    pub cache: CacheOptions,
    #[command(flatten)]
    pub table_options: LookupTableOptions,
    #[command(flatten)]
    pub read: ReadOptions,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl CacheBuild {
    /// Does nothing if the cache is up to date.
    pub fn run(&self, observer: &Observer) -> Result<Stats> {
        build::build(self, observer)
    }
}
