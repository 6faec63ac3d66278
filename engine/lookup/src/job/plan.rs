//! Checking a job against its tables' columns, and laying out its stages and caches. No row is read yet.

use std::sync::OnceLock;

use arrow_schema::DataType;

use super::{Job, Lookup, Rejects, Step};
use crate::batch::{Field, Names, check_column_count};
use crate::budget::Budget;
use crate::cache::{Cache, Keeping, Provenance, Saved};
use crate::error::usage;
use crate::expr::{Expression, Scope};
use crate::lookup::{Circumstances, Plan, Side, Uncached};
use crate::options::{KeyOptions, Mode, OnMiss, OnMultiple, ReadOptions, TypeOption};
use crate::read::{Input, Origin, Reader};
use crate::{Error, Observer, Result, Table, lookup, upsert};

pub enum Stage {
    Lookup(Box<lookup::Stage>),
    Upsert(Box<upsert::Stage>),
    /// With the column that it replaces, if any.
    Column(Box<Expression>, Option<usize>),
}

pub struct Planner<'a> {
    job: &'a Job,
    budget: &'a Budget,
    pub stages: Vec<Stage>,
    /// An unconnected lookup has one for each list of argument types that it is called with.
    pub calls: Vec<(lookup::Stage, Vec<Field>)>,
    pub caches: Vec<Cache>,
    /// The lookup tables in databases, each with a snapshot open.
    pub databases: Vec<std::sync::Arc<crate::db::DatabaseTable>>,
    /// Whether each of the job's `--type` options has named a column.
    used_types: Vec<bool>,
    /// How many rows the source may have.
    source_rows: Option<u64>,
}

impl Lookup {
    pub(super) fn short_name(&self) -> String {
        self.name.clone().or(self.table_options.lookup_table.clone()).unwrap_or_else(|| self.table.short_name())
    }
}

impl Job {
    pub(super) fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.steps.iter().filter_map(|step| if let Step::Lookup(lookup) = step { Some(&**lookup) } else { None })
    }

    /// Columns that the source's header must hold: those that the first step compares.
    pub(super) fn header_names(&self) -> Vec<&str> {
        match self.steps.iter().find(|step| !matches!(step, Step::Lookup(lookup) if lookup.args.is_some())) {
            Some(Step::Lookup(lookup)) => lookup.options.on.iter().map(|condition| condition.source.as_str()).collect(),
            Some(Step::Upsert(upsert)) => crate::options::Names::all(&upsert.options.key).collect(),
            _ => Vec::new(),
        }
    }
}

impl<'a> Planner<'a> {
    pub fn new(job: &'a Job, budget: &'a Budget, source_rows: Option<u64>) -> Self {
        let used_types = vec![false; job.read.types.len()];
        Self {
            job,
            budget,
            stages: Vec::new(),
            calls: Vec::new(),
            caches: Vec::new(),
            databases: Vec::new(),
            used_types,
            source_rows,
        }
    }

    fn declare(&mut self, fields: &mut [Field], types: &[TypeOption]) -> Result<()> {
        let names = Names::new(fields, "the table");
        self.used_types
            .iter_mut()
            .zip(&self.job.read.types)
            .for_each(|(used, option)| *used |= names.has(&option.column));
        // What was declared for one side alone goes first.
        let own: Vec<_> = fields.iter().map(|field| field.declared.clone()).collect();
        names.declare(fields, &self.job.read.types, false)?;
        fields.iter_mut().zip(own).for_each(|(field, own)| field.declared = field.declared.take().or(own));
        names.declare(fields, types, false)
    }

    pub fn check_types_were_used(&self) -> Result<()> {
        let unused = self.job.read.types.iter().zip(&self.used_types).find(|(_, used)| !**used);
        unused.map_or(Ok(()), |(option, _)| {
            Err(usage!("--type names {:?}, and no table has such a column", option.column))
        })
    }

