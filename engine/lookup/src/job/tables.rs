//! Planning one lookup: finding its table's columns, and giving it a cache, which it may share.

use std::sync::OnceLock;

use super::Lookup;
use super::plan::Planner;
use crate::budget::Budget;
use crate::cache::{Cache, Definition, Keeping, Layout, Provenance, Saved};
use crate::error::usage;
use crate::lookup::{self, Circumstances, Plan, Side, Uncached};
use crate::options::Mode;
use crate::origin::Role;
use crate::read::{Input, Origin, Reader};
use crate::types::{Field, Names};
use crate::{Result, Table};

/// What is known of a lookup table before any of its rows is read.
struct Known {
    input: Input,
    provenance: Provenance,
    origin: Origin,
    fields: Vec<Field>,
    /// `None` if a saved cache or another lookup knew the columns.
    reader: Option<Reader>,
    /// The table itself, if that is a saved cache.
    snapshot: Option<Saved>,
    /// A cache of the table as it now is.
    kept: Option<Saved>,
}

impl Lookup {
    fn is_kept(&self) -> bool {
        self.cache.cache.is_some() || self.cache.persistent
    }

    fn open(&self, input: &Input, budget: &Budget) -> Result<Reader> {
        input.open(
            &Vec::from_iter(self.options.on.iter().map(|condition| condition.lookup.as_str())),
            budget,
            crate::cache::open_cache,
        )
    }
}

fn is_of(cache: &Cache, table: &Provenance) -> bool {
    cache.provenance.table == table.table && cache.provenance.reading == table.reading
}

