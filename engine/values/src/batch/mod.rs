//! Rows in transit. A column is an Arrow array as it was read, or byte cells, which hold a value of any type.

mod arrow;
mod cells;
mod digits;
mod field;
pub mod row;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::SchemaRef;
pub use cells::{Cells, CellsBuilder, NULL, Span};
pub use field::{Extension, Field, Form, MOST_COLUMNS, Names, check_column_count, schema, with_leaves};
use lookaside_store::varint;

use crate::Result;
use crate::error::Doing;

#[derive(Clone)]
pub enum Column {
    Cells(Cells),
    Arrow(ArrayRef),
}

impl Column {
    /// The values in the field's own form.
    pub fn cells(&self) -> Result<Cells> {
        match self {
            Self::Cells(cells) => Ok(cells.clone()),
            Self::Arrow(array) => arrow::to_cells(array),
        }
    }

    /// The values as text formats write them. Null markers stay as they were read.
    pub fn text(&self, field: &Field) -> Result<Cells> {
        if field.form == Form::Json {
            return Ok(arrow::unquote_json(&self.cells()?));
        }
        if field.holds_text() {
            self.cells()
        } else if field.extension() == Some(Extension::Uuid) {
            Ok(arrow::uuid_text(&self.cells()?))
        } else {
            arrow::to_text(&self.array(field)?).doing("write out the column", &field.name)
        }
    }

    /// The values as text, with null for the field's null markers.
    pub fn values(&self, field: &Field) -> Result<Cells> {
        Ok(field.without_markers(self.text(field)?))
    }

    /// The values as the field's Arrow type, with null for its null markers.
    pub fn array(&self, field: &Field) -> Result<ArrayRef> {
        match self {
            Self::Arrow(array) if field.nulls.is_empty() => Ok(array.clone()),
            _ if field.form == Form::Native => {
                arrow::from_cells(&field.data_type, &field.without_markers(self.cells()?))
            }
            _ => arrow::from_text(field, &field.without_markers(self.cells()?)),
        }
    }

    /// The values, which are of `from`, in the form of `to`.
    pub fn converted(&self, from: &Field, to: &Field) -> Result<Cells> {
        match to.form {
            _ if (from.form, &from.data_type) == (to.form, &to.data_type) => Ok(from.without_markers(self.cells()?)),
            Form::Json => Ok(arrow::quote_json(&self.values(from)?)),
            _ if to.holds_text() => self.values(from),
            _ => arrow::to_cells(&arrow::from_text(to, &self.values(from)?)?),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(match self {
            Self::Cells(cells) => Self::Cells(cells.take(rows)),
            Self::Arrow(array) => {
                Self::Arrow(arrow_select::take::take(array, &UInt32Array::from(rows.to_vec()), None)?)
            }
        })
    }
}

/// The first columns of each row as they stood in a delimited file, which can be copied out whole.
#[derive(Clone)]
pub struct Verbatim {
    /// Null for a row that would be quoted otherwise.
    pub rows: Cells,
    pub columns: usize,
    pub delimiter: u8,
}

#[derive(Clone, Default)]
pub struct Batch {
    pub columns: Vec<Column>,
    /// Each row's line in a text file, or its number in any other table, from one.
    pub lines: Vec<u64>,
    pub verbatim: Option<Verbatim>,
}

impl Batch {
    pub fn numbered(columns: Vec<Column>, first: u64, rows: usize) -> Self {
        Self { columns, lines: (first..).take(rows).collect(), verbatim: None }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(Self {
            columns: self.columns.iter().map(|column| column.take(rows)).collect::<Result<_>>()?,
            lines: rows.iter().map(|&row| self.lines[row as usize]).collect(),
            verbatim: self.verbatim.as_ref().map(|whole| Verbatim { rows: whole.rows.take(rows), ..*whole }),
        })
    }

    /// A batch of `width` columns, with these at `places` and nulls elsewhere.
    pub fn spread(self, places: &[usize], width: usize) -> Self {
        let mut all = vec![Column::Cells(Cells::new(Default::default(), vec![NULL; self.len()])); width];
        places.iter().zip(self.columns).for_each(|(&place, column)| all[place] = column);
        Self { columns: all, ..self }
    }

    /// Shows `visit` each row as a cache would store it.
    pub fn each_row(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let (columns, mut bytes) = (self.columns.iter().map(Column::cells).collect::<Result<Vec<_>>>()?, Vec::new());
        for number in 0..self.len() {
            bytes.clear();
            columns.iter().for_each(|cells| row::put_from(&mut bytes, cells, number));
            visit(&bytes);
        }
        Ok(())
    }

    /// About how much one row takes.
    pub fn row_bytes(&self, row: usize) -> usize {
        let cell_bytes = |column: &Column| match column {
            Column::Cells(cells) => cells.get(row).map_or(0, <[u8]>::len),
            Column::Arrow(array) if array.data_type().is_primitive() => 8,
            Column::Arrow(array) => array.to_data().slice(row, 1).get_slice_memory_size().unwrap_or(0),
        };
        self.columns.iter().map(|column| 8 + cell_bytes(column)).sum()
    }

    pub fn to_arrow(&self, fields: &[Field], schema: &SchemaRef) -> Result<RecordBatch> {
        let arrays =
            self.columns.iter().zip(fields).map(|(column, field)| column.array(field)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.len())).with_match_field_names(false);
        Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
    }

    /// The batch as bytes, for a spill file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        varint::put(&mut out, self.len() as u64);
        varint::put(&mut out, self.columns.len() as u64);
        let mut previous = 0;
        self.lines
            .iter()
            .for_each(|&line| varint::put(&mut out, line.wrapping_sub(std::mem::replace(&mut previous, line))));
        for column in &self.columns {
            let cells = column.cells()?;
            (0..cells.len()).for_each(|row| row::put_from(&mut out, &cells, row));
        }
        Ok(out)
    }

    pub fn decode(bytes: Vec<u8>) -> Self {
        let mut rest = bytes.as_slice();
        let mut number = || varint::take(&mut rest).expect("written by encode");
        let (rows, columns, mut line) = (number() as usize, number() as usize, 0u64);
        let mut next_line = || {
            line = line.wrapping_add(number());
            line
        };
        let lines = (0..rows).map(|_| next_line()).collect();
        let mut spans = row::spans(&bytes, bytes.len() - rest.len());
        let columns: Vec<Vec<Span>> = (0..columns).map(|_| spans.by_ref().take(rows).collect()).collect();
        drop(spans);
        let bytes = arrow_buffer::Buffer::from_vec(bytes);
        let columns = columns.into_iter().map(|spans| Column::Cells(Cells::new(bytes.clone(), spans))).collect();
        Self { columns, lines, verbatim: None }
    }
}