    /// Returns the output's columns.
    pub fn plan(&mut self, source: &Reader, observer: &Observer) -> Result<Vec<Field>> {
        let (job, mut fields) = (self.job, source.fields.clone());
        self.declare(&mut fields, &job.source_options.read.0.types)?;
        for (index, step) in job.steps.iter().enumerate() {
            let names = Names::new(&fields, &source.origin.name);
            let stage = self.step(step, &mut fields, &names, observer).map_err(|error| {
                match (error, job.places.get(index)) {
                    (Error::Usage(problem), Some(place)) => usage!("{place}: {problem}"),
                    (error, _) => error,
                }
            })?;
            self.stages.extend(stage);
        }
        check_column_count(fields.len(), "the output")?;
        let is_uncalled = |lookup: &&Lookup| {
            lookup.args.is_some() && self.calls.iter().all(|call| call.0.name != lookup.short_name())
        };
        if job.lookups().find(is_uncalled).is_none() && !job.steps.iter().any(|step| matches!(step, Step::Upsert(upsert) if upsert.options.from.is_some() || upsert.options.sequence.is_some())) {
            self.check_types_were_used()?;
        }
        Ok(fields)
    }

    fn step(
        &mut self,
        step: &Step,
        fields: &mut Vec<Field>,
        names: &Names,
        observer: &Observer,
    ) -> Result<Option<Stage>> {
        Ok(Some(match step {
            Step::Lookup(lookup) if lookup.args.is_some() => {
                let options = &lookup.options;
                let changes_rows = options.on_multiple == OnMultiple::All
                    || options.on_miss == OnMiss::Drop
                    || options.rejects.is_some();
                if changes_rows || options.when.is_some() || options.match_column.is_some() {
                    return Err(usage!(
                        "an unconnected lookup gives one value for each call, so it takes no when, rejects, match-column, on-miss = \"drop\" or on-multiple = \"all\""
                    ));
                }
                return Ok(None);
            }
            Step::Lookup(lookup) => {
                let mut stage = self.lookup(lookup, Some(Side { fields, names }))?;
                let mut typed = fields.clone();
                names.declare(&mut typed, &lookup.types, false)?;
                stage.when = lookup
                    .options
                    .when
                    .as_ref()
                    .map(|text| self.expression(text, "--when", &typed, names, &lookup.keys))
                    .transpose()?;
                stage.rejects =
                    Rejects::open(lookup.options.rejects.as_deref(), lookup.options.on_bad_row, fields, self.budget)?;
                fields.extend(stage.plan.returned.iter().map(|returned| returned.1.clone()));
                if let Some(name) = &lookup.options.match_column {
                    if fields.iter().any(|field| field.name == *name) {
                        return Err(usage!("the name {name:?} in --match-column is taken; choose another"));
                    }
                    fields.push(Field::written(name, DataType::Boolean));
                }
                Stage::Lookup(stage.into())
            }
            Step::Upsert(upsert) => {
                let (mut typed, general) = (
                    fields.clone(),
                    ReadOptions { types: [&self.job.read.types[..], &upsert.types].concat(), ..self.job.read.clone() },
                );
                names.declare(&mut typed, &upsert.types, false)?;
                let stage = upsert::Stage::plan(upsert, &typed, &general, self.budget, observer)?;
                fields.extend(stage.columns.added.iter().cloned());
                Stage::Upsert(stage.into())
            }
            Step::Column { name, value } => {
                let expression =
                    self.expression(value, &format!("the column {name:?}"), fields, names, &KeyOptions::default())?;
                let (mut field, replaced) =
                    ([expression.field.renamed(name)], names.has_exactly(name).then(|| names.find(name)).transpose()?);
                self.declare(&mut field, &[])?;
                match replaced {
                    Some(column) => [fields[column]] = field,
                    None => fields.extend(field),
                }
                Stage::Column(expression.into(), replaced)
            }
        }))
    }

    fn expression(
        &mut self,
        text: &str,
        what: &str,
        fields: &[Field],
        names: &Names,
        keys: &KeyOptions,
    ) -> Result<Expression> {
        let mut bind = |name: &str, arguments: Vec<Field>| {
            let found = self.job.lookups().find_map(|lookup| {
                Some(lookup).zip(lookup.args.as_ref()).filter(|_| lookup.short_name().eq_ignore_ascii_case(name))
            });
            let (lookup, args) = found
                .ok_or_else(|| usage!("there is no unconnected lookup {name:?}; one is a [[lookup]] with args"))?;
            if args.len() != arguments.len() {
                return Err(usage!(
                    "the lookup {name:?} takes {} arguments, and is given {}",
                    args.len(),
                    arguments.len()
                ));
            }
            let arguments: Vec<_> = arguments.iter().zip(args).map(|(field, name)| field.renamed(name)).collect();
            let known = self.calls.iter().position(|call| call.0.name == lookup.short_name() && call.1 == arguments);
            if known.is_none() {
                let mut fields = arguments.clone();
                self.declare(&mut fields, &[])?;
                let stage = self.lookup(
                    lookup,
                    Some(Side { fields: &fields, names: &Names::new(&fields, format!("the args of {name:?}")) }),
                )?;
                self.calls.push((stage, arguments));
            }
            let call = known.unwrap_or(self.calls.len() - 1);
            Ok((call, self.calls[call].0.plan.returned.iter().map(|returned| returned.1.clone()).collect()))
        };
        Scope { fields, names, timezone: crate::key::timezone(keys)?, lookups: Some(&mut bind) }.compile(text, what)
    }

