//! Every option, declared once. The command line, job files, experiments and man pages all read these structs.

mod condition;
mod dimension;
mod matching;
mod rows;
pub(crate) mod steps;
mod upserting;

pub use condition::{Assignment, Condition, Names, Renaming, Renamings};
pub(crate) use dimension::Upkeep;
pub use dimension::{DimensionOptions, OnAbsent};
pub use lookaside_tables::options::*;
pub use lookaside_values::value::Operator;
pub use matching::{
    CacheOptions, DbSort, KeyOptions, LookupOptions, Mode, NullBounds, OnBadRow, OnMatch, OnMiss, OnMultiple,
};
pub use rows::RowOptions;
pub use upserting::{Action, UpsertOptions};
