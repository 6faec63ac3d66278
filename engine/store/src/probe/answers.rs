//! Answers that were found out of order, on their way back to their batches.
//!
//! A record's key is a batch's number, and its value any number of answers.

use crate::Result;
use crate::bytes::varint;
use crate::probe::{Found, TOO_MUCH};
use crate::sort::{Merge, Record, Sorter};

/// The answers of one pass over a store, in the order of its batches.
pub struct Answers(Merge);

impl Answers {
    /// An answer is a position, a count and rows. A miss has none, and a deferred probe one without rows.
    #[inline(always)]
    pub(crate) fn encode<'a>(out: &mut Vec<u8>, position: u64, rows: Option<impl ExactSizeIterator<Item = &'a [u8]>>) {
        varint::put(out, position);
        let Some(rows) = rows else { return out.push(0) };
        varint::put(out, rows.len() as u64);
        for row in rows {
            varint::put(out, row.len() as u64);
            out.extend_from_slice(row);
        }
    }

    pub(crate) fn merge(sorter: &Sorter, memory_bytes: usize) -> Result<Self> {
        let mut merge = sorter.merge(1, memory_bytes)?.remove(0);
        merge.next_record()?;
        Ok(Self(merge))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.0.memory_bytes()
    }

    /// Gives the answers to batch `number`, which had `probes` probes. Batches must be asked for in order.
    pub fn take(&mut self, number: u64, probes: usize, found: &mut Found) -> Result<()> {
        found.reset(probes);
        while let Some(Record { mut value, .. }) = self.0.current().filter(|record| record.key == number.to_be_bytes())
        {
            while let Some((position, len)) = varint::take(&mut value).zip(varint::take(&mut value)) {
                let (start, is_kept) = (found.rows.len(), (1..=found.room() as u64).contains(&len));
                for _ in 0..len {
                    let row_bytes = varint::take(&mut value).expect("written by encode") as usize;
                    let row = value.split_off(..row_bytes).expect("written by encode");
                    if is_kept {
                        let kept = found.keep(row);
                        found.rows.push(kept);
                    }
                }
                found.probes[position as usize] = if is_kept { (start as u32, len as u32) } else { (0, TOO_MUCH) };
            }
            self.0.next_record()?;
        }
        Ok(())
    }
}
