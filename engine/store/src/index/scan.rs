//! Walking the entries of a span, in either direction, a stretch at a time.

use std::ops::Range;

use super::node::Node;
use super::search::Count;
use super::{Reach, Shape};
use crate::Result;
use crate::page::PageId;
use crate::pager::Pages;

/// The entries with `low <= key < high` whose reach is at least `reach`. An empty `high` is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub low: Vec<u8>,
    pub high: Vec<u8>,
    pub reach: Reach,
    /// Whether the greatest key comes first.
    pub reverse: bool,
}

/// The entries or children to look at, given how many of a node's keys are below each bound of a span.
#[inline]
pub fn candidates(node: &Node, below_low: usize, below_high: usize) -> Range<usize> {
    // The child before a separator may hold keys up to that separator.
    below_low.saturating_sub(usize::from(!node.is_leaf()))..below_high
}

/// A place in a span. It holds no page, so the store may serve others between stretches, but must not change.
pub struct Scan {
    pub(crate) span: Span,
    /// By a hashed store, which has no nodes.
    pub(crate) rows_given: usize,
    /// From the root: each node, and its entries yet to be taken. `None` until the walk starts.
    stack: Option<Vec<(PageId, Option<Range<usize>>)>>,
}

impl Scan {
    pub fn new(span: Span) -> Self {
        Self { span, rows_given: 0, stack: None }
    }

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
