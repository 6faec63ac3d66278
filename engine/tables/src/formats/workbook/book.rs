//! Opening a workbook inside the memory that is left, and getting at its sheets.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};

use bytesize::ByteSize;
use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsx};
use lookaside_store::memory::Reservation;
use lookaside_store::threads::Cancel;

use super::cell;
use super::sheet::Sheet;
use crate::budget::Budget;
use crate::error::{Doing, ErrorKind, FailingAs, failed};
use crate::{Error, Result};

/// What the library holds for each byte of the parts that it loads whole, and of an .xls file.
const MEMORY_PER_XML_BYTE: u64 = 3;
const MEMORY_PER_XLS_BYTE: u64 = 24;

pub struct Book {
    name: String,
    sheets: Sheets<BufReader<File>>,
    /// What is left for one sheet's cells.
    room_bytes: usize,
    /// The least that had to be left for it to be opened.
    pub needed_bytes: usize,
    cancel: Cancel,
    _memory: Reservation,
}

/// What a zipped workbook's directory says of it.
struct Archive {
    is_open_document: bool,
    /// The unpacked size of the parts that are loaded whole, and of the largest sheet, which is streamed.
    loaded_bytes: u64,
    sheet_bytes: u64,
}

impl Archive {
    fn of(file: &mut BufReader<File>) -> zip::result::ZipResult<Self> {
        let mut zip = zip::ZipArchive::new(file)?;
        let mut archive = Self { is_open_document: false, loaded_bytes: 0, sheet_bytes: 0 };
        for index in 0..zip.len() {
            let part = zip.by_index_raw(index)?;
            let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
            archive.is_open_document |= name == "content.xml";
            if name.contains("worksheets") {
                archive.sheet_bytes = archive.sheet_bytes.max(part.size());
            } else if ["content.xml", "sharedstrings.xml", "styles.xml", "workbook.xml"]
                .iter()
                .any(|own| name.ends_with(own))
            {
                archive.loaded_bytes = archive.loaded_bytes.saturating_add(part.size());
            }
        }
        Ok(archive)
    }
}

fn too_large(name: &str, needed_bytes: u64, left_bytes: usize) -> Error {
    let (needed, left) = (ByteSize(needed_bytes), ByteSize(left_bytes as u64));
    failed!(
        Memory,
        "{name} needs at least {needed} to be read, and --memory leaves {left}; raise it, or save the sheet as CSV"
    )
}

impl Book {
    pub fn open(name: &str, file: File, budget: &Budget) -> Result<Self> {
        let file_bytes = file.metadata().doing("read", name)?.len();
        let mut file = BufReader::new(file);
        let start = file.fill_buf().doing("read", name)?;
        let archive = match start {
            [b'P', b'K', ..] => Some(Archive::of(&mut file).failing_as(ErrorKind::Data, "read", name)?),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => None,
            _ => {
                return Err(failed!(
                    Data,
                    "{name} is no workbook, whatever its name says; if it is text, give --format csv"
                ));
            }
        };
        let (loaded_bytes, cell_bytes) = match &archive {
            // The tersest XML for a cell is a few times as long as the cell is here.
            Some(archive) => (archive.loaded_bytes.saturating_mul(MEMORY_PER_XML_BYTE), archive.sheet_bytes / 4),
            None => (file_bytes.saturating_mul(MEMORY_PER_XLS_BYTE), 0),
        };
        let (needed_bytes, left_bytes) = (loaded_bytes.saturating_add(cell_bytes), budget.ledger.left());
        if needed_bytes > left_bytes as u64 {
            return Err(too_large(name, needed_bytes, left_bytes));
        }
        let memory = budget.ledger.reserve(loaded_bytes as usize, "a workbook")?;
        let room_bytes = budget.ledger.left();
        file.rewind().doing("read", name)?;
        let sheets = match archive {
            Some(Archive { is_open_document: true, .. }) => {
                Ods::new(file).map(Sheets::Ods).map_err(calamine::Error::from)
            }
            Some(_) => Xlsx::new(file).map(Sheets::Xlsx).map_err(Into::into),
            None => Self::open_compound(file, room_bytes / size_of::<Data>() / 2),
        };
        let sheets = sheets.failing_as(ErrorKind::Data, "read", name)?;
        Ok(Self {
            name: name.into(),
            sheets,
            room_bytes,
            needed_bytes: needed_bytes as usize,
            cancel: budget.cancel.clone(),
            _memory: memory,
        })
    }

    /// An encrypted .xlsx is in the same container as an .xls.
    fn open_compound(mut file: BufReader<File>, most_cells: usize) -> Result<Sheets<BufReader<File>>, calamine::Error> {
        if let Err(error @ calamine::XlsxError::Password) = Xlsx::new(&mut file) {
            return Err(error.into());
        }
        file.rewind()?;
        let mut options = XlsOptions::default();
        options.max_cells = most_cells;
        Ok(Sheets::Xls(Xls::new_with_options(file, options)?))
    }

    pub fn sheet_names(&self, with_hidden: bool) -> Vec<String> {
        let all = self.sheets.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        all.filter(|sheet| with_hidden || sheet.visible == SheetVisible::Visible)
            .map(|sheet| sheet.name.clone())
            .collect()
    }

    /// The first rows of a sheet that have a value.
    pub fn sheet(&mut self, name: &str, most_rows: usize) -> Result<Sheet> {
        let Self { name: file, room_bytes, cancel, .. } = self;
        let mut sheet = Sheet::default();
        // Says whether to go on.
        let mut add = |position: (u32, u32), value: &calamine::DataRef, least_digits: usize| {
            if sheet.rows.last().is_none_or(|row| row.number != position.0) {
                cancel.check()?;
                if sheet.rows.len() >= most_rows {
                    return Ok(false);
                }
                if sheet.memory_bytes() > *room_bytes {
                    return Err(too_large(file, sheet.memory_bytes() as u64, *room_bytes));
                }
            }
            sheet.push(position, |out| cell::write(value, least_digits, out));
            Ok(true)
        };
        if let Sheets::Xlsx(book) = &mut self.sheets {
            let mut cells = book.worksheet_cells_reader(name).failing_as(ErrorKind::Data, "read", &*file)?;
            let digits: Vec<_> = cells.styles().iter().map(cell::least_digits).collect();
            while let Some((cell, style)) =
                cells.next_cell_with_style_id().failing_as(ErrorKind::Data, "read", &*file)?
                && add(cell.get_position(), cell.get_value(), digits.get(style).copied().unwrap_or(0))?
            {}
        } else {
            let range = self.sheets.worksheet_range(name).failing_as(ErrorKind::Data, "read", &*file)?;
            let (top, left) = range.start().unwrap_or_default();
            for (row, column, value) in range.used_cells() {
                if !add((top + row as u32, left + column as u32), &cell::borrowed(value), 0)? {
                    break;
                }
            }
        }
        Ok(sheet.finished())
    }
}
