//! Changing the tree an entry at a time, with splits.

use std::ops::Range;

use super::entries::{Entries, Entry, NodePlan};
use super::node::Node;
use super::search::Count;
use super::splice::{extend_reach, splice};
use super::{Shape, separator};
use crate::Result;
use crate::paging::pager::{Pager, Pages};
use crate::paging::{PageId, RowId};

/// The way down to a key's place, after all equal keys, and what is needed to change the tree there.
#[derive(Default)]
pub struct Cursor {
    /// From the root: each node, and how many of its entries are at most the key.
    pub(super) path: Vec<(PageId, usize)>,
    /// Whether the place is after every entry of the tree.
    pub(super) at_end: bool,
    scratch: Vec<u8>,
}

impl Cursor {
    /// Goes to `key`, and returns the last row that has it.
    pub fn seek(
        &mut self,
        shape: &Shape,
        mut index: &mut Pager,
        mut data: &mut Pager,
        key: &[u8],
    ) -> Result<Option<RowId>> {
        self.path.clear();
        self.at_end = true;
        let mut page = shape.root;
        for level in (0..shape.height).rev() {
            let node = Node::new(index.page(page)?);
            let count = node.count(key, Count::AtMost, &mut data)?;
            self.at_end &= count == node.len();
            if level > 0 {
                self.path.push((page, count.max(1)));
                page = node.target(count.max(1) - 1).page;
            } else {
                self.path.push((page, count));
                if count > 0 && node.holds(count - 1, key, &mut data)? {
                    return Ok(Some(node.target(count - 1)));
                }
            }
        }
        Ok(None)
    }

    /// Adds an entry at the cursor.
    pub fn insert(&mut self, shape: &mut Shape, index: &mut Pager, entry: Entry) -> Result<()> {
        shape.entries += 1;
        if shape.has_reach {
            for &(page, count) in self.path.iter().rev().skip(1) {
                extend_reach(index.page_mut(page)?, count - 1, entry.reach);
            }
        }
        self.change_leaf(shape, index, entry, true)
    }

    /// Points the entry that [`Self::seek`] found to another row.
    pub fn redirect(&mut self, shape: &mut Shape, mut index: &mut Pager, target: RowId) -> Result<()> {
        let &(page, count) = self.path.last().expect("an entry was found");
        let mut found = Entries::default();
        found.extend_from_node(&Node::new(index.page(page)?), count - 1..count);
        self.at_end = false;
        self.change_leaf(shape, index, Entry { target, ..found.get(0) }, false)
    }

    fn change_leaf(&mut self, shape: &mut Shape, index: &mut Pager, entry: Entry, insert: bool) -> Result<()> {
        if let Some(&(page, count)) = self.path.last() {
            let page = index.page_mut(page)?;
            let before = Node::new(page).used_bytes() as u64;
            if splice(page, count - usize::from(!insert), entry, insert, &mut self.scratch) {
                shape.used_bytes = shape.used_bytes.saturating_sub(before) + Node::new(page).used_bytes() as u64;
                return Ok(());
            }
        }
        let mut new = Entries::default();
        new.push(entry);
        self.rewrite(shape, index, 0, new, !insert)
    }

    /// Writes the path's last node anew, with `new` after the entry at the cursor or in its place. Splits go upwards.
    pub(super) fn rewrite(
        &mut self,
        shape: &mut Shape,
        index: &mut Pager,
        mut level: u8,
        mut new: Entries,
        mut replaces: bool,
    ) -> Result<()> {
        loop {
            let (mut entries, step) = (Entries::default(), self.path.pop());
            // What a parent knows the first piece by. The leftmost node of a level has the empty key.
            let mut fence = Entries::default();
            if let Some((page, count)) = step {
                let node = Node::new(index.page_mut(page)?);
                shape.used_bytes = shape.used_bytes.saturating_sub(node.used_bytes() as u64);
                entries.extend_from_node(&node, 0..count - usize::from(replaces));
                (0..new.len()).for_each(|entry| entries.push(new.get(entry)));
                entries.extend_from_node(&node, count..node.len());
            } else {
                entries = new;
            }
            let mut pieces = Vec::new();
            self.divide(shape, index, level, &entries, 0..entries.len(), &mut pieces);
            if let Some(&(parent, count)) = self.path.last().filter(|_| pieces.len() > 1) {
                fence.extend_from_node(&Node::new(index.page_mut(parent)?), count - 1..count);
            }
            new = Entries::default();
            for plan in &pieces {
                let Range { start, end } = plan.range();
                let (page, bytes) = match step.filter(|_| start == 0) {
                    Some((page, _)) => (page, index.page_mut(page)?),
                    None => index.allocate()?,
                };
                plan.write(&entries, bytes);
                shape.used_bytes += plan.bytes() as u64;
                let key = match start {
                    0 if fence.len() == 0 => &[],
                    0 => fence.get(0).key,
                    _ if level > 0 => entries.get(start).key,
                    _ => separator(entries.get(start - 1).key, entries.get(start).key, index.page_size()),
                };
                new.push(Entry { key, target: RowId::child(page), reach: entries.greatest_reach(start..end) });
            }
            if step.is_none() {
                (shape.root, shape.height) = (new.get(0).target.page, level + 1);
            }
            if pieces.len() == 1 {
                return Ok(());
            }
            shape.splits += pieces.len() as u64 - 1;
            (level, replaces) = (level + 1, true);
        }
    }

    /// Cuts entries into pieces that fit: in halves, except that growth at the end leaves a full node behind.
    fn divide(
        &self,
        shape: &Shape,
        index: &Pager,
        level: u8,
        entries: &Entries,
        range: Range<usize>,
        out: &mut Vec<NodePlan>,
    ) {
        let empty = NodePlan::new(level, shape.has_reach, index.page_size(), range.start);
        let plan = range.clone().fold(empty, |plan, entry| plan.with(entries, entries.get(entry)));
        if plan.fits() {
            return out.push(plan);
        }
        let cut =
            if self.at_end && range.end == entries.len() { range.end - 1 } else { range.start.midpoint(range.end) };
        self.divide(shape, index, level, entries, range.start..cut, out);
        self.divide(shape, index, level, entries, cut..range.end, out);
    }
}
