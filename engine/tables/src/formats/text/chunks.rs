//! Cutting a text stream into chunks of whole rows, which threads then parse on their own.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use memchr::{memchr, memchr_iter, memrchr};

use super::footer::WithoutFooter;
use super::pipe::{Deadline, Pipe};
use super::scanner::{Dialect, whole_rows};
use crate::Result;
use crate::budget::{Budget, Portion};
use crate::error::{Doing, failed};
use crate::formats::FileInput;
use crate::origin::{Origin, Role};
use crate::source::ahead::Ahead;

pub struct Chunk {
    /// Whole rows, each with its line end.
    pub bytes: Vec<u8>,
    pub first_line: u64,
    pub role: Role,
}

impl Chunk {
    pub fn check_utf8(&self, origin: &Origin, newline: u8) -> Result<()> {
        simdutf8::compat::from_utf8(&self.bytes).map(drop).map_err(|error| {
            let at = error.valid_up_to();
            let place = origin.at(self.first_line + memchr_iter(newline, &self.bytes[..at]).count() as u64);
            failed!(
                Data,
                "{place}: byte 0x{:02X} is not UTF-8; name the file's encoding, as in {} windows-1252",
                self.bytes[at],
                self.role.option("encoding")
            )
        })
    }
}

/// How long the rows of a live source wait for more to fill their chunk.
const MOST_WAIT: Duration = Duration::from_millis(25);

pub struct Chunks {
    input: Box<dyn Read + Send>,
    pub origin: Origin,
    portion: Portion,
    /// Read, and not yet given out.
    pub pending: Vec<u8>,
    pub is_at_end: bool,
    pub line: u64,
    pub newline: u8,
    /// Set if a line end may stand inside a cell.
    pub dialect: Option<Dialect>,
    pub role: Role,
    /// Whether empty lines count only when a value follows them.
    pub holds_back_empty_lines: bool,
    chunk_bytes: usize,
    /// About how much text there is in all.
    pub total_bytes: Option<u64>,
    /// Set for a source in a pipe whose rows are awaited as they come.
    deadline: Option<Deadline>,
    /// Whether the last chunk was cut short because no more came in time.
    pub has_paused: bool,
}

