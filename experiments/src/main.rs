//! `lookaside-lab`: tests tuning advice for lookups on this machine.

mod advise;
mod instruments;
mod measure;
mod report;
mod study;
mod workload;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use instruments::{trace, watch};
use measure::subject;
use study::run::WrongCommand;
use study::{experiment, run};

/// Tests tuning advice for lookups on this machine, and writes guidelines from the results.
#[derive(Parser)]
#[command(
    name = "lookaside-lab",
    version,
    max_term_width = 120,
    after_help = "Example:\n  lookaside-lab run --out my-results"
)]
enum Command {
    /// List the experiments and their claims
    #[command(after_help = "Example:\n  lookaside-lab list")]
    List,
    /// Run experiments, or go on with an interrupted run, and write the report
    #[command(after_help = "Example:\n  lookaside-lab run sorted-source my-study.toml --out my-results")]
    Run(run::Options),
    /// Write the verdicts, guidelines, figures and report again from the raw rows
    #[command(after_help = "Example:\n  lookaside-lab report my-results")]
    Report { dir: PathBuf },
    /// Set two runs' verdicts side by side
    #[command(after_help = "Example:\n  lookaside-lab compare results/curves my-results")]
    Compare { first: PathBuf, second: PathBuf },
    /// Predict a job's reads and time, and rank the changes worth making
    #[command(after_help = "Example:\n  lookaside-lab advise job.toml --results my-results")]
    Advise(advise::Options),
    /// Give iostat's figures for the life of a command
    #[command(after_help = "Example:\n  lookaside-lab watch --json io.json -- lookaside run job.toml")]
    Watch(watch::Options),
    /// Write the references that a job makes to its data cache's pages
    #[command(after_help = "Example:\n  lookaside-lab trace job.toml --out pages.bin")]
    Trace(trace::Export),
    /// Give the miss ratios of each eviction policy, and of Belady's rule, on a trace
    #[command(after_help = "Example:\n  lookaside-lab replay pages.bin --svg misses.svg")]
    Replay(trace::Replay),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  lookaside-lab completions bash")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    #[command(after_help = "Example:\n  lookaside-lab man ~/.local/share/man/man1")]
    Man { dir: PathBuf },
    #[command(hide = true)]
    Trial {
        #[arg(env = "LOOKASIDE_LAB_ORDER")]
        order: String,
    },
}

fn list() -> Result<String> {
    let mut text = String::new();
    for experiment in experiment::Experiment::built_in()? {
        text += &format!("{}: {}\n", experiment.name, experiment.question);
        let claims = experiment.claims.iter().map(|claim| [&claim.id, &claim.text]);
        for [id, own] in claims.chain(experiment.curves.iter().map(|curve| [&curve.id, &curve.text])) {
            text += &format!("  {id:12} {own}\n");
        }
    }
    Ok(text)
}

fn execute(command: Command) -> Result<u8> {
    let text = match command {
        Command::List => list()?,
        Command::Run(options) => {
            run::run(&options)?;
            let verdicts = report::write(&options.out)?;
            run::check_any_trial_worked(&options.out)?;
            verdicts
        }
        Command::Report { dir } => report::write(&dir)?,
        Command::Compare { first, second } => report::compare(&first, &second)?,
        Command::Advise(options) => advise::advise(&options)?,
        Command::Watch(options) => return watch::watch(&options),
        Command::Trace(options) => trace::export(&options)?,
        Command::Replay(options) => trace::replay(&options)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "lookaside-lab", &mut script);
            String::from_utf8(script)?
        }
        Command::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Command::command(), dir))
            .map(|()| String::new())?,
        Command::Trial { order } => serde_json::to_string(&subject::perform(&serde_json::from_str(&order)?)?)?,
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

fn main() -> ExitCode {
    lookaside::tune_allocator();
    ExitCode::from(execute(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        if error.is::<WrongCommand>()
            || error.downcast_ref().is_some_and(|error: &lookaside::Error| error.kind().is_wrong_job())
        {
            2
        } else {
            1
        }
    }))
}
