//! Checking a job against its tables' columns, and laying out its stages and caches. No row is read yet.

use arrow_schema::DataType;

use super::declarations::Declarations;
use super::{Job, Lookup, Rejects, Step, Upsert};
use crate::budget::Budget;
use crate::cache::Cache;
use crate::convert::Checks;
use crate::error::usage;
use crate::expr::{Expression, Scope};
use crate::lookup::Side;
use crate::options::{OnBadRow, OnMiss, OnMultiple, ReadOptions, TypeOption};
use crate::read::Reader;
use crate::types::{Field, Names, check_column_count};
use crate::write::Contents;
use crate::{Observer, Result, key, lookup, upsert};

pub enum Stage {
    Lookup(Box<lookup::Stage>),
    Upsert(Box<upsert::Stage>),
    Column { expression: Box<Expression>, replaced: Option<usize> },
}

impl Stage {
    pub fn rejects(&self) -> Option<&Rejects> {
        match self {
            Self::Lookup(stage) => stage.rejects.as_ref(),
            Self::Upsert(stage) => stage.rejects.as_ref(),
            Self::Column { .. } => None,
        }
    }

    pub fn sets_bad_rows_aside(&self) -> bool {
        match self {
            Self::Lookup(stage) => stage.options.on_bad_row == OnBadRow::Reject,
            Self::Upsert(stage) => stage.options.on_bad_row == OnBadRow::Reject,
            Self::Column { .. } => false,
        }
    }
}

/// What comes out of the stages.
pub struct Planned {
    pub output: Contents,
    /// What rows are checked for as they enter each stage, and last the output.
    pub checks: Vec<Checks>,
}

pub struct Planner<'a> {
    pub job: &'a Job,
    pub budget: &'a Budget,
    pub stages: Vec<Stage>,
    /// An unconnected lookup has one for each list of argument types that it is called with.
    pub calls: Vec<(lookup::Stage, Vec<Field>)>,
    pub caches: Vec<Cache>,
    /// The lookup tables in databases, each with a snapshot open.
    pub databases: Vec<std::sync::Arc<crate::db::DatabaseTable>>,
    /// Whether each of the job's `--type` options has named a column.
    used_types: Vec<bool>,
    declarations: Declarations,
    /// How many rows the source may have.
    pub source_rows: Option<u64>,
}

impl Lookup {
    pub(super) fn short_name(&self) -> String {
        self.name.clone().or(self.table_options.lookup_table.clone()).unwrap_or_else(|| self.table.short_name())
    }

    fn check_callable(&self) -> Result<()> {
        let options = &self.options;
        let changes_rows =
            options.on_multiple == OnMultiple::All || options.on_miss == OnMiss::Drop || options.rejects.is_some();
        if changes_rows || options.when.is_some() || options.match_column.is_some() {
            return Err(usage!(
                "an unconnected lookup gives one value for each call, so it takes no when, rejects, match-column, \
                 on-miss = \"drop\" or on-multiple = \"all\""
            ));
        }
        Ok(())
    }
}

