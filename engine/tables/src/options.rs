//! Every option that is about tables, and those for one input alone.

use std::marker::PhantomData;

use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};
pub use lookaside_store::btree::Build;
pub use lookaside_store::io::{Backend, PageCache, PageListener, RingFeature};
pub use lookaside_store::paging::Eviction;
pub use lookaside_values::types::TypeOption;

pub use crate::arguments::{command, complaint, parse};
pub use crate::formats::{Format, Quote, ReadOptions};
pub use crate::output::{OutputMode, OutputOptions};
pub use crate::tuning::{Auto, ProbeMethod, Size, Tuning};

pub trait Prefix {
    const PREFIX: &str;
}

/// [`ReadOptions`] under names with a prefix.
#[derive(Clone, Debug, Default)]
pub struct Prefixed<P>(pub ReadOptions, PhantomData<Box<P>>);

impl<P: Prefix> Args for Prefixed<P> {
    fn augment_args(command: Command) -> Command {
        self::command::<ReadOptions>().get_arguments().fold(command, |command, argument| {
            let name = format!("{}-{}", P::PREFIX, argument.get_long().unwrap_or_default());
            command.arg(argument.clone().id(&name).long(name).hide(true))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<P: Prefix> FromArgMatches for Prefixed<P> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut arguments = Vec::new();
        for argument in command::<ReadOptions>().get_arguments() {
            let long = argument.get_long().unwrap_or_default();
            let id = format!("{}-{long}", P::PREFIX);
            if matches!(argument.get_action(), ArgAction::SetTrue) {
                arguments.extend(matches.get_flag(&id).then(|| format!("--{long}")));
            } else {
                arguments.extend(
                    matches.get_raw(&id).into_iter().flatten().map(|raw| format!("--{long}={}", raw.display())),
                );
            }
        }
        Ok(Self(parse(arguments)?, PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// What applies to the source alone.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Databases")]
pub struct SourceOptions {
    /// The source's table in its database
    #[arg(long, value_name = "TABLE", conflicts_with = "source_sql")]
    pub source_table: Option<String>,
    /// A query that gives the source
    #[arg(long, value_name = "QUERY", allow_hyphen_values = true)]
    pub source_sql: Option<String>,
    #[command(flatten)]
    pub read: Prefixed<SourceOptions>,
}

impl Prefix for SourceOptions {
    const PREFIX: &str = "source";
}

/// What applies to the lookup table alone.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Databases")]
pub struct LookupTableOptions {
    /// The lookup table's name in its database
    #[arg(long, value_name = "TABLE", conflicts_with = "lookup_sql")]
    pub lookup_table: Option<String>,
    /// A query that gives the lookup table
    #[arg(long, value_name = "QUERY", allow_hyphen_values = true)]
    pub lookup_sql: Option<String>,
    #[command(flatten)]
    pub read: Prefixed<LookupTableOptions>,
}

impl Prefix for LookupTableOptions {
    const PREFIX: &str = "lookup";
}
