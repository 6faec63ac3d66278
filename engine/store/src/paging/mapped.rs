//! The pages of a committed version, read where the kernel's cache has them. Each is checked at its first use.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::pager::{GROUP, Pages, Validate, Wanted, check_checksum, check_valid, dangling};
use super::space::Place;
use super::table::{Entry, PageTable, TableReader, TableRoot};
use super::{PageId, PageSize, PoolStats};
use crate::io::DiskFile;
use crate::memory::{Mapping, prefetch};
use crate::{Error, Result};

/// The whole file is brought in by stretches of this size, which threads take in turn.
const STRETCH_BYTES: usize = 4 << 20;

pub struct MappedFile {
    file: Arc<DiskFile>,
    mapping: Mapping,
    page_size: PageSize,
    root: TableRoot,
    validate: Validate,
    hits: AtomicU64,
    checks: AtomicU64,
}

impl MappedFile {
    /// `None` if the file cannot be mapped here.
    pub fn new(file: &Arc<DiskFile>, page_size: PageSize, root: TableRoot, validate: Validate) -> Option<Arc<Self>> {
        let mapping = Mapping::new(file.as_real()?, root.end as usize * page_size.bytes()).ok()?;
        Some(Arc::new(Self {
            file: file.clone(),
            mapping,
            page_size,
            root,
            validate,
            hits: 0.into(),
            checks: 0.into(),
        }))
    }

    pub fn file(&self) -> &DiskFile {
        &self.file
    }

    pub fn len(&self) -> usize {
        self.mapping.bytes().len()
    }

    fn count_hits(&self, hits: usize) {
        self.hits.fetch_add(hits as u64, Relaxed);
    }

    /// A page's first use counts as its miss.
    pub fn stats(&self) -> PoolStats {
        let (page_bytes, misses) = (self.page_size.bytes() as u64, self.checks.load(Relaxed));
        let bytes = u64::from(self.root.live_pages) * page_bytes;
        let hits = self.hits.load(Relaxed).saturating_sub(misses);
        PoolStats {
            bytes,
            pool_bytes: bytes.min(misses * page_bytes),
            capacity_bytes: bytes,
            hits,
            misses,
            evictions: 0,
        }
    }

    #[inline]
    fn range(&self, place: Place) -> Range<usize> {
        let start = place as usize * self.page_size.bytes();
        start..start + self.page_size.bytes()
    }

    fn populate(&self, range: Range<usize>) -> Result<()> {
        self.mapping.populate(range).map_err(|error| match self.file.len() {
            Ok(len) if len < self.len() as u64 => Error::damaged(self.file.path(), "it ends too soon"),
            _ => Error::io("read", self.file.path())(error),
        })
    }

    fn check_is_inside(&self, entry: Entry) -> Result<()> {
        if (1..self.root.end).contains(&entry.place) { Ok(()) } else { Err(dangling(self.file.path())) }
    }

    fn checked(&self, entry: Entry, is_populated: bool) -> Result<&[u8]> {
        if !is_populated {
            self.populate(self.range(entry.place))?;
        }
        let page = &self.mapping.bytes()[self.range(entry.place)];
        check_checksum(self.file.path(), entry, page).map(|()| page)
    }
}

impl TableReader for &MappedFile {
    fn read(&mut self, entry: Entry) -> Result<Vec<u8>> {
        self.check_is_inside(entry)?;
        self.checked(entry, false).map(<[u8]>::to_vec)
    }
}

/// What has been checked of a file, which holds for as long as nobody writes to it.
pub struct CheckedPages {
    file: Arc<MappedFile>,
    table: Mutex<PageTable>,
    /// By page: its place once it has been checked, and zero before.
    places: Vec<AtomicU32>,
    checked: AtomicUsize,
    stretches_begun: AtomicUsize,
    stretches_done: AtomicUsize,
}

impl CheckedPages {
    pub fn none(file: &Arc<MappedFile>) -> Result<Self> {
        Ok(Self {
            table: PageTable::open(file.page_size, file.root, &mut &**file)?.into(),
            places: (0..file.root.ids).map(|_| AtomicU32::new(0)).collect(),
            file: file.clone(),
            checked: 0.into(),
            stretches_begun: 0.into(),
            stretches_done: 0.into(),
        })
    }

    /// The place of a page that has been checked.
    #[inline]
    fn place(&self, page: PageId) -> Option<Place> {
        Some(self.places.get(page.index())?.load(Relaxed)).filter(|&place| place != 0)
    }

    #[inline]
    fn bytes(&self, place: Place) -> &[u8] {
        &self.file.mapping.bytes()[self.file.range(place)]
    }

