//! Settling what a dynamic cache starts from: a saved version, a target, a table, or nothing.

use arrow_schema::DataType;

use super::columns::Sides;
use super::{Columns, State, Target, UpsertStep};
use crate::budget::Budget;
use crate::cache::{Provenance, Saved, named, open_cache, would_lose_upserts};
use crate::convert::Typing;
use crate::error::usage;
use crate::flow::Rejects;
use crate::input::Input;
use crate::options::steps::Upsert;
use crate::options::{ProbeMethod, ReadOptions};
use crate::origin::Role;
use crate::stats::CacheUse;
use crate::types::{Field, FieldNames};
use crate::{Observer, Result, Table, options};

impl Upsert {
    fn key_names(&self) -> Vec<&str> {
        options::Names::all(&self.options.key).collect()
    }

    /// The table that fills the cache.
    fn input(&self, general: &ReadOptions) -> Option<Input> {
        Some(Input {
            table: self.options.from.as_ref().or(self.options.target.as_ref())?.clone(),
            options: self.table_options.read.0.or(general),
            db_table: self.options.target_table.clone().or(self.table_options.lookup_table.clone()),
            db_sql: self.table_options.lookup_sql.clone(),
            role: Role::Lookup,
        })
    }

    /// The columns of a cache that takes them from the source.
    fn own_fields(&self, source: &[Field]) -> Result<Vec<Field>> {
        let sequence = self.options.sequence.as_ref().map(|name| Field::written(name, DataType::Int64));
        if let Some(sequence) = sequence.as_ref().filter(|sequence| FieldNames::new(source, "").has(&sequence.name)) {
            return Err(usage!("the source already has a column {:?}; give --sequence another name", sequence.name));
        }
        Ok(sequence.iter().chain(source).map(|field| Field { nulls: Vec::new(), ..field.clone() }).collect())
    }
}

impl UpsertStep {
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
        let input = upsert.input(general);
        let provenance = input.as_ref().map(Provenance::without_fingerprint).unwrap_or_default();
        let short_name = input.as_ref().map(|input| input.db_table.clone().unwrap_or_else(|| input.table.short_name()));
        let kept_as = match (&keeping.cache, &short_name) {
            (None, Some(short_name)) if keeping.persistent => {
                Some(provenance.cache_name(short_name, &upsert.key_names()))
            }
            (None, None) if keeping.persistent => {
                return Err(usage!(
                    "--persistent needs --from or --target to name the cache after; or give --cache NAME"
                ));
            }
            (name, _) => name.clone(),
        };
        let mut state = State::default();
        if let Some(name) = &kept_as {
            state.lock_cache(name, upsert, budget, observer)?;
        }
        let own = upsert.own_fields(source)?;
        if let Some(input) = &input {
            state.open_table(input, upsert, &own, budget)?;
        }
        let cache = state.fields(own, upsert, general)?;
        let cache_names =
            &FieldNames::new(&cache, kept_as.as_ref().map_or("the cache".into(), |name| format!("the cache {name:?}")));
        let target = state.target.as_ref().map(|target| &target.table);
        let columns = Columns::new(upsert, Sides { source, cache, cache_names, target })?;
        if let Some(target) = &mut state.target {
            target.start(columns.roles_in(&target.table)?)?;
        }
        state.stats.cache = if state.saved.is_some() { CacheUse::Reused } else { CacheUse::Built };
        state.stats.probe = if budget.tuning.probe == ProbeMethod::Row { "row" } else { "batch" }.into();
        let provenance = state.saved.as_ref().map_or(provenance, |saved| saved.definition.provenance.clone());
        state.follow_saved_key(&columns, budget)?;
        Ok(Self {
            name: upsert.name.clone().or(keeping.cache.clone()).or(short_name).unwrap_or("upsert".into()),
            options: options.clone(),
            columns,
            rejects: Rejects::open(options.rejects.as_deref(), options.on_bad_row, source, budget)?,
            provenance,
            kept_as,
            digest: Default::default(),
            state: state.into(),
        })
    }

    /// What identifies the things that this step commits to, if there are any.
    pub fn lasting_name(&self) -> Option<String> {
        let of_target = |target: &Table| {
            Provenance { table: target.identity(), ..Provenance::default() }
                .cache_name("target", &self.options.target_table)
        };
        self.kept_as.clone().or_else(|| self.options.target.as_ref().map(of_target))
    }
}

