//! Cells point into the chunk that was read, and nothing is converted.

use std::fs::File;

use arrow_buffer::Buffer;
use memchr::memchr_iter;

use super::header;
use crate::Result;
use crate::batch::{BadRow, Batch, Cells, Column, NULL, Span, Verbatim};
use crate::budget::Budget;
use crate::error::{failed, shown};
use crate::formats::FileInput;
use crate::formats::text::chunks::{Chunk, Chunks};
use crate::formats::text::scanner::{Dialect, Fault, Row, Scanner};
use crate::origin::{Origin, Role};
use crate::source::{Piece, Reader};
use crate::types::Field;

pub fn explained(fault: Fault, role: Role) -> String {
    let (quote, escape) = (role.option("quote"), role.option("escape"));
    match fault {
        Fault::OpenQuote => {
            format!("a quote is opened and never closed; if quotes are ordinary text in this file, give {quote} none")
        }
        Fault::TextAfterQuote => format!(
            "text follows a closing quote; inside quotes, a quote is written twice. Give {quote} none if quotes are \
             ordinary text in this file, or {escape} '\\' if it has a backslash before them"
        ),
    }
}

#[derive(Clone)]
struct Parser {
    origin: Origin,
    role: Role,
    dialect: Dialect,
    columns: usize,
    keeps_empty_rows: bool,
    /// Whether the file may have no quoting at all: tab-separated files often have none, and no option has said.
    doubts_quotes: bool,
}

impl Parser {
    fn parse(&self, mut chunk: Chunk) -> Result<Batch> {
        chunk.check_utf8(&self.origin, self.dialect.newline)?;
        let mut scanner = Scanner::new(&chunk.bytes, &self.dialect);
        let rows = memchr_iter(self.dialect.newline, &chunk.bytes).count().min(chunk.bytes.len() / self.columns + 1);
        scanner.spans.reserve(rows * self.columns);
        let (mut lines, mut texts) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        let (mut bad, mut skipped) = (Vec::new(), 0);
        let failure = |line, problem: String| failed!(Data, "{}: {problem}", self.origin.at(chunk.first_line + line));
        while let Some(row) = scanner.next_row().map_err(|fault| failure(scanner.line, explained(fault, self.role)))? {
            let first = lines.len() * self.columns;
            let cells = &scanner.spans[first..];
            let is_whole = cells.len() == self.columns;
            if (cells[0] == NULL || !is_whole) && self.is_passed_over(&scanner, cells) {
                scanner.spans.truncate(first);
                skipped += 1;
                continue;
            }
            if self.doubts_quotes && scanner.line > row.line + 1 {
                self.check_unambiguous(scanner.cell(row.text)).map_err(|problem| failure(row.line, problem))?;
            }
            if !is_whole && let Some(reason) = self.fit(&mut scanner, first, &row) {
                bad.push(BadRow { row: lines.len(), reason });
            }
            lines.push(chunk.first_line + row.line);
            texts.push(if row.has_odd_quotes || !is_whole { NULL } else { row.text });
        }
        self.origin.skip(skipped + scanner.comment_lines);
        let Scanner { spans, unescaped, .. } = scanner;
        chunk.bytes.extend_from_slice(&unescaped);
        let bytes = Buffer::from_vec(chunk.bytes);
        let verbatim = self.dialect.is_standard().then(|| Verbatim {
            rows: Cells::new(bytes.clone(), texts),
            columns: self.columns,
            delimiter: self.dialect.delimiter,
        });
        let columns = Cells::columns(bytes, spans, self.columns).map(Column::Cells).collect();
        Ok(Batch { columns, lines, verbatim, bad })
    }

    /// Whether a row has no value, and does not stand for a null.
    fn is_passed_over(&self, scanner: &Scanner, cells: &[Span]) -> bool {
        match cells {
            [_] if self.keeps_empty_rows => false,
            [lone] if self.columns > 1 => scanner.cell(*lone).trim_ascii().is_empty(),
            _ => cells.iter().all(|&cell| cell == NULL),
        }
    }

    /// `text` is a row that has a line end inside quotes.
    fn check_unambiguous(&self, text: &[u8]) -> Result<(), String> {
        let is_whole_row = |line: &[u8]| memchr_iter(self.dialect.delimiter, line).count() + 1 == self.columns;
        let mut lines = text.split(|&byte| byte == self.dialect.newline).filter(|line| !matches!(line, [] | [b'\r']));
        if !lines.all(is_whole_row) {
            return Ok(());
        }
        let quote = self.role.option("quote");
        Err(format!(
            "a quoted cell spans lines that could each be a row; give {quote} none if they are rows, \
             or {quote} '\"' if they are one cell"
        ))
    }

    /// Gives the row whose cells start at `first` the header's width, and says what is wrong with it, if anything.
    /// Cells beyond the last are joined to it, so that a rejected row loses nothing.
    #[cold]
    fn fit(&self, scanner: &mut Scanner, first: usize, row: &Row) -> Option<String> {
        let (found, expected) = (scanner.spans.len() - first, self.columns);
        if found == expected + 1 && scanner.spans.pop_if(|last| *last == NULL).is_some() {
            return None;
        }
        if found > expected {
            let excess = scanner.spans.split_off(first + expected - 1);
            let cells: Vec<_> = excess.into_iter().map(|span| scanner.cell(span)).collect();
            let joined = cells.join(&self.dialect.delimiter);
            scanner.push_copy(&joined);
        }
        scanner.spans.resize(first + expected, NULL);
        let [delimiter, lines, footer] = ["delimiter", "skip-lines", "skip-footer"].map(|name| self.role.option(name));
        Some(format!(
            "expected {expected} cells and found {found} in {}; mend the row, or check {delimiter}, {lines} and {footer}",
            shown(scanner.cell(row.text))
        ))
    }
}

pub fn open(input: &FileInput, file: File, own_delimiter: u8, budget: &Budget) -> Result<Reader> {
    let mut chunks = Chunks::open(input, file, budget)?;
    let (dialect, names) = header::read(&mut chunks, input, own_delimiter, input.wanted)?;
    let keeps_empty_rows = names.len() == 1 && input.role == Role::Source;
    chunks.dialect = Some(dialect.clone());
    chunks.holds_back_empty_lines = keeps_empty_rows;
    let (origin, bytes, rows) = (chunks.origin.clone(), chunks.total_bytes, chunks.estimated_rows());
    let parser = Parser {
        origin: origin.clone(),
        role: input.role,
        doubts_quotes: dialect.delimiter == b'\t' && input.options.quote.is_none(),
        dialect,
        columns: names.len(),
        keeps_empty_rows,
    };
    let next = move || {
        let parser = parser.clone();
        Ok(chunks.next_chunk()?.map(|chunk| Box::new(move || parser.parse(chunk)) as Piece))
    };
    let reader = Reader::new(origin.name.clone(), names.into_iter().map(Field::text).collect(), |_| Ok(Box::new(next)));
    Ok(Reader { origin, bytes, rows, ..reader })
}