impl Job {
    pub(super) fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.steps.iter().filter_map(|step| if let Step::Lookup(lookup) = step { Some(&**lookup) } else { None })
    }

    /// The same job, in which each step that names no zone has the job's, and each `timestamptz` knows its zone.
    pub(super) fn with_inherited_timezone(&self) -> Self {
        fn place<'a>(types: impl IntoIterator<Item = &'a mut TypeOption>, zone: Option<&String>) {
            for option in types.into_iter().filter(|option| option.declared.is_zoned) {
                option.declared.zone = zone.cloned();
            }
        }
        let mut job = self.clone();
        place(job.read.types.iter_mut().chain(&mut job.source_options.read.0.types), self.output_timezone());
        for step in &mut job.steps {
            let (keys, types, table) = match step {
                Step::Lookup(lookup) => (&mut lookup.keys, &mut lookup.types, &mut lookup.table_options),
                Step::Upsert(upsert) => (&mut upsert.keys, &mut upsert.types, &mut upsert.table_options),
                Step::Column { .. } => continue,
            };
            keys.timezone = keys.timezone.take().or(self.timezone.clone());
            place(types.iter_mut().chain(&mut table.read.0.types), keys.timezone.as_ref());
        }
        job
    }

    /// The job's zone, or else the one that its steps agree on.
    fn output_timezone(&self) -> Option<&String> {
        let mut zones = self.steps.iter().filter_map(|step| match step {
            Step::Lookup(lookup) => lookup.keys.timezone.as_ref(),
            Step::Upsert(upsert) => upsert.keys.timezone.as_ref(),
            Step::Column { .. } => None,
        });
        self.timezone.as_ref().or_else(|| zones.next().filter(|&first| zones.all(|other| other == first)))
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
            declarations: Declarations::default(),
            source_rows,
        }
    }

    pub fn declare(&mut self, fields: &mut [Field], types: &[TypeOption]) -> Result<()> {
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

    pub fn plan(&mut self, source: &Reader, observer: &Observer) -> Result<Planned> {
        let job = self.job;
        let mut fields = source.fields.clone();
        self.declare(&mut fields, &job.source_options.read.0.types)?;
        for (column, field) in fields.iter().enumerate() {
            self.declarations.check(0, column, field);
        }
        for (index, step) in job.steps.iter().enumerate() {
            let names = Names::new(&fields, &source.origin.name);
            let stage = match step {
                Step::Lookup(lookup) if lookup.args.is_some() => lookup.check_callable().map(|()| None),
                Step::Lookup(lookup) => self.lookup_step(lookup, &mut fields, &names).map(Some),
                Step::Upsert(upsert) => self.upsert_step(upsert, &mut fields, &names, observer).map(Some),
                Step::Column { name, value } => self.column_step(name, value, &mut fields, &names).map(Some),
            };
            self.stages.extend(stage.map_err(|error| match job.places.get(index) {
                Some(place) if error.kind().is_wrong_job() => error.at(place),
                _ => error,
            })?);
        }
        check_column_count(fields.len(), "the output")?;
        if self.has_seen_every_column() {
            self.check_types_were_used()?;
        }
        let checks = std::mem::take(&mut self.declarations).finish(self.stages.len(), &mut fields);
        let zone = job.output_timezone().map(|name| key::timezone(name)).transpose()?;
        Ok(Planned { output: Contents { fields, origin: source.origin.clone(), zone }, checks })
    }

    /// A lookup that is never called has not had its table opened, and an upsert finds its own columns.
    fn has_seen_every_column(&self) -> bool {
        self.job.steps.iter().all(|step| match step {
            Step::Lookup(lookup) if lookup.args.is_some() => {
                self.calls.iter().any(|call| call.0.name == lookup.short_name())
            }
            Step::Upsert(upsert) => upsert.options.from.is_none() && upsert.options.sequence.is_none(),
            _ => true,
        })
    }

    /// The columns as one step sees them, with the types that it declares for itself.
    fn typed_for_step(&mut self, fields: &[Field], names: &Names, types: &[TypeOption]) -> Result<Vec<Field>> {
        let mut typed = fields.to_vec();
        names.declare(&mut typed, types, false)?;
        for (column, field) in
            typed.iter().enumerate().filter(|(column, field)| field.declared != fields[*column].declared)
        {
            self.declarations.declared_by_step(self.stages.len(), column, field);
        }
        Ok(typed)
    }

    fn lookup_step(&mut self, lookup: &Lookup, fields: &mut Vec<Field>, names: &Names) -> Result<Stage> {
        let options = &lookup.options;
        let mut stage = self.lookup(lookup, Some(Side { fields, names }))?;
        let typed = self.typed_for_step(fields, names, &lookup.types)?;
        for test in &stage.plan.tests {
            self.declarations.compared(test.source.column, test.source.field());
        }
        if let Some(text) = &options.when {
            stage.when = Some(self.expression(text, "--when", &typed, names, lookup.keys.timezone.as_deref())?);
        }
        stage.rejects = Rejects::open(options.rejects.as_deref(), options.on_bad_row, fields, self.budget)?;
        fields.extend(stage.plan.returned.iter().map(|returned| returned.1.clone()));
        if let Some(name) = &options.match_column {
            if fields.iter().any(|field| field.name == *name) {
                return Err(usage!("the name {name:?} in --match-column is taken; choose another"));
            }
            fields.push(Field::written(name, DataType::Boolean));
        }
        Ok(Stage::Lookup(stage.into()))
    }

    fn upsert_step(
        &mut self,
        upsert: &Upsert,
        fields: &mut Vec<Field>,
        names: &Names,
        observer: &Observer,
    ) -> Result<Stage> {
        let typed = self.typed_for_step(fields, names, &upsert.types)?;
        let general =
            ReadOptions { types: [&self.job.read.types[..], &upsert.types].concat(), ..self.job.read.clone() };
        let stage = upsert::Stage::plan(upsert, &typed, &general, self.budget, observer)?;
        self.declarations.stored();
        fields.extend(stage.columns.added.iter().cloned());
        Ok(Stage::Upsert(stage.into()))
    }

    fn column_step(&mut self, name: &str, value: &str, fields: &mut Vec<Field>, names: &Names) -> Result<Stage> {
        let zone = self.job.timezone.as_deref();
        let expression = self.expression(value, &format!("the column {name:?}"), fields, names, zone)?;
        let mut field = expression.field.renamed(name);
        self.declare(std::slice::from_mut(&mut field), &[])?;
        let replaced = if names.has_exactly(name) { Some(names.find(name)?) } else { None };
        self.declarations.computed(self.stages.len() + 1, replaced.unwrap_or(fields.len()), &field);
        match replaced {
            Some(column) => fields[column] = field,
            None => fields.push(field),
        }
        Ok(Stage::Column { expression: expression.into(), replaced })
    }

    fn expression(
        &mut self,
        text: &str,
        what: &str,
        fields: &[Field],
        names: &Names,
        zone: Option<&str>,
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
        Scope { fields, names, timezone: zone.map(key::timezone).transpose()?, lookups: Some(&mut bind) }
            .compile(text, what)
    }
}
