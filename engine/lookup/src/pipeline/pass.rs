//! The pass over the source: each batch goes through the steps and into the output.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hdrhistogram::Histogram;

use super::PipelineStep;
use crate::batch::Batch;
use crate::convert::Checks;
use crate::error::failed;
use crate::expr::{Call, Calls};
use crate::flow::{BatchPart, Context};
use crate::lookup::LookupStep;
use crate::sink::{Sink, Slot};
use crate::source::Pieces;
use crate::workers::Turn;
use crate::{Result, workers};

pub struct Pipeline<'a> {
    pub steps: &'a [PipelineStep],
    /// One for each step, and one for the sink.
    pub checks: &'a [Checks],
    pub calls: &'a [LookupStep],
    /// The columns that go to the sink, if not all.
    pub selection: Option<&'a [usize]>,
    pub sink: &'a dyn Sink,
    /// The most that the sink adds to a row's values: names, quotes, and the room of typed nulls.
    pub sink_bytes_per_row: usize,
    pub context: &'a Context<'a>,
    pub rows_out: AtomicU64,
    /// The step whose rows a rerun must be able to recognise, and the sum of their hashes.
    pub digested_step: Option<usize>,
    pub digest: AtomicU64,
    /// Whether that sum is all that the pass is for.
    pub ends_at_digest: bool,
}

/// Each step has a gate for itself and one for its rejects. The sink has the last two: one to write, and one
/// to be asked which rows it could not hold.
const GATES_PER_STEP: usize = 2;

