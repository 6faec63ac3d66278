//! Changing a store a row at a time.

use crate::btree::data::RowPages;
use crate::btree::data::RowWriter;
use crate::btree::index::entries::Entry;
use crate::btree::index::inline_key_bytes;
use crate::btree::{Store, data};
use crate::paging::RowId;
use crate::probe::{Found, Probes, Reach};
use crate::{Error, Result};

/// What becomes of a key's row.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Verdict {
    Leave,
    /// It becomes what has been written to the buffer.
    Write,
    /// The store must have no key twice.
    Remove,
}

/// What an entry takes in the index and in its data page, besides its key and its row.
const ENTRY_BYTES: usize = 8;

impl Store {
    /// Adds a row, after any others with its key.
    pub fn insert(&mut self, key: &[u8], row: &[u8], reach: Reach) -> Result<()> {
        self.shape.has_duplicates |= self.seek(key)?.is_some();
        self.insert_at_cursor(key, row, reach)
    }

    fn insert_at_cursor(&mut self, key: &[u8], row: &[u8], reach: Reach) -> Result<()> {
        let pages = self.index.ids() + self.data.ids();
        let mut rows = RowWriter { data: &mut self.data, tail: &mut self.tail };
        let (inline, long_key) = (inline_key_bytes(self.config.page_size.bytes()), Vec::new());
        let long_key =
            if key.len() > inline { [&key[..inline], &rows.append(key)?.to_bytes()].concat() } else { long_key };
        let entry = Entry { key: if long_key.is_empty() { key } else { &long_key }, target: rows.append(row)?, reach };
        self.cursor.insert(&mut self.shape, &mut self.index, entry)?;
        if self.index.ids() + self.data.ids() > pages { self.balance() } else { Ok(()) }
    }

    /// Shows `decide` the key's row, if any. It also gets a buffer for a new one.
    pub fn upsert<E: From<Error>>(
        &mut self,
        key: &[u8],
        decide: impl FnOnce(Option<&[u8]>, &mut Vec<u8>) -> Result<Verdict, E>,
    ) -> Result<(), E> {
        self.upsert_near(key, None, decide)
    }

    /// Upserts each of some exact keys in turn, and tells `decide` which it is. The keys are first looked up together,
    /// at most `window` at a time, which brings their pages in with many reads in flight.
    pub fn upsert_each<E: From<Error>>(
        &mut self,
        keys: &Probes,
        window: usize,
        mut decide: impl FnMut(usize, Option<&[u8]>, &mut Vec<u8>) -> Result<Verdict, E>,
    ) -> Result<(), E> {
        let window = self.useful_window(window);
        let mut found = Found::new(0);
        found.reset(keys.len());
        for first in (0..keys.len()).step_by(window) {
            let own = first..keys.len().min(first.saturating_add(window));
            if window > 1 {
                self.reader().probe(keys, own.clone(), &mut found)?;
            }
            for key in own {
                let (start, len) = found.probes[key];
                let last_seen = (len == 1).then(|| found.ids[start as usize]);
                self.upsert_near(keys.keys.get(key), last_seen, |old, new| decide(key, old, new))?;
            }
        }
        Ok(())
    }

    /// A row that has moved or gone since it was last seen has left its slot empty for good.
    fn upsert_near<E: From<Error>>(
        &mut self,
        key: &[u8],
        last_seen: Option<RowId>,
        decide: impl FnOnce(Option<&[u8]>, &mut Vec<u8>) -> Result<Verdict, E>,
    ) -> Result<(), E> {
        let (mut old, mut new) = std::mem::take(&mut self.rows);
        old.clear();
        new.clear();
        let is_known = last_seen.map_or(Ok(false), |id| data::read_if_there(&mut &mut self.data, id, &mut old))?;
        let found = if is_known { last_seen } else { self.seek(key)? };
        if let Some(id) = found.filter(|_| !is_known) {
            data::read(&mut &mut self.data, id, &mut old)?;
        }
        match (decide(found.map(|_| &old[..]), &mut new)?, found) {
            (Verdict::Leave, _) | (Verdict::Remove, None) => {}
            (Verdict::Remove, Some(id)) => {
                RowWriter { data: &mut self.data, tail: &mut self.tail }.remove(id)?;
                self.cursor.remove(&mut self.shape, &mut self.index, &mut self.data, key)?;
                self.freed_bytes += (old.len() + key.len() + ENTRY_BYTES) as i64;
                self.balance()?;
            }
            (Verdict::Write, None) => self.insert_at_cursor(key, &new, 0)?,
            (Verdict::Write, Some(id)) => {
                let pages = self.data.ids();
                let moved = RowWriter { data: &mut self.data, tail: &mut self.tail }.replace(id, &new)?;
                let is_in_place = moved == id && self.data.ids() == pages;
                self.freed_bytes += old.len() as i64 - if is_in_place { new.len() as i64 } else { 0 };
                if moved != id {
                    if is_known {
                        self.seek(key)?;
                    }
                    self.cursor.redirect(&mut self.shape, &mut self.index, moved)?;
                    self.balance()?;
                }
            }
        }
        self.rows = (old, new);
        Ok(())
    }

    /// About how much of the data pages holds no row. It reads them all.
    pub fn measure_unused_bytes(&mut self) -> Result<u64> {
        let mut used_bytes = 0;
        self.for_each::<Error>(|_, row, _| {
            used_bytes += row.len() + ENTRY_BYTES;
            Ok(())
        })?;
        Ok((self.data_pages() * self.config.page_size.bytes()).saturating_sub(used_bytes) as u64)
    }

    fn seek(&mut self, key: &[u8]) -> Result<Option<RowId>> {
        self.cursor.seek(&self.shape, &mut self.index, &mut self.data, key)
    }
}
