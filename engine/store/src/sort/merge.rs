//! Reading runs, and merging them with a tree of losers.

use std::collections::VecDeque;
use std::hint::select_unpredictable;
use std::sync::Arc;

use super::Record;
use super::reads::{BlockReads, Stored, Ticket};
use super::run::{Block, Held, Run, Spill};
use crate::bytes::{common_prefix, leading_bytes, varint};

use crate::Result;
use crate::memory::{BLOCK_BYTES, Buffer, prefetch};

enum InHand {
    Nothing,
    Shared(Arc<Held>),
    Read(Buffer),
}

/// A block that has been asked for.
enum Ahead {
    Shared(Arc<Held>),
    Reading(Ticket),
}

/// The place of a record's parts, in the block in hand or in the copy.
#[derive(Clone, Copy, Default)]
struct Current {
    is_copy: bool,
    key_at: usize,
    value_at: usize,
    end: usize,
    batch: u64,
}

struct RunReader {
    blocks: std::vec::IntoIter<Block>,
    ahead: VecDeque<Ahead>,

    in_hand: InHand,
    at: usize,
    left_bytes: u64,
    /// A record that straddles blocks.
    copy: Vec<u8>,
    current: Current,
}

impl RunReader {
    #[inline]
    fn block(&self) -> &[u8] {
        match &self.in_hand {
            InHand::Nothing => &[],
            InHand::Shared(held) => &held.0,
            InHand::Read(buffer) => buffer,
        }
    }

    #[inline]
    fn record(&self) -> Record<'_> {
        let Current { is_copy, key_at, value_at, end, batch } = self.current;
        let bytes = if is_copy { &self.copy } else { self.block() };
        Record { key: &bytes[key_at..value_at], value: &bytes[value_at..end], batch }
    }
}

fn locate(bytes: &[u8], at: usize, is_copy: bool) -> Option<Current> {
    let (record, len) = Record::parse(bytes.get(at..)?)?;
    let (end, value_at) = (at + len, at + len - record.value.len());
    Some(Current { is_copy, key_at: value_at - record.key.len(), value_at, end, batch: record.batch })
}

/// Fifteen bytes of a key and its length up to sixteen.
type Head = u128;

const EXHAUSTED: Head = Head::MAX;

/// The records of several runs that lie in one range of keys, in order.
pub struct Merge {
    reads: BlockReads,
    readers: Vec<RunReader>,
    blocks_ahead: usize,
    unkicked: usize,
    memory_bytes: usize,
    low: Vec<u8>,
    high: Option<Vec<u8>>,
    /// What the sampled keys all start with. Heads are taken from after it.
    prefix: Vec<u8>,
    /// The winner first, then the loser of each match, as head and reader. Empty until the merge starts.
    tree: Vec<(Head, usize)>,
}

impl Merge {
    pub(super) fn new(spill: &Arc<Spill>, runs: &[Run], low: &[u8], high: Option<&[u8]>) -> Self {
        let reader = |run: &Run| {
            let (bytes, size) = (run.covering(low, high), BLOCK_BYTES as u64);
            let blocks = Vec::from(&run.blocks[(bytes.start / size) as usize..bytes.end.div_ceil(size) as usize]);
            RunReader {
                blocks: blocks.into_iter(),
                ahead: VecDeque::new(),

                in_hand: InHand::Nothing,
                at: (bytes.start % size) as usize,
                left_bytes: bytes.end - bytes.start,
                copy: Vec::new(),
                current: Current::default(),
            }
        };
        let prefix = runs.iter().flat_map(Run::samples).reduce(|a, b| &a[..common_prefix(a, b)]).unwrap_or_default();
        let blocks_ahead = (8 / runs.len().max(1)).max(1);
        let run_bytes = |run: &Run| (1 + blocks_ahead) * BLOCK_BYTES + run.longest_record;
        Self {
            reads: BlockReads::new(spill),
            readers: runs.iter().map(reader).collect(),
            blocks_ahead,
            unkicked: 0,
            memory_bytes: runs.iter().filter(|run| run.needs_buffers()).map(run_bytes).sum(),
            low: low.to_vec(),
            high: high.map(<[u8]>::to_vec),
            prefix: prefix.to_vec(),
            tree: Vec::new(),
        }
    }

    /// One run's records as they lie, sorted or not.
    pub(super) fn of_one(spill: &Arc<Spill>, run: &Run) -> Self {
        Self::new(spill, std::slice::from_ref(run), &[], None)
    }