impl Pipeline<'_> {
    /// Returns how long each batch took.
    pub fn pass(&self, pieces: Pieces) -> Result<Histogram<u64>> {
        let context = self.context;
        let gates = GATES_PER_STEP * (self.steps.len() + 1);
        let latencies = parking_lot::Mutex::new(Histogram::new(2).expect("two digits are allowed"));
        workers::run(context.budget.threads, gates, pieces, |(): &mut (), piece, turn| {
            let started = Instant::now();
            let batch = piece()?;
            context.observer.source_rows.fetch_add(batch.len() as u64, Relaxed);
            self.enter(0, batch, turn, true)?;
            // The histogram resizes itself, so no value is out of range.
            let _ = latencies.lock().record(started.elapsed().as_nanos() as u64);
            Ok(())
        })?;
        for (index, step) in self.steps.iter().enumerate() {
            let carry_on = |batch, turn: &Turn, is_last| self.enter(index + 1, batch, turn, is_last);
            match step {
                PipelineStep::Lookup(step) => step.drain(GATES_PER_STEP * index, gates, context, carry_on)?,
                PipelineStep::Upsert(step) => step.end_pass(context)?,
                PipelineStep::Column { .. } | PipelineStep::Filter(_) => {}
            }
        }
        Ok(latencies.into_inner())
    }

    /// Marks a batch's bad rows, and takes it through the steps from `index` on.
    fn enter(&self, index: usize, mut batch: Batch, turn: &Turn, is_last: bool) -> Result<()> {
        self.context.check_cancelled()?;
        if self.digested_step == Some(index) {
            self.digest.fetch_add(batch.ordered_digest()?, Relaxed);
            if self.ends_at_digest {
                return Ok(());
            }
        }
        batch.mark_bad(self.checks[index].bad_rows(&batch)?);
        let (current, later) = self.steps[index..].split_first().unzip();
        let later = later.unwrap_or_default();
        // This is the last chance to set aside a row that the output could not hold.
        if current.is_some_and(PipelineStep::sets_bad_rows_aside)
            && !later.iter().any(PipelineStep::sets_bad_rows_aside)
        {
            let is_replaced = |column| {
                later
                    .iter()
                    .any(|step| matches!(step, PipelineStep::Column { replaced, .. } if *replaced == Some(column)))
            };
            let all = Vec::from_iter(0..batch.columns.len());
            let chosen = self.selection.unwrap_or(&all);
            let is_finished = |&place: &usize| chosen[place] < batch.columns.len() && !is_replaced(chosen[place]);
            let finished: Vec<_> = (0..chosen.len()).filter(is_finished).collect();
            let slot = Slot { turn, gate: GATES_PER_STEP * self.steps.len() + 1, is_last_part: is_last };
            batch.mark_bad(self.sink.bad_rows(&batch.projected(chosen), &finished, slot)?);
        }
        self.carry(index, batch, BatchPart { turn, gate: GATES_PER_STEP * index, is_last })
    }

    fn carry(&self, index: usize, mut batch: Batch, part: BatchPart) -> Result<()> {
        let context = self.context;
        let parts = self.parts_needed(index, &batch)?;
        if parts > 1 {
            return self.carry_in_parts(index, &batch, parts, part);
        }
        let next = &mut |batch, is_last| self.enter(index + 1, batch, part.turn, is_last);
        let condition = self.steps.get(index).filter(|step| !matches!(step, PipelineStep::Column { .. }));
        let wanted = match condition.and_then(PipelineStep::expression) {
            None => None,
            Some(when) => match self.evaluate(|calls| when.select(&batch, &context.origin, Some(calls)))? {
                None => return self.carry_in_parts(index, &batch, 2, part),
                wanted => wanted,
            },
        };
        match self.steps.get(index) {
            Some(PipelineStep::Lookup(step)) => step.count(step.process(batch, wanted, Some(part), context, next)?),
            Some(PipelineStep::Upsert(step)) => step.process(batch, wanted, part, context, next),
            Some(PipelineStep::Filter(_)) => {
                // Nothing is known of a bad row, so it stays until a step sets it aside or fails on it.
                let mut kept = wanted.unwrap_or_default();
                kept.extend(batch.bad.iter().map(|bad| bad.row as u32));
                kept.sort_unstable();
                next(if kept.len() == batch.len() { batch } else { batch.take(&kept)? }, part.is_last)
            }
            Some(PipelineStep::Column { expression, replaced }) => {
                let Some(column) = self.evaluate(|calls| expression.column(&batch, &context.origin, Some(calls)))?
                else {
                    return self.carry_in_parts(index, &batch, 2, part);
                };
                match *replaced {
                    Some(replaced) => {
                        batch.columns[replaced] = column;
                        batch.verbatim = None;
                    }
                    None => batch.columns.push(column),
                }
                next(batch, part.is_last)
            }
            None => {
                batch.check_none_bad(&context.origin)?;
                self.rows_out.fetch_add(batch.len() as u64, Relaxed);
                if let Some(selection) = self.selection {
                    batch = batch.projected(selection);
                }
                self.sink.write(&batch, Slot { turn: part.turn, gate: part.gate, is_last_part: part.is_last })
            }
        }
    }

    /// Into how many parts a batch must be cut so that each, with what the step at `index` adds, suits a worker.
    fn parts_needed(&self, index: usize, batch: &Batch) -> Result<usize> {
        let portion = self.context.budget.portion;
        let added_bytes = match self.steps.get(index) {
            Some(step) => step.expression().map_or(0, |expression| expression.most_bytes(batch)),
            None => batch.len() * self.sink_bytes_per_row,
        };
        // A row cannot be cut. It may have grown to a few times what the longest that can be read has.
        let most_bytes =
            if batch.len() > 1 { portion.grown_bytes() } else { portion.grown_bytes().max(portion.grown_row_bytes()) };
        let Some(bytes) = batch.bytes_if_over(most_bytes.saturating_sub(added_bytes)) else { return Ok(1) };
        let bytes = bytes + added_bytes;
        if let [line] = batch.lines[..] {
            return Err(portion.row_grown_too_long(self.context.origin.at(line), bytes));
        }
        // The whole stays in memory until its last part is done, so the parts should not have to be cut again.
        // The steps to come are taken to add as much as those before did.
        let growth = (self.steps.len() + 1).div_ceil(index + 1);
        Ok((bytes * growth).div_ceil(most_bytes).min(batch.len()))
    }

    fn carry_in_parts(&self, index: usize, batch: &Batch, parts: usize, part: BatchPart) -> Result<()> {
        let rows = batch.all_rows();
        let mut parts = rows.chunks(rows.len().div_ceil(parts)).peekable();
        while let Some(rows) = parts.next() {
            let is_last = part.is_last && parts.peek().is_none();
            self.carry(index, batch.take(rows)?, BatchPart { is_last, ..part })?;
        }
        Ok(())
    }

    /// Evaluates an expression. `None` if a lookup that it calls returns more than can be held for all the rows at once.
    fn evaluate<T>(&self, expression: impl FnOnce(Calls) -> Result<T>) -> Result<Option<T>> {
        let is_too_long = Cell::new(false);
        let answered = RefCell::new(Vec::new());
        let outcome = expression(&|Call { lookup, column }, arguments| {
            let Some((values, parts)) = self.calls[lookup].call(column, arguments, self.context)? else {
                is_too_long.set(true);
                return Err(failed!(Limit, "the values are too long"));
            };
            answered.borrow_mut().push((lookup, parts));
            Ok(values)
        });
        if is_too_long.get() {
            return Ok(None);
        }
        for (lookup, parts) in answered.into_inner() {
            self.calls[lookup].count(parts)?;
        }
        outcome.map(Some)
    }
}
