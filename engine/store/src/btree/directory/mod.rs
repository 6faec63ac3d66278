//! A flat copy of the keys of a store that is wholly in memory, each with the address of its row.
//!
//! A descent of the tree and a fetch touch about twelve cache lines that no other probe of the batch wants, and decode
//! a node at every level. Here a probe compares whole numbers, and touches about six.

mod head;
mod reaches;

use crate::paging::pool::Pool;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use head::Head;
use reaches::Reaches;

use crate::btree::data;
use crate::btree::data::Cell;
use crate::btree::index::Shape;
use crate::btree::index::node::Node;
use crate::bytes::common_prefix;
use crate::memory::{Buffer, idle_block_bytes, prefetch, release_idle_blocks};
use crate::paging::PageId;
use crate::paging::pager::GROUP;
use crate::probe::{Found, Probes, TOO_MUCH};
use crate::threads::in_parallel;

pub trait Directory: Send + Sync {
    /// Probes with a reach go in reverse, or have no limit. `data` has not changed since the directory was made.
    fn probe(&self, data: &Pool, probes: &Probes, range: Range<usize>, found: &mut Found);
}

/// A directory that is made once enough probes have come to pay for it.
#[derive(Default)]
pub struct LazyDirectory {
    probes: AtomicU64,
    made: OnceLock<Option<Box<dyn Directory>>>,
}

impl LazyDirectory {
    /// What a directory takes at the most.
    pub fn most_bytes(shape: &Shape) -> usize {
        let head_bytes = size_of::<[u128; 3]>() * 4 / 3;
        let entry_bytes = head_bytes + size_of::<Address>() + usize::from(shape.has_reach) * Reaches::ENTRY_BYTES;
        shape.entries as usize * (entry_bytes + 1) + (256 << 10)
    }

    /// The directory, if it suits these probes and more than `due_after` have come.
    pub fn get(
        &self,
        probes: &Probes,
        window: usize,
        due_after: u64,
        make: impl FnOnce() -> Option<Box<dyn Directory>>,
    ) -> Option<&dyn Directory> {
        // It searches intervals from the end, which is the long way to the first of many.
        let suits = window > 1 && (probes.reaches.is_empty() || probes.reverse || probes.limit == usize::MAX);
        if !suits || self.probes.fetch_add(probes.len() as u64, Relaxed) + probes.len() as u64 <= due_after {
            return None;
        }
        self.made.get_or_init(make).as_deref()
    }
}

/// A tree whose every page is in memory.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub shape: &'a Shape,
    pub index: &'a Pool,
    pub data: &'a Pool,
}

impl Tree<'_> {
    /// `None` if the keys are too long, or the directory would take more than `spare_bytes`.
    pub fn directory(self, spare_bytes: usize, threads: usize) -> Option<Box<dyn Directory>> {
        if self.shape.height == 0 {
            return None;
        }
        let node = |page: PageId| Some(Node::new(self.index.bytes(self.index.frame(page)?)));
        let mut leaves = vec![node(self.shape.root)?];
        for _ in 1..self.shape.height {
            let children = leaves.iter().flat_map(|inner| (0..inner.len()).map(|entry| node(inner.target(entry).page)));
            leaves = children.collect::<Option<_>>()?;
        }
        let (mut first, mut last, last_leaf) = (Vec::new(), Vec::new(), leaves.last()?);
        leaves[0].write_key(0, &mut first);
        last_leaf.write_key(last_leaf.len() - 1, &mut last);
        let prefix = &first[..common_prefix(&first, &last)];
        let narrowest_first = [
            Flat::<u64, 8>::build,
            Flat::<[u128; 1], 8>::build,
            Flat::<[u128; 2], 4>::build,
            Flat::<[u128; 3], 4>::build,
        ];
        narrowest_first.into_iter().find_map(|build| build(self, &leaves, prefix, spare_bytes, threads))
    }
}

/// Where a row's cell lies in the data pool.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Address {
    frame: u32,
    start: u16,
    len: u16,
}

struct Flat<H: Head, const FAN: usize> {
    prefix: Vec<u8>,
    entries: usize,
    /// The entries' heads, and then for each level above, the last head of every `FAN` below. All end in the greatest
    /// head, which no probe is above.
    levels: Vec<Buffer>,
    addresses: Buffer,
    reaches: Option<Reaches>,
    head: std::marker::PhantomData<H>,
}

impl<H: Head, const FAN: usize> Flat<H, FAN> {
    const NODE_BYTES: usize = FAN * size_of::<H>();