    /// The memory that the merge needs for its buffers.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// The record that [`Self::next_record`] last gave.
    #[inline(always)]
    pub fn current(&self) -> Option<Record<'_>> {
        let &(head, reader) = self.tree.first()?;
        (head != EXHAUSTED).then(|| self.readers[reader].record())
    }

    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        match self.tree.first() {
            None => self.start()?,
            Some(&(EXHAUSTED, _)) => {}
            Some(&(_, reader)) => {
                let mut winner = (self.advance(reader)?, reader);
                let mut node = (self.readers.len() + reader) / 2;
                while node > 0 {
                    let other = self.tree[node];
                    let loses = if other.0 == winner.0 { self.breaks_tie(other, winner) } else { other.0 < winner.0 };
                    self.tree[node] = select_unpredictable(loses, winner, other);
                    winner = select_unpredictable(loses, other, winner);
                    node /= 2;
                }
                self.tree[0] = winner;
            }
        }
        let is_past = |record: &Record| self.high.as_ref().is_some_and(|high| precedes_or_is(high, record.key));
        Ok(self.current().filter(|record| !is_past(record)))
    }

    /// Whether `a` comes before `b`, whose head is the same.
    #[inline(never)]
    fn breaks_tie(&self, a: (Head, usize), b: (Head, usize)) -> bool {
        let rank = |reader: usize| (self.readers[reader].record().key, self.readers[reader].current.batch, reader);
        a.0 != EXHAUSTED && rank(a.1) < rank(b.1)
    }

    fn start(&mut self) -> Result<()> {
        let count = self.readers.len();
        (0..count).try_for_each(|reader| self.ask_ahead(reader))?;
        let mut winners = vec![(EXHAUSTED, 0); 2 * count.max(1)];
        for reader in 0..count {
            let mut head = self.advance(reader)?;
            while head != EXHAUSTED && self.readers[reader].record().key < self.low.as_slice() {
                head = self.advance(reader)?;
            }
            winners[count + reader] = (head, reader);
        }
        let mut tree = vec![(EXHAUSTED, 0); count.max(1)];
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            let a_wins = if a.0 == b.0 { self.breaks_tie(a, b) } else { a.0 < b.0 };
            (winners[node], tree[node]) = if a_wins { (a, b) } else { (b, a) };
        }
        tree[0] = winners[1];
        self.tree = tree;
        Ok(())
    }

    /// Moves a reader to its next record, and returns that record's head.
    #[inline(always)]
    fn advance(&mut self, index: usize) -> Result<Head> {
        let reader = &mut self.readers[index];
        if reader.left_bytes == 0 {
            reader.in_hand = InHand::Nothing;
            return Ok(EXHAUSTED);
        }
        match locate(reader.block(), reader.at, false) {
            Some(current) => {
                reader.left_bytes -= (current.end - reader.at) as u64;
                (reader.current, reader.at) = (current, current.end);
                prefetch(reader.block(), reader.at + 128);
                prefetch(reader.block(), reader.at + 192);
            }
            None => self.copy_record(index)?,
        }
        let key = self.readers[index].record().key;
        let rest = if self.prefix.is_empty() { Some(key) } else { key.strip_prefix(self.prefix.as_slice()) };
        // A run's first key is a sample, so a key without the prefix lies above all that have it.
        Ok(rest.map_or(EXHAUSTED - 1, |rest| leading_bytes(rest) >> 8 << 8 | rest.len().min(16) as Head))
    }

    #[inline(never)]
    fn copy_record(&mut self, index: usize) -> Result<()> {
        self.readers[index].copy.clear();
        loop {
            let reader = &mut self.readers[index];
            let mut rest = reader.copy.as_slice();
            let mut number = || varint::take(&mut rest);
            let wanted = match (number(), number(), number()) {
                (Some(key_len), Some(value_len), Some(_)) => (key_len + value_len) as usize - rest.len(),
                _ => 1,
            };
            if wanted == 0 {
                reader.left_bytes -= reader.copy.len() as u64;
                reader.current = locate(&reader.copy, 0, true).expect("the record is whole");
                return Ok(());
            }
            if reader.at >= reader.block().len() {
                self.take_block(index)?;
                continue;
            }
            let (mut copy, len) = (std::mem::take(&mut reader.copy), wanted.min(BLOCK_BYTES - reader.at));
            copy.reserve_exact(wanted.max(Record::MOST_HEADER_BYTES));
            copy.extend_from_slice(&reader.block()[reader.at..][..len]);
            (reader.copy, reader.at) = (copy, reader.at + len);
        }
    }

    fn take_block(&mut self, index: usize) -> Result<()> {
        let reader = &mut self.readers[index];
        reader.at %= BLOCK_BYTES;

        reader.in_hand = match reader.ahead.pop_front().expect("a run's blocks hold its length") {
            Ahead::Shared(held) => InHand::Shared(held),
            Ahead::Reading(ticket) => InHand::Read(self.reads.take(ticket)?),
        };
        self.ask_ahead(index)
    }

    fn ask_ahead(&mut self, index: usize) -> Result<()> {
        while self.readers[index].ahead.len() < self.blocks_ahead {
            let ahead = match self.readers[index].blocks.next() {
                None => break,
                Some(Block::Memory(held)) => Ahead::Shared(held),
                Some(Block::Disk { offset, checksum }) => {
                    Ahead::Reading(self.reads.ask(Stored { offset, len: BLOCK_BYTES as u32, checksum })?)
                }
            };
            self.readers[index].ahead.push_back(ahead);
        }
        // Reads share a system call, unless this run has no other block to go on with.
        self.unkicked += 1;
        if self.unkicked >= self.blocks_ahead.div_ceil(2) && !self.tree.is_empty() {
            self.unkicked = 0;
            self.reads.kick();
        }
        Ok(())
    }
}

#[inline]
fn precedes_or_is(a: &[u8], b: &[u8]) -> bool {
    let (first_a, first_b) = (crate::bytes::leading_word(a), crate::bytes::leading_word(b));
    if first_a == first_b { a <= b } else { first_a < first_b }
}
