//! An index cache and a data cache that share a budget.

use crate::btree::data;
use crate::btree::index::insert::Cursor;
use crate::btree::index::search::complete_key;
use crate::btree::index::{Shape, node};
use crate::btree::reader::Reader;
use crate::io::{Disk, DiskFile};
use crate::memory::{BLOCK_BYTES, Reservation};
use crate::paging::pager::{PageFile, Pager};
use crate::paging::pool::Pool;
use crate::paging::{Eviction, PageId, PageSize, RowId};
use crate::probe::{Found, Probes, Reach, Scan, Span, StoreStats};
use crate::{Error, Result};
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub page_size: PageSize,
    pub eviction: Eviction,
    /// Fixed sizes for the pools. Otherwise the index is served first.
    pub index_pool_bytes: Option<usize>,
    pub data_pool_bytes: Option<usize>,
    /// Whether entries keep their [`Reach`].
    pub has_reach: bool,
}

impl Default for Config {
    fn default() -> Self {
        let (page_size, eviction) = (PageSize::MIN, Eviction::default());
        Self { page_size, eviction, index_pool_bytes: None, data_pool_bytes: None, has_reach: false }
    }
}

pub struct Store {
    pub(crate) disk: Disk,
    pub(crate) config: Config,
    pub(crate) shape: Shape,
    pub(crate) index: Pager,
    pub(crate) data: Pager,
    /// The data page that inserted rows go to.
    pub(crate) tail: Option<PageId>,
    /// A saved cache's description of itself.
    pub(crate) definition: Option<RowId>,
    memory: Reservation,
    /// The part of `memory` that a sorter or a sweep holds for now.
    lent_bytes: usize,
    /// The part of it that threads have for reads of their own.
    readers_bytes: usize,
    pub(crate) cursor: Cursor,
    /// The old and the new row of an upsert.
    pub(crate) rows: (Vec<u8>, Vec<u8>),
    /// About how much more of its pages lies unused than when it was opened.
    pub(crate) freed_bytes: i64,
}

impl Store {
    /// What a store needs besides its pools and page tables.
    pub const OVERHEAD_BYTES: usize = 2 * PageFile::MEMORY_BYTES;
    /// The least budget with which a store works.
    pub const LEAST_BYTES: usize = Self::OVERHEAD_BYTES + 8 * BLOCK_BYTES;

    /// An empty store whose files have no name, and are made only if it outgrows `memory`.
    pub fn temporary(disk: &Disk, config: Config, memory: Reservation) -> Result<Self> {
        Self::over(disk, [None, None], config, memory)
    }

    pub(crate) fn over(
        disk: &Disk,
        files: [Option<Arc<DiskFile>>; 2],
        config: Config,
        memory: Reservation,
    ) -> Result<Self> {
        let [index, data] = files.map(|file| PageFile::new(disk, file, config.page_size));
        let index = Pager::empty(index, config.page_size, config.eviction, node::is_valid);
        let mut data = Pager::empty(data, config.page_size, config.eviction, data::page::is_valid);
        data.trace(disk.page_listener());
        let shape = Shape { has_reach: config.has_reach, ..Shape::default() };
        let (disk, cursor, rows) = (disk.clone(), Cursor::default(), Default::default());
        let (tail, definition) = (None, None);
        let mut store = Self {
            disk,
            config,
            shape,
            index,
            data,
            tail,
            definition,
            memory,
            lent_bytes: 0,
            readers_bytes: 0,
            cursor,
            rows,
            freed_bytes: 0,
        };
        store.balance()?;
        Ok(store)
    }

    fn frame_bytes(&self) -> usize {
        self.config.page_size.bytes() + Pool::FRAME_OVERHEAD_BYTES
    }

    fn table_bytes(&self) -> usize {
        (self.index.ids() + self.data.ids()) * Pager::PAGE_OVERHEAD_BYTES
    }