    fn build(
        tree: Tree,
        leaves: &[Node],
        prefix: &[u8],
        spare_bytes: usize,
        threads: usize,
    ) -> Option<Box<dyn Directory>> {
        let entries_in = |leaves: &[Node]| leaves.iter().map(Node::len).sum::<usize>();
        let entries = entries_in(leaves);
        let entry_bytes = size_of::<Address>() + usize::from(tree.shape.has_reach) * Reaches::ENTRY_BYTES;
        let bytes = entries * entry_bytes + (entries / (FAN - 1) + 1) * Self::NODE_BYTES;
        let left_bytes = spare_bytes.min(u32::MAX as usize).checked_sub(bytes + size_of_val(leaves) + (128 << 10))?;
        // Releasing blocks splits the huge pages that they share with the pools.
        if idle_block_bytes() > left_bytes / 2 {
            release_idle_blocks();
        }
        let level_for = |heads: usize| {
            let mut level = Buffer::mapped(heads.div_ceil(FAN) * Self::NODE_BYTES).ok()?;
            let last_node = level.len() - Self::NODE_BYTES;
            level[last_node..].fill(u8::MAX);
            Some(level)
        };
        let mut levels = vec![level_for(entries + 1)?];
        let mut addresses = Buffer::mapped(entries * size_of::<Address>()).ok()?;
        let mut rest = (bytemuck::cast_slice_mut(&mut levels[0]), bytemuck::cast_slice_mut(&mut addresses));
        let parts = leaves.chunks(leaves.len().div_ceil(threads).max(64)).map(|leaves| {
            let own = ..entries_in(leaves);
            Some((leaves, rest.0.split_off_mut(own)?, rest.1.split_off_mut(own)?))
        });
        let fill = |(leaves, heads, addresses)| Self::fill(tree.data, leaves, prefix.len(), heads, addresses);
        in_parallel(parts.collect::<Option<Vec<_>>>()?, fill).into_iter().collect::<Option<()>>()?;
        while let Some(below) = levels.last().map(|level| Self::nodes(level)).filter(|below| below.len() > 1) {
            let mut level = level_for(below.len())?;
            let heads: &mut [H] = bytemuck::cast_slice_mut(&mut level);
            heads.iter_mut().zip(below).for_each(|(head, node)| *head = node[FAN - 1]);
            levels.push(level);
        }
        let reaches = if tree.shape.has_reach { Some(Reaches::of(leaves, entries)?) } else { None };
        Some(Box::new(Self { prefix: prefix.into(), entries, levels, addresses, reaches, head: Default::default() }))
    }

    fn fill(data: &Pool, leaves: &[Node], shared: usize, heads: &mut [H], addresses: &mut [Address]) -> Option<()> {
        let mut places = heads.iter_mut().zip(addresses);
        let mut key = Vec::new();
        for leaf in leaves {
            for run in 0..leaf.layout.runs {
                let (first, id) = leaf.run(run);
                let end = if run + 1 < leaf.layout.runs { leaf.run(run + 1).0 } else { leaf.len() };
                let frame = data.frame(id.page)?;
                for (entry, (head, address)) in (first..end).zip(&mut places) {
                    key.clear();
                    leaf.write_key(entry, &mut key);
                    *head =
                        H::of(key.get(shared..).filter(|suffix| suffix.len() < size_of::<H>() && !leaf.is_long(&key))?);
                    let cell = data::page::cell(data.bytes(frame), id.slot.wrapping_add((entry - first) as u16));
                    *address = Address { frame: frame as u32, start: cell.start as u16, len: cell.len() as u16 };
                }
            }
        }
        Some(())
    }

    #[inline]
    fn nodes(level: &[u8]) -> &[[H; FAN]] {
        bytemuck::cast_slice(level).as_chunks().0
    }

    #[inline(always)]
    fn head(&self, key: &[u8]) -> H {
        let shared = self.prefix.len();
        // Most prefixes are one byte, for which a call to memcmp is too dear.
        let has_prefix = if shared == 1 { key.first() == self.prefix.first() } else { key.starts_with(&self.prefix) };
        match has_prefix {
            true => H::of(&key[shared..]),
            false if key < self.prefix.as_slice() => H::zeroed(),
            false => H::GREATEST,
        }
    }

    /// The least head that a probe accepts, and the least above that which it does not.
    #[inline(always)]
    fn bounds(&self, probes: &Probes, probe: usize) -> [H; 2] {
        let low = self.head(probes.keys.get(probe));
        if probes.is_exact() {
            return [low, low.next()];
        }
        let end = probes.ends.get(probe);
        [low, if end.is_empty() { H::GREATEST } else { self.head(end) }]
    }

