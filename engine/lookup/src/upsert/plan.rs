//! Settling a dynamic cache's columns, and what it starts from.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow_schema::DataType;
use lookaside_store::Store;

use super::{Stage, State, Target};
use crate::batch::{Batch, Cells, Column, Field, Names, row};
use crate::budget::Budget;
use crate::cache::{Layout, OnNull, Part, Provenance, Saved, load, named, would_lose_upserts};
use crate::error::{failed, shown, usage};
use crate::expr::{Expression, Scope};
use crate::job::{Context, Rejects, Upsert};
use crate::key::{Kind, Operand, Respelling};
use crate::options::{self, KeyOptions, ReadOptions};
use crate::read::{Input, Piece, Reader};
use crate::stats::{CacheUse, Observer};
use crate::{Error, Result, Table};

pub struct Rule {
    /// A key or the sequence, which an update leaves alone.
    pub is_fixed: bool,
    pub is_ignored: bool,
    pub keeps_on_null: bool,
    /// Compares two of its values.
    pub operand: Operand,
    /// The source's column.
    source: Option<(usize, Field)>,
    respelling: Option<Respelling>,
}

pub struct Columns {
    pub layout: Layout,
    /// The source's side of the key.
    pub keys: Vec<Operand>,
    /// One for each of the cache's columns.
    pub rules: Vec<Rule>,
    pub sequence: Option<usize>,
    /// Those that are neither key nor sequence, in the source's order.
    pub values: Vec<usize>,
    pub update_when: Option<Expression>,
    pub added: Vec<Field>,
}

