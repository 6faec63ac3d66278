//! Finding the columns of lookups' tables, and giving each lookup a cache, which it may share. No row is read.

use std::sync::{Arc, OnceLock};

use lookaside_store::memory::Reservation;

use super::{Blueprint, Cache, Definition, Demand, Keeping, Layout, Provenance, Saved, named, open_cache};
use crate::budget::Budget;
use crate::databases::DatabaseTable;
use crate::error::usage;
use crate::input::{Input, OpenTable};
use crate::options::steps::Lookup;
use crate::options::{Mode, ReadOptions, TypeOption};
use crate::origin::{Origin, Role};
use crate::types::{Field, FieldNames};
use crate::{Result, Table};

/// A cache's place among those that [`Catalog::finish`] gives.
#[derive(Clone, Copy)]
pub struct CacheId(pub usize);

/// What is known of a lookup table before any of its rows is read.
pub struct Known {
    pub origin: Origin,
    pub fields: Vec<Field>,
    input: Input,
    provenance: Provenance,
    /// `None` if a saved cache or another lookup knew the columns.
    table: Option<OpenTable>,
    /// The table itself, if that is a saved cache.
    snapshot: Option<Saved>,
    /// A cache of the table as it now is.
    kept: Option<Saved>,
}

impl Known {
    pub fn database(&self) -> Option<Arc<DatabaseTable>> {
        self.table.as_ref()?.database.clone()
    }
}

struct Draft {
    blueprint: Blueprint,
    table: Option<OpenTable>,
    kept: Option<Saved>,
}

impl Draft {
    /// A table is left closed for the sake of a saved cache. If that will not do, the table must be opened while there
    /// is still memory for its reader.
    fn open_if_needed(&mut self, budget: &Budget) -> Result<()> {
        let Blueprint { keeping, provenance, layout, .. } = &self.blueprint;
        if let (None, Some(kept), Some(keeping)) = (&self.table, &self.kept, keeping)
            && keeping.objection(&kept.definition, provenance, layout).is_some()
        {
            self.table = Some(self.blueprint.open_table(budget)?);
        }
        Ok(())
    }
}

pub struct Catalog<'a> {
    budget: &'a Budget,
    /// The reading options for every input.
    general: &'a ReadOptions,
    /// Whether each of their types has named a column.
    used_types: Vec<bool>,
    drafts: Vec<Draft>,
    databases: Vec<Arc<DatabaseTable>>,
}

pub struct Catalogued {
    pub caches: Vec<Arc<Cache>>,
    /// The memory for stores that are not among them.
    pub other_shares: Vec<Reservation>,
    /// The lookup tables in databases, each with a snapshot open.
    pub databases: Vec<Arc<DatabaseTable>>,
}

impl<'a> Catalog<'a> {
    pub fn new(budget: &'a Budget, general: &'a ReadOptions) -> Self {
        Self {
            budget,
            general,
            used_types: vec![false; general.types.len()],
            drafts: Vec::new(),
            databases: Vec::new(),
        }
    }

    /// Gives fields the general types, and then `types`, which go before them.
    pub fn declare(&mut self, fields: &mut [Field], types: &[TypeOption]) -> Result<()> {
        let names = FieldNames::new(fields, "the table");
        for (used, option) in self.used_types.iter_mut().zip(&self.general.types) {
            *used |= names.has(&option.column);
        }
        names.declare(fields, &self.general.types, false)?;
        names.declare(fields, types, false)
    }

    pub fn check_types_were_used(&self) -> Result<()> {
        match self.general.types.iter().zip(&self.used_types).find(|(_, used)| !**used) {
            Some((option, _)) => Err(usage!("--type names {:?}, and no table has such a column", option.column)),
            None => Ok(()),
        }
    }

    fn open(&self, lookup: &Lookup, input: &Input) -> Result<OpenTable> {
        let compared: Vec<_> = lookup.options.on.iter().map(|condition| condition.lookup.as_str()).collect();
        input.open(&compared, self.budget, open_cache)
    }

