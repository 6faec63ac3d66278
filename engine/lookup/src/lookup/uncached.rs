//! Asking the database for each batch's keys. What comes back is put in a small store and probed like any cache.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use lookaside_store::btree::{Build, LoadBatch, Loader, SharedStore, Store};
use lookaside_store::memory::Ledger;

use super::Conditions;
use super::ask::{Asked, Question};
use super::conditions::Role;
use crate::Result;
use crate::cache::{Cache, Layout};
use crate::databases::{DatabaseTable, KeyQuery};
use crate::error::usage;
use crate::flow::Context;
use crate::options::{LookupOptions, Mode};
use crate::strategy::{self, Asking, Chosen};
use crate::types::Kind;

pub struct Uncached {
    database: Arc<DatabaseTable>,
    /// The tests that the database is asked about: equalities, or else one bound.
    pushed: Vec<usize>,
    bound: Option<&'static str>,
    mode: Mode,
    can_ask_all: bool,
    batch_size: usize,
    scans: OnceLock<bool>,
    queries: AtomicU64,
    spent_ns: AtomicU64,
}

/// The distinct keys of a batch that have their nulls in the same columns, each with its values as text.
type Keys<'a> = BTreeMap<Vec<&'a [u8]>, Vec<String>>;

impl Uncached {
    pub fn plan(
        database: Arc<DatabaseTable>,
        conditions: &Conditions,
        layout: &Layout,
        options: &LookupOptions,
    ) -> Result<Self> {
        let can_seek = |&test: &usize| {
            let operand = &conditions.tests[test].lookup;
            database.can_seek(operand) && (!options.nulls_match || operand.field().nulls.is_empty())
        };
        let with_role = |role| (0..conditions.tests.len()).filter(move |&test| conditions.tests[test].role == role);
        let (mut pushed, mut bound): (Vec<_>, _) = (with_role(Role::Equality).filter(can_seek).collect(), None);
        // A declared type is checked in every row, and only a cache reads them all.
        let can_ask_all = pushed.len() == conditions.tests.len() && layout.type_checks.is_empty();
        if pushed.is_empty() && options.mode == Mode::Uncached {
            // Text is ordered by a collation, which need not be the engine's.
            let usable = with_role(Role::Bound)
                .filter(can_seek)
                .find(|&test| conditions.tests[test].lookup.encoding != Kind::Text);
            pushed.push(usable.ok_or_else(|| usage!("--mode uncached: no SQL predicate on {} is sure to fetch every match of these conditions; use --mode cached", database.name))?);
            bound = Some(if conditions.tests[pushed[0]].operator.is_upper_bound() { ">=" } else { "<=" });
        }
        let batch_size = KeyQuery::most_keys(pushed.len(), options.batch_size.map(usize::from));
        Ok(Self {
            database,
            pushed,
            bound,
            mode: options.mode,
            can_ask_all,
            batch_size,
            scans: OnceLock::new(),
            queries: 0.into(),
            spent_ns: 0.into(),
        })
    }

    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }

    /// Whether to ask, by what is known now.
    pub fn choose(&self, is_cached: bool, source_rows: Option<u64>) -> Chosen<bool> {
        strategy::asks_database(&Asking {
            mode: self.mode,
            can_ask_all: self.can_ask_all,
            scans: self.scans.get() == Some(&true),
            is_cached,
            table_rows: self.database.rows,
            source_rows,
            spent_ns: self.spent_ns.load(Relaxed),
        })
    }

    /// The same for a batch. With the first, it finds out whether a query would use an index.
    pub fn should_ask(&self, cache: &Cache, conditions: &Conditions, asked: &Asked, context: &Context) -> Result<bool> {
        let asks = || self.choose(cache.if_open().is_some(), context.source_rows).choice;
        if !asks() {
            return Ok(false);
        }
        if self.scans.get().is_none()
            && let Some((nulls, keys)) = self.keys(conditions, asked).into_iter().next()
            && let Some(key) = keys.values().next()
        {
            let scans = self.database.connection.lock().scans(&self.query(cache, conditions, &nulls), key)?;
            if self.scans.set(scans).is_ok() && scans && self.mode == Mode::Uncached {
                context.note(format!("warning: each uncached query scans {}, for want of an index on the key; create one, or use --mode cached", self.database.name));
            }
        }
        Ok(asks())
    }

    fn query(&self, cache: &Cache, conditions: &Conditions, nulls: &[bool]) -> KeyQuery {
        let columns = |null: bool| {
            self.pushed
                .iter()
                .zip(nulls)
                .filter(|pair| *pair.1 == null)
                .map(|pair| conditions.tests[*pair.0].lookup.column)
                .collect::<Vec<_>>()
        };
        self.database.key_query(&cache.layout().needed(), &columns(false), &columns(true), self.bound)
    }

    fn keys<'a>(&self, conditions: &Conditions, asked: &'a Asked) -> BTreeMap<Vec<bool>, Keys<'a>> {
        let rows = (0..asked.questions.len()).filter(|&row| matches!(asked.questions[row], Question::Probe(_)));
        let keys =
            rows.map(|row| self.pushed.iter().map(|&test| asked.values[test].values.get(row)).collect::<Vec<_>>());
        let keys: Vec<_> = match self.bound {
            Some("<=") => Vec::from_iter(keys.max()),
            Some(_) => Vec::from_iter(keys.min()),
            None => keys.collect(),
        };
        let mut groups = BTreeMap::<_, Keys>::new();
        for key in keys {
            let values = key.iter().zip(&self.pushed).filter(|pair| !pair.0.is_empty());
            if let Some(texts) = values
                .map(|(value, &test)| {
                    self.database.key_text(&conditions.tests[test].lookup, value, self.bound.is_some())
                })
                .collect()
            {
                groups.entry(key.iter().map(|value| value.is_empty()).collect()).or_default().insert(key, texts);
            }
        }
        groups
    }

    /// A store of every row that can match the batch.
    pub fn fetch(
        &self,
        cache: &Cache,
        conditions: &Conditions,
        asked: &Asked,
        context: &Context,
    ) -> Result<SharedStore> {
        // The cache has not been built, so its share of the memory is free.
        let bytes = (cache.share_bytes() / context.budget.threads).max(Store::LEAST_BYTES + (1 << 20));
        let memory = Ledger::new(bytes).reserve(bytes, "uncached rows")?;
        let config = lookaside_store::btree::Config {
            index_pool_bytes: None,
            data_pool_bytes: None,
            ..cache.config(&memory, &context.budget.tuning)?
        };
        let loader = Loader::new(Store::temporary(&context.budget.disk, config, memory)?, Build::Insert, 1);
        let (started, select, mut rows) = (Instant::now(), cache.layout().needed(), LoadBatch::default());
        for (nulls, keys) in self.keys(conditions, asked) {
            let (query, keys) = (self.query(cache, conditions, &nulls), Vec::from_iter(keys));
            for keys in keys.chunks(self.batch_size) {
                self.queries.fetch_add(1, Relaxed);
                let texts: Vec<_> = keys.iter().flat_map(|key| key.1.iter().cloned()).collect();
                self.database.fetch(&query, &select, &texts, &mut |piece| {
                    // Under a loose collation two queries may give one row, which belongs to at most one of them.
                    let batch = piece()?;
                    let values: Vec<_> = self
                        .pushed
                        .iter()
                        .map(|&test| conditions.tests[test].lookup.encode(&batch))
                        .collect::<Result<_>>()?;
                    let is_asked = |&row: &u32| {
                        keys.binary_search_by(|key| {
                            key.0.iter().copied().cmp(values.iter().map(|encoded| encoded.values.get(row as usize)))
                        })
                        .is_ok()
                    };
                    let own: Vec<_> =
                        (0..batch.len() as u32).filter(|row| self.bound.is_some() || is_asked(row)).collect();
                    cache.layout().encode(&batch.take(&own)?, cache.origin(), &mut rows)?;
                    Ok(loader.append(&rows).map(drop)?)
                })?;
            }
        }
        self.spent_ns.fetch_add(started.elapsed().as_nanos() as u64 / context.budget.threads as u64, Relaxed);
        Ok(SharedStore::new(loader.finish(Vec::new())?, 1))
    }
}
