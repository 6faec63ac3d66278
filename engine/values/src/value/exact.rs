//! The one conversion: a value becomes an equal value of another type, or there is a problem.

use std::borrow::Cow;

use arrow_array::timezone::Tz;
use bigdecimal::BigDecimal;

use super::float::{self, Float};
use super::time::ENDLESS_DAYS;
use super::{Decimal, Moment, Spelling, Value, plain_number};
use crate::types::{Kind, Type};

/// Why a value cannot be had as a type.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// Text that is no value of this kind.
    Unreadable(Kind),
    /// A value that no value of this kind is equal to.
    OtherKind(Kind),
    HasTimeOfDay,
    Rounded,
    OutOfRange,
    /// NaN, an infinity, or a zero character.
    Special,
    WrongLength,
    /// An instant, where only a clock's reading can be kept.
    HasZone,
    /// A clock's reading, where only an instant can be kept.
    LacksZone,
    /// One of each in a comparison.
    MixesZones,
    /// An instant in the second of two hours that a zone's clock shows alike.
    RepeatedHour,
    /// A reading that a zone's clock never showed, since it was put forward.
    SkippedHour,
    /// Text where bytes are wanted, which could mean its own bytes or those that its digits stand for.
    NotMarkedAsBytes,
    /// A destination's own objection, as the rest of a sentence about the value.
    Refused(String),
}

/// The float that a number written in decimal digits is, if it is one.
fn faithful<F: Float>(number: &str, kind: Kind) -> Result<F, Problem> {
    let nearest: F = number.parse().map_err(|_| Problem::Unreadable(kind))?;
    if float::shows(nearest, number) { Ok(nearest) } else { Err(Problem::Rounded) }
}

fn float_from_text(number: &str, kind: Kind) -> Result<Value<'static>, Problem> {
    match kind {
        Kind::Float32 => faithful(number, kind).map(Value::Float32),
        _ => faithful(number, kind).map(Value::Float),
    }
}

fn whole(decimal: &Decimal) -> Result<Value<'static>, Problem> {
    let whole = decimal.with_scale(0).ok_or(Problem::Rounded)?;
    Ok(whole.to_i128().and_then(|whole| whole.try_into().ok()).map_or(Value::Decimal(whole), Value::Int))
}

impl<'a> Value<'a> {
    /// An equal value of another kind. Text is read, in ISO 8601 if it is to be a date or a time.
    #[inline]
    pub fn into_kind(self, kind: Kind) -> Result<Self, Problem> {
        if self.kind() == kind || self.is_null() {
            return Ok(self);
        }
        match (self, kind) {
            (Self::Text(text, marks), _) => match (text.trim(), kind) {
                ("", _) => Ok(Self::Null),
                (text, Kind::Float | Kind::Float32) => {
                    float_from_text(&plain_number(text, marks).ok_or(Problem::Unreadable(kind))?, kind)
                }
                (text, Kind::Binary) if !text.starts_with("\\x") => Err(Problem::NotMarkedAsBytes),
                (text, _) => Spelling { marks, format: None }.parse(text, kind),
            },
            (Self::Binary(_), Kind::Text) => Err(Problem::OtherKind(kind)),
            (Self::Binary(bytes), Kind::Uuid) => {
                uuid::Uuid::from_slice(&bytes).map(Self::Uuid).map_err(|_| Problem::WrongLength)
            }
            (Self::Uuid(uuid), Kind::Binary) => Ok(Self::Binary(uuid.as_bytes().to_vec().into())),
            (value, Kind::Text) => Ok(value.into_text().map_or(Self::Null, Self::text)),
            (Self::Date(days), Kind::Timestamp) => Ok(Self::Timestamp(Moment::midnight(days))),
            (Self::Timestamp(moment), Kind::Date) => match moment.clock_reading().day_and_time() {
                (days, 0) => Ok(Self::Date(days)),
                _ => Err(Problem::HasTimeOfDay),
            },
            (value, Kind::Bool) if value.kind().is_number() => match value.into_kind(Kind::Int) {
                Ok(Self::Int(number @ (0 | 1))) => Ok(Self::Bool(number == 1)),
                _ => Err(Problem::OtherKind(kind)),
            },
            (Self::Bool(value), _) if kind.is_number() => Self::Int(value.into()).into_kind(kind),
            (value, _) if value.kind().is_number() && kind.is_number() => value.into_number(kind),
            _ => Err(Problem::OtherKind(kind)),
        }
    }

