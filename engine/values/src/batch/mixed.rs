//! The cells of a [`Form::Mixed`](crate::types::Form) column, in which each value has a sort of its own.
//!
//! A text is its bytes. Any other value is written out after a tag, which is a byte that UTF-8 never has.

use super::Cells;
use crate::value::Value;

const INTEGER: u8 = 0xfb;
const FLOAT: u8 = 0xfc;
const BYTES: u8 = 0xfd;

/// The value as text formats show it.
pub fn write_untagged(value: &Value, out: &mut Vec<u8>) {
    if let Value::Binary(_) = value {
        out.extend_from_slice(b"\\x");
    }
    value.write(out);
}

/// A value that is no integer, float or bytes becomes its text.
pub fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Int(_) => out.push(INTEGER),
        Value::Float(_) => out.push(FLOAT),
        Value::Binary(_) => out.push(BYTES),
        _ => {}
    }
    write_untagged(value, out);
}

pub fn untagged(cell: &[u8]) -> &[u8] {
    match cell {
        [INTEGER | FLOAT | BYTES, rest @ ..] => rest,
        text => text,
    }
}

pub fn without_tags(cells: &Cells) -> Cells {
    cells.with_starts(|cell| cell.len() - untagged(cell).len())
}

pub fn value(cell: &[u8]) -> Value<'_> {
    let text = String::from_utf8_lossy(untagged(cell));
    let tagged = match cell.first() {
        Some(&INTEGER) => text.parse().ok().map(Value::Int),
        Some(&FLOAT) => text.parse().ok().map(Value::Float),
        Some(&BYTES) => hex::decode(text.trim_start_matches("\\x")).ok().map(|bytes| Value::Binary(bytes.into())),
        _ => None,
    };
    tagged.unwrap_or(Value::text(text))
}
