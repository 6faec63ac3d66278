//! A lookup step between Arrow batches.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use lookaside_store::probe::{Found, Probes};

use super::version::{SOURCE, Version, fields_of};
use crate::Result;
use crate::batch::{Batch, Cells, Column, row};
use crate::budget::Budget;
use crate::cache::{Cache, Opened};
use crate::convert::{Recoding, ToArrow, Typing};
use crate::error::usage;

use crate::flow::Context;
use crate::lookup::{Binding, LookupStep, Score, Side};
use crate::options::steps::Lookup;
use crate::options::{OnMatch, OnMiss};
use crate::stats::LookupStats;
use crate::types::{Field, FieldNames};

/// The types of the returned columns in Arrow. Where those depend on the values, some of the cache's rows decide.
pub fn returned_types(
    binding: &Binding,
    cache: &Cache,
    opened: &Opened,
    lookup: &Lookup,
    budget: &Budget,
) -> Result<Vec<Field>> {
    const SAMPLE_ROWS: usize = 1000;
    let returned = &binding.conditions.returned;
    let fields: Vec<_> = returned.iter().map(|returned| returned.field.clone()).collect();
    let mut typing = Typing::new(&fields, lookup.keys.matching()?.timezone);
    if !typing.is_settled() {
        let probes = Probes { limit: 1, ..Probes::exact(opened.index.first_keys(SAMPLE_ROWS)?) };
        let mut found = Found::new(budget.found_bytes());
        opened.index.probe(&probes, usize::MAX, &mut found)?;
        let rows: Vec<_> = (0..probes.len()).filter_map(|probe| found.rows(probe)?.next()).collect();
        let column = |column: usize| {
            let place = cache.layout().checks.len() + opened.stored.partition_point(|&stored| stored < column);
            Column::Cells(rows.iter().map(|stored| row::cells(stored).nth(place).flatten()).collect())
        };
        typing.observe(&Batch::numbered(
            returned.iter().map(|returned| column(returned.column)).collect(),
            1,
            rows.len(),
        ))?;
    }
    Ok(typing.fields())
}

impl Version {
    /// How the added columns become arrays, after the `kept` columns of the source, which stay as they are.
    fn to_arrow(&self, kept: &[Field], added: &[Field]) -> Result<ToArrow> {
        let mut typed = Typing::new(added, None).fields();
        for (own, settled) in typed.iter_mut().zip(&self.returned) {
            *own = settled.renamed(&own.name);
        }
        Ok(ToArrow::new(&[kept, added].concat(), &[kept, &typed].concat(), self.lookup.keys.matching()?.timezone))
    }
}

/// For batches of one schema.
pub struct Prober {
    schema: SchemaRef,
    step: LookupStep,
    to_arrow: ToArrow,
}

impl Prober {
    pub fn new(version: &Version, schema: &SchemaRef, score: &Arc<Score>) -> Result<Self> {
        let lookup = &version.lookup;
        let fields = fields_of(schema);
        let names = &FieldNames::new(&fields, SOURCE);
        let mut binding = Binding::to_built(&version.cache, lookup, Side { fields: &fields, names })?;
        if let Some(text) = &lookup.options.when {
            let mut typed = fields.clone();
            names.declare(&mut typed, &lookup.types, false)?;
            binding.when = Some(lookup.keys.scope(&typed, names)?.compile(text, "--when")?);
        }
        let to_arrow = version.to_arrow(&fields, &binding.added_fields(&fields)?)?;
        Ok(Self { schema: schema.clone(), step: binding.with_cache(version.cache.clone(), score.clone()), to_arrow })
    }

    pub fn is_for(&self, schema: &SchemaRef) -> bool {
        Arc::ptr_eq(&self.schema, schema) || self.schema == *schema
    }

    pub fn no_rows(&self) -> RecordBatch {
        RecordBatch::new_empty(self.to_arrow.schema.clone())
    }

    /// Adds at least one part.
    pub fn probe(&self, batch: Batch, context: &Context, parts: &mut Vec<RecordBatch>) -> Result<()> {
        context.observer.source_rows.fetch_add(batch.len() as u64, Relaxed);
        let wanted = match &self.step.binding.when {
            Some(when) => Some(when.select(&batch, &context.origin, None)?),
            None => None,
        };
        let answered = self.step.process(batch, wanted, None, context, &mut |part, _| {
            context.check_cancelled()?;
            parts.push(self.to_arrow.apply(&part, &context.origin)?);
            Ok(())
        })?;
        self.step.count(answered)
    }
}

/// For single keys that are written out.
pub struct KeyProber {
    /// From text to each of the source's columns that the conditions name.
    recodings: Vec<Recoding>,
    names: Vec<String>,
    step: LookupStep,
    to_arrow: ToArrow,
}

impl KeyProber {
    pub fn new(version: &Version, score: &Arc<Score>) -> Result<Self> {
        let mut lookup = version.lookup.clone();
        let all_names = FieldNames::new(&version.source, SOURCE);
        let whole = Binding::to_built(&version.cache, &lookup, Side { fields: &version.source, names: &all_names })?;
        let fields: Vec<_> =
            whole.conditions.source_columns.iter().map(|&column| version.source[column].clone()).collect();
        let names = &FieldNames::new(&fields, "the key");
        // As for a call, the returned columns are not added to a source's, and so keep their names.
        lookup.args = Some(Vec::new());
        lookup.types.retain(|option| names.has(&option.column));
        lookup.options.on_miss = if lookup.options.on_match == OnMatch::Drop { OnMiss::Keep } else { OnMiss::Drop };
        lookup.options.match_column = None;
        let binding = Binding::to_built(&version.cache, &lookup, Side { fields: &fields, names })?;
        let zone = lookup.keys.matching()?.timezone;
        Ok(Self {
            recodings: fields.iter().map(|field| Recoding::new(&Field::text(&field.name), field, zone)).collect(),
            names: fields.iter().map(|field| field.name.clone()).collect(),
            to_arrow: version.to_arrow(&[], &binding.added_fields(&[])?)?,
            step: binding.with_cache(version.cache.clone(), score.clone()),
        })
    }

    /// Gives at least one part.
    pub fn get(&self, key: &[&str], context: &Context) -> Result<Vec<RecordBatch>> {
        if key.len() != self.names.len() {
            return Err(usage!("the key is {:?}, so it needs {} values", self.names, self.names.len()));
        }
        let mut batch = Batch::numbered(Vec::new(), 1, 1);
        for (value, recoding) in key.iter().zip(&self.recodings) {
            let cells = Cells::from_iter([Some(value).filter(|value| !value.is_empty())]);
            let converted = recoding.apply(&Column::Cells(cells))?;
            batch.mark_bad(converted.bad);
            batch.columns.push(Column::Cells(converted.cells));
        }
        batch.check_none_bad(&context.origin)?;
        let mut parts = Vec::new();
        let answered = self.step.process(batch, None, None, context, &mut |mut part, _| {
            part.columns.drain(..key.len());
            parts.push(self.to_arrow.apply(&part, &context.origin)?);
            Ok(())
        })?;
        self.step.count(answered)?;
        Ok(parts)
    }

    pub fn stats(&self, context: &Context) -> Result<LookupStats> {
        Ok(LookupStats { miss_reasons: self.step.miss_reasons()?, ..self.step.stats(true, context) })
    }
}
