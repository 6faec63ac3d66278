//! The pass over the source: each batch goes through the stages and into the output.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hdrhistogram::Histogram;

use super::plan::Stage;
use super::{Context, Part};
use crate::batch::Batch;
use crate::convert::Checks;
use crate::error::failed;
use crate::expr::{Call, Calls};
use crate::read::Pieces;
use crate::workers::{self, Turn};
use crate::write::{Sink, Slot};
use crate::{Result, lookup};

pub struct Pipeline<'a> {
    pub stages: &'a [Stage],
    /// One for each stage, and one for the sink.
    pub checks: &'a [Checks],
    pub calls: &'a [lookup::Stage],
    pub sink: &'a dyn Sink,
    pub context: &'a Context<'a>,
    pub rows_out: AtomicU64,
}

/// Each stage has a gate for itself and one for its rejects. The sink has the last two: one to write, and one
/// to be asked which rows it could not hold.
const GATES_PER_STAGE: usize = 2;

impl Pipeline<'_> {
    /// Returns how long each batch took.
    pub fn pass(&self, pieces: Pieces) -> Result<Histogram<u64>> {
        let context = self.context;
        let gates = GATES_PER_STAGE * (self.stages.len() + 1);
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
        for (index, stage) in self.stages.iter().enumerate() {
            if let Stage::Lookup(stage) = stage {
                let carry_on = |batch, turn: &Turn, is_last| self.enter(index + 1, batch, turn, is_last);
                stage.drain((GATES_PER_STAGE * index, gates), context, carry_on)?;
            }
        }
        Ok(latencies.into_inner())
    }

    /// Marks a batch's bad rows, and takes it through the stages from `index` on.
    fn enter(&self, index: usize, mut batch: Batch, turn: &Turn, is_last: bool) -> Result<()> {
        batch.mark_bad(self.checks[index].bad_rows(&batch)?);
        let (current, later) = self.stages[index..].split_first().unzip();
        let later = later.unwrap_or_default();
        // This is the last chance to set aside a row that the output could not hold.
        if current.is_some_and(Stage::sets_bad_rows_aside) && !later.iter().any(Stage::sets_bad_rows_aside) {
            let is_replaced = |column| {
                later.iter().any(|stage| matches!(stage, Stage::Column { replaced, .. } if *replaced == Some(column)))
            };
            let finished: Vec<_> = (0..batch.columns.len()).filter(|&column| !is_replaced(column)).collect();
            let slot = Slot { turn, gate: GATES_PER_STAGE * self.stages.len() + 1, is_last_part: is_last };
            batch.mark_bad(self.sink.bad_rows(&batch, &finished, slot)?);
        }
        self.carry(index, batch, Part { turn, gate: GATES_PER_STAGE * index, is_last })
    }

    fn carry(&self, index: usize, mut batch: Batch, part: Part) -> Result<()> {
        let context = self.context;
        let next = &mut |batch, is_last| self.enter(index + 1, batch, part.turn, is_last);
        match self.stages.get(index) {
            Some(Stage::Lookup(stage)) => {
                let wanted = match &stage.when {
                    None => None,
                    Some(when) => match self.evaluate(|calls| when.select(&batch, &context.origin, Some(calls)))? {
                        None => return self.carry_in_halves(index, &batch, part),
                        wanted => wanted,
                    },
                };
                stage.count(stage.process(batch, wanted, Some(part), context, next)?)
            }
            Some(Stage::Upsert(stage)) => stage.process(batch, part, context, next),
            Some(Stage::Column { expression, replaced }) => {
                let Some(column) = self.evaluate(|calls| expression.column(&batch, &context.origin, Some(calls)))?
                else {
                    return self.carry_in_halves(index, &batch, part);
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
                self.sink.write(&batch, Slot { turn: part.turn, gate: part.gate, is_last_part: part.is_last })
            }
        }
    }

    fn carry_in_halves(&self, index: usize, batch: &Batch, part: Part) -> Result<()> {
        let rows = batch.all_rows();
        let (first, second) = rows.split_at(rows.len() / 2);
        self.carry(index, batch.take(first)?, Part { is_last: false, ..part })?;
        self.carry(index, batch.take(second)?, part)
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
