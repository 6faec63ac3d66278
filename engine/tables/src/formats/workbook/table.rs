//! A sheet as a table: its header under any titles, a type for each column, and its rows in batches.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::{DataType, TimeUnit};

use super::cell::{BOOL, DATE, ERROR, FLOAT, INT, Sort, TIME, TIMESTAMP};
use super::sheet::{Row, Sheet};
use crate::Result;
use crate::batch::{BadRow, Batch, Cells, Column, NULL};
use crate::budget::Portion;
use crate::formats::FileInput;
use crate::formats::titles::{MOST_TITLE_ROWS, header_among};
use crate::source::{Piece, Reader};
use crate::types::{Field, FieldNames};

/// How many of its rows `--skip-lines` passes over.
fn skipped(sheet: &Sheet, input: &FileInput) -> usize {
    sheet.rows.partition_point(|row| u64::from(row.number) < input.options.skip_lines.unwrap_or(0))
}

/// The place among its rows of one that holds the wanted columns.
pub fn header_row(sheet: &Sheet, input: &FileInput) -> Option<usize> {
    let first = skipped(sheet, input);
    let texts = |row| Vec::from_iter(sheet.cells_of(row).map(|(_, text)| String::from_utf8_lossy(text).into_owned()));
    let top: Vec<_> = sheet.rows[first..].iter().take(MOST_TITLE_ROWS).map(texts).collect();
    let wanted: Vec<_> =
        input.wanted.iter().filter(|_| !input.options.no_header).map(|name| FieldNames::loose(name)).collect();
    let found = header_among(&Vec::from_iter(top.iter().map(Vec::as_slice)), &wanted)?;
    // With nothing to look for, a title is known by standing alone above a row of names.
    let is_names = |at: &usize| {
        top[*at].len() > 1 && sheet.cells_of(&sheet.rows[first + at]).all(|(cell, _)| cell.sort == super::cell::TEXT)
    };
    let has_titles = wanted.is_empty() && !input.options.no_header && top[found].len() == 1;
    let below_titles = (0..top.len()).find(|&at| top[at].len() > 1).filter(|at| has_titles && is_names(at));
    Some(first + below_titles.unwrap_or(found))
}

fn field(name: String, sorts: Sort) -> Field {
    let choices = [
        (INT, DataType::Int64),
        (INT | FLOAT, DataType::Float64),
        (BOOL, DataType::Boolean),
        (DATE, DataType::Date32),
        (DATE | TIMESTAMP, DataType::Timestamp(TimeUnit::Microsecond, None)),
        (TIME, DataType::Time64(TimeUnit::Microsecond)),
    ];
    let choice = choices.into_iter().find(|(held, _)| sorts != 0 && sorts & !held == 0);
    Field::written(name, choice.map_or(DataType::Utf8, |(_, data_type)| data_type))
}

struct Table {
    sheet: Sheet,
    fields: Vec<Field>,
    /// The table's column for each of the sheet's.
    places: Vec<usize>,
    nulls: Vec<String>,
}

impl Table {
    fn is_null(&self, text: &[u8]) -> bool {
        self.nulls.iter().any(|marker| marker.as_bytes() == text)
    }

