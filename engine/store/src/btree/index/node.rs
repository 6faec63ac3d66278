//! Reading one node. Leaves and inner nodes share a layout, which docs/format.md draws.

use std::ops::Range;

use crate::bytes::{field, get_u16, leading_word};
use crate::paging::RowId;
use crate::probe::Reach;

pub const HEADER_BYTES: usize = 8;
pub const RUN_BYTES: usize = 2 + RowId::BYTES;
/// Heads are read eight bytes at a time, whatever their width.
pub const SLACK_BYTES: usize = 4;
/// This many entries share one greatest reach.
pub const REACH_BLOCK: usize = 16;
pub const REACH_BYTES: usize = 16;

pub const WIDE: u8 = 1;
pub const TAILS: u8 = 2;
pub const REACH: u8 = 4;

/// The header, from which the place of every section follows.
#[derive(Clone, Copy, Default)]
pub struct NodeLayout {
    pub level: u8,
    pub flags: u8,
    pub count: usize,
    pub prefix_len: usize,
    pub runs: usize,
}

impl NodeLayout {
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn head_bytes(&self) -> usize {
        4 << (self.flags & WIDE)
    }

    #[inline]
    pub fn runs_at(&self) -> usize {
        HEADER_BYTES + self.prefix_len
    }

    #[inline]
    pub fn heads_at(&self) -> usize {
        self.runs_at() + self.runs * RUN_BYTES
    }

    #[inline]
    pub fn reaches_at(&self) -> usize {
        self.heads_at() + self.count * self.head_bytes()
    }

    #[inline]
    pub fn maxima_at(&self) -> usize {
        self.reaches_at() + self.count * REACH_BYTES
    }

    #[inline]
    pub fn tail_ends_at(&self) -> usize {
        if self.has(REACH) {
            self.maxima_at() + self.count.div_ceil(REACH_BLOCK) * REACH_BYTES
        } else {
            self.reaches_at()
        }
    }

    #[inline]
    pub fn tails_at(&self) -> usize {
        self.tail_ends_at() + if self.has(TAILS) { 2 * self.count } else { 0 }
    }

    /// The number that stands for a key's suffix: its first bytes, then its length up to the head's width.
    /// Heads order as their suffixes do, and are equal only for equal suffixes or if both have a tail.
    #[inline]
    pub fn head_of(&self, suffix: &[u8]) -> u64 {
        let (word, width) = (leading_word(suffix), self.head_bytes());
        let shift = 64 - 8 * width;
        ((word >> shift) & !0xff) | suffix.len().min(width) as u64
    }

    /// The part of a suffix that its head does not hold.
    #[inline]
    pub fn tail_of<'k>(&self, suffix: &'k [u8]) -> &'k [u8] {
        suffix.get(self.head_bytes() - 1..).unwrap_or_default()
    }

    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let first = u16::from_le_bytes([self.level, self.flags]);
        bytemuck::cast([first, self.count as u16, self.prefix_len as u16, self.runs as u16].map(u16::to_le))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Node<'a> {
    pub page: &'a [u8],
    pub layout: NodeLayout,
}

/// Whether every accessor of [`Node`] stays inside the page.
pub fn is_valid(page: &[u8]) -> bool {
    let node = Node::new(page);
    let layout = node.layout;
    if layout.tails_at() + SLACK_BYTES > page.len() || !(1..=layout.count).contains(&layout.runs) {
        return false;
    }
    let firsts = (0..layout.runs).map(|run| node.run(run).0).chain([layout.count]);
    node.run(0).0 == 0
        && firsts.is_sorted_by(|a, b| a < b)
        && (!layout.has(TAILS) || (0..=layout.count).map(|entries| node.tail_extent(entries)).is_sorted())
        && node.used_bytes() <= page.len()
}

impl<'a> Node<'a> {
    #[inline]
    pub fn new(page: &'a [u8]) -> Self {
        let header: [u8; HEADER_BYTES] = field(page, 0);
        let (count, prefix_len, runs) = (get_u16(&header, 2), get_u16(&header, 4), get_u16(&header, 6));
        Self { page, layout: NodeLayout { level: header[0], flags: header[1], count, prefix_len, runs } }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.layout.count
    }

