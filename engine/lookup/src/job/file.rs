//! Job files. A key is an option's name, so each goes through the command line's own parser.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{ArgAction, Args};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::parameters::Parameters;
use super::{Job, Step};
use crate::error::{Doing, usage};
use crate::options::steps::{Lookup, Upsert};
use crate::options::{Assignment, Condition, Operator, ReadOptions};
use crate::syntax::quoted_name;
use crate::{Result, Table, options};

const STEP_KINDS: [&str; 3] = ["lookup", "column", "filter"];

struct File<'a> {
    path: &'a Path,
    text: &'a str,
    parameters: Parameters,
}

/// A key, its values as text, and where it stands.
#[derive(Clone)]
struct Entry {
    key: String,
    values: Vec<String>,
    at: usize,
}

struct Section<'a> {
    file: &'a File<'a>,
    entries: Vec<Entry>,
    /// The keys that have been asked for.
    known: BTreeSet<String>,
    at: usize,
}

impl File<'_> {
    fn place(&self, at: usize) -> String {
        format!(
            "{}, line {}",
            self.path.display(),
            1 + self.text.bytes().take(at).filter(|&byte| byte == b'\n').count()
        )
    }

    fn texts(&self, value: &Spanned<DeValue>) -> Result<Vec<String>> {
        Ok(match value.get_ref() {
            DeValue::String(text) => vec![text.to_string()],
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => {
                vec![self.text[value.span()].replace('_', "")]
            }
            DeValue::Array(items) => items.iter().map(|item| self.texts(item)).collect::<Result<Vec<_>>>()?.concat(),
            // As in type = { day = "date" }.
            DeValue::Table(pairs) => {
                let pair = |(key, value): (&Spanned<toml::de::DeString>, _)| {
                    Ok(format!("{}={}", quoted_name(key.get_ref()), self.texts(value)?.concat()))
                };
                pairs.iter().map(pair).collect::<Result<_>>()?
            }
        })
    }

    fn read_defaults(&mut self, document: &DeTable) -> Result<()> {
        let Some((key, table)) = document.iter().find(|(key, _)| key.get_ref() == "params") else { return Ok(()) };
        let misshapen =
            usage!("{}: write [params], and under it one value for each name", self.place(key.span().start));
        for (name, value) in table.get_ref().as_table().ok_or_else(|| misshapen.clone())? {
            if matches!(value.get_ref(), DeValue::Array(_) | DeValue::Table(_)) {
                return Err(misshapen);
            }
            let value = self.texts(value)?.concat();
            self.parameters.defaults.insert(name.get_ref().to_string(), value);
        }
        Ok(())
    }

    fn section(&self, table: &DeTable, at: usize, except: &[&str]) -> Result<Section<'_>> {
        let entries = table.iter().filter(|(key, _)| !except.contains(&key.get_ref().as_ref()));
        let entries = entries.map(|(key, value)| {
            let (key, at) = (key.get_ref().to_string(), key.span().start);
            let fill = |text: &String| {
                self.parameters.put_into(&key, text).map_err(|problem| usage!("{}: {problem}", self.place(at)))
            };
            let values = self.texts(value)?.iter().map(fill).collect::<Result<_>>()?;
            Ok(Entry { key, values, at })
        });
        let known =
            except.iter().map(|&key| if key == "params" { format!("[{key}]") } else { format!("[[{key}]]") }).collect();
        Ok(Section { file: self, entries: entries.collect::<Result<_>>()?, known, at })
    }
}