    /// Divides the budget between the pools. The index gets a little more than it has, to grow into.
    pub(crate) fn balance(&mut self) -> Result<()> {
        let (page_bytes, per_block) = (self.config.page_size.bytes(), self.config.page_size.per_block());
        let fixed =
            [self.config.index_pool_bytes, self.config.data_pool_bytes].map(|b| b.map(|b| (b / page_bytes).max(1)));
        let least_frames: usize = fixed.iter().map(|frames| frames.unwrap_or(per_block)).sum();
        let overhead = Self::OVERHEAD_BYTES + self.table_bytes();
        let needed = overhead + least_frames * self.frame_bytes();
        if needed > self.memory.bytes() {
            return Err(Error::Memory { what: "the pools and their page tables", needed, left: self.memory.bytes() });
        }
        let frames =
            self.memory.bytes().saturating_sub(overhead + self.lent_bytes + self.readers_bytes) / self.frame_bytes();
        let whole_blocks = |frames: usize| (frames / per_block).max(1) * per_block;
        let for_index = frames.saturating_sub(fixed[1].unwrap_or(per_block.max(frames / 16)));
        let index = fixed[0].unwrap_or(whole_blocks(for_index.min(self.index.live_pages() + 3 * per_block)));
        let index = index.min(frames.max(per_block));
        let for_data = whole_blocks(frames.saturating_sub(index));
        let data = fixed[1].map_or(for_data, |data| if self.lent_bytes > 0 { data.min(for_data) } else { data });

        self.data.set_capacity(data)?;
        self.index.set_capacity(index).map(drop)
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn into_memory(self) -> Reservation {
        self.memory
    }

    /// Takes part of the budget away for good.
    pub(crate) fn give_up(&mut self, bytes: usize) -> Result<Reservation> {
        let part = self.memory.split(bytes);
        self.balance().map(|()| part)
    }

    /// Whether the pools have room for every page.
    pub fn fits(&self) -> bool {
        [&self.index, &self.data].iter().all(|pager| pager.live_pages() <= pager.capacity())
    }

    pub(crate) fn set_aside_for_readers(&mut self, bytes: usize) -> Result<()> {
        self.index.drop_buffers();
        self.data.drop_buffers();
        self.readers_bytes = bytes;
        self.balance()
    }

    /// Makes the files safe for other threads to read, and returns whether every changed page is in them.
    /// Pools that have room for every page never write one, so they may keep theirs.
    pub(crate) fn settle_for_readers(&mut self) -> Result<bool> {
        let may_evict = !self.fits();
        for pager in [&mut self.index, &mut self.data] {
            if may_evict { pager.flush() } else { pager.finish_writes() }?;
        }
        Ok(may_evict)
    }

    /// How many keys to look up together before each is changed, where `window` are allowed. In memory, the rows of a
    /// short window are still in the processor's cache when their turn comes.
    pub fn useful_window(&self, window: usize) -> usize {
        if self.data.is_resident() { window.min(256) } else { window }
    }

    pub fn data_pages(&self) -> usize {
        self.data.live_pages()
    }

    /// About how many bytes the changes since it was opened have left unused. Rows that grow may make it negative.
    pub fn freed_bytes(&self) -> i64 {
        self.freed_bytes
    }

    pub fn has_duplicates(&self) -> bool {
        self.shape.has_duplicates
    }

    /// Keeps the pools out of `bytes` of the budget, until called again.
    pub(crate) fn lend(&mut self, bytes: usize) -> Result<()> {
        self.lent_bytes = bytes;
        self.balance()
    }

    /// What could be lent while leaving the pools a block each.
    pub(crate) fn lendable_bytes(&self) -> usize {
        Self::lendable_when_empty(self.memory.bytes()).saturating_sub(self.table_bytes() + self.readers_bytes)
    }

    pub(crate) fn lendable_when_empty(memory_bytes: usize) -> usize {
        memory_bytes.saturating_sub(Self::OVERHEAD_BYTES + 4 * BLOCK_BYTES)
    }

    /// How many pages the two pools of a store hold together, when it has so many.
    pub fn pool_pages(memory_bytes: usize, page_size: PageSize, pages: usize) -> usize {
        let overhead = Self::OVERHEAD_BYTES + pages * Pager::PAGE_OVERHEAD_BYTES;
        memory_bytes.saturating_sub(overhead) / (page_size.bytes() + Pool::FRAME_OVERHEAD_BYTES)
    }

    /// What is left of the budget with every page in memory. Pools of fixed sizes are all that the store may use.
    pub(crate) fn spare_bytes(&self) -> usize {
        let is_fixed = self.config.index_pool_bytes.or(self.config.data_pool_bytes).is_some();
        let used = self.lent_bytes + (self.index.live_pages() + self.data.live_pages()) * self.frame_bytes();
        if is_fixed { 0 } else { self.lendable_bytes().saturating_sub(used) }
    }

    pub(crate) fn reader(&mut self) -> Reader<'_, &mut Pager> {
        Reader { shape: &self.shape, index: &mut self.index, data: &mut self.data }
    }

