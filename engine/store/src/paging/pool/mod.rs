//! The pages of one file that are in memory.

mod ages;
mod clock;
mod lru;
mod s3fifo;
mod sieve;
mod trace;

use crate::Result;
use crate::io::PageListener;
use crate::memory::Buffer;
use crate::paging::{PageId, PageSize};

crate::choices! {
    /// Which page leaves a full pool.
    pub enum Eviction -> Box<dyn Policy> {
        /// Three queues, which keep popular pages through a sweep
        S3Fifo("s3-fifo", "auto", "s3fifo") => Box::<s3fifo::S3Fifo>::default(),
        /// One queue, in which pages that are used again keep their places
        Sieve("sieve") => Box::<sieve::Sieve>::default(),
        /// Second chance
        Clock("clock") => Box::<clock::Clock>::default(),
        /// Least recently used
        Lru("lru") => Box::<lru::Lru>::default(),
    }
}

/// A place for one page. Frames are numbered densely from zero.
pub type Frame = usize;

/// Chooses which frame to give up.
pub(crate) trait Policy: Send + Sync {
    fn admit(&mut self, frame: Frame, page: PageId);
    fn touch(&mut self, frame: Frame);
    /// Forgets one frame and returns it. There is at least one.
    fn evict(&mut self) -> Frame;
    /// Forgets every frame from `frames` on.
    fn truncate(&mut self, frames: usize);
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct PoolStats {
    /// The size of the cache's live pages, in memory or not.
    pub bytes: u64,
    /// The most that the pool held.
    pub pool_bytes: u64,
    /// The most that it can hold now.
    #[serde(default)]
    pub capacity_bytes: u64,
    /// Requests for a page that cost no read.
    pub hits: u64,
    /// Pages read from the file.
    pub misses: u64,
    pub evictions: u64,
}

impl PoolStats {
    /// The figures of two ways to the same pages.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes,
            pool_bytes: self.pool_bytes + other.pool_bytes,
            capacity_bytes: self.capacity_bytes + other.capacity_bytes,
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            evictions: self.evictions + other.evictions,
        }
    }
}

#[derive(Clone, Copy)]
struct Tenant {
    page: PageId,
    dirty: bool,
    /// The batch that last referenced the page.
    batch: u16,
}

/// Takes a changed page on its way out.
pub type WriteBack<'a> = &'a mut dyn FnMut(PageId, &[u8]) -> Result<()>;

pub struct Pool {
    page_size: PageSize,
    capacity: usize,
    blocks: Vec<Buffer>,
    tenants: Vec<Tenant>,
    /// By page: its frame plus one, or zero.
    frames: Vec<u32>,
    policy: Box<dyn Policy>,
    batch: u16,
    pub evictions: u64,
    pub peak_frames: usize,
}

impl Pool {
    /// Bookkeeping for each frame, with room for the vectors' growth.
    pub const FRAME_OVERHEAD_BYTES: usize = 48;

    pub fn new(page_size: PageSize, eviction: Eviction, pages: usize) -> Self {
        Self {
            page_size,
            capacity: 1,
            blocks: Vec::new(),
            tenants: Vec::new(),
            frames: vec![0; pages],
            policy: eviction.implementation(),
            batch: 0,
            evictions: 0,
            peak_frames: 0,
        }
    }

    /// Tells `listener` of every reference. The pool must be empty.
    pub fn traced(self, listener: Option<&PageListener>) -> Self {
        let Some(listener) = listener.cloned() else { return self };
        Self { policy: Box::new(trace::Traced { policy: self.policy, listener, pages: Vec::new() }), ..self }
    }

