//! Setting batches aside until one pass over the cache has answered them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lookaside_store::adaptive::Loaded;
use lookaside_store::btree::{Store, Sweep};
use lookaside_store::probe::{Found, Probes};
use lookaside_store::sort::{Record, SortBuffer, Spool};
use parking_lot::Mutex;

use super::{Plan, Stage};
use crate::Result;
use crate::batch::{Batch, Column};
use crate::job::{Context, Part};
use crate::options::ProbeMethod;

#[derive(Default)]
pub struct Spilling {
    state: Mutex<Option<SetAside>>,
    idle_buffers: Mutex<Vec<SortBuffer>>,
    has_happened: AtomicBool,
}

struct SetAside {
    /// A partitioned store keeps its probes itself.
    sweep: Option<Arc<Sweep>>,
    batches: Spool,
    count: u64,
}

/// Compares reading a page for each probe that misses the pool with sorting the probes and reading every page.
/// With no idea of the source's length, as many probes are expected as there have been.
fn is_cheaper(store: &Store, probes_so_far: u64, expected_probes: Option<u64>) -> bool {
    // In units of one random read.
    const SEQUENTIAL_READ: f64 = 0.35;
    const SPILLED_PROBE: f64 = 0.06;
    if store.fits() || store.memory_bytes() < 2 * Store::LEAST_BYTES || probes_so_far < 20_000 {
        return false;
    }
    let stats = store.stats();
    let reads_per_probe = (stats.index.misses + stats.data.misses) as f64 / probes_so_far as f64;
    let to_come = expected_probes.and_then(|expected| expected.checked_sub(probes_so_far)).unwrap_or(probes_so_far);
    to_come as f64 * (reads_per_probe.min(2.0) - SPILLED_PROBE) > store.data_pages() as f64 * SEQUENTIAL_READ
}

impl Spilling {
    pub fn has_happened(&self) -> bool {
        self.has_happened.load(Relaxed)
    }

    /// Takes the batch if spilling has begun or begins now. From then on it takes every batch, so order is kept.
    pub fn takes(
        &self,
        stage: &Stage,
        (batch, wanted, probes): (&Batch, Option<&[u32]>, &Probes),
        probes_before: u64,
        part: Part,
        context: &Context,
    ) -> Result<bool> {
        let (method, cache) = (context.budget.tuning.probe, &context.caches[stage.cache]);
        if matches!(method, ProbeMethod::Row | ProbeMethod::Batch)
            || (method == ProbeMethod::Auto && cache.if_open().is_some_and(|opened| opened.fits))
        {
            return Ok(false);
        }
        let encode = || {
            let mut marks = vec![None; batch.len()];
            wanted.into_iter().flatten().for_each(|&row| marks[row as usize] = Some([]));
            let columns = batch
                .columns
                .iter()
                .cloned()
                .chain(wanted.map(|_| Column::Cells(marks.into_iter().collect())))
                .collect();
            Batch { columns, ..batch.clone() }.encode()
        };
        let encoded = self.has_happened().then(encode).transpose()?;
        let ticket = part.turn.in_order(part.gate, part.is_last, || {
            let (mut state, Some(opened)) = (self.state.lock(), cache.if_open()) else { return Ok(None) };
            if state.is_none() {
                *state = Self::begin(stage, &opened.store, probes_before, context)?;
                self.has_happened.store(state.is_some(), Relaxed);
            }
            let Some(SetAside { sweep, batches, count }) = state.as_mut() else { return Ok(None) };
            batches.push(Record { key: &[], value: &encoded.map_or_else(encode, Ok)?, batch: probes.len() as u64 })?;
            if let Loaded::Partitioned(store) = &opened.store {
                store.push(*count, probes)?;
            }
            *count += 1;
            Ok(Some((sweep.clone(), *count - 1)))
        })?;
        let Some((Some(sweep), number)) = ticket else { return Ok(ticket.is_some()) };
        let mut buffer = self.idle_buffers.lock().pop().unwrap_or_default();
        sweep.push(&mut buffer, number, probes)?;
        self.idle_buffers.lock().push(buffer);
        Ok(true)
    }

    /// `None` while probing batch by batch is the better way.
    fn begin(stage: &Stage, store: &Loaded, probes_before: u64, context: &Context) -> Result<Option<SetAside>> {
        let mut store = match store {
            Loaded::Tree(tree) => tree.lock(),
            Loaded::Hashed(_) => return Ok(None),
            Loaded::Partitioned(store) => return Ok(Some(SetAside { sweep: None, batches: store.spool(), count: 0 })),
        };
        if context.budget.tuning.probe != ProbeMethod::Spill && !is_cheaper(&store, probes_before, context.source_rows)
        {
            return Ok(None);
        }
        let share = store.memory_bytes() / context.caches[stage.cache].users;
        let kept_bytes = store.memory_bytes() - share + share / 16 + 2 * Spool::OVERHEAD_BYTES;
        let sweep = Sweep::new(&mut store, &Plan::probes(&stage.options), context.budget.threads, kept_bytes)?;
        Ok(Some(SetAside {
            sweep: Some(sweep.into()),
            batches: Spool::new(&context.budget.disk, share / 16),
            count: 0,
        }))
    }

    /// Makes the pass, and returns a source of the batches with their answers.
    #[expect(clippy::type_complexity, reason = "the type of a closure cannot be named")]
    pub fn finish(
        &self,
        stage: &Stage,
        store: &Loaded,
        context: &Context,
    ) -> Result<Option<impl FnMut() -> Result<Option<(Vec<u8>, Found)>> + use<>>> {
        let Some(SetAside { sweep, batches, .. }) = self.state.lock().take() else { return Ok(None) };
        let (mut batches, buffers) = (batches.into_reader()?, std::mem::take(&mut *self.idle_buffers.lock()));
        let mut answers = match (store, sweep.and_then(Arc::into_inner)) {
            (Loaded::Tree(tree), Some(sweep)) => sweep.finish(&mut tree.lock(), buffers)?,
            (Loaded::Partitioned(store), _) => store.finish(&Plan::probes(&stage.options), context.budget.threads)?,
            _ => unreachable!("the workers have ended, and a hashed store never spills"),
        };
        let (found_bytes, mut number) = (context.budget.found_bytes(), 0);
        Ok(Some(move || {
            let (Some(record), mut found) = (batches.next_record()?, Found::new(found_bytes)) else { return Ok(None) };
            answers.take(number, record.batch as usize, &mut found)?;
            number += 1;
            Ok(Some((record.value.to_vec(), found)))
        }))
    }

    /// A batch, and the rows of it that were wanted.
    pub fn decode(bytes: Vec<u8>, has_wanted: bool) -> Result<(Batch, Option<Vec<u32>>)> {
        let mut batch = Batch::decode(bytes);
        let marks = batch.columns.pop_if(|_| has_wanted).map(|marks| marks.cells()).transpose()?;
        Ok((batch, marks.map(|marks| marks.iter().zip(0..).filter_map(|(mark, row)| mark.map(|_| row)).collect())))
    }
}
