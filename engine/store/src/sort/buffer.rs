//! One thread's unsorted records.

use super::run::RunWriter;
use super::{Record, Sorter};
use crate::Result;
use crate::bytes::{common_prefix, leading_bytes, put};
use crate::memory::{Buffer, prefetch};

/// Eleven bytes of a key, its length up to twelve, and its record's offset. Sorting these sorts the records.
type Tag = u128;

const TAG_KEY_BYTES: usize = 11;

#[inline]
fn tag(key: &[u8], offset: u32) -> Tag {
    leading_bytes(key) >> 40 << 40 | (key.len().min(TAG_KEY_BYTES + 1) as Tag) << 32 | Tag::from(offset)
}

/// Records grow from the front of one mapping, and their tags from its back. One thread's batches must come in order.
#[derive(Default)]
pub struct SortBuffer {
    memory: Option<Buffer>,
    record_bytes: usize,
    records: usize,
    joins: bool,
}

impl SortBuffer {
    const JOINED_BYTES: usize = 4000;

    /// A buffer that may join the values of records with equal keys into one, which spares the merge most of its work.
    pub(crate) fn joining() -> Self {
        Self { joins: true, ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, sorter: &Sorter, record: Record) -> Result<()> {
        let needed = record.most_bytes() + size_of::<Tag>();
        let size = sorter.buffer_bytes / size_of::<Tag>() * size_of::<Tag>();
        if self.record_bytes + self.records * size_of::<Tag>() + needed > size {
            self.flush(sorter)?;
            if needed > size {
                return sorter.add_sorted(|spool| spool.push(record));
            }
        }
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(Buffer::mapped(size)?),
        };
        self.records += 1;
        put(memory, size - self.records * size_of::<Tag>(), &tag(record.key, self.record_bytes as u32).to_ne_bytes());
        self.record_bytes += record.write(&mut memory[self.record_bytes..]);
        Ok(())
    }

    /// Hands the last records to the sorter.
    pub fn finish(mut self, sorter: &Sorter) -> Result<()> {
        self.flush(sorter)
    }

    fn flush(&mut self, sorter: &Sorter) -> Result<()> {
        const LOOK_AHEAD: usize = 16;
        let Some(memory) = self.memory.as_mut().filter(|_| self.records > 0) else { return Ok(()) };
        let tags_at = memory.len() - self.records * size_of::<Tag>();
        let (bytes, tags) = memory.split_at_mut(tags_at);
        let tags: &mut [Tag] = bytemuck::cast_slice_mut(tags);
        sort(bytes, tags);
        let mut writer = RunWriter::new(&sorter.spill, true);
        let mut joined = Vec::new();
        for (position, &tag) in tags.iter().enumerate() {
            if let Some(&ahead) = tags.get(position + LOOK_AHEAD) {
                prefetch(bytes, ahead as u32 as usize);
                prefetch(bytes, ahead as u32 as usize + 64);
            }
            let (record, len) = record_of(bytes, tag);
            let joins_next = self.joins
                && record.key.len() <= TAG_KEY_BYTES
                && joined.len() + record.value.len() < Self::JOINED_BYTES
                && tags.get(position + 1).is_some_and(|next| next >> 32 == tag >> 32);
            if !joins_next && joined.is_empty() {
                writer.push_encoded(record.key, &bytes[tag as u32 as usize..][..len])?;
                continue;
            }
            joined.extend_from_slice(record.value);
            if !joins_next {
                writer.push(Record { value: &joined, ..record })?;
                joined.clear();
            }
        }
        let run = writer.finish()?;
        sorter.runs.lock().push(run);
        (self.record_bytes, self.records) = (0, 0);
        Ok(())
    }
}

#[inline]
fn record_of(bytes: &[u8], tag: Tag) -> (Record<'_>, usize) {
    Record::parse(&bytes[tag as u32 as usize..]).expect("a tag points to a whole record")
}

/// Sorts by the tags, then gives each group that they cannot tell apart new tags from further along the keys.
fn sort(bytes: &[u8], tags: &mut [Tag]) {
    let mut pending = vec![(tags, 0)];
    while let Some((tags, depth)) = pending.pop() {
        tags.sort_unstable();
        for group in tags.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            if group.len() == 1 || (group[0] >> 32) as u8 as usize <= TAG_KEY_BYTES {
                continue;
            }
            let rest = |tag| &record_of(bytes, tag).0.key[depth + TAG_KEY_BYTES..];
            if group.len() <= 8 {
                group.sort_by_key(|&tag| rest(tag));
                continue;
            }
            let first = rest(group[0]);
            let shared = group.iter().fold(first.len(), |shared, &tag| common_prefix(&first[..shared], rest(tag)));
            group.iter_mut().for_each(|old| *old = tag(&rest(*old)[shared..], *old as u32));
            pending.push((group, depth + TAG_KEY_BYTES + shared));
        }
    }
}
