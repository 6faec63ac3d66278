//! Rows in the text format of PostgreSQL's COPY.

use crate::batch::{Batch, Cells, CellsBuilder};

/// The server writes no octal or hexadecimal escapes.
pub fn parse(text: &[u8], columns: usize, first_row: u64) -> Batch {
    let (mut cells, mut start) = (CellsBuilder::default(), 0);
    cells.bytes.reserve(text.len());
    for end in memchr::memchr2_iter(b'\t', b'\n', text) {
        match &text[std::mem::replace(&mut start, end + 1)..end] {
            b"\\N" => cells.push(None),
            cell if !cell.contains(&b'\\') => cells.push(Some(cell)),
            cell => cells.write(|out| {
                let mut bytes = cell.iter().copied();
                let unescape = |letter| {
                    b"bfnrtv".iter().position(|&known| known == letter).map_or(letter, |at| b"\x08\x0c\n\r\t\x0b"[at])
                };
                out.extend(std::iter::from_fn(|| {
                    bytes.next().and_then(|byte| if byte == b'\\' { bytes.next().map(unescape) } else { Some(byte) })
                }));
            }),
        }
    }
    let rows = cells.spans.len() / columns;
    Batch::numbered(cells.finish_columns(columns), first_row, rows)
}

pub fn text(columns: &[Cells], rows: usize) -> Vec<u8> {
    let mut text = Vec::new();
    for row in 0..rows {
        for cells in columns {
            let Some(cell) = cells.get(row) else {
                text.extend_from_slice(b"\\N\t");
                continue;
            };
            for &byte in cell {
                match b"\\\t\n\r".iter().position(|&special| special == byte) {
                    Some(at) => text.extend([b'\\', b"\\tnr"[at]]),
                    None => text.push(byte),
                }
            }
            text.push(b'\t');
        }
        text.pop();
        text.push(b'\n');
    }
    text
}

#[test]
fn fuzz_copy_text_comes_back_as_it_was() {
    crate::fuzz::mutations(&["1\t\\N\n\\\\N\ta\\tb\\n\n", "\\.\t\n\\b\\v\té\n"], |bytes| {
        parse(bytes, 2, 1).each_row(|_| {}).unwrap();
        let values: Vec<_> = bytes.split(|&byte| byte == b'1').map(|cell| (cell.len() != 3).then_some(cell)).collect();
        let column: Cells = values.iter().copied().collect();
        let written = text(&[column.clone(), column], values.len());
        assert!(parse(&written, 2, 1).columns.iter().all(|column| column.cells().unwrap().iter().eq(values.clone())));
    });
}
