//! What a value is, and what it becomes on its way through a lookup.
//!
//! A [`types::Field`] says what a column holds and how its values are spelled. A [`convert::Reading`] turns its cells
//! into [`value::Value`]s, and a [`convert::Conversion`] gives each the [`types::Type`] of a destination, exactly or
//! not at all. Keys, expressions, caches, files and databases all go through those two, so none has rules of its own.
//!
//! ```
//! use lookaside_values::batch::Column;
//! use lookaside_values::convert::Conversion;
//! use lookaside_values::types::{Digits, Field, Type};
//!
//! let amounts = Column::Cells([Some("1.5"), Some("1.005")].into_iter().collect());
//! let cents = Type::decimal(Digits { precision: 10, scale: 2 });
//! let converted = Conversion::new(&Field::text("amount"), cents, None).to_text(&amounts)?;
//! assert_eq!(converted.cells.get(0), Some(&b"1.50"[..]));
//! assert!(converted.bad[0].reason.contains("would be rounded"));
//! # Ok::<(), lookaside_values::Error>(())
//! ```

pub mod batch;
pub mod convert;
pub mod error;
pub mod expr;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod key;
pub mod origin;
pub mod parameters;
pub mod secrets;
pub mod syntax;
pub mod types;
pub mod value;

pub use error::{Error, ErrorKind, Result};
