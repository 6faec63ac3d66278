//! Where batches go. Threads encode their own batches, and take turns only to write them.

mod caller;
mod staged;
pub(crate) mod typed;

use arrow_array::timezone::Tz;
pub use caller::{Consumer, to_caller};
pub use staged::StagedFile;

use crate::Result;
use crate::batch::{BadRow, Batch};
use crate::origin::Origin;
use crate::types::Field;
use crate::workers::{Gate, Turn};

/// A batch's place in the order of one sink.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub turn: &'a Turn<'a>,
    pub gate: Gate,
    pub is_last_part: bool,
}

impl Slot<'_> {
    pub fn in_order<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.turn.in_order(self.gate, self.is_last_part, work)
    }
}

/// What an output is given.
#[derive(Clone)]
pub struct Contents {
    pub fields: Vec<Field>,
    /// Where the rows came from, which a message about one names.
    pub origin: Origin,
    /// That of timestamps without an offset.
    pub zone: Option<Tz>,
}

impl Contents {
    /// About the most that any format adds to a row's values: a name in JSON, or the room of a typed null.
    pub fn most_bytes_per_row(&self) -> usize {
        self.fields.iter().map(|field| field.name.len() + size_of::<u64>()).sum()
    }
}

/// Nothing shows until `publish`, except on a pipe or a device.
pub trait Sink: Send + Sync {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()>;

    /// The rows that have a value in one of `columns` which the output cannot hold. The batch may lack later columns.
    /// `slot` is at another gate than that of `write`.
    fn bad_rows(&self, _batch: &Batch, _columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        Ok(Vec::new())
    }

    /// Does all that can still fail for want of space. With `durable`, what is published survives a power loss.
    fn finish(&self, durable: bool) -> Result<()>;

    fn publish(&self) -> Result<()>;

    /// After a durable `finish`, says that the whole job has committed, and so will not be run again.
    fn settle(&self) -> Result<()> {
        Ok(())
    }
}
