//! Deleting the keys that a full snapshot lacks.

use lookaside_store::probe::Span;

use super::Columns;
use super::changes::Write;
use super::editing::{Draft, is_set};
use super::history::{History, Version};
use super::plain::Plain;
use super::snapshot::{Seen, Sighting, SnapshotTime};
use super::working::{Entry, Working};
use crate::batch::{Column, row};
use crate::error::failed;
use crate::flow::Context;
use crate::key::NULL_FIRST;
use crate::options::Action;
use crate::{Error, Result};

#[derive(Clone, Copy, Default)]
pub struct Absence {
    pub deleted: u64,
    /// Absent keys whose current version starts after the snapshot, and so stays.
    pub newer: u64,
    /// Deleted keys that are in the snapshot again, with a time from before their delete.
    pub returned: u64,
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

pub struct Sweep<'a> {
    pub columns: &'a Columns,
    pub time: &'a SnapshotTime,
    pub context: &'a Context<'a>,
}

impl Sweep<'_> {
    pub fn run(self, working: &mut Working) -> Result<Absence> {
        let mut absence = Absence::default();
        let Some(sorted) = &mut working.effects.seen else { return Ok(absence) };
        let mut seen = Seen::new(sorted)?;
        let mut live = -working.effects.keys_gained;
        // The store cannot be changed while it is scanned, so the scan stops whenever it has found enough.
        let mut next = Some(Vec::new());
        while let Some(low) = next.take() {
            self.context.check_cancelled()?;
            let (mut absent, mut returned, mut bytes) = (Vec::new(), Vec::new(), 0);
            working.store.scan::<Error>(Span { low, ..Span::default() }, |key, row, _| {
                if bytes > self.context.budget.portion.bytes {
                    next = Some(key.to_vec());
                    return Ok(false);
                }
                let (is_live, sighting) = (self.is_live(row)?, seen.of(key)?);
                live += i64::from(is_live);
                let list = match sighting {
                    // An inferred member is waiting for its first snapshot.
                    None if is_live && !is_set(&self.columns.inferred_flag, row) => &mut absent,
                    Some(Sighting::BeforeItsDelete) => &mut returned,
                    _ => return Ok(true),
                };
                bytes += size_of::<Entry>() + key.len() + row.len();
                list.push(Entry { key: key.to_vec(), row: row.to_vec() });
                Ok(true)
            })?;
            for entry in absent {
                self.delete(entry, working, &mut absence)?;
            }
            for entry in returned {
                absence.returned += u64::from(self.reopen(entry, working)?);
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

    /// Undoes the delete of a key's last version, unless that came after this snapshot. Returns whether it did.
    fn reopen(&self, entry: Entry, working: &mut Working) -> Result<bool> {
        let columns = self.columns;
        let Some((timeline, key)) = columns.timeline.as_ref().zip(self.key_of(&entry.row)?) else { return Ok(false) };
        let closed = Version { start: entry.key[key.len()..].to_vec(), row: entry.row };
        let mut history = History { columns, timeline, working, key: &key, line: 0 };
        let is_undone =
            timeline.end_of(&closed.row, &columns.current_flag)?.is_some_and(|end| end <= self.time.encoded)
                && history.after(&closed.start)?.is_none();
        if is_undone {
            let open = history.reopened(Draft::of(&closed.row)).finish();
            history.replace(Write::Close, &closed, &Version { start: closed.start.clone(), row: open })?;
        }
        Ok(is_undone)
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
