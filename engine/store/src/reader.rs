//! Answering probes: the whole batch goes down the tree a level at a time, and then its rows are fetched together.

use std::ops::Range;

use crate::data::{self, Cell};
use crate::found::TOO_MUCH;
use crate::index::node::Node;
use crate::index::scan::{Scan, candidates};
use crate::index::search::{Count, Search};
use crate::index::{Shape, inline_key_bytes};
use crate::memory::prefetch;
use crate::page::PageId;
use crate::pager::{GROUP, Pages, Wanted};
use crate::{Found, Probes, Records, Result};

pub struct Reader<'a, P> {
    pub shape: &'a Shape,
    pub index: P,
    pub data: P,
}

/// A probe on its way down.
#[derive(Clone, Copy)]
struct Descent {
    probe: u32,
    /// Whether no subtree has been passed over that may hold its rows too.
    alone: bool,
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
    /// Answers the probes in `range`, into a `found` that was reset for the whole batch.
    pub fn probe(&mut self, probes: &Probes, range: Range<usize>, found: &mut Found) -> Result<()> {
        let inline = inline_key_bytes(self.index.page_size().bytes());
        let is_long = |probe| {
            probes.keys.get(probe).len() > inline || !probes.is_exact() && probes.ends.get(probe).len() > inline
        };
        let (mut descents, mut walks) = (Vec::with_capacity(range.len()), Vec::new());
        for probe in range {
            if is_long(probe) { walks.push(probe) } else { descents.push(Descent { probe: probe as u32, alone: true }) }
        }
        let mut pages = vec![self.shape.root; descents.len()];
        let is_unique = probes.is_exact() && !self.shape.has_duplicates && probes.reaches.is_empty();
        for level in (0..self.shape.height).rev() {
            let mut below = (Vec::with_capacity(descents.len()), Vec::with_capacity(descents.len()));
            self.index.visit(&pages, |group| {
                let mut step = Step { probes, descents: &descents, found, below: &mut below, walks: &mut walks };
                if is_unique { step.unique(group, level == 0) } else { step.spans(group, level == 0) }
            })?;
            (descents, pages) = below;
        }
        walks.into_iter().try_for_each(|probe| self.walk(probes, probe, found))?;
        self.fetch(found)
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

    /// Reads the rows of the ids that have none yet.
    fn fetch(&mut self, found: &mut Found) -> Result<()> {
        let first = found.rows.len();
        let pages: Vec<_> = found.ids[first..].iter().map(|id| id.page).collect();
        found.rows.resize(found.ids.len(), (0, TOO_MUCH));
        let mut apart = Vec::new();
        self.data.visit(&pages, |group| {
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
                data::read(&mut self.data, found.ids[row], &mut found.bytes)?;
                found.rows[row] = (start as u32, len as u32);
            }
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

/// One level's work on a group of probes.
struct Step<'a> {
    probes: &'a Probes,
    descents: &'a [Descent],
    found: &'a mut Found,
    below: &'a mut (Vec<Descent>, Vec<PageId>),
    /// The probes whose rows do not lie in one leaf.
    walks: &'a mut Vec<usize>,
}

fn nodes<'p>(group: &[Wanted<'p>]) -> [Node<'p>; GROUP] {
    let mut nodes = [Node::default(); GROUP];
    nodes.iter_mut().zip(group).for_each(|(node, wanted)| *node = Node::new(wanted.1));
    nodes
}

impl Step<'_> {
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

    fn spans(&mut self, group: &[Wanted], is_bottom: bool) {
        let (probes, nodes) = (self.probes, &nodes(group)[..group.len()]);
        let probe_of = |member: usize| self.descents[group[member].0].probe as usize;
        let (ends, count) =
            if probes.is_exact() { (&probes.keys, Count::AtMost) } else { (&probes.ends, Count::Below) };
        let lows = count_together(nodes, |member| probes.keys.get(probe_of(member)), Count::Below);
        let highs = count_together(nodes, |member| ends.get(probe_of(member)), count);
        for (member, node) in nodes.iter().enumerate() {
            let (descent, probe) = (self.descents[group[member].0], probe_of(member));
            let is_endless = !probes.is_exact() && ends.get(probe).is_empty();
            let mut entries = candidates(node, lows[member], if is_endless { node.len() } else { highs[member] });
            let mut next = || node.next_reaching(&mut entries, probes.reach(probe), probes.reverse);
            if !is_bottom {
                match next() {
                    Some(child) => {
                        self.below.0.push(Descent { alone: descent.alone && next().is_none(), ..descent });
                        self.below.1.push(node.target(child).page);
                    }
                    None if descent.alone => {}
                    None => self.walks.push(probe),
                }
                continue;
            }
            let (start, room) = (self.found.ids.len(), self.found.room());
            let targets = std::iter::from_fn(next).map(|entry| node.target(entry));
            self.found.ids.extend(targets.take(probes.limit.min(room + 1)));
            let len = self.found.ids.len() - start;
            if len <= room && (descent.alone || len == probes.limit) {
                self.found.probes[probe] = (start as u32, len as u32);
            } else {
                self.found.ids.truncate(start);
                if len > room { self.found.probes[probe] = (0, TOO_MUCH) } else { self.walks.push(probe) }
            }
        }
    }
}
