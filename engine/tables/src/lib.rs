//! Reading and writing files and databases, under a memory budget.
//!
//! An [`input::Input`] opens any [`Table`] as a [`source::Source`] of batches, and [`output::open`] opens one as a
//! [`sink::Sink`]. What they do for a file is up to its format, and for a database up to its dialect.

mod annotations;
mod arguments;
pub mod budget;
pub mod databases;
mod folder;
mod formats;
pub mod input;
pub mod options;
pub mod output;
pub mod panics;
mod paths;
pub mod sink;
pub mod source;
pub mod table;
mod tuning;
pub mod workers;

#[cfg(test)]
use lookaside_values::fuzz;
use lookaside_values::{Error, Result, batch, convert, error, key, origin, secrets, syntax, types, value};
pub use table::Table;