impl Stage {
    /// Takes the cache's lock, and the target's, and changes nothing yet.
    pub fn plan(
        upsert: &Upsert,
        source: &[Field],
        general: &ReadOptions,
        budget: &Budget,
        observer: &Observer,
    ) -> Result<Self> {
        let (options, keeping) = (&upsert.options, &upsert.cache);
        if upsert.keys.filter.is_some() {
            return Err(usage!("--filter is for static lookups; a dynamic cache must hold every row of its table"));
        }
        let key_names: Vec<_> = options::Names::all(&options.key).collect();
        let input = options.from.as_ref().or(options.target.as_ref()).map(|table| Input {
            table: table.clone(),
            options: upsert.table_options.read.0.or(general),
            db_table: options.target_table.clone().or(upsert.table_options.lookup_table.clone()),
            db_sql: upsert.table_options.lookup_sql.clone(),
            role: "lookup",
        });
        let provenance = input.as_ref().map(Provenance::without_fingerprint).unwrap_or_default();
        let short_name = input.as_ref().map(|input| input.db_table.clone().unwrap_or_else(|| input.table.short_name()));
        let kept_as = match (&keeping.cache, &short_name) {
            (None, Some(short_name)) if keeping.persistent => Some(provenance.cache_name(short_name, &key_names)),
            (None, None) if keeping.persistent => {
                return Err(usage!(
                    "--persistent needs --from or --target to name the cache after; or give --cache NAME"
                ));
            }
            (name, _) => name.clone(),
        };
        let mut state = State::default();
        if let Some(name) = &kept_as {
            let waiting =
                || observer.notice(&format!("waiting for another process that is writing the cache {name:?}"));
            let writer = state.writer.insert(named(budget, name)?.writer(0, waiting)?);
            let starts_over = keeping.recache || options.target.is_some();
            state.saved = Saved::of(name, writer.current()?)?;
            if let Some(definition) = state.saved.as_ref().map(|saved| saved.definition.clone()) {
                if starts_over && definition.is_only_copy() && !keeping.discard_upserts {
                    return Err(would_lose_upserts(name));
                }
                let upserts = definition.upserts.clone().unwrap_or_default();
                if !starts_over && (upserts.sequence != options.sequence || definition.filter.is_some()) {
                    let own = upserts.sequence.map_or("no --sequence".into(), |column| format!("--sequence {column}"));
                    return Err(usage!(
                        "the cache {name:?} was made with {own}{}; give the same options, or another --cache",
                        if definition.filter.is_some() { " and a --filter" } else { "" }
                    ));
                }
                (state.highest, state.last_token) = (if keeping.recache { 0 } else { upserts.highest }, upserts.token);
            }
            state.saved.take_if(|_| starts_over);
        }

        let sequence = options.sequence.as_ref().map(|name| Field::written(name, DataType::Int64));
        let source_names = Names::new(source, "the source");
        if let Some(sequence) = sequence.as_ref().filter(|sequence| source_names.has(&sequence.name)) {
            return Err(usage!("the source already has a column {:?}; give --sequence another name", sequence.name));
        }
        let own: Vec<_> =
            sequence.iter().chain(source).map(|field| Field { nulls: Vec::new(), ..field.clone() }).collect();
        match (&input, &options.target) {
            (Some(input), Some(_)) => {
                let (target, reader) = Target::open(input, &key_names, &own, budget)?;
                state.highest = state.highest.max(target.highest);
                (state.target, state.from) = (Some(target), Some(reader));
            }
            (Some(input), None) if state.saved.is_none() => {
                state.from = Some(input.open(&key_names, budget, crate::cache::open_cache)?)
            }
            _ => {}
        }
        let mut fields = match (&state.saved, &mut state.from) {
            (Some(saved), _) if saved.definition.stored.len() != own.len() => {
                let names = |fields: &[Field]| fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>();
                return Err(usage!(
                    "the cache {:?} has the columns {:?}, and this run has {:?}",
                    saved.name,
                    names(&saved.definition.stored_fields()),
                    names(&own)
                ));
            }
            (Some(saved), _) => saved.definition.stored_fields(),
            (_, Some(from)) => {
                let names = Names::new(&from.fields, &from.origin.name);
                let own_names = Names::new(&own, "");
                let is_extra = |field: &&Field| options.from.is_some() && !own_names.has(&field.name);
                if let Some(extra) = from.fields.iter().find(is_extra) {
                    return Err(usage!(
                        "{} has a column {:?} that the source lacks; a dynamic cache has the source's columns and the --sequence",
                        from.origin.name,
                        extra.name
                    ));
                }
                names.declare(&mut from.fields, &general.types, false)?;
                own.iter()
                    .map(|field| Ok(Field { nulls: Vec::new(), ..from.fields[names.find(&field.name)?].clone() }))
                    .collect::<Result<_>>()?
            }
            _ => own,
        };
        let names =
            Names::new(&fields, kept_as.as_ref().map_or("the cache".into(), |name| format!("the cache {name:?}")));
        let sequence = sequence
            .map(|sequence| {
                names.find(&sequence.name).inspect(|&column| fields[column] = sequence.renamed(&fields[column].name))
            })
            .transpose()?;
        let is_padded = |name: &str| state.target.as_ref().is_some_and(|target| target.is_padded(name));
        let columns = Columns::new(upsert, source, fields, &names, sequence, &is_padded)?;
        if let Some(saved) = &state.saved {
            if saved.definition.signature != columns.layout.signature() {
                let key: Vec<_> = saved
                    .definition
                    .signature
                    .key
                    .iter()
                    .map(|part| format!("{} ({})", part.column, part.read_as.name()))
                    .collect();
                return Err(usage!(
                    "the key of the cache {:?} is {}, and this run's --key, --type, --trim or --ignore-case differs from that",
                    saved.name,
                    key.join(", ")
                ));
            }
            columns.layout.parts().zip(&saved.definition.zones).for_each(|(part, &seen)| part.operand.zones.add(seen));
        }
        state.target.iter_mut().try_for_each(|target| target.start(&columns.layout))?;
        state.stats.cache = if state.saved.is_some() { CacheUse::Reused } else { CacheUse::Built };
        state.stats.probe = if budget.tuning.probe == options::ProbeMethod::Row { "row" } else { "batch" }.into();
        let provenance = state.saved.as_ref().map_or(provenance, |saved| saved.definition.provenance.clone());
        let rejects = Rejects::open(options.rejects.as_deref(), options.on_bad_row, source, budget)?;
        let name = upsert.name.clone().or(keeping.cache.clone()).or(short_name).unwrap_or("upsert".into());
        Ok(Self {
            name,
            options: options.clone(),
            columns,
            rejects,
            provenance,
            kept_as,
            intent: Default::default(),
            state: state.into(),
        })
    }

