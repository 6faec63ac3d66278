//! CSV and its kin. Cells point into the chunk that was read, and nothing is converted.
//!
//! The scanner is strict where libraries guess: it reports an open quote, or text after a closing one, by line.

use std::fs::File;

use arrow_buffer::Buffer;
use wide::u8x16;

use super::chunks::{Chunk, Chunks};
use super::{Input, Origin, Piece, Reader, header};
use crate::Result;
use crate::batch::{Batch, Cells, Column, Field, NULL, Span, Verbatim};
use crate::budget::Budget;
use crate::error::{failed, shown};
use crate::options::Format;

/// The positions of three bytes, found 64 at a time.
pub struct Marks<'a> {
    bytes: &'a [u8],
    wanted: [u8x16; 3],
    /// Where the block after the one in `mask` starts.
    next_block: usize,
    mask: u64,
}

impl<'a> Marks<'a> {
    /// No wanted byte is zero.
    pub fn new(bytes: &'a [u8], wanted: [u8; 3]) -> Self {
        Self { bytes, wanted: wanted.map(u8x16::splat), next_block: 0, mask: 0 }
    }

    #[inline]
    fn mask_of(&self, block: &[u8; 64]) -> u64 {
        let [a, b, c] = self.wanted;
        let lanes = block.as_chunks::<16>().0.iter().map(|&lane| u8x16::from(lane));
        lanes.rev().fold(0, |mask, lane| {
            mask << 16 | u64::from((lane.simd_eq(a) | lane.simd_eq(b) | lane.simd_eq(c)).to_bitmask())
        })
    }
}

impl Iterator for Marks<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            let rest = self.bytes.get(self.next_block..)?;
            self.mask = rest.first_chunk().map_or_else(
                || self.mask_of(&std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))),
                |block| self.mask_of(block),
            );
            self.next_block += 64;
        }
        let at = self.next_block - 64 + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(at)
    }
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub newline: u8,
}

/// One row that has been scanned.
pub struct Row {
    /// Its text without the line end.
    pub text: Span,
    /// Where the next row starts.
    pub end: usize,
    /// From the chunk's first line.
    pub line: u64,
    /// Whether it has quotes that a writer would put otherwise.
    pub has_odd_quotes: bool,
}

pub struct Scanner<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
    marks: Marks<'a>,
    at: usize,
    pub line: u64,
    pub spans: Vec<Span>,
    /// Cells that had doubled quotes. Their spans count as if this followed `bytes`.
    pub unescaped: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], dialect: Dialect) -> Self {
        let marks = Marks::new(bytes, [dialect.delimiter, dialect.newline, b'"']);
        Self { bytes, dialect, marks, at: 0, line: 0, spans: Vec::new(), unescaped: Vec::new() }
    }

    pub fn cell(&self, [start, end]: Span) -> &[u8] {
        let (start, end, len) = (start as usize, end as usize, self.bytes.len());
        if start >= len { self.unescaped.get(start - len..end.saturating_sub(len)) } else { self.bytes.get(start..end) }
            .unwrap_or_default()
    }

    #[inline]
    fn push(&mut self, start: usize, end: usize) {
        self.spans.push(if start == end { NULL } else { [start as u32, end as u32] });
    }

    /// Adds the next row's cells to `spans`. An error is about the row that starts on `self.line`.
    #[inline(always)]
    pub fn next_row(&mut self) -> Result<Option<Row>, &'static str> {
        let (row_start, mut start, mut has_odd_quotes, mut inner_lines) = (self.at, self.at, false, 0);
        while let Some(mut at) = self.marks.next() {
            let mut byte = self.bytes[at];
            if byte == self.dialect.delimiter {
                self.push(start, at);
                start = at + 1;
                continue;
            }
            let mut end = at - usize::from(at > start && self.bytes[at - 1] == b'\r');
            if byte == b'"' {
                if at != start {
                    has_odd_quotes = true;
                    continue;
                }
                let needs_quotes;
                (at, needs_quotes) = self.quoted_cell(start + 1, &mut inner_lines)?;
                has_odd_quotes |= !needs_quotes;
                (byte, end, start) = (self.bytes[at], at - usize::from(self.bytes[at - 1] == b'\r'), at + 1);
            } else {
                self.push(start, end);
            }
            if byte == self.dialect.newline {
                let row = Row { text: [row_start as u32, end as u32], end: at + 1, line: self.line, has_odd_quotes };
                (self.at, self.line) = (at + 1, self.line + 1 + inner_lines);
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Adds the cell whose text begins at `start`, and returns the position of the delimiter or line end after it,
    /// and whether it needs its quotes.
    #[inline(always)]
    fn quoted_cell(&mut self, start: usize, lines: &mut u64) -> Result<(usize, bool), &'static str> {
        let (mut has_doubled, mut needs_quotes) = (false, false);
        let close = loop {
            let at = self.marks.next().ok_or("a quote is opened and never closed")?;
            *lines += u64::from(self.bytes[at] == self.dialect.newline);
            match self.bytes[at..] {
                [b'"', b'"', ..] => has_doubled = self.marks.next().is_some(),
                [b'"', ..] => break at,
                _ => {}
            }
            needs_quotes = true;
        };
        if has_doubled {
            let first = self.bytes.len() + self.unescaped.len();
            let mut from = start;
            for quote in memchr::memchr_iter(b'"', &self.bytes[start..close]).step_by(2) {
                self.unescaped.extend_from_slice(&self.bytes[from..=start + quote]);
                from = start + quote + 2;
            }
            self.unescaped.extend_from_slice(&self.bytes[from..close]);
            self.push(first, self.bytes.len() + self.unescaped.len());
        } else {
            self.push(start, close);
        }
        let is_end = |&at: &usize| at == close + 1 || self.bytes[close + 1..=at] == *b"\r\n";
        self.marks
            .next()
            .filter(is_end)
            .map(|at| (at, needs_quotes))
            .ok_or("text follows a closing quote; inside quotes, a quote is written twice")
    }
}

