//! A stored row is its cells, each after a mark that gives its length.
//!
//! The marks of short cells are not ASCII, so one search of many rows can show that none needs quoting.

use super::{Cells, NULL, Span};

const SHORT: u8 = 0x80;
const NULL_MARK: u8 = 0xfe;
const LONG_MARK: u8 = 0xff;

#[inline(always)]
fn put_mark(out: &mut Vec<u8>, cell: Option<&[u8]>) {
    match cell.map(<[u8]>::len) {
        None => out.push(NULL_MARK),
        Some(len) if len < usize::from(NULL_MARK - SHORT) => out.push(SHORT + len as u8),
        Some(len) => {
            out.push(LONG_MARK);
            out.extend_from_slice(&(len as u32).to_le_bytes());
        }
    }
}

#[inline]
pub fn put(out: &mut Vec<u8>, cell: Option<&[u8]>) {
    put_mark(out, cell);
    out.extend_from_slice(cell.unwrap_or_default());
}

/// The same for a cell of a column, which is faster.
#[inline(always)]
pub fn put_from(out: &mut Vec<u8>, cells: &Cells, row: usize) {
    put_mark(out, cells.get(row));
    cells.append_to(row, out);
}

/// The spans of the cells from `at` to the end.
#[inline]
pub fn spans(bytes: &[u8], mut at: usize) -> impl Iterator<Item = Span> {
    std::iter::from_fn(move || {
        let (start, len) = match *bytes.get(at)? {
            NULL_MARK => {
                at += 1;
                return Some(NULL);
            }
            LONG_MARK => (at + 5, u32::from_le_bytes(*bytes[at + 1..].first_chunk()?) as usize),
            mark => (at + 1, usize::from(mark & !SHORT)),
        };
        at = start + len;
        Some([start as u32, at as u32])
    })
}

#[inline]
pub fn cells(row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    spans(row, 0).map(|[start, end]| row.get(start as usize..end as usize))
}
