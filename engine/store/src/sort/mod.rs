//! A stable external sort of byte records, for any number of threads.
//!
//! Each thread fills a [`SortBuffer`] and sorts it into a run. Runs stay in memory while there is room. The merge
//! divides the keys into ranges, one for each thread.

mod buffer;
mod merge;
mod reads;
mod run;

use std::sync::Arc;

pub use buffer::SortBuffer;
pub use merge::Merge;
use parking_lot::Mutex;
pub(crate) use reads::{BlockReads, Stored};
pub(crate) use run::{Quota, Spill};
use run::{Run, RunWriter};

use crate::Result;
use crate::bytes::{put, varint};
use crate::io::{Disk, WriteBehind};
use crate::memory::BLOCK_BYTES;
use crate::threads::in_parallel;

/// Among equal keys, records come in the order of their batches, and then as they were pushed.
#[derive(Clone, Copy, Default)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub batch: u64,
}

impl<'a> Record<'a> {
    const MOST_HEADER_BYTES: usize = 3 * varint::MAX_BYTES;

    #[inline]
    fn write_header(&self, out: &mut [u8]) -> usize {
        let numbers = [self.key.len() as u64, self.value.len() as u64, self.batch];
        numbers.into_iter().fold(0, |at, number| at + varint::write(&mut out[at..], number))
    }

    /// The room that [`Self::write`] needs.
    #[inline]
    pub(crate) fn most_bytes(&self) -> usize {
        Self::MOST_HEADER_BYTES + self.key.len() + self.value.len()
    }

    /// Returns the length written.
    #[inline(always)]
    pub(crate) fn write(&self, out: &mut [u8]) -> usize {
        let key_at = self.write_header(out);
        put(out, key_at, self.key);
        put(out, key_at + self.key.len(), self.value);
        key_at + self.key.len() + self.value.len()
    }

    /// The record at the start of `bytes` and its encoded length, if it is all there.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let mut rest = bytes;
        let (key_len, value_len, batch) =
            (varint::take(&mut rest)?, varint::take(&mut rest)?, varint::take(&mut rest)?);
        let (key, rest) = rest.split_at_checked(key_len as usize)?;
        let (value, rest) = rest.split_at_checked(value_len as usize)?;
        Some((Self { key, value, batch }, bytes.len() - rest.len()))
    }
}

pub struct Sorter {
    spill: Arc<Spill>,
    runs: Mutex<Vec<Run>>,
    buffer_bytes: usize,
}

impl Sorter {
    /// A buffer of this size is sorted in the processor's cache, and a larger one only slows that down.
    const IDEAL_BUFFER_BYTES: usize = 16 << 20;
    /// Each run of a merge has a block in hand, one on its way, and a record that straddles two.
    pub(crate) const BYTES_PER_RUN: usize = 2 * BLOCK_BYTES + 4096;

    /// A sorter that, with the buffers of `threads` threads, stays inside `memory_bytes`.
    pub fn new(disk: &Disk, memory_bytes: usize, threads: usize) -> Self {
        let (buffer_bytes, quota_bytes) = Self::shares(memory_bytes, threads);
        let spill = Arc::new(Spill::new(disk, quota_bytes));
        Self { spill, runs: Mutex::default(), buffer_bytes }
    }

    /// How a sorter divides its memory: each thread's buffer, and the room for runs that stay in memory.
    pub(crate) fn shares(memory_bytes: usize, threads: usize) -> (usize, usize) {
        let each = (memory_bytes / threads).saturating_sub(WriteBehind::MEMORY_BYTES).max(BLOCK_BYTES);
        let buffer_bytes = each.min(Self::IDEAL_BUFFER_BYTES.max(each / 512).min(1 << 30) / 2 * 2);
        (buffer_bytes, (each - buffer_bytes) * threads)
    }

    /// A sorter only of runs that come sorted.
    pub(crate) fn of_runs(spill: &Arc<Spill>) -> Self {
        Self { spill: spill.clone(), runs: Mutex::default(), buffer_bytes: 0 }
    }

    /// Sends runs to the disk sooner than the budget demands.
    pub(crate) fn holding_at_most(self, bytes: usize) -> Self {
        Self { spill: Arc::new(Spill::new(&self.spill.disk, self.spill.quota_bytes.min(bytes))), ..self }
    }

