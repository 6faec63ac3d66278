//! Caches with names, and what each records about itself.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lookaside_store::btree::Store;
use lookaside_store::commit::{SavedCache, Snapshot};
use lookaside_store::memory::Reservation;
use serde::{Deserialize, Serialize};

use super::layout::{Layout, Signature};
use crate::batch::{Batch, CellsBuilder, row};
use crate::budget::Budget;
use crate::error::{ErrorKind, FailingAs, failed, usage};
use crate::options::Upkeep;
use crate::source::{Reader, pushed};
use crate::types::{Declared, Field, Kind};
use crate::{Error, Result};

/// Which table a cache was made from, and in what state that was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub table: String,
    /// The options with which it was read.
    pub reading: String,
    pub fingerprint: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upserts {
    /// The highest surrogate key ever given, and its column.
    pub highest: i64,
    pub sequence: Option<String>,
    /// Marks the run that committed this version.
    pub token: String,
    /// Whether the rows exist nowhere else.
    pub is_only_copy: bool,
    #[serde(default, skip_serializing_if = "Upkeep::is_none")]
    pub upkeep: Upkeep,
    /// About how much of its pages changes have left unused, if that is known.
    #[serde(default)]
    pub unused_bytes: Option<u64>,
    /// The time of the latest snapshot that has been loaded, encoded as a key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latest_snapshot: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub provenance: Provenance,
    /// Milliseconds since 1970.
    pub built_at: u64,
    /// All the table's columns, and which of them the rows hold.
    pub fields: Vec<Field>,
    pub stored: Vec<usize>,
    pub signature: Signature,
    pub equalities: usize,
    pub filter: Option<String>,
    /// For each part, the sorts of timestamp among its values.
    pub zones: Vec<u8>,
    pub upserts: Option<Upserts>,
    /// The columns outside the conditions that were checked against a declared type, by name.
    #[serde(default)]
    pub checked_types: Vec<(String, Declared)>,
    /// The edition of the rules by which `fields` were told from the table. Under other rules they may differ.
    #[serde(default)]
    pub typing_edition: u32,
}

impl Definition {
    pub const TYPING_EDITION: u32 = 1;

    pub fn new(layout: &Layout, provenance: Provenance, built_at: SystemTime) -> Self {
        Self {
            provenance,
            built_at: built_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            fields: layout.fields.clone(),
            stored: layout.stored.clone(),
            signature: layout.signature(),
            equalities: layout.equalities,
            filter: layout.filter_text(),
            zones: layout.parts().map(|part| part.operand.zones.seen()).collect(),
            upserts: None,
            checked_types: layout.type_checks.declarations().collect(),
            typing_edition: Self::TYPING_EDITION,
        }
    }

    /// The first edition took JSON's numbers for floats, and so rounded keys. The rows still have every digit.
    fn migrate(&mut self) {
        let reading = &self.provenance.reading;
        let is_from_file =
            reading.is_empty() || (reading.contains("\"table\":null") && reading.contains("\"sql\":null"));
        if self.typing_edition > 0 || !is_from_file {
            return;
        }
        for field in &mut self.fields {
            let is_key = self.signature.key.iter().any(|part| part.column == field.name);
            if is_key && field.holds_text() && field.own_kind() == Kind::Float && field.declared.is_none() {
                *field = Field::number(&field.name);
            }
        }
    }

    /// Format 2 has what a program that knows only format 1 would pass over, and so misread.
    pub fn format(&self) -> u64 {
        let mut parts = self.signature.key.iter().chain(&self.signature.checks);
        let has_new_key = parts.any(|part| part.normalize || part.block_end.is_some());
        if has_new_key || self.upserts.as_ref().is_some_and(|upserts| !upserts.upkeep.is_none()) { 2 } else { 1 }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a definition is plain data")
    }

    pub fn age(&self) -> Duration {
        (UNIX_EPOCH + Duration::from_millis(self.built_at)).elapsed().unwrap_or_default()
    }

    pub fn stored_fields(&self) -> Vec<Field> {
        self.stored.iter().map(|&column| self.fields[column].clone()).collect()
    }

