//! Setting batches aside until one pass over the cache has answered them all.

use std::sync::{Arc, OnceLock};

use lookaside_store::probe::{Pass, PassSettings, Passing, Probes, Replay};
use parking_lot::Mutex;

use super::LookupStep;
use crate::Result;
use crate::batch::{Batch, Column};
use crate::cache::Opened;
use crate::flow::{BatchPart, Context};
use crate::strategy::{self, Probing};

#[derive(Default)]
pub struct Spilling {
    pass: Mutex<Option<Arc<Pass>>>,
    /// Why it began, once it has.
    reason: OnceLock<String>,
}

/// A batch that might be set aside.
pub struct Offered<'a> {
    pub batch: &'a Batch,
    /// The rows to look up, if not all.
    pub wanted: Option<&'a [u32]>,
    pub probes: &'a Probes,
    /// How many probes the step had before these.
    pub probes_before: u64,
}

impl Offered<'_> {
    /// The wanted rows are marked in a last column.
    fn encode(&self) -> Result<Vec<u8>> {
        let mut batch = self.batch.clone();
        if let Some(wanted) = self.wanted {
            let mut marks = vec![None; batch.len()];
            for &row in wanted {
                marks[row as usize] = Some([]);
            }
            batch.columns.push(Column::Cells(marks.into_iter().collect()));
        }
        batch.encode()
    }
}

/// A batch that was set aside, and the rows of it that were wanted.
pub fn decode(bytes: Vec<u8>, has_wanted: bool) -> Result<(Batch, Option<Vec<u32>>)> {
    let mut batch = Batch::decode(bytes);
    let Some(marks) = batch.columns.pop_if(|_| has_wanted) else { return Ok((batch, None)) };
    let wanted = marks.cells()?.iter().zip(0..).filter_map(|(mark, row)| mark.map(|_| row)).collect();
    Ok((batch, Some(wanted)))
}

impl Spilling {
    pub fn reason(&self) -> Option<&str> {
        self.reason.get().map(String::as_str)
    }

    /// Takes the batch if spilling has begun or begins now. From then on it takes every batch, so order is kept.
    pub fn takes(&self, step: &LookupStep, offered: Offered, part: BatchPart, context: &Context) -> Result<bool> {
        let fits = step.cache.if_open().is_some_and(|opened| opened.fits);
        // A pass answers probes of one direction.
        if !strategy::may_spill(&context.budget.tuning, fits) || step.binding.conditions.is_near() {
            return Ok(false);
        }
        // Once spilling has begun, a batch can be encoded before its turn.
        let encoded = if self.reason().is_some() { Some(offered.encode()?) } else { None };
        let held = part.turn.in_order(part.gate, part.is_last, || {
            let mut pass = self.pass.lock();
            if let Some(opened) = step.cache.if_open().filter(|_| pass.is_none()) {
                *pass = self.begin(step, opened, offered.probes_before, context)?.map(Arc::new);
            }
            let Some(pass) = pass.clone() else { return Ok(None) };
            let number = pass.hold(&encoded.map_or_else(|| offered.encode(), Ok)?, offered.probes)?;
            Ok(Some((pass, number)))
        })?;
        let Some((pass, number)) = held else { return Ok(false) };
        pass.ask(number, offered.probes)?;
        Ok(true)
    }

    /// `None` while probing batch by batch is the better way.
    fn begin(&self, step: &LookupStep, opened: &Opened, probes_before: u64, context: &Context) -> Result<Option<Pass>> {
        let (budget, index) = (context.budget, &opened.index);
        let is_forced = budget.tuning.probe == crate::options::ProbeMethod::Spill;
        if !strategy::may_spill(&budget.tuning, opened.fits) || (index.passing() == Passing::Impossible && !is_forced) {
            return Ok(None);
        }
        let stats = index.stats();
        let probing = Probing {
            needs_pass: index.passing() == Passing::Needed,
            data_pages: stats.data.bytes / stats.page_size as u64,
            probes_so_far: probes_before,
            reads_so_far: stats.index.misses + stats.data.misses,
            expected_probes: context.source_rows,
        };
        let Some(reason) = strategy::spills(&budget.tuning, &probing) else { return Ok(None) };
        let kind = step.binding.conditions.probes(&step.binding.options);
        let pass = index.clone().start_pass(&PassSettings {
            kind,
            threads: budget.threads,
            users: step.cache.demand().lookups,
        })?;
        if pass.is_some() {
            self.reason.get_or_init(|| reason);
        }
        Ok(pass)
    }

    /// Makes the pass, if any batch was set aside. The workers must have ended.
    pub fn finish(&self) -> Result<Option<Replay>> {
        let Some(pass) = self.pass.lock().take() else { return Ok(None) };
        Ok(Some(Arc::into_inner(pass).expect("no worker has it").finish()?))
    }
}
