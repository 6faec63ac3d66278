//! What columns hold, and what destinations can hold.

mod declared;
mod destination;
mod field;
mod kind;
mod names;

pub use declared::{Declared, EPOCHS, TypeOption};
pub(crate) use destination::fraction_digits;
pub use destination::{Digits, Type};
pub use field::{Categories, Extension, Field, Form, NumberMarks, schema, with_leaves};
pub use kind::Kind;
pub use names::{FieldNames, MOST_COLUMNS, check_column_count};

/// Nanoseconds in a second, and in a day.
pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;
