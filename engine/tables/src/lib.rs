//! Reading and writing files and databases.

mod annotations;
pub mod budget;
pub mod compression;
pub mod db;
pub mod options;
pub mod panics;
pub mod read;
pub mod table;
pub mod workers;
pub mod write;

#[cfg(test)]
use lookaside_values::fuzz;
use lookaside_values::{Error, Result, batch, convert, error, key, origin, secrets, syntax, types, value};
pub use table::Table;
