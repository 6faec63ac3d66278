//! A slotted page: a count, then for each slot the distance of its cell from the end of the page.

use std::ops::Range;

use crate::bytes::{get_u16, put, put_u16};

/// The count, which is zero on an overflow page.
pub const HEADER_BYTES: usize = 2;

#[inline]
fn count(page: &[u8]) -> usize {
    get_u16(page, 0)
}

/// The bytes taken by the first `slots` cells.
#[inline]
fn extent(page: &[u8], slots: usize) -> usize {
    if slots == 0 { 0 } else { get_u16(page, 2 * slots) }
}

#[inline]
fn free_bytes(page: &[u8]) -> usize {
    page.len() - HEADER_BYTES - 2 * count(page) - extent(page, count(page))
}

pub fn is_valid(page: &[u8]) -> bool {
    let slots = count(page);
    let Some(room) = page.len().checked_sub(HEADER_BYTES + 2 * slots) else { return false };
    (0..=slots).map(|slots| extent(page, slots)).is_sorted() && extent(page, slots) <= room
}

/// Where a slot's cell lies. A slot that does not exist, or whose row has moved, is empty.
#[inline]
pub fn cell(page: &[u8], slot: u16) -> Range<usize> {
    let slot = usize::from(slot);
    if slot < count(page) { page.len() - extent(page, slot + 1)..page.len() - extent(page, slot) } else { 0..0 }
}

/// Adds a cell of a tag and a body if there is room, and returns its slot.
#[inline]
pub fn append(page: &mut [u8], tag: u8, body: &[u8]) -> Option<u16> {
    if free_bytes(page) < 3 + body.len() {
        return None;
    }
    let slot = count(page);
    let distance = extent(page, slot) + 1 + body.len();
    let start = page.len() - distance;
    page[start] = tag;
    put(page, start + 1, body);
    put_u16(page, 2 * (slot + 1), distance);
    put_u16(page, 0, slot + 1);
    Some(slot as u16)
}

/// Gives an existing slot a cell of `len` bytes if there is room, and returns it to be filled.
pub fn resize(page: &mut [u8], slot: u16, len: usize) -> Option<&mut [u8]> {
    let old = cell(page, slot);
    if len > old.len() + free_bytes(page) {
        return None;
    }
    if len != old.len() {
        let lowest = page.len() - extent(page, count(page));
        page.copy_within(lowest..old.start, lowest + old.len() - len);
        for slots in usize::from(slot) + 1..=count(page) {
            put_u16(page, 2 * slots, extent(page, slots) + len - old.len());
        }
    }
    Some(&mut page[old.end - len..old.end])
}