    /// What identifies the things that this stage commits to, if there are any.
    pub fn lasting_name(&self) -> Option<String> {
        let of_target = |target: &Table| {
            Provenance { table: target.identity(), ..Provenance::default() }
                .cache_name("target", &self.options.target_table)
        };
        self.kept_as.clone().or_else(|| self.options.target.as_ref().map(of_target))
    }
}

impl Columns {
    fn new(
        upsert: &Upsert,
        source: &[Field],
        fields: Vec<Field>,
        names: &Names,
        sequence: Option<usize>,
        is_padded: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let (options, source_names) = (&upsert.options, Names::new(source, "the source"));
        let listed = |lists| {
            options::Names::all(lists)
                .map(|name| source_names.find(name).and_then(|_| names.find(name)))
                .collect::<Result<Vec<_>>>()
        };
        let (mut key, ignored, kept) =
            (listed(&options.key)?, listed(&options.ignore_changes)?, listed(&options.keep_on_null)?);
        key.sort_unstable();
        key.dedup();
        let (mut rules, mut keys, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for (column, field) in fields.iter().enumerate() {
            let is_key = key.contains(&column);
            let how = if is_key {
                upsert.keys.clone()
            } else {
                KeyOptions { timezone: upsert.keys.timezone.clone(), ..KeyOptions::default() }
            };
            let how = KeyOptions { trim: how.trim || is_padded(&field.name), ..how };
            let mut operand = Operand::alone(&fields, column, &how)?;
            let from = (Some(column) != sequence).then(|| source_names.find(&field.name)).transpose()?;
            if let Some(from) = from.filter(|&from| is_key || source[from].kind() != Kind::Text) {
                let (given, cached) = Operand::pair(Operand::alone(source, from, &how)?, operand)?;
                operand = cached;
                keys.extend(is_key.then_some(given));
                parts.extend(is_key.then(|| Part { operand: operand.clone(), on_null: OnNull::First }));
            }
            let given = from.map(|from| Operand::alone(source, from, &how)).transpose()?;
            let respelling = given.and_then(|given| Respelling::of(given, field));
            let (is_ignored, keeps_on_null, source) =
                (ignored.contains(&column), kept.contains(&column), from.map(|from| (from, source[from].clone())));
            rules.push(Rule {
                is_fixed: is_key || from.is_none(),
                is_ignored,
                keeps_on_null,
                operand: Operand { column: 0, ..operand },
                source,
                respelling,
            });
        }
        if keys.is_empty() {
            return Err(usage!("an upsert needs a --key"));
        }
        let mut values: Vec<_> = (0..fields.len()).filter(|&column| !rules[column].is_fixed).collect();
        values.sort_by_key(|&column| rules[column].source.as_ref().map(|source| source.0));
        let mut added: Vec<_> = sequence
            .iter()
            .map(|&column| fields[column].clone())
            .chain([Field::written("new_lookup_row", DataType::Int32)])
            .collect();
        added.extend(
            values
                .iter()
                .filter(|_| options.old_values)
                .map(|&column| fields[column].renamed(format!("old_{}", fields[column].name))),
        );
        if let Some(taken) = added.iter().find(|field| source_names.has_exactly(&field.name)) {
            return Err(usage!("the source already has a column {:?}, which the upsert adds; rename it", taken.name));
        }
        let old = |(field, rule): (&Field, &Rule)| Field {
            declared: field.declared.clone().or(rule.source.as_ref().and_then(|source| source.1.declared.clone())),
            ..field.renamed(format!("old.{}", field.name))
        };
        let both: Vec<_> = source.iter().cloned().chain(fields.iter().zip(&rules).map(old)).collect();
        let scope = Scope {
            fields: &both,
            names: &Names::new(&both, "the source"),
            timezone: crate::key::timezone(&upsert.keys)?,
            lookups: None,
        };
        let update_when = options.update_when.as_ref().map(|text| scope.compile(text, "--update-when")).transpose()?;
        let stored = (0..fields.len()).collect();
        Ok(Self { layout: Layout::new(fields, parts, stored), keys, rules, sequence, values, update_when, added })
    }

    /// The source's values in the forms of the cache's columns.
    pub fn incoming(&self, batch: &Batch, origin: &crate::read::Origin) -> Result<Vec<Option<Cells>>> {
        let convert = |(rule, field): (&Rule, &Field)| {
            let Some(respelling) = &rule.respelling else {
                return rule
                    .source
                    .as_ref()
                    .map(|(column, from)| batch.columns[*column].converted(from, field))
                    .transpose();
            };
            Column::Cells(respelling.texts(batch, |line| origin.at(line))?).converted(&Field::text(""), field).map(Some)
        };
        self.rules.iter().zip(&self.layout.fields).map(convert).collect()
    }

    /// Loads a table into an empty store. Also returns the highest value of the sequence.
    pub fn fill(&self, store: Store, from: Reader, context: &Context) -> Result<(Store, i64)> {
        let (names, origin) = (Names::new(&from.fields, ""), from.origin.clone());
        let mapping =
            |field: &Field| names.find(&field.name).map(|column| (column, from.fields[column].clone(), field.clone()));
        let mapping: Arc<Vec<_>> = Arc::new(self.layout.fields.iter().map(mapping).collect::<Result<_>>()?);
        let mut pieces = (from.start)(&mapping.iter().map(|column| column.0).collect::<Vec<_>>())?;
        let (highest, sequence) = (Arc::new(AtomicI64::new(0)), self.sequence);
        let shared = (mapping, highest.clone(), Arc::new(origin.clone()));
        let converted = move || {
            let (mapping, highest, origin) = shared.clone();
            Ok(pieces()?.map(|piece| -> Piece {
                Box::new(move || {
                    let batch = piece()?;
                    let cells: Vec<_> = mapping
                        .iter()
                        .map(|(column, from, to)| batch.columns[*column].converted(from, to))
                        .collect::<Result<_>>()?;
                    for (cell, &line) in sequence.iter().flat_map(|&sequence| cells[sequence].iter()).zip(&batch.lines)
                    {
                        let number = String::from_utf8_lossy(cell.unwrap_or(b"0")).trim().parse();
                        highest.fetch_max(
                            number.map_err(|_| {
                                failed!(
                                    "{}: the sequence value {} is not an integer",
                                    origin.at(line),
                                    shown(cell.unwrap_or_default())
                                )
                            })?,
                            Relaxed,
                        );
                    }
                    Ok(Batch {
                        columns: cells.into_iter().map(Column::Cells).collect(),
                        lines: batch.lines,
                        verbatim: None,
                    })
                })
            }))
        };
        let threads = context.budget.threads;
        let loader = lookaside_store::Loader::new(store, context.budget.tuning.build, threads).into();
        let buffers = load(&loader, &self.layout, &origin, Box::new(converted), threads, context)?;
        Ok((loader.finish_tree(buffers)?, highest.load(Relaxed)))
    }

    pub fn check_unique(&self, store: &mut Store, table: &str) -> Result<()> {
        let mut previous = Vec::new();
        if store.has_duplicates() {
            store.for_each::<Error>(|key, stored, _| {
                let cells: Vec<_> = row::cells(stored).collect();
                let values = || {
                    self.layout.key.iter().map(|part| {
                        Column::Cells([cells[part.operand.column]].into_iter().collect()).text(&part.operand.field)
                    })
                };
                if std::mem::replace(&mut previous, key.to_vec()) != key
                    || self.layout.key.iter().any(|part| cells[part.operand.column].is_none())
                {
                    return Ok(());
                }
                let texts: Vec<_> = values().flatten().map(|text| shown(text.get(0).unwrap_or_default())).collect();
                Err(failed!(
                    "{} has duplicate keys, such as {}; a dynamic cache needs one row for each",
                    table,
                    texts.join(", ")
                ))
            })?;
        }
        Ok(())
    }
}
