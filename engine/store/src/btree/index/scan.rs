//! Walking the entries of a span, in either direction, a stretch at a time.

use crate::Result;
use crate::paging::pager::Pages;
use crate::probe::Scan;
use std::ops::Range;

use super::Shape;
use super::node::Node;
use super::search::Count;

/// The entries or children to look at, given how many of a node's keys are below each bound of a span.
#[inline]
pub fn candidates(node: &Node, below_low: usize, below_high: usize) -> Range<usize> {
    // The child before a separator may hold keys up to that separator.
    below_low.saturating_sub(usize::from(!node.is_leaf()))..below_high
}

impl Scan {
    /// Shows entries to `take` until it returns false or they run out. Returns whether there may be more.
    pub(crate) fn advance<D: Pages>(
        &mut self,
        shape: &Shape,
        index: &mut impl Pages,
        data: &mut D,
        mut take: impl FnMut(&Node, usize, &mut D) -> Result<bool>,
    ) -> Result<bool> {
        let span = &self.span;
        let stack = self.stack.get_or_insert_with(|| Vec::from_iter((shape.height > 0).then_some((shape.root, None))));
        loop {
            let is_bottom = stack.len() == usize::from(shape.height);
            let Some((page, entries)) = stack.last_mut() else { return Ok(false) };
            let node = Node::new(index.page(*page)?);
            let entries = match entries {
                Some(entries) => entries,
                None => {
                    let low = node.count(&span.low, Count::Below, data)?;
                    let high =
                        if span.high.is_empty() { node.len() } else { node.count(&span.high, Count::Below, data)? };
                    entries.insert(candidates(&node, low, high))
                }
            };
            if is_bottom {
                while let Some(entry) = node.next_reaching(entries, span.reach, span.reverse) {
                    if !take(&node, entry, data)? {
                        return Ok(true);
                    }
                }
            } else if let Some(child) = node.next_reaching(entries, span.reach, span.reverse) {
                stack.push((node.target(child).page, None));
                continue;
            }
            stack.pop();
        }
    }
}
