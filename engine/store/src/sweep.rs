//! Probing by spilling: the probes are sorted, the store is read once in key order, and the answers are sorted back.

use crate::found::TOO_MUCH;
use crate::index::Reach;
use crate::memory::return_freed_memory;
use crate::page::field;
use crate::pager::{PageFile, Pager};
use crate::reader::Reader;
use crate::sort::{Merge, Record, SortBuffer, Sorter};
use crate::{Found, Probes, Result, Store, in_parallel, varint};

/// Probes collected for one pass over a store. It works in memory that the store's pools give up meanwhile.
pub struct Sweep {
    probes: Sorter,
    /// A batch without probes, which says what kind they are.
    kind: Probes,
    memory_bytes: usize,
    threads: usize,
}

/// A probe's batch and its position there, which sort as they are read.
fn ticket(batch: u64, position: usize) -> [u8; 8] {
    (batch << 24 | position as u64).to_be_bytes()
}

impl Sweep {
    const WINDOW_PROBES: usize = 4096;
    const WINDOW_BYTES: usize = 512 << 10;
    const POOL_BYTES: usize = 256 << 10;
    /// What one thread needs to read the store. The first thread has the store's own allowance for I/O.
    const READER_BYTES: usize = 2 * Self::POOL_BYTES + 4 * Self::WINDOW_BYTES;

    /// Takes the store's memory, less `kept_bytes` for the caller. All batches have the limit and direction of `kind`.
    pub fn new(store: &mut Store, kind: &Probes, threads: usize, kept_bytes: usize) -> Result<Self> {
        let lent_bytes = store.lendable_bytes();
        store.index.flush()?;
        store.data.flush()?;
        store.lend(lent_bytes)?;
        return_freed_memory();
        let memory_bytes = lent_bytes.saturating_sub(kept_bytes);
        let kind = Probes { reverse: kind.reverse, limit: kind.limit, ..Probes::default() };
        // Runs that stay in memory must leave room for the answers.
        let probes = Sorter::new(&store.disk, memory_bytes, threads).holding_at_most(memory_bytes / 4);
        Ok(Self { probes, kind, memory_bytes, threads })
    }

    /// Adds batch `number`, which has fewer than 2^24 probes.
    pub fn push(&self, buffer: &mut SortBuffer, number: u64, probes: &Probes) -> Result<()> {
        let mut value = Vec::new();
        for (position, low) in probes.keys.iter().enumerate() {
            value.clear();
            varint::put(&mut value, position as u64);
            let mut key = low;
            if !probes.is_exact() {
                let high = probes.ends.get(position);
                value.push(u8::from(!probes.reaches.is_empty()));
                value.extend(probes.reaches.get(position).iter().flat_map(|reach| reach.to_le_bytes()));
                // The order is that of the end at which the search starts.
                let other;
                (key, other) = if probes.reverse { (high, low) } else { (low, high) };
                value.extend_from_slice(other);
            }
            buffer.push(&self.probes, Record { key, value: &value, batch: number })?;
        }
        Ok(())
    }

    /// Takes the threads' buffers, and answers every probe.
    pub fn finish(self, store: &mut Store, buffers: Vec<SortBuffer>) -> Result<Answers> {
        in_parallel(buffers, |buffer| buffer.finish(&self.probes)).into_iter().collect::<Result<()>>()?;
        let free_bytes = self.memory_bytes - self.probes.held_bytes();
        let fork_bytes = (store.index.ids() + store.data.ids()) * Pager::PAGE_OVERHEAD_BYTES / 4;
        let reader_bytes = Self::READER_BYTES + fork_bytes + 2 * PageFile::READ_MEMORY_BYTES;
        let parts = self.threads.min(free_bytes / 3 / reader_bytes).max(1);
        store.index.drop_buffers();
        store.data.drop_buffers();
        let merges = self.probes.merge(parts, free_bytes / 3)?;
        return_freed_memory();
        let merge_bytes: usize = merges.iter().map(Merge::memory_bytes).sum();
        let answer_bytes =
            (free_bytes + Store::OVERHEAD_BYTES).saturating_sub(merge_bytes + merges.len() * reader_bytes);
        let answers = Sorter::new(&store.disk, answer_bytes, merges.len());
        let forks: Vec<_> = merges.into_iter().map(|merge| (merge, store.index.fork(), store.data.fork())).collect();
        let swept = in_parallel(forks, |(merge, mut index, mut data)| {
            let frames = (Self::POOL_BYTES / store.config.page_size.bytes()).max(4);
            index.set_capacity(frames)?;
            data.set_capacity(frames)?;
            self.sweep(merge, Reader { shape: &store.shape, index: &mut index, data: &mut data }, &answers)?;
            Ok((index, data))
        });
        for fork in swept {
            let (index, data): (Pager, Pager) = fork?;
            store.index.absorb_counts(&index);
            store.data.absorb_counts(&data);
        }
        return_freed_memory();
        let mut merge = answers.merge(1, self.memory_bytes.saturating_sub(answers.held_bytes()))?.remove(0);
        merge.next_record()?;
        store.lend(
            self.memory_bytes.min(merge.memory_bytes() + answers.held_bytes())
                + store.lendable_bytes().saturating_sub(self.memory_bytes),
        )?;
        Ok(Answers(merge))
    }