    /// Answers a batch, with many reads in flight.
    pub fn probe(&mut self, probes: &Probes, found: &mut Found) -> Result<()> {
        self.reader().probe_all(probes, usize::MAX, found)
    }

    /// Shows every key, row and reach to `visit`, in order.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&[u8], &[u8], Reach) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan(Span::default(), |key, row, reach| visit(key, row, reach).map(|()| true))
    }

    /// The same for the entries of a span, until `visit` returns false.
    pub fn scan<E: From<Error>>(
        &mut self,
        span: Span,
        mut visit: impl FnMut(&[u8], &[u8], Reach) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(true);
        let (mut key, mut row) = std::mem::take(&mut self.rows);
        let Reader { shape, mut index, mut data } = self.reader();
        Scan::new(span).advance(shape, &mut index, &mut data, |node, entry, data| {
            key.clear();
            row.clear();
            node.write_key(entry, &mut key);
            complete_key(&mut key, 0, node.page.len(), data)?;
            data::read(data, node.target(entry), &mut row)?;
            outcome = visit(&key, &row, node.reach(entry));
            Ok(matches!(outcome, Ok(true)))
        })?;
        self.rows = (key, row);
        outcome.map(drop)
    }

    /// Reads every page that is not in memory, in order, on as many of `threads` as there is memory for.
    pub fn read_all(&mut self, threads: usize) -> Result<()> {
        let threads = threads.min(self.spare_bytes() / PageFile::READ_MEMORY_BYTES).max(1);
        self.index.read_all(threads)?;
        self.data.read_all(threads)
    }

    /// Reads and checks every live page, and that the tree holds all its entries in order.
    pub fn verify(&mut self) -> Result<()> {
        self.read_all(1)?;
        let (mut previous, mut entries, mut in_order) = (Vec::new(), 0, true);
        self.for_each::<Error>(|key, _, _| {
            in_order &= previous.as_slice() <= key;
            key.clone_into(&mut previous);
            entries += 1;
            Ok(())
        })?;
        let is_whole = in_order && entries == self.shape.entries;
        if is_whole { Ok(()) } else { Err(self.index.damaged("its entries are out of order, or some are missing")) }
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        self.index.clear()?;
        self.data.clear()?;
        (self.shape, self.tail) = (Shape { has_reach: self.shape.has_reach, ..Shape::default() }, None);
        self.balance()
    }

    pub fn stats(&self) -> StoreStats {
        let (index, Shape { entries, splits, height, used_bytes, .. }) = (self.index.stats(), self.shape);
        let (fill, page_size) = (used_bytes as f64 / index.bytes.max(1) as f64, self.config.page_size.bytes());
        StoreStats { index, data: self.data.stats(), entries, splits, fill, height, page_size }
    }
}
