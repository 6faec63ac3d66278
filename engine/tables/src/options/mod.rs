mod reading;
mod tuning;

pub use lookaside_store::btree::Build;
pub use lookaside_store::io::{Backend, PageCache};
pub use lookaside_store::paging::Eviction;
pub use lookaside_values::types::TypeOption;
pub use reading::{Format, LookupTableOptions, OutputOptions, Prefixed, Quote, ReadOptions, SourceOptions};
pub use tuning::{Auto, ProbeMethod, Size, Tuning};

/// Reads options from arguments as the command line would give them, without a program name.
pub fn parse<T: clap::Args>(
    arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>,
) -> Result<T, clap::Error> {
    T::from_arg_matches(&command::<T>().try_get_matches_from(arguments)?)
}

pub fn command<T: clap::Args>() -> clap::Command {
    T::augment_args(clap::Command::new("lookaside").no_binary_name(true).disable_help_flag(true))
}

/// What is wrong, without the usage lines.
pub fn complaint(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}
