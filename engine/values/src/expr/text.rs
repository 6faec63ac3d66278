//! The functions that make text of text.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::arithmetic::Outcome;
use crate::error::shown;
use crate::value::Value;

/// The most characters that `LPAD` and `RPAD` give. A batch is sized before its lengths are known.
pub const MOST_PADDED: usize = 1024;

/// How many times as long as its operands `REPLACE` is taken to make a text, when a batch is sized.
pub const REPLACED_GROWTH: usize = 4;

pub fn replaced(text: &str, from: &str, to: &str) -> Outcome<String> {
    const MOST_ADDED_BYTES: usize = 1 << 20;
    if from.is_empty() {
        return Ok(text.into());
    }
    let added_bytes = to.len().saturating_sub(from.len()).saturating_mul(text.matches(from).count());
    if added_bytes > MOST_ADDED_BYTES.max(REPLACED_GROWTH * text.len()) {
        return Err(format!(
            "REPLACE would add {added_bytes} bytes to a text of {}, which is over the limit",
            text.len()
        ));
    }
    Ok(text.replace(from, to))
}

/// A text that is longer than `len` is cut at its end.
pub fn padded(text: &str, len: i64, fill: &str, at_start: bool) -> Outcome<String> {
    let len = len.max(0) as usize;
    if len > MOST_PADDED {
        return Err(format!("a padded text has at most {MOST_PADDED} characters, and not {len}"));
    }
    let kept: String = text.chars().take(len).collect();
    let padding: String = fill.chars().cycle().take(len - kept.chars().count()).collect();
    Ok(if at_start { padding + &kept } else { kept + &padding })
}

/// Parts count from 1, or from -1 at the end. One that does not exist is empty.
pub fn split_part<'a>(text: &'a str, delimiter: &str, number: i64) -> &'a str {
    let skipped = number.unsigned_abs() as usize - 1;
    let part = match number {
        _ if delimiter.is_empty() => (skipped == 0).then_some(text),
        1.. => text.split(delimiter).nth(skipped),
        _ => text.split(delimiter).count().checked_sub(skipped + 1).and_then(|at| text.split(delimiter).nth(at)),
    };
    part.unwrap_or_default()
}

/// What a JSON document has at a path: a string without its quotes, other JSON as it is, or null.
pub fn member(document: &str, path: &[String]) -> Outcome<Value<'static>> {
    let mut rest = document.trim();
    for name in path {
        if !rest.starts_with('{') {
            return Ok(Value::Null);
        }
        let members: HashMap<String, &RawValue> = serde_json::from_str(rest)
            .map_err(|error| format!("{} is not JSON: {error}", shown(document.as_bytes())))?;
        rest = members.get(name).map_or("null", |member| member.get());
    }
    Ok(match rest {
        "null" => Value::Null,
        json => Value::text(serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into())),
    })
}