impl Section<'_> {
    fn wrong(&self, at: usize, problem: impl std::fmt::Display) -> crate::Error {
        usage!("{}: {problem}", self.file.place(at))
    }

    fn take(&mut self, key: &str) -> Option<Entry> {
        self.known.insert(key.into());
        self.entries.iter().position(|entry| entry.key == key).map(|index| self.entries.remove(index))
    }

    fn take_one<T: std::str::FromStr>(&mut self, key: &str, what: &str) -> Result<Option<T>> {
        let Some(entry) = self.take(key) else { return Ok(None) };
        let value = entry.values.first().filter(|_| entry.values.len() == 1).and_then(|value| value.parse().ok());
        value.map(Some).ok_or_else(|| self.wrong(entry.at, format!("{key} must be {what}")))
    }

    fn required(&self, key: &str, value: Option<String>) -> Result<String> {
        value.ok_or_else(|| self.wrong(self.at, format!("{key} is missing")))
    }

    /// Takes the entries that are options of `T`, as arguments.
    fn take_arguments<T: Args>(&mut self) -> Result<Vec<String>> {
        let (command, mut arguments) = (options::command::<T>(), Vec::new());
        for argument in command.get_arguments() {
            let Some(entry) = argument.get_long().and_then(|long| self.take(long)) else { continue };
            let own: Vec<_> = match (argument.get_action(), &entry.values[..]) {
                (ArgAction::SetTrue, [value]) if value == "false" => Vec::new(),
                (ArgAction::SetTrue, [value]) if value == "true" => vec![format!("--{}", entry.key)],
                (ArgAction::SetTrue, _) => {
                    return Err(self.wrong(entry.at, format!("{} must be true or false", entry.key)));
                }
                (_, values) => values.iter().map(|value| format!("--{}={value}", entry.key)).collect(),
            };
            // What is missing may come later.
            match command.clone().try_get_matches_from(&own) {
                Err(error) if error.kind() != clap::error::ErrorKind::MissingRequiredArgument => {
                    return Err(self.wrong(entry.at, options::complaint(&error)));
                }
                _ => arguments.extend(own),
            }
        }
        Ok(arguments)
    }

    /// Fails if an entry is left. This comes before any complaint about what is missing, which may be misspelt.
    fn check_all_known(&self) -> Result<()> {
        let Some(entry) = self.entries.first() else { return Ok(()) };
        let known = Vec::from_iter(self.known.iter().map(String::as_str)).join(", ");
        Err(self.wrong(entry.at, format!("unknown key {:?}; the keys here are {known}", entry.key)))
    }

    fn parse<T: Args>(&self, mut arguments: Vec<String>, positional: Option<String>) -> Result<T> {
        arguments.extend(positional.into_iter().flat_map(|value| ["--".into(), value]));
        options::parse(arguments).map_err(|error| self.wrong(self.at, options::complaint(&error)))
    }

    fn lookup(mut self, folder: &Path) -> Result<Step> {
        let name = self.take_one("name", "one text")?;
        let prebuild = self.take_one("prebuild", "true or false")?;
        if self.take_one("dynamic", "true or false")? == Some(true) {
            return Ok(Step::Upsert(Upsert { name, ..self.upsert(folder)? }.into()));
        }
        let args = self.take("args").map(|entry| entry.values);
        let table = self.take_one("table", "one text")?;
        let own = self.take_arguments::<Lookup>()?;
        let reading = self.take_arguments::<ReadOptions>()?;
        self.check_all_known()?;
        let mut lookup: Lookup = self.parse(own, Some(self.required("table", table)?))?;
        let read: ReadOptions = self.parse(reading, None)?;
        lookup.table_options.read.0 = lookup.table_options.read.0.or(&read);
        lookup.options.rejects = lookup.options.rejects.map(|path| report_path(folder, path));
        let table = lookup.table.relative_to(folder);
        Ok(Step::Lookup(Lookup { table, name, types: read.types, args, prebuild, ..lookup }.into()))
    }

    fn upsert(mut self, folder: &Path) -> Result<Upsert> {
        if let Some(args) = self.entries.iter().find(|entry| entry.key == "args") {
            return Err(self.wrong(args.at, "a dynamic lookup cannot be unconnected; remove args or dynamic"));
        }
        // The names that a static lookup uses serve too.
        let table = self.take("table").map(|entry| Entry { key: "from".into(), ..entry });
        self.entries.extend(table);
        if let Some(on) = self.take("on") {
            let column = |text: &String| {
                let on: Condition = text.parse().ok()?;
                (on.operator == Operator::Equal && on.source == on.lookup).then(|| quoted_name(&on.source))
            };
            let values = on.values.iter().map(column).collect::<Option<_>>().ok_or_else(|| {
                self.wrong(on.at, "a dynamic lookup matches equal columns of one name; list them as key")
            })?;
            self.entries.push(Entry { key: "key".into(), values, at: on.at });
        }
        // No option can be given an empty list. The key is a column in any case.
        let key = self.entries.iter().find(|entry| entry.key == "key").map(|key| key.values.clone());
        if let Some(columns) = self.entries.iter_mut().find(|entry| entry.key == "columns" && entry.values.is_empty()) {
            columns.values = key.unwrap_or_default();
        }
        let own = self.take_arguments::<Upsert>()?;
        let reading = self.take_arguments::<ReadOptions>()?;
        self.check_all_known()?;
        let mut upsert: Upsert = self.parse(own, None)?;
        let read: ReadOptions = self.parse(reading, None)?;
        upsert.table_options.read.0 = upsert.table_options.read.0.or(&read);
        upsert.options.rejects = upsert.options.rejects.map(|path| report_path(folder, path));
        upsert.options.from = upsert.options.from.map(|table| table.relative_to(folder));
        upsert.options.target = upsert.options.target.map(|table| table.relative_to(folder));
        Ok(Upsert { types: read.types, ..upsert })
    }

    fn filter(mut self) -> Result<Step> {
        let condition = self.take_one("where", "one text")?;
        self.check_all_known()?;
        Ok(Step::Filter { condition: self.required("where", condition)? })
    }

    fn column(mut self) -> Result<Step> {
        let name = self.take_one("name", "one text")?;
        let value = self.take_one("value", "one text")?;
        self.check_all_known()?;
        Ok(Step::Column { name: self.required("name", name)?, value: self.required("value", value)? })
    }
}

