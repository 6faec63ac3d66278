use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgMatches, Args, CommandFactory, Parser, Subcommand};
use lookaside::options::{Assignment, OutputOptions, Tuning};
use lookaside::{CacheBuild, Job, Lookup, Table, Upsert};

/// Adds columns to a stream of rows from a reference table, under a hard memory limit.
#[derive(Parser)]
#[command(name = "lookaside", version, max_term_width = 120)]
#[command(after_help = "Example:\n  lookaside join orders.csv customers.csv --on customer_id -o enriched.csv\n\n\
    Exit status: 0 done; 1 the run failed on its data or surroundings; 2 the command is wrong.")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

// A command's options bring descriptions of their own, so each command is given its line again after them.
const JOIN: &str = "Add columns to each source row from its match in a lookup table";
const BUILD: &str = "Save a lookup table's cache ahead of time";
const GET: &str = "Print a saved cache's rows for one key";
const UPSERT: &str = "Keep a cache or a table up to date from the source, and flag each row with what it did";
const RUN: &str = "Run a job file: several lookups in one pass";

#[derive(Args)]
#[command(about = JOIN, long_about = None)]
pub struct JoinCommand {
    #[command(flatten, next_help_heading = None)]
    pub job: Job,
    #[command(flatten, next_help_heading = None)]
    pub lookup: Lookup,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
#[command(about = UPSERT, long_about = None, mut_args(hide_if_static))]
pub struct UpsertCommand {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub upsert: Upsert,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
#[command(about = BUILD, long_about = None)]
pub struct BuildCommand {
    #[command(flatten)]
    pub build: CacheBuild,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
#[command(about = GET, long_about = None)]
pub struct GetCommand {
    /// The cache
    pub name: String,
    /// A value for each key column, in the order that `cache inspect` shows
    #[arg(value_name = "VALUE", required = true, allow_negative_numbers = true)]
    pub values: Vec<String>,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Args)]
#[command(about = RUN, long_about = None)]
pub struct RunCommand {
    #[arg(value_name = "JOB.toml")]
    pub job: PathBuf,
    /// The value of ${NAME} in the job file
    #[arg(long = "param", value_name = "NAME=VALUE")]
    pub parameters: Vec<Assignment>,
    /// Open the tables and print each step with its columns, and change nothing
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub reporting: Reporting,
}

// Only the command that is given has its options built, which saves a short run a tenth of its time.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(about = JOIN,
        after_help = "Examples:\n  lookaside join orders.csv customers.csv --on customer_id --return name,city\n  \
        lookaside join orders.csv rates.csv --on currency --on 'day >= since' --type day=date --on-multiple last"
    )]
    Join(Box<JoinCommand>),
    #[command(about = BUILD, after_help = "Example:\n  lookaside build customers.csv --cache customers --key customer_id")]
    Build(Box<BuildCommand>),
    #[command(about = GET, after_help = "Example:\n  lookaside get customers C-104")]
    Get(Box<GetCommand>),
    #[command(about = UPSERT,
        after_help = "Example:\n  lookaside upsert feed.csv --key customer_id --sequence sk --cache customers -o flagged.csv"
    )]
    Upsert(Box<UpsertCommand>),
    #[command(about = RUN, after_help = "Example:\n  lookaside run examples/star.toml --memory 64MiB")]
    Run(Box<RunCommand>),
    /// List, inspect, verify or remove saved caches
    #[command(after_help = "Example:\n  lookaside cache verify customers")]
    Cache {
        #[command(subcommand)]
        command: CacheCommand,
        /// The cache folder [default: $LOOKASIDE_CACHE_DIR, else ~/.local/share/lookaside]
        #[arg(long, value_name = "DIR", global = true, alias = "cache-disk")]
        cache_dir: Option<PathBuf>,
    },
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  lookaside completions bash > ~/.local/share/bash-completion/completions/lookaside"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    #[command(after_help = "Example:\n  lookaside man ~/.local/share/man/man1")]
    Man { dir: PathBuf },
}

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Print a line for each cache
    #[command(after_help = "Example:\n  lookaside cache list")]
    List,
    /// Print a cache's definition and size as JSON
    #[command(after_help = "Example:\n  lookaside cache inspect customers")]
    Inspect { name: String },
    /// Read and check every page
    #[command(after_help = "Example:\n  lookaside cache verify customers")]
    Verify { name: String },
    /// Delete a cache's files
    #[command(after_help = "Example:\n  lookaside cache remove customers")]
    Remove {
        name: String,
        /// Remove it even if it holds upserted rows
        #[arg(long)]
        discard_upserts: bool,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Reporting {
    /// Write the run's figures here as JSON, even if it fails
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Print no progress and no summary
    #[arg(short, long)]
    pub quiet: bool,
}

/// Options that take the place of the job file's.
#[derive(Args)]
pub struct Overrides {
    /// Instead of the job's output
    #[arg(short, long, value_name = "OUT", value_parser = Table::parser())]
    output: Option<Table>,
    #[command(flatten)]
    tuning: Tuning,
}

impl Overrides {
    /// `given` tells an option that was typed from its default.
    pub fn applied(self, mut job: Job, given: &ArgMatches) -> Job {
        job.output.output = self.output.or(job.output.output);
        job.tuning = job.tuning.overridden(self.tuning, given);
        job
    }
}

/// An upsert refuses the first of these and has no use for the others.
fn hide_if_static(argument: Arg) -> Arg {
    let is_static = ["filter", "version_sql", "max_age", "db_sort"].contains(&argument.get_id().as_str());
    if is_static { argument.hide(true) } else { argument }
}

pub fn parse(words: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
    let parse = |words| Arguments::command().try_get_matches_from(words);
    parse(words.clone()).or_else(|error| match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::MissingRequiredArgument, Some(ContextValue::Strings(missing))) => {
            let tables = missing.iter().filter(|name| name.starts_with('<')).count();
            parse(with_tables_set_free(words, tables))
        }
        _ => Err(error),
    })
}

/// `--on` and `--key` take every word that follows them. This ends their lists before the last `tables` words.
fn with_tables_set_free(mut words: Vec<OsString>, mut tables: usize) -> Vec<OsString> {
    for at in (0..words.len()).rev() {
        if words[at] != "--on" && words[at] != "--key" {
            continue;
        }
        let is_value = |word: &&OsString| *word == "-" || !word.as_encoded_bytes().starts_with(b"-");
        let listed = words[at + 1..].iter().take_while(is_value).count();
        let freed = tables.min(listed.saturating_sub(1));
        if freed == 0 {
            continue;
        }
        tables -= freed;
        let option = words.remove(at);
        for value in &mut words[at..at + listed - freed] {
            *value = [option.as_os_str(), value].join("=".as_ref());
        }
    }
    words
}

/// The parser quotes an argument that it did not expect or could not read, and that may hold a password.
pub fn exit_with(error: &clap::Error) -> ! {
    let shown = error.to_string();
    let mut safe = shown.clone();
    for (_, value) in error.context() {
        if let ContextValue::String(text) = value {
            safe = safe.replace(text, &lookaside::without_secrets(text));
        }
    }
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    // An error hides whatever secret is left in its message.
    let safe = lookaside::Error::new(lookaside::ErrorKind::Usage, safe).to_string();
    if safe == shown {
        error.exit();
    }
    crate::summary::tell(safe.trim_end());
    std::process::exit(error.exit_code())
}

#[test]
fn the_arguments_are_consistent() {
    Arguments::command().debug_assert();
}
