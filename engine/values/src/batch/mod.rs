//! Rows in transit.

pub mod arrow;
mod cells;
mod column;
pub mod mixed;
mod native;
mod nested;
pub mod row;
mod text;

pub use cells::{Cells, CellsBuilder, NULL, Span};
pub use column::{Column, native_layout};
use lookaside_store::bytes::varint;
pub use native::Native;
pub use nested::put_json_string;

use crate::error::{Error, Result, failed};
use crate::origin::Origin;

/// A row of a batch that has a value which cannot be read or stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BadRow {
    pub row: usize,
    pub reason: String,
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
    /// The rows that are known to be bad, in order. They stay until a step sets them aside or fails on them.
    pub bad: Vec<BadRow>,
}

impl Batch {
    pub fn new(columns: Vec<Column>, lines: Vec<u64>) -> Self {
        Self { columns, lines, verbatim: None, bad: Vec::new() }
    }

    pub fn numbered(columns: Vec<Column>, first: u64, rows: usize) -> Self {
        Self::new(columns, (first..).take(rows).collect())
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn all_rows(&self) -> Vec<u32> {
        (0..self.len() as u32).collect()
    }

    /// The rows that are not known to be bad.
    pub fn good_rows(&self) -> Vec<u32> {
        let mut rows = self.all_rows();
        if !self.bad.is_empty() {
            rows.retain(|&row| self.problem(row as usize).is_none());
        }
        rows
    }

    /// Why a row is bad, if it is known to be.
    pub fn problem(&self, row: usize) -> Option<&str> {
        self.bad.binary_search_by_key(&row, |bad| bad.row).ok().map(|at| self.bad[at].reason.as_str())
    }

    /// A row that is bad already keeps its first reason.
    pub fn mark_bad(&mut self, rows: impl IntoIterator<Item = BadRow>) {
        self.bad.extend(rows);
        self.bad.sort_by_key(|bad| bad.row);
        self.bad.dedup_by_key(|bad| bad.row);
    }

    /// The error for a bad row that cannot be set aside.
    pub fn failure(&self, bad: &BadRow, origin: &Origin) -> Error {
        failed!(Data, "{}: {}", origin.at(self.lines[bad.row]), bad.reason)
    }

    pub fn check_none_bad(&self, origin: &Origin) -> Result<()> {
        self.bad.first().map_or(Ok(()), |bad| Err(self.failure(bad, origin)))
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let bad_row = |(row, &old): (usize, &u32)| Some(BadRow { row, reason: self.problem(old as usize)?.into() });
        Ok(Self {
            columns: self.columns.iter().map(|column| column.take(rows)).collect::<Result<_>>()?,
            lines: rows.iter().map(|&row| self.lines[row as usize]).collect(),
            verbatim: self.verbatim.as_ref().map(|whole| Verbatim { rows: whole.rows.take(rows), ..*whole }),
            bad: if self.bad.is_empty() { Vec::new() } else { rows.iter().enumerate().filter_map(bad_row).collect() },
        })
    }

    /// A batch of `width` columns, with these at `places` and nulls elsewhere.
    pub fn spread(self, places: &[usize], width: usize) -> Self {
        let mut all = vec![Column::Cells(Cells::nulls(self.len())); width];
        for (&place, column) in places.iter().zip(self.columns) {
            all[place] = column;
        }
        Self { columns: all, ..self }
    }

    /// These columns, in this order. One that the batch does not have yet is null.
    pub fn projected(&self, columns: &[usize]) -> Self {
        let column = |&column: &usize| {
            self.columns.get(column).cloned().unwrap_or_else(|| Column::Cells(Cells::nulls(self.len())))
        };
        let starts_alike = |whole: &Verbatim| columns.iter().copied().take(whole.columns).eq(0..whole.columns);
        Self {
            columns: columns.iter().map(column).collect(),
            lines: self.lines.clone(),
            verbatim: self.verbatim.clone().filter(starts_alike),
            bad: self.bad.clone(),
        }
    }

    pub fn cells(&self) -> Result<Vec<Cells>> {
        self.columns.iter().map(Column::cells).collect()
    }

    /// Shows `visit` each row as a cache would store it.
    pub fn each_row(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let columns = self.cells()?;
        let mut bytes = Vec::new();
        for number in 0..self.len() {
            bytes.clear();
            for cells in &columns {
                row::put_from(&mut bytes, cells, number);
            }
            visit(&bytes);
        }
        Ok(())
    }

    /// The sum of the rows' hashes, which does not depend on their order or on how they are cut into batches.
    pub fn digest(&self) -> Result<u64> {
        let mut digest = 0u64;
        self.each_row(|row| digest = digest.wrapping_add(xxhash_rust::xxh3::xxh3_64(row)))?;
        Ok(digest)
    }

    /// The same, but it depends on each row's line too, and so on their order.
    pub fn ordered_digest(&self) -> Result<u64> {
        let mut lines = self.lines.iter();
        let mut digest = 0u64;
        self.each_row(|row| {
            let line = lines.next().copied().unwrap_or(0);
            digest = digest.wrapping_add(xxhash_rust::xxh3::xxh3_64_with_seed(row, line));
        })?;
        Ok(digest)
    }

    /// What the rows take, if that is over `most_bytes`.
    pub fn bytes_if_over(&self, most_bytes: usize) -> Option<usize> {
        // The buffers are quicker to add up than the cells, and never hold less unless a row is repeated.
        let mut last_buffer: &[u8] = &[];
        let mut bound = 0;
        for column in &self.columns {
            bound += match column {
                Column::Cells(cells) if std::ptr::eq(cells.buffer(), last_buffer) => size_of::<Span>() * self.len(),
                Column::Cells(cells) => {
                    last_buffer = cells.buffer();
                    size_of::<Span>() * self.len() + last_buffer.len()
                }
                Column::Arrow(array) => array
                    .data_type()
                    .primitive_width()
                    .map_or(array.get_buffer_memory_size(), |width| width * self.len()),
            };
        }
        if bound <= most_bytes {
            return None;
        }
        Some(self.columns.iter().map(Column::value_bytes).sum()).filter(|&bytes| bytes > most_bytes)
    }

    /// About how much one row takes.
    pub fn row_bytes(&self, row: usize) -> usize {
        let cell_bytes = |column: &Column| match column {
            Column::Cells(cells) => cells.get(row).map_or(0, <[u8]>::len),
            Column::Arrow(array) if array.data_type().is_primitive() => 8,
            Column::Arrow(array) => array.to_data().slice(row, 1).get_slice_memory_size().unwrap_or(0),
        };
        self.columns.iter().map(|column| size_of::<Span>() + cell_bytes(column)).sum()
    }

    /// The batch as bytes, for a spill file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for count in [self.len(), self.columns.len(), self.bad.len()] {
            varint::put(&mut out, count as u64);
        }
        let mut previous = 0;
        for &line in &self.lines {
            varint::put(&mut out, line.wrapping_sub(previous));
            previous = line;
        }
        for bad in &self.bad {
            varint::put(&mut out, bad.row as u64);
        }
        for bad in &self.bad {
            row::put(&mut out, Some(bad.reason.as_bytes()));
        }
        for column in &self.columns {
            let cells = column.cells()?;
            for row in 0..cells.len() {
                row::put_from(&mut out, &cells, row);
            }
        }
        Ok(out)
    }

    pub fn decode(bytes: Vec<u8>) -> Self {
        let mut rest = bytes.as_slice();
        let mut number = || varint::take(&mut rest).expect("written by encode");
        let [rows, columns, bad_rows] = [(); 3].map(|()| number() as usize);
        let mut line = 0u64;
        let mut next_line = || {
            line = line.wrapping_add(number());
            line
        };
        let lines = (0..rows).map(|_| next_line()).collect();
        let bad_rows: Vec<usize> = (0..bad_rows).map(|_| number() as usize).collect();
        let mut spans = row::spans(&bytes, bytes.len() - rest.len());
        let reason = |[start, end]: Span| String::from_utf8_lossy(&bytes[start as usize..end as usize]).into_owned();
        let bad =
            bad_rows.into_iter().zip(&mut spans).map(|(row, span)| BadRow { row, reason: reason(span) }).collect();
        let columns: Vec<Vec<Span>> = (0..columns).map(|_| spans.by_ref().take(rows).collect()).collect();
        drop(spans);
        let bytes = arrow_buffer::Buffer::from_vec(bytes);
        let columns = columns.into_iter().map(|spans| Column::Cells(Cells::new(bytes.clone(), spans))).collect();
        Self { columns, lines, verbatim: None, bad }
    }
}