    /// For each head, the number of entries below it. All go down together, so that their cache misses overlap.
    #[inline(always)]
    fn count_below(&self, heads: &[H]) -> [usize; GROUP] {
        let mut counts = [0; GROUP];
        for (height, level) in self.levels.iter().enumerate().rev() {
            let (nodes, below) = (Self::nodes(level), height.checked_sub(1).map(|below| &self.levels[below][..]));
            // Smaller levels stay in the processor's cache.
            let large = below.filter(|below| below.len() > 32 << 10);
            for (count, head) in counts.iter_mut().zip(heads) {
                let below_head = |own| usize::from(H::is_below(own, head));
                *count = *count * FAN + nodes[*count][..FAN - 1].iter().map(below_head).sum::<usize>();
                if let Some(below) = large {
                    (0..Self::NODE_BYTES)
                        .step_by(64)
                        .for_each(|line| prefetch(below, *count * Self::NODE_BYTES + line));
                }
            }
        }
        counts
    }

    /// Replaces the entries' numbers in `found.rows[first..]` with their rows.
    fn fetch(&self, data: &Pool, first: usize, found: &mut Found) {
        const AHEAD: usize = 16;
        let addresses: &[Address] = bytemuck::cast_slice(&self.addresses);
        let cell = |entry: u32| {
            let Address { frame, start, len } = addresses[entry as usize];
            &data.bytes(frame as usize)[start.into()..][..len.into()]
        };
        for row in first..found.rows.len() {
            if let Some(far) = found.rows.get(row + 2 * AHEAD) {
                prefetch(&self.addresses, far.0 as usize * size_of::<Address>());
            }
            if let Some(near) = found.rows.get(row + AHEAD).map(|near| cell(near.0)) {
                prefetch(near, 0);
                prefetch(near, near.len().min(128).saturating_sub(1));
            }
            found.rows[row] = match Cell::parse(cell(found.rows[row].0)) {
                Some(Cell::Inline(bytes)) => found.keep(bytes),
                _ => (0, TOO_MUCH),
            };
        }
    }
}

impl<H: Head, const FAN: usize> Directory for Flat<H, FAN> {
    fn probe(&self, data: &Pool, probes: &Probes, range: Range<usize>, found: &mut Found) {
        let (first_row, heads) = (found.rows.len(), &Self::nodes(&self.levels[0]).as_flattened()[..self.entries]);
        let (mut nears, mut fars) = ([H::zeroed(); GROUP], [H::zeroed(); GROUP]);
        let reaches = self.reaches.as_ref().filter(|_| !probes.reaches.is_empty());
        let goes_back = probes.reverse || reaches.is_some();
        for first in range.clone().step_by(GROUP) {
            let members = GROUP.min(range.end - first);
            for member in 0..members {
                let [low, high] = self.bounds(probes, first + member);
                (nears[member], fars[member]) = if goes_back { (high, low) } else { (low, high) };
            }
            let counts = &self.count_below(&nears[..members])[..members];
            reaches.iter().for_each(|reaches| counts.iter().for_each(|&below| reaches.prefetch(below)));
            for (member, &below) in counts.iter().enumerate() {
                let (start, room) = (found.rows.len(), found.room());
                let most = probes.limit.min(room + 1);
                let is_inside =
                    |entry: usize| heads.get(entry).is_some_and(|head| head.is_below(&fars[member]) != goes_back);
                let mut take = |entry: usize| {
                    found.rows.push((entry as u32, 0));
                    found.rows.len() - start < most
                };
                let mut is_whole = true;
                if let Some(reaches) = reaches {
                    is_whole = reaches.search(below, probes.reach(first + member), is_inside, take);
                } else {
                    let (mut entry, step) = if goes_back { (below.wrapping_sub(1), -1) } else { (below, 1) };
                    while is_inside(entry) && take(entry) {
                        entry = entry.wrapping_add_signed(step);
                    }
                }
                if !is_whole || found.rows.len() - start > room {
                    found.rows.truncate(start);
                    found.probes[first + member] = (0, TOO_MUCH);
                    continue;
                }
                if goes_back != probes.reverse {
                    found.rows[start..].reverse();
                }
                found.probes[first + member] = (start as u32, (found.rows.len() - start) as u32);
            }
        }
        self.fetch(data, first_row, found);
    }
}
