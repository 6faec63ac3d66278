//! Comparing, calculating and casting the values of one row.

use std::cmp::Ordering;

use arrow_array::timezone::Tz;

use crate::error::shown;
use crate::types::{DAY, Declared, Kind, Type};
use crate::value::time::ENDLESS_DAYS;
use crate::value::{Moment, Problem, Spelling, Value};

/// The error says what is wrong with one row's values.
pub type Outcome<T> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

fn described(value: &Value) -> String {
    shown(value.clone().into_text().unwrap_or_default().as_bytes())
}

/// The kind that text is read as when it meets a value of `kind`: the widest that compares with it.
pub fn widened(kind: Kind) -> Kind {
    match kind {
        Kind::Int => Kind::Decimal,
        Kind::Date => Kind::Timestamp,
        other => other,
    }
}

/// Parses text as `kind`, and leaves any other value as it is.
pub fn read_as(value: Value, kind: Kind) -> Outcome<Value> {
    let Value::Text(whole, marks) = &value else { return Ok(value) };
    let spelling = Spelling { marks: *marks, format: None };
    let read = match (whole.trim(), kind) {
        (_, Kind::Text) => return Ok(value),
        ("", _) => Ok(Value::Null),
        (text, Kind::Decimal)
            if marks.thousands.is_none()
                && let Ok(number) = text.parse() =>
        {
            Ok(Value::Int(number))
        }
        (text, _) => spelling.parse(text, kind),
    };
    read.map_err(|_| {
        let name = if kind.is_number() { "number" } else { kind.name() };
        let format = if kind.is_dated() { "give its column a --type with a format, or, " } else { "" };
        format!("{} is not a valid {name}; {format}if it means null, say so with --null", described(&value))
    })
}

pub fn truth(value: Value) -> Outcome<Option<bool>> {
    match read_as(value, Kind::Bool)? {
        Value::Null => Ok(None),
        Value::Bool(value) => Ok(Some(value)),
        Value::Int(value) => Ok(Some(value != 0)),
        other => Err(format!("{} is neither true nor false", described(&other))),
    }
}

/// A number that meets a float is that float if it is how the float is written, as 0.1 is. Otherwise it stays exact.
fn meeting<'a>(value: Value<'a>, other: Kind) -> Outcome<Value<'a>> {
    if !other.is_float() || value.kind().is_float() {
        return read_as(value, widened(other));
    }
    let exact = read_as(value, Kind::Decimal)?;
    Ok(exact.clone().into_kind(other).unwrap_or(exact))
}

/// Text is read as the other side's type. `None` if either is null, or is NaN where an order is wanted.
pub fn compare(a: Value, b: Value, wants_order: bool, zone: Option<Tz>) -> Outcome<Option<Ordering>> {
    if let (Value::Int(a), Value::Int(b)) = (&a, &b) {
        return Ok(Some(a.cmp(b)));
    }
    let kinds = [a.kind(), b.kind()];
    let (a, b) = (meeting(a, kinds[1])?, meeting(b, kinds[0])?);
    if a.is_null() || b.is_null() || (wants_order && (a.is_nan() || b.is_nan())) {
        return Ok(None);
    }
    a.order(&b, zone).map(Some).map_err(|problem| match problem {
        Problem::MixesZones => "one time has a zone and the other has none; name that zone with --timezone".into(),
        _ => format!("a {} cannot be compared with a {}", kinds[0].name(), kinds[1].name()),
    })
}

/// The nearest float. One of single precision is taken for the number that it is written as.
fn nearest_float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(*number),
        Value::Int(number) => Some(*number as f64),
        Value::Float32(number) => number.to_string().parse().ok(),
        other => other.as_decimal()?.to_string().parse().ok(),
    }
}

/// Exact unless a float takes part. Division does not truncate, and keeps 28 digits.
pub fn calculate<'a>(a: Value<'a>, operation: Arithmetic, b: Value<'a>) -> Outcome<Value<'a>> {
    use Arithmetic::*;
    let (a, b) = (read_as(a, Kind::Decimal)?, read_as(b, Kind::Decimal)?);
    let quick = match (&a, operation, &b) {
        (Value::Null, ..) | (.., Value::Null) => Some(Value::Null),
        (Value::Int(a), Add, Value::Int(b)) => a.checked_add(*b).map(Value::Int),
        (Value::Int(a), Subtract, Value::Int(b)) => a.checked_sub(*b).map(Value::Int),
        (Value::Int(a), Multiply, Value::Int(b)) => a.checked_mul(*b).map(Value::Int),
        (Value::Int(a), Remainder, Value::Int(b)) => a.checked_rem(*b).map(Value::Int),
        (Value::Date(a), Subtract, Value::Date(b)) => Some(Value::Int(a - b)),
        (Value::Date(_) | Value::Timestamp(_), Add, &Value::Int(days)) => Some(days_later(&a, days)?),
        (Value::Date(_) | Value::Timestamp(_), Subtract, Value::Int(days)) => {
            Some(days_later(&a, days.saturating_neg())?)
        }
        _ => None,
    };
    if let Some(value) = quick {
        return Ok(value);
    }
    let is_zero = b.as_decimal().is_some_and(|b| b.is_zero()) || b.as_float() == Some(0.0);
    if matches!(operation, Divide | Remainder) && is_zero {
        return Err("division by zero".into());
    }
    if let Some((a, b)) = a.as_decimal().zip(b.as_decimal()) {
        return Ok(Value::Decimal(match operation {
            Add => a.plus(&b),
            Subtract => a.minus(&b),
            Multiply => a.times(&b),
            Divide => a.divided_by(&b),
            Remainder => a.remainder(&b),
        }));
    }
    let floats = nearest_float(&a).zip(nearest_float(&b));
    let (a, b) = floats.ok_or("arithmetic needs numbers, or a date and a number of days")?;
    Ok(Value::Float(match operation {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        Remainder => a % b,
    }))
}

