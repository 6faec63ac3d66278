//! Fitting a lookup to a source's columns, and to a cache that is yet to be built or has been.

use std::sync::Arc;

use super::conditions::{Circumstances, Conditions, Side};
use super::uncached::Uncached;
use super::{LookupStep, Score};
use crate::Result;
use crate::cache::{Cache, CacheId, Catalog, Demand, Layout};
use crate::error::usage;
use crate::expr::Expression;
use crate::flow::Rejects;
use crate::options::steps::Lookup;
use crate::options::{LookupOptions, OnMatch, OnMiss, OnMultiple};
use crate::types::{Field, FieldNames};

/// Where a lookup's probes come from.
#[derive(Clone, Copy)]
pub enum Usage {
    Connected {
        source_rows: Option<u64>,
    },
    /// From expressions, which cannot wait for the end of the source.
    Called {
        source_rows: Option<u64>,
    },
    Prepared,
}

/// All of a lookup step but its cache.
pub struct Binding {
    pub name: String,
    pub options: LookupOptions,
    pub conditions: Conditions,
    pub when: Option<Expression>,
    pub rejects: Option<Rejects>,
    pub(super) uncached: Option<Uncached>,
}

impl Binding {
    fn new(lookup: &Lookup, source: Side, table: Side, is_saved: bool) -> Result<(Self, Layout)> {
        if let Some(option) =
            lookup.types.iter().find(|option| !table.names.has(&option.column) && !source.names.has(&option.column))
        {
            return Err(usage!("type names {:?}, and neither side has such a column", option.column));
        }
        let mut typed = source.fields.to_vec();
        source.names.declare(&mut typed, &lookup.types, false)?;
        let name = lookup.short_name();
        let suffix = lookup.args.is_none().then_some(name.as_str());
        let circumstances = Circumstances { suffix, is_database: lookup.table.is_database(), is_saved };
        let source = Side { fields: &typed, ..source };
        let mut options = lookup.options.clone();
        if options.on_match == OnMatch::Drop {
            if !options.returned.is_empty() || !options.defaults.is_empty() || options.on_miss != OnMiss::Keep {
                return Err(usage!(
                    "--on-match drop keeps the misses and adds no column, so it takes no --return, --default or --on-miss"
                ));
            }
            options.on_multiple = OnMultiple::Any;
        }
        let (conditions, layout) = Conditions::new(source, table, &options, &lookup.keys, circumstances)?;
        Ok((Self { name, options, conditions, when: None, rejects: None, uncached: None }, layout))
    }

    /// Adds the lookup's table to a catalog. Without a source, the table is its own.
    pub fn plan(catalog: &mut Catalog, lookup: &Lookup, source: Option<Side>, usage: Usage) -> Result<(Self, CacheId)> {
        let known = catalog.describe(lookup)?;
        let table = Side { fields: &known.fields, names: &FieldNames::new(&known.fields, &known.origin.name) };
        let is_saved = lookup.is_kept() || matches!(lookup.table, crate::Table::Cache(_));
        let (mut binding, layout) = Self::new(lookup, source.unwrap_or(table), table, is_saved)?;
        if let Some(database) = known.database().filter(|_| !lookup.is_kept()) {
            binding.uncached = Some(Uncached::plan(database, &binding.conditions, &layout, &lookup.options)?);
        }
        let source_rows = if let Usage::Connected { source_rows } | Usage::Called { source_rows } = usage {
            source_rows
        } else {
            None
        };
        let is_called = !matches!(usage, Usage::Connected { .. });
        let may_stay_uncached =
            binding.uncached.as_ref().is_some_and(|uncached| uncached.choose(false, source_rows).choice);
        let prebuild = lookup.prebuild.unwrap_or(!is_called) && !may_stay_uncached;
        let cache = catalog.place(
            lookup,
            known,
            &layout,
            Demand { lookups: 1, is_called, prebuild, is_prepared: matches!(usage, Usage::Prepared) },
        )?;
        binding.conditions.adopt_zones(&layout, catalog.layout(cache), Clone::clone);
        Ok((binding, cache))
    }

    /// For a cache that was built for the same lookup, and perhaps for a source with other columns.
    pub fn to_built(cache: &Cache, lookup: &Lookup, source: Side) -> Result<Self> {
        let built = cache.layout();
        let table = Side { fields: &built.fields, names: &FieldNames::new(&built.fields, &cache.origin().name) };
        let (mut binding, layout) = Self::new(lookup, source, table, cache.is_saved())?;
        if layout.signature() != built.signature() {
            return Err(usage!(
                "{} was prepared for the key {}, and these columns need {}; prepare it with their schema, or give it types",
                binding.name,
                built.signature().key_names().join(", "),
                layout.signature().key_names().join(", ")
            ));
        }
        // What one source's timestamps show must not count against the next.
        binding.conditions.adopt_zones(&layout, built, |zones| zones.copied());
        Ok(binding)
    }

    /// The columns that the step adds to a source's.
    pub fn added_fields(&self, source: &[Field]) -> Result<Vec<Field>> {
        let mut added: Vec<_> = self.conditions.returned.iter().map(|returned| returned.field.clone()).collect();
        if let Some(name) = &self.options.match_column {
            if source.iter().chain(&added).any(|field| field.name == *name) {
                return Err(usage!("the name {name:?} in --match-column is taken; choose another"));
            }
            added.push(Field::written(name, arrow_schema::DataType::Boolean));
        }
        Ok(added)
    }

    /// Steps that are given the same `score` count their rows together.
    pub fn with_cache(self, cache: Arc<Cache>, score: Arc<Score>) -> LookupStep {
        LookupStep { binding: self, cache, score, progress: Default::default() }
    }
}