    /// What each thread's buffer will take, once it is used.
    pub(crate) fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// Room for one block of records that may yet be sorted.
    pub(crate) fn take_quota(&self) -> Option<Quota> {
        self.spill.take_quota()
    }

    /// The memory that runs hold, which falls as a merge reads them.
    pub fn held_bytes(&self) -> usize {
        self.spill.held_bytes()
    }

    /// Takes records that are already in order. They go to the disk, since their source still holds the memory.
    pub(crate) fn add_sorted(&self, fill: impl FnOnce(&mut Spool) -> Result<()>) -> Result<()> {
        let mut spool = Spool(RunWriter::new(&self.spill, false));
        fill(&mut spool)?;
        self.runs.lock().push(spool.0.finish()?);
        Ok(())
    }

    /// Merges the runs into at most `parts` consecutive ranges of keys, which together need about `memory_bytes`.
    /// Every buffer must have been finished.
    pub fn merge(&self, parts: usize, memory_bytes: usize) -> Result<Vec<Merge>> {
        let mut runs = std::mem::take(&mut *self.runs.lock());
        let bytes_per_run = Self::BYTES_PER_RUN + runs.iter().map(|run| run.longest_record).max().unwrap_or(0);
        let parts = parts.min(memory_bytes / bytes_per_run / 2).max(1);
        let fan_in = (memory_bytes / parts / bytes_per_run).max(2);
        while runs.iter().filter(|run| run.needs_buffers()).count() > fan_in {
            // Only neighbours are merged, which keeps the sort stable; and no more of them than is needed.
            let group = fan_in.min(runs.len() - fan_in + 1);
            let groups = (runs.len() - fan_in).div_ceil(group - 1).min(runs.len() / group);
            let rest = runs.split_off(groups * group);
            let mut pending = runs.into_iter();
            runs = Vec::new();
            while pending.len() > 0 {
                let mut next_group = || Some(pending.by_ref().take(group).collect()).filter(|g: &Vec<_>| !g.is_empty());
                let round: Vec<_> = (0..parts).map_while(|_| next_group()).collect();
                in_parallel(round, |group| self.merge_into_run(group))
                    .into_iter()
                    .try_for_each(|run| run.map(|run| runs.push(run)))?;
            }
            runs.extend(rest);
        }
        let mut samples: Vec<_> = runs.iter().flat_map(Run::samples).collect();
        samples.sort_unstable();
        let parts = if runs.iter().map(Run::len).sum::<u64>() < 1 << 20 { 1 } else { parts };
        let mut bounds: Vec<_> = (1..parts).map(|part| samples[samples.len() * part / parts]).collect();
        bounds.dedup();
        let lows = std::iter::once(&[][..]).chain(bounds.iter().copied());
        let highs = bounds.iter().copied().map(Some).chain([None]);
        Ok(lows.zip(highs).map(|(low, high)| Merge::new(&self.spill, &runs, low, high)).collect())
    }

    fn merge_into_run(&self, runs: Vec<Run>) -> Result<Run> {
        let (mut merge, mut writer) = (Merge::new(&self.spill, &runs, &[], None), RunWriter::new(&self.spill, false));
        drop(runs);
        while let Some(record) = merge.next_record()? {
            writer.push(record)?;
        }
        writer.finish()
    }
}

/// Records that are read back in the order in which they were written.
pub struct Spool(RunWriter);

impl Spool {
    /// What a spool needs besides the memory in which it keeps records.
    pub const OVERHEAD_BYTES: usize = WriteBehind::MEMORY_BYTES + BLOCK_BYTES;

    /// A spool that goes to the disk after `memory_bytes`.
    pub fn new(disk: &Disk, memory_bytes: usize) -> Self {
        Self::over(&Spill::new(disk, 0), memory_bytes)
    }

    /// One that shares a file. Blocks in flight are a better use of a little memory than blocks held.
    pub(crate) fn over(spill: &Spill, memory_bytes: usize) -> Self {
        let in_flight = (memory_bytes / 2 / BLOCK_BYTES).min(24) / 8 * 8;
        let spill = Arc::new(spill.beside(memory_bytes - in_flight * BLOCK_BYTES));
        Self(RunWriter::new(&spill, true).with_depth(WriteBehind::MAX_IN_FLIGHT + in_flight))
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        self.0.push(record)
    }

    pub fn into_reader(self) -> Result<Merge> {
        let spill = self.0.spill().clone();
        Ok(Merge::of_one(&spill, &self.0.finish()?))
    }
}