    /// From one kind of number to another.
    fn into_number(self, kind: Kind) -> Result<Self, Problem> {
        match (self, kind) {
            (Self::Int(value), Kind::Decimal) => Ok(Self::Decimal(value.into())),
            (Self::Int(value), Kind::Float) if value as f64 as i128 == value.into() => Ok(Self::Float(value as f64)),
            (Self::Int(value), Kind::Float32) if value as f32 as i128 == value.into() => {
                Ok(Self::Float32(value as f32))
            }
            (Self::Int(_), _) => Err(Problem::Rounded),
            (Self::Decimal(value), Kind::Int) => whole(&value),
            (Self::Decimal(value), _) => float_from_text(&value.to_string(), kind),
            (Self::Float32(value), Kind::Float) => Ok(Self::Float(value.into())),
            (Self::Float(value), Kind::Float32) if f64::from(value as f32) == value => Ok(Self::Float32(value as f32)),
            (Self::Float(value), Kind::Float32) => float_from_text(&format!("{value:e}"), kind),
            (float, _) => {
                let wide = float.as_float().expect("the other numbers are dealt with");
                match (BigDecimal::try_from(wide), kind) {
                    (Ok(exact), Kind::Int) => whole(&exact.into()),
                    (Err(_), Kind::Int) => Err(Problem::Special),
                    // The shortest digits that give the float are what people and other programs take it for.
                    (Ok(_), _) => Spelling::default().parse(&float.into_text().unwrap_or_default(), kind),
                    (Err(_), _) => Ok(Self::Float(wide)),
                }
            }
        }
    }

    /// An equal value that `to` can hold. `zone` is that of clocks whose readings are written without one.
    #[inline]
    pub fn into_type(self, to: &Type, zone: Option<Tz>) -> Result<Self, Problem> {
        let value = match (self, to.kind, zone) {
            (Self::Timestamp(moment), Kind::Date, Some(zone)) if moment.offset.is_some() => {
                Self::Timestamp(moment.seen_from(zone))
            }
            (value, ..) => value,
        };
        let require = |holds: bool, problem: Problem| if holds { Ok(()) } else { Err(problem) };
        let value = value.into_kind(to.kind)?;
        match value {
            Self::Int(number) => require(to.range.contains(&number.into()), Problem::OutOfRange)?,
            Self::Decimal(number) => return fitted_decimal(number, to).map(Self::Decimal),
            Self::Float(number) if !number.is_finite() => {
                // PostgreSQL's decimals hold NaN even when they have a precision, which no infinity fits.
                require(to.has_special_values && (to.digits.is_none() || number.is_nan()), Problem::Special)?;
            }
            Self::Text(text, marks) => return fitted_text(text, to).map(|text| Self::Text(text, marks)),
            Self::Binary(ref bytes) => require(to.length.is_none_or(|len| len == bytes.len()), Problem::WrongLength)?,
            Self::Date(days) if days.abs() == ENDLESS_DAYS => require(to.has_special_values, Problem::Special)?,
            Self::Date(days) => require(to.range.contains(&days.into()), Problem::OutOfRange)?,
            Self::Timestamp(moment) if moment.is_infinite() => require(to.has_special_values, Problem::Special)?,
            Self::Timestamp(moment) => {
                let moment = rezoned(moment, to.is_zoned, zone)?;
                return check_time(moment.nanoseconds, to).map(|()| Self::Timestamp(moment));
            }
            Self::Time(time) => check_time(time.into(), to)?,
            _ => {}
        }
        Ok(value)
    }
}

fn fitted_decimal(number: Decimal, to: &Type) -> Result<Decimal, Problem> {
    if to.kind == Kind::Int {
        let is_unlimited = *to.range.end() == i128::MAX;
        let fits = is_unlimited || number.to_i128().is_some_and(|whole| to.range.contains(&whole));
        return if fits { Ok(number) } else { Err(Problem::OutOfRange) };
    }
    let Some(digits) = to.digits else { return Ok(number) };
    let scaled = number.with_scale(digits.scale.into()).ok_or(Problem::Rounded)?;
    let whole_digits = i32::from(digits.precision) - i32::from(digits.scale);
    if scaled.is_below_power(whole_digits) { Ok(scaled) } else { Err(Problem::OutOfRange) }
}

fn fitted_text<'a>(text: Cow<'a, str>, to: &Type) -> Result<Cow<'a, str>, Problem> {
    if !to.has_special_values && memchr::memchr(0, text.as_bytes()).is_some() {
        return Err(Problem::Special);
    }
    let counted = if to.is_padded { text.trim_end_matches(' ') } else { &text };
    if to.length.is_some_and(|most| counted.len() > most && counted.chars().count() > most) {
        return Err(Problem::WrongLength);
    }
    Ok(text)
}

fn rezoned(moment: Moment, is_zoned: Option<bool>, zone: Option<Tz>) -> Result<Moment, Problem> {
    match (moment.offset.is_some(), is_zoned) {
        (false, Some(true)) => moment.placed_exactly_in(zone.ok_or(Problem::LacksZone)?),
        (true, Some(false)) => {
            let zone = zone.ok_or(Problem::HasZone)?;
            let reading = moment.seen_from(zone).clock_reading();
            let reads_back = reading.placed_in(zone).nanoseconds == moment.nanoseconds;
            if reads_back { Ok(reading) } else { Err(Problem::RepeatedHour) }
        }
        _ => Ok(moment),
    }
}

#[inline]
fn check_time(nanoseconds: i128, to: &Type) -> Result<(), Problem> {
    let unit = 10i64.pow(9 - u32::from(to.fraction_digits));
    let is_whole = match i64::try_from(nanoseconds) {
        Ok(near) => near % unit == 0,
        Err(_) => nanoseconds % i128::from(unit) == 0,
    };
    match (is_whole, to.range.contains(&nanoseconds)) {
        (false, _) => Err(Problem::Rounded),
        (_, false) => Err(Problem::OutOfRange),
        _ => Ok(()),
    }
}
