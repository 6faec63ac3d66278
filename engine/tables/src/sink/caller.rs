//! Handing Arrow batches to the caller: at least one, so that the schema is known.

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use parking_lot::Mutex;

use super::typed::{Arranging, once_typed};
use super::{Contents, Sink, Slot};
use crate::Result;
use crate::batch::{BadRow, Batch};

pub type Consumer<'a> = &'a mut (dyn FnMut(RecordBatch) -> Result<()> + Send);

struct Caller<'a> {
    consumer: Consumer<'a>,
    was_called: bool,
}

struct CallerSink<'a> {
    arranging: Arranging,
    caller: Mutex<Caller<'a>>,
}

pub fn to_caller<'a>(contents: &Contents, consumer: Consumer<'a>) -> Result<Box<dyn Sink + 'a>> {
    once_typed(
        contents,
        Box::new(|contents, typed| {
            let arranging = Arranging::new(contents, typed, DataType::clone);
            Ok(Box::new(CallerSink { arranging, caller: Mutex::new(Caller { consumer, was_called: false }) }))
        }),
    )
}

impl Sink for CallerSink<'_> {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let batch = self.arranging.arrange(batch)?;
        slot.in_order(|| {
            let mut caller = self.caller.lock();
            caller.was_called = true;
            (caller.consumer)(batch)
        })
    }

    fn bad_rows(&self, batch: &Batch, columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        self.arranging.bad_rows(batch, columns)
    }

    fn finish(&self, _durable: bool) -> Result<()> {
        let mut caller = self.caller.lock();
        if caller.was_called {
            Ok(())
        } else {
            (caller.consumer)(RecordBatch::new_empty(self.arranging.schema.clone()))
        }
    }

    fn publish(&self) -> Result<()> {
        Ok(())
    }
}
