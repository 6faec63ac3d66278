//! Outputs whose columns have types, which the first rows may have to settle.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::OnceLock;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use parking_lot::Mutex;

use super::{Contents, Sink, Slot};
use crate::batch::{BadRow, Batch, arrow};
use crate::convert::{ToArrow, Typing};
use crate::error::usage;
use crate::origin::Origin;
use crate::types::{Field, with_leaves};
use crate::{Result, annotations, workers};

/// Formats that find columns by name would lose one of two.
pub fn check_distinct_names(fields: &[Field]) -> Result<()> {
    let mut seen = HashSet::new();
    match fields.iter().find(|field| !seen.insert(&field.name)) {
        Some(field) => Err(usage!(
            "the output would have two columns named {:?}, which its format cannot keep apart; rename one",
            field.name
        )),
        None => Ok(()),
    }
}

/// Makes the Arrow batches of one format.
pub struct Arranging {
    to_arrow: ToArrow,
    origin: Origin,
    pub schema: SchemaRef,
}

impl Arranging {
    /// `written_leaf` gives the type in which the format holds one of Arrow's. Ordered categories stay as they are.
    pub fn new(contents: &Contents, typed: &[Field], written_leaf: fn(&DataType) -> DataType) -> Self {
        let written = |field: &Field| {
            let Ok(whole) = with_leaves::<Infallible>(&field.to_arrow().into(), &mut |leaf| {
                let data_type = written_leaf(leaf.data_type());
                Ok(if field.categories.is_some() { leaf } else { leaf.with_data_type(data_type) })
            });
            Field { data_type: whole.data_type().clone(), ..field.clone() }
        };
        Self {
            to_arrow: ToArrow::new(&contents.fields, typed, contents.zone),
            origin: contents.origin.clone(),
            schema: annotations::schema(&Vec::from_iter(typed.iter().map(written))),
        }
    }

    pub fn arrange(&self, batch: &Batch) -> Result<RecordBatch> {
        let own = self.to_arrow.apply(batch, &self.origin)?;
        let arrays = own.columns().iter().zip(self.schema.fields());
        let arrays = arrays.map(|(array, field)| arrow::cast(array, field.data_type())).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), arrays)?)
    }

    pub fn bad_rows(&self, batch: &Batch, columns: &[usize]) -> Result<Vec<BadRow>> {
        self.to_arrow.bad_rows(batch, columns)
    }
}

/// Opens a sink for the fields as [`Typing`] has made them.
type Open<'a> = Box<dyn FnOnce(&Contents, &[Field]) -> Result<Box<dyn Sink + 'a>> + Send + 'a>;

/// The most that is held back while a column has been null in every row.
const MOST_HELD_BYTES: usize = 2 << 20;

/// The sink that `open` makes: at once, or else after the rows that settle the types.
pub fn once_typed<'a>(contents: &Contents, open: Open<'a>) -> Result<Box<dyn Sink + 'a>> {
    let typing = Typing::new(&contents.fields, contents.zone);
    if typing.is_settled() {
        return open(contents, &typing.fields());
    }
    let screening = Mutex::new(typing.clone());
    let waiting = Waiting { typing, open, batches: Vec::new(), bytes: 0 };
    Ok(Box::new(Settling {
        contents: contents.clone(),
        screening,
        waiting: Mutex::new(Some(waiting)),
        sink: OnceLock::new(),
    }))
}

struct Waiting<'a> {
    typing: Typing,
    open: Open<'a>,
    /// Encoded, so that they keep no larger buffer alive.
    batches: Vec<Vec<u8>>,
    bytes: usize,
}

struct Settling<'a> {
    contents: Contents,
    /// The types by the rows that are asked about, which come sooner than those that are written.
    screening: Mutex<Typing>,
    waiting: Mutex<Option<Waiting<'a>>>,
    /// Set once the batches that waited have been written.
    sink: OnceLock<Box<dyn Sink + 'a>>,
}

impl Settling<'_> {
    fn stop_waiting(&self) -> Result<()> {
        let Some(Waiting { typing, open, batches, .. }) = self.waiting.lock().take() else { return Ok(()) };
        let (sink, mut batches) = (open(&self.contents, &typing.fields())?, batches.into_iter());
        let write = |(): &mut (), bytes, turn: &workers::Turn| {
            sink.write(&Batch::decode(bytes), Slot { turn, gate: 0, is_last_part: true })
        };
        workers::run(1, 1, || Ok(batches.next()), write)?;
        self.sink.get_or_init(|| sink);
        Ok(())
    }

    /// Takes a batch in its turn. Returns the sink instead if that was opened meanwhile.
    fn hold(&self, batch: &Batch) -> Result<Option<&dyn Sink>> {
        let mut guard = self.waiting.lock();
        let Some(waiting) = guard.as_mut() else { return Ok(self.sink.get().map(|sink| &**sink)) };
        waiting.typing.observe(batch)?;
        let encoded = batch.encode()?;
        waiting.bytes += encoded.len();
        waiting.batches.push(encoded);
        if waiting.typing.is_settled() || waiting.bytes > MOST_HELD_BYTES {
            drop(guard);
            self.stop_waiting()?;
        }
        Ok(None)
    }
}

impl Sink for Settling<'_> {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        if let Some(sink) = self.sink.get() {
            return sink.write(batch, slot);
        }
        slot.turn.wait(slot.gate)?;
        match self.hold(batch)? {
            Some(sink) => sink.write(batch, slot),
            None => slot.in_order(|| Ok(())),
        }
    }

    fn bad_rows(&self, batch: &Batch, columns: &[usize], slot: Slot) -> Result<Vec<BadRow>> {
        let typed = slot.in_order(|| {
            let mut screening = self.screening.lock();
            screening.observe(batch)?;
            Ok(screening.fields())
        })?;
        ToArrow::new(&self.contents.fields, &typed, self.contents.zone).bad_rows(batch, columns)
    }

    fn finish(&self, durable: bool) -> Result<()> {
        self.stop_waiting()?;
        self.sink.get().map_or(Ok(()), |sink| sink.finish(durable))
    }

    fn publish(&self) -> Result<()> {
        self.sink.get().map_or(Ok(()), |sink| sink.publish())
    }

    fn settle(&self) -> Result<()> {
        self.stop_waiting()?;
        self.sink.get().map_or(Ok(()), |sink| sink.settle())
    }
}
