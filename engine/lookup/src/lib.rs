//! ETL lookups under a hard memory limit: add columns to a stream of rows from a reference table.
//!
//! A [`Job`] reads a source [`Table`] once and passes each row through its steps: a [`Lookup`], an [`Upsert`] or a
//! computed column. Tables are files, databases, saved caches or Arrow batches. Every option of the `lookaside`
//! command is a field in [`options`].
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
pub mod devices;
#[cfg(test)]
mod fuzz;
mod job;
mod lookup;
pub mod options;
mod stats;
mod upsert;

pub use cache::admin::{CacheInfo, Caches};
pub use error::{Error, ErrorKind, Result};
pub use job::{CacheBuild, Job, Lookup, Step, Upsert};
pub use lookaside_store::memory::tune_allocator;
use lookaside_tables::{budget, db, panics, read, table, workers, write};
pub use lookaside_values::secrets::hidden as without_secrets;
use lookaside_values::{batch, convert, error, expr, key, origin, secrets, syntax, types, value};
pub use panics::silence_caught_panics;
pub use stats::{CacheUse, Counts, IoSummary, LookupStats, Observer, Settings, Stats, Status};
pub use table::{Batches, Table};
