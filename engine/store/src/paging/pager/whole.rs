//! Reading every page of a file, in order.

use super::{Pager, check_valid};
use crate::Result;
use crate::bytes::put;
use crate::memory::Buffer;
use crate::paging::PageId;
use crate::paging::table::Entry;
use crate::threads::in_parallel;

impl Pager {
    /// Reads, and so checks, every live page that is not in the pool. Where the pool has room, several threads fill
    /// its blocks, each with buffers of its own.
    pub fn read_all(&mut self, threads: usize) -> Result<()> {
        const STRETCH: u32 = 8192;
        let per_block = self.page_size.per_block();
        for first in (0..self.ids).step_by(STRETCH as usize) {
            let mut absent = Vec::new();
            for page in (first..self.ids.min(first.saturating_add(STRETCH))).map(PageId) {
                let entry = self.table.get(page, &mut self.file)?;
                absent.extend((self.pool.frame(page).is_none() && entry.place != 0).then_some((entry, page)));
            }
            absent.sort_unstable_by_key(|(entry, _)| entry.place);
            let is_shared = threads > 1 && self.pool.len() + absent.len() <= self.pool.capacity();
            let to_whole_block = self.pool.len().next_multiple_of(per_block) - self.pool.len();
            let (singly, rest) =
                absent.split_at(if is_shared { to_whole_block.min(absent.len()) } else { absent.len() });
            self.fetch(&Vec::from_iter(singly.iter().map(|absent| absent.1)), |_, _| {})?;
            self.file.finish_writes()?;
            let parts = rest.chunks(rest.len().div_ceil(threads).max(1).next_multiple_of(16 * per_block));
            let blocks =
                in_parallel(parts, |part| self.read_into_blocks(part)).into_iter().collect::<Result<Vec<_>>>()?;
            for (pages, block) in rest.chunks(per_block).zip(blocks.into_iter().flatten()) {
                let refused = self.pool.adopt(pages.iter().map(|absent| absent.1), block, false);
                assert!(refused.is_none(), "the pool has room, and ends with a whole block");
            }
            self.misses += rest.len() as u64;
        }
        Ok(())
    }

    fn read_into_blocks(&self, pages: &[(Entry, PageId)]) -> Result<Vec<Buffer>> {
        let per_block = self.page_size.per_block();
        let mut blocks: Vec<_> = pages.chunks(per_block).map(|_| Buffer::block()).collect::<Result<_>>()?;
        let entries = Vec::from_iter(pages.iter().map(|page| page.0));
        self.file.reopen(self.page_size).read_many(&entries, |file, position, bytes| {
            put(&mut blocks[position / per_block], position % per_block * bytes.len(), bytes);
            check_valid(self.validate, file.path(), pages[position].1, bytes)
        })?;
        Ok(blocks)
    }
}
