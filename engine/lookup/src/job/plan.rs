//! Checking a job against its tables' columns, and laying out its steps and caches. No row is read yet.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use lookaside_store::memory::Reservation;

use super::declarations::Declarations;
use super::selection::selected;
use super::{Job, Step};
use crate::budget::Budget;
use crate::cache::{Cache, CacheId, Catalog, Catalogued};
use crate::convert::Checks;
use crate::databases::{DatabaseTable, Transactions};
use crate::dimension::{CacheLocks, Surroundings, UpsertStep};
use crate::error::usage;
use crate::expr::{Expression, Scope};
use crate::flow::Rejects;
use crate::lookup::{Binding, LookupStep, Side, Usage};
use crate::options::steps::{Lookup, Upsert};
use crate::options::{OnMatch, OnMiss, OnMultiple, TypeOption};
use crate::pipeline::PipelineStep;
use crate::prepared::Version;
use crate::sink::Contents;
use crate::source::Reader;
use crate::types::{Field, FieldNames, check_column_count};
use crate::{Observer, Result, key};

/// A step whose cache may not have its memory yet.
enum Drafted {
    /// With the place of its first returned column among the stream's.
    Lookup(Box<Binding>, CacheId, usize),
    Ready(PipelineStep),
}

/// An unconnected lookup, for one list of argument types that it is called with.
struct DraftedCall {
    binding: Binding,
    cache: CacheId,
    arguments: Vec<Field>,
}

pub struct Planner<'a> {
    job: &'a Job,
    budget: &'a Budget,
    catalog: Catalog<'a>,
    steps: Vec<Drafted>,
    calls: Vec<DraftedCall>,
    declarations: Declarations,
    prepared: Vec<Arc<Version>>,
    /// How many rows the source may have.
    source_rows: Option<u64>,
    now: SystemTime,
    /// The stream's columns that a step reads.
    read: BTreeSet<usize>,
    source_fields: Vec<Field>,
    added: Vec<Vec<Field>>,
    selection: Option<Vec<usize>>,
    locks: CacheLocks,
    pub transactions: Transactions,
    pub output: Contents,
}

/// A job that is ready for its rows.
pub struct Planned {
    pub steps: Vec<PipelineStep>,
    pub calls: Vec<LookupStep>,
    pub source_fields: Vec<Field>,
    /// Those of them whose values are needed.
    pub source_columns: Vec<usize>,
    /// The columns that each step adds or replaces.
    pub added: Vec<Vec<Field>>,
    /// The stream's columns that the output has, if not all.
    pub selection: Option<Vec<usize>>,
    /// What rows are checked for as they enter each step, and last the output.
    pub checks: Vec<Checks>,
    /// Those that the job itself builds.
    pub caches: Vec<Arc<Cache>>,
    /// The memory of each upsert.
    pub shares: Vec<Reservation>,
    /// The lookup tables in databases, each with a snapshot open.
    pub databases: Vec<Arc<DatabaseTable>>,
    /// These keep the budgets of the prepared lookups' caches.
    pub _prepared: Vec<Arc<Version>>,
}

impl Lookup {
    fn check_callable(&self) -> Result<()> {
        let options = &self.options;
        let changes_rows =
            options.on_multiple == OnMultiple::All || options.on_miss == OnMiss::Drop || options.rejects.is_some();
        if changes_rows || options.on_match == OnMatch::Drop || options.when.is_some() || options.match_column.is_some()
        {
            return Err(usage!(
                "an unconnected lookup gives one value for each call, so it takes no when, rejects, match-column, \
                 on-match, on-miss = \"drop\" or on-multiple = \"all\""
            ));
        }
        Ok(())
    }
}

