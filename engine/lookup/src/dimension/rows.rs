//! What each source row does to a dynamic cache.

use std::sync::atomic::Ordering::Relaxed;

use lookaside_store::bytes::Records;
use lookaside_store::probe::Probes;

use super::{Change, State, UpsertStep};
use crate::batch::{BadRow, Batch, Cells, CellsBuilder, row};
use crate::error::failed;
use crate::flow::{BatchPart, Context, Emit};
use crate::key::MOST_KEY_BYTES;
use crate::options::{Action, OnBadRow};
use crate::stats::Counts;
use crate::types::Form;
use crate::{Error, Result};

/// The rows of a batch that are not bad.
struct Rows {
    source: Batch,
    /// Their values as the cache would have them.
    incoming: Vec<Cells>,
    keys: Records,
}

/// What some rows came to.
#[derive(Default)]
struct Outcome {
    rows: usize,
    /// The added columns, row by row.
    added: CellsBuilder,
    /// For a target: each new row of the cache, after what was done, and the source line that did it.
    changes: CellsBuilder,
    changed_lines: Vec<u64>,
    counts: Counts,
}

/// Why the store stopped before the last key.
enum Halt {
    /// The cached values that the rows have gathered must go out first.
    Full,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl UpsertStep {
    /// Applies a batch in its turn, and passes it on with the added columns, in one or more parts.
    pub fn process(&self, batch: Batch, part: BatchPart, context: &Context, emit: Emit) -> Result<()> {
        if let Some(digest) = self.digest.get() {
            digest.fetch_add(batch.ordered_digest()?, Relaxed);
        }
        let all_rows = batch.len();
        let rows = self.good_rows(batch, part, context)?;
        let total = rows.source.len();
        part.turn.wait(part.gate)?;
        self.state.lock().stats.counts.bad_rows += (all_rows - total) as u64;
        let (mut done, mut most_rows) = (0, total);
        loop {
            let outcome = self.apply(&rows, done..total.min(done + most_rows), context)?;
            let own = done as u32..(done + outcome.rows) as u32;
            done += outcome.rows;
            most_rows = 2 * outcome.rows;
            let is_last = part.is_last && done == total;
            if is_last {
                part.turn.pass(part.gate);
            }
            let mut out =
                if own.len() == total { rows.source.clone() } else { rows.source.take(&Vec::from_iter(own))? };
            out.columns.extend(outcome.added.finish_columns(self.columns.added.len()));
            emit(out, is_last)?;
            if done == total {
                return Ok(());
            }
        }
    }

    /// Converts a batch, and sets its bad rows aside or fails on the first.
    fn good_rows(&self, mut source: Batch, part: BatchPart, context: &Context) -> Result<Rows> {
        let mut incoming = self.columns.incoming(&source)?;
        let keys = self.keys(&mut incoming)?;
        if let Some(bad) = incoming.bad.first().filter(|_| self.options.on_bad_row == OnBadRow::Fail) {
            let place = context.origin.at(source.lines[bad.row]);
            return Err(failed!(Data, "{place}: {}; --on-bad-row reject sets such rows aside", bad.reason));
        }
        if let Some(rejects) = &self.rejects {
            let rows: Vec<_> = incoming.bad.iter().map(|bad| bad.row as u32).collect();
            rejects.write(&source, &rows, incoming.bad.iter().map(|bad| bad.reason.as_str()), part)?;
        }
        if !incoming.bad.is_empty() {
            let good = incoming.good_rows();
            source = source.take(&good)?;
            incoming = incoming.take(&good)?;
        }
        Ok(Rows { source, incoming: incoming.cells()?, keys })
    }

    /// The keys of the rows that are good. A row whose key is null, unreadable or too long is marked as bad.
    fn keys(&self, incoming: &mut Batch) -> Result<Records> {
        let mut parts = Vec::new();
        for operand in &self.columns.keys {
            let encoded = operand.encode(incoming)?;
            incoming.mark_bad(encoded.bad);
            parts.push(encoded.values);
        }
        let mut keys = Records::default();
        let mut bad = Vec::new();
        for row in incoming.good_rows().into_iter().map(|row| row as usize) {
            for part in &parts {
                keys.open().extend_from_slice(part.get(row));
            }
            let reason = match parts.iter().position(|part| part.get(row).is_empty()) {
                Some(null) => format!("column {:?}: the key is null", self.columns.keys[null].field().name),
                None if keys.pending().len() > MOST_KEY_BYTES + 16 * parts.len() => {
                    "the key is over the limit of 8 KiB".into()
                }
                None => {
                    keys.end_record();
                    continue;
                }
            };
            keys.truncate(keys.len());
            bad.push(BadRow { row, reason });
        }
        incoming.mark_bad(bad);
        Ok(keys)
    }

    /// Applies the first of these rows, and as many more as there is room for.
    fn apply(&self, rows: &Rows, range: std::ops::Range<usize>, context: &Context) -> Result<Outcome> {
        let mut probes = Probes::default();
        for row in range.clone() {
            probes.keys.open().extend_from_slice(rows.keys.get(row));
            probes.keys.end_record();
        }
        let most_bytes = 4 * context.budget.found_bytes();
        let mut outcome = Outcome::default();
        let State { store, highest, target, stats, .. } = &mut *self.state.lock();
        let store = store.as_mut().expect("the step was opened");
        let ended = store.upsert_each(&probes, context.budget.tuning.window(), |probe, old, new| {
            if outcome.added.memory_bytes() + outcome.changes.memory_bytes() > most_bytes {
                return Err(Halt::Full);
            }
            let row = range.start + probe;
            let change = match old {
                Some(old) => self.update(rows, row, old, new, context)?,
                None => self.insert(rows, row, highest, new)?,
            };
            self.note(&mut outcome, change, old, new);
            if target.is_some() && change != Change::Unchanged {
                outcome.note_for_target(change, rows.keys.get(row), new, rows.source.lines[row]);
            }
            Ok(change != Change::Unchanged)
        });
        if let Err(Halt::Failed(error)) = ended {
            return Err(error);
        }
        stats.counts.add(outcome.counts);
        if let Some(target) = target {
            target.stage(
                std::mem::take(&mut outcome.changes),
                std::mem::take(&mut outcome.changed_lines),
                &context.origin,
            )?;
        }
        Ok(outcome)
    }

    /// Writes the row that the cache gets for a new key.
    fn insert(&self, rows: &Rows, row: usize, highest: &mut i64, new: &mut Vec<u8>) -> Result<Change> {
        if self.options.action == Action::UpdateOnly {
            return Ok(Change::Unchanged);
        }
        for (column, cells) in rows.incoming.iter().enumerate() {
            if Some(column) == self.columns.sequence {
                *highest = highest.checked_add(1).ok_or_else(|| failed!(Limit, "the sequence has run out"))?;
                row::put(new, Some(itoa::Buffer::new().format(*highest).as_bytes()));
            } else {
                row::put_from(new, cells, row);
            }
        }
        Ok(Change::Inserted)
    }

    /// Writes the row that would take the place of `old`, and says whether it does.
    fn update(&self, rows: &Rows, row: usize, old: &[u8], new: &mut Vec<u8>, context: &Context) -> Result<Change> {
        if self.options.action == Action::InsertOnly {
            return Ok(Change::Unchanged);
        }
        let mut is_changed = false;
        for ((old, rule), given) in row::cells(old).zip(&self.columns.rules).zip(&rows.incoming) {
            let mut value = given.get(row);
            let is_same = |value: Option<&[u8]>| match (old, value) {
                (Some(old), Some(value)) => {
                    old == value || rule.reading.are_same(old, value, self.columns.matching.timezone)
                }
                _ => old == value,
            };
            // An equal value of another sort must not replace SQLite's own.
            let keeps_sort = rule.reading.field.form == Form::Mixed && is_same(value);
            if rule.is_fixed || (rule.keeps_on_null && value.is_none()) || keeps_sort {
                value = old;
            }
            is_changed = is_changed || (!rule.is_ignored && !is_same(value));
            row::put(new, value);
        }
        let is_update = is_changed && self.may_update(&rows.source, row, old, context)?;
        Ok(if is_update { Change::Updated } else { Change::Unchanged })
    }

    fn may_update(&self, source: &Batch, row: usize, old: &[u8], context: &Context) -> Result<bool> {
        let Some(condition) = &self.columns.update_when else { return Ok(true) };
        let mut cells = CellsBuilder::default();
        for cell in row::cells(old) {
            cells.push(cell);
        }
        let mut both = source.take(&[row as u32])?;
        both.columns.extend(cells.finish_columns(self.columns.rules.len()));
        Ok(!condition.select(&both, &context.origin, None)?.is_empty())
    }

    /// Counts a row, and gives it the added columns.
    fn note(&self, outcome: &mut Outcome, change: Change, old: Option<&[u8]>, new: &[u8]) {
        let Outcome { rows, added, counts, .. } = outcome;
        *rows += 1;
        counts.hits += u64::from(old.is_some());
        counts.misses += u64::from(old.is_none());
        counts.inserted += u64::from(change == Change::Inserted);
        counts.updated += u64::from(change == Change::Updated);
        if let Some(sequence) = self.columns.sequence {
            added.push(row::cells(old.unwrap_or(new)).nth(sequence).flatten());
        }
        added.push(Some(change.code().as_bytes()));
        if self.options.old_values {
            let old: Vec<_> = row::cells(old.unwrap_or_default()).collect();
            for &column in &self.columns.values {
                added.push(old.get(column).copied().flatten());
            }
        }
    }
}

impl Outcome {
    fn note_for_target(&mut self, change: Change, key: &[u8], new: &[u8], line: u64) {
        self.changes.push(Some(change.code().as_bytes()));
        self.changes.push(Some(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(key)).as_bytes()));
        for cell in row::cells(new) {
            self.changes.push(cell);
        }
        self.changed_lines.push(line);
    }
}
