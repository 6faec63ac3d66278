use std::ops::Range;

use crate::paging::PageId;

/// How far an interval extends. A scan can pass over entries, and whole subtrees, that fall short of a value.
pub type Reach = u128;

/// The entries with `low <= key < high` whose reach is at least `reach`. An empty `high` is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub low: Vec<u8>,
    pub high: Vec<u8>,
    pub reach: Reach,
    /// Whether the greatest key comes first.
    pub reverse: bool,
}

/// A place in a span. It holds no page, so the store may serve others between stretches, but must not change.
#[derive(Clone)]
pub struct Scan {
    pub(crate) span: Span,
    /// By a hashed store, which has no nodes.
    pub(crate) rows_given: usize,
    /// From the root: each node, and its entries yet to be taken. `None` until the walk starts.
    pub(crate) stack: Option<Vec<(PageId, Option<Range<usize>>)>>,
}

impl Scan {
    pub fn new(span: Span) -> Self {
        Self { span, rows_given: 0, stack: None }
    }
}
