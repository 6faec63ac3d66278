//! A dynamic cache while it is being changed.

use lookaside_store::btree::Store;
use lookaside_store::memory::Reservation;
use lookaside_store::probe::Span;

use super::changes::{ChangeLog, RowChange};
use super::sorted::Sorted;
use crate::key::make_successor;
use crate::{Error, Result};

pub struct Working {
    pub store: Store,
    pub effects: Effects,
}

/// What a change touches besides the store.
pub struct Effects {
    /// The highest surrogate key so far.
    pub highest: i64,
    /// For a target.
    pub log: Option<ChangeLog>,
    /// The source's keys, if those that it lacks are to be deleted.
    pub seen: Option<Sorted>,
    /// The keys whose earlier versions are still to get some of the last one's values, with those columns.
    pub overwritten: Option<Sorted>,
    /// How many more keys are live than before the run.
    pub keys_gained: i64,
    /// Whether the store has only the keys that were asked for. A deleted one then stays, with an empty row.
    pub is_partial: bool,
}

impl Effects {
    pub fn record(&mut self, identity: &[u8], change: RowChange) -> Result<()> {
        self.log.as_mut().map_or(Ok(()), |log| log.push(identity, change))
    }
}

impl Working {
    pub fn into_memory(self) -> Reservation {
        let mut memory = self.store.into_memory();
        for sorted in
            self.effects.log.map(|log| log.records).into_iter().chain(self.effects.seen).chain(self.effects.overwritten)
        {
            memory.merge(sorted.into_memory());
        }
        memory
    }
}

/// All the entries of a key: its row, or its versions.
pub fn span_of(key: &[u8]) -> Span {
    let mut high = key.to_vec();
    make_successor(&mut high, 0);
    Span { low: key.to_vec(), high, ..Span::default() }
}

pub struct Entry {
    pub key: Vec<u8>,
    pub row: Vec<u8>,
}

pub fn first_in(store: &mut Store, span: Span) -> Result<Option<Entry>> {
    let mut first = None;
    store.scan::<Error>(span, |key, row, _| {
        first = Some(Entry { key: key.to_vec(), row: row.to_vec() });
        Ok(false)
    })?;
    Ok(first)
}
