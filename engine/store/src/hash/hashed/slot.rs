//! The words of a hash index.

use std::ops::Range;

use crate::memory::prefetch;

const LINE_BYTES: usize = 64;

/// Zero if empty. Otherwise, from the top: a set bit, twenty bits of the key's hash, whether the key has several rows,
/// and then the first of those among the members, or else the one row's further cache lines, block and offset.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Slot(pub u64);

impl Slot {
    pub const MOST_BLOCKS: usize = 1 << 24;
    pub const HAS_SEVERAL: u64 = 1 << 42;
    const ROW: u64 = Self::HAS_SEVERAL - 1;

    #[inline(always)]
    fn tag(hash: u64) -> u64 {
        1 << 63 | hash << 43
    }

    #[inline(always)]
    pub fn new(hash: u64, block: usize, bytes: Range<usize>) -> Self {
        let further_lines = ((bytes.end - 1) / LINE_BYTES - bytes.start / LINE_BYTES).min(3);
        Self(Self::tag(hash) | (further_lines << 40 | block << 16 | bytes.start) as u64)
    }

    pub fn with_members(self, first: usize) -> Self {
        Self(self.0 & !Self::ROW | Self::HAS_SEVERAL | first as u64)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn suits(self, hash: u64) -> bool {
        (self.0 ^ Self::tag(hash)) >> 43 == 0
    }

    #[inline(always)]
    pub fn first_member(self) -> Option<usize> {
        (self.0 & Self::HAS_SEVERAL != 0).then_some((self.0 & Self::ROW) as usize)
    }

    #[inline(always)]
    pub fn block(self) -> usize {
        (self.0 >> 16) as usize % Self::MOST_BLOCKS
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        usize::from(self.0 as u16)
    }

    /// Asks for the row's cache lines. Asking twice for one costs less than a branch.
    #[inline(always)]
    pub fn prefetch(self, block: &[u8]) {
        let further_lines = (self.0 >> 40) as usize & 3;
        [0, further_lines.min(1), further_lines.min(2), further_lines]
            .into_iter()
            .for_each(|line| prefetch(block, self.offset() + line * LINE_BYTES));
    }
}

/// A row of a key that has several: its slot's place, its batch, and its address. Members sort as their rows came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member(u128);

impl Member {
    pub fn new(place: usize, batch: u64, row: Slot) -> Self {
        Self((place as u128) << 96 | u128::from(batch) << 40 | (row.block() << 16 | row.offset()) as u128)
    }

    pub fn place(self) -> usize {
        (self.0 >> 96) as usize
    }

    #[inline(always)]
    pub fn row(self) -> Slot {
        Slot(self.0 as u64 % (1 << 40))
    }
}