    /// The caches so far that are made from the same table, read in the same way.
    fn siblings(&self, table: &Provenance) -> impl Iterator<Item = (usize, &Blueprint)> {
        let all = self.drafts.iter().map(|draft| &draft.blueprint).enumerate();
        all.filter(|(_, own)| own.provenance.table == table.table && own.provenance.reading == table.reading)
    }

    pub fn describe(&mut self, lookup: &Lookup) -> Result<Known> {
        let options = &lookup.table_options;
        let input = Input {
            table: lookup.table.clone(),
            options: options.read.0.or(self.general),
            db_table: options.lookup_table.clone(),
            db_sql: options.lookup_sql.clone(),
            role: Role::Lookup,
        };
        let mut provenance =
            if lookup.is_kept() { Provenance::of(&input)? } else { Provenance::without_fingerprint(&input) };
        let snapshot = match (&lookup.table, lookup.options.mode) {
            (table, Mode::Uncached) if lookup.is_kept() || !table.is_database() => {
                return Err(usage!("--mode uncached is for a database table without --cache or --persistent"));
            }
            (Table::Cache(name), _) if lookup.cache.cache.as_ref() == Some(name) => {
                return Err(usage!("cache:{name} cannot be cached under its own name"));
            }
            (Table::Cache(name), _) => Some(Saved::open_existing(self.budget, name)?),
            _ => None,
        };
        if let Some(saved) = &snapshot {
            provenance.fingerprint =
                Some(format!("version {} of {}", saved.snapshot.version(), saved.definition.built_at));
        }
        let kept_name =
            lookup.cache.cache.as_ref().filter(|_| provenance.fingerprint.is_some() && !lookup.cache.recache);
        let kept = kept_name
            .and_then(|name| Saved::open(self.budget, name).ok()?)
            .filter(|saved| saved.definition.provenance == provenance)
            .filter(|saved| saved.definition.typing_edition == Definition::TYPING_EDITION);
        let sibling = self.siblings(&provenance).next().filter(|_| !lookup.table.is_database());
        let columns =
            sibling.map(|(_, own)| &own.layout.fields).or(kept.as_ref().map(|saved| &saved.definition.fields));
        let mut table = None;
        let mut fields = match (&snapshot, columns) {
            (Some(saved), _) => saved.definition.stored_fields(),
            (_, Some(fields)) => fields.iter().map(|field| Field { declared: None, ..field.clone() }).collect(),
            _ => table.insert(self.open(lookup, &input)?).reader.fields.clone(),
        };
        if let Some(table) = table.as_ref().filter(|_| lookup.is_kept()) {
            Keeping::watch(&mut provenance, &lookup.cache, table)?;
        }
        input.describe(&mut fields)?;
        self.declare(&mut fields, &[&lookup.types[..], &input.options.types].concat())?;
        let origin =
            table.as_ref().map_or(Origin::named(lookup.table.to_string()), |table| table.reader.origin.clone());
        let known = Known { origin, fields, input, provenance, table, snapshot, kept };
        self.databases.extend(known.database());
        Ok(known)
    }

    /// Finds the cache that another lookup has for the same table, key and filter, or else adds one.
    pub fn place(&mut self, lookup: &Lookup, known: Known, layout: &Layout, demand: Demand) -> Result<CacheId> {
        let definition = (layout.signature(), layout.filter_text());
        let own_name = || {
            known.provenance.cache_name(&known.input.db_table.clone().unwrap_or(lookup.table.short_name()), &definition)
        };
        let name = lookup.is_kept().then(|| lookup.cache.cache.clone().unwrap_or_else(own_name));
        let has_name = |own: &Blueprint| own.keeping.as_ref().map(|keeping| &keeping.name) == name.as_ref();
        let is_same =
            |own: &Blueprint| (own.layout.signature(), own.layout.filter_text()) == definition && has_name(own);
        let shared = self.siblings(&known.provenance).find(|(_, own)| is_same(own)).map(|(id, _)| id);
        if let Some(id) = shared {
            let shared = &mut self.drafts[id].blueprint;
            shared.layout.store_too(layout.stored.iter().copied());
            shared.layout.type_checks.extend(&layout.type_checks);
            shared.demand.lookups += demand.lookups;
            shared.demand.is_called |= demand.is_called;
            shared.demand.prebuild |= demand.prebuild;
            return Ok(CacheId(id));
        }
        if let Some(name) = name.as_ref().filter(|_| self.drafts.iter().any(|draft| has_name(&draft.blueprint))) {
            return Err(usage!("two lookups that differ in table, key or filter cannot both keep the cache {name:?}"));
        }
        let keeping = name.map(|name| Keeping { name, options: lookup.cache.clone() });
        let draft = self.draft(lookup, known, layout, keeping, demand)?;
        self.drafts.push(draft);
        Ok(CacheId(self.drafts.len() - 1))
    }

