//! Where batches come from.

pub(crate) mod ahead;
pub(crate) mod batches;

use arrow_array::{RecordBatch, RecordBatchIterator};
use lookaside_store::threads::Cancel;

use crate::batch::Batch;
use crate::budget::Portion;
use crate::origin::Origin;
use crate::types::Field;
use crate::{Error, Result};

/// A batch to be. Reading it took turns with the other threads, and finishing it does not.
pub type Piece = Box<dyn FnOnce() -> Result<Batch> + Send>;
pub type Pieces = Box<dyn FnMut() -> Result<Option<Piece>> + Send>;

pub fn ready(batch: Batch) -> Piece {
    Box::new(|| Ok(batch))
}

/// The rows of a table, which can be read once.
pub trait Source: Send {
    /// The batches have every column, but only those that are listed need hold values.
    fn start(self: Box<Self>, columns: &[usize]) -> Result<Pieces>;
}

impl<F: FnOnce(&[usize]) -> Result<Pieces> + Send> Source for F {
    fn start(self: Box<Self>, columns: &[usize]) -> Result<Pieces> {
        self(columns)
    }
}

/// A table whose columns are known.
pub struct Reader {
    pub origin: Origin,
    pub fields: Vec<Field>,
    /// The columns that have only nulls, and so were given their type for want of any.
    pub untyped: Vec<usize>,
    /// Estimates of its size in a cache.
    pub bytes: Option<u64>,
    pub rows: Option<u64>,
    /// Memory that is held for it, and is free again once it has been read.
    pub decoding_bytes: usize,
    /// Memory that had to be free for it to be opened, where that is more than it holds.
    pub opening_bytes: usize,
    pub source: Box<dyn Source>,
}

impl Reader {
    pub fn new(
        name: String,
        fields: Vec<Field>,
        start: impl FnOnce(&[usize]) -> Result<Pieces> + Send + 'static,
    ) -> Self {
        Self {
            origin: Origin::named(name),
            fields,
            untyped: Vec::new(),
            bytes: None,
            rows: None,
            decoding_bytes: 0,
            opening_bytes: 0,
            source: Box::new(start),
        }
    }

    pub fn all_columns(self) -> Result<Pieces> {
        self.source.start(&Vec::from_iter(0..self.fields.len()))
    }
}

/// One Arrow batch in slices of a portion.
pub fn pieces_of(name: &str, batch: &RecordBatch, portion: Portion) -> Pieces {
    let reader = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
    let width = batch.num_columns();
    batches::slices(name.into(), Box::new(reader), (0..width).collect(), width, portion, None)
}

/// Reads on a thread of its own from something that pushes its batches. The thread ends when they are not wanted.
pub fn pushed(
    cancel: Cancel,
    produce: impl FnOnce(&mut dyn FnMut(Piece) -> Result<()>) -> Result<()> + Send + 'static,
) -> Pieces {
    let mut pieces = ahead::on_own_thread(1, cancel.clone(), |send| {
        if let Err(error) = produce(&mut |piece| send(Ok(piece)).then_some(()).ok_or(Error::closed())) {
            send(Err(error));
        }
    });
    Box::new(move || {
        let piece = pieces.next().transpose();
        cancel.check()?;
        piece
    })
}