    #[inline]
    pub fn is_leaf(&self) -> bool {
        self.layout.level == 0
    }

    pub fn used_bytes(&self) -> usize {
        self.layout.tails_at() + self.tail_extent(self.len()) + SLACK_BYTES
    }

    #[inline]
    pub fn prefix(&self) -> &'a [u8] {
        &self.page[HEADER_BYTES..self.layout.runs_at()]
    }

    #[inline]
    pub fn head(&self, entry: usize) -> u64 {
        let width = self.layout.head_bytes();
        u64::from_le_bytes(field(self.page, self.layout.heads_at() + entry * width)) & (u64::MAX >> (64 - 8 * width))
    }

    /// The bytes taken by the tails of the first `entries`.
    #[inline]
    pub fn tail_extent(&self, entries: usize) -> usize {
        if entries == 0 || !self.layout.has(TAILS) {
            return 0;
        }
        get_u16(self.page, self.layout.tail_ends_at() + 2 * (entries - 1))
    }

    #[inline]
    pub fn tail(&self, entry: usize) -> &'a [u8] {
        &self.page[self.layout.tails_at()..][self.tail_extent(entry)..self.tail_extent(entry + 1)]
    }

    /// Appends an entry's key, as the node holds it.
    #[inline]
    pub fn write_key(&self, entry: usize, out: &mut Vec<u8>) {
        let (head, width) = (self.head(entry), self.layout.head_bytes());
        out.extend_from_slice(self.prefix());
        let len = out.len() + usize::from(head as u8).min(width - 1);
        out.extend_from_slice(&(head << (64 - 8 * width)).to_be_bytes());
        out.truncate(len);
        if self.layout.has(TAILS) {
            out.extend_from_slice(self.tail(entry));
        }
    }

    /// A run's first entry and that entry's target. The entries after it point to the slots that follow.
    #[inline]
    pub fn run(&self, run: usize) -> (usize, RowId) {
        let bytes: [u8; RUN_BYTES] = field(self.page, self.layout.runs_at() + run * RUN_BYTES);
        (get_u16(&bytes, 0), RowId::read(&bytes[2..]))
    }

    /// How many runs start before `entry`.
    #[inline]
    pub fn runs_before(&self, entry: usize) -> usize {
        if self.layout.runs == self.len() {
            return entry.min(self.len());
        }
        let runs = self.page[self.layout.runs_at()..self.layout.heads_at()].as_chunks::<RUN_BYTES>().0;
        runs.partition_point(|run| get_u16(run, 0) < entry)
    }

    #[inline]
    pub fn target(&self, entry: usize) -> RowId {
        let (first, target) = self.run(self.runs_before(entry + 1) - 1);
        RowId { page: target.page, slot: target.slot.wrapping_add((entry - first) as u16) }
    }

    #[inline]
    pub fn reach(&self, entry: usize) -> Reach {
        if self.layout.has(REACH) { self.reach_at(self.layout.reaches_at(), entry) } else { Reach::MAX }
    }

    #[inline]
    fn reach_at(&self, section: usize, index: usize) -> Reach {
        Reach::from_le_bytes(field(self.page, section + index * REACH_BYTES))
    }

    /// Takes from one end of `entries` the next whose reach is at least `least`.
    #[inline]
    pub fn next_reaching(&self, entries: &mut Range<usize>, least: Reach, reverse: bool) -> Option<usize> {
        loop {
            let entry = if reverse { entries.next_back() } else { entries.next() }?;
            if least == 0 || !self.layout.has(REACH) {
                return Some(entry);
            }
            let block = entry / REACH_BLOCK;
            if self.reach_at(self.layout.maxima_at(), block) >= least {
                if self.reach(entry) >= least {
                    return Some(entry);
                }
            } else if reverse {
                entries.end = block * REACH_BLOCK;
            } else {
                entries.start = (block + 1) * REACH_BLOCK;
            }
        }
    }
}
