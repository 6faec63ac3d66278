//! Arrow IPC: files and streams. Either is read, whichever was named.

mod read;
mod write;

use std::fs::File;

use super::{FileFormat, FileInput, FileOutput};
use crate::Result;
use crate::budget::Budget;
use crate::sink::{Contents, Sink};
use crate::source::Reader;

pub struct ArrowIpc {
    is_stream: bool,
}

pub static FILE: ArrowIpc = ArrowIpc { is_stream: false };
pub static STREAM: ArrowIpc = ArrowIpc { is_stream: true };

impl FileFormat for ArrowIpc {
    fn read(&self, input: &FileInput, file: File, budget: &Budget) -> Result<Reader> {
        read::open(input.name, file, budget)
    }

    fn write(&self, output: FileOutput, contents: &Contents, _budget: &Budget) -> Result<Box<dyn Sink>> {
        write::open(output.file, self.is_stream, contents)
    }
}