impl Planner<'_> {
    /// Without a source, the table is its own.
    pub fn lookup(&mut self, lookup: &Lookup, source: Option<Side>) -> Result<lookup::Stage> {
        let (known, name) = (self.describe(lookup)?, lookup.short_name());
        let names = Names::new(&known.fields, &known.origin.name);
        let table = || Side { fields: &known.fields, names: &names };
        let source = source.unwrap_or_else(table);
        if let Some(option) =
            lookup.types.iter().find(|option| !names.has(&option.column) && !source.names.has(&option.column))
        {
            return Err(usage!("type names {:?}, and neither side has such a column", option.column));
        }
        let mut source_fields = source.fields.to_vec();
        source.names.declare(&mut source_fields, &lookup.types, false)?;
        let circumstances = Circumstances {
            suffix: lookup.args.is_none().then_some(name.as_str()),
            is_database: lookup.table.is_database(),
            is_saved: lookup.is_kept() || known.snapshot.is_some(),
        };
        let (mut plan, layout) = Plan::new(
            Side { fields: &source_fields, ..source },
            table(),
            &lookup.options,
            &lookup.keys,
            circumstances,
        )?;

        let database = known.reader.as_ref().and_then(|reader| reader.database.clone());
        self.databases.extend(database.clone());
        let database = database.filter(|_| !lookup.is_kept());
        let uncached =
            database.map(|database| Uncached::plan(database, &plan, &layout, &lookup.options)).transpose()?.flatten();
        let may_stay_uncached = uncached.as_ref().is_some_and(|uncached| uncached.suits(self.source_rows));

        let cache = self.place(lookup, known, &layout)?;
        let placed = &mut self.caches[cache];
        placed.layout.store_too(layout.stored.iter().copied());
        placed.layout.type_checks.extend(&layout.type_checks);
        placed.users += 1;
        placed.is_called |= lookup.args.is_some();
        placed.prebuild |= lookup.prebuild.unwrap_or(lookup.args.is_none()) && !may_stay_uncached;
        plan.adopt_zones(&layout, &placed.layout);
        let (options, tally) = (lookup.options.clone(), Default::default());
        Ok(lookup::Stage { name, options, plan, cache, when: None, rejects: None, uncached, tally })
    }

    fn describe(&mut self, lookup: &Lookup) -> Result<Known> {
        let (budget, options) = (self.budget, &lookup.table_options);
        let input = Input {
            table: lookup.table.clone(),
            options: options.read.0.or(&self.job.read),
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
            (Table::Cache(name), _) => Some(Saved::open_existing(budget, name)?),
            _ => None,
        };
        if let Some(saved) = &snapshot {
            provenance.fingerprint =
                Some(format!("version {} of {}", saved.snapshot.version(), saved.definition.built_at));
        }
        let kept_name =
            lookup.cache.cache.as_ref().filter(|_| provenance.fingerprint.is_some() && !lookup.cache.recache);
        let kept = kept_name
            .and_then(|name| Saved::open(budget, name).ok()?)
            .filter(|saved| saved.definition.provenance == provenance)
            .filter(|saved| saved.definition.typing_edition == Definition::TYPING_EDITION);
        let sibling = self.caches.iter().find(|cache| is_of(cache, &provenance) && !lookup.table.is_database());
        let columns = sibling.map(|cache| &cache.layout.fields).or(kept.as_ref().map(|saved| &saved.definition.fields));
        let (mut fields, reader) = match (&snapshot, columns) {
            (Some(saved), _) => (saved.definition.stored_fields(), None),
            (_, Some(fields)) => (fields.iter().map(|field| Field { declared: None, ..field.clone() }).collect(), None),
            _ => lookup.open(&input, budget).map(|reader| (reader.fields.clone(), Some(reader)))?,
        };
        if let Some(reader) = reader.as_ref().filter(|_| lookup.is_kept()) {
            Keeping::watch(&mut provenance, &lookup.cache, reader)?;
        }
        input.describe(&mut fields)?;
        self.declare(&mut fields, &[&lookup.types[..], &input.options.types].concat())?;
        let unopened = || Origin { name: lookup.table.to_string(), ..Origin::default() };
        let origin = reader.as_ref().map_or_else(unopened, |reader| reader.origin.clone());
        Ok(Known { input, provenance, origin, fields, reader, snapshot, kept })
    }

    /// Finds the cache that another lookup has for the same table, key and filter, or else adds one.
    fn place(&mut self, lookup: &Lookup, known: Known, layout: &Layout) -> Result<usize> {
        let Known { input, provenance, origin, mut reader, snapshot, kept, .. } = known;
        let definition_of = |layout: &Layout| (layout.signature(), layout.filter_text());
        let definition = definition_of(layout);
        let own_name =
            || provenance.cache_name(&input.db_table.clone().unwrap_or(lookup.table.short_name()), &definition);
        let name = lookup.is_kept().then(|| lookup.cache.cache.clone().unwrap_or_else(own_name));
        let has_name = |cache: &Cache| cache.keeping.as_ref().map(|keeping| &keeping.name) == name.as_ref();
        let is_same =
            |cache: &Cache| is_of(cache, &provenance) && definition_of(&cache.layout) == definition && has_name(cache);
        if let Some(shared) = self.caches.iter().position(is_same) {
            return Ok(shared);
        }
        if let Some(name) = name.as_ref().filter(|_| self.caches.iter().any(has_name)) {
            return Err(usage!("two lookups that differ in table, key or filter cannot both keep the cache {name:?}"));
        }
        let saved_bytes =
            || Some(crate::cache::named(self.budget, &snapshot.as_ref().or(kept.as_ref())?.name).ok()?.file_bytes());
        let sibling_bytes = || self.caches.iter().find(|cache| is_of(cache, &provenance))?.table_bytes;
        let table_bytes = reader.as_ref().and_then(|reader| reader.bytes).or_else(saved_bytes).or_else(sibling_bytes);
        let has_own_types = |saved: &Saved| {
            let own = saved.definition.stored_fields();
            layout.type_checks.columns().all(|column| own[column].declared == layout.fields[column].declared)
        };
        let ready_made = snapshot
            .filter(|saved| saved.definition.signature == definition.0 && definition.1.is_none() && name.is_none())
            .filter(has_own_types);
        if reader.is_none() && ready_made.is_none() && kept.is_none() {
            if matches!(lookup.table, Table::Standard) {
                return Err(usage!("standard input can be read once, so lookups on it must have the same key"));
            }
            reader = Some(lookup.open(&input, self.budget)?);
        }
        self.caches.push(Cache {
            keeping: name.map(|name| Keeping { name, options: lookup.cache.clone() }),
            input,
            provenance,
            origin,
            layout: layout.clone(),
            ready_made,
            db_sort: lookup.cache.db_sort,
            table_bytes,
            users: 0,
            is_called: false,
            prebuild: false,
            share_bytes: 0,
            reader: reader.into(),
            memory: None.into(),
            opened: OnceLock::new(),
        });
        Ok(self.caches.len() - 1)
    }
}
