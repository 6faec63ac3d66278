//! A run: a stream of records in blocks, each block in memory or in the spill file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Record;
use crate::bytes::{checksum, put};
use crate::io::{ALIGNMENT, Disk, DiskFile, WriteBehind};
use crate::memory::{BLOCK_BYTES, Buffer};
use crate::{Error, Result};

/// Where blocks go: memory up to a quota, then one temporary file.
pub struct Spill {
    pub disk: Disk,
    /// Made when first needed, with the length that has been given out.
    file: Arc<(Mutex<Option<Arc<DiskFile>>>, AtomicU64)>,
    pub quota_bytes: usize,
    held_bytes: Arc<AtomicUsize>,
}

impl Spill {
    pub fn new(disk: &Disk, quota_bytes: usize) -> Self {
        Self { disk: disk.clone(), file: Arc::default(), quota_bytes, held_bytes: Arc::default() }
    }

    /// Another quota, over the same file.
    pub fn beside(&self, quota_bytes: usize) -> Self {
        Self { file: self.file.clone(), ..Self::new(&self.disk, quota_bytes) }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    /// `None` once the quota is used up.
    pub fn take_quota(&self) -> Option<Quota> {
        let one_more = |held: usize| Some(held + BLOCK_BYTES).filter(|&held| held <= self.quota_bytes);
        self.held_bytes.try_update(Relaxed, Relaxed, one_more).ok().map(|_| Quota(self.held_bytes.clone()))
    }

    /// Starts writing the first `len` bytes of a block, and returns their offset and checksum.
    pub fn write(&self, block: Buffer, len: usize, writes: &mut WriteBehind) -> Result<(u64, u32)> {
        let (checksum, len) = (checksum(&block[..len]), len.next_multiple_of(ALIGNMENT));
        let offset = self.file.1.fetch_add(len as u64, Relaxed);
        writes.write_block(&self.file()?, offset, block, len).map(|()| (offset, checksum))
    }

    pub fn check(&self, bytes: &[u8], expected: u32) -> Result<()> {
        let is_whole = checksum(bytes) == expected;
        if is_whole { Ok(()) } else { Err(Error::damaged(self.disk.dir(), "a spill file fails its checksum")) }
    }

    pub fn file(&self) -> Result<Arc<DiskFile>> {
        match &mut *self.file.0.lock() {
            Some(file) => Ok(file.clone()),
            none => Ok(none.insert(self.disk.temporary_file()?).clone()),
        }
    }
}

/// One block's part of a quota.
pub struct Quota(Arc<AtomicUsize>);

impl Drop for Quota {
    fn drop(&mut self) {
        self.0.fetch_sub(BLOCK_BYTES, Relaxed);
    }
}

/// A block that counts against the quota until its last reader is done.
pub type Held = (Buffer, Quota);

#[derive(Clone)]
pub enum Block {
    Memory(Arc<Held>),
    Disk { offset: u64, checksum: u32 },
}

#[derive(Default)]
pub struct Run {
    pub blocks: Vec<Block>,
    len: u64,
    pub longest_record: usize,
    /// The starts of some keys, evenly spaced, each with its record's offset.
    samples: Vec<(Vec<u8>, u64)>,
}

impl Run {
    const SAMPLES: usize = 32;
    const SAMPLE_BYTES: usize = 256;

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn needs_buffers(&self) -> bool {
        self.longest_record > BLOCK_BYTES || self.blocks.iter().any(|block| matches!(block, Block::Disk { .. }))
    }

    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        self.samples.iter().map(|sample| sample.0.as_slice())
    }

    /// Bytes that hold every record from `low` up to `high`, which are samples of some run.
    pub fn covering(&self, low: &[u8], high: Option<&[u8]>) -> Range<u64> {
        let below = |key: &[u8]| self.samples.partition_point(|sample| sample.0.as_slice() < key);
        let start = below(low).checked_sub(1).map_or(0, |sample| self.samples[sample].1);
        start..high.and_then(|high| self.samples.get(below(high))).map_or(self.len, |sample| sample.1)
    }
}

pub struct RunWriter {
    spill: Arc<Spill>,
    may_hold: bool,
    run: Run,
    block: Option<Buffer>,
    writes: WriteBehind,
    next_sample_at: u64,
    sample_spacing: u64,
}

impl RunWriter {
    pub fn new(spill: &Arc<Spill>, may_hold: bool) -> Self {
        let (spill, writes) = (spill.clone(), WriteBehind::new(&spill.disk));
        Self { spill, may_hold, run: Run::default(), block: None, writes, next_sample_at: 0, sample_spacing: 4096 }
    }

    /// Has up to `depth` blocks on their way to the disk.
    pub fn with_depth(self, depth: usize) -> Self {
        Self { writes: WriteBehind::with_depth(&self.spill.disk, depth), ..self }
    }

    pub fn spill(&self) -> &Arc<Spill> {
        &self.spill
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        let mut header = [0; Record::MOST_HEADER_BYTES];
        let header_len = record.write_header(&mut header);
        self.note(record.key, header_len + record.key.len() + record.value.len());
        [&header[..header_len], record.key, record.value].into_iter().try_for_each(|part| self.write(part))
    }

    /// Adds a record that is already encoded.
    #[inline]
    pub fn push_encoded(&mut self, key: &[u8], encoded: &[u8]) -> Result<()> {
        self.note(key, encoded.len());
        self.write(encoded)
    }

    #[inline]
    fn note(&mut self, key: &[u8], len: usize) {
        self.run.longest_record = self.run.longest_record.max(len);
        if self.run.len >= self.next_sample_at {
            self.sample(key);
        }
    }

    #[cold]
    fn sample(&mut self, key: &[u8]) {
        if self.run.samples.len() == 2 * Run::SAMPLES {
            self.run.samples = std::mem::take(&mut self.run.samples).into_iter().step_by(2).collect();
            self.sample_spacing *= 2;
        }
        self.run.samples.push((key[..key.len().min(Run::SAMPLE_BYTES)].to_vec(), self.run.len));
        self.next_sample_at = self.run.len + self.sample_spacing;
    }

    #[inline]
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let at = self.run.len as usize % BLOCK_BYTES;
            let block = match &mut self.block {
                Some(block) => block,
                none => none.insert(Buffer::block()?),
            };
            let (now, later) = bytes.split_at(bytes.len().min(BLOCK_BYTES - at));
            put(block, at, now);
            self.run.len += now.len() as u64;
            if at + now.len() == BLOCK_BYTES {
                self.store_block()?;
            }
            bytes = later;
        }
        Ok(())
    }

    fn store_block(&mut self) -> Result<()> {
        let Some(block) = self.block.take() else { return Ok(()) };
        self.run.blocks.push(match self.may_hold.then(|| self.spill.take_quota()).flatten() {
            Some(quota) => Block::Memory(Arc::new((block, quota))),
            None => {
                let (offset, checksum) = self.spill.write(block, BLOCK_BYTES, &mut self.writes)?;
                Block::Disk { offset, checksum }
            }
        });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        self.store_block()?;
        self.writes.finish()?;
        Ok(self.run)
    }
}
