//! Every option, declared once. The command line, job files, experiments and man pages all read these structs.

mod condition;
mod matching;
pub(crate) mod steps;
mod upserting;

pub use condition::{Assignment, Condition, Names, Renaming, Renamings};
pub use lookaside_tables::options::*;
pub use lookaside_values::value::Operator;
pub use matching::{CacheOptions, DbSort, KeyOptions, LookupOptions, Mode, NullBounds, OnBadRow, OnMiss, OnMultiple};
pub use upserting::{Action, UpsertOptions};
