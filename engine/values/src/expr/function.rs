//! The operations that need all their operands, for one row.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_array::timezone::Tz;

use md5::{Digest, Md5};

use super::arithmetic::{Arithmetic, Outcome, absolute, calculate, cast, compare, rounded, truth};
use super::calendar::{self, Interval, Part, Unit};
use super::like::is_like;
use super::text;
use crate::key::text::fold_case;
use crate::types::{Declared, Kind};
use crate::value::{Operator, Value};

pub enum Function {
    Not,
    IsNull,
    Compare(Operator),
    IsDistinct,
    Between,
    In,
    Like {
        ignore_case: bool,
    },
    Calculate(Arithmetic),
    Concatenate,
    Cast(Declared),
    Upper,
    Lower,
    Length,
    Trim {
        start: bool,
        end: bool,
    },
    Substring,
    /// The first operand, unless the second, a comparison, is true.
    NullIf,
    Replace,
    Round,
    Absolute,
    Pad {
        at_start: bool,
    },
    SplitPart,
    Md5,
    /// Of a JSON document, by its path.
    Member(Vec<String>),
    Extract(Part),
    Truncate(Unit),
    Shift(Interval),
    /// A timestamp plus seconds.
    Later,
    /// The seconds between two timestamps.
    Elapsed,
}

fn of_truth<'a>(truth: Option<bool>) -> Value<'a> {
    truth.map_or(Value::Null, Value::Bool)
}

fn text_of(value: Value) -> Cow<str> {
    value.into_text().unwrap_or_default()
}

fn whole_number(value: Value) -> Outcome<i64> {
    match cast(value, &Declared::new(Kind::Int), None)? {
        Value::Int(whole) => Ok(whole),
        _ => Ok(0),
    }
}

/// A part of a text keeps the marks with which its numbers are written.
fn part_of<'a>(value: Value<'a>, cut: impl Fn(&str) -> &str) -> Value<'a> {
    match value {
        Value::Text(Cow::Borrowed(text), marks) => Value::Text(cut(text).into(), marks),
        Value::Text(Cow::Owned(text), marks) => Value::Text(cut(&text).to_owned().into(), marks),
        other => Value::text(cut(&text_of(other)).to_owned()),
    }
}

fn is_in<'a>(value: Value<'a>, candidates: impl Iterator<Item = Value<'a>>, zone: Option<Tz>) -> Outcome<Value<'a>> {
    let mut is_found = false;
    let mut is_unknown = false;
    for candidate in candidates {
        match compare(value.clone(), candidate, false, zone)? {
            Some(order) => is_found |= order.is_eq(),
            None => is_unknown = true,
        }
    }
    Ok(of_truth((is_found || !is_unknown).then_some(is_found)))
}

fn is_between(value: Value, low: Value, high: Value, zone: Option<Tz>) -> Outcome<Option<bool>> {
    let is_above = compare(value.clone(), low, true, zone)?.map(Ordering::is_ge);
    let is_below = compare(value, high, true, zone)?.map(Ordering::is_le);
    Ok(if is_above == Some(false) || is_below == Some(false) { Some(false) } else { is_above.and(is_below) })
}

/// A negative `start` counts from the end.
fn substring<'a>(value: Value<'a>, start: i64, len: i64) -> Value<'a> {
    part_of(value, |text| {
        let start = if start < 0 { start + text.chars().count() as i64 } else { start - 1 };
        let end = start.saturating_add(len.max(0));
        let offset =
            |characters: i64| text.char_indices().nth(characters.max(0) as usize).map_or(text.len(), |at| at.0);
        &text[offset(start)..offset(end)]
    })
}

impl Function {
    /// Takes every operand, whatever the answer.
    pub fn apply<'a>(&self, mut operands: impl Iterator<Item = Value<'a>>, zone: Option<Tz>) -> Outcome<Value<'a>> {
        let first = operands.next().unwrap_or(Value::Null);
        if let Self::In = self {
            return is_in(first, operands, zone);
        }
        let second = operands.next();
        let third = operands.next();
        let has_null = first.is_null() || [&second, &third].into_iter().flatten().any(Value::is_null);
        let given = |operand: Option<Value<'a>>| operand.unwrap_or(Value::Null);
        Ok(match self {
            Self::IsNull => Value::Bool(has_null),
            Self::IsDistinct if has_null => Value::Bool(!(first.is_null() && given(second).is_null())),
            Self::Between => of_truth(is_between(first, given(second), given(third), zone)?),
            Self::NullIf => {
                if second == Some(Value::Bool(true)) {
                    Value::Null
                } else {
                    first
                }
            }
            _ if has_null => Value::Null,
            Self::Not => of_truth(truth(first)?.map(|truth| !truth)),
            Self::IsDistinct | Self::In => of_truth(compare(first, given(second), false, zone)?.map(Ordering::is_ne)),
            Self::Compare(operator) => {
                of_truth(compare(first, given(second), operator.is_range(), zone)?.map(|order| operator.accepts(order)))
            }
            Self::Like { ignore_case } => {
                let folded = |value| if *ignore_case { fold_case(&text_of(value)).into() } else { text_of(value) };
                let escape = text_of(given(third)).chars().next();
                Value::Bool(is_like(&folded(first), &folded(given(second)), escape))
            }
            Self::Calculate(operation) => calculate(first, *operation, given(second))?,
            Self::Concatenate => Value::text(text_of(first).into_owned() + &text_of(given(second))),
            Self::Cast(to) => cast(first, to, zone)?,
            Self::Upper => Value::text(text_of(first).to_uppercase()),
            Self::Lower => Value::text(text_of(first).to_lowercase()),
            Self::Length => Value::Int(text_of(first).chars().count() as i64),
            Self::Trim { start, end } => {
                let set = second.map(text_of);
                let is_cut = |c: char| set.as_ref().map_or(c.is_whitespace(), |set| set.contains(c));
                part_of(first, |text| {
                    let text = if *start { text.trim_start_matches(is_cut) } else { text };
                    if *end { text.trim_end_matches(is_cut) } else { text }
                })
            }
            Self::Substring => {
                substring(first, second.map_or(Ok(1), whole_number)?, third.map_or(Ok(i64::MAX), whole_number)?)
            }
            Self::Replace => {
                Value::text(text::replaced(&text_of(first), &text_of(given(second)), &text_of(given(third)))?)
            }
            Self::Round => rounded(first, second.map_or(Ok(0), whole_number)?)?,
            Self::Absolute => absolute(first)?,
            Self::Pad { at_start } => {
                let fill = third.map_or(" ".into(), text_of);
                Value::text(text::padded(&text_of(first), whole_number(given(second))?, &fill, *at_start)?)
            }
            Self::SplitPart => match (text_of(given(second)), whole_number(given(third))?) {
                (_, 0) => return Err("SPLIT_PART counts parts from 1, or from -1 at the end".into()),
                (delimiter, number) => part_of(first, |whole| text::split_part(whole, &delimiter, number)),
            },
            Self::Md5 => Value::text(hex::encode(match first {
                Value::Binary(bytes) => Md5::digest(bytes),
                other => Md5::digest(text_of(other).as_bytes()),
            })),
            Self::Member(path) => text::member(&text_of(first), path)?,
            Self::Extract(part) => calendar::extracted(first, *part, zone)?,
            Self::Truncate(unit) => calendar::truncated(first, *unit, zone)?,
            Self::Shift(by) => calendar::shifted(first, *by, zone)?,
            Self::Later => calendar::later(first, &given(second))?,
            Self::Elapsed => calendar::elapsed(first, given(second), zone)?,
        })
    }
}
