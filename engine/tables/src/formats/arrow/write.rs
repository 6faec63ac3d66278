//! Arrow's file and stream formats.

use std::fs::File;
use std::io::BufWriter;

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{ArrowError, DataType};
use parking_lot::Mutex;

use crate::batch::{BadRow, Batch};
use crate::sink::typed::{Arranging, once_typed};
use crate::sink::{Contents, Sink, Slot, StagedFile};
use crate::{Error, Result};

struct Ipc {
    file: StagedFile,
    arranging: Arranging,
    writer: Mutex<Writer>,
}

enum Writer {
    File(FileWriter<BufWriter<File>>),
    Stream(StreamWriter<BufWriter<File>>),
}

impl Writer {
    /// Somebody may be reading a stream as it comes.
    fn write(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        match self {
            Self::File(writer) => writer.write(batch),
            Self::Stream(writer) => writer.write(batch).and_then(|()| writer.flush()),
        }
    }

    fn finish(&mut self) -> Result<(), ArrowError> {
        match self {
            Self::File(writer) => writer.finish(),
            Self::Stream(writer) => writer.finish(),
        }
    }
}

/// A file has one dictionary for a column, and batches each have their own; so they are written out.
fn written_leaf(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => (**values).clone(),
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        other => other.clone(),
    }
}

pub fn open(file: StagedFile, is_stream: bool, contents: &Contents) -> Result<Box<dyn Sink>> {
    once_typed(
        contents,
        Box::new(move |contents, typed| {
            let arranging = Arranging::new(contents, typed, written_leaf);
            let writer = Mutex::new(match is_stream {
                true => Writer::Stream(StreamWriter::try_new_buffered(file.handle()?, &arranging.schema)?),
                false => Writer::File(FileWriter::try_new_buffered(file.handle()?, &arranging.schema)?),
            });
            Ok(Box::new(Ipc { file, arranging, writer }))
        }),
    )
}

impl Ipc {
    fn error(&self, error: ArrowError) -> Error {
        match error {
            ArrowError::IoError(_, cause) => self.file.error(&cause),
            other => other.into(),
        }
    }
}

impl Sink for Ipc {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let batch = self.arranging.arrange(batch)?;
        slot.in_order(|| self.writer.lock().write(&batch).map_err(|error| self.error(error)))
    }

    fn bad_rows(&self, batch: &Batch, columns: &[usize], _slot: Slot) -> Result<Vec<BadRow>> {
        self.arranging.bad_rows(batch, columns)
    }

    fn finish(&self, durable: bool) -> Result<()> {
        self.writer.lock().finish().map_err(|error| self.error(error))?;
        self.file.finish(durable)
    }

    fn publish(&self) -> Result<()> {
        self.file.publish()
    }
}
