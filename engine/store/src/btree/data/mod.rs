//! The data cache: rows in slotted pages, and long rows in runs of overflow pages.

pub mod page;

use crate::bytes::{get_u32, put};
use crate::paging::pager::{Pager, Pages};
use crate::paging::{PageId, PageSize, RowId};
use crate::{Error, Result};

const INLINE: u8 = 0;
const OVERFLOW: u8 = 1;

/// Where a long row lies. Its pages have consecutive ids, and may have room to spare.
#[derive(Clone, Copy)]
pub struct Overflow {
    pub len: u32,
    pub first: PageId,
    pub pages: u32,
}

impl Overflow {
    fn is_needed(row: &[u8], page_size: PageSize) -> bool {
        row.len() > page_size.bytes() - 8
    }

    fn pieces(row: &[u8], page_size: PageSize) -> std::slice::Chunks<'_, u8> {
        row.chunks(page_size.bytes() - page::HEADER_BYTES)
    }

    /// Writes a row to new pages, or to `old` if it has room.
    pub fn write(data: &mut Pager, row: &[u8], old: Option<Self>) -> Result<Self> {
        let len = u32::try_from(row.len()).map_err(|_| Error::RowTooLong)?;
        let pieces = Self::pieces(row, data.page_size());
        let reused = old.filter(|old| pieces.len() <= old.pages as usize);
        let overflow = match reused {
            Some(old) => Self { len, ..old },
            None => Self { len, first: data.reserve_ids(pieces.len())?, pages: pieces.len() as u32 },
        };
        for (piece, id) in pieces.zip((overflow.first.0..).map(PageId)) {
            let page = if reused.is_some() { data.page_mut(id)? } else { data.create(id)? };
            put(page, page::HEADER_BYTES, piece);
        }
        Ok(overflow)
    }

    fn to_bytes(self) -> [u8; 12] {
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

/// The pages that new rows go to.
pub trait RowPages {
    fn page_size(&self) -> PageSize;
    /// The page that took the last row.
    fn last_page(&mut self) -> Result<Option<(PageId, &mut [u8])>>;
    /// A new page of zeros.
    fn next_page(&mut self) -> Result<(PageId, &mut [u8])>;
    fn write_overflow(&mut self, row: &[u8]) -> Result<Overflow>;

    #[inline(always)]
    fn append(&mut self, row: &[u8]) -> Result<RowId> {
        if Overflow::is_needed(row, self.page_size()) {
            let stub = self.write_overflow(row)?.to_bytes();
            return self.append_cell(OVERFLOW, &stub);
        }
        self.append_cell(INLINE, row)
    }

    #[inline(always)]
    fn append_cell(&mut self, tag: u8, body: &[u8]) -> Result<RowId> {
        if let Some((id, page)) = self.last_page()?
            && let Some(slot) = page::append(page, tag, body)
        {
            return Ok(RowId { page: id, slot });
        }
        let (id, page) = self.next_page()?;
        Ok(RowId { page: id, slot: page::append(page, tag, body).expect("an empty page holds any cell") })
    }
}

/// Adds and changes rows one at a time.
pub struct RowWriter<'a> {
    pub data: &'a mut Pager,
    /// The page that new rows go to.
    pub tail: &'a mut Option<PageId>,
}

impl RowPages for RowWriter<'_> {
    fn page_size(&self) -> PageSize {
        Pager::page_size(self.data)
    }

    fn last_page(&mut self) -> Result<Option<(PageId, &mut [u8])>> {
        let Some(id) = *self.tail else { return Ok(None) };
        Ok(Some((id, self.data.page_mut(id)?)))
    }

    fn next_page(&mut self) -> Result<(PageId, &mut [u8])> {
        let (id, page) = self.data.allocate()?;
        *self.tail = Some(id);
        Ok((id, page))
    }

    fn write_overflow(&mut self, row: &[u8]) -> Result<Overflow> {
        Overflow::write(self.data, row, None)
    }
}

impl RowWriter<'_> {
    /// Empties a row's slot for good.
    pub fn remove(&mut self, id: RowId) -> Result<()> {
        page::resize(self.data.page_mut(id.page)?, id.slot, 0);
        Ok(())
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
            stub = Overflow::write(self.data, row, old_pages)?.to_bytes();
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
}
