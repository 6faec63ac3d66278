use parking_lot::Mutex;

use crate::Result;
use crate::batch::Batch;
use crate::formats::{Compression, FileOutput};
use crate::sink::{Sink, Slot, StagedFile};

/// A text format's way of writing rows.
pub trait Lines: Send + Sync {
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    fn rows(&self, batch: &Batch) -> Result<Vec<u8>>;
}

pub struct TextSink<L> {
    file: StagedFile,
    lines: L,
    compression: Option<Compression>,
    /// Held back, so that a run that fails at once prints nothing.
    header: Mutex<Option<Vec<u8>>>,
}

impl<L: Lines> TextSink<L> {
    pub fn new(output: FileOutput, lines: L) -> Self {
        Self { file: output.file, compression: output.compression, header: Mutex::new(Some(lines.header())), lines }
    }

    fn compressed(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Some(compression) = self.compression else { return Ok(bytes) };
        compression.member(&bytes).map_err(|error| self.file.error(&error))
    }

    fn write_header(&self) -> Result<()> {
        self.header.lock().take().map_or(Ok(()), |header| self.file.write(&self.compressed(header)?))
    }
}

impl<L: Lines> Sink for TextSink<L> {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let bytes = self.compressed(self.lines.rows(batch)?)?;
        slot.in_order(|| self.write_header().and_then(|()| self.file.write(&bytes)))
    }

    fn finish(&self, durable: bool) -> Result<()> {
        self.write_header()?;
        self.file.finish(durable)
    }

    fn publish(&self) -> Result<()> {
        self.file.publish()
    }
}
