//! Every option, declared once. The command line, job files, experiments and man pages all read these structs.

mod condition;
mod matching;
mod reading;
mod tuning;
mod upserting;

pub use condition::{Assignment, Condition, Names, Operator, Renaming, Renamings, TypeOption};
pub use lookaside_store::{Backend, Build, Eviction, PageCache};
pub use matching::{CacheOptions, DbSort, KeyOptions, LookupOptions, Mode, NullBounds, OnBadRow, OnMiss, OnMultiple};
pub use reading::{Format, LookupTableOptions, OutputOptions, Prefixed, ReadOptions, SourceOptions};
pub use tuning::{Auto, ProbeMethod, Size, Tuning};
pub use upserting::{Action, UpsertOptions};

/// Reads options from arguments as the command line would give them, without a program name.
pub fn parse<T: clap::Args>(
    arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>,
) -> Result<T, clap::Error> {
    T::from_arg_matches(&command::<T>().try_get_matches_from(arguments)?)
}

pub(crate) fn command<T: clap::Args>() -> clap::Command {
    T::augment_args(clap::Command::new("lookaside").no_binary_name(true).disable_help_flag(true))
}

/// What is wrong, without the usage lines.
pub(crate) fn complaint(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}