    pub fn len(&self) -> usize {
        self.tenants.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn frame(&self, page: PageId) -> Option<Frame> {
        (*self.frames.get(page.index())? as usize).checked_sub(1)
    }

    #[inline]
    fn locate(&self, frame: Frame) -> (usize, std::ops::Range<usize>) {
        let at = frame * self.page_size.bytes();
        let start = at % PageSize::MAX.bytes();
        (at / PageSize::MAX.bytes(), start..start + self.page_size.bytes())
    }

    #[inline]
    pub fn bytes(&self, frame: Frame) -> &[u8] {
        let (block, range) = self.locate(frame);
        &self.blocks[block][range]
    }

    pub fn bytes_mut(&mut self, frame: Frame, dirty: bool) -> &mut [u8] {
        self.tenants[frame].dirty |= dirty;
        let (block, range) = self.locate(frame);
        &mut self.blocks[block][range]
    }

    pub fn next_batch(&mut self) {
        self.batch = self.batch.wrapping_add(1);
    }

    /// Counts one reference per page per batch, so that a sweep does not make its pages look popular.
    #[inline]
    pub fn touch(&mut self, frame: Frame) {
        if std::mem::replace(&mut self.tenants[frame].batch, self.batch) != self.batch {
            self.policy.touch(frame);
        }
    }

    /// Finds a frame for a page that has none. Its bytes are left over from before.
    pub fn admit(&mut self, page: PageId, write_back: WriteBack) -> Result<Frame> {
        let frame = if self.len() < self.capacity {
            if self.locate(self.len()).0 == self.blocks.len() {
                self.blocks.push(Buffer::block()?);
            }
            self.len()
        } else {
            let frame = self.policy.evict();
            self.vacate(frame, write_back).inspect_err(|_| self.policy.admit(frame, self.tenants[frame].page))?;
            frame
        };
        self.settle(frame, page, false);
        Ok(frame)
    }

    /// Takes a block of pages as it is, or hands it back if it cannot.
    pub fn adopt(
        &mut self,
        pages: impl ExactSizeIterator<Item = PageId>,
        block: Buffer,
        dirty: bool,
    ) -> Option<Buffer> {
        if self.len() + pages.len() > self.capacity || !self.len().is_multiple_of(self.page_size.per_block()) {
            return Some(block);
        }
        self.blocks.push(block);
        pages.for_each(|page| self.settle(self.len(), page, dirty));
        None
    }

    fn settle(&mut self, frame: Frame, page: PageId, dirty: bool) {
        assign(&mut self.tenants, frame, Tenant { page, dirty, batch: self.batch });
        if self.frames.len() <= page.index() {
            self.frames.resize(page.index() + 1, 0);
        }
        self.frames[page.index()] = frame as u32 + 1;
        self.policy.admit(frame, page);
        self.peak_frames = self.peak_frames.max(self.len());
    }

    fn vacate(&mut self, frame: Frame, write_back: WriteBack) -> Result<()> {
        let tenant = self.tenants[frame];
        if tenant.dirty {
            write_back(tenant.page, self.bytes(frame))?;
        }
        self.frames[tenant.page.index()] = 0;
        self.evictions += 1;
        Ok(())
    }

    /// Returns whether memory was given up.
    pub fn set_capacity(&mut self, frames: usize, write_back: WriteBack) -> Result<bool> {
        self.capacity = frames.max(1);
        if self.len() <= self.capacity {
            return Ok(false);
        }
        (self.capacity..self.len()).try_for_each(|frame| self.vacate(frame, write_back))?;
        self.tenants.truncate(self.capacity);
        self.policy.truncate(self.capacity);
        self.blocks.truncate(self.capacity.div_ceil(self.page_size.per_block()));
        Ok(true)
    }

    /// Writes the changed pages back in page order, and keeps them.
    pub fn clean(&mut self, write_back: WriteBack) -> Result<()> {
        for page in (0..self.frames.len() as u32).map(PageId) {
            if let Some(frame) = self.frame(page).filter(|&frame| self.tenants[frame].dirty) {
                write_back(page, self.bytes(frame))?;
                self.tenants[frame].dirty = false;
            }
        }
        Ok(())
    }
}

/// Sets a frame's entry in a table that grows one frame at a time.
fn assign<T>(table: &mut Vec<T>, frame: Frame, value: T) {
    match table.get_mut(frame) {
        Some(entry) => *entry = value,
        None => table.push(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn misses(eviction: Eviction, capacity: usize, trace: impl IntoIterator<Item = u32>) -> usize {
        let mut pool = Pool::new(PageSize::MIN, eviction, 0);
        pool.set_capacity(capacity, &mut |_, _| Ok(())).unwrap();
        let missed = |&page: &u32| {
            pool.next_batch();
            match pool.frame(PageId(page)) {
                Some(frame) => pool.touch(frame),
                None => return pool.admit(PageId(page), &mut |_, _| Ok(())).is_ok(),
            }
            false
        };
        trace.into_iter().filter(missed).count()
    }

    #[test]
    fn lru_and_clock_miss_as_worked_out_by_hand() {
        let trace = [7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1];
        assert_eq!(misses(Eviction::Lru, 3, trace), 12);
        // Page 0 gets a second chance when 3 arrives, so 1 leaves and is missed again.
        assert_eq!(misses(Eviction::Clock, 3, [0, 1, 2, 0, 3, 0, 1]), 5);
    }

    #[test]
    fn s3fifo_and_sieve_keep_popular_pages_through_a_sweep() {
        let trace = || (0..50).chain(0..50).chain(0..50).chain(1000..2000).chain(0..50);
        assert_eq!(misses(Eviction::S3Fifo, 100, trace()), 1050);
        assert_eq!(misses(Eviction::Sieve, 100, trace()), 1050);
        assert_eq!(misses(Eviction::Lru, 100, trace()), 1100);
        assert_eq!(misses(Eviction::Clock, 100, trace()), 1100);
    }
}