    fn entries(&self, pages: impl Iterator<Item = PageId>) -> Result<Vec<(Entry, PageId)>> {
        let mut table = self.table.lock();
        pages.map(|page| Ok((table.get(page, &mut &*self.file)?, page))).collect()
    }

    fn check(&self, mut pages: Vec<(Entry, PageId)>) -> Result<()> {
        let file = &self.file;
        pages.sort_unstable_by_key(|&(entry, page)| (entry.place, page));
        pages.dedup();
        pages.iter().try_for_each(|&(entry, _)| file.check_is_inside(entry))?;
        let is_populated = self.bring_in(&pages)?;
        for &(entry, page) in &pages {
            // Another thread may have come to it meanwhile.
            if self.place(page).is_none() {
                check_valid(file.validate, file.file.path(), page, file.checked(entry, is_populated)?)?;
                self.places.get(page.index()).ok_or_else(|| dangling(file.file.path()))?.store(entry.place, Relaxed);
            }
        }
        self.checked.fetch_add(pages.len(), Relaxed);
        file.checks.fetch_add(pages.len() as u64, Relaxed);
        Ok(())
    }

    /// Starts the reads that these pages need, and returns whether the whole file is in memory now.
    ///
    /// Mapping a cached file whole costs about as much as a call for one page in 64 does. Reading it whole pays once
    /// a quarter of its pages have been wanted.
    fn bring_in(&self, pages: &[(Entry, PageId)]) -> Result<bool> {
        const SAMPLE: usize = 8;
        const STRETCHES_PER_BATCH: usize = 12;
        let (file, stretches) = (&self.file, self.file.len().div_ceil(STRETCH_BYTES));
        if self.stretches_done.load(Relaxed) == stretches {
            return Ok(true);
        }
        let mut sample = pages.iter().step_by(pages.len().div_ceil(SAMPLE).max(1));
        let is_cached = sample.all(|(entry, _)| file.mapping.is_cached(file.range(entry.place)));
        let wanted = self.checked.load(Relaxed) + pages.len();
        if wanted * (if is_cached { 64 } else { 4 }) > file.root.live_pages as usize && wanted > SAMPLE {
            let stretch = |number: usize| number * STRETCH_BYTES..file.len().min((number + 1) * STRETCH_BYTES);
            let next = || Some(self.stretches_begun.fetch_add(1, Relaxed)).filter(|&number| number < stretches);
            // A batch reads only so much from the disk, so that work can be cancelled between batches.
            let most = if is_cached { stretches } else { STRETCHES_PER_BATCH };
            for range in std::iter::from_fn(next).take(most).map(stretch) {
                if !file.mapping.is_cached(range.clone()) {
                    file.mapping.read_ahead(range.clone());
                }
                file.populate(range)?;
                self.stretches_done.fetch_add(1, Relaxed);
            }
        }
        if !is_cached {
            for (entry, _) in pages {
                file.mapping.read_ahead(file.range(entry.place));
            }
        }
        Ok(self.stretches_done.load(Relaxed) == stretches)
    }

    fn check_any_new(&self, pages: &[PageId]) -> Result<()> {
        let mut unchecked = pages.iter().copied().filter(|&page| self.place(page).is_none()).peekable();
        if unchecked.peek().is_none() { Ok(()) } else { self.check(self.entries(unchecked)?) }
    }
}

impl Pages for &CheckedPages {
    fn page(&mut self, page: PageId) -> Result<&[u8]> {
        self.check_any_new(&[page])?;
        self.file.count_hits(1);
        Ok(self.bytes(self.place(page).expect("it has been checked")))
    }

    fn visit(&mut self, pages: &[PageId], mut visit: impl FnMut(&[Wanted])) -> Result<()> {
        self.check_any_new(pages)?;
        self.file.count_hits(pages.len());
        let mut group: [Wanted; GROUP] = [(0, &[]); GROUP];
        for (pages, first) in pages.chunks(GROUP).zip((0..).step_by(GROUP)) {
            for ((wanted, &page), position) in group.iter_mut().zip(pages).zip(first..) {
                *wanted = (position, self.bytes(self.place(page).expect("it has been checked")));
                prefetch(wanted.1, 0);
                prefetch(wanted.1, 64);
            }
            visit(&group[..pages.len()]);
        }
        Ok(())
    }

    fn page_size(&self) -> PageSize {
        self.file.page_size
    }

    fn damaged(&self, detail: &str) -> Error {
        Error::damaged(self.file.file.path(), detail)
    }
}
