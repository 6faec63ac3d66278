//! Taking each batch through a dynamic lookup, in its turn.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use super::absent::{Absence, Sweep};
use super::outcome::{Leaving, Outcome};
use super::plain::Plain;
use super::rows::{Intent, Rows};
use super::snapshot::Sighting;
use super::versions::Versions;
use super::{State, UpsertStep};
use crate::Result;
use crate::batch::{BadRow, Batch};
use crate::error::failed;
use crate::flow::{BatchPart, Context, Emit};
use crate::options::OnBadRow;

/// Takes some rows, and is told whether they are the batch's last.
type TakeRows<'a> = &'a mut dyn FnMut(Leaving, bool) -> Result<()>;

impl UpsertStep {
    /// Applies a batch in its turn, and passes it on with the added columns, in one or more parts.
    pub fn process(
        &self,
        batch: Batch,
        wanted: Option<Vec<u32>>,
        part: BatchPart,
        context: &Context,
        emit: Emit,
    ) -> Result<()> {
        let mut rows = self.columns.rows(batch, wanted, &context.origin)?;
        self.check_may_set_aside(&rows, &rows.source.bad, context)?;
        if let Some(keyed) = self.keyed.as_ref().and_then(Weak::upgrade) {
            rows.fetched = keyed.fetch_ahead(&self.columns, &rows, 2 * context.budget.found_bytes())?;
        }
        part.turn.wait(part.gate)?;
        if let Some(journal) = &mut self.state.lock().journal {
            journal.push(&self.columns, &rows)?;
        }
        self.apply(&rows, context, &mut |Leaving { batch, bad }, is_last_of_batch| {
            self.check_may_set_aside(&rows, &bad, context)?;
            let part = BatchPart { is_last: part.is_last && is_last_of_batch, ..part };
            if part.is_last {
                part.turn.pass(part.gate);
            }
            if let Some(rejects) = &self.rejects {
                let numbers: Vec<_> = bad.iter().map(|bad| bad.row as u32).collect();
                rejects.write(&rows.source, &numbers, bad.iter().map(|bad| bad.reason.as_str()), part)?;
            }
            emit(batch, part.is_last)
        })
    }

    fn check_may_set_aside(&self, rows: &Rows, bad: &[BadRow], context: &Context) -> Result<()> {
        let Some(bad) = bad.first().filter(|_| self.options.on_bad_row == OnBadRow::Fail) else { return Ok(()) };
        let place = context.origin.at(rows.source.lines[bad.row]);
        Err(failed!(Data, "{place}: {}; --on-bad-row reject sets such rows aside", bad.reason))
    }

    pub(super) fn apply(&self, rows: &Rows, context: &Context, take: TakeRows) -> Result<()> {
        let total = rows.intents.len();
        let active: Vec<_> = (0..total).filter(|&row| rows.intents[row] != Intent::Nothing).collect();
        self.state.lock().take_note_of(&self.columns, rows)?;
        let (mut waiting, mut first_row, mut most_rows) = (&active[..], 0, active.len());
        loop {
            let mut outcome = Outcome::new(&self.columns, self.options.old_values);
            let mut state = self.state.lock();
            let done =
                self.apply_some(&mut state, rows, &waiting[..most_rows.min(waiting.len())], &mut outcome, context)?;
            waiting = &waiting[done..];
            most_rows = 2 * done;
            let end_row = waiting.first().copied().unwrap_or(total);
            let leaving = outcome.finish(rows, first_row..end_row, &mut state.stats.counts)?;
            drop(state);
            take(leaving, waiting.is_empty())?;
            if waiting.is_empty() {
                return Ok(());
            }
            first_row = end_row;
        }
    }

    fn apply_some(
        &self,
        state: &mut State,
        rows: &Rows,
        active: &[usize],
        outcome: &mut Outcome,
        context: &Context,
    ) -> Result<usize> {
        let (columns, action) = (&self.columns, self.options.action);
        let working = state.working.as_mut().expect("the step was opened");
        let most_bytes = 4 * context.budget.found_bytes();
        match &columns.timeline {
            Some(timeline) => {
                let is_superseded = timeline.is_constant() && state.snapshot_time.is_superseded();
                Versions { columns, timeline, action, is_superseded, context }
                    .apply(working, rows, active, outcome, most_bytes)
            }
            None => Plain { columns, action, context }.apply(working, rows, active, outcome, most_bytes),
        }
    }

    /// Does what has waited for the source's end, such as deleting the keys that a snapshot lacked.
    pub fn end_pass(&self, context: &Context) -> Result<()> {
        let State { working, snapshot_time: time, absence, stats, .. } = &mut *self.state.lock();
        let (Some(working), Self { name, columns, .. }) = (working, self) else { return Ok(()) };
        if let Some(timeline) = &columns.timeline {
            Versions { columns, timeline, action: self.options.action, is_superseded: false, context }
                .finish(working)?;
        }
        if working.effects.seen.is_none() {
            return Ok(());
        }
        time.settle(columns, context)?;
        if time.is_superseded() {
            context.note(format!("{name}: a later snapshot has been loaded, so this one deletes nothing"));
            return Ok(());
        }
        *absence = Sweep { columns, time, context }.run(working)?;
        stats.counts.absent = absence.deleted;
        let remarks = [
            (absence.newer, "absent keys that stay, since they changed after the source's latest --effective"),
            (absence.returned, "deleted keys that are back unchanged, and current again"),
        ];
        for (count, what) in remarks.into_iter().filter(|(count, _)| *count > 0) {
            context.note(format!("{name}: {what}: {count}"));
        }
        Ok(())
    }

    pub fn check_absent_rate(&self) -> Result<()> {
        let most = self.options.dimension.max_absent_rate.unwrap_or(Absence::MOST_RATE);
        self.state.lock().absence.check_rate(&self.name, most)
    }
}

impl State {
    /// Notes which keys the source has, and fetches those that the store may lack.
    fn take_note_of(&mut self, columns: &super::Columns, rows: &Rows) -> Result<()> {
        let working = self.working.as_mut().expect("the step was opened");
        if let Some(seen) = &mut working.effects.seen {
            rows.keys.iter().filter(|key| !key.is_empty()).try_for_each(|key| Sighting::Present.record(key, seen))?;
            self.snapshot_time.observe(columns, rows);
        }
        if let Some(keyed) = &self.keyed {
            keyed.fetch(columns, &mut working.store, rows, rows.fetched.as_ref())?;
            self.stats.queries = keyed.queries.load(Relaxed);
        }
        Ok(())
    }
}
