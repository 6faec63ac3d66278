//! Filling pages from rows that come in key order.

use crate::btree::data::RowPages;
use parking_lot::{Mutex, MutexGuard};

use crate::Result;
use crate::btree::Store;
use crate::btree::data::Overflow;
use crate::btree::index::entries::{Entries, Entry, NodePlan};
use crate::btree::index::{inline_key_bytes, separator};
use crate::bytes::field;
use crate::memory::Buffer;
use crate::paging::pager::Pager;
use crate::paging::{PageId, PageSize, RowId};
use crate::probe::Reach;
use crate::sort::{Record, Sorter, Spool};

/// The store that packers fill, and the sorter with which it shares its budget for now.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub store: &'a Mutex<Store>,
    pub sorter: Option<&'a Sorter>,
    pub working_bytes: usize,
}

type Side = fn(&mut Store) -> &mut Pager;

const INDEX: Side = |store| &mut store.index;
const DATA: Side = |store| &mut store.data;

impl<'a> Target<'a> {
    /// The store, with pools that have only what the sorter leaves. Every new page comes through here.
    fn for_new_pages(self) -> Result<MutexGuard<'a, Store>> {
        let mut store = self.store.lock();
        store.disk.check_cancelled()?;
        store.lend(self.working_bytes + self.sorter.map_or(0, Sorter::held_bytes)).map(|()| store)
    }

    fn install(self, side: Side, first: PageId, block: Buffer, pages: usize) -> Result<()> {
        side(&mut *self.for_new_pages()?).install(first, block, pages)
    }
}

/// A block of pages with consecutive ids, filled one after another.
struct Extent {
    side: Side,
    page_size: PageSize,
    block: Option<(PageId, Buffer)>,
    pages: usize,
}

impl Extent {
    fn new(side: Side, page_size: PageSize) -> Self {
        Self { side, page_size, block: None, pages: 0 }
    }

    #[inline]
    fn last_page(&mut self) -> Option<(PageId, &mut [u8])> {
        let (first, block) = self.block.as_mut()?;
        let (page, bytes) = (self.pages - 1, self.page_size.bytes());
        Some((PageId(first.0 + page as u32), &mut block[page * bytes..][..bytes]))
    }

    /// A page of zeros.
    fn next_page(&mut self, target: Target) -> Result<(PageId, &mut [u8])> {
        if self.block.is_none() || self.pages == self.page_size.per_block() {
            self.finish(target)?;
            let first = (self.side)(&mut target.store.lock()).reserve_ids(self.page_size.per_block())?;
            self.block = Some((first, Buffer::block()?));
        }
        self.pages += 1;
        let (id, page) = self.last_page().expect("a block is in hand");
        page.fill(0);
        Ok((id, page))
    }

    fn finish(&mut self, target: Target) -> Result<()> {
        let pages = std::mem::take(&mut self.pages);
        self.block.take().map_or(Ok(()), |(first, block)| target.install(self.side, first, block, pages))
    }
}

struct PackedRows<'a> {
    extent: &'a mut Extent,
    target: Target<'a>,
}

impl RowPages for PackedRows<'_> {
    fn page_size(&self) -> PageSize {
        self.extent.page_size
    }

    #[inline]
    fn last_page(&mut self) -> Result<Option<(PageId, &mut [u8])>> {
        Ok(self.extent.last_page())
    }

    fn next_page(&mut self) -> Result<(PageId, &mut [u8])> {
        self.extent.next_page(self.target)
    }

    fn write_overflow(&mut self, row: &[u8]) -> Result<Overflow> {
        Overflow::write(&mut self.target.for_new_pages()?.data, row, None)
    }
}

/// Packs the nodes of one level, and lists them for the level above.
struct NodePacker {
    level: u8,
    has_reach: bool,
    extent: Extent,
    entries: Entries,
    plan: NodePlan,
    /// The key by which the parent will know the node in hand.
    fence: Option<Vec<u8>>,
    level_done: Level,
}

/// The nodes of one level over one range of keys.
pub struct Level {
    nodes: Spool,
    count: u64,
    last: PageId,
}

impl NodePacker {
    const SPOOL_BYTES: usize = 256 << 10;

    fn new(store: &Store, level: u8, is_leftmost: bool) -> Self {
        let (page_size, has_reach) = (store.config.page_size, store.shape.has_reach);
        // A small share of a large budget keeps the list of nodes, and so a store that fits, off the disk.
        let nodes = Spool::new(&store.disk, Self::SPOOL_BYTES.max(store.memory_bytes() / 256));
        Self {
            level,
            has_reach,
            extent: Extent::new(INDEX, page_size),
            entries: Entries::default(),
            plan: NodePlan::new(level, has_reach, page_size, 0),
            fence: is_leftmost.then(Vec::new),
            level_done: Level { nodes, count: 0, last: PageId(0) },
        }
    }

