//! Taking an entry out of the tree. Nodes are never merged, and one that is left empty is dropped by its parent.

use super::Shape;
use super::entries::{Entries, Entry};
use super::insert::Cursor;
use super::node::Node;
use super::search::Count;
use crate::Result;
use crate::paging::PageId;
use crate::paging::pager::{Pager, Pages};

impl Cursor {
    /// `key` must be in the tree just once.
    pub fn remove(&mut self, shape: &mut Shape, mut index: &mut Pager, data: &mut Pager, key: &[u8]) -> Result<()> {
        self.seek(shape, index, data, key)?;
        shape.entries -= 1;
        while let Some(&(page, count)) = self.path.last() {
            let node = Node::new(index.page(page)?);
            if node.len() > 1 {
                let level = node.layout.level;
                self.at_end = false;
                self.rewrite(shape, index, level, Entries::default(), true)?;
                return if level > 0 && count == 1 { self.lower_fences(shape, index, data, key) } else { Ok(()) };
            }
            shape.used_bytes = shape.used_bytes.saturating_sub(node.used_bytes() as u64);
            self.path.pop();
        }
        (shape.root, shape.height) = (PageId::default(), 0);
        Ok(())
    }

    /// An inner node's first key is the least that it may hold, and equals its parent's key for it. A node that has
    /// lost its first child breaks that rule, and so do those below it on the way to `key`, which that child held.
    fn lower_fences(
        &mut self,
        shape: &mut Shape,
        mut index: &mut Pager,
        mut data: &mut Pager,
        key: &[u8],
    ) -> Result<()> {
        // A split may add a level above, so each round starts from the root.
        for level in (1..shape.height).rev() {
            self.seek(shape, index, data, key)?;
            self.path.truncate(usize::from(shape.height - level));
            let mut fence = Entries::default();
            if let [.., (parent, count), _] = self.path[..] {
                fence.extend_from_node(&Node::new(index.page(parent)?), count - 1..count);
            }
            let node = Node::new(index.page(self.path[self.path.len() - 1].0)?);
            if node.count(key, Count::AtMost, &mut data)? == 0 {
                let mut first = Entries::default();
                let key = if fence.len() == 0 { &[] } else { fence.get(0).key };
                first.push(Entry { key, target: node.target(0), reach: node.reach(0) });
                self.at_end = false;
                self.rewrite(shape, index, level, first, true)?;
            }
        }
        Ok(())
    }
}
