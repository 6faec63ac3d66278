//! Job files. A key is an option's name, so each goes through the command line's own parser.

use std::path::Path;

use clap::{ArgAction, Args};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Job, Lookup, Step, Upsert};
use crate::error::{Doing, usage};
use crate::options::{self, Condition, Operator, ReadOptions};
use crate::{Result, Table};

struct File<'a> {
    path: &'a Path,
    text: &'a str,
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
                    Ok(format!("{}={}", crate::db::identifier(key.get_ref()), self.texts(value)?.concat()))
                };
                pairs.iter().map(pair).collect::<Result<_>>()?
            }
        })
    }

    fn section(&self, table: &DeTable, at: usize, except: &[&str]) -> Result<Section<'_>> {
        let entries = table.iter().filter(|(key, _)| !except.contains(&key.get_ref().as_ref()));
        let entries = entries.map(|(key, value)| {
            Ok(Entry { key: key.get_ref().to_string(), values: self.texts(value)?, at: key.span().start })
        });
        Ok(Section { file: self, entries: entries.collect::<Result<_>>()?, at })
    }
}

impl Section<'_> {
    fn wrong(&self, at: usize, problem: impl std::fmt::Display) -> crate::Error {
        usage!("{}: {problem}", self.file.place(at))
    }

    fn take(&mut self, key: &str) -> Option<Entry> {
        self.entries.iter().position(|entry| entry.key == key).map(|index| self.entries.remove(index))
    }

    fn take_one<T: std::str::FromStr>(&mut self, key: &str, what: &str) -> Result<Option<T>> {
        let Some(entry) = self.take(key) else { return Ok(None) };
        let value = entry.values.first().filter(|_| entry.values.len() == 1).and_then(|value| value.parse().ok());
        value.map(Some).ok_or_else(|| self.wrong(entry.at, format!("{key} must be {what}")))
    }

    fn required(&mut self, key: &str) -> Result<String> {
        self.take_one(key, "one text")?.ok_or_else(|| self.wrong(self.at, format!("{key} is missing")))
    }

    /// Takes the entries that are options of `T`.
    fn take_options<T: Args>(&mut self, positional: Option<String>) -> Result<T> {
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
        arguments.extend(positional.into_iter().flat_map(|value| ["--".into(), value]));
        options::parse(arguments).map_err(|error| {
            match self.entries.iter().find(|entry| {
                !["format", "delimiter", "encoding", "null", "no-header", "skip-lines", "type", "decimal-comma"]
                    .contains(&&entry.key[..])
            }) {
                Some(entry) => self.wrong(entry.at, format!("unknown key {:?}", entry.key)),
                None => self.wrong(self.at, options::complaint(&error)),
            }
        })
    }

    fn finish(self) -> Result<()> {
        self.entries.first().map_or(Ok(()), |entry| Err(self.wrong(entry.at, format!("unknown key {:?}", entry.key))))
    }

    fn lookup(mut self, folder: &Path) -> Result<Step> {
        let (name, args) = (self.take_one("name", "one text")?, self.take("args"));
        let (prebuild, is_dynamic) =
            (self.take_one("prebuild", "true or false")?, self.take_one("dynamic", "true or false")?);
        let rebase = |path: Option<std::path::PathBuf>| path.map(|path| folder.join(path));
        if is_dynamic != Some(true) {
            let table = self.required("table")?;
            let (mut lookup, read): (Lookup, ReadOptions) = (self.take_options(Some(table))?, self.take_options(None)?);
            lookup.table_options.read.0 = lookup.table_options.read.0.or(&read);
            lookup.options.rejects = rebase(lookup.options.rejects);
            let (table, args) = (lookup.table.relative_to(folder), args.map(|entry| entry.values));
            return self
                .finish()
                .map(|()| Step::Lookup(Lookup { table, name, types: read.types, args, prebuild, ..lookup }.into()));
        }
        if let Some(args) = args {
            return Err(self.wrong(args.at, "a dynamic lookup cannot be unconnected; remove args or dynamic"));
        }
        // The names that a static lookup uses serve too.
        let table = self.take("table").map(|entry| Entry { key: "from".into(), ..entry });
        self.entries.extend(table);
        if let Some(on) = self.take("on") {
            let column = |text: &String| {
                text.parse().ok().filter(|on: &Condition| on.operator == Operator::Equal && on.source == on.lookup)
            };
            let values = on
                .values
                .iter()
                .map(|text| column(text).map(|on| crate::db::identifier(&on.source)))
                .collect::<Option<_>>();
            let values = values.ok_or_else(|| {
                self.wrong(on.at, "a dynamic lookup matches equal columns of one name; list them as key")
            })?;
            self.entries.push(Entry { key: "key".into(), values, at: on.at });
        }
        let (mut upsert, read): (Upsert, ReadOptions) = (self.take_options(None)?, self.take_options(None)?);
        upsert.table_options.read.0 = upsert.table_options.read.0.or(&read);
        upsert.options.rejects = rebase(upsert.options.rejects);
        [&mut upsert.options.from, &mut upsert.options.target]
            .into_iter()
            .for_each(|table| *table = table.take().map(|table| table.relative_to(folder)));
        self.finish().map(|()| Step::Upsert(Upsert { name, types: read.types, ..upsert }.into()))
    }
}

impl Job {
    /// Reads a job file.
    pub fn from_file(path: &Path) -> Result<Self> {
        Self::from_toml(&std::fs::read_to_string(path).doing("read", path.display())?, path)
    }

    /// Reads the text of a job file, whose paths are relative to the folder of `path`.
    pub fn from_toml(text: &str, path: &Path) -> Result<Self> {
        let (file, folder) =
            (File { path, text: text.trim_start_matches('\u{feff}') }, path.parent().unwrap_or(Path::new("")));
        // The parser's own message would quote the line, and a line may hold a password.
        let document = DeTable::parse(file.text).map_err(|error| {
            usage!("{}: {}", file.place(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        let mut top = file.section(document.get_ref(), 0, &["lookup", "column"])?;
        let source = top.required("source")?;
        let mut job: Self = top.take_options(Some(source))?;
        job.stats_file = top.take_one::<String>("stats", "one path")?.map(|path| folder.join(path));
        top.finish()?;
        job.source = job.source.relative_to(folder);
        job.output.output = job.output.output.map(|table: Table| table.relative_to(folder));
        [&mut job.tuning.cache_dir, &mut job.tuning.cache_disk]
            .into_iter()
            .flatten()
            .for_each(|dir| *dir = folder.join(&dir));

        let mut steps = Vec::new();
        for (kind, value) in
            document.get_ref().iter().filter(|(key, _)| ["lookup", "column"].contains(&key.get_ref().as_ref()))
        {
            let misshapen = || usage!("{}: write each as [[{}]]", file.place(kind.span().start), kind.get_ref());
            for item in value.get_ref().as_array().ok_or_else(misshapen)?.iter() {
                let mut section =
                    file.section(item.get_ref().as_table().ok_or_else(misshapen)?, item.span().start, &[])?;
                if kind.get_ref() == "lookup" {
                    steps.push((section.at, section.lookup(folder)?));
                } else {
                    let at =
                        section.entries.iter().find(|entry| entry.key == "value").map_or(section.at, |entry| entry.at);
                    steps.push((
                        at,
                        Step::Column { name: section.required("name")?, value: section.required("value")? },
                    ));
                    section.finish()?;
                }
            }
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
