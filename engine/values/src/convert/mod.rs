//! Columns through the one conversion: reading their cells as values, and giving those a destination's type.

mod checks;
mod conversion;
mod hints;
mod json;
mod reading;
mod recoding;
mod typing;

pub use checks::Checks;
pub use conversion::{Conversion, Converted};
pub use json::JsonColumn;
pub use reading::Reading;
pub use recoding::{Recoding, ToArrow};
pub use typing::Typing;
