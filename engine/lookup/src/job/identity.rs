//! What makes two runs the same one, so that a restart does not repeat what was committed.
//!
//! Files show by their fingerprints that they are the same. Where an input has none, the rows are read and hashed.

use std::time::SystemTime;

use super::{Job, Step};
use crate::Table;
use crate::budget::Budget;
use crate::dimension::clock_of;
use crate::options::ReadOptions;
use crate::options::steps::Lookup;
use crate::table::fingerprint;

pub struct RunIdentity {
    /// Of the command, and of the state of the files that it reads.
    pub hash: String,
    /// Whether every input is such a file.
    pub covers_inputs: bool,
    /// Whether a lookup may read what the job itself commits. Only the source then tells one run from another.
    pub reads_own_work: bool,
    may_read_clock: bool,
}

impl RunIdentity {
    /// `None` if the source cannot be read again, so that no run is the same as an earlier one.
    pub fn of(job: &Job) -> Option<Self> {
        let state_of = |table: &Table| match table {
            Table::File(_) => table.file_states(&job.read.passed_over).ok()?.fingerprint,
            Table::Standard => fingerprint(&std::fs::metadata("/proc/self/fd/0").ok()?),
            _ => None,
        };
        job.upserts().next()?;
        let tables = job.lookups().map(|lookup| &lookup.table);
        let states: Vec<_> = std::iter::once(&job.source).chain(tables).map(state_of).collect();
        if states[0].is_none() && !job.source.is_database() && !matches!(job.source, Table::Cache(_)) {
            return None;
        }
        let Job { output, rows, read, source_options, steps, .. } = job;
        let read = ReadOptions { passed_over: Vec::new(), ..read.clone() };
        let source = job.source.identity();
        let command = format!("{states:?} {source} {output:?} {rows:?} {read:?} {source_options:?} {steps:?}");
        Some(Self {
            hash: format!("{:032x}", xxhash_rust::xxh3::xxh3_128(command.as_bytes())),
            covers_inputs: states.iter().all(Option::is_some)
                && !steps.iter().any(|step| matches!(step, Step::Prepared(_))),
            may_read_clock: command.to_ascii_uppercase().contains("CURRENT_"),
            reads_own_work: job.lookups().any(|lookup| may_read_work_of(job, lookup)),
        })
    }

    /// The clock of an interrupted run that may have been this one, if the job reads it.
    pub fn earlier_clock(&self, budget: &Budget) -> Option<SystemTime> {
        self.may_read_clock.then(|| clock_of(&self.hash, budget))?
    }
}

/// A query is taken to read a table whose name it has.
fn may_read_work_of(job: &Job, lookup: &Lookup) -> bool {
    let options = &lookup.table_options;
    job.written_tables().any(|(database, table)| {
        let is_named = options.lookup_table.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(table))
            || options.lookup_sql.as_ref().is_some_and(|query| query.to_lowercase().contains(&table.to_lowercase()));
        is_named && database.identity() == lookup.table.identity()
    })
}
