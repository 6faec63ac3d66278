//! Splitting delimited text into rows and cells.
//!
//! The scanner is strict where libraries guess: it reports an open quote, or text after a closing one.

use std::sync::Arc;

use memchr::{memchr, memchr_iter};
use wide::u8x16;

use crate::batch::{NULL, Span};

/// The positions of three bytes, found 64 at a time.
struct Marks<'a> {
    bytes: &'a [u8],
    wanted: [u8x16; 3],
    /// Where the block after the one in `mask` starts.
    next_block: usize,
    mask: u64,
}

impl<'a> Marks<'a> {
    /// No wanted byte is zero.
    fn new(bytes: &'a [u8], wanted: [u8; 3]) -> Self {
        Self { bytes, wanted: wanted.map(u8x16::splat), next_block: 0, mask: 0 }
    }

    fn restart_at(&mut self, at: usize) {
        (self.next_block, self.mask) = (at, 0);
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

#[derive(Clone)]
pub struct Dialect {
    pub delimiter: u8,
    pub newline: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<Arc<str>>,
}

impl Dialect {
    /// Whether rows are quoted as this engine writes them.
    pub fn is_standard(&self) -> bool {
        self.quote == Some(b'"') && self.escape.is_none()
    }
}

/// Why a row cannot be split.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    OpenQuote,
    TextAfterQuote,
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
    /// Whole lines.
    bytes: &'a [u8],
    dialect: &'a Dialect,
    delimiter: u8,
    newline: u8,
    has_comments_or_escapes: bool,
    marks: Marks<'a>,
    at: usize,
    pub line: u64,
    pub comment_lines: u64,
    pub spans: Vec<Span>,
    /// Cells that had doubled quotes or escapes. Their spans count as if this followed `bytes`.
    pub unescaped: Vec<u8>,
}

/// The length of the whole rows at the front of some whole lines.
pub fn whole_rows(lines: &[u8], dialect: &Dialect) -> usize {
    let occurs = |byte: Option<u8>| byte.filter(|&byte| memchr(byte, lines).is_some());
    match (occurs(dialect.quote), occurs(dialect.escape)) {
        (None, None) => lines.len(),
        (Some(quote), None) if dialect.comment.is_none() => whole_rows_by_quotes(lines, quote, dialect),
        _ => {
            let mut scanner = Scanner::new(lines, dialect);
            loop {
                match scanner.next_row() {
                    Ok(Some(_)) => scanner.spans.clear(),
                    Ok(None) | Err(Fault::OpenQuote) => return scanner.at,
                    // The parser will say where.
                    Err(Fault::TextAfterQuote) => return lines.len(),
                }
            }
        }
    }
}

/// Looks only at quotes and line ends. A quote is special only at the start of a cell.
fn whole_rows_by_quotes(bytes: &[u8], quote: u8, dialect: &Dialect) -> usize {
    let Dialect { delimiter, newline, .. } = *dialect;
    let (mut end, mut is_quoted, mut closed_at) = (0, false, usize::MAX);
    for at in Marks::new(bytes, [quote, newline, newline]) {
        if bytes[at] == newline {
            end = if is_quoted { end } else { at + 1 };
        } else if is_quoted {
            (is_quoted, closed_at) = (false, at);
        } else {
            is_quoted = at == 0 || at - 1 == closed_at || bytes[at - 1] == delimiter || bytes[at - 1] == newline;
        }
    }
    end
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], dialect: &'a Dialect) -> Self {
        let Dialect { delimiter, newline, quote, .. } = *dialect;
        Self {
            bytes,
            dialect,
            delimiter,
            newline,
            has_comments_or_escapes: dialect.comment.is_some() || dialect.escape.is_some(),
            marks: Marks::new(bytes, [delimiter, newline, quote.unwrap_or(newline)]),
            at: 0,
            line: 0,
            comment_lines: 0,
            spans: Vec::new(),
            unescaped: Vec::new(),
        }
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

    /// Adds a cell that does not stand in the text as it is.
    pub fn push_copy(&mut self, cell: &[u8]) {
        let start = self.bytes.len() + self.unescaped.len();
        self.unescaped.extend_from_slice(cell);
        self.push(start, start + cell.len());
    }

    /// Where a line's text ends. Programs that translate line ends twice write CR CR LF.
    #[inline(always)]
    fn before_returns(&self, start: usize, newline_at: usize) -> usize {
        match self.bytes[start..newline_at] {
            [.., b'\r', b'\r'] => newline_at - 2,
            [.., b'\r'] => newline_at - 1,
            _ => newline_at,
        }
    }

    #[inline(always)]
    fn end_row(&mut self, text_end: usize, newline_at: usize, inner_lines: u64, has_odd_quotes: bool) -> Row {
        let row = Row { text: [self.at as u32, text_end as u32], end: newline_at + 1, line: self.line, has_odd_quotes };
        self.at = row.end;
        self.line += 1 + inner_lines;
        row
    }

