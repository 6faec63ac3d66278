//! Where each logical page lies, and what its checksum is.
//!
//! The table is a tree of pages of entries, whose root entry is in the meta page. Every page is checked against
//! its parent's entry, so a damaged, stale or misplaced page is caught, and so is another version's file.

use std::sync::Arc;

use crate::Result;
use crate::bytes::get_u32;
use crate::paging::space::Place;
use crate::paging::{PageId, PageSize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub place: Place,
    pub checksum: u32,
}

const ENTRY_BYTES: usize = 8;

/// What a meta page records about one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableRoot {
    pub entry: Entry,
    /// Logical ids given out, and how many of them hold a page.
    pub ids: u32,
    pub live_pages: u32,
    /// One past the last place in use.
    pub end: Place,
}

/// Reads and checks the table's own pages.
pub trait TableReader {
    fn read(&mut self, entry: Entry) -> Result<Vec<u8>>;
}

pub trait TableFile: TableReader {
    fn write(&mut self, page: &[u8]) -> Result<Entry>;
}

/// A page of the table that must be read before it can say where another lies.
#[derive(Clone, Copy)]
pub struct Unread {
    chunk: usize,
    pub stored: Entry,
}

/// One page of the lowest level, read when first needed.
#[derive(Clone, Default)]
struct Chunk {
    /// Nowhere, once the chunk has changed.
    stored: Entry,
    entries: Option<Arc<[Entry]>>,
}

#[derive(Clone)]
pub struct PageTable {
    fanout: usize,
    chunks: Vec<Chunk>,
    /// Where the levels above the chunks were read from.
    directory: Vec<Place>,
}

fn decode(page: &[u8]) -> impl Iterator<Item = Entry> {
    page.as_chunks::<ENTRY_BYTES>()
        .0
        .iter()
        .map(|entry| Entry { place: get_u32(entry, 0), checksum: get_u32(entry, 4) })
}

impl PageTable {
    pub fn new(page_size: PageSize) -> Self {
        Self { fanout: page_size.bytes() / ENTRY_BYTES, chunks: Vec::new(), directory: Vec::new() }
    }

    pub fn open(page_size: PageSize, root: TableRoot, file: &mut impl TableReader) -> Result<Self> {
        let mut table = Self::new(page_size);
        let chunks = (root.ids as usize).div_ceil(table.fanout);
        let widths = std::iter::successors(Some(chunks), |width| Some(width.div_ceil(table.fanout)));
        let widths: Vec<_> = widths.take_while(|&width| width > 1).collect();
        let mut level = vec![root.entry; chunks.min(1)];
        for &width in widths.iter().rev() {
            for parent in std::mem::take(&mut level) {
                table.directory.push(parent.place);
                level.extend(decode(&file.read(parent)?));
            }
            level.truncate(width);
        }
        table.chunks = level.into_iter().map(|stored| Chunk { stored, entries: None }).collect();
        Ok(table)
    }

    fn chunk(&mut self, index: usize, file: &mut impl TableReader) -> Result<&mut Arc<[Entry]>> {
        if self.chunks.len() <= index {
            self.chunks.resize_with(index + 1, Chunk::default);
        }
        let chunk = &mut self.chunks[index];
        let entries = match chunk.entries.take() {
            Some(entries) => entries,
            None if chunk.stored.place == 0 => vec![Entry::default(); self.fanout].into(),
            None => decode(&file.read(chunk.stored)?).collect(),
        };
        Ok(chunk.entries.insert(entries))
    }

    pub fn get(&mut self, page: PageId, file: &mut impl TableReader) -> Result<Entry> {
        let (chunk, slot) = (page.index() / self.fanout, page.index() % self.fanout);
        if chunk < self.chunks.len() { Ok(self.chunk(chunk, file)?[slot]) } else { Ok(Entry::default()) }
    }

    /// As [`Self::get`], but it leaves any reading to the caller, who then gives the page to [`Self::take_read`].
    pub fn get_if_read(&self, page: PageId) -> std::result::Result<Entry, Unread> {
        let (chunk, slot) = (page.index() / self.fanout, page.index() % self.fanout);
        match self.chunks.get(chunk) {
            Some(Chunk { entries: Some(entries), .. }) => Ok(entries[slot]),
            Some(&Chunk { stored, .. }) if stored.place != 0 => Err(Unread { chunk, stored }),
            _ => Ok(Entry::default()),
        }
    }

    pub fn take_read(&mut self, unread: Unread, page: &[u8]) {
        self.chunks[unread.chunk].entries.get_or_insert_with(|| decode(page).collect());
    }

    /// Returns the entry that was there.
    pub fn set(&mut self, page: PageId, entry: Entry, file: &mut impl TableReader) -> Result<Entry> {
        let (chunk, slot) = (page.index() / self.fanout, page.index() % self.fanout);
        let old = std::mem::replace(&mut Arc::make_mut(self.chunk(chunk, file)?)[slot], entry);
        self.chunks[chunk].stored = Entry::default();
        Ok(old)
    }

    /// Calls `visit` with every place that the table names or occupies.
    pub fn places(&mut self, file: &mut impl TableReader, mut visit: impl FnMut(Place)) -> Result<()> {
        self.directory.iter().for_each(|&place| visit(place));
        for index in 0..self.chunks.len() {
            let was_loaded = self.chunks[index].entries.is_some();
            let stored = self.chunks[index].stored;
            self.chunk(index, file)?.iter().chain([&stored]).filter(|e| e.place != 0).for_each(|e| visit(e.place));
            self.chunks[index].entries.take_if(|_| !was_loaded);
        }
        Ok(())
    }

    /// Writes the changed chunks and the levels above them, and returns the root entry.
    pub fn write(&mut self, ids: u32, file: &mut impl TableFile) -> Result<Entry> {
        let page_bytes = self.fanout * ENTRY_BYTES;
        let encode = |entries: &[Entry]| {
            let words = entries.iter().flat_map(|entry| [entry.place, entry.checksum]);
            let mut page: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
            page.resize(page_bytes, 0);
            page
        };
        self.chunks.resize_with((ids as usize).div_ceil(self.fanout), Chunk::default);
        for chunk in self.chunks.iter_mut().filter(|chunk| chunk.stored.place == 0) {
            chunk.stored = file.write(&encode(chunk.entries.as_deref().unwrap_or_default()))?;
        }
        let mut level: Vec<_> = self.chunks.iter().map(|chunk| chunk.stored).collect();
        self.directory.clear();
        while level.len() > 1 {
            level = level.chunks(self.fanout).map(|entries| file.write(&encode(entries))).collect::<Result<_>>()?;
            self.directory.extend(level.iter().map(|entry| entry.place));
        }
        Ok(level.pop().unwrap_or_default())
    }
}
