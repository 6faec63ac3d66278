//! The names of pages and rows.

use crate::bytes::{get_u16, get_u32};
use crate::memory::BLOCK_BYTES;

/// A page's logical number, which stays the same when the page moves in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId(pub u32);

impl PageId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A row of the data cache. In an inner node, `page` is the child and `slot` is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowId {
    pub page: PageId,
    pub slot: u16,
}

impl RowId {
    pub const BYTES: usize = 6;

    pub fn child(page: PageId) -> Self {
        Self { page, slot: 0 }
    }

    #[inline]
    pub fn follows(self, previous: Self) -> bool {
        self.page == previous.page && self.slot == previous.slot.wrapping_add(1)
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let ([a, b], [c, d, e, f]) = (self.slot.to_le_bytes(), self.page.0.to_le_bytes());
        [a, b, c, d, e, f]
    }

    #[inline]
    pub fn read(bytes: &[u8]) -> Self {
        Self { slot: get_u16(bytes, 0) as u16, page: PageId(get_u32(bytes, 2)) }
    }
}

/// A power of two from 4 KiB to 64 KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageSize(u32);

impl PageSize {
    pub const MIN: Self = Self(4096);
    pub const MAX: Self = Self(BLOCK_BYTES as u32);

    pub fn new(bytes: u64) -> Option<Self> {
        let allowed = u64::from(Self::MIN.0)..=u64::from(Self::MAX.0);
        (bytes.is_power_of_two() && allowed.contains(&bytes)).then_some(Self(bytes as u32))
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn per_block(self) -> usize {
        BLOCK_BYTES / self.bytes()
    }
}