    /// Without a source, the table is its own.
    pub fn lookup(&mut self, lookup: &Lookup, source: Option<Side>) -> Result<lookup::Stage> {
        let (budget, name, table) = (self.budget, lookup.short_name(), &lookup.table_options);
        let (db_table, db_sql) = (table.lookup_table.clone(), table.lookup_sql.clone());
        let input = Input {
            table: lookup.table.clone(),
            options: table.read.0.or(&self.job.read),
            db_table,
            db_sql,
            role: "lookup",
        };
        let is_kept = lookup.cache.cache.is_some() || lookup.cache.persistent;
        let mut provenance = if is_kept { Provenance::of(&input)? } else { Provenance::without_fingerprint(&input) };
        match (&lookup.table, lookup.options.mode) {
            (Table::Cache(name), _) if lookup.cache.cache.as_ref() == Some(name) => {
                return Err(usage!("cache:{name} cannot be cached under its own name"));
            }
            (table, Mode::Uncached) if is_kept || !table.is_database() => {
                return Err(usage!("--mode uncached is for a database table without --cache or --persistent"));
            }
            _ => {}
        }

        // The table is opened for its columns, unless a saved cache or another lookup knows them.
        let snapshot =
            if let Table::Cache(name) = &lookup.table { Some(Saved::open_existing(budget, name)?) } else { None };
        if let Some(saved) = &snapshot {
            provenance.fingerprint =
                Some(format!("version {} of {}", saved.snapshot.version(), saved.definition.built_at));
        }
        let kept = lookup
            .cache
            .cache
            .as_ref()
            .filter(|_| provenance.fingerprint.is_some())
            .and_then(|name| Saved::open(budget, name).ok().flatten());
        let kept = kept.filter(|saved| saved.definition.provenance == provenance && !lookup.cache.recache);
        let is_same_table =
            |cache: &&Cache| Provenance::without_fingerprint(&cache.input) == Provenance::without_fingerprint(&input);
        let undeclared =
            |fields: &[Field]| fields.iter().map(|field| Field { declared: None, ..field.clone() }).collect::<Vec<_>>();
        let known = self
            .caches
            .iter()
            .find(is_same_table)
            .filter(|_| !lookup.table.is_database())
            .map(|cache| &cache.layout.fields);
        let (mut reader, mut fields) = match (&snapshot, known.or(kept.as_ref().map(|saved| &saved.definition.fields)))
        {
            (Some(saved), _) => (None, saved.definition.stored_fields()),
            (_, Some(fields)) => (None, undeclared(fields)),
            _ => {
                let reader = input.open(
                    &lookup.options.on.iter().map(|condition| condition.lookup.as_str()).collect::<Vec<_>>(),
                    budget,
                )?;
                let fields = reader.fields.clone();
                (Some(reader), fields)
            }
        };
        reader
            .iter()
            .filter(|_| is_kept)
            .try_for_each(|reader| Keeping::watch(&mut provenance, &lookup.cache, reader))?;
        input.describe(&mut fields)?;
        self.declare(&mut fields, &[&lookup.types[..], &input.options.types].concat())?;
        let origin = reader.as_ref().map_or_else(
            || Origin { name: lookup.table.to_string(), ..Origin::default() },
            |reader| reader.origin.clone(),
        );
        let names = Names::new(&fields, &origin.name);
        let (table, source) =
            (Side { fields: &fields, names: &names }, source.unwrap_or(Side { fields: &fields, names: &names }));
        if let Some(option) =
            lookup.types.iter().find(|option| !names.has(&option.column) && !source.names.has(&option.column))
        {
            return Err(usage!("type names {:?}, and neither side has such a column", option.column));
        }
        let mut source_fields = source.fields.to_vec();
        source.names.declare(&mut source_fields, &lookup.types, false)?;
        let suffix = lookup.args.is_none().then_some(name.as_str());
        let circumstances =
            Circumstances { suffix, is_database: lookup.table.is_database(), is_saved: is_kept || snapshot.is_some() };
        let (plan, layout) =
            Plan::new(Side { fields: &source_fields, ..source }, table, &lookup.options, &lookup.keys, circumstances)?;

        self.databases.extend(reader.as_ref().and_then(|reader| reader.database.clone()));
        let database = reader.as_ref().and_then(|reader| reader.database.clone()).filter(|_| !is_kept);
        let uncached = database.map(|database| Uncached::plan(database, &plan, &lookup.options)).transpose()?.flatten();
        let may_stay_uncached = uncached.as_ref().is_some_and(|uncached| uncached.suits(self.source_rows));
        let prebuild = lookup.prebuild.unwrap_or(lookup.args.is_none()) && !may_stay_uncached;
        let definition = (layout.signature(), layout.filter.as_ref().map(|filter| filter.0.clone()));
        let kept_name = || {
            lookup.cache.cache.clone().unwrap_or_else(|| {
                provenance.cache_name(&input.db_table.clone().unwrap_or(lookup.table.short_name()), &definition)
            })
        };
        let keeping = is_kept.then(|| Keeping {
            name: kept_name(),
            options: lookup.cache.clone(),
            provenance: provenance.clone(),
        });
        let name_of = |keeping: &Option<Keeping>| keeping.as_ref().map(|keeping| keeping.name.clone());
        let is_same_cache = |cache: &Cache| {
            let own = (cache.layout.signature(), cache.layout.filter.as_ref().map(|filter| filter.0.clone()));
            is_same_table(&cache) && own == definition && name_of(&cache.keeping) == name_of(&keeping)
        };
        let cache = self.caches.iter().position(is_same_cache).unwrap_or(self.caches.len());
        let mut plan = plan;
        if let Some(shared) = self.caches.get_mut(cache) {
            shared.layout.store_too(layout.stored.iter().copied());
            (shared.users, shared.prebuild) = (shared.users + 1, shared.prebuild || prebuild);
            plan.adopt_zones(&layout, &shared.layout);
        } else {
            if keeping.is_some() && self.caches.iter().any(|cache| name_of(&cache.keeping) == name_of(&keeping)) {
                return Err(usage!(
                    "two lookups that differ in table, key or filter cannot both keep the cache {:?}",
                    kept_name()
                ));
            }
            let saved_bytes =
                |saved: &Saved| crate::cache::named(budget, &saved.name).ok().map(|files| files.file_bytes());
            let sibling_bytes = || self.caches.iter().find(is_same_table)?.table_bytes;
            let table_bytes = reader
                .as_ref()
                .and_then(|reader| reader.bytes)
                .or_else(|| saved_bytes(snapshot.as_ref().or(kept.as_ref())?))
                .or_else(sibling_bytes);
            let ready_made = snapshot
                .filter(|saved| saved.definition.signature == definition.0 && definition.1.is_none() && !is_kept);
            if reader.is_none() && ready_made.is_none() && kept.is_none() {
                if matches!(lookup.table, Table::Standard) {
                    return Err(usage!("standard input can be read once, so lookups on it must have the same key"));
                }
                reader = Some(input.open(
                    &lookup.options.on.iter().map(|condition| condition.lookup.as_str()).collect::<Vec<_>>(),
                    budget,
                )?);
            }
            let (db_sort, reader, memory, opened) = (lookup.cache.db_sort, reader.into(), None.into(), OnceLock::new());
            self.caches.push(Cache {
                input,
                origin,
                layout,
                keeping,
                ready_made,
                db_sort,
                table_bytes,
                users: 1,
                prebuild,
                share_bytes: 0,
                reader,
                memory,
                opened,
            });
        }
        Ok(lookup::Stage {
            name,
            options: lookup.options.clone(),
            plan,
            cache,
            when: None,
            rejects: None,
            uncached,
            tally: Default::default(),
        })
    }
}