impl<'a> Planner<'a> {
    pub fn plan(
        job: &'a Job,
        budget: &'a Budget,
        source: &Reader,
        now: SystemTime,
        transactions: Transactions,
        observer: &Observer,
    ) -> Result<Self> {
        let zone = job.output_timezone().map(|name| key::timezone(name)).transpose()?;
        let upserts = job.upserts().filter(|_| !transactions.is_trial).map(|upsert| (upsert, job.reading_for(upsert)));
        let mut planner = Self {
            locks: CacheLocks::take(upserts, budget, observer)?,
            job,
            budget,
            catalog: Catalog::new(budget, &job.read),
            steps: Vec::new(),
            calls: Vec::new(),
            declarations: Declarations::default(),
            prepared: Vec::new(),
            source_rows: source.rows,
            now,
            read: BTreeSet::new(),
            source_fields: Vec::new(),
            added: Vec::new(),
            selection: None,
            transactions,
            output: Contents { fields: Vec::new(), origin: source.origin.clone(), zone },
        };
        let mut fields = source.fields.clone();
        planner.catalog.declare(&mut fields, &job.source_options.read.0.types)?;
        for (column, field) in fields.iter().enumerate() {
            planner.declarations.check(0, column, field);
        }
        planner.source_fields.clone_from(&fields);
        for (index, step) in job.steps.iter().enumerate() {
            let width = fields.len();
            let names = FieldNames::new(&fields, &source.origin.name);
            let drafted = planner.step(step, &mut fields, &names).map_err(|error| match job.places.get(index) {
                Some(place) if error.kind().is_wrong_job() => error.at(place),
                _ => error,
            })?;
            let Some(drafted) = drafted else { continue };
            planner.added.push(match drafted {
                Drafted::Ready(PipelineStep::Column { replaced: Some(column), .. }) => vec![fields[column].clone()],
                _ => fields[width..].to_vec(),
            });
            planner.steps.push(drafted);
        }

        if planner.has_seen_every_column() {
            planner.catalog.check_types_were_used()?;
        }
        planner.declarations.type_output(&mut fields);
        if let Some(chosen) = selected(&job.rows, &fields)? {
            let columns;
            (columns, fields) = chosen.into_iter().unzip();
            planner.selection = Some(columns);
        }
        check_column_count(fields.len(), "the output")?;
        planner.output.fields = fields;
        budget.expect_freed(planner.catalog.bytes_freed_by_prebuilding());
        Ok(planner)
    }

    /// Divides the memory, so the output must have taken its own.
    pub fn finish(mut self) -> Result<Planned> {
        let checks = std::mem::take(&mut self.declarations).checks(self.steps.len());
        self.read.extend(checks.iter().flat_map(Checks::columns));
        let source_columns = self.leave_out_unread();
        let upserts = self.steps.iter().filter(|step| matches!(step, Drafted::Ready(PipelineStep::Upsert(_)))).count();
        let Catalogued { caches, other_shares: shares, databases } = self.catalog.finish(upserts)?;
        let with_cache = |binding: Binding, cache: CacheId| binding.with_cache(caches[cache.0].clone(), Arc::default());
        let step = |drafted| match drafted {
            Drafted::Lookup(binding, cache, _) => PipelineStep::Lookup(with_cache(*binding, cache).into()),
            Drafted::Ready(step) => step,
        };
        Ok(Planned {
            checks,
            source_fields: self.source_fields,
            source_columns,
            added: self.added,
            selection: self.selection,
            steps: self.steps.into_iter().map(step).collect(),
            calls: self.calls.into_iter().map(|call| with_cache(call.binding, call.cache)).collect(),
            caches,
            shares,
            databases,
            _prepared: self.prepared,
        })
    }

    /// Has the lookups return only the columns that something reads, and gives the same of the source's.
    fn leave_out_unread(&mut self) -> Vec<usize> {
        let Some(selection) = &self.selection else { return (0..self.source_fields.len()).collect() };
        self.read.extend(selection);
        for step in &mut self.steps {
            let Drafted::Lookup(binding, cache, first) = step else { continue };
            let mut needed = Vec::new();
            for (returned, column) in binding.conditions.returned.iter_mut().zip(*first..) {
                returned.is_needed = self.read.contains(&column);
                needed.extend(returned.is_needed.then_some(returned.column));
            }
            self.catalog.keep_only(*cache, &needed);
        }
        let columns: Vec<_> = self.read.range(..self.source_fields.len()).copied().collect();
        // Some column must be read for there to be rows.
        if columns.is_empty() { vec![0] } else { columns }
    }

