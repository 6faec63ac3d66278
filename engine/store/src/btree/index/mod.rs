//! The index cache: a B+tree from byte keys to rows. Equal keys keep the order in which they came.

pub mod entries;
pub mod insert;
pub mod node;
mod remove;
pub mod scan;
pub mod search;
mod splice;

use crate::bytes::common_prefix;
use crate::paging::{PageId, PageSize};

/// What a store knows about its tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub root: PageId,
    /// Zero for an empty tree.
    pub height: u8,
    pub has_reach: bool,
    pub has_duplicates: bool,
    pub entries: u64,
    pub splits: u64,
    /// The bytes in use in all nodes.
    pub used_bytes: u64,
}

/// A longer key is *long*: a node holds this much of it, then the id of a data row that holds it whole.
pub fn inline_key_bytes(page_bytes: usize) -> usize {
    page_bytes / 8
}

/// A short key that is above `left` and at most `right`; or `right`, if the two are equal as far as nodes hold them.
pub fn separator<'a>(left: &[u8], right: &'a [u8], page_size: PageSize) -> &'a [u8] {
    let common = common_prefix(left, right);
    if common < right.len().min(inline_key_bytes(page_size.bytes())) { &right[..=common] } else { right }
}