    /// Adds the next row's cells to `spans`. A fault is in the row that starts on `self.line`.
    #[inline(always)]
    pub fn next_row(&mut self) -> Result<Option<Row>, Fault> {
        if self.has_comments_or_escapes {
            self.skip_comments();
            if let Some(escape) = self.dialect.escape {
                return self.escaped_row(escape);
            }
        }
        let (mut start, mut has_odd_quotes, mut inner_lines) = (self.at, false, 0);
        while let Some(mut at) = self.marks.next() {
            let byte = self.bytes[at];
            if byte == self.delimiter {
                self.push(start, at);
            } else if byte == self.newline {
                let end = self.before_returns(start, at);
                self.push(start, end);
                return Ok(Some(self.end_row(end, at, inner_lines, has_odd_quotes)));
            } else if at != start {
                has_odd_quotes = true;
                continue;
            } else {
                let needs_quotes;
                (at, needs_quotes) = self.quoted_cell(byte, start + 1, &mut inner_lines)?;
                has_odd_quotes |= !needs_quotes;
                if self.bytes[at] == self.newline {
                    return Ok(Some(self.end_row(self.before_returns(start, at), at, inner_lines, has_odd_quotes)));
                }
            }
            start = at + 1;
        }
        Ok(None)
    }

    /// Adds the cell whose text begins at `start`, and returns the position of the delimiter or line end after it,
    /// and whether it needs its quotes.
    #[inline(always)]
    fn quoted_cell(&mut self, quote: u8, start: usize, lines: &mut u64) -> Result<(usize, bool), Fault> {
        let (mut has_doubled, mut needs_quotes) = (false, false);
        let close = loop {
            let at = self.marks.next().ok_or(Fault::OpenQuote)?;
            *lines += u64::from(self.bytes[at] == self.newline);
            if self.bytes[at] == quote {
                if self.bytes.get(at + 1) != Some(&quote) {
                    break at;
                }
                has_doubled = self.marks.next().is_some();
            }
            needs_quotes = true;
        };
        if has_doubled {
            let first = self.bytes.len() + self.unescaped.len();
            let mut from = start;
            for at in memchr_iter(quote, &self.bytes[start..close]).step_by(2) {
                self.unescaped.extend_from_slice(&self.bytes[from..=start + at]);
                from = start + at + 2;
            }
            self.unescaped.extend_from_slice(&self.bytes[from..close]);
            self.push(first, self.bytes.len() + self.unescaped.len());
        } else {
            self.push(start, close);
        }
        let at = self.marks.next().ok_or(Fault::TextAfterQuote)?;
        let ends_line = || self.bytes[at] == self.newline && self.before_returns(close + 1, at) == close + 1;
        if at == close + 1 || ends_line() { Ok((at, needs_quotes)) } else { Err(Fault::TextAfterQuote) }
    }

    #[inline(never)]
    fn skip_comments(&mut self) {
        let Some(prefix) = &self.dialect.comment else { return };
        while self.bytes[self.at..].starts_with(prefix.as_bytes())
            && let Some(len) = memchr(self.newline, &self.bytes[self.at..])
        {
            self.at += len + 1;
            self.line += 1;
            self.comment_lines += 1;
            self.marks.restart_at(self.at);
        }
    }

    /// Goes a byte at a time. An escape before an ordinary character stays, as the backslash of `C:\temp` should.
    #[inline(never)]
    fn escaped_row(&mut self, escape: u8) -> Result<Option<Row>, Fault> {
        let Dialect { delimiter, newline, quote, .. } = *self.dialect;
        let is_quote = |byte: u8| Some(byte) == quote;
        let (mut at, mut cell_start, mut inner_lines) = (self.at, self.at, 0);
        let (mut cell, mut is_quoted, mut was_quoted) = (Vec::new(), false, false);
        while let Some(&byte) = self.bytes.get(at) {
            let next = self.bytes.get(at + 1).copied().unwrap_or(0);
            let is_special = is_quote(next) || [escape, delimiter, newline].contains(&next);
            let returns =
                self.bytes[at..].iter().take(2).take_while(|&&byte| byte == b'\r' && newline != b'\r').count();
            if is_quoted && is_quote(byte) && !is_quote(next) {
                (is_quoted, was_quoted) = (false, true);
            } else if !was_quoted && ((byte == escape && is_special) || (is_quoted && is_quote(byte))) {
                inner_lines += u64::from(next == newline);
                cell.push(next);
                at += 1;
            } else if is_quoted {
                inner_lines += u64::from(byte == newline);
                cell.push(byte);
            } else if self.bytes.get(at + returns) == Some(&newline) {
                self.push_copy(&cell);
                return Ok(Some(self.end_row(at, at + returns, inner_lines, true)));
            } else if byte == delimiter {
                self.push_copy(&cell);
                cell.clear();
                (cell_start, was_quoted) = (at + 1, false);
            } else if was_quoted {
                return Err(Fault::TextAfterQuote);
            } else if is_quote(byte) && at == cell_start {
                is_quoted = true;
            } else {
                cell.push(byte);
            }
            at += 1;
        }
        if at == self.at { Ok(None) } else { Err(Fault::OpenQuote) }
    }
}
