//! A file's pages in the kernel's cache, mapped for reading. Every process that maps them shares one copy.
#![expect(unsafe_code, reason = "owns a raw mapping")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::null_mut;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

pub struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    /// The first `len` bytes of a file. It fails before Linux 5.14, where a failed read could not be caught.
    ///
    /// The caller must see to it that the bytes which it reads are not being written, or throw away what it read.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mmap(null_mut(), len, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        let mapping = Self { start: start as usize, len };
        mapping.advise(0..len, Advice::Random)?;
        mapping.advise(0..0, Advice::LinuxPopulateRead)?;
        Ok(mapping)
    }

    /// The whole pages of memory that hold a range, as an address and a length.
    fn pages_of(&self, range: Range<usize>) -> (usize, usize) {
        assert!(range.start <= range.end && range.end <= self.len);
        let first = range.start / rustix::param::page_size() * rustix::param::page_size();
        (self.start + first, range.end - first)
    }

    fn advise(&self, range: Range<usize>, advice: Advice) -> io::Result<()> {
        let (address, len) = self.pages_of(range);
        // SAFETY: the range is inside the mapping, and none of the advice that is given here changes its contents.
        Ok(unsafe { madvise(address as *mut _, len, advice) }?)
    }

    /// Brings a range into memory. A read that fails is an error here, where touching the bytes would be SIGBUS.
    pub fn populate(&self, range: Range<usize>) -> io::Result<()> {
        self.advise(range, Advice::LinuxPopulateRead)
    }

    /// Takes a range out of the resident set, with the neighbours that a fault on it may have brought along.
    pub fn release_around(&self, range: Range<usize>) -> io::Result<()> {
        const REACH_BYTES: usize = 2 << 20;
        self.advise(
            range.start.saturating_sub(REACH_BYTES)..self.len.min(range.end + REACH_BYTES),
            Advice::LinuxDontNeed,
        )
    }

    /// Starts reading a range, without waiting for it.
    pub fn read_ahead(&self, range: Range<usize>) {
        /// The kernel reads no more than the device's read-ahead for one call, and this is the usual least.
        const STEP_BYTES: usize = 128 << 10;
        for start in range.clone().step_by(STEP_BYTES) {
            let _ = self.advise(start..range.end.min(start + STEP_BYTES), Advice::WillNeed);
        }
    }

    /// Whether the kernel's cache has all of a range. For a file that the user may not write, the kernel always says so.
    pub fn is_cached(&self, range: Range<usize>) -> bool {
        let (address, len) = self.pages_of(range);
        let mut pages = vec![0u8; len.div_ceil(rustix::param::page_size())];
        // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
        let outcome = unsafe { libc::mincore(address as *mut _, len, pages.as_mut_ptr()) };
        outcome == 0 && pages.iter().all(|page| page & 1 == 1)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` bytes are mapped for as long as this lives. That they do not change is the promise of `new`.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the whole mapping, and no reference outlives it.
        let _ = unsafe { munmap(self.start as *mut _, self.len) };
    }
}
