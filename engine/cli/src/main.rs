//! The `lookaside` command: arguments in, messages out. The work is the library's.

mod arguments;
mod summary;

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use arguments::{
    Arguments, BuildCommand, CacheCommand, Command, GetCommand, JoinCommand, Reporting, RunCommand, UpsertCommand,
};
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use indicatif::{HumanCount, ProgressBar};
use lookaside::{Caches, Error, ErrorKind, Job, Observer, Result, Stats, Table};
use summary::tell;

fn main() -> ExitCode {
    lookaside::tune_allocator();
    lookaside::silence_caught_panics();
    let given = arguments::parse(std::env::args_os().collect()).unwrap_or_else(|error| arguments::exit_with(&error));
    let command = Arguments::from_arg_matches(&given).unwrap_or_else(|error| arguments::exit_with(&error)).command;
    let commits = matches!(command, Command::Upsert(_));
    match execute(command, given.subcommand().map_or(&given, |(_, own)| own)) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever closed the pipe has seen enough; but an upsert that committed nothing is not done.
        Err(error) if error.kind() == ErrorKind::Closed => ExitCode::from(u8::from(commits)),
        Err(error) => {
            tell(&format!("error: {error}"));
            ExitCode::from(if error.kind().is_wrong_job() { 2 } else { 1 })
        }
    }
}

fn print(text: impl AsRef<[u8]>) -> Result<()> {
    std::io::stdout().write_all(text.as_ref()).map_err(|error| match error.kind() {
        std::io::ErrorKind::BrokenPipe => Error::closed(),
        _ => unwritable("standard output", &error),
    })
}

fn unwritable(what: impl std::fmt::Display, error: &std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot write {what}: {error}"))
}

fn execute(command: Command, given: &ArgMatches) -> Result<()> {
    match command {
        Command::Join(arguments) => {
            let JoinCommand { job, lookup, reporting } = *arguments;
            observed(reporting, |observer| job.lookup(lookup).run(observer))
        }
        Command::Upsert(arguments) => {
            let UpsertCommand { job, upsert, reporting } = *arguments;
            observed(reporting, |observer| job.upsert(upsert).run(observer))
        }
        Command::Build(arguments) => {
            let BuildCommand { build, reporting } = *arguments;
            observed(reporting, |observer| build.run(observer))
        }
        Command::Run(arguments) => run(*arguments, given),
        Command::Get(arguments) => get(*arguments),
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
            .map_err(|error| unwritable(format_args!("man pages in {}", dir.display()), &error)),
    }
}

fn run(arguments: RunCommand, given: &ArgMatches) -> Result<()> {
    let RunCommand { job, parameters, check, overrides, reporting } = arguments;
    let job = overrides.applied(Job::from_file_with(&job, &parameters)?, given);
    if check {
        return print(summary::of_plans(&job.check(&Observer::default())?));
    }
    let reporting = Reporting { stats: reporting.stats.or(job.stats_file.clone()), ..reporting };
    let commits = job.steps.iter().any(|step| matches!(step, lookaside::Step::Upsert(_)));
    match observed(reporting, |observer| job.run(observer)) {
        Err(error) if commits && error.kind() == ErrorKind::Closed => {
            Err(Error::new(ErrorKind::Io, "the output was closed, so nothing was committed"))
        }
        outcome => outcome,
    }
}

fn get(arguments: GetCommand) -> Result<()> {
    let GetCommand { name, values, output, tuning, reporting } = arguments;
    observed(reporting, |observer| {
        let mut job = Job::new(Table::Cache(name.clone()));
        job.output = output;
        job.check_files(observer)?;
        let stats = Caches::open(&tuning)?.get(&name, &values, &job.output)?;
        observer.on_done.iter().try_for_each(|report| report(&stats)).map(|()| stats)
    })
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

fn write_stats(path: &Path, stats: &Stats) -> Result<()> {
    let text = format!("{:#}\n", serde_json::json!(stats));
    if path == Path::new("-") {
        return print(text);
    }
    // A descriptor that the shell has opened may have the summary or the rejects in it already.
    let is_descriptor = path.starts_with("/dev") && path.is_symlink();
    let file = File::options().create(true).write(true).append(is_descriptor).truncate(!is_descriptor).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| unwritable(path.display(), &error))
}

/// Runs with progress on a terminal, then writes the summary and the stats.
fn observed(reporting: Reporting, run: impl FnOnce(&Observer) -> Result<Stats>) -> Result<()> {
    if let Some(path) = &reporting.stats
        && let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty())
    {
        Table::File(path.clone()).check_scheme()?;
        folder.metadata().map_err(|error| unwritable(path.display(), &error))?;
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
        reporting.stats.iter().try_for_each(|path| write_stats(path, stats))
    };
    let failure_path = report_path.clone();
    let on_failure = move |stats: &Stats| {
        if let Some(Err(error)) = failure_path.as_ref().map(|path| write_stats(path, stats)) {
            tell(&format!("error: {error}"));
        }
    };
    let on_notice = move |text: &str| for_notices.suspend(|| tell(text));
    let observer = &Observer {
        on_notice: Some(Box::new(on_notice)),
        on_done: Some(Box::new(report)),
        on_failure: Some(Box::new(on_failure)),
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
        let outcome = observer.with_counter_log(|| run(observer));
        drop(running);
        bar.finish_and_clear();
        outcome.map(drop)
    })
}
