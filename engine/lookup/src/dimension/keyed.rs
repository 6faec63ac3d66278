//! Reading from a target only the rows of the source's keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use lookaside_store::btree::{LoadBatch, Store};

use super::columns::{Columns, places_in};
use super::fill::Filling;
use super::rows::Rows;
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
}

/// A key, and its values as the database reads them.
type Asked<'a> = (&'a [u8], Vec<String>);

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
        let mut keyed = Self { table: table.clone(), origin: reader.origin.clone(), places, key, filling, highest: 0 };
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

    /// Gives the store the rows of those keys among the `active` rows' that it has nothing for. Returns how many
    /// queries that took.
    pub fn fetch(&self, columns: &Columns, store: &mut Store, rows: &Rows, active: &[usize]) -> Result<u64> {
        let mut in_order = active.to_vec();
        in_order.sort_unstable_by_key(|&row| rows.keys.get(row));
        in_order.dedup_by_key(|row| rows.keys.get(*row));
        let mut by_nulls = BTreeMap::<Vec<bool>, Vec<Asked>>::new();
        for row in in_order {
            let key = rows.keys.get(row);
            if first_in(store, span_of(key))?.is_some() {
                continue;
            }
            let parts = || rows.key_parts.iter().map(|part| part.get(row));
            let present = parts().zip(&self.key).filter(|(value, _)| !value.is_empty());
            if let Some(texts) = present.map(|(value, operand)| self.table.key_text(operand, value, false)).collect() {
                by_nulls.entry(parts().map(<[u8]>::is_empty).collect()).or_default().push((key, texts));
            }
        }
        let mut queries = 0;
        for (nulls, keys) in by_nulls {
            let query = self.query(&nulls);
            for keys in keys.chunks(KeyQuery::most_keys(self.key.len(), None)) {
                self.ask(&query, keys, columns, store)?;
                queries += 1;
            }
        }
        columns.check_unique(store, &self.table.name)?;
        Ok(queries)
    }

    /// `keys` are in order.
    fn ask(&self, query: &KeyQuery, keys: &[Asked], columns: &Columns, store: &mut Store) -> Result<()> {
        let texts: Vec<_> = keys.iter().flat_map(|(_, texts)| texts.iter().cloned()).collect();
        let mut fetched = LoadBatch::default();
        self.table.fetch(query, &self.places, &texts, &mut |piece| {
            columns.layout.encode(&self.filling.convert(piece()?)?, &self.origin, &mut fetched)?;
            for (store_key, row) in fetched.keys.iter().zip(fetched.rows.iter()) {
                // Under a loose collation the database also gives rows of other keys.
                let before = keys.partition_point(|(key, _)| *key <= store_key);
                if keys[..before].last().is_some_and(|(key, _)| store_key.starts_with(key)) {
                    store.insert(store_key, row, 0)?;
                }
            }
            Ok(())
        })
    }
}
