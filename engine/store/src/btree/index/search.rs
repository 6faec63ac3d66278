//! Finding a key's place in a node.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use super::inline_key_bytes;
use super::node::{Node, TAILS};
use crate::Result;
use crate::btree::data;
use crate::bytes::field;
use crate::memory::prefetch;
use crate::paging::RowId;
use crate::paging::pager::Pages;

/// Whether entries equal to the key are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Below,
    AtMost,
}

impl Count {
    #[inline]
    fn includes(self, entry_to_key: Ordering) -> bool {
        entry_to_key.is_lt() || (self == Self::AtMost && entry_to_key.is_eq())
    }
}

/// A binary search over a node's heads that can be advanced a step at a time, so that many overlap their misses.
#[derive(Clone, Copy, Default)]
pub struct Search<'a> {
    heads: &'a [u8],
    width: usize,
    mask: u64,
    /// The search counts the heads below this.
    bound: u64,
    base: usize,
    size: usize,
}

impl<'a> Search<'a> {
    /// `key` must not be long.
    #[inline(always)]
    pub fn start(node: &Node<'a>, key: &[u8], count: Count) -> Self {
        let (layout, prefix) = (node.layout, node.prefix());
        let width = layout.head_bytes();
        let (heads, mask) = (&node.page[layout.heads_at()..], u64::MAX >> (64 - 8 * width));
        let search = Self { heads, width, mask, bound: 0, base: 0, size: 0 };
        let shared = &key[..key.len().min(prefix.len())];
        match compare(shared, prefix) {
            Ordering::Less => search,
            Ordering::Greater => Self { base: node.len(), ..search },
            Ordering::Equal => {
                let suffix = &key[prefix.len()..];
                let counts_equal = count == Count::AtMost && suffix.len() < width;
                prefetch(heads, node.len() / 2 * width);
                Self { bound: layout.head_of(suffix) + u64::from(counts_equal), size: node.len(), ..search }
            }
        }
    }

    #[inline]
    fn is_below(&self, entry: usize) -> bool {
        u64::from_le_bytes(field(self.heads, entry * self.width)) & self.mask < self.bound
    }

    /// Halves the heads that are left, unless they are too few to span several cache lines. Returns whether it did.
    #[inline]
    pub fn step(&mut self) -> bool {
        let is_wide = self.size * self.width > 64;
        if is_wide {
            let half = self.size / 2;
            self.base = select_unpredictable(self.is_below(self.base + half), self.base + half, self.base);
            self.size -= half;
            prefetch(self.heads, (self.base + self.size / 2) * self.width);
        }
        is_wide
    }

    /// The number of entries counted. The arguments are those that the search started with.
    #[inline(always)]
    pub fn finish(&self, node: &Node, key: &[u8], count: Count) -> usize {
        if self.size == 0 {
            return self.base;
        }
        let left = self.base..self.base + self.size;
        let first = self.base
            + if self.width == 8 {
                self.heads.as_chunks().0[left].partition_point(|head| u64::from_le_bytes(*head) < self.bound)
            } else {
                self.heads.as_chunks().0[left].partition_point(|head| u64::from(u32::from_le_bytes(*head)) < self.bound)
            };
        let suffix = &key[node.layout.prefix_len..];
        if suffix.len() < self.width || !node.layout.has(TAILS) {
            return first;
        }
        // Entries with the key's own head differ in their tails. There are seldom many, so gallop.
        let tail = node.layout.tail_of(suffix);
        let counted = |entry| node.head(entry) == self.bound && count.includes(node.tail(entry).cmp(tail));
        let (mut low, mut stride) = (first, 1);
        while low + stride <= node.len() && counted(low + stride - 1) {
            (low, stride) = (low + stride, stride * 2);
        }
        let mut high = node.len().min(low + stride - 1);
        while low < high {
            let middle = low.midpoint(high);
            if counted(middle) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

/// Prefixes are mostly short, and then a call to memcmp costs more than the comparison.
#[inline(always)]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    if a.len() <= 8 && b.len() <= 8 {
        (crate::bytes::leading_word(a), a.len()).cmp(&(crate::bytes::leading_word(b), b.len()))
    } else {
        a.cmp(b)
    }
}

impl Node<'_> {
    #[inline]
    pub fn is_long(&self, key: &[u8]) -> bool {
        key.len() > inline_key_bytes(self.page.len())
    }

    /// `key` must not be long.
    #[inline(always)]
    pub fn count_short(&self, key: &[u8], count: Count) -> usize {
        Search::start(self, key, count).finish(self, key, count)
    }

    #[inline]
    pub fn count(&self, key: &[u8], count: Count, data: &mut impl Pages) -> Result<usize> {
        if !self.is_long(key) {
            return Ok(self.count_short(key, count));
        }
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if count.includes(self.compare_long(middle, key, data)?) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    /// `key` must not be long.
    #[inline]
    pub fn holds_short(&self, entry: usize, key: &[u8]) -> bool {
        let Some((prefix, suffix)) = key.split_at_checked(self.layout.prefix_len) else { return false };
        self.head(entry) == self.layout.head_of(suffix)
            && compare(prefix, self.prefix()).is_eq()
            && (suffix.len() < self.layout.head_bytes() || self.tail(entry) == self.layout.tail_of(suffix))
    }

    pub fn holds(&self, entry: usize, key: &[u8], data: &mut impl Pages) -> Result<bool> {
        Ok(if self.is_long(key) { self.compare_long(entry, key, data)?.is_eq() } else { self.holds_short(entry, key) })
    }

    /// Reads the entry's whole key only if the part in the node cannot decide.
    fn compare_long(&self, entry: usize, key: &[u8], data: &mut impl Pages) -> Result<Ordering> {
        let (mut stored, inline) = (Vec::new(), inline_key_bytes(self.page.len()));
        self.write_key(entry, &mut stored);
        if stored.starts_with(&key[..inline]) {
            complete_key(&mut stored, 0, self.page.len(), data)?;
        }
        Ok(stored.as_slice().cmp(key))
    }
}

/// Turns `buffer[start..]`, a key as a node holds it, into the whole key.
pub fn complete_key(buffer: &mut Vec<u8>, start: usize, page_bytes: usize, data: &mut impl Pages) -> Result<()> {
    if buffer.len() - start == inline_key_bytes(page_bytes) + RowId::BYTES {
        let whole = RowId::read(&buffer[buffer.len() - RowId::BYTES..]);
        buffer.truncate(start);
        data::read(data, whole, buffer)?;
    }
    Ok(())
}
