//! CSV and its kin.

mod header;
mod read;
mod write;

use std::fs::File;

use super::text::sink::TextSink;
use super::{FileFormat, FileInput, FileOutput};
use crate::Result;
use crate::budget::Budget;
use crate::sink::{Contents, Sink};
use crate::source::Reader;
use crate::types::Field;

pub struct Delimited {
    /// The one to use where nothing says otherwise.
    delimiter: u8,
}

pub static CSV: Delimited = Delimited { delimiter: b',' };
pub static TSV: Delimited = Delimited { delimiter: b'\t' };

impl FileFormat for Delimited {
    fn read(&self, input: &FileInput, file: File, budget: &Budget) -> Result<Reader> {
        read::open(input, file, self.delimiter, budget)
    }

    fn write(&self, output: FileOutput, contents: &Contents, _budget: &Budget) -> Result<Box<dyn Sink>> {
        let rows =
            write::Rows { fields: contents.fields.clone(), delimiter: output.delimiter.unwrap_or(self.delimiter) };
        Ok(Box::new(TextSink::new(output, rows)))
    }

    fn is_text(&self) -> bool {
        true
    }

    /// Columns are told apart by their places.
    fn check_columns(&self, _fields: &[Field]) -> Result<()> {
        Ok(())
    }
}