    /// `None` for an unconnected lookup, which is planned where it is called.
    fn step(&mut self, step: &Step, fields: &mut Vec<Field>, names: &FieldNames) -> Result<Option<Drafted>> {
        let source = Side { fields, names };
        Ok(Some(match step {
            Step::Lookup(lookup) if lookup.args.is_some() => return lookup.check_callable().map(|()| None),
            Step::Lookup(lookup) => {
                let usage = Usage::Connected { source_rows: self.source_rows };
                let (binding, cache) = Binding::plan(&mut self.catalog, lookup, Some(source), usage)?;
                let first = fields.len();
                Drafted::Lookup(self.connect(binding, lookup, fields, names)?.into(), cache, first)
            }
            Step::Prepared(prepared) => {
                let version = prepared.version();
                let binding = Binding::to_built(&version.cache, &version.lookup, source)?;
                let step = self
                    .connect(binding, &version.lookup, fields, names)?
                    .with_cache(version.cache.clone(), Arc::default());
                self.prepared.push(version);
                Drafted::Ready(PipelineStep::Lookup(step.into()))
            }
            Step::Upsert(upsert) => Drafted::Ready(self.upsert_step(upsert, fields, names)?),
            Step::Column { name, value } => Drafted::Ready(self.column_step(name, value, fields, names)?),
            Step::Filter { condition } => {
                let zone = self.job.output_timezone().map(String::as_str);
                let expression = self.expression(condition, "--where", fields, names, zone)?;
                self.declarations.filtered(self.steps.len(), &Vec::from_iter(expression.columns()));
                Drafted::Ready(PipelineStep::Filter(expression.into()))
            }
        }))
    }

    /// A lookup that is never called has not had its table opened, and an upsert finds its own columns.
    fn has_seen_every_column(&self) -> bool {
        self.job.steps.iter().all(|step| match step {
            Step::Lookup(lookup) if lookup.args.is_some() => {
                self.calls.iter().any(|call| call.binding.name == lookup.short_name())
            }
            Step::Upsert(upsert) => {
                let options = &upsert.options;
                options.from.is_none()
                    && options.sequence.is_none()
                    && options.columns.is_empty()
                    && options.dimension.upkeep().is_none()
            }
            _ => true,
        })
    }

    /// The columns as one step sees them, with the types that it declares for itself.
    fn typed_for_step(&mut self, fields: &[Field], names: &FieldNames, types: &[TypeOption]) -> Result<Vec<Field>> {
        let mut typed = fields.to_vec();
        names.declare(&mut typed, types, false)?;
        for (column, field) in
            typed.iter().enumerate().filter(|(column, field)| field.declared != fields[*column].declared)
        {
            self.declarations.declared_by_step(self.steps.len(), column, field);
        }
        Ok(typed)
    }

    /// Makes a lookup a step of the stream, to which it adds its columns.
    fn connect(
        &mut self,
        mut binding: Binding,
        lookup: &Lookup,
        fields: &mut Vec<Field>,
        names: &FieldNames,
    ) -> Result<Binding> {
        let options = &lookup.options;
        let typed = self.typed_for_step(fields, names, &lookup.types)?;
        for test in &binding.conditions.tests {
            self.declarations.compared(test.source.column, test.source.field());
        }
        if let Some(text) = &options.when {
            binding.when = Some(self.expression(text, "--when", &typed, names, lookup.keys.timezone.as_deref())?);
        }
        binding.rejects = Rejects::open(options.rejects.as_deref(), options.on_bad_row, fields, self.budget)?;
        self.read.extend(&binding.conditions.source_columns);
        self.read.extend(binding.rejects.iter().flat_map(|_| 0..fields.len()));
        fields.extend(binding.added_fields(fields)?);
        Ok(binding)
    }

