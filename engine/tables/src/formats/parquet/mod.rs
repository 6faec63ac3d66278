//! Parquet.

mod read;
mod write;

use std::fs::File;

use super::{FileFormat, FileInput, FileOutput};
use crate::Result;
use crate::budget::Budget;
use crate::sink::{Contents, Sink};
use crate::source::Reader;

pub struct Parquet;

impl FileFormat for Parquet {
    fn read(&self, input: &FileInput, file: File, budget: &Budget) -> Result<Reader> {
        read::open(input.name, file, budget)
    }

    fn write(&self, output: FileOutput, contents: &Contents, budget: &Budget) -> Result<Box<dyn Sink>> {
        write::open(output.file, contents, budget)
    }
}
