//! Answering probes: the whole batch goes down the tree a level at a time, and then its rows are fetched together.

use std::ops::Range;

use crate::Result;
use crate::btree::data;
use crate::btree::data::Cell;
use crate::btree::index::node::Node;
use crate::btree::index::scan::candidates;
use crate::btree::index::search::{Count, Search};
use crate::btree::index::{Shape, inline_key_bytes};
use crate::bytes::Records;
use crate::memory::prefetch;
use crate::paging::PageId;
use crate::paging::pager::{GROUP, Pages, Wanted};
use crate::probe::{Found, Probes, Scan, Span, TOO_MUCH};

pub struct Reader<'a, P> {
    pub shape: &'a Shape,
    pub index: P,
    pub data: P,
}

/// The subtrees that a probe has gone past, and that may hold its rows too.
#[derive(Clone, Copy, PartialEq)]
enum Passed {
    None,
    /// With its level. The probe goes down that one in a later round, along with others.
    One(PageId, u8),
    Several,
}

/// A probe on its way down.
#[derive(Clone, Copy)]
struct Descent {
    probe: u32,
    passed: Passed,
}

/// Searches a group of nodes in lock step, each for its own key.
#[inline]
fn count_together<'k>(nodes: &[Node], key: impl Fn(usize) -> &'k [u8], count: Count) -> [usize; GROUP] {
    let mut counts = [0; GROUP];
    // Inner nodes are few enough to stay in the processor's cache.
    if nodes.first().is_none_or(|node| !node.is_leaf()) {
        counts
            .iter_mut()
            .zip(nodes)
            .enumerate()
            .for_each(|(member, (own, node))| *own = node.count_short(key(member), count));
        return counts;
    }
    let mut searches = [Search::default(); GROUP];
    let searches = &mut searches[..nodes.len()];
    for (member, (search, node)) in searches.iter_mut().zip(nodes).enumerate() {
        *search = Search::start(node, key(member), count);
    }
    while searches.iter_mut().fold(false, |more, search| more | search.step()) {}
    for (member, (search, node)) in searches.iter().zip(nodes).enumerate() {
        counts[member] = search.finish(node, key(member), count);
    }
    counts
}

impl<P: Pages> Reader<'_, P> {
    /// Answers a whole batch, `window` probes at a time.
    pub fn probe_all(&mut self, probes: &Probes, window: usize, found: &mut Found) -> Result<()> {
        found.reset(probes.len());
        for first in (0..probes.len()).step_by(window) {
            self.probe(probes, first..probes.len().min(first.saturating_add(window)), found)?;
        }
        Ok(())
    }

    /// The first keys in order, at most `count` of them, without reading their rows.
    pub fn first_keys(&mut self, count: usize) -> Result<Records> {
        let mut keys = Records::default();
        Scan::new(Span::default()).advance(self.shape, &mut self.index, &mut self.data, |node, entry, _| {
            node.write_key(entry, keys.open());
            keys.end_record();
            Ok(keys.len() < count && keys.byte_len() < 16 * count)
        })?;
        Ok(keys)
    }

    /// Answers the probes in `range`, into a `found` that was reset for the whole batch.
    pub fn probe(&mut self, probes: &Probes, range: Range<usize>, found: &mut Found) -> Result<()> {
        self.locate(probes, range, found)?;
        fetch(&mut self.data, found)
    }

    /// Finds the ids of the probes' rows.
    fn locate(&mut self, probes: &Probes, range: Range<usize>, found: &mut Found) -> Result<()> {
        let inline = inline_key_bytes(self.index.page_size().bytes());
        let is_long = |probe| {
            probes.keys.get(probe).len() > inline || !probes.is_exact() && probes.ends.get(probe).len() > inline
        };
        let (mut descents, mut walks) = (Vec::with_capacity(range.len()), Vec::new());
        for probe in range {
            if is_long(probe) {
                walks.push(probe)
            } else {
                descents.push(Descent { probe: probe as u32, passed: Passed::None })
            }
        }
        let mut pages = vec![self.shape.root; descents.len()];
        let is_unique = probes.is_exact() && !self.shape.has_duplicates && probes.reaches.is_empty();
        let is_sorted = is_unique && descents.iter().map(|descent| probes.keys.get(descent.probe as usize)).is_sorted();
        let mut later: Vec<(u32, PageId, u8)> = Vec::new();
        while !descents.is_empty() || !later.is_empty() {
            let resumed = std::mem::take(&mut later);
            for level in (0..self.shape.height).rev() {
                for &(probe, page, _) in resumed.iter().filter(|resumed| resumed.2 == level) {
                    descents.push(Descent { probe, passed: Passed::None });
                    pages.push(page);
                }
                let mut below = (Vec::with_capacity(descents.len()), Vec::with_capacity(descents.len()));
                self.index.visit(&pages, |group| {
                    let (below, later, walks) = (&mut below, &mut later, &mut walks);
                    let mut step = Step { probes, descents: &descents, found, below, later, walks };
                    match is_unique {
                        true if is_sorted && level > 0 && step.all_go_one_way(group) => {}
                        true => step.unique(group, level == 0),
                        false => step.spans(group, level),
                    }
                })?;
                (descents, pages) = below;
            }
            descents.clear();
        }
        walks.into_iter().try_for_each(|probe| self.walk(probes, probe, found))
    }

    /// Finds one probe's rows wherever they lie.
    fn walk(&mut self, probes: &Probes, probe: usize, found: &mut Found) -> Result<()> {
        let (start, room) = (found.ids.len(), found.room());
        Scan::new(probes.span(probe)).advance(self.shape, &mut self.index, &mut self.data, |node, entry, _| {
            found.ids.push(node.target(entry));
            Ok(found.ids.len() - start < probes.limit.min(room + 1))
        })?;
        found.probes[probe] = (start as u32, (found.ids.len() - start) as u32);
        if found.ids.len() - start > room {
            found.ids.truncate(start);
            found.probes[probe] = (0, TOO_MUCH);
        }
        Ok(())
    }

    /// Replaces `rows` with a scan's next rows, about `byte_limit` of them. There are none once it has ended.
    pub fn scan(&mut self, scan: &mut Scan, rows: &mut Records, byte_limit: usize) -> Result<()> {
        rows.clear();
        let take = |node: &Node, entry, data: &mut P| {
            data::read(data, node.target(entry), rows.open())?;
            rows.end_record();
            Ok(rows.byte_len() + 8 * rows.len() < byte_limit)
        };
        scan.advance(self.shape, &mut self.index, &mut self.data, take).map(drop)
    }
}

