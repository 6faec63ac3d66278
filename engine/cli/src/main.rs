//! The `lookaside` command: arguments in, messages out. The work is the library's.

mod arguments;
mod summary;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use arguments::{Arguments, CacheCommand, Command, Reporting};
use clap::{CommandFactory, Parser};
use indicatif::{HumanCount, ProgressBar};
use lookaside::{Caches, Error, Job, Observer, Result, Stats};

fn main() -> ExitCode {
    lookaside::tune_allocator();
    lookaside::silence_caught_panics();
    let command = Arguments::try_parse().unwrap_or_else(|error| arguments::without_passwords(error).exit()).command;
    let commits = matches!(command, Command::Upsert { .. });
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever closed the pipe has seen enough; but an upsert that committed nothing is not done.
        Err(Error::Closed) => ExitCode::from(u8::from(commits)),
        Err(error) => {
            tell(&format!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

/// A closed standard error is no reason to fail.
fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

fn print(text: impl AsRef<[u8]>) -> Result<()> {
    std::io::stdout().write_all(text.as_ref()).map_err(|error| match error.kind() {
        std::io::ErrorKind::BrokenPipe => Error::Closed,
        _ => Error::Failed(format!("cannot write standard output: {error}")),
    })
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Join { job, lookup, reporting } => observed(reporting, |observer| job.lookup(lookup).run(observer)),
        Command::Upsert { job, upsert, reporting } => observed(reporting, |observer| job.upsert(upsert).run(observer)),
        Command::Build { build, reporting } => observed(reporting, |observer| build.run(observer)),
        Command::Run { job, overrides, reporting } => {
            let job = overrides.applied(Job::from_file(&job)?);
            let reporting = Reporting { stats: reporting.stats.or(job.stats_file.clone()), ..reporting };
            match observed(reporting, |observer| job.run(observer)) {
                Err(Error::Closed) if job.steps.iter().any(|step| matches!(step, lookaside::Step::Upsert(_))) => {
                    Err(Error::Failed("the output was closed, so nothing was committed".into()))
                }
                outcome => outcome,
            }
        }
        Command::Get { name, values, output, tuning, reporting } => observed(reporting, |observer| {
            let stats = Caches::open(&tuning)?.get(&name, &values, &output)?;
            observer.on_done.iter().try_for_each(|report| report(&stats)).map(|()| stats)
        }),
        Command::Cache { command, cache_dir } => {
            cache(command, &Caches::open(&lookaside::options::Tuning { cache_dir, ..Default::default() })?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "lookaside", &mut script);
            print(script)
        }
        Command::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &dir))
            .map_err(|error| Error::Failed(format!("cannot write man pages in {}: {error}", dir.display()))),
    }
}

fn cache(command: CacheCommand, caches: &Caches) -> Result<()> {
    match command {
        CacheCommand::List => {
            caches.names()?.iter().try_for_each(|name| print(summary::cache_line(name, caches.inspect(name))))
        }
        CacheCommand::Inspect { name } => print(format!("{:#}\n", serde_json::json!(caches.inspect(&name)?))),
        CacheCommand::Verify { name } => caches
            .verify(&name)
            .and_then(|rows| print(format!("{name}: {} rows, and every page is whole\n", HumanCount(rows)))),
        CacheCommand::Remove { name, discard_upserts } => caches.remove(&name, discard_upserts),
    }
}

/// Runs with progress on a terminal, then writes the summary and the stats.
fn observed(reporting: Reporting, run: impl FnOnce(&Observer) -> Result<Stats>) -> Result<()> {
    let unwritable = |path: &std::path::Path, error| Error::Failed(format!("cannot write {}: {error}", path.display()));
    if let Some(path) = &reporting.stats
        && let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty())
    {
        folder.metadata().map_err(|error| unwritable(path, error))?;
    }
    let bar = if std::io::stderr().is_terminal() && !reporting.quiet {
        ProgressBar::new_spinner()
    } else {
        ProgressBar::hidden()
    };
    let (for_notices, for_report, report_path) = (bar.clone(), bar.clone(), reporting.stats.clone());
    let report = move |stats: &Stats| {
        for_report.finish_and_clear();
        if !reporting.quiet {
            tell(&summary::of(stats));
        }
        reporting.stats.iter().try_for_each(|path| {
            std::fs::write(path, format!("{:#}\n", serde_json::json!(stats))).map_err(|error| unwritable(path, error))
        })
    };
    let on_notice = move |text: &str| for_notices.suspend(|| tell(text));
    let observer = &Observer {
        on_notice: Some(Box::new(on_notice)),
        on_done: Some(Box::new(report)),
        report_path,
        ..Observer::default()
    };
    let ((running, stopped), bar) = (channel::<()>(), &bar);
    std::thread::scope(|scope| {
        if !bar.is_hidden() {
            scope.spawn(move || {
                while stopped.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout)
                    && !bar.is_finished()
                {
                    let [lookup, source, expected] =
                        [&observer.lookup_rows, &observer.source_rows, &observer.expected_source_rows]
                            .map(|count| count.load(Relaxed));
                    let share = (100 * source)
                        .checked_div(expected)
                        .map(|share| format!(" (about {}%)", share.min(99)))
                        .unwrap_or_default();
                    bar.set_message(format!(
                        "{} lookup rows cached, {} source rows read{share}",
                        HumanCount(lookup),
                        HumanCount(source)
                    ));
                    bar.tick();
                }
            });
        }
        let outcome = run(observer);
        drop(running);
        bar.finish_and_clear();
        outcome.map(drop)
    })
}
