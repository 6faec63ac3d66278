//! Making the hash index, on several threads at once.

use crate::io::Disk;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::index::{HashIndex, KeyHasher, following, home, record};
use super::slot::{Member, Slot};
use crate::Result;
use crate::hash::filled::Filled;
use crate::memory::{Buffer, prefetch};
use crate::paging::PageSize;
use crate::probe::StoreStats;
use crate::threads::in_parallel;

fn slots_for(records: usize) -> usize {
    records + records / 4 * 3 + 4
}

impl HashIndex {
    /// What an index takes if no key repeats.
    pub fn least_bytes(records: usize) -> usize {
        slots_for(records) * size_of::<Slot>()
    }

    /// What making an index takes if every key repeats. `None` if no index can have so many.
    pub fn most_bytes(blocks: usize, records: usize) -> Option<usize> {
        // The members are copied once, and their lists grow in steps.
        (Self::least_bytes(records) < u32::MAX as usize && blocks <= Slot::MOST_BLOCKS)
            .then(|| Self::least_bytes(records) + records * 3 * size_of::<Member>())
    }

    /// The shape of an index over so many rows.
    pub fn stats(records: usize, page_size: PageSize) -> StoreStats {
        let (entries, fill) = (records as u64, records as f64 / slots_for(records) as f64);
        StoreStats { entries, fill, height: 1, page_size: page_size.bytes(), ..StoreStats::default() }
    }

    /// No block is empty, and those that hold parts of one batch are in order.
    pub fn new(mut blocks: Vec<Filled>, records: usize, threads: usize, disk: &Disk) -> Result<Self> {
        const LEAST_BLOCKS_PER_THREAD: usize = 16;
        blocks.sort_by_cached_key(|block| block.record(0).batch);
        let (hasher, mut slots) = (KeyHasher::default(), Buffer::mapped(Self::least_bytes(records))?);
        let (count, shared) = (blocks.len(), slots.as_atomics());
        let each = count.div_ceil(threads).max(LEAST_BLOCKS_PER_THREAD);
        let ranges = (0..count).step_by(each).map(|first| first..count.min(first + each));
        let members = in_parallel(ranges, |own| insert_all(&blocks, own, &hasher, shared, disk));
        let mut members = members.into_iter().collect::<Result<Vec<_>>>()?.concat();
        members.sort_unstable();
        let mut first = 0;
        for group in members.chunk_by(|a, b| a.place() == b.place()) {
            let slot = &shared[group[0].place()];
            slot.store(Slot(slot.load(Relaxed)).with_members(first).0, Relaxed);
            first += group.len();
        }
        Ok(Self { blocks, hasher, slots, members })
    }
}

/// Returns the rows that turned out to share a key.
fn insert_all(
    blocks: &[Filled],
    own: Range<usize>,
    hasher: &KeyHasher,
    slots: &[AtomicU64],
    disk: &Disk,
) -> Result<Vec<Member>> {
    let (mut members, mut waiting) = (Vec::new(), VecDeque::with_capacity(2 * HashIndex::AHEAD));
    for block in own {
        disk.check_cancelled()?;
        for (record, bytes) in blocks[block].records() {
            let hash = hasher.hash(record.key);
            prefetch(slots, home(hash, slots.len()));
            waiting.push_back((hash, Slot::new(hash, block, bytes)));
            if waiting.len() == 2 * HashIndex::AHEAD {
                insert(blocks, waiting.pop_front().expect("it is full"), slots, &mut members);
            }
        }
    }
    waiting.into_iter().for_each(|row| insert(blocks, row, slots, &mut members));
    Ok(members)
}

#[inline(always)]
fn insert(blocks: &[Filled], (hash, own): (u64, Slot), slots: &[AtomicU64], members: &mut Vec<Member>) {
    let mut place = home(hash, slots.len());
    loop {
        // A plain load of fresh memory would map the zero page, and the store would then fault again.
        let other = match slots[place].compare_exchange(0, own.0, Relaxed, Relaxed) {
            Ok(_) => return,
            Err(other) => Slot(other),
        };
        if other.suits(hash) {
            let [ours, theirs] = [own, other].map(|slot| record(blocks, slot));
            if ours.key == theirs.key {
                // Whoever marks the slot lists the row that is in it.
                if other.first_member().is_none()
                    && Slot(slots[place].fetch_or(Slot::HAS_SEVERAL, Relaxed)).first_member().is_none()
                {
                    members.push(Member::new(place, theirs.batch, other));
                }
                return members.push(Member::new(place, ours.batch, own));
            }
        }
        place = following(place, slots.len());
    }
}
