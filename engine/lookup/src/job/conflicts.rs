//! Checking that a job's files, caches and databases do not get in each other's way.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Job, Step};
use crate::error::usage;
use crate::options::steps::Upsert;
use crate::{Observer, Result, Stats, Table};

const STANDARD_INPUT: &str = "/proc/self/fd/0";
const STANDARD_OUTPUT: &str = "/proc/self/fd/1";

/// The same for every name of a file.
#[derive(PartialEq, Eq, Hash)]
enum FileId {
    Existing { device: u64, inode: u64 },
    New(PathBuf),
}

impl FileId {
    /// `None` for a pipe or a device, which has no contents to lose.
    fn of(path: &Path) -> Option<Self> {
        if let Ok(file) = path.metadata() {
            return file.is_file().then(|| Self::Existing { device: file.dev(), inode: file.ino() });
        }
        let path = std::path::absolute(path).ok()?;
        let path = path.parent()?.join(path.read_link().unwrap_or(path.clone()));
        Some(Self::New(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    }

    fn of_input(table: &Table) -> Option<Self> {
        Self::of(if let Table::Standard = table { Path::new(STANDARD_INPUT) } else { table.path()? })
    }
}

impl Job {
    pub(super) fn upserts(&self) -> impl Iterator<Item = &Upsert> {
        self.steps.iter().filter_map(|step| if let Step::Upsert(upsert) = step { Some(&**upsert) } else { None })
    }

    /// The targets and the output table, each with its database.
    pub(super) fn written_tables(&self) -> impl Iterator<Item = (&Table, &String)> {
        let targets = self.upserts().map(|upsert| (&upsert.options.target, &upsert.options.target_table));
        let all = targets.chain([(&self.output.output, &self.output.output_table)]);
        all.filter_map(|(database, table)| database.as_ref().filter(|own| own.is_database()).zip(table.as_ref()))
    }

    /// The tables that the steps read, and their targets.
    fn step_tables(&self) -> impl Iterator<Item = &Table> {
        let of_upserts = self.upserts().flat_map(|upsert| upsert.options.from.iter().chain(&upsert.options.target));
        self.lookups().map(|lookup| &lookup.table).chain(of_upserts)
    }

    fn inputs(&self) -> impl Iterator<Item = &Table> {
        std::iter::once(&self.source).chain(self.step_tables())
    }

    /// Whether running the job a second time would find the same inputs.
    pub(super) fn can_be_read_again(&self) -> bool {
        self.inputs().all(|table| match table {
            Table::File(path) => path.is_file() || table.is_many_files(),
            Table::Standard | Table::Batches(_) => false,
            Table::Database(_) | Table::Cache(_) => true,
        })
    }

    /// Has a folder that the job reads pass over all that the job writes.
    pub(super) fn pass_over_own_files(&mut self, observer: &Observer) {
        let output = self.output.output.as_ref().and_then(Table::path).unwrap_or(Path::new(STANDARD_OUTPUT));
        let folders =
            self.tuning.cache_dir.iter().chain(&self.tuning.cache_disk).chain(&self.file).map(PathBuf::as_path);
        self.read.passed_over = self.reports(observer).chain([output]).chain(folders).map(Path::to_owned).collect();
    }

    /// The files of the rejects and of the stats.
    fn reports<'a>(&'a self, observer: &'a Observer) -> impl Iterator<Item = &'a Path> {
        let of_lookups = self.lookups().flat_map(|lookup| &lookup.options.rejects);
        let of_upserts = self.upserts().flat_map(|upsert| &upsert.options.rejects);
        of_lookups.chain(of_upserts).chain(&observer.report_path).map(PathBuf::as_path)
    }
}

/// Refuses what would wait on itself or write over one of the job's own files, and a cache disk that is not its own.
/// Without `has_output`, the rows are not written anywhere.
pub fn check(job: &Job, observer: &Observer, has_output: bool) -> Result<()> {
    let output = has_output.then(|| job.output.output.as_ref().unwrap_or(&Table::Standard));
    // Only once the stats are known to have a file of their own may they tell of a failure.
    check_reports(job, observer, output)?;
    check_tables(job, observer, output).inspect_err(|error| observer.failed(Stats::default(), error))
}

fn check_tables(job: &Job, observer: &Observer, output: Option<&Table>) -> Result<()> {
    check_caches(job)?;
    check_locks(job)?;
    if matches!(job.source, Table::Standard) && job.step_tables().any(|table| matches!(table, Table::Standard)) {
        return Err(usage!("the source and a lookup table cannot both be standard input"));
    }
    if let Some(Table::File(path)) = output {
        check_output(job, path)?;
    }
    let Some(dir) = &job.tuning.cache_disk else { return Ok(()) };
    let paths = job.inputs().chain(output).filter_map(Table::path).chain(job.reports(observer));
    let paths = paths
        .chain(matches!(job.source, Table::Standard).then_some(Path::new(STANDARD_INPUT)))
        .chain(matches!(output, Some(Table::Standard)).then_some(Path::new(STANDARD_OUTPUT)));
    crate::job::devices::check_dedicated(Path::new("/sys"), dir, paths)
}

fn check_caches(job: &Job) -> Result<()> {
    let dynamic: Vec<_> = job.upserts().flat_map(|upsert| &upsert.cache.cache).collect();
    let mut all = dynamic.clone();
    for lookup in job.lookups() {
        all.extend(&lookup.cache.cache);
        if let Table::Cache(name) = &lookup.table {
            all.push(name);
        }
    }
    match dynamic.iter().find(|name| all.iter().filter(|other| other == name).count() > 1) {
        Some(name) => Err(usage!("the dynamic cache {name:?} cannot be shared with another lookup of the same job")),
        None => Ok(()),
    }
}

fn check_locks(job: &Job) -> Result<()> {
    let mut locks = HashSet::new();
    for (database, table) in job.written_tables() {
        if !locks.insert((database.identity(), table.to_lowercase())) {
            return Err(usage!(
                "each target, and the output, needs a table of its own, and two have {table:?}; for a second role of one dimension, make its members in a job of their own and use a static lookup"
            ));
        }
    }
    Ok(())
}

/// The output may take the place of a source file, since it holds that file's rows.
fn check_output(job: &Job, output: &Path) -> Result<()> {
    let Some(id) = FileId::of(output) else { return Ok(()) };
    match job.inputs().find(|table| FileId::of_input(table).as_ref() == Some(&id)) {
        Some(database @ Table::Database(_)) => Err(usage!(
            "the output would overwrite {database}; to add a table to it, give -o {database} --output-table NAME"
        )),
        Some(table) if !std::ptr::eq(table, &job.source) => {
            Err(usage!("the output would overwrite the lookup table {table}; choose another name"))
        }
        _ if job.file.as_deref().and_then(FileId::of) == Some(id) => {
            Err(usage!("the output would overwrite the job file; choose another name"))
        }
        _ => Ok(()),
    }
}

fn check_reports(job: &Job, observer: &Observer, output: Option<&Table>) -> Result<()> {
    let inputs: HashSet<_> =
        job.inputs().filter_map(FileId::of_input).chain(job.file.as_deref().and_then(FileId::of)).collect();
    let mut uses_standard_output = matches!(output, Some(Table::Standard));
    let output = if uses_standard_output { Some(Path::new(STANDARD_OUTPUT)) } else { output.and_then(Table::path) };
    let mut outputs: HashSet<_> = output.and_then(FileId::of).into_iter().collect();
    for path in job.reports(observer) {
        if path == Path::new("-") {
            if std::mem::replace(&mut uses_standard_output, true) {
                return Err(usage!("only one of the output, --rejects and --stats can be -; give the others files"));
            }
            continue;
        }
        if let Table::Database(_) | Table::Cache(_) = Table::new(path) {
            return Err(usage!("--rejects and --stats take a file or -, and {} is neither", Table::new(path)));
        }
        Table::File(path.into()).check_scheme()?;
        let Some(id) = FileId::of(path) else { continue };
        // Several may share a descriptor that the shell has opened, since each adds to its end.
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|own| path.starts_with(own));
        if inputs.contains(&id) || (!is_descriptor && !outputs.insert(id)) {
            return Err(usage!(
                "{} is another file of this job too, which --rejects or --stats would overwrite",
                path.display()
            ));
        }
    }
    Ok(())
}
