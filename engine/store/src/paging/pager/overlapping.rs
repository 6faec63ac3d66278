//! One thread's way to a pager that several threads share. It never holds the lock while it waits for the disk.
//!
//! No page may move in the file while a read of it is under way. So whoever shares a pager flushes it first, unless
//! its pool has room for every page and so will never write one.

use parking_lot::RwLock;

use super::access::visit_arrived;
use super::{PageFile, Pager, Pages, Wanted, check_valid, dangling};
use crate::paging::table::Entry;
use crate::paging::{PageId, PageSize};
use crate::{Error, Result};

/// A thread's own queue and buffers for one file.
pub struct ReadHandle {
    file: PageFile,
    /// A copy of the page that was last asked for alone, since the pool may give its frame away.
    page: Vec<u8>,
    page_id: Option<PageId>,
}

impl Pager {
    pub fn read_handle(&self) -> ReadHandle {
        ReadHandle { file: self.file.reopen(self.page_size), page: Vec::new(), page_id: None }
    }
}

/// Finds a pager inside what a lock guards.
pub struct Side<S> {
    pub get: fn(&S) -> &Pager,
    pub get_mut: fn(&mut S) -> &mut Pager,
}

pub struct Overlapping<'a, S> {
    lock: &'a RwLock<S>,
    side: Side<S>,
    handle: &'a mut ReadHandle,
}

impl<'a, S> Overlapping<'a, S> {
    pub fn new(lock: &'a RwLock<S>, side: Side<S>, handle: &'a mut ReadHandle) -> Self {
        handle.page_id = None;
        Self { lock, side, handle }
    }

    /// Where pages lie. The table's own pages are read outside the lock too, with many in flight.
    fn entries(&mut self, pages: impl Iterator<Item = PageId> + Clone) -> Result<Vec<Entry>> {
        loop {
            let (mut entries, mut unread) = (Vec::new(), Vec::new());
            let locked = self.lock.read();
            for page in pages.clone() {
                match (self.side.get)(&locked).table.get_if_read(page) {
                    Ok(Entry { place: 0, .. }) => return Err(dangling(self.handle.file.path())),
                    Ok(entry) => entries.push(entry),
                    Err(table_page) => unread.push(table_page),
                }
            }
            drop(locked);
            if unread.is_empty() {
                return Ok(entries);
            }
            unread.sort_unstable_by_key(|table_page| table_page.stored.place);
            unread.dedup_by_key(|table_page| table_page.stored.place);
            let stored: Vec<_> = unread.iter().map(|table_page| table_page.stored).collect();
            self.handle.file.read_many(&stored, |_, index, bytes| {
                (self.side.get_mut)(&mut self.lock.write()).table.take_read(unread[index], bytes);
                Ok(())
            })?;
        }
    }
}

impl<S> Pages for Overlapping<'_, S> {
    fn page(&mut self, page: PageId) -> Result<&[u8]> {
        if self.handle.page_id.take() != Some(page) {
            let mut copy = std::mem::take(&mut self.handle.page);
            self.visit(&[page], |group| group.iter().for_each(|wanted| wanted.1.clone_into(&mut copy)))?;
            self.handle.page = copy;
        } else {
            (self.side.get)(&self.lock.read()).count_resident_hits(1);
        }
        self.handle.page_id = Some(page);
        Ok(&self.handle.page)
    }

    fn visit(&mut self, pages: &[PageId], mut visit: impl FnMut(&[Wanted])) -> Result<()> {
        let mut absent = Vec::new();
        (self.side.get)(&self.lock.read())
            .visit_resident(pages, &mut visit, |position| absent.push((pages[position], position)));
        absent.sort_unstable();
        let waiting = absent.chunk_by(|a, b| a.0 == b.0);
        let mut missing: Vec<_> =
            self.entries(waiting.clone().map(|same| same[0].0))?.into_iter().zip(waiting).collect();
        let validate = {
            let mut locked = self.lock.write();
            let pager = (self.side.get_mut)(&mut locked);
            pager.note_uses(pages, missing.len());
            pager.misses += missing.len() as u64;
            if !missing.is_empty() {
                self.handle.file.follow(&pager.file);
            }
            pager.validate
        };
        if missing.is_empty() {
            return Ok(());
        }
        missing.sort_unstable_by_key(|(entry, _)| entry.place);
        let entries: Vec<_> = missing.iter().map(|&(entry, _)| entry).collect();
        self.handle.file.read_many(&entries, |file, index, bytes| {
            let waiting = missing[index].1;
            check_valid(validate, file.path(), waiting[0].0, bytes)?;
            visit_arrived(waiting, bytes, &mut visit);
            (self.side.get_mut)(&mut self.lock.write()).admit_unless_there(waiting[0].0, bytes)
        })
    }

    fn page_size(&self) -> PageSize {
        self.handle.file.page_size
    }

    fn damaged(&self, detail: &str) -> Error {
        Error::damaged(self.handle.file.path(), detail)
    }
}
