//! JSON Lines.

mod array;
mod line;
mod read;
mod write;

use std::fs::File;

use super::text::sink::TextSink;
use super::{FileFormat, FileInput, FileOutput};
use crate::Result;
use crate::budget::Budget;
use crate::sink::{Contents, Sink};
use crate::source::Reader;

pub struct JsonLines;

impl FileFormat for JsonLines {
    fn read(&self, input: &FileInput, file: File, budget: &Budget) -> Result<Reader> {
        read::open(input, file, budget)
    }

    fn write(&self, output: FileOutput, contents: &Contents, _budget: &Budget) -> Result<Box<dyn Sink>> {
        Ok(Box::new(TextSink::new(output, write::Objects::new(contents))))
    }

    fn is_text(&self) -> bool {
        true
    }
}
