//! Delimited text and JSON Lines.

use memchr::{memchr, memchr_iter, memchr3};
use parking_lot::Mutex;
use wide::u8x16;

use super::{Contents, Sink, Slot, StagedFile};
use crate::Result;
use crate::batch::{Batch, Cells};
use crate::compression::Compression;
use crate::convert::{Converted, JsonColumn, put_json_string};

pub struct TextSink {
    file: StagedFile,
    contents: Contents,
    /// `None` for JSON Lines.
    delimiter: Option<u8>,
    compression: Option<Compression>,
    /// Held back, so that a run that fails at once prints nothing.
    header: Mutex<Option<Vec<u8>>>,
}

fn needs_quotes(text: &[u8], delimiter: u8) -> bool {
    memchr3(delimiter, b'"', b'\n', text).is_some() || memchr(b'\r', text).is_some()
}

/// Writes the first `len` bytes of `onwards`. What follows them lets a short cell be searched in one go.
#[inline]
fn put_cell(out: &mut Vec<u8>, onwards: &[u8], len: usize, delimiter: u8) {
    let text = &onwards[..len];
    let Some(lanes) = onwards.first_chunk::<32>().filter(|_| len <= 32).map(|block| block.as_chunks::<16>().0) else {
        return if needs_quotes(text, delimiter) {
            put_quoted(out, text, memchr_iter(b'"', text))
        } else {
            out.extend_from_slice(text)
        };
    };
    let find = |byte| {
        let [low, high] =
            [0, 1].map(|lane| u64::from(u8x16::from(lanes[lane]).simd_eq(u8x16::splat(byte)).to_bitmask()));
        (low | high << 16) & ((1 << len) - 1)
    };
    let mut quotes = find(b'"');
    if quotes | find(delimiter) | find(b'\n') | find(b'\r') == 0 {
        return out.extend_from_slice(text);
    }
    let next_quote = || {
        let at = (quotes != 0).then_some(quotes.trailing_zeros() as usize)?;
        quotes &= quotes - 1;
        Some(at)
    };
    put_quoted(out, text, std::iter::from_fn(next_quote));
}

#[inline]
fn put_quoted(out: &mut Vec<u8>, text: &[u8], quotes: impl Iterator<Item = usize>) {
    let mut from = 0;
    out.push(b'"');
    // Each quote ends one stretch and starts the next.
    quotes.for_each(|at| out.extend_from_slice(&text[std::mem::replace(&mut from, at)..=at]));
    out.extend_from_slice(&text[from..]);
    out.push(b'"');
}

impl TextSink {
    pub fn new(file: StagedFile, contents: &Contents, delimiter: Option<u8>, compression: Option<Compression>) -> Self {
        let mut header = Vec::new();
        if let Some(delimiter) = delimiter {
            for field in &contents.fields {
                put_cell(&mut header, field.name.as_bytes(), field.name.len(), delimiter);
                header.push(delimiter);
            }
            header.last_mut().into_iter().for_each(|last| *last = b'\n');
        }
        Self { file, contents: contents.clone(), delimiter, compression, header: Mutex::new(Some(header)) }
    }

    fn delimited(&self, batch: &Batch, delimiter: u8) -> Result<Vec<u8>> {
        let texts: Vec<_> = batch
            .columns
            .iter()
            .zip(&self.contents.fields)
            .map(|(column, field)| column.text(field))
            .collect::<Result<_>>()?;
        // Neighbouring columns often share a buffer, and one search of it spares a search of every cell.
        let (mut columns, mut bytes): (Vec<(&Cells, bool)>, _) = (Vec::new(), 0);
        for cells in &texts {
            let shared = columns.last().filter(|last| std::ptr::eq(last.0.buffer(), cells.buffer())).map(|last| last.1);
            bytes += if shared.is_some() { 0 } else { cells.buffer().len() } + batch.len();
            columns.push((cells, shared.unwrap_or_else(|| !needs_quotes(cells.buffer(), delimiter))));
        }
        let verbatim = batch.verbatim.as_ref().filter(|verbatim| verbatim.delimiter == delimiter);
        let mut out = Vec::with_capacity(bytes.min(batch.len() << 12) + Cells::SPARE_BYTES);
        for row in 0..batch.len() {
            let (start, mut first) = (out.len(), 0);
            if let Some(verbatim) = verbatim
                && verbatim.rows.get(row).is_some()
            {
                verbatim.rows.append_to(row, &mut out);
                out.push(delimiter);
                first = verbatim.columns;
            }
            for &(cells, is_plain) in &columns[first..] {
                match cells.get(row) {
                    _ if is_plain => cells.append_to(row, &mut out),
                    Some(text) => {
                        put_cell(&mut out, &cells.buffer()[cells.span(row)[0] as usize..], text.len(), delimiter)
                    }
                    None => {}
                }
                out.push(delimiter);
            }
            out.pop();
            // An empty line would not be taken for a row.
            if out.len() == start {
                out.extend_from_slice(b"\"\"");
            }
            out.push(b'\n');
        }
        Ok(out)
    }

    fn json_lines(&self, batch: &Batch) -> Result<Vec<u8>> {
        let mut columns = Vec::new();
        for (column, field) in batch.columns.iter().zip(&self.contents.fields) {
            let mut label = if columns.is_empty() { Vec::new() } else { vec![b','] };
            put_json_string(&mut label, field.name.as_bytes());
            label.push(b':');
            let json = JsonColumn::new(field);
            let Converted { cells, bad } = json.cells(column)?;
            if let Some(bad) = bad.first() {
                return Err(batch.failure(bad, &self.contents.origin));
            }
            columns.push((label, cells, json));
        }
        let mut out = Vec::new();
        for row in 0..batch.len() {
            out.push(b'{');
            for (label, cells, json) in &columns {
                out.extend_from_slice(label);
                match cells.get(row) {
                    None => out.extend_from_slice(b"null"),
                    Some(cell) => json.put(cell, &mut out),
                }
            }
            out.extend_from_slice(b"}\n");
        }
        Ok(out)
    }

    fn compressed(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Some(compression) = self.compression else { return Ok(bytes) };
        compression.member(&bytes).map_err(|error| self.file.error(&error))
    }

    fn write_header(&self) -> Result<()> {
        self.header.lock().take().map_or(Ok(()), |header| self.file.write(&self.compressed(header)?))
    }
}

impl Sink for TextSink {
    fn write(&self, batch: &Batch, slot: Slot) -> Result<()> {
        let bytes = self.compressed(match self.delimiter {
            Some(delimiter) => self.delimited(batch, delimiter)?,
            None => self.json_lines(batch)?,
        })?;
        slot.in_order(|| self.write_header().and_then(|()| self.file.write(&bytes)))
    }

    fn finish(&self, durable: bool) -> Result<()> {
        self.write_header()?;
        self.file.finish(durable)
    }

    fn publish(&self) -> Result<()> {
        self.file.publish()
    }
}