/// Where rejects or stats go. `-` stays standard output, and a URL stays as it is, to be refused.
fn report_path(folder: &Path, path: PathBuf) -> PathBuf {
    if path == Path::new("-") || Table::File(path.clone()).check_scheme().is_err() { path } else { folder.join(path) }
}

impl Job {
    /// Reads a job file.
    pub fn from_file(path: &Path) -> Result<Self> {
        Self::from_file_with(path, &[])
    }

    /// The same, with values for its parameters.
    pub fn from_file_with(path: &Path, parameters: &[Assignment]) -> Result<Self> {
        Self::read(&std::fs::read_to_string(path).doing("read", path.display())?, path, Parameters::new(parameters))
    }

    /// Reads the text of a job file, whose paths are relative to the folder of `path`.
    pub fn from_toml(text: &str, path: &Path) -> Result<Self> {
        Self::read(text, path, Parameters::default())
    }

    fn read(text: &str, path: &Path, parameters: Parameters) -> Result<Self> {
        let mut file = File { path, text: text.trim_start_matches('\u{feff}'), parameters };
        let folder = path.parent().unwrap_or(Path::new(""));
        // The parser's own message would quote the line, and a line may hold a password.
        let document = DeTable::parse(file.text).map_err(|error| {
            usage!("{}: {}", file.place(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        file.read_defaults(document.get_ref())?;
        let mut top = file.section(document.get_ref(), 0, &[&STEP_KINDS[..], &["params"]].concat())?;
        let source = top.take_one("source", "one text")?;
        let stats_file = top.take_one("stats", "one path")?;
        let timezone = top.take_one("timezone", "one text")?;
        let arguments = top.take_arguments::<Self>()?;
        top.check_all_known()?;
        let mut job: Self = top.parse(arguments, Some(top.required("source", source)?))?;
        job.stats_file = stats_file.map(|path| report_path(folder, path));
        job.timezone = timezone;
        job.file = Some(path.into());
        job.source = job.source.relative_to(folder);
        job.output.output = job.output.output.map(|table: Table| table.relative_to(folder));
        [&mut job.tuning.cache_dir, &mut job.tuning.cache_disk]
            .into_iter()
            .flatten()
            .for_each(|dir| *dir = folder.join(&dir));

        let mut steps = Vec::new();
        for (kind, value) in document.get_ref().iter().filter(|(key, _)| STEP_KINDS.contains(&key.get_ref().as_ref())) {
            let misshapen = || usage!("{}: write each as [[{}]]", file.place(kind.span().start), kind.get_ref());
            for item in value.get_ref().as_array().ok_or_else(misshapen)?.iter() {
                let section = file.section(item.get_ref().as_table().ok_or_else(misshapen)?, item.span().start, &[])?;
                let expression = section.entries.iter().find(|entry| ["value", "where"].contains(&entry.key.as_str()));
                let at = expression.map_or(section.at, |entry| entry.at);
                steps.push(match kind.get_ref().as_ref() {
                    "lookup" => (at, section.lookup(folder)?),
                    "column" => (at, section.column()?),
                    _ => (at, section.filter()?),
                });
            }
        }
        if let Some(name) = file.parameters.unknown() {
            return Err(usage!("{} has no parameter {name:?}", path.display()));
        }
        steps.sort_by_key(|step| step.0);
        let mut names = std::collections::HashSet::new();
        for (at, step) in steps {
            if let Step::Lookup(lookup) = &step
                && let Some(name) = &lookup.name
                && !names.insert(name.to_lowercase())
            {
                return Err(usage!("{}: there is already a lookup named {name:?}", file.place(at)));
            }
            job.places.push(file.place(at));
            job.steps.push(step);
        }
        Ok(job)
    }
}
