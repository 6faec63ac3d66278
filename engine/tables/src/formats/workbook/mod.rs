//! Workbooks of Excel and OpenDocument, which are only read. The chosen sheet is held in memory.

mod book;
mod cell;
mod sheet;
mod table;

use std::fs::File;

use book::Book;
use sheet::Sheet;

use super::titles::MOST_TITLE_ROWS;
use super::{FileFormat, FileInput, FileOutput};
use crate::Result;
use crate::budget::Budget;
use crate::error::{Doing, failed, usage};
use crate::sink::{Contents, Sink};
use crate::source::Reader;
use crate::types::FieldNames;

pub struct Workbook;

impl FileFormat for Workbook {
    fn read(&self, input: &FileInput, mut file: File, budget: &Budget) -> Result<Reader> {
        if input.compression.is_some() {
            return Err(usage!("{} must be unpacked before it can be read", input.name));
        }
        if !file.metadata().doing("read", input.name)?.is_file() {
            file = super::copy_to_file(file, input.name, budget)?;
        }
        let read = || {
            let mut book = Book::open(input.name, file, budget)?;
            let name = chosen_sheet(&mut book, input)?;
            let sheet = book.sheet(&name, usize::MAX)?;
            Ok::<_, crate::Error>((name, sheet, book.needed_bytes))
        };
        let (name, sheet, book_bytes) =
            crate::panics::caught(read).ok_or_else(|| failed!(Data, "{} is damaged", input.name))??;
        budget.hold(sheet.memory_bytes(), "a sheet")?;
        // Besides the book and this sheet, there must be room for the tops of the others, and for an .xls file's gaps.
        let opening_bytes = 2 * book_bytes + sheet.memory_bytes() + (1 << 20);
        let reader = table::reader(sheet, format!("{}, sheet {name:?}", input.name), input, budget.portion)?;
        Ok(Reader { opening_bytes, ..reader })
    }

    fn write(&self, _output: FileOutput, _contents: &Contents, _budget: &Budget) -> Result<Box<dyn Sink>> {
        Err(usage!("a workbook cannot be written; choose CSV, which every spreadsheet opens"))
    }

    fn is_written(&self) -> bool {
        false
    }
}

fn chosen_sheet(book: &mut Book, input: &FileInput) -> Result<String> {
    let (file, option) = (input.name, input.role.option("sheet"));
    if let Some(wanted) = &input.options.sheet {
        let all = book.sheet_names(true);
        let found = all.iter().find(|name| *name == wanted);
        let found = found.or_else(|| all.iter().find(|name| FieldNames::loose(name) == FieldNames::loose(wanted)));
        return found.cloned().ok_or_else(|| usage!("{file} has no sheet {wanted:?}; its sheets are {all:?}"));
    }
    let mut filled: Vec<(String, Sheet)> = Vec::new();
    for name in book.sheet_names(false) {
        let top = book.sheet(&name, MOST_TITLE_ROWS + input.options.skip_lines.unwrap_or(0) as usize)?;
        filled.extend((!top.rows.is_empty()).then_some((name, top)));
    }
    let names = |sheets: &[&(String, Sheet)]| Vec::from_iter(sheets.iter().map(|(name, _)| name.clone()));
    let all = Vec::from_iter(&filled);
    let holding: Vec<_> = filled.iter().filter(|(_, top)| table::header_row(top, input).is_some()).collect();
    match (&all[..], &holding[..]) {
        ([], _) if book.sheet_names(true) == book.sheet_names(false) => Err(crate::Error::empty_file(file)),
        ([], _) => Err(failed!(Data, "{file} has no visible sheet with anything in it")),
        ([(only, _)], _) | (_, [(only, _)]) => Ok(only.clone()),
        (_, []) => Err(usage!(
            "no sheet of {file} has the columns {:?}; name one of {:?} with {option}",
            input.wanted,
            names(&all)
        )),
        _ => Err(usage!(
            "{file} has several sheets that could be meant; name one of {:?} with {option}",
            names(&holding)
        )),
    }
}
