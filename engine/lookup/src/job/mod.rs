//! What a user asks for, and the state that its steps share while it runs.

mod build;
mod commit;
mod conflicts;
mod declarations;
mod file;
mod pipeline;
mod plan;
mod rejects;
mod report;
mod run;
mod tables;

use std::sync::atomic::Ordering::Relaxed;

use arrow_array::RecordBatch;
use clap::Args;
use parking_lot::Mutex;
pub(crate) use rejects::Rejects;

use crate::batch::Batch;
use crate::budget::Budget;
use crate::cache::Cache;
use crate::error::usage;
use crate::options::*;
use crate::read::Origin;
use crate::workers::{Gate, Turn};
use crate::{Observer, Result, Stats, Table};

/// A static lookup.
#[derive(Args, Clone, Debug)]
pub struct Lookup {
    /// The lookup table: a file, -, sqlite:FILE, postgres://... or cache:NAME
    #[arg(value_name = "LOOKUP", value_parser = Table::parser())]
    pub table: Table,
    #[command(flatten)]
    pub options: LookupOptions,
    #[command(flatten)]
    pub keys: KeyOptions,
    #[command(flatten)]
    pub cache: CacheOptions,
    #[command(flatten)]
    pub table_options: LookupTableOptions,
    /// Otherwise the file's stem, or the table's or cache's name.
    #[arg(skip)]
    pub name: Option<String>,
    /// Types for the columns of either side, besides the job's.
    #[arg(skip)]
    pub types: Vec<TypeOption>,
    /// Makes the lookup unconnected: a function of these arguments, called from expressions as `:LKP.name(...)`.
    #[arg(skip)]
    pub args: Option<Vec<String>>,
    /// Whether to build the cache while the source starts. By default a connected lookup does.
    #[arg(skip)]
    pub prebuild: Option<bool>,
}

impl Lookup {
    /// A lookup with default options. Each condition is `COL` or `SOURCE_COL OP LOOKUP_COL`.
    pub fn new(table: Table, conditions: &[&str]) -> Result<Self> {
        let on = conditions
            .iter()
            .map(|text| text.parse().map_err(|problem| usage!("{text:?}: {problem}")))
            .collect::<Result<_>>()?;
        let (keys, cache, table_options, name, types, args, prebuild) = Default::default();
        Ok(Self {
            table,
            options: LookupOptions { on, ..LookupOptions::default() },
            keys,
            cache,
            table_options,
            name,
            types,
            args,
            prebuild,
        })
    }
}

/// A dynamic lookup.
#[derive(Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Upsert {
    #[command(flatten)]
    pub options: UpsertOptions,
    #[command(flatten)]
    pub keys: KeyOptions,
    #[command(flatten)]
    pub cache: CacheOptions,
    /// For the table in `from`.
    #[command(flatten)]
    pub table_options: LookupTableOptions,
    #[arg(skip)]
    pub name: Option<String>,
    #[arg(skip)]
    pub types: Vec<TypeOption>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Lookup(Box<Lookup>),
    Upsert(Box<Upsert>),
    /// Adds the value of an SQL expression, or replaces the column of that name with it.
    Column {
        name: String,
        value: String,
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

    pub fn upsert(mut self, upsert: Upsert) -> Self {
        self.steps.push(Step::Upsert(upsert.into()));
        self
    }

    /// Refuses a job whose output, rejects or stats would overwrite another of its files. Every run starts with this.
    pub fn check_files(&self, observer: &Observer) -> Result<()> {
        conflicts::check(self, observer, true)
    }

    /// Writes the rows where [`Self::output`] says.
    pub fn run(&self, observer: &Observer) -> Result<Stats> {
        run::run(self, None, observer)
    }

    /// Hands the rows over in order, as at least one batch. An error from `consume` ends the run.
    pub fn stream(&self, mut consume: impl FnMut(RecordBatch) -> Result<()> + Send) -> Result<Stats> {
        run::run(self, Some(&mut consume), &Observer::default())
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

/// A batch, or a part of one, at one step.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub turn: &'a Turn<'a>,
    /// The step's own gate. The one after it is for its rejects.
    pub gate: Gate,
    pub is_last: bool,
}

/// Takes a part of a batch on to the next step, and is told whether that is the last part.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(Batch, bool) -> Result<()>;

pub(crate) struct Context<'a> {
    pub budget: &'a Budget,
    pub observer: &'a Observer,
    pub caches: &'a [Cache],
    /// The source's.
    pub origin: Origin,
    pub source_rows: Option<u64>,
    notes: Mutex<Vec<String>>,
}

impl Context<'_> {
    pub fn note(&self, note: String) {
        self.notes.lock().push(crate::secrets::hidden_in_prose(&note));
    }

    pub fn note_skipped_lines(&self, origin: &Origin) {
        match origin.skipped_lines.swap(0, Relaxed) {
            0 => {}
            1 => self.note(format!("skipped 1 line of {} (a title, comment, footer or empty row)", origin.name)),
            lines => self
                .note(format!("skipped {lines} lines of {} (titles, comments, footers and empty rows)", origin.name)),
        }
    }
}
