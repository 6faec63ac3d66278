//! Reading options with the command line's own parser, wherever they come from.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use lookaside_store::choice::{Choice, Named};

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

/// For an option that takes one of a choice's names.
pub fn choice<T: Choice>() -> impl TypedValueParser<Value = T> {
    let possible = |named: &Named<T>| PossibleValue::new(named.names[0]).aliases(&named.names[1..]).help(named.help);
    PossibleValuesParser::new(T::ALL.iter().map(possible)).map(|name| T::named(&name).expect("it is a possible value"))
}
