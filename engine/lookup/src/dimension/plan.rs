//! Settling what a dynamic cache starts from: a saved version, a target, a table, or nothing.

use std::collections::{BTreeMap, BTreeSet};

use lookaside_store::commit::Writer;

use super::columns::Sides;
use super::keyed::Keyed;
use super::shape::Shape;
use super::{Columns, Notes, State, Target, UpsertStep};
use crate::budget::Budget;
use crate::cache::{Provenance, Saved, named, open_cache, would_lose_upserts};
use crate::databases::Transactions;
use crate::error::usage;
use crate::flow::Rejects;
use crate::input::Input;
use crate::options::steps::Upsert;
use crate::options::{Names, OnAbsent, ProbeMethod, ReadOptions};
use crate::origin::Role;
use crate::stats::CacheUse;
use crate::strategy::{self, TargetUse};
use crate::types::{Field, FieldNames};
use crate::{Observer, Result};

/// What an upsert is told of its job.
pub struct Surroundings<'a> {
    /// The reading options for every input.
    pub general: &'a ReadOptions,
    pub source_rows: Option<u64>,
    pub transactions: &'a mut Transactions,
    pub budget: &'a Budget,
    pub locks: &'a mut CacheLocks,
}

/// The right to write each of a job's dynamic caches, by name.
#[derive(Default)]
pub struct CacheLocks(BTreeMap<String, Writer>);

impl CacheLocks {
    /// They are taken in the order of their names and before any target's, so that no two jobs wait for each other.
    pub fn take<'a>(
        upserts: impl Iterator<Item = (&'a Upsert, ReadOptions)>,
        budget: &Budget,
        observer: &Observer,
    ) -> Result<Self> {
        let names = upserts.filter_map(|(upsert, general)| upsert.kept_as(&general).transpose());
        let mut locks = Self::default();
        for name in names.collect::<Result<BTreeSet<_>>>()? {
            let waiting =
                || observer.notice(&format!("waiting for another process that is writing the cache {name:?}"));
            let writer = named(budget, &name)?.writer(0, waiting)?;
            locks.0.insert(name, writer);
        }
        Ok(locks)
    }
}

impl Upsert {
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

    /// The cache's name, if it is kept.
    fn kept_as(&self, general: &ReadOptions) -> Result<Option<String>> {
        if self.cache.cache.is_some() || !self.cache.persistent {
            return Ok(self.cache.cache.clone());
        }
        let unnamed = || usage!("--persistent needs --from or --target to name the cache after; or give --cache NAME");
        let input = self.input(general).ok_or_else(unnamed)?;
        let key: Vec<_> = Names::all(&self.options.key).collect();
        Ok(Some(Provenance::without_fingerprint(&input).cache_name(&short_name(&input), &key)))
    }
}

fn short_name(input: &Input) -> String {
    input.db_table.clone().unwrap_or_else(|| input.table.short_name())
}

impl UpsertStep {
    /// Takes the target's lock, and changes nothing yet.
    pub fn plan(upsert: &Upsert, source: &[Field], surroundings: Surroundings) -> Result<Self> {
        let Surroundings { general, source_rows, transactions, budget, locks } = surroundings;
        let options = &upsert.options;
        let shape = Shape::new(upsert, source)?;
        let input = upsert.input(general);
        let kept_as = upsert.kept_as(general)?;
        let mut state = State::default();
        if let Some(name) = &kept_as {
            let saved = if transactions.is_trial {
                Saved::open(budget, name)?
            } else {
                let shared =
                    || usage!("the dynamic cache {name:?} cannot be shared with another lookup of the same job");
                Saved::of(name, state.writer.insert(locks.0.remove(name).ok_or_else(shared)?).current()?)?
            };
            saved.map_or(Ok(()), |saved| state.follow_saved(saved, upsert))?;
        }
        if let Some(input) = &input {
            state.open_table(input, upsert, &shape, transactions, budget)?;
        }
        let cache = state.fields(&shape.fields, upsert, general)?;
        let cache_names =
            &FieldNames::new(&cache, kept_as.as_ref().map_or("the cache".into(), |name| format!("the cache {name:?}")));
        let target = state.target.as_ref().map(|target| &target.table);
        let columns = Columns::new(upsert, Sides { source, shape, cache, cache_names, target })?;
        if let (Some(target), Some(column), false) = (&mut state.target, columns.sequence, transactions.is_trial) {
            target.find_sequence(&columns.layout.fields[column].name)?;
        }
        state.stats.cache = if state.saved.is_some() { CacheUse::Reused } else { CacheUse::Built };
        state.stats.probe = if budget.tuning.probe == ProbeMethod::Row { "row" } else { "batch" }.into();
        state.choose_reading(&columns, kept_as.is_some(), upsert, source_rows)?;
        let provenance = match (&state.saved, &input) {
            (Some(saved), _) => saved.definition.provenance.clone(),
            (None, input) => input.as_ref().map(Provenance::without_fingerprint).unwrap_or_default(),
        };
        state.follow_saved_key(&columns, budget)?;
        let lasting_name = state.target.as_ref().map(Target::lasting_name).transpose()?.or(kept_as);
        let name = upsert.name.clone().or(upsert.cache.cache.clone()).or(input.as_ref().map(short_name));
        Ok(Self {
            name: name.unwrap_or("upsert".into()),
            options: options.clone(),
            columns,
            when: None,
            rejects: Rejects::open(options.rejects.as_deref(), options.on_bad_row, source, budget)?,
            notes: lasting_name.map(|name| Notes::new(name, budget)).transpose()?,
            source_names: source.iter().map(|field| field.name.clone()).collect(),
            provenance,
            keyed: state.keyed.as_ref().map(std::sync::Arc::downgrade),
            state: state.into(),
        })
    }

