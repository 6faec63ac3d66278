use std::path::Path;
use std::sync::Arc;

use crate::bytes::checksum;
use crate::io::{Direction, Disk, DiskFile, Queue, Transfer, WriteBehind};
use crate::memory::{BLOCK_BYTES, Buffer};
use crate::paging::PageSize;
use crate::paging::space::{Place, Space};
use crate::paging::table::{Entry, TableFile, TableReader};
use crate::{Error, Result};

/// At most this much is held for reads of single pages, and as much again for reads of neighbours.
const READ_BYTES: usize = 512 << 10;

/// Pages by place: checked reads with many in flight, and writes to free places.
pub struct PageFile {
    disk: Disk,
    /// A temporary cache gets its file when the first page has to leave memory.
    file: Option<Arc<DiskFile>>,
    pub(super) page_size: PageSize,
    pub space: Space,
    reads: Queue,
    pub spare_pages: Vec<Buffer>,
    writes: WriteBehind,
}

impl PageFile {
    pub const READ_MEMORY_BYTES: usize = 2 * READ_BYTES;
    pub const MEMORY_BYTES: usize = Self::READ_MEMORY_BYTES + WriteBehind::MEMORY_BYTES;

    pub fn new(disk: &Disk, file: Option<Arc<DiskFile>>, page_size: PageSize) -> Self {
        let (space, reads, writes) = (Space::new(page_size), Queue::for_page_reads(disk), WriteBehind::new(disk));
        Self { disk: disk.clone(), file, page_size, space, reads, spare_pages: Vec::new(), writes }
    }

    /// Another handle on the same file, with queues of its own and no knowledge of which places are taken.
    pub fn reopen(&self, page_size: PageSize) -> Self {
        Self::new(&self.disk, self.file.clone(), page_size)
    }

    /// Gives a handle the file that a temporary cache has made since it was opened.
    pub fn follow(&mut self, owner: &Self) {
        if self.file.is_none() {
            self.file.clone_from(&owner.file);
        }
    }

    pub fn path(&self) -> &Path {
        self.file.as_ref().map_or(self.disk.dir(), |file| file.path())
    }

    fn file(&mut self) -> Result<Arc<DiskFile>> {
        match &self.file {
            Some(file) => Ok(file.clone()),
            None => Ok(self.file.insert(self.disk.temporary_file()?).clone()),
        }
    }

    fn offset(&self, place: Place) -> u64 {
        u64::from(place) * self.page_size.bytes() as u64
    }

    /// Writes the first `pages` of a block, whole if their places turn out to be neighbours.
    pub fn write_block(&mut self, block: Buffer, pages: usize) -> Result<Vec<Entry>> {
        let (file, len) = (self.file()?, pages * self.page_size.bytes());
        let each_page = || block[..len].chunks(self.page_size.bytes());
        let entries: Vec<_> =
            each_page().map(|page| Entry { place: self.space.allocate(), checksum: checksum(page) }).collect();
        if entries.windows(2).all(|pair| pair[0].place + 1 == pair[1].place) {
            self.writes.write_block(&file, self.offset(entries[0].place), block, len)?;
        } else {
            for (entry, page) in entries.iter().zip(each_page()) {
                self.writes.write_page(&file, self.offset(entry.place), page)?;
            }
        }
        Ok(entries)
    }

    pub fn start_sync(&self) {
        self.file.iter().for_each(|file| file.start_sync());
    }

    pub fn finish_writes(&mut self) -> Result<()> {
        self.writes.finish()
    }

    /// Reads the pages of `entries`, which are sorted by place, and hands over each with its position as it arrives.
    pub fn read_many(
        &mut self,
        entries: &[Entry],
        arrived: impl FnMut(&mut Self, usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // The next caller may be another thread, which could not reap this one's reads.
        self.read_until_error(entries, arrived).inspect_err(|_| self.reads.discard())
    }

    fn read_until_error(
        &mut self,
        entries: &[Entry],
        mut arrived: impl FnMut(&mut Self, usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (file, page_bytes) = (self.file()?, self.page_size.bytes());
        let (mut next, mut held_bytes) = (0, [0; 2]);
        loop {
            while next < entries.len() && !self.reads.is_full() && held_bytes.iter().all(|&bytes| bytes < READ_BYTES) {
                let first = entries[next].place;
                let neighbours = entries[next..].iter().take(BLOCK_BYTES / page_bytes).zip(first..);
                let pages = neighbours.take_while(|(entry, place)| entry.place == *place).count();
                (first..).take(pages).try_for_each(|place| self.writes.settle(self.offset(place)))?;
                let buffer = match self.spare_pages.pop_if(|_| pages == 1) {
                    Some(page) => page,
                    None if pages == 1 => Buffer::mapped(page_bytes)?,
                    None => Buffer::block()?,
                };
                held_bytes[usize::from(pages == 1)] += buffer.len();
                let read = Transfer::new(&file, Direction::Read, self.offset(first), buffer, pages * page_bytes);
                self.reads.submit(read.tagged(next))?;
                next += pages;
            }
            let Some(read) = self.reads.reap()? else { return Ok(()) };
            for (page, position) in read.buffer[..read.len].chunks(page_bytes).zip(read.tag..) {
                check_checksum(self.path(), entries[position], page)?;
                arrived(self, position, page)?;
            }
            held_bytes[usize::from(read.len == page_bytes)] -= read.buffer.len();
            if read.len == page_bytes {
                self.spare_pages.push(read.buffer);
            }
        }
    }
}

pub fn check_checksum(path: &Path, entry: Entry, page: &[u8]) -> Result<()> {
    if checksum(page) == entry.checksum {
        return Ok(());
    }
    let offset = u64::from(entry.place) * page.len() as u64;
    Err(Error::damaged(path, format!("the page at byte {offset} fails its checksum")))
}

impl TableReader for PageFile {
    fn read(&mut self, entry: Entry) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_many(&[entry], |_, _, page| {
            bytes.extend_from_slice(page);
            Ok(())
        })?;
        Ok(bytes)
    }
}

impl TableFile for PageFile {
    fn write(&mut self, page: &[u8]) -> Result<Entry> {
        let (file, place) = (self.file()?, self.space.allocate());
        self.writes.write_page(&file, self.offset(place), page)?;
        Ok(Entry { place, checksum: checksum(page) })
    }
}