    fn upsert_step(&mut self, upsert: &Upsert, fields: &mut Vec<Field>, names: &FieldNames) -> Result<PipelineStep> {
        let typed = self.typed_for_step(fields, names, &upsert.types)?;
        let general = self.job.reading_for(upsert);
        let surroundings = Surroundings {
            general: &general,
            source_rows: self.source_rows,
            transactions: &mut self.transactions,
            budget: self.budget,
            locks: &mut self.locks,
        };
        let mut step = UpsertStep::plan(upsert, &typed, surroundings)?;
        if let Some(text) = &upsert.options.when {
            step.when = Some(self.expression(text, "--when", &typed, names, upsert.keys.timezone.as_deref())?);
        }
        self.read.extend(step.source_columns());
        self.declarations.stored();
        fields.extend(step.columns.added.iter().cloned());
        Ok(PipelineStep::Upsert(step.into()))
    }

    fn column_step(
        &mut self,
        name: &str,
        value: &str,
        fields: &mut Vec<Field>,
        names: &FieldNames,
    ) -> Result<PipelineStep> {
        let zone = self.job.timezone.as_deref();
        let expression = self.expression(value, &format!("the column {name:?}"), fields, names, zone)?;
        let mut field = expression.field.renamed(name);
        self.catalog.declare(std::slice::from_mut(&mut field), &[])?;
        let replaced = if names.has_exactly(name) { Some(names.find(name)?) } else { None };
        self.declarations.computed(self.steps.len() + 1, replaced.unwrap_or(fields.len()), &field);
        match replaced {
            Some(column) => fields[column] = field,
            None => fields.push(field),
        }
        Ok(PipelineStep::Column { expression: expression.into(), replaced })
    }

    fn expression(
        &mut self,
        text: &str,
        what: &str,
        fields: &[Field],
        names: &FieldNames,
        zone: Option<&str>,
    ) -> Result<Expression> {
        let now = self.now;
        let mut bind = |name: &str, arguments| self.call(name, arguments);
        let timezone = zone.map(key::timezone).transpose()?;
        let expression = Scope { fields, names, timezone, now, lookups: Some(&mut bind) }.compile(text, what)?;
        self.read.extend(expression.columns());
        Ok(expression)
    }

    /// The number of an unconnected lookup for these arguments, and the columns that it returns.
    fn call(&mut self, name: &str, arguments: Vec<Field>) -> Result<(usize, Vec<Field>)> {
        let is_named = |lookup: &&Lookup| lookup.short_name().eq_ignore_ascii_case(name);
        let found = self.job.lookups().filter(is_named).find_map(|lookup| Some((lookup, lookup.args.as_ref()?)));
        let (lookup, args) =
            found.ok_or_else(|| usage!("there is no unconnected lookup {name:?}; one is a [[lookup]] with args"))?;
        if args.len() != arguments.len() {
            return Err(usage!("the lookup {name:?} takes {} arguments, and is given {}", args.len(), arguments.len()));
        }
        let arguments: Vec<_> = arguments.iter().zip(args).map(|(field, name)| field.renamed(name)).collect();
        let known =
            self.calls.iter().position(|call| call.binding.name == lookup.short_name() && call.arguments == arguments);
        if known.is_none() {
            let mut fields = arguments.clone();
            self.catalog.declare(&mut fields, &[])?;
            let source = Side { fields: &fields, names: &FieldNames::new(&fields, format!("the args of {name:?}")) };
            let usage = Usage::Called { source_rows: self.source_rows };
            let (binding, cache) = Binding::plan(&mut self.catalog, lookup, Some(source), usage)?;
            self.calls.push(DraftedCall { binding, cache, arguments });
        }
        let call = known.unwrap_or(self.calls.len() - 1);
        Ok((call, self.calls[call].binding.added_fields(&[])?))
    }
}
