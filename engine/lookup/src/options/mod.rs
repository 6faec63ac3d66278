//! Every option, declared once. The command line, job files, experiments and man pages all read these structs.

mod matching;
mod upserting;

pub use lookaside_tables::options::*;
pub use matching::{CacheOptions, DbSort, LookupOptions, Mode, NullBounds, OnBadRow, OnMiss, OnMultiple};
pub use upserting::{Action, UpsertOptions};
