use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand};
use lookaside::options::{OutputOptions, Tuning};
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

#[derive(Subcommand)]
pub enum Command {
    /// Add columns to each source row from its match in a lookup table
    #[command(
        after_help = "Examples:\n  lookaside join orders.csv customers.csv --on customer_id --return name,city\n  \
        lookaside join orders.csv rates.csv --on currency --on 'day >= since' --type day=date --on-multiple last"
    )]
    Join {
        #[command(flatten, next_help_heading = None)]
        job: Job,
        #[command(flatten, next_help_heading = None)]
        lookup: Lookup,
        #[command(flatten)]
        reporting: Reporting,
    },
    /// Save a lookup table's cache ahead of time
    #[command(after_help = "Example:\n  lookaside build customers.csv --cache customers --key customer_id")]
    Build {
        #[command(flatten)]
        build: CacheBuild,
        #[command(flatten)]
        reporting: Reporting,
    },
    /// Print a saved cache's rows for one key
    #[command(after_help = "Example:\n  lookaside get customers C-104")]
    Get {
        /// The cache
        name: String,
        /// A value for each key column, in the order that `cache inspect` shows
        #[arg(value_name = "VALUE", required = true, allow_negative_numbers = true)]
        values: Vec<String>,
        #[command(flatten)]
        output: OutputOptions,
        #[command(flatten)]
        tuning: Tuning,
        #[command(flatten)]
        reporting: Reporting,
    },
    /// Keep a cache up to date from the source, and flag each row as inserted, updated or neither
    #[command(
        after_help = "Example:\n  lookaside upsert feed.csv --key customer_id --sequence sk --cache customers -o flagged.csv"
    )]
    Upsert {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        upsert: Upsert,
        #[command(flatten)]
        reporting: Reporting,
    },
    /// Run a job file: several lookups in one pass
    #[command(after_help = "Example:\n  lookaside run examples/star.toml --memory 64MiB")]
    Run {
        #[arg(value_name = "JOB.toml")]
        job: PathBuf,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        reporting: Reporting,
    },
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
    /// Write the run's figures here as JSON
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
    pub fn applied(self, mut job: Job) -> Job {
        job.output.output = self.output.or(job.output.output);
        job.tuning = self.tuning.or(job.tuning);
        job
    }
}

/// The parser quotes an argument that it did not expect, which may be a URL with a password.
pub fn without_passwords(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind)
            && let Some(at) = text.find("://")
        {
            error.insert(kind, ContextValue::String(format!("{}://...", &text[..at])));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

#[test]
fn the_arguments_are_consistent() {
    <Arguments as clap::CommandFactory>::command().debug_assert();
}