impl Chunks {
    pub fn open(input: &FileInput, file: File, budget: &Budget) -> Result<Self> {
        let origin = Origin { name: input.name.to_owned(), has_lines: true, ..Origin::default() };
        let mut total_bytes = file.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len());
        let deadline = Deadline::default();
        let is_live = budget.has_live_output && input.role == Role::Source && total_bytes.is_none();
        let stream = match input.compression {
            Some(compression) => {
                let memory_bytes = compression.memory_bytes().max(budget.limit_bytes / 16).min(256 << 20);
                budget.hold(memory_bytes, "decompressing")?;
                let ahead = Ahead::reserve(budget, total_bytes.unwrap_or(0))?;
                total_bytes = total_bytes.map(|bytes| bytes * 5);
                let text = compression.reader(file, memory_bytes).doing("read", &origin.name)?;
                match ahead {
                    Some(ahead) => Box::new(ahead.bytes(text)),
                    None => text,
                }
            }
            None if total_bytes.is_none() => {
                Box::new(Pipe { file, cancel: budget.cancel.clone(), deadline: deadline.clone() })
            }
            None => Box::new(file),
        };
        let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
        decoding.encoding(input.options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8));
        let text = decoding.utf8_passthru(true).strip_bom(true).bom_override(true).build(stream);
        Ok(Self {
            input: match input.options.skip_footer {
                None | Some(0) => Box::new(text),
                Some(lines) => Box::new(WithoutFooter::new(text, lines, budget.portion.row_bytes, origin.clone())),
            },
            role: input.role,
            origin,
            portion: budget.portion,
            pending: Vec::new(),
            is_at_end: false,
            line: 1,
            newline: b'\n',
            dialect: None,
            holds_back_empty_lines: false,
            chunk_bytes: budget.portion.bytes / 8,
            total_bytes,
            deadline: is_live.then_some(deadline),
            has_paused: false,
        })
    }

    /// One read, which returns as soon as a pipe has anything. The last line gets an end if it has none.
    pub fn read_some(&mut self, most_bytes: usize) -> Result<()> {
        let len = self.pending.len();
        self.pending.resize(len + most_bytes, 0);
        let read = loop {
            match self.input.read(&mut self.pending[len..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.pending.truncate(len);
                    self.has_paused = true;
                    return Ok(());
                }
                read => break read.doing("read", &self.origin.name)?,
            }
        };
        self.pending.truncate(len + read);
        self.is_at_end = read == 0;
        if self.is_at_end && self.pending.last().is_some_and(|&last| last != self.newline) {
            self.pending.push(self.newline);
        }
        Ok(())
    }

    /// Reads until so much is in hand. A live source is waited for only briefly once a line has ended after `known`.
    pub fn fill(&mut self, bytes: usize, mut known: usize) -> Result<()> {
        self.pending.reserve(bytes.saturating_sub(self.pending.len()));
        self.has_paused = false;
        while self.pending.len() < bytes && !self.is_at_end && !self.has_paused {
            if let Some(deadline) = &self.deadline
                && memchr(self.newline, &self.pending[known..]).is_some()
            {
                deadline.lock().get_or_insert_with(|| Instant::now() + MOST_WAIT);
            }
            known = self.pending.len();
            self.read_some((bytes - self.pending.len()).min(256 << 10))?;
        }
        if let Some(deadline) = &self.deadline {
            deadline.lock().take();
        }
        Ok(())
    }

    /// Doubles what is in hand, because no row ends in it.
    pub fn fill_more(&mut self) -> Result<()> {
        if self.pending.len() > self.portion.row_bytes {
            let cause = if self.dialect.is_some() && self.pending.contains(&self.newline) {
                " (is a quote left open?)"
            } else {
                ""
            };
            return Err(self.portion.row_too_long(format!("{}{cause}", self.origin.at(self.line))));
        }
        self.fill((2 * self.pending.len()).clamp(4096, self.portion.row_bytes + 1), self.pending.len())
    }

    /// The first byte that is not white space, among the first few thousand.
    pub fn first_mark(&mut self) -> Result<Option<u8>> {
        while self.pending.trim_ascii_start().is_empty() && !self.is_at_end && self.pending.len() < 4096 {
            self.read_some(4096)?;
        }
        Ok(self.pending.trim_ascii_start().first().copied())
    }

    /// Has all that is not given out yet go through a rewriter, whose lines are rows and not those of the file.
    pub fn rewritten<R: Read + Send + 'static>(mut self, rewriter: impl FnOnce(Box<dyn Read + Send>) -> R) -> Self {
        let rest = std::io::Cursor::new(std::mem::take(&mut self.pending)).chain(self.input);
        let origin = Origin { has_lines: false, ..self.origin };
        Self { input: Box::new(rewriter(Box::new(rest))), origin, line: 1, is_at_end: false, ..self }
    }

    /// Drops bytes from the front, and counts their lines.
    pub fn consume(&mut self, bytes: usize) {
        self.line += memchr_iter(self.newline, &self.pending[..bytes]).count() as u64;
        self.pending.drain(..bytes);
    }

    pub fn skip_lines(&mut self, lines: u64) -> Result<()> {
        let first = self.line;
        while self.line - first < lines && !(self.is_at_end && self.pending.is_empty()) {
            match memchr_iter(self.newline, &self.pending).take((lines - (self.line - first)) as usize).last() {
                Some(end) => self.consume(end + 1),
                None => self.fill_more()?,
            }
        }
        self.origin.skip(self.line - first);
        Ok(())
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        self.fill(self.chunk_bytes, 0)?;
        let mut window = self.chunk_bytes;
        let end = loop {
            let is_all = window >= self.pending.len();
            let seen = &self.pending[..window.min(self.pending.len())];
            let lines = &seen[..memrchr(self.newline, seen).map_or(0, |at| at + 1)];
            let mut end = self.dialect.as_ref().map_or(lines.len(), |dialect| whole_rows(lines, dialect));
            if self.holds_back_empty_lines {
                let values = self.pending[..end].iter().rposition(|byte| !b"\r\n".contains(byte));
                end =
                    values.and_then(|last| Some(last + memchr(self.newline, &self.pending[last..])? + 1)).unwrap_or(0);
            }
            match end {
                0 if !is_all => {}
                0 if !self.is_at_end => self.fill_more()?,
                0 if self.pending.iter().all(|byte| b"\r\n".contains(byte)) => {
                    return self.skip_lines(u64::MAX).map(|()| None);
                }
                // The parser says which quote is left open.
                0 => break self.pending.len(),
                end => break end,
            }
            window = window.saturating_mul(2);
        };
        let mut rest = Vec::with_capacity(self.portion.bytes.max(self.pending.len() - end));
        rest.extend_from_slice(&self.pending[end..]);
        let mut bytes = std::mem::replace(&mut self.pending, rest);
        bytes.truncate(end);
        let lines = memchr_iter(self.newline, &bytes).count();
        self.chunk_bytes = self.portion.bytes.min(self.portion.rows * end.div_ceil(lines.max(1)));
        let first_line = self.line;
        self.line += lines as u64;
        Ok(Some(Chunk { bytes, first_line, role: self.role }))
    }

    /// For a format in which a short line may stand for many cells.
    pub fn limit_cells(&mut self, columns: usize) {
        self.portion.rows = self.portion.rows.min(self.portion.bytes / columns.max(1)).max(1);
        self.chunk_bytes = self.chunk_bytes.min(8 * self.portion.rows);
    }

    /// About how many rows there are, judging by the text in hand.
    pub fn estimated_rows(&self) -> Option<u64> {
        let lines = memchr_iter(self.newline, &self.pending).count().max(1);
        self.total_bytes.map(|total| total / (self.pending.len() / lines).max(1) as u64)
    }
}
