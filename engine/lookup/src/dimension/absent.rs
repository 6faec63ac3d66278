//! Deleting the keys that a full snapshot lacks.

use lookaside_store::probe::Span;
use lookaside_store::sort::Merge;

use super::Columns;
use super::editing::is_set;
use super::history::{History, Version};
use super::plain::Plain;
use super::rows::{Intent, Rows};
use super::working::{Entry, Working};
use crate::batch::{Batch, Column, row};
use crate::error::failed;
use crate::flow::Context;
use crate::key::NULL_FIRST;
use crate::options::Action;
use crate::{Error, Result};

/// When a snapshot was taken: the latest time among its rows.
#[derive(Default)]
pub struct SnapshotTime {
    /// Empty until a row has come.
    encoded: Vec<u8>,
    /// As the end of a version.
    cell: Option<Vec<u8>>,
}

impl SnapshotTime {
    pub fn observe(&mut self, columns: &Columns, rows: &Rows) {
        let Some(timeline) = &columns.timeline else { return };
        let active = (0..rows.intents.len()).filter(|&row| rows.intents[row] != Intent::Nothing);
        if let Some(row) = active.max_by_key(|&row| rows.times.get(row))
            && rows.times.get(row) > &self.encoded[..]
        {
            self.encoded = rows.times.get(row).to_vec();
            self.cell = rows.incoming[timeline.end.column].get(row).map(<[u8]>::to_vec);
        }
    }

    /// A constant gives the time even of a snapshot with no rows.
    fn settle(&mut self, columns: &Columns, context: &Context) -> Result<()> {
        let Some(timeline) = &columns.timeline else { return Ok(()) };
        if !self.encoded.is_empty() || timeline.effective.columns().next().is_some() {
            return Ok(());
        }
        let time = timeline.effective.column(&Batch::numbered(Vec::new(), 1, 1), &context.origin, None)?;
        if let Some(way) = &columns.rules[timeline.end.column].way {
            let cells = way.apply(&time)?.cells;
            self.cell = cells.get(0).map(<[u8]>::to_vec);
            self.encoded = timeline.end.encode_column(&Column::Cells(cells))?.values.get(0).to_vec();
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
pub struct Absence {
    pub deleted: u64,
    /// Absent keys whose current version starts after the snapshot, and so stays.
    pub newer: u64,
    pub live_before_run: u64,
}

impl Absence {
    pub const MOST_RATE: f64 = 0.2;

    pub fn check_rate(&self, name: &str, most: f64) -> Result<()> {
        let Self { deleted, live_before_run: live, .. } = *self;
        let rate = deleted as f64 / live.max(1) as f64;
        if rate > most {
            return Err(failed!(
                Data,
                "the source lacks {deleted} of the {live} live keys of {name} ({:.1}%), which is over --max-absent-rate {most}; \
                 nothing was changed. If the source is whole, raise that rate",
                100.0 * rate
            ));
        }
        Ok(())
    }
}

/// The source's keys, in order.
struct Seen(Merge);

impl Seen {
    /// The store's keys must be asked about in order. Each starts with the key of its row.
    fn has(&mut self, store_key: &[u8]) -> Result<bool> {
        while let Some(record) = self.0.current() {
            if store_key.starts_with(record.key) {
                return Ok(true);
            }
            if record.key > store_key {
                break;
            }
            self.0.next_record()?;
        }
        Ok(false)
    }
}

pub struct Sweep<'a> {
    pub columns: &'a Columns,
    pub time: SnapshotTime,
    pub context: &'a Context<'a>,
}

impl Sweep<'_> {
    pub fn run(mut self, working: &mut Working) -> Result<Absence> {
        let mut absence = Absence::default();
        let Some(sorted) = &mut working.effects.seen else { return Ok(absence) };
        let mut seen = Seen(sorted.read()?);
        seen.0.next_record()?;
        self.time.settle(self.columns, self.context)?;
        let mut live = -working.effects.keys_gained;
        // The store cannot be changed while it is scanned, so the scan stops whenever it has found enough.
        let mut next = Some(Vec::new());
        while let Some(low) = next.take() {
            self.context.check_cancelled()?;
            let (mut absent, mut bytes) = (Vec::new(), 0);
            working.store.scan::<Error>(Span { low, ..Span::default() }, |key, row, _| {
                if bytes > self.context.budget.portion.bytes {
                    next = Some(key.to_vec());
                    return Ok(false);
                }
                if self.is_live(row)? {
                    live += 1;
                    // An inferred member is waiting for its first snapshot.
                    if !seen.has(key)? && !is_set(&self.columns.inferred_flag, row) {
                        bytes += size_of::<Entry>() + key.len() + row.len();
                        absent.push(Entry { key: key.to_vec(), row: row.to_vec() });
                    }
                }
                Ok(true)
            })?;
            for entry in absent {
                self.delete(entry, working, &mut absence)?;
            }
        }
        Ok(Absence { live_before_run: live.max(0) as u64, ..absence })
    }

    fn is_live(&self, row: &[u8]) -> Result<bool> {
        Ok(match &self.columns.timeline {
            Some(timeline) => timeline.end_of(row, &self.columns.current_flag)?.is_none(),
            None => !is_set(&self.columns.deleted_flag, row),
        })
    }

    /// `None` if it has a null that no source row could match.
    fn key_of(&self, stored: &[u8]) -> Result<Option<Vec<u8>>> {
        let cells: Vec<_> = row::cells(stored).collect();
        let mut key = Vec::new();
        for part in &self.columns.layout.key[..self.columns.layout.equalities] {
            match part.operand.encode_column(&Column::single(cells[part.operand.column]))?.values.get(0) {
                [] if self.columns.nulls_match => key.push(NULL_FIRST),
                [] => return Ok(None),
                value => key.extend_from_slice(value),
            }
        }
        Ok(Some(key))
    }

    fn delete(&self, entry: Entry, working: &mut Working, absence: &mut Absence) -> Result<()> {
        let Self { columns, time, context } = self;
        let Some(key) = self.key_of(&entry.row)? else { return Ok(()) };
        if let Some(timeline) = &columns.timeline {
            if time.cell.is_none() {
                return Err(failed!(
                    Data,
                    "the source has no rows, so --effective gives no time at which its keys went"
                ));
            }
            let current = Version { start: entry.key[key.len()..].to_vec(), row: entry.row };
            if current.start > time.encoded {
                absence.newer += 1;
                return Ok(());
            }
            History { columns, timeline, working, key: &key, line: 0 }.close(&current, time.cell.as_deref(), true)?;
        } else {
            let Working { store, effects } = working;
            let plain = Plain { columns, action: Action::InsertOrUpdate, context };
            store.upsert(&key, |_, new| plain.delete(&key, &entry.row, new, 0, effects))?;
        }
        absence.deleted += 1;
        Ok(())
    }
}