/// Reads the rows of the ids that have none yet.
fn fetch(data: &mut impl Pages, found: &mut Found) -> Result<()> {
    let first = found.rows.len();
    let pages: Vec<_> = found.ids[first..].iter().map(|id| id.page).collect();
    found.rows.resize(found.ids.len(), (0, TOO_MUCH));
    let mut apart = Vec::new();
    data.visit(&pages, |group| {
        let mut cells: [&[u8]; GROUP] = [&[]; GROUP];
        for (cell, &(position, page)) in cells.iter_mut().zip(group) {
            *cell = &page[data::page::cell(page, found.ids[first + position].slot)];
            prefetch(cell, 0);
            prefetch(cell, cell.len().min(128).saturating_sub(1));
        }
        for (cell, &(position, _)) in cells.iter().zip(group) {
            match Cell::parse(cell) {
                Some(Cell::Inline(row)) => found.rows[first + position] = found.keep(row),
                Some(Cell::Overflow(overflow)) => apart.push((first + position, overflow.len as usize)),
                None => apart.push((first + position, 0)),
            }
        }
    })?;
    for (row, len) in apart {
        let start = found.bytes.len();
        if start + len <= found.byte_limit {
            data::read(data, found.ids[row], &mut found.bytes)?;
            found.rows[row] = (start as u32, len as u32);
        }
    }
    Ok(())
}

/// One level's work on a group of probes.
struct Step<'a> {
    probes: &'a Probes,
    descents: &'a [Descent],
    found: &'a mut Found,
    below: &'a mut (Vec<Descent>, Vec<PageId>),
    later: &'a mut Vec<(u32, PageId, u8)>,
    /// The probes whose rows lie in too many places for that.
    walks: &'a mut Vec<usize>,
}

fn nodes<'p>(group: &[Wanted<'p>]) -> [Node<'p>; GROUP] {
    let mut nodes = [Node::default(); GROUP];
    nodes.iter_mut().zip(group).for_each(|(node, wanted)| *node = Node::new(wanted.1));
    nodes
}