#[derive(Clone)]
struct Parser {
    origin: Origin,
    dialect: Dialect,
    columns: usize,
    keeps_empty_rows: bool,
}

impl Parser {
    fn parse(&self, mut chunk: Chunk) -> Result<Batch> {
        chunk.check_utf8(&self.origin, self.dialect.newline)?;
        let mut scanner = Scanner::new(&chunk.bytes, self.dialect);
        let rows =
            memchr::memchr_iter(self.dialect.newline, &chunk.bytes).count().min(chunk.bytes.len() / self.columns + 1);
        scanner.spans.reserve(rows * self.columns);
        let (mut lines, mut texts, mut skipped) = (Vec::with_capacity(rows), Vec::with_capacity(rows), 0);
        let place = |line| self.origin.at(chunk.first_line + line);
        while let Some(row) = scanner.next_row().map_err(|problem| failed!("{}: {problem}", place(scanner.line)))? {
            let cells = &scanner.spans[lines.len() * self.columns..];
            let is_empty = || {
                cells.iter().all(|&cell| cell == NULL)
                    || (self.columns > 1 && cells.len() == 1 && scanner.cell(cells[0]).trim_ascii().is_empty())
            };
            if (cells[0] == NULL || cells.len() != self.columns)
                && is_empty()
                && !(self.keeps_empty_rows && cells.len() == 1)
            {
                scanner.spans.truncate(lines.len() * self.columns);
                skipped += 1;
                continue;
            }
            if cells.len() != self.columns {
                let (found, expected, text) = (cells.len(), self.columns, shown(scanner.cell(row.text)));
                return Err(failed!(
                    "{}: expected {expected} cells and found {found} in {text}; mend the row, or check --delimiter and --skip-lines",
                    place(row.line)
                ));
            }
            lines.push(chunk.first_line + row.line);
            texts.push(if row.has_odd_quotes { NULL } else { row.text });
        }
        self.origin.skip(skipped);
        let Scanner { spans, unescaped, .. } = scanner;
        chunk.bytes.extend_from_slice(&unescaped);
        let bytes = Buffer::from_vec(chunk.bytes);
        let verbatim = Some(Verbatim {
            rows: Cells::new(bytes.clone(), texts),
            columns: self.columns,
            delimiter: self.dialect.delimiter,
        });
        Ok(Batch { columns: Cells::columns(bytes, spans, self.columns).map(Column::Cells).collect(), lines, verbatim })
    }
}

pub fn open(input: &Input, file: File, format: Format, wanted: &[&str], budget: &Budget) -> Result<Reader> {
    let mut chunks = Chunks::open(input, file, budget)?;
    let (dialect, names) = header::read(&mut chunks, input, format, wanted)?;
    let keeps_empty_rows = names.len() == 1 && input.role == "source";
    (chunks.quoting, chunks.holds_back_empty_lines) = (Some(dialect.delimiter), keeps_empty_rows);
    let (origin, bytes, rows) = (chunks.origin.clone(), chunks.total_bytes, chunks.estimated_rows());
    let parser = Parser { origin: origin.clone(), dialect, columns: names.len(), keeps_empty_rows };
    let next = move || {
        let parser = parser.clone();
        Ok(chunks.next_chunk()?.map(|chunk| Box::new(move || parser.parse(chunk)) as Piece))
    };
    let reader = Reader::new(origin.name.clone(), names.into_iter().map(Field::text).collect(), |_| Ok(Box::new(next)));
    Ok(Reader { origin, bytes, rows, ..reader })
}
