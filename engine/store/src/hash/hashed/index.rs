//! A hash index over blocks of records, which stay where they are.
//!
//! A probe touches about three cache lines. The index is not a library's, because none lets a batch prefetch its slots
//! or several threads fill them.

use std::hash::{BuildHasher, Hasher};

use super::slot::{Member, Slot};
use crate::bytes::Records;
use crate::hash::filled::Filled;
use crate::memory::{Buffer, prefetch};
use crate::probe::Probes;
use crate::sort::Record;

/// A hash function with a seed of its own.
#[derive(Clone, Default)]
pub struct KeyHasher(foldhash::quality::RandomState);

impl KeyHasher {
    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.0.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}

/// Which of `places` a hash belongs to.
#[inline(always)]
pub fn home(hash: u64, places: usize) -> usize {
    ((u128::from(hash) * places as u128) >> 64) as usize
}

#[inline(always)]
pub(super) fn following(place: usize, places: usize) -> usize {
    if place + 1 == places { 0 } else { place + 1 }
}

#[inline(always)]
pub(super) fn record(blocks: &[Filled], slot: Slot) -> Record<'_> {
    blocks[slot.block()].record(slot.offset())
}

pub struct HashIndex {
    /// In the order of their first rows.
    pub blocks: Vec<Filled>,
    pub(super) hasher: KeyHasher,
    /// Probed linearly. At least one is empty.
    pub(super) slots: Buffer,
    /// The rows of the keys that have several, key by key and in the order in which they came.
    pub(super) members: Vec<Member>,
}

/// The rows of one key.
#[derive(Clone)]
pub struct Matches<'a> {
    only: Option<&'a [u8]>,
    members: &'a [Member],
    blocks: &'a [Filled],
    reverse: bool,
}

impl<'a> Iterator for Matches<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.only.take().or_else(|| self.nth(0))
    }

    #[inline(always)]
    fn nth(&mut self, skipped: usize) -> Option<&'a [u8]> {
        if self.members.len() <= skipped {
            self.members = &[];
            return self.only.take().filter(|_| skipped == 0);
        }
        let member = if self.reverse {
            self.members.split_off(self.members.len() - 1 - skipped..)?[0]
        } else {
            self.members.split_off(..=skipped)?[skipped]
        };
        Some(record(self.blocks, member.row()).value)
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.members.len() + usize::from(self.only.is_some());
        (len, Some(len))
    }
}

impl ExactSizeIterator for Matches<'_> {}

impl HashIndex {
    /// How many keys lie between asking for a cache line and using it.
    pub(super) const AHEAD: usize = 16;

    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        bytemuck::cast_slice(&self.slots)
    }

    pub fn bytes(&self) -> usize {
        self.slots.len() + size_of_val(&self.members[..])
    }

    /// The first place from `place` on that is empty, or may have the key of this hash.
    #[inline(always)]
    fn candidate(slots: &[Slot], hash: u64, mut place: usize) -> usize {
        while !slots[place].is_empty() && !slots[place].suits(hash) {
            place = following(place, slots.len());
        }
        place
    }

    /// `place` is the key's first candidate.
    #[inline(always)]
    fn matches(
        &self,
        slots: &[Slot],
        key: &[u8],
        (hash, mut place): (u64, usize),
        reverse: bool,
    ) -> Option<Matches<'_>> {
        while !slots[place].is_empty() {
            let first = slots[place].first_member();
            let record = record(&self.blocks, first.map_or(slots[place], |first| self.members[first].row()));
            if record.key == key {
                let (only, members) = first.map_or((Some(record.value), &[][..]), |first| (None, self.group(first)));
                return Some(Matches { only, members, blocks: &self.blocks, reverse });
            }
            place = Self::candidate(slots, hash, following(place, slots.len()));
        }
        None
    }

    /// Most groups are short, so the search for the end doubles its steps.
    fn group(&self, first: usize) -> &[Member] {
        let (rest, mut beyond) = (&self.members[first..], 2);
        let belongs = |member: &Member| member.place() == rest[0].place();
        while rest.get(beyond).is_some_and(belongs) {
            beyond *= 2;
        }
        &rest[..rest[..beyond.min(rest.len())].partition_point(belongs)]
    }

    pub fn get(&self, key: &[u8], reverse: bool) -> Option<Matches<'_>> {
        let (slots, hash) = (self.slots(), self.hasher.hash(key));
        self.matches(slots, key, (hash, Self::candidate(slots, hash, home(hash, slots.len()))), reverse)
    }

    /// Shows `visit` the rows that each probe wants, in order, and passes over the probes that have none.
    #[inline(always)]
    pub fn each_hit<'a, E>(
        &'a self,
        probes: &Probes,
        mut visit: impl FnMut(usize, std::iter::Take<Matches<'a>>) -> Result<(), E>,
    ) -> Result<(), E> {
        const RING: usize = 4 * HashIndex::AHEAD;
        assert!(probes.is_exact(), "a hash index has no order of keys");
        let (slots, keys, mut searches): (_, &Records, _) = (self.slots(), &probes.keys, [(0, 0); RING]);
        // Each turn takes one probe through its last step, and two later ones through their first and second.
        for turn in 0..keys.len() + 2 * Self::AHEAD {
            if turn < keys.len() {
                let hash = self.hasher.hash(keys.get(turn));
                searches[turn % RING] = (hash, home(hash, slots.len()));
                prefetch(slots, searches[turn % RING].1);
                // A search often runs into the next line.
                prefetch(slots, searches[turn % RING].1 + 3);
            }
            if let Some(probe) = turn.checked_sub(Self::AHEAD).filter(|&probe| probe < keys.len()) {
                let (hash, place) = &mut searches[probe % RING];
                *place = Self::candidate(slots, *hash, *place);
                let slot = slots[*place];
                match slot.first_member() {
                    Some(first) => prefetch(&self.members, first),
                    None if slot.is_empty() => {}
                    None => slot.prefetch(self.blocks[slot.block()].bytes()),
                }
            }
            if let Some(probe) = turn.checked_sub(2 * Self::AHEAD)
                && let Some(matches) = self.matches(slots, keys.get(probe), searches[probe % RING], probes.reverse)
            {
                visit(probe, matches.take(probes.limit))?;
            }
        }
        Ok(())
    }
}
