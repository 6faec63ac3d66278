//! Changing one entry of a node without taking the node apart.

use super::entries::{Entry, run_bytes};
use super::node::{
    HEADER_BYTES, Node, NodeLayout, REACH, REACH_BLOCK, REACH_BYTES, RUN_BYTES, SLACK_BYTES, TAILS, WIDE,
};
use crate::bytes::{field, put};
use crate::probe::Reach;

/// Inserts `entry` at `at`, or gives the entry there its target. Does nothing, and returns false, if that needs
/// another layout or more room.
pub fn splice(page: &mut [u8], at: usize, entry: Entry, insert: bool, out: &mut Vec<u8>) -> bool {
    let node = Node::new(page);
    let old = node.layout;
    let Some(suffix) = entry.key.strip_prefix(node.prefix()) else { return false };
    if old.has(REACH) || (suffix.len() >= old.head_bytes() && !(old.has(WIDE) && old.has(TAILS))) {
        return false;
    }
    let (added, next) = (usize::from(insert), at + usize::from(!insert));
    out.clear();
    out.extend_from_slice(&page[..old.runs_at() + node.runs_before(at) * RUN_BYTES]);
    if at == 0 || !entry.target.follows(node.target(at - 1)) {
        out.extend_from_slice(&run_bytes(at, entry.target));
    }
    if next < old.count {
        out.extend_from_slice(&run_bytes(at + 1, node.target(next)));
        let later = &page[old.runs_at() + node.runs_before(next + 1) * RUN_BYTES..old.heads_at()];
        let start = out.len();
        out.extend_from_slice(later);
        // A run's first entry is its lowest field.
        let runs = out[start..].as_chunks_mut().0;
        runs.iter_mut().for_each(|run| *run = (u64::from_le_bytes(*run) + added as u64).to_le_bytes());
    }
    let layout = NodeLayout { count: old.count + added, runs: (out.len() - old.runs_at()) / RUN_BYTES, ..old };
    let end = node.used_bytes() - SLACK_BYTES;
    if insert {
        let head_at = old.heads_at() + at * old.head_bytes();
        out.extend_from_slice(&page[old.heads_at()..head_at]);
        out.extend_from_slice(&old.head_of(suffix).to_le_bytes()[..old.head_bytes()]);
        out.extend_from_slice(&page[head_at..old.reaches_at()]);
        if old.has(TAILS) {
            let (tail, tail_at) = (old.tail_of(suffix), old.tails_at() + node.tail_extent(at));
            out.extend_from_slice(&page[old.tail_ends_at()..][..2 * at]);
            out.extend((at..=old.count).flat_map(|n| ((node.tail_extent(n) + tail.len()) as u16).to_le_bytes()));
            [&page[old.tails_at()..tail_at], tail, &page[tail_at..end]].iter().for_each(|p| out.extend_from_slice(p));
        }
    } else {
        out.extend_from_slice(&page[old.heads_at()..end]);
    }
    if out.len() + SLACK_BYTES > page.len() {
        return false;
    }
    put(page, 0, &layout.to_bytes());
    put(page, HEADER_BYTES, &out[HEADER_BYTES..]);
    true
}

/// Raises an entry's reach to at least `reach`.
pub fn extend_reach(page: &mut [u8], entry: usize, reach: Reach) {
    let layout = Node::new(page).layout;
    if layout.has(REACH) {
        for at in [layout.reaches_at() + entry * REACH_BYTES, layout.maxima_at() + entry / REACH_BLOCK * REACH_BYTES] {
            let greatest = reach.max(Reach::from_le_bytes(field(page, at)));
            put(page, at, &greatest.to_le_bytes());
        }
    }
}
