//! Opening one file in whatever format it has.

use std::fs::File;
use std::path::Path;

use super::{Compression, FileInput, Format, ReadOptions};
use crate::Result;
use crate::budget::Budget;
use crate::error::{Doing, failed};
use crate::origin::Role;
use crate::source::{Pieces, Reader};

#[derive(Clone, Copy)]
pub(crate) struct FileOpener<'a> {
    pub options: &'a ReadOptions,
    pub role: Role,
}

impl FileOpener<'_> {
    /// `name` is as messages show it. `wanted` names columns that the header must have.
    pub fn open_named(self, path: &Path, name: String, wanted: &[&str], budget: &Budget) -> Result<Reader> {
        self.open(File::open(path).doing("open", &name)?, Some(path), name, wanted, budget)
    }

    pub fn open_standard_input(self, file: File, wanted: &[&str], budget: &Budget) -> Result<Reader> {
        self.open(file, None, "standard input".into(), wanted, budget)
    }

    fn open(self, file: File, path: Option<&Path>, name: String, wanted: &[&str], budget: &Budget) -> Result<Reader> {
        let (watched, before) = (file.try_clone().doing("read", &name)?, file.metadata().doing("read", &name)?);
        let format = self.options.format.or(path.and_then(Format::of)).unwrap_or_default();
        let input = FileInput {
            name: &name,
            compression: path.and_then(Compression::of),
            options: self.options,
            role: self.role,
            wanted,
        };
        let mut reader = format.implementation().read(&input, file, budget)?;
        let source = reader.source;
        reader.source = Box::new(move |columns: &[usize]| -> Result<Pieces> {
            let mut pieces = source.start(columns)?;
            Ok(Box::new(move || {
                let piece = pieces();
                let state = |file: &std::fs::Metadata| (file.len(), file.modified().ok());
                if !matches!(piece, Ok(Some(_)))
                    && before.is_file()
                    && watched.metadata().is_ok_and(|now| state(&now) != state(&before))
                {
                    return Err(failed!(Io, "{name} changed while it was being read; run again once it is complete"));
                }
                piece
            }))
        });
        Ok(reader)
    }
}