    fn sweep(&self, mut merge: Merge, mut reader: Reader<&mut Pager>, answers: &Sorter) -> Result<()> {
        let (mut window, mut tickets, mut found) = (self.kind.clone(), Vec::new(), Found::new(Self::WINDOW_BYTES));
        let (mut buffer, mut value, mut window_probes) = (SortBuffer::default(), Vec::new(), 64);
        loop {
            window.clear();
            tickets.clear();
            while window.len() < window_probes && window.keys.byte_len() + window.ends.byte_len() < Self::WINDOW_BYTES {
                let Some(Record { key, mut value, batch }) = merge.next_record()? else { break };
                tickets.push(ticket(batch, varint::take(&mut value).expect("written by push") as usize));
                let Some((&has_reach, rest)) = value.split_first() else {
                    window.keys.push(key);
                    continue;
                };
                let (reach, other) = rest.split_at(usize::from(has_reach) * size_of::<Reach>());
                window.reaches.extend((has_reach == 1).then(|| Reach::from_le_bytes(field(reach, 0))));
                window.keys.push(if window.reverse { other } else { key });
                window.ends.push(if window.reverse { key } else { other });
            }
            if window.is_empty() {
                return buffer.finish(answers);
            }
            found.reset(window.len());
            reader.probe(&window, 0..window.len(), &mut found)?;
            // The next window is as large as the room for its rows allows.
            let bytes_per_probe = (found.bytes.len() + 32 * found.ids.len()) / window.len() + 1;
            window_probes = (Self::WINDOW_BYTES / 4 * 3 / bytes_per_probe).clamp(1, Self::WINDOW_PROBES);
            for (probe, ticket) in tickets.iter().enumerate() {
                value.clear();
                // A miss has no answer, and a deferred probe an empty one.
                match found.rows(probe) {
                    Some(rows) if rows.len() == 0 => continue,
                    Some(rows) => rows.for_each(|row| {
                        varint::put(&mut value, row.len() as u64);
                        value.extend_from_slice(row);
                    }),
                    None => {}
                }
                buffer.push(answers, Record { key: ticket, value: &value, batch: 0 })?;
            }
        }
    }
}

/// The answers of a sweep, in the order of its batches.
pub struct Answers(Merge);

impl Answers {
    /// Gives the answers to batch `number`, which had `probes` probes. Batches must be asked for in order.
    pub fn take(&mut self, number: u64, probes: usize, found: &mut Found) -> Result<()> {
        found.reset(probes);
        while let Some(Record { key, mut value, .. }) = self.0.current() {
            let ticket = u64::from_be_bytes(field(key, 0));
            if ticket >> 24 != number {
                break;
            }
            let (start, room) = (found.rows.len(), found.room());
            while let Some(len) = varint::take(&mut value) {
                let (row, rest) = value.split_at(len as usize);
                let kept = found.keep(row);
                found.rows.push(kept);
                value = rest;
            }
            let len = found.rows.len() - start;
            let is_kept = (1..=room).contains(&len);
            found.rows.truncate(if is_kept { start + len } else { start });
            found.probes[ticket as usize & 0xff_ffff] =
                if is_kept { (start as u32, len as u32) } else { (0, TOO_MUCH) };
            self.0.next_record()?;
        }
        Ok(())
    }
}
