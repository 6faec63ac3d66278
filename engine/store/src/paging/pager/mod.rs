//! One paged file with its pool and its page table.

mod access;
mod file;
mod overlapping;
mod whole;

use crate::io::PageListener;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use access::{GROUP, Pages, Resident, Wanted};
pub use file::{PageFile, check_checksum};
pub use overlapping::{Overlapping, ReadHandle, Side};

use crate::memory::Buffer;
use crate::paging::pool::{Frame, Pool};
use crate::paging::table::{Entry, PageTable, TableFile, TableRoot};
use crate::paging::{Eviction, PageId, PageSize, PoolStats};
use crate::{Error, Result};

/// Says whether a page read from a file is safe to interpret.
pub type Validate = fn(&[u8]) -> bool;

pub struct Pager {
    page_size: PageSize,
    eviction: Eviction,
    validate: Validate,
    listener: Option<PageListener>,
    file: PageFile,
    table: PageTable,
    pool: Pool,
    ids: u32,
    live_pages: u32,
    hits: u64,
    resident_hits: AtomicU64,
    misses: u64,
}

/// A changed page never overwrites its old place, which an earlier version may need.
fn write_back<'a>(table: &'a mut PageTable, file: &'a mut PageFile) -> impl FnMut(PageId, &[u8]) -> Result<()> + 'a {
    |page, bytes| {
        let entry = file.write(bytes)?;
        let old = table.set(page, entry, file)?;
        file.space.release(old.place);
        Ok(())
    }
}

pub fn check_valid(validate: Validate, path: &Path, page: PageId, bytes: &[u8]) -> Result<()> {
    if validate(bytes) { Ok(()) } else { Err(Error::damaged(path, format!("page {} is malformed", page.0))) }
}

pub fn dangling(path: &Path) -> Error {
    Error::damaged(path, "a page refers to one that does not exist")
}

impl Pager {
    /// Kept for every page, in memory or not: its table entry and its frame number, with room for growth.
    pub const PAGE_OVERHEAD_BYTES: usize = 16;

    pub fn empty(file: PageFile, page_size: PageSize, eviction: Eviction, validate: Validate) -> Self {
        let (table, pool) = (PageTable::new(page_size), Pool::new(page_size, eviction, 0));
        let resident_hits = 0.into();
        Self {
            page_size,
            eviction,
            validate,
            listener: None,
            file,
            table,
            pool,
            ids: 0,
            live_pages: 0,
            hits: 0,
            resident_hits,
            misses: 0,
        }
    }

    /// Tells `listener` of the references to an empty pager's pool.
    pub fn trace(&mut self, listener: Option<&PageListener>) {
        self.listener = listener.cloned();
        self.pool = self.empty_pool(0);
    }

    fn empty_pool(&self, pages: usize) -> Pool {
        Pool::new(self.page_size, self.eviction, pages).traced(self.listener.as_ref())
    }

    /// Gives an empty pager the pages of a committed version.
    pub fn open(&mut self, root: TableRoot) -> Result<()> {
        self.table = PageTable::open(self.page_size, root, &mut self.file)?;
        self.pool = self.empty_pool(root.ids as usize);
        (self.ids, self.live_pages) = (root.ids, root.live_pages);
        Ok(())
    }

    /// Keeps this writer off every place that a committed version uses.
    pub fn protect(&mut self, page_size: PageSize, root: TableRoot) -> Result<()> {
        let (mut file, bytes) = (self.file.reopen(page_size), page_size.bytes() as u64);
        PageTable::open(page_size, root, &mut file)?.places(&mut file, |place| {
            self.file.space.protect(u64::from(place) * bytes..(u64::from(place) + 1) * bytes);
        })
    }

    pub fn protect_bytes(&mut self, len: u64) {
        self.file.space.protect(0..len);
    }

    /// A reader of the same pages with an empty pool of its own. This pager must be flushed and stay unchanged.
    pub fn fork(&self) -> Self {
        let mut fork = Self::empty(self.file.reopen(self.page_size), self.page_size, self.eviction, self.validate);
        fork.pool = Pool::new(self.page_size, self.eviction, self.ids as usize);
        Self { table: self.table.clone(), ids: self.ids, live_pages: self.live_pages, ..fork }
    }

    pub fn take_counts(&mut self, fork: &mut Self) {
        self.hits += std::mem::take(&mut fork.hits);
        self.misses += std::mem::take(&mut fork.misses);
        self.pool.evictions += std::mem::take(&mut fork.pool.evictions);
    }

    /// Forgets every page.
    pub fn clear(&mut self) -> Result<()> {
        self.file.finish_writes()?;
        for page in (0..self.ids).map(PageId) {
            let place = self.table.get(page, &mut self.file)?.place;
            self.file.space.release(place);
        }
        (self.table, self.pool) = (PageTable::new(self.page_size), self.empty_pool(0));
        (self.ids, self.live_pages) = (0, 0);
        Ok(())
    }

    pub fn page_size(&self) -> PageSize {
        self.page_size
    }

    /// Frees the buffers kept from earlier reads.
    pub fn drop_buffers(&mut self) {
        self.file.spare_pages.clear();
    }

    pub fn ids(&self) -> usize {
        self.ids as usize
    }

    pub fn live_pages(&self) -> usize {
        self.live_pages as usize
    }

    pub fn capacity(&self) -> usize {
        self.pool.capacity()
    }

    pub fn is_resident(&self) -> bool {
        self.pool.len() == self.live_pages()
    }

    pub fn damaged(&self, detail: &str) -> Error {
        Error::damaged(self.file.path(), detail)
    }

    fn dangling(&self) -> Error {
        dangling(self.file.path())
    }

