//! The operations that need all their operands, for one row.

use std::borrow::Cow;

use arrow_array::timezone::Tz;

use super::value::{Arithmetic, Outcome, Value};
use crate::key::Kind;
use crate::options::Operator;

pub enum Function {
    Not,
    IsNull,
    Compare(Operator),
    IsDistinct,
    Between,
    In,
    Like { ignore_case: bool },
    Calculate(Arithmetic),
    Concatenate,
    Cast(Kind, Option<i64>),
    Upper,
    Lower,
    Length,
    Trim { start: bool, end: bool },
    Substring,
}

/// `%` is any text and `_` any character. Only the latest `%` is ever tried again, so the time is at most quadratic.
fn is_like(mut text: &str, mut pattern: &str, escape: Option<char>) -> bool {
    let mut retry = None;
    loop {
        let (mut wanted, mut given) = (pattern.chars(), text.chars());
        let matched = match (wanted.next(), given.next()) {
            (None, None) => return true,
            (Some(symbol), character) if Some(symbol) == escape => character.is_some() && wanted.next() == character,
            (Some('%'), _) => {
                (pattern, retry) = (wanted.as_str(), Some((text, wanted.as_str())));
                continue;
            }
            (symbol, character) => character.is_some() && (symbol == Some('_') || symbol == character),
        };
        if matched {
            (text, pattern) = (given.as_str(), wanted.as_str());
        } else if let Some((from, after)) = retry
            && let Some(first) = from.chars().next()
        {
            (text, pattern) = (&from[first.len_utf8()..], after);
            retry = Some((text, pattern));
        } else {
            return false;
        }
    }
}

fn part<'a>(text: Cow<'a, str>, cut: impl Fn(&str) -> &str) -> Value<'a> {
    match text {
        Cow::Borrowed(text) => Value::text(cut(text)),
        Cow::Owned(text) => Value::text(cut(&text).to_owned()),
    }
}

impl Function {
    /// Takes every operand, whatever the answer.
    pub fn apply<'a>(&self, mut operands: impl Iterator<Item = Value<'a>>, zone: Option<Tz>) -> Outcome<Value<'a>> {
        let first = operands.next().unwrap_or(Value::Null);
        let truth = |truth: Option<bool>| Ok(truth.map_or(Value::Null, Value::Bool));
        if let Self::In = self {
            let (mut is_found, mut is_unknown) = (false, false);
            for candidate in operands {
                let order = first.clone().compare(candidate, zone)?;
                (is_found, is_unknown) =
                    (is_found || order.is_some_and(|order| order.is_eq()), is_unknown || order.is_none());
            }
            return truth((is_found || !is_unknown).then_some(is_found));
        }
        let (second, third) = (operands.next(), operands.next());
        let has_null =
            [Some(&first), second.as_ref(), third.as_ref()].iter().any(|value| matches!(value, Some(Value::Null)));
        let text = |value: Option<Value<'a>>| value.and_then(Value::into_text).unwrap_or_default();
        let other = |value: Option<Value<'a>>| value.unwrap_or(Value::Null);
        match self {
            Self::IsNull => truth(Some(has_null)),
            Self::IsDistinct if has_null => truth(Some(Some(first) != second)),
            Self::Between => {
                let above = first.clone().compare(other(second), zone)?.map(|order| order.is_ge());
                let below = first.compare(other(third), zone)?.map(|order| order.is_le());
                truth(if above == Some(false) || below == Some(false) { Some(false) } else { above.and(below) })
            }
            _ if has_null => Ok(Value::Null),
            Self::Not => truth(first.truth()?.map(|truth| !truth)),
            Self::IsDistinct | Self::In => truth(first.compare(other(second), zone)?.map(|order| order.is_ne())),
            Self::Compare(operator) => truth(first.compare(other(second), zone)?.map(|order| operator.accepts(order))),
            Self::Like { ignore_case } => {
                let fold =
                    |text: Cow<'a, str>| if *ignore_case { crate::key::text::fold_case(&text).into() } else { text };
                truth(Some(is_like(&fold(text(Some(first))), &fold(text(second)), text(third).chars().next())))
            }
            &Self::Calculate(operation) => first.calculate(operation, other(second)),
            Self::Concatenate => Ok(Value::text(text(Some(first)).into_owned() + &text(second))),
            &Self::Cast(kind, scale) => first.cast(kind, scale),
            Self::Upper => Ok(Value::text(text(Some(first)).to_uppercase())),
            Self::Lower => Ok(Value::text(text(Some(first)).to_lowercase())),
            Self::Length => Ok(Value::Int(text(Some(first)).chars().count() as i64)),
            &Self::Trim { start, end } => {
                let set = second.and_then(Value::into_text);
                let is_cut =
                    |character: char| set.as_ref().map_or(character.is_whitespace(), |set| set.contains(character));
                Ok(part(text(Some(first)), |text| {
                    let text = if start { text.trim_start_matches(is_cut) } else { text };
                    if end { text.trim_end_matches(is_cut) } else { text }
                }))
            }
            Self::Substring => {
                let whole = |value: Value| {
                    value.cast(Kind::Int, None).map(|value| if let Value::Int(whole) = value { whole } else { 0 })
                };
                let (text, start) = (text(Some(first)), second.map_or(Ok(1), whole)?);
                // A negative start counts from the end.
                let start = if start < 0 { start + text.chars().count() as i64 } else { start - 1 };
                let end = start.saturating_add(third.map_or(Ok(i64::MAX), whole)?.max(0));
                Ok(part(text, |text| {
                    let offset = |characters: i64| {
                        text.char_indices().nth(characters.max(0) as usize).map_or(text.len(), |found| found.0)
                    };
                    &text[offset(start)..offset(end)]
                }))
            }
        }
    }
}