    /// An error cell makes its row bad only in one of the columns that are `read`.
    fn batch(&self, rows: &[Row], read: &[usize]) -> Batch {
        let width = self.fields.len();
        let (mut bytes, mut spans, mut bad) = (Vec::new(), vec![NULL; rows.len() * width], Vec::new());
        for (number, row) in rows.iter().enumerate() {
            for (cell, text) in self.sheet.cells_of(row).filter(|(_, text)| !self.is_null(text)) {
                let place = self.places[usize::from(cell.column)];
                let field = &self.fields[place];
                if cell.sort == ERROR && read.contains(&place) {
                    let (name, error) = (&field.name, String::from_utf8_lossy(text));
                    let reason = format!("column {name:?} has the error {error}; mend it, or give --null '{error}'");
                    bad.push(BadRow { row: number, reason });
                }
                if cell.sort != ERROR || field.data_type == DataType::Utf8 {
                    let start = bytes.len() as u32;
                    bytes.extend_from_slice(text);
                    if cell.sort == DATE && matches!(field.data_type, DataType::Timestamp(..)) {
                        bytes.extend_from_slice(b"T00:00:00");
                    }
                    spans[number * width + place] = [start, bytes.len() as u32];
                }
            }
        }
        let columns = Cells::columns(Buffer::from_vec(bytes), spans, width).map(Column::Cells).collect();
        let mut batch = Batch::new(columns, rows.iter().map(|row| u64::from(row.number) + 1).collect());
        batch.mark_bad(bad);
        batch
    }

    /// How many of these rows make a portion.
    fn portion_of(&self, rows: &[Row], portion: Portion) -> usize {
        let mut bytes = 0;
        let has_room = |row: &&Row| {
            let had_room = bytes < portion.bytes;
            bytes += 8 * self.fields.len() + self.sheet.cells_of(row).map(|(_, text)| text.len()).sum::<usize>();
            had_room
        };
        rows.iter().take(portion.rows).take_while(has_room).count()
    }
}

pub fn reader(sheet: Sheet, name: String, input: &FileInput, portion: Portion) -> Result<Reader> {
    let options = input.options;
    let header = header_row(&sheet, input).unwrap_or_else(|| skipped(&sheet, input));
    let Some(header_row) = sheet.rows.get(header) else {
        return Err(crate::Error::empty_file(name));
    };
    let first = header + usize::from(!options.no_header);
    let mut body = first..sheet.rows.len().saturating_sub(options.skip_footer.unwrap_or(0)).max(first);

    // A column that has neither a name nor a value is a margin.
    let mut columns = BTreeMap::<u16, (Option<String>, Sort)>::new();
    for (cell, text) in sheet.cells_of(header_row).filter(|_| !options.no_header) {
        columns.entry(cell.column).or_default().0 = Some(String::from_utf8_lossy(text).into());
    }
    let mut sorts = vec![None::<Sort>; crate::types::MOST_COLUMNS];
    for (cell, text) in sheet.rows[body.clone()].iter().flat_map(|row| sheet.cells_of(row)) {
        let is_null = options.null.iter().any(|marker| marker.as_bytes() == text);
        *sorts[usize::from(cell.column)].get_or_insert(0) |= if is_null { 0 } else { cell.sort & !ERROR };
    }
    for (column, sorts) in (0..).zip(sorts).filter_map(|(column, sorts)| Some((column, sorts?))) {
        columns.entry(column).or_default().1 = sorts;
    }
    let (mut fields, mut untyped, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (column, (own_name, sorts)) in columns {
        places.resize(usize::from(column) + 1, fields.len());
        untyped.extend((sorts == 0).then_some(fields.len()));
        fields.push(field(own_name.unwrap_or_else(|| format!("column{}", fields.len() + 1)), sorts));
    }

    let (rows, bytes) = (body.len() as u64, sheet.memory_bytes());
    let passed_over = (header + sheet.rows.len() - body.end) as u64;
    let table = Arc::new(Table { sheet, fields: fields.clone(), places, nulls: options.null.clone() });
    let reader = Reader::new(name, fields, move |read| {
        let read: Arc<[usize]> = read.into();
        Ok(Box::new(move || {
            let own = body.start..body.start + table.portion_of(&table.sheet.rows[body.clone()], portion);
            body.start = own.end;
            let (table, read) = (table.clone(), read.clone());
            Ok((!own.is_empty()).then(|| -> Piece { Box::new(move || Ok(table.batch(&table.sheet.rows[own], &read))) }))
        }))
    });
    reader.origin.skip(passed_over);
    Ok(Reader { rows: Some(rows), bytes: Some(bytes as u64), untyped, ..reader })
}
