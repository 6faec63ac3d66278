//! Types, batches, keys and expressions.

pub mod batch;
pub mod error;
pub mod expr;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod key;
pub mod options;
pub mod origin;

pub use error::{Error, Result};
