use std::sync::atomic::Ordering::Relaxed;

use super::Pager;
use crate::memory::prefetch;
use crate::paging::{PageId, PageSize};
use crate::{Error, Result};

/// This many pages are handed over together, so that their cache misses overlap.
pub const GROUP: usize = 32;

/// A page, and the position in the request that wanted it.
pub type Wanted<'a> = (usize, &'a [u8]);

/// Read access to pages: through a pool that may have to fetch them, or to one that is known to hold them all.
pub trait Pages {
    fn page(&mut self, page: PageId) -> Result<&[u8]>;

    /// Hands over the page of each position in `pages`, in groups and in any order.
    fn visit(&mut self, pages: &[PageId], visit: impl FnMut(&[Wanted])) -> Result<()>;

    fn page_size(&self) -> PageSize;

    fn damaged(&self, detail: &str) -> Error;
}

impl Pager {
    #[inline]
    pub fn pool(&self) -> &crate::paging::pool::Pool {
        &self.pool
    }

    pub fn count_resident_hits(&self, hits: usize) {
        self.resident_hits.fetch_add(hits as u64, Relaxed);
    }

    /// Tells the policy of one batch's requests, `missing` of which each cost a read.
    pub(super) fn note_uses(&mut self, pages: &[PageId], missing: usize) {
        self.pool.next_batch();
        for &page in pages {
            if let Some(frame) = self.pool.frame(page) {
                self.pool.touch(frame);
            }
        }
        self.hits += (pages.len() - missing) as u64;
    }

    /// Visits the pages that are in the pool, and tells `absent` the positions of the others.
    #[inline]
    pub(super) fn visit_resident(
        &self,
        pages: &[PageId],
        visit: &mut impl FnMut(&[Wanted]),
        mut absent: impl FnMut(usize),
    ) {
        let mut group: [Wanted; GROUP] = [(0, &[]); GROUP];
        for (pages, first) in pages.chunks(GROUP).zip((0..).step_by(GROUP)) {
            let mut len = 0;
            for (&page, position) in pages.iter().zip(first..) {
                match self.pool.frame(page) {
                    Some(frame) => {
                        group[len] = (position, self.pool.bytes(frame));
                        prefetch(group[len].1, 0);
                        prefetch(group[len].1, 64);
                        len += 1;
                    }
                    None => absent(position),
                }
            }
            visit(&group[..len]);
        }
    }
}

/// A pager whose every page is in its pool, which any number of threads can read.
pub struct Resident<'a> {
    pager: &'a Pager,
    hits: usize,
}

impl<'a> Resident<'a> {
    pub fn new(pager: &'a Pager) -> Self {
        Self { pager, hits: 0 }
    }
}

impl Drop for Resident<'_> {
    fn drop(&mut self) {
        self.pager.count_resident_hits(self.hits);
    }
}

impl Pages for Resident<'_> {
    #[inline]
    fn page(&mut self, page: PageId) -> Result<&[u8]> {
        self.hits += 1;
        let frame = self.pager.pool.frame(page).ok_or_else(|| self.pager.dangling())?;
        Ok(self.pager.pool.bytes(frame))
    }

    #[inline]
    fn visit(&mut self, pages: &[PageId], mut visit: impl FnMut(&[Wanted])) -> Result<()> {
        self.hits += pages.len();
        let mut whole = true;
        self.pager.visit_resident(pages, &mut visit, |_| whole = false);
        if whole { Ok(()) } else { Err(self.pager.dangling()) }
    }

    fn page_size(&self) -> PageSize {
        self.pager.page_size
    }

    fn damaged(&self, detail: &str) -> Error {
        self.pager.damaged(detail)
    }
}

impl Pages for &mut Pager {
    #[inline]
    fn page(&mut self, page: PageId) -> Result<&[u8]> {
        let frame = self.frame(page)?;
        Ok(self.pool.bytes(frame))
    }

    fn visit(&mut self, pages: &[PageId], mut visit: impl FnMut(&[Wanted])) -> Result<()> {
        let mut absent = Vec::new();
        self.visit_resident(pages, &mut visit, |position| absent.push((pages[position], position)));
        absent.sort_unstable();
        let waiting: Vec<_> = absent.chunk_by(|a, b| a.0 == b.0).collect();
        let missing: Vec<_> = waiting.iter().map(|wanted| wanted[0].0).collect();
        self.note_uses(pages, missing.len());
        self.fetch(&missing, |index, page| visit_arrived(waiting[index], page, &mut visit))
    }

    fn page_size(&self) -> PageSize {
        self.page_size
    }

    fn damaged(&self, detail: &str) -> Error {
        Pager::damaged(self, detail)
    }
}

/// Hands a page that has just been read to each of the positions that were waiting for it.
pub(super) fn visit_arrived(waiting: &[(PageId, usize)], page: &[u8], visit: &mut impl FnMut(&[Wanted])) {
    for waiting in waiting.chunks(GROUP) {
        let mut group: [Wanted; GROUP] = [(0, page); GROUP];
        for (member, &(_, position)) in group.iter_mut().zip(waiting) {
            member.0 = position;
        }
        visit(&group[..waiting.len()]);
    }
}
