//! Writing cells, in quotes where they need them.

use memchr::{memchr, memchr_iter, memchr3};
use wide::u8x16;

use crate::Result;
use crate::batch::{Batch, Cells};
use crate::formats::text::sink::Lines;
use crate::types::Field;

pub struct Rows {
    pub fields: Vec<Field>,
    pub delimiter: u8,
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

impl Lines for Rows {
    fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        for field in &self.fields {
            put_cell(&mut header, field.name.as_bytes(), field.name.len(), self.delimiter);
            header.push(self.delimiter);
        }
        if let Some(last) = header.last_mut() {
            *last = b'\n';
        }
        header
    }

    fn rows(&self, batch: &Batch) -> Result<Vec<u8>> {
        let delimiter = self.delimiter;
        let texts: Vec<_> =
            batch.columns.iter().zip(&self.fields).map(|(column, field)| column.text(field)).collect::<Result<_>>()?;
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
}