    fn draft(
        &self,
        lookup: &Lookup,
        known: Known,
        layout: &Layout,
        keeping: Option<Keeping>,
        demand: Demand,
    ) -> Result<Draft> {
        let Known { origin, input, provenance, mut table, snapshot, kept, .. } = known;
        let saved_bytes = || Some(named(self.budget, &snapshot.as_ref().or(kept.as_ref())?.name).ok()?.file_bytes());
        let sibling_bytes = || self.siblings(&provenance).next()?.1.table_bytes;
        let table_bytes =
            table.as_ref().and_then(|table| table.reader.bytes).or_else(saved_bytes).or_else(sibling_bytes);
        let serves_as_it_is = |saved: &Saved| {
            let own = saved.definition.stored_fields();
            let has_own_types =
                layout.type_checks.columns().all(|column| own[column].declared == layout.fields[column].declared);
            has_own_types
                && saved.definition.signature == layout.signature()
                && layout.filter.is_none()
                && keeping.is_none()
        };
        let ready_made = snapshot.filter(serves_as_it_is);
        if table.is_none() && ready_made.is_none() && kept.is_none() {
            if matches!(lookup.table, Table::Standard) {
                return Err(usage!("standard input can be read once, so lookups on it must have the same key"));
            }
            table = Some(self.open(lookup, &input)?);
        }
        let (layout, db_sort) = (layout.clone(), lookup.cache.db_sort);
        let blueprint =
            Blueprint { input, provenance, origin, layout, keeping, ready_made, db_sort, table_bytes, demand };
        Ok(Draft { blueprint, table, kept })
    }

    /// Leaves out of a temporary cache the columns that its one lookup turns out not to need.
    pub fn keep_only(&mut self, cache: CacheId, needed: &[usize]) {
        let own = &mut self.drafts[cache.0].blueprint;
        if own.demand.lookups == 1 && own.keeping.is_none() && own.ready_made.is_none() {
            own.layout.stored.retain(|column| needed.contains(column));
        }
    }

    pub fn layout(&self, cache: CacheId) -> &Layout {
        &self.drafts[cache.0].blueprint.layout
    }

    /// What the readers of the tables that are cached before the first row can pass will have given back by then.
    pub fn bytes_freed_by_prebuilding(&self) -> usize {
        let prebuilt =
            self.drafts.iter().filter(|draft| draft.blueprint.demand.prebuild && !draft.blueprint.demand.is_called);
        prebuilt.flat_map(|draft| &draft.table).map(|table| table.reader.decoding_bytes).sum()
    }

    /// Divides the memory that is left among the caches and as many `others`.
    pub fn finish(mut self, others: usize) -> Result<Catalogued> {
        self.drafts.iter_mut().try_for_each(|draft| draft.open_if_needed(self.budget))?;
        let sizes =
            self.drafts.iter().map(|draft| draft.blueprint.table_bytes).chain(std::iter::repeat_n(None, others));
        let mut shares = self.budget.divide(&Vec::from_iter(sizes))?.into_iter();
        let cache = |(Draft { blueprint, table, .. }, memory): (Draft, Reservation)| {
            let share_bytes = memory.bytes();
            Arc::new(Cache {
                blueprint,
                share_bytes,
                table: table.into(),
                memory: Some(memory).into(),
                opened: OnceLock::new(),
            })
        };
        let caches = self.drafts.into_iter().zip(&mut shares).map(cache).collect();
        Ok(Catalogued { caches, other_shares: shares.collect(), databases: self.databases })
    }
}