    #[inline]
    fn push(&mut self, target: Target, entry: Entry) -> Result<()> {
        let mut plan = self.plan.with(&self.entries, entry);
        if !plan.fits() {
            let left = self.entries.get(self.entries.len() - 1).key;
            let fence = if self.level == 0 { separator(left, entry.key, self.extent.page_size) } else { entry.key };
            self.write_node(target)?;
            self.fence = Some(fence.to_vec());
            plan = self.plan.with(&self.entries, entry);
        }
        self.plan = plan;
        self.entries.push(entry);
        Ok(())
    }

    fn write_node(&mut self, target: Target) -> Result<()> {
        let (id, page) = self.extent.next_page(target)?;
        self.plan.write(&self.entries, page);
        target.store.lock().shape.used_bytes += self.plan.bytes() as u64;
        let key = self.fence.as_deref().unwrap_or(self.entries.get(0).key);
        let reach = self.entries.greatest_reach(self.plan.range()).to_le_bytes();
        let value = if self.has_reach { &reach[..] } else { &[] };
        self.level_done.nodes.push(Record { key, value, batch: id.0.into() })?;
        (self.level_done.count, self.level_done.last) = (self.level_done.count + 1, id);
        self.entries.clear();
        self.plan = NodePlan::new(self.level, self.has_reach, self.extent.page_size, 0);
        Ok(())
    }

    fn finish(mut self, target: Target) -> Result<Level> {
        if self.entries.len() > 0 {
            self.write_node(target)?;
        }
        self.extent.finish(target)?;
        Ok(self.level_done)
    }
}

/// Packs the rows and leaves of one range of keys.
pub struct Packer {
    rows: Extent,
    leaves: NodePacker,
    previous_long_key: Vec<u8>,
    entries: u64,
    has_duplicates: bool,
}

impl Packer {
    /// What a packer holds besides its list of nodes.
    pub const MEMORY_BYTES: usize = NodePacker::SPOOL_BYTES + Spool::OVERHEAD_BYTES + 4 * crate::memory::BLOCK_BYTES;

    pub fn new(store: &Store, is_leftmost: bool) -> Self {
        let (rows, leaves) = (Extent::new(DATA, store.config.page_size), NodePacker::new(store, 0, is_leftmost));
        Self { rows, leaves, previous_long_key: Vec::new(), entries: 0, has_duplicates: false }
    }

    #[inline]
    pub fn push(&mut self, target: Target, key: &[u8], row: &[u8], reach: Reach) -> Result<()> {
        self.entries += 1;
        let inline = inline_key_bytes(self.rows.page_size.bytes());
        if key.len() > inline {
            self.has_duplicates |= self.previous_long_key == key;
            key.clone_into(&mut self.previous_long_key);
            let key = &[&key[..inline], &self.append_row(target, key)?.to_bytes()].concat();
            let row = self.append_row(target, row)?;
            return self.leaves.push(target, Entry { key, target: row, reach });
        }
        let entries = &self.leaves.entries;
        self.has_duplicates = self.has_duplicates
            || entries.len().checked_sub(1).is_some_and(|last| {
                let last = entries.get(last).key;
                last.last() == key.last() && last == key
            });
        let row = self.append_row(target, row)?;
        self.leaves.push(target, Entry { key, target: row, reach })
    }

    #[inline(always)]
    fn append_row(&mut self, target: Target, row: &[u8]) -> Result<RowId> {
        PackedRows { extent: &mut self.rows, target }.append(row)
    }

    pub fn finish(mut self, target: Target) -> Result<Level> {
        self.rows.finish(target)?;
        let level = self.leaves.finish(target)?;
        let mut store = target.store.lock();
        store.shape.entries += self.entries;
        store.shape.has_duplicates |= self.has_duplicates;
        Ok(level)
    }
}

/// Builds the inner levels over leaves that are given in key order.
pub fn build_upwards(target: Target, mut below: Vec<Level>) -> Result<()> {
    below.retain(|level| level.count > 0);
    let mut height = 1;
    while below.iter().map(|level| level.count).sum::<u64>() > 1 {
        let mut packer = NodePacker::new(&target.store.lock(), height, true);
        let mut is_first = true;
        for level in below {
            let mut nodes = level.nodes.into_reader()?;
            while let Some(node) = nodes.next_record()? {
                let reach = if node.value.is_empty() { 0 } else { Reach::from_le_bytes(field(node.value, 0)) };
                let key = if std::mem::take(&mut is_first) { &[] } else { node.key };
                packer.push(target, Entry { key, target: RowId::child(PageId(node.batch as u32)), reach })?;
            }
        }
        (below, height) = (vec![packer.finish(target)?], height + 1);
    }
    if let Some(top) = below.first() {
        let mut store = target.store.lock();
        (store.shape.root, store.shape.height) = (top.last, height);
    }
    Ok(())
}
