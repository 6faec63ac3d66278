//! ETL lookups under a hard memory limit: add columns to a stream of rows from a reference table.
//!
//! A [`Job`] reads a source [`Table`] once and passes each row through its steps: a [`Lookup`], an [`Upsert`] or a
//! computed column. Tables are files, databases, saved caches or Arrow batches. Every option of the `lookaside`
//! command is a field in [`options`].
//!
//! A program that looks up batch after batch makes an [`Engine`], which has one memory limit for all its work, and
//! builds a [`Prepared`] lookup once. An [`Observer`] follows or cancels any of these.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray, cast::AsArray};
//! use lookaside::{Job, Lookup, Table};
//!
//! let table = |columns: Vec<(&str, Vec<&str>)>| {
//!     let columns = columns.into_iter().map(|(name, values)| (name, Arc::new(StringArray::from(values)) as ArrayRef));
//!     let batch = RecordBatch::try_from_iter(columns).unwrap();
//!     Table::batches(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()))
//! };
//! let orders = table(vec![("country", vec!["NZ", "XX"])]);
//! let countries = table(vec![("code", vec!["NO", "NZ"]), ("name", vec!["Norway", "New Zealand"])]);
//!
//! let batches = Job::new(orders).lookup(Lookup::new(countries, &["country = code"])?).collect()?;
//! let names: Vec<_> = batches[0]["name"].as_string::<i32>().iter().collect();
//! assert_eq!(names, [Some("New Zealand"), None]);
//! # Ok::<(), lookaside::Error>(())
//! ```

mod cache;
mod counters;
mod dimension;
mod engine;
mod flow;
#[cfg(test)]
mod fuzz;
mod job;
mod lookup;
mod observer;
pub mod options;
mod pipeline;
mod prepared;
mod stats;
pub mod strategy;

pub use cache::{CacheInfo, Caches};
pub use counters::Counters;
pub use engine::Engine;
pub use error::{Error, ErrorKind, Result};
pub use job::{CacheBuild, Job, Step, StepPlan, devices};
pub use lookaside_store::memory::tune_allocator;
pub use lookaside_store::threads::Cancel;
use lookaside_tables::{budget, databases, input, output, panics, sink, source, table, workers};
pub use lookaside_values::secrets::hidden as without_secrets;
use lookaside_values::{batch, convert, error, expr, key, origin, secrets, syntax, types, value};
pub use observer::{Gauges, Observer};
pub use options::steps::{Lookup, Upsert};
pub use panics::silence_caught_panics;
pub use prepared::Prepared;
pub use stats::{CacheUse, Counts, Decision, IoSummary, LookupStats, Settings, Stats, Status};
pub use table::{Batches, Table};
