//! Probing by spilling: the probes are sorted, the store is read once in key order, and the answers are sorted back.

use crate::Result;
use crate::btree::Store;
use crate::btree::reader::Reader;
use crate::bytes::{field, varint};
use crate::memory::return_freed_memory;
use crate::paging::pager::{PageFile, Pager};
use crate::probe::{Answers, Found, Probes, Reach};
use crate::sort::{Merge, Record, SortBuffer, Sorter};
use crate::threads::in_parallel;

/// Probes collected for one pass over a store. It works in memory that the store's pools give up meanwhile.
pub struct Sweep {
    probes: Sorter,
    /// A batch without probes, which says what kind they are.
    kind: Probes,
    memory_bytes: usize,
    threads: usize,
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

    /// Adds batch `number`.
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
            let (mut index, mut data): (Pager, Pager) = fork?;
            store.index.take_counts(&mut index);
            store.data.take_counts(&mut data);
        }
        return_freed_memory();
        let merged = Answers::merge(&answers, self.memory_bytes.saturating_sub(answers.held_bytes()))?;
        store.lend(
            self.memory_bytes.min(merged.memory_bytes() + answers.held_bytes())
                + store.lendable_bytes().saturating_sub(self.memory_bytes),
        )?;
        Ok(merged)
    }

    fn sweep(&self, mut merge: Merge, mut reader: Reader<&mut Pager>, answers: &Sorter) -> Result<()> {
        let (mut window, mut tickets, mut found) = (self.kind.clone(), Vec::new(), Found::new(Self::WINDOW_BYTES));
        let (mut buffer, mut value, mut window_probes) = (SortBuffer::joining(), Vec::new(), 64);
        loop {
            window.clear();
            tickets.clear();
            while window.len() < window_probes && window.keys.byte_len() + window.ends.byte_len() < Self::WINDOW_BYTES {
                let Some(Record { key, mut value, batch }) = merge.next_record()? else { break };
                tickets.push((batch, varint::take(&mut value).expect("written by push")));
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
            for (probe, &(batch, position)) in tickets.iter().enumerate() {
                let rows = found.rows(probe);
                if rows.as_ref().is_some_and(|rows| rows.len() == 0) {
                    continue;
                }
                value.clear();
                Answers::encode(&mut value, position, rows);
                buffer.push(answers, Record { key: &batch.to_be_bytes(), value: &value, batch: 0 })?;
            }
        }
    }
}