    pub fn is_only_copy(&self) -> bool {
        self.upserts.as_ref().is_some_and(|upserts| upserts.is_only_copy)
    }
}

/// The files of a cache, whether or not they exist.
pub fn named(budget: &Budget, name: &str) -> Result<SavedCache> {
    if name.is_empty()
        || name.len() > 200
        || name.starts_with('.')
        || crate::secrets::hidden(name) != name
        || name.contains(|c: char| c == '/' || c == '\\' || c.is_control())
    {
        return Err(usage!(
            "{name:?} cannot name a cache: a name has no slash or password, does not start with a dot, and has 1 to 200 bytes"
        ));
    }
    Ok(SavedCache::new(budget.lasting_disk()?, name))
}

pub fn would_lose_upserts(name: &str) -> Error {
    usage!(
        "the cache {name:?} holds upserted rows that exist nowhere else; read it as cache:{name}, or give --discard-upserts to lose them"
    )
}

/// One version of a saved cache.
#[derive(Clone)]
pub struct Saved {
    pub name: String,
    pub snapshot: Snapshot,
    pub definition: Arc<Definition>,
}

impl Saved {
    pub fn of(name: &str, snapshot: Option<Snapshot>) -> Result<Option<Self>> {
        let Some(snapshot) = snapshot else { return Ok(None) };
        let mut definition: Definition = serde_json::from_slice(&snapshot.definition()?).failing_as(
            ErrorKind::Data,
            "understand the cache",
            name,
        )?;
        if definition.stored.is_empty() || definition.stored.iter().any(|&column| column >= definition.fields.len()) {
            return Err(failed!(DamagedCache, "the definition of the cache {name:?} is damaged"));
        }
        definition.migrate();
        Ok(Some(Self { name: name.into(), snapshot, definition: definition.into() }))
    }

    pub fn open(budget: &Budget, name: &str) -> Result<Option<Self>> {
        Self::of(name, named(budget, name)?.snapshot()?)
    }

    pub fn open_existing(budget: &Budget, name: &str) -> Result<Self> {
        let missing = || {
            failed!(
                Io,
                "there is no cache {name:?} in {}; `lookaside cache list` shows those there are",
                budget.disk.dir().display()
            )
        };
        Self::open(budget, name)?.ok_or_else(missing)
    }

    pub fn store(&self, budget: &Budget, memory: Reservation) -> Result<Store> {
        Ok(self.snapshot.store(crate::strategy::store_config(&budget.tuning, 0, 1)?, memory)?)
    }

    /// The cache as a table, in the order of its key.
    pub fn reader(&self, budget: &Budget) -> Result<Reader> {
        let bytes = named(budget, &self.name)?.file_bytes();
        let memory = budget.ledger.reserve(Store::LEAST_BYTES + (1 << 20) + bytes as usize / 128, "reading a cache")?;
        let (mut store, portion) = (self.store(budget, memory)?, budget.portion);
        let (checks, width) = (self.definition.signature.checks.len(), self.definition.stored.len());
        let cancel = budget.cancel.clone();
        let pieces = move |_: &[usize]| {
            Ok(pushed(cancel, move |emit| {
                let (mut cells, mut first_row) = (CellsBuilder::default(), 1);
                let mut flush = |cells: &mut CellsBuilder| {
                    let rows = cells.spans.len() / width;
                    let batch = Batch::numbered(std::mem::take(cells).finish_columns(width), first_row, rows);
                    first_row += rows as u64;
                    emit(Box::new(|| Ok(batch)))
                };
                store.for_each(|_, row, _| {
                    row::cells(row)
                        .skip(checks)
                        .chain(std::iter::repeat(None))
                        .take(width)
                        .for_each(|cell| cells.push(cell));
                    if cells.memory_bytes() >= portion.bytes { flush(&mut cells) } else { Ok(()) }
                })?;
                flush(&mut cells)
            }))
        };
        let reader = Reader::new(format!("cache:{}", self.name), self.definition.stored_fields(), pieces);
        Ok(Reader { bytes: Some(bytes), rows: Some(self.snapshot.entries()), ..reader })
    }
}

pub fn open_cache(name: &str, budget: &Budget) -> Result<Reader> {
    Saved::open_existing(budget, name)?.reader(budget)
}
