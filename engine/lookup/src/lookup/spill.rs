//! Setting batches aside until one sweep of the cache has answered them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lookaside_store::{Found, Probes, Record, SharedStore, SortBuffer, Spool, Store, Sweep};
use parking_lot::Mutex;

use super::{Plan, Stage};
use crate::Result;
use crate::batch::{Batch, Column};
use crate::job::{Context, Part};
use crate::options::ProbeMethod;

#[derive(Default)]
pub struct Spilling {
    /// The sweep, the batches, and how many there are.
    state: Mutex<Option<(Arc<Sweep>, Spool, u64)>>,
    idle_buffers: Mutex<Vec<SortBuffer>>,
    has_happened: AtomicBool,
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
            let mut state = self.state.lock();
            if state.is_none()
                && let Some(opened) = cache.if_open()
            {
                let mut store = opened.store.lock();
                if method == ProbeMethod::Spill || is_cheaper(&store, probes_before, context.source_rows) {
                    let share = store.memory_bytes() / cache.users;
                    let kept_bytes = store.memory_bytes() - share + share / 16 + 2 * Spool::OVERHEAD_BYTES;
                    let sweep =
                        Sweep::new(&mut store, &Plan::probes(&stage.options), context.budget.threads, kept_bytes)?;
                    *state = Some((sweep.into(), Spool::new(&context.budget.disk, share / 16), 0));
                    self.has_happened.store(true, Relaxed);
                }
            }
            let Some((sweep, spool, count)) = state.as_mut() else { return Ok(None) };
            spool.push(Record { key: &[], value: &encoded.map_or_else(encode, Ok)?, batch: probes.len() as u64 })?;
            *count += 1;
            Ok(Some((sweep.clone(), *count - 1)))
        })?;
        let Some((sweep, number)) = ticket else { return Ok(false) };
        let mut buffer = self.idle_buffers.lock().pop().unwrap_or_default();
        sweep.push(&mut buffer, number, probes)?;
        self.idle_buffers.lock().push(buffer);
        Ok(true)
    }

    /// Sweeps, and returns a source of the batches with their answers.
    #[expect(clippy::type_complexity, reason = "the type of a closure cannot be named")]
    pub fn finish(
        &self,
        store: &SharedStore,
        context: &Context,
    ) -> Result<Option<impl FnMut() -> Result<Option<(Vec<u8>, Found)>> + use<>>> {
        let Some((sweep, spool, _)) = self.state.lock().take() else { return Ok(None) };
        let (mut batches, buffers) = (spool.into_reader()?, std::mem::take(&mut *self.idle_buffers.lock()));
        let mut answers = Arc::into_inner(sweep).expect("the workers have ended").finish(&mut store.lock(), buffers)?;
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
