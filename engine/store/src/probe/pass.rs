//! Setting batches aside until one pass over an index has answered them all.

use parking_lot::Mutex;

use super::{Answers, Found, Probes};
use crate::Result;
use crate::sort::{Merge, Record, Spool};

pub struct PassSettings {
    /// A batch without probes, which has the limit and the direction of all that will come.
    pub kind: Probes,
    pub threads: usize,
    /// How many passes may share the index's memory at once.
    pub users: usize,
}

/// An index's own way of gathering probes and answering them.
pub trait PassMethod: Send + Sync {
    /// Is given every batch, in order.
    fn take_in_order(&self, _number: u64, _probes: &Probes) -> Result<()> {
        Ok(())
    }

    /// Is then given every batch again, from any thread.
    fn take(&self, _number: u64, _probes: &Probes) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Answers>;
}

pub struct Pass {
    method: Box<dyn PassMethod>,
    held: Mutex<Held>,
}

struct Held {
    batches: Spool,
    count: u64,
}

impl Pass {
    pub(crate) fn new(method: impl PassMethod + 'static, batches: Spool) -> Self {
        Self { method: Box::new(method), held: Mutex::new(Held { batches, count: 0 }) }
    }

    /// Keeps the caller's own bytes for a batch, and returns its number. Batches must come in order.
    pub fn hold(&self, batch: &[u8], probes: &Probes) -> Result<u64> {
        let mut held = self.held.lock();
        held.batches.push(Record { key: &[], value: batch, batch: probes.len() as u64 })?;
        self.method.take_in_order(held.count, probes)?;
        held.count += 1;
        Ok(held.count - 1)
    }

    /// Does the rest of the work for a batch that has been held, which needs no order.
    pub fn ask(&self, number: u64, probes: &Probes) -> Result<()> {
        self.method.take(number, probes)
    }

    /// Answers every probe.
    pub fn finish(self) -> Result<Replay> {
        let batches = self.held.into_inner().batches.into_reader()?;
        Ok(Replay { batches, answers: self.method.finish()?, number: 0 })
    }
}

/// The batches of a pass with their answers, in order.
pub struct Replay {
    batches: Merge,
    answers: Answers,
    number: u64,
}

impl Replay {
    /// Returns the next batch's bytes, and puts its answers in `found`.
    pub fn next_batch(&mut self, found: &mut Found) -> Result<Option<Vec<u8>>> {
        let Some(record) = self.batches.next_record()? else { return Ok(None) };
        self.answers.take(self.number, record.batch as usize, found)?;
        self.number += 1;
        Ok(Some(record.value.to_vec()))
    }
}