impl Step<'_> {
    /// Sorted keys mostly share a child, and then the first and the last show the way for all.
    fn all_go_one_way(&mut self, group: &[Wanted]) -> bool {
        let in_order =
            |a: &Wanted, b: &Wanted| std::ptr::eq(a.1, b.1) && self.descents[a.0].probe < self.descents[b.0].probe;
        let ([first, .., last], true) = (group, group.is_sorted_by(in_order)) else { return false };
        let node = Node::new(first.1);
        let count = |wanted: &Wanted| {
            node.count_short(self.probes.keys.get(self.descents[wanted.0].probe as usize), Count::AtMost)
        };
        let shared = count(first);
        if shared != count(last) {
            return false;
        }
        self.below.0.extend(group.iter().map(|wanted| self.descents[wanted.0]));
        self.below.1.resize(self.below.0.len(), node.target(shared.saturating_sub(1)).page);
        true
    }

    /// Exact keys in a tree without duplicates need one search a level.
    fn unique(&mut self, group: &[Wanted], is_bottom: bool) {
        let nodes = &nodes(group)[..group.len()];
        let mut keys: [&[u8]; GROUP] = [&[]; GROUP];
        keys.iter_mut().zip(group).for_each(|(key, w)| *key = self.probes.keys.get(self.descents[w.0].probe as usize));
        let counts = count_together(nodes, |member| keys[member], Count::AtMost);
        for (member, node) in nodes.iter().enumerate() {
            let (descent, entry) = (self.descents[group[member].0], counts[member].saturating_sub(1));
            if !is_bottom {
                self.below.0.push(descent);
                self.below.1.push(node.target(entry).page);
            } else if node.holds_short(entry, keys[member]) {
                self.found.probes[descent.probe as usize] = (self.found.ids.len() as u32, 1);
                self.found.ids.push(node.target(entry));
            }
        }
    }

    /// Sends a probe that wants more rows on to where it has not looked.
    fn go_on(&mut self, descent: Descent) {
        match descent.passed {
            Passed::None => {}
            Passed::One(page, level) => self.later.push((descent.probe, page, level)),
            Passed::Several => self.walks.push(descent.probe as usize),
        }
    }

    fn spans(&mut self, group: &[Wanted], level: u8) {
        let is_bottom = level == 0;
        let (probes, nodes) = (self.probes, &nodes(group)[..group.len()]);
        let probe_of = |member: usize| self.descents[group[member].0].probe as usize;
        let (ends, count) =
            if probes.is_exact() { (&probes.keys, Count::AtMost) } else { (&probes.ends, Count::Below) };
        // A probe for one row needs only the end at which it starts, until it comes to a leaf.
        let wants_one = probes.limit == 1 && probes.reaches.is_empty();
        let [skips_low, skips_high] =
            [probes.reverse, !probes.reverse].map(|is_far_end| wants_one && !is_bottom && is_far_end);
        let lows = if skips_low {
            [0; GROUP]
        } else {
            count_together(nodes, |member| probes.keys.get(probe_of(member)), Count::Below)
        };
        let highs =
            if skips_high { [0; GROUP] } else { count_together(nodes, |member| ends.get(probe_of(member)), count) };
        for (member, node) in nodes.iter().enumerate() {
            let (descent, probe) = (self.descents[group[member].0], probe_of(member));
            let is_endless = skips_high || (!probes.is_exact() && ends.get(probe).is_empty());
            let (low, high) = (lows[member], if is_endless { node.len() } else { highs[member] });
            let mut entries = candidates(node, low, high);
            let mut next = || node.next_reaching(&mut entries, probes.reach(probe), probes.reverse);
            if !is_bottom {
                let Some(child) = next() else {
                    self.go_on(descent);
                    continue;
                };
                let passed = match (next(), descent.passed) {
                    (None, passed) => passed,
                    (Some(other), Passed::None) if next().is_none() => Passed::One(node.target(other).page, level - 1),
                    _ => Passed::Several,
                };
                self.below.0.push(Descent { passed, ..descent });
                self.below.1.push(node.target(child).page);
                continue;
            }
            // A probe's rows lie together, so those of an earlier round are listed again.
            let (start, room, (earlier, count)) = (self.found.ids.len(), self.found.room(), self.found.probes[probe]);
            self.found.ids.extend_from_within(earlier as usize..(earlier + count) as usize);
            let targets = std::iter::from_fn(next).map(|entry| node.target(entry));
            self.found.ids.extend(targets.take(probes.limit.min(room + 1).saturating_sub(count as usize)));
            let len = self.found.ids.len() - start;
            // A leaf that has an entry beyond the span's far end is the last that matters.
            let is_last = if probes.reverse { low > 0 } else { high < node.len() };
            if len > room {
                self.found.ids.truncate(start);
                self.found.probes[probe] = (0, TOO_MUCH);
            } else {
                self.found.probes[probe] = (start as u32, len as u32);
                if !is_last && len < probes.limit {
                    self.go_on(descent);
                }
            }
        }
    }
}