    pub fn stats(&self) -> PoolStats {
        PoolStats {
            bytes: (self.live_pages() * self.page_size.bytes()) as u64,
            pool_bytes: (self.pool.peak_frames * self.page_size.bytes()) as u64,
            capacity_bytes: (self.pool.capacity() * self.page_size.bytes()) as u64,
            hits: self.hits + self.resident_hits.load(Relaxed),
            misses: self.misses,
            evictions: self.pool.evictions,
        }
    }

    /// Returns whether memory was given up.
    pub fn set_capacity(&mut self, frames: usize) -> Result<bool> {
        self.pool.set_capacity(frames, &mut write_back(&mut self.table, &mut self.file))
    }

    #[inline]
    fn frame(&mut self, page: PageId) -> Result<Frame> {
        self.pool.next_batch();
        if let Some(frame) = self.pool.frame(page) {
            self.hits += 1;
            self.pool.touch(frame);
            return Ok(frame);
        }
        self.fetch(&[page], |_, _| {})?;
        Ok(self.pool.frame(page).expect("just admitted"))
    }

    /// Reads pages that are not in the pool, admits them, and shows each with its position to `arrived`.
    fn fetch(&mut self, pages: &[PageId], mut arrived: impl FnMut(usize, &[u8])) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        let mut wanted = Vec::with_capacity(pages.len());
        for (position, &page) in pages.iter().enumerate() {
            match self.table.get(page, &mut self.file)? {
                Entry { place: 0, .. } => return Err(self.dangling()),
                entry => wanted.push((entry, position)),
            }
        }
        wanted.sort_unstable_by_key(|(entry, _)| entry.place);
        let entries: Vec<_> = wanted.iter().map(|&(entry, _)| entry).collect();
        self.misses += pages.len() as u64;
        self.file.read_many(&entries, |file, index, bytes| {
            let position = wanted[index].1;
            check_valid(self.validate, file.path(), pages[position], bytes)?;
            arrived(position, bytes);
            let frame = self.pool.admit(pages[position], &mut write_back(&mut self.table, file))?;
            self.pool.bytes_mut(frame, false).copy_from_slice(bytes);
            Ok(())
        })
    }

    /// Takes a page that a thread has read with a handle of its own.
    fn admit_unless_there(&mut self, page: PageId, bytes: &[u8]) -> Result<()> {
        if self.pool.frame(page).is_none() {
            let frame = self.pool.admit(page, &mut write_back(&mut self.table, &mut self.file))?;
            self.pool.bytes_mut(frame, false).copy_from_slice(bytes);
        }
        Ok(())
    }

    pub fn page_mut(&mut self, page: PageId) -> Result<&mut [u8]> {
        let frame = self.frame(page)?;
        Ok(self.pool.bytes_mut(frame, true))
    }

    /// Ids for pages that [`Self::create`] or [`Self::install`] may bring later.
    pub fn reserve_ids(&mut self, count: usize) -> Result<PageId> {
        let end = self.ids.checked_add(count as u32).filter(|&end| end < u32::MAX / 4);
        let end = end.ok_or(Error::TooManyPages)?;
        Ok(PageId(std::mem::replace(&mut self.ids, end)))
    }

    /// A new page of zeros under a reserved id.
    pub fn create(&mut self, page: PageId) -> Result<&mut [u8]> {
        let frame = self.pool.admit(page, &mut write_back(&mut self.table, &mut self.file))?;
        self.live_pages += 1;
        let bytes = self.pool.bytes_mut(frame, true);
        bytes.fill(0);
        Ok(bytes)
    }

    pub fn allocate(&mut self) -> Result<(PageId, &mut [u8])> {
        let page = self.reserve_ids(1)?;
        Ok((page, self.create(page)?))
    }

    /// Takes a block of new pages under reserved ids: into the pool if there is room, else straight to the file.
    pub fn install(&mut self, first: PageId, block: Buffer, pages: usize) -> Result<()> {
        let ids = (first.0..u32::MAX).map(PageId);
        if self.pool.len() + pages > self.pool.capacity() {
            self.live_pages += pages as u32;
            for (page, entry) in ids.zip(self.file.write_block(block, pages)?) {
                self.table.set(page, entry, &mut self.file)?;
            }
        } else if let Some(block) = self.pool.adopt(ids.clone().take(pages), block, true) {
            for (page, bytes) in ids.zip(block.chunks(self.page_size.bytes())).take(pages) {
                self.create(page)?.copy_from_slice(bytes);
            }
        } else {
            self.live_pages += pages as u32;
        }
        Ok(())
    }

    pub fn finish_writes(&mut self) -> Result<()> {
        self.file.finish_writes()
    }

    /// Writes every changed page, and waits for the writes.
    pub fn flush(&mut self) -> Result<()> {
        self.pool.clean(&mut write_back(&mut self.table, &mut self.file))?;
        self.file.finish_writes()
    }

    /// Flushes, and writes the page table too.
    pub fn write_version(&mut self) -> Result<TableRoot> {
        // The disk works on the first pages while the last are still being copied into the kernel's cache.
        let (stretch, mut pages) = ((8 << 20) / self.page_size.bytes(), 0);
        self.pool.clean(&mut |page, bytes| {
            pages += 1;
            if pages % stretch == 0 {
                self.file.start_sync();
            }
            write_back(&mut self.table, &mut self.file)(page, bytes)
        })?;
        let entry = self.table.write(self.ids, &mut self.file)?;
        self.file.finish_writes()?;
        let mut end = 0;
        self.table.places(&mut self.file, |place| end = end.max(place + 1))?;
        Ok(TableRoot { entry, ids: self.ids, live_pages: self.live_pages, end })
    }
}
