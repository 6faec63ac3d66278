//! Reading from a target only the rows of the source's keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use lookaside_store::btree::{LoadBatch, Store};

use super::columns::{Columns, places_in};
use super::fill::Filling;
use super::rows::{Intent, Rows};
use super::working::{first_in, span_of};
use crate::Result;
use crate::databases::{DatabaseTable, KeyQuery, identifier, name_list};
use crate::key::Operand;
use crate::origin::Origin;
use crate::source::Reader;
use crate::types::Kind;

pub struct Keyed {
    table: Arc<DatabaseTable>,
    origin: Origin,
    /// The table's column for each of the cache's.
    places: Vec<usize>,
    /// The cache's key, on the table's columns.
    key: Vec<Operand>,
    filling: Filling,
    /// The highest surrogate key in the table.
    pub highest: i64,
    pub queries: AtomicU64,
    /// Whether most keys of the last batch were new to the store.
    is_mostly_new: AtomicBool,
}

/// Rows of a batch whose keys have nulls in the same columns, and the other values as the database reads them.
#[derive(Default)]
struct Asked {
    rows: Vec<usize>,
    texts: Vec<String>,
}

/// Takes a key and a row of the store.
type TakeEntry<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

impl Keyed {
    /// `reader` is that of the whole table. Without an answer, says why the table cannot be read in this way.
    pub fn plan(table: &Arc<DatabaseTable>, reader: &Reader, columns: &Columns) -> Result<Result<Self, &'static str>> {
        let places = places_in(table, &columns.layout.fields)?;
        let parts = &columns.layout.key[..columns.layout.equalities];
        let on_table = |operand: &Operand| Operand { column: places[operand.column], ..operand.clone() };
        let key: Vec<_> = parts.iter().map(|part| on_table(&part.operand)).collect();
        let has_markers = |operand: &Operand| columns.nulls_match && !reader.fields[operand.column].nulls.is_empty();
        if key.iter().any(|operand| !table.can_seek(operand) || has_markers(operand)) {
            return Ok(Err("the database does not compare its keys as this upsert does"));
        }
        let filling = Filling::new(columns, reader)?;
        let mut keyed = Self {
            table: table.clone(),
            origin: reader.origin.clone(),
            places,
            key,
            filling,
            highest: 0,
            queries: 0.into(),
            is_mostly_new: true.into(),
        };
        if !keyed.has_index()? {
            return Ok(Err("no index serves the key"));
        }
        if let Some(column) = columns.sequence {
            let field = &table.columns[keyed.places[column]].field;
            let query = format!("SELECT coalesce(max({}), 0) FROM {}", identifier(&field.name), table.from);
            let highest =
                if field.own_kind() == Kind::Int { table.connection.lock().first_cell(&query)? } else { None };
            let Some(highest) = highest.and_then(|text| text.parse().ok()) else {
                return Ok(Err("its surrogate keys are not stored as integers"));
            };
            keyed.highest = highest;
        }
        Ok(Ok(keyed))
    }

    /// A plan depends on the values asked for, so this asks about one of the table's own keys.
    fn has_index(&self) -> Result<bool> {
        let query = self.query(&vec![false; self.key.len()]);
        let present = query.keys.iter().map(|column| identifier(&column.field.name) + " IS NOT NULL");
        let sample = format!(
            "SELECT {} FROM {} WHERE {} LIMIT 1",
            name_list(&query.keys),
            self.table.from,
            Vec::from_iter(present).join(" AND ")
        );
        let mut connection = self.table.connection.lock();
        let values: Vec<_> = connection.answer(&sample, self.key.len())?.into_iter().flatten().collect();
        Ok(!values.is_empty() && !connection.scans(&query, &values)?)
    }

    fn query(&self, nulls: &[bool]) -> KeyQuery {
        let columns = |is_null: bool| {
            let own = self.key.iter().zip(nulls).filter(|(_, null)| **null == is_null);
            Vec::from_iter(own.map(|(operand, _)| operand.column))
        };
        self.table.key_query(&self.places, &columns(false), &columns(true), None)
    }

    /// The rows of all a batch's keys, which can be read before its turn, since the target does not change until the
    /// end. `None` if they take over `most_bytes`, or if the store is likely to have them.
    pub fn fetch_ahead(&self, columns: &Columns, rows: &Rows, most_bytes: usize) -> Result<Option<LoadBatch>> {
        if !self.is_mostly_new.load(Relaxed) {
            return Ok(None);
        }
        let mut ahead = Some(LoadBatch::default());
        self.ask(columns, rows, &one_for_each_key(rows), &mut |store_key, row| {
            ahead.take_if(|all| all.keys.byte_len() + all.rows.byte_len() + row.len() > most_bytes);
            if let Some(all) = &mut ahead {
                all.keys.push(store_key);
                all.rows.push(row);
            }
            Ok(())
        })?;
        Ok(ahead)
    }

    /// Gives the store the rows of those keys of a batch that it has nothing for.
    pub fn fetch(&self, columns: &Columns, store: &mut Store, rows: &Rows, ahead: Option<&LoadBatch>) -> Result<()> {
        let (all, mut missing) = (one_for_each_key(rows), Vec::new());
        for &row in &all {
            if first_in(store, span_of(rows.keys.get(row)))?.is_none() {
                missing.push(row);
            }
        }
        self.is_mostly_new.store(2 * missing.len() >= all.len(), Relaxed);
        let mut insert = |store_key: &[u8], row: &[u8]| Ok(store.insert(store_key, row, 0)?);
        match ahead {
            Some(ahead) => {
                let mut entries =
                    ahead.keys.iter().zip(ahead.rows.iter()).filter(|entry| is_among(entry.0, rows, &missing));
                entries.try_for_each(|(store_key, row)| insert(store_key, row))?;
            }
            None => self.ask(columns, rows, &missing, &mut insert)?,
        }
        columns.check_unique(store, &self.table.name)
    }

    /// Asks for the keys of `wanted`, which are in the order of those.
    fn ask(&self, columns: &Columns, rows: &Rows, wanted: &[usize], take: TakeEntry) -> Result<()> {
        let mut by_nulls = BTreeMap::<Vec<bool>, Asked>::new();
        for &row in wanted {
            let parts = || rows.key_parts.iter().map(|part| part.get(row));
            let present = parts().zip(&self.key).filter(|(value, _)| !value.is_empty());
            let texts = present.map(|(value, operand)| self.table.key_text(operand, value, false));
            if let Some(texts) = texts.collect::<Option<Vec<_>>>() {
                let asked = by_nulls.entry(parts().map(<[u8]>::is_empty).collect()).or_default();
                asked.rows.push(row);
                asked.texts.extend(texts);
            }
        }
        let (most_keys, mut fetched) = (KeyQuery::most_keys(self.key.len(), None), LoadBatch::default());
        for (nulls, asked) in by_nulls {
            let query = self.query(&nulls);
            for (chunk, own) in asked.rows.chunks(most_keys).enumerate() {
                let texts = &asked.texts[chunk * most_keys * query.keys.len()..][..own.len() * query.keys.len()];
                self.queries.fetch_add(1, Relaxed);
                self.table.fetch(&query, &self.places, texts, &mut |piece| {
                    columns.layout.encode(&self.filling.convert(piece()?)?, &self.origin, &mut fetched)?;
                    // Under a loose collation the database also gives rows of other keys.
                    let mut entries =
                        fetched.keys.iter().zip(fetched.rows.iter()).filter(|entry| is_among(entry.0, rows, own));
                    entries.try_for_each(|(store_key, row)| take(store_key, row))
                })?;
            }
        }
        Ok(())
    }
}

/// A row for each distinct key among those that are to be applied, in the order of the keys.
fn one_for_each_key(rows: &Rows) -> Vec<usize> {
    let mut chosen: Vec<_> = (0..rows.intents.len()).filter(|&row| rows.intents[row] != Intent::Nothing).collect();
    chosen.sort_unstable_by_key(|&row| rows.keys.get(row));
    chosen.dedup_by_key(|row| rows.keys.get(*row));
    chosen
}

/// Whether an entry has the key of one of `chosen`, which are in the order of their keys.
fn is_among(store_key: &[u8], rows: &Rows, chosen: &[usize]) -> bool {
    let before = chosen.partition_point(|&row| rows.keys.get(row) <= store_key);
    chosen[..before].last().is_some_and(|&row| store_key.starts_with(rows.keys.get(row)))
}
