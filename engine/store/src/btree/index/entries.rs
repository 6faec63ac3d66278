//! A node's entries in the open, and writing them as a node.

use std::ops::Range;

use super::inline_key_bytes;
use super::node::{Node, NodeLayout, REACH, REACH_BLOCK, SLACK_BYTES, TAILS, WIDE};
use crate::bytes::{Records, common_prefix, put, put_u16};
use crate::paging::{PageSize, RowId};
use crate::probe::Reach;

/// An entry of a node: a key as nodes hold it, and a row or a child.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub target: RowId,
    pub reach: Reach,
}

/// Entries in order.
#[derive(Default)]
pub struct Entries {
    keys: Records,
    targets: Vec<(RowId, Reach)>,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Entry<'_> {
        Entry { key: self.keys.get(index), target: self.targets[index].0, reach: self.targets[index].1 }
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.keys.push(entry.key);
        self.targets.push((entry.target, entry.reach));
    }

    pub fn extend_from_node(&mut self, node: &Node, entries: Range<usize>) {
        for entry in entries {
            node.write_key(entry, self.keys.open());
            self.keys.end_record();
            self.targets.push((node.target(entry), node.reach(entry)));
        }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.targets.clear();
    }

    pub fn greatest_reach(&self, range: Range<usize>) -> Reach {
        self.targets[range].iter().map(|target| target.1).max().unwrap_or(0)
    }
}

/// The layout that a stretch of entries needs, kept up as the stretch grows.
#[derive(Clone, Copy)]
pub struct NodePlan {
    layout: NodeLayout,
    page_bytes: usize,
    first: usize,
    longest_key: usize,
    tail_bytes: usize,
}

impl NodePlan {
    /// A plan for no entries yet, starting at `first`.
    pub fn new(level: u8, has_reach: bool, page_size: PageSize, first: usize) -> Self {
        let layout = NodeLayout { level, flags: if has_reach { REACH } else { 0 }, ..NodeLayout::default() };
        Self { layout, page_bytes: page_size.bytes(), first, longest_key: 0, tail_bytes: 0 }
    }

    pub fn range(&self) -> Range<usize> {
        self.first..self.first + self.layout.count
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.layout.tails_at() + self.tail_bytes + SLACK_BYTES
    }

    #[inline]
    pub fn fits(&self) -> bool {
        self.bytes() <= self.page_bytes
    }

    /// The plan with one more entry, which would come next in `entries`.
    #[inline(always)]
    pub fn with(mut self, entries: &Entries, entry: Entry) -> Self {
        let tail_len = |key: &[u8], prefix_len: usize| key.len().saturating_sub(prefix_len + 7);
        let Range { start, end } = self.range();
        if start == end {
            // The cap keeps the row id that ends a long key out of the heads, where it would break their order.
            self.layout.prefix_len = entry.key.len().min(inline_key_bytes(self.page_bytes) - 8);
            self.layout.runs = 1;
        } else {
            let prefix_len = common_prefix(&entries.keys.get(start)[..self.layout.prefix_len], entry.key);
            if prefix_len < self.layout.prefix_len {
                self.layout.prefix_len = prefix_len;
                self.tail_bytes = (start..end).map(|index| tail_len(entries.keys.get(index), prefix_len)).sum();
            }
            self.layout.runs += usize::from(!entry.target.follows(entries.targets[end - 1].0));
        }
        self.layout.count += 1;
        self.tail_bytes += tail_len(entry.key, self.layout.prefix_len);
        self.longest_key = self.longest_key.max(entry.key.len());
        self.layout.flags |= match self.longest_key - self.layout.prefix_len {
            0..4 => 0,
            4..8 => WIDE,
            _ => WIDE | TAILS,
        };
        self
    }

    /// Writes the planned entries over a page.
    pub fn write(&self, entries: &Entries, page: &mut [u8]) {
        let layout = self.layout;
        put(page, 0, &layout.to_bytes());
        put(page, layout.runs_at() - layout.prefix_len, &entries.keys.get(self.first)[..layout.prefix_len]);
        let (mut run_at, mut tail_bytes, mut previous) = (layout.runs_at(), 0, None);
        let (heads_at, tail_ends_at, tails_at) = (layout.heads_at(), layout.tail_ends_at(), layout.tails_at());
        for (position, index) in self.range().enumerate() {
            let (suffix, target) = (&entries.keys.get(index)[layout.prefix_len..], entries.targets[index].0);
            if !previous.replace(target).is_some_and(|previous| target.follows(previous)) {
                put(page, run_at, &run_bytes(position, target));
                run_at += super::node::RUN_BYTES;
            }
            let head = layout.head_of(suffix);
            if layout.has(WIDE) {
                put(page, heads_at + 8 * position, &head.to_le_bytes());
            } else {
                put(page, heads_at + 4 * position, &(head as u32).to_le_bytes());
            }
            if layout.has(TAILS) {
                put(page, tails_at + tail_bytes, layout.tail_of(suffix));
                tail_bytes += layout.tail_of(suffix).len();
                put_u16(page, tail_ends_at + 2 * position, tail_bytes);
            }
        }
        if layout.has(REACH) {
            let targets = &entries.targets[self.range()];
            let maxima = targets.chunks(REACH_BLOCK).filter_map(|block| block.iter().map(|target| target.1).max());
            let places = page[layout.reaches_at()..].as_chunks_mut().0;
            places.iter_mut().zip(targets.iter().map(|t| t.1).chain(maxima)).for_each(|(p, r)| *p = r.to_le_bytes());
        }
        page[tails_at + tail_bytes..].fill(0);
    }
}

#[inline]
pub fn run_bytes(first: usize, target: RowId) -> [u8; super::node::RUN_BYTES] {
    (first as u64 | u64::from(target.slot) << 16 | u64::from(target.page.0) << 32).to_le_bytes()
}
