//! The data cache: rows in slotted pages, and long rows in runs of overflow pages.

pub mod page;

use crate::bytes::{get_u32, put};
use crate::paging::pager::{Pager, Pages};
use crate::paging::{PageId, PageSize, RowId};
use crate::{Error, Result};

pub const INLINE: u8 = 0;
pub const OVERFLOW: u8 = 1;

/// Where a long row lies. Its pages have consecutive ids, and may have room to spare.
#[derive(Clone, Copy)]
pub struct Overflow {
    pub len: u32,
    pub first: PageId,
    pub pages: u32,
}

impl Overflow {
    pub fn is_needed(row: &[u8], page_size: PageSize) -> bool {
        row.len() > page_size.bytes() - 8
    }

    pub fn pieces(row: &[u8], page_size: PageSize) -> std::slice::Chunks<'_, u8> {
        row.chunks(page_size.bytes() - page::HEADER_BYTES)
    }

    /// Reserves ids for a row's pages.
    pub fn reserve(data: &mut Pager, row: &[u8]) -> Result<Self> {
        let len = u32::try_from(row.len()).map_err(|_| Error::Unavailable("a row is longer than 4 GiB".into()))?;
        let pages = Self::pieces(row, data.page_size()).len();
        Ok(Self { len, first: data.reserve_ids(pages)?, pages: pages as u32 })
    }

    pub fn to_bytes(self) -> [u8; 12] {
        bytemuck::cast([self.len, self.first.0, self.pages].map(u32::to_le))
    }

    fn read(self, data: &mut impl Pages, out: &mut Vec<u8>) -> Result<()> {
        const PAGES_AT_ONCE: usize = 256;
        let (mut left, mut next) = (self.len as usize, self.first.0);
        let piece_bytes = data.page_size().bytes() - page::HEADER_BYTES;
        while left > 0 {
            let (start, len) = (out.len(), left.min(PAGES_AT_ONCE * piece_bytes));
            let ids = (0..len.div_ceil(piece_bytes) as u32).map(|page| PageId(next.saturating_add(page)));
            out.resize(start + len, 0);
            data.visit(&ids.collect::<Vec<_>>(), |group| {
                for &(position, page) in group {
                    let at = position * piece_bytes;
                    put(out, start + at, &page[page::HEADER_BYTES..][..piece_bytes.min(len - at)]);
                }
            })?;
            (left, next) = (left - len, next.saturating_add(PAGES_AT_ONCE as u32));
        }
        Ok(())
    }
}

pub enum Cell<'a> {
    Inline(&'a [u8]),
    Overflow(Overflow),
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_first()? {
            (&INLINE, row) => Some(Self::Inline(row)),
            (&OVERFLOW, stub) if stub.len() == 12 => {
                let (len, first, pages) = (get_u32(stub, 0), PageId(get_u32(stub, 4)), get_u32(stub, 8));
                Some(Self::Overflow(Overflow { len, first, pages }))
            }
            _ => None,
        }
    }

    fn at(page: &'a [u8], slot: u16) -> Option<Self> {
        Self::parse(&page[page::cell(page, slot)])
    }
}

const NO_SUCH_ROW: &str = "the index refers to a row that does not exist";

/// Appends a row's bytes to `out`.
pub fn read(data: &mut impl Pages, row: RowId, out: &mut Vec<u8>) -> Result<()> {
    if read_if_there(data, row, out)? { Ok(()) } else { Err(data.damaged(NO_SUCH_ROW)) }
}

/// Returns false if the row's slot is empty.
pub fn read_if_there(data: &mut impl Pages, row: RowId, out: &mut Vec<u8>) -> Result<bool> {
    match Cell::at(data.page(row.page)?, row.slot) {
        Some(Cell::Inline(bytes)) => out.extend_from_slice(bytes),
        Some(Cell::Overflow(overflow)) => overflow.read(data, out)?,
        None => return Ok(false),
    }
    Ok(true)
}

/// Adds and changes rows one at a time.
pub struct RowWriter<'a> {
    pub data: &'a mut Pager,
    /// The page that new rows go to.
    pub tail: &'a mut Option<PageId>,
}

impl RowWriter<'_> {
    pub fn append(&mut self, row: &[u8]) -> Result<RowId> {
        if Overflow::is_needed(row, self.data.page_size()) {
            let stub = self.write_overflow(row, None)?;
            self.append_cell(OVERFLOW, &stub)
        } else {
            self.append_cell(INLINE, row)
        }
    }

    /// Replaces a row, and returns where it now is: in its old slot unless the page has no room.
    pub fn replace(&mut self, id: RowId, row: &[u8]) -> Result<RowId> {
        let old_pages = match Cell::at(self.data.page_mut(id.page)?, id.slot) {
            Some(Cell::Inline(_)) => None,
            Some(Cell::Overflow(overflow)) => Some(overflow),
            None => return Err(self.data.damaged(NO_SUCH_ROW)),
        };
        // A row that has overflow pages keeps them, since a page's id is never given out again.
        let stub;
        let (tag, body) = if old_pages.is_some() || Overflow::is_needed(row, self.data.page_size()) {
            stub = self.write_overflow(row, old_pages)?;
            (OVERFLOW, &stub[..])
        } else {
            (INLINE, row)
        };
        let page = self.data.page_mut(id.page)?;
        if let Some(cell) = page::resize(page, id.slot, 1 + body.len()) {
            cell[0] = tag;
            put(cell, 1, body);
            return Ok(id);
        }
        page::resize(page, id.slot, 0);
        self.append_cell(tag, body)
    }

    fn write_overflow(&mut self, row: &[u8], old: Option<Overflow>) -> Result<[u8; 12]> {
        let pieces = Overflow::pieces(row, self.data.page_size());
        let reused = old.filter(|old| pieces.len() <= old.pages as usize);
        let overflow = match reused {
            Some(old) => Overflow { len: row.len() as u32, ..old },
            None => Overflow::reserve(self.data, row)?,
        };
        for (piece, id) in pieces.zip((overflow.first.0..).map(PageId)) {
            let page = if reused.is_some() { self.data.page_mut(id)? } else { self.data.create(id)? };
            put(page, page::HEADER_BYTES, piece);
        }
        Ok(overflow.to_bytes())
    }

    fn append_cell(&mut self, tag: u8, body: &[u8]) -> Result<RowId> {
        if let Some(id) = *self.tail
            && let Some(slot) = page::append(self.data.page_mut(id)?, tag, body)
        {
            return Ok(RowId { page: id, slot });
        }
        let (id, page) = self.data.allocate()?;
        *self.tail = Some(id);
        Ok(RowId { page: id, slot: page::append(page, tag, body).expect("an empty page holds any cell") })
    }
}