    /// What the cache would start from, and why.
    pub fn forecast(&self) -> String {
        let state = self.state.lock();
        match (&state.saved, &state.from, state.stats.strategy.first()) {
            (Some(saved), ..) => format!("the saved cache {:?} is carried on", saved.name),
            (_, Some(from), Some(decision)) => {
                let how = if state.keyed.is_some() { "asked for the source's keys" } else { "read whole" };
                format!("{} is {how}, since {}", from.origin.name, decision.reason)
            }
            (_, Some(from), None) => format!("the cache is filled from {}", from.origin.name),
            (_, None, _) => "the cache starts empty".into(),
        }
    }
}

impl State {
    /// Keeps the saved version, if the run is to carry it on.
    fn follow_saved(&mut self, saved: Saved, upsert: &Upsert) -> Result<()> {
        let (options, keeping) = (&upsert.options, &upsert.cache);
        let Saved { name, definition, .. } = &saved;
        let starts_over = keeping.recache || options.target.is_some();
        if starts_over && definition.is_only_copy() && !keeping.discard_upserts {
            return Err(would_lose_upserts(name));
        }
        let upserts = definition.upserts.clone().unwrap_or_default();
        let made_with = if upserts.sequence != options.sequence || definition.filter.is_some() {
            let sequence = upserts.sequence.map_or("no --sequence".into(), |column| format!("--sequence {column}"));
            Some(sequence + if definition.filter.is_some() { " and a --filter" } else { "" })
        } else {
            (upserts.upkeep != options.dimension.upkeep()).then(|| upserts.upkeep.described())
        };
        if let Some(made_with) = made_with.filter(|_| !starts_over) {
            return Err(usage!(
                "the cache {name:?} was made with {made_with}; give the same options, or another --cache"
            ));
        }
        self.recorded_highest = if keeping.recache { 0 } else { upserts.highest };
        self.last_token = upserts.token;
        self.snapshot_time.latest_before = if starts_over { Vec::new() } else { upserts.latest_snapshot };
        self.saved = (!starts_over).then_some(saved);
        Ok(())
    }

    fn open_table(
        &mut self,
        input: &Input,
        upsert: &Upsert,
        shape: &Shape,
        transactions: &mut Transactions,
        budget: &Budget,
    ) -> Result<()> {
        if upsert.options.target.is_some() {
            let target = Target::open(input, upsert, shape, transactions, budget)?;
            self.recorded_highest = self.recorded_highest.max(target.highest);
            self.snapshot_time.latest_before = target.latest_snapshot()?;
            self.from = Some(target.reader()?);
            self.target = Some(target);
        } else if self.saved.is_none() {
            self.from = Some(input.open(&shape.key_names(), budget, open_cache)?.reader);
        }
        Ok(())
    }

    /// The cache's columns: those of its saved version, or else of its table, or else `own`. Only under `--columns` may
    /// it have more than `own`.
    fn fields(&self, own: &[Field], upsert: &Upsert, general: &ReadOptions) -> Result<Vec<Field>> {
        let may_have_more = !upsert.options.columns.is_empty();
        if let Some(saved) = &self.saved {
            let fields = saved.definition.stored_fields();
            if fields.len() < own.len() || (fields.len() > own.len() && !may_have_more) {
                let [saved_names, own_names] =
                    [&fields[..], own].map(|fields| Vec::from_iter(fields.iter().map(|field| &field.name)));
                return Err(usage!(
                    "the cache {:?} has the columns {saved_names:?}, and this run has {own_names:?}; --columns chooses them",
                    saved.name
                ));
            }
            return Ok(fields);
        }
        let Some(from) = &self.from else { return Ok(own.to_vec()) };
        let own_names = FieldNames::new(own, "");
        let more: Vec<_> =
            from.fields.iter().filter(|field| self.target.is_none() && !own_names.has(&field.name)).collect();
        if let Some(extra) = more.first().filter(|_| !may_have_more) {
            return Err(usage!(
                "{} has a column {:?} that the source lacks; a dynamic cache has the source's columns and the --sequence, \
                 unless --columns is given",
                from.origin.name,
                extra.name
            ));
        }
        let names = FieldNames::new(&from.fields, &from.origin.name);
        let mut typed = from.fields.clone();
        names.declare(&mut typed, &general.types, false)?;
        let as_in_table = |field: &Field| Ok(Field { nulls: Vec::new(), ..typed[names.find(&field.name)?].clone() });
        own.iter().chain(more).map(as_in_table).collect()
    }

    /// Settles whether a target is read whole, or asked for the source's keys.
    fn choose_reading(
        &mut self,
        columns: &Columns,
        is_saved: bool,
        upsert: &Upsert,
        source_rows: Option<u64>,
    ) -> Result<()> {
        let Some((target, reader)) = self.target.as_ref().zip(self.from.as_ref()) else { return Ok(()) };
        let mut chosen = strategy::asks_target(&TargetUse {
            is_saved,
            deletes_absent: upsert.options.dimension.on_absent == OnAbsent::Delete,
            table_rows: target.table.rows,
            source_rows,
        });
        if chosen.choice {
            match Keyed::plan(&target.table, reader, columns)? {
                Ok(keyed) => self.keyed = Some(keyed.into()),
                Err(obstacle) => chosen.reason = obstacle.into(),
            }
        }
        if self.keyed.is_some() {
            self.stats.cache = CacheUse::Uncached;
        }
        self.stats.strategy.push(chosen.reported("mode", if self.keyed.is_some() { "uncached" } else { "cached" }));
        Ok(())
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