/// A half is rounded away from zero, and a float as the number that it is written as.
pub fn rounded(value: Value, digits: i64) -> Outcome<Value<'static>> {
    let value = read_as(value, Kind::Decimal)?.into_owned();
    let scale = i32::try_from(digits).ok().filter(|scale| scale.abs() <= 100).ok_or("ROUND takes up to 100 digits")?;
    let exact = match value.clone().into_kind(Kind::Decimal) {
        Ok(Value::Decimal(number)) => number.rounded(scale).rounded(scale.max(0)),
        Ok(null_or_not_finite) => return Ok(null_or_not_finite),
        Err(_) => return Err(format!("{} is not a number", described(&value))),
    };
    Ok(match value {
        Value::Int(_) if scale >= 0 => value,
        Value::Float(_) | Value::Float32(_) => nearest_float(&Value::Decimal(exact)).map_or(value, Value::Float),
        _ => Value::Decimal(exact),
    })
}

pub fn absolute(value: Value) -> Outcome<Value> {
    let value = read_as(value, Kind::Decimal)?;
    let is_negative = compare(value.clone(), Value::Int(0), true, None)?.is_some_and(Ordering::is_lt);
    if is_negative { calculate(Value::Int(0), Arithmetic::Subtract, value) } else { Ok(value) }
}

fn days_later(value: &Value, days: i64) -> Outcome<Value<'static>> {
    let moment = value.as_moment().expect("a date or a timestamp");
    if days.unsigned_abs() > ENDLESS_DAYS as u64 / 1024 {
        return Err(format!("{days} days are too many to add to a date"));
    }
    let shift = if moment.is_infinite() { 0 } else { i128::from(days) * DAY };
    let later = Moment { nanoseconds: moment.nanoseconds + shift, ..moment };
    Ok(if value.kind() == Kind::Date { Value::Date(later.day_and_time().0) } else { Value::Timestamp(later) })
}

/// The one place where a value may lose something, since that was asked for: digits, or a time of day.
pub fn cast<'a>(value: Value<'a>, to: &Declared, zone: Option<Tz>) -> Outcome<Value<'a>> {
    let value = read_as(value, widened(to.kind))?;
    let refusal = |value: &Value| {
        let name = Type::declared(to).map_or(to.kind.name().into(), |limits| limits.name);
        format!("{} cannot be cast to {name}", described(value))
    };
    let on_the_clock = |moment: Moment| match (moment.offset, zone) {
        (Some(_), Some(zone)) => moment.seen_from(zone).clock_reading(),
        _ => Moment::local(moment.nanoseconds),
    };
    let scale = if to.kind == Kind::Int { Some(0) } else { to.digits.map(|digits| digits.scale.into()) };
    let near = match (to.kind, &value) {
        (_, Value::Null) => return Ok(Value::Null),
        (Kind::Text, _) => return Ok(value.into_text().map_or(Value::Null, Value::text)),
        (Kind::Bool, _) => return Ok(truth(value)?.map_or(Value::Null, Value::Bool)),
        (Kind::Float, _) => nearest_float(&value).map(Value::Float),
        (Kind::Int | Kind::Decimal, _) => match (value.clone().into_kind(Kind::Decimal), scale) {
            (Ok(Value::Decimal(number)), Some(scale)) => Some(Value::Decimal(number.rounded(scale))),
            (exact, _) => exact.ok(),
        },
        (Kind::Date, &Value::Timestamp(moment)) => Some(Value::Date(on_the_clock(moment).day_and_time().0)),
        (Kind::Time, &Value::Timestamp(moment)) => Some(Value::Time(on_the_clock(moment).day_and_time().1)),
        _ => Some(value.clone()),
    };
    let unit = 10i64.pow(9 - u32::from(to.fraction_digits.unwrap_or(9)));
    let rounded = |nanoseconds: i128| (nanoseconds + i128::from(unit / 2)).div_euclid(unit.into()) * i128::from(unit);
    let near = near.map(|near| match near {
        Value::Timestamp(moment) => Value::Timestamp(Moment { nanoseconds: rounded(moment.nanoseconds), ..moment }),
        Value::Time(time) => Value::Time(rounded(time.into()) as i64),
        other => other,
    });
    let mut limits = Type::declared(to).unwrap_or(Type::unlimited(to.kind));
    limits.is_zoned = to.is_zoned.then_some(true).filter(|_| zone.is_some());
    if to.kind == Kind::Int {
        limits.range = i64::MIN.into()..=i64::MAX.into();
    }
    near.and_then(|near| near.into_type(&limits, zone).ok()).ok_or_else(|| refusal(&value))
}