impl State {
    /// Also finds the saved version, if the run is to carry one on.
    fn lock_cache(&mut self, name: &str, upsert: &Upsert, budget: &Budget, observer: &Observer) -> Result<()> {
        let (options, keeping) = (&upsert.options, &upsert.cache);
        let waiting = || observer.notice(&format!("waiting for another process that is writing the cache {name:?}"));
        let writer = self.writer.insert(named(budget, name)?.writer(0, waiting)?);
        let Some(saved) = Saved::of(name, writer.current()?)? else { return Ok(()) };
        let definition = &saved.definition;
        let starts_over = keeping.recache || options.target.is_some();
        if starts_over && definition.is_only_copy() && !keeping.discard_upserts {
            return Err(would_lose_upserts(name));
        }
        let upserts = definition.upserts.clone().unwrap_or_default();
        if !starts_over && (upserts.sequence != options.sequence || definition.filter.is_some()) {
            let sequence = upserts.sequence.map_or("no --sequence".into(), |column| format!("--sequence {column}"));
            let filter = if definition.filter.is_some() { " and a --filter" } else { "" };
            return Err(usage!(
                "the cache {name:?} was made with {sequence}{filter}; give the same options, or another --cache"
            ));
        }
        self.highest = if keeping.recache { 0 } else { upserts.highest };
        self.last_token = upserts.token;
        self.saved = (!starts_over).then_some(saved);
        Ok(())
    }

    fn open_table(&mut self, input: &Input, upsert: &Upsert, own: &[Field], budget: &Budget) -> Result<()> {
        if upsert.options.target.is_some() {
            let names = FieldNames::new(own, "the source");
            let mut key = Vec::new();
            for name in upsert.key_names() {
                let exact = own[names.find(name)?].name.as_str();
                if !key.contains(&exact) {
                    key.push(exact);
                }
            }
            let typed = Typing::new(own, upsert.keys.matching()?.timezone).fields();
            let (target, reader) = Target::open(input, &key, &typed, budget)?;
            self.highest = self.highest.max(target.highest);
            self.target = Some(target);
            self.from = Some(reader);
        } else if self.saved.is_none() {
            self.from = Some(input.open(&upsert.key_names(), budget, open_cache)?.reader);
        }
        Ok(())
    }

    /// The cache's columns: those of its saved version, or else of its table, or else `own`.
    fn fields(&self, own: Vec<Field>, upsert: &Upsert, general: &ReadOptions) -> Result<Vec<Field>> {
        if let Some(saved) = &self.saved {
            let fields = saved.definition.stored_fields();
            if fields.len() != own.len() {
                let [saved_names, own_names] =
                    [&fields, &own].map(|fields| Vec::from_iter(fields.iter().map(|field| &field.name)));
                return Err(usage!(
                    "the cache {:?} has the columns {saved_names:?}, and this run has {own_names:?}",
                    saved.name
                ));
            }
            return Ok(fields);
        }
        let Some(from) = &self.from else { return Ok(own) };
        let own_names = FieldNames::new(&own, "");
        if let Some(extra) =
            from.fields.iter().find(|field| upsert.options.from.is_some() && !own_names.has(&field.name))
        {
            return Err(usage!(
                "{} has a column {:?} that the source lacks; a dynamic cache has the source's columns and the --sequence",
                from.origin.name,
                extra.name
            ));
        }
        let names = FieldNames::new(&from.fields, &from.origin.name);
        let mut typed = from.fields.clone();
        names.declare(&mut typed, &general.types, false)?;
        own.iter().map(|field| Ok(Field { nulls: Vec::new(), ..typed[names.find(&field.name)?].clone() })).collect()
    }

    /// Checks that the saved version has this run's key. If that is only read more exactly now, its rows are loaded anew.
    fn follow_saved_key(&mut self, columns: &Columns, budget: &Budget) -> Result<()> {
        let Some(saved) = &self.saved else { return Ok(()) };
        let (old, new) = (&saved.definition.signature, columns.layout.signature());
        if *old == new {
            for (part, &seen) in columns.layout.parts().zip(&saved.definition.zones) {
                part.operand.zones.add(seen);
            }
        } else if old.is_refined_by(&new) {
            self.from = Some(saved.reader(budget)?);
            self.saved = None;
        } else {
            return Err(usage!(
                "the key of the cache {:?} is {}, and this run's --key, --type, --trim or --ignore-case differs from that",
                saved.name,
                old.key_names().join(", ")
            ));
        }
        Ok(())
    }
}
