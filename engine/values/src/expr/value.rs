//! The values of expressions, and how they meet.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_array::timezone::Tz;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use crate::batch::Field;
use crate::error::shown;
use crate::key::time::{DAY, Moment};
use crate::key::{Kind, number, parse_bool};

/// What is wrong with one row's values.
pub type Outcome<T> = Result<T, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Box<BigDecimal>),
    Float(f64),
    /// With whether a number in it has a decimal comma.
    Text(Cow<'a, str>, bool),
    /// With whether it is a date.
    Time(Moment, bool),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl<'a> Value<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into(), false)
    }

    pub fn of_cell(cell: Option<&'a [u8]>, field: &Field) -> Outcome<Self> {
        let Some(cell) = cell else { return Ok(Self::Null) };
        let format = field.declared.as_ref().and_then(|declared| declared.format.as_deref());
        let text = Self::Text(String::from_utf8_lossy(cell), field.decimal_comma);
        text.read_as(field.kind(), format).map_err(|problem| format!("column {:?}: {problem}", field.name))
    }

    /// Parses text as `kind`, and leaves any other value as it is.
    pub fn read_as(self, kind: Kind, format: Option<&str>) -> Outcome<Self> {
        let Self::Text(whole, has_comma) = &self else { return Ok(self) };
        let text = whole.trim();
        let digits = || if *has_comma { Cow::Owned(text.replace('.', "?").replace(',', ".")) } else { text.into() };
        let value = match kind {
            Kind::Text => return Ok(self),
            _ if text.is_empty() => Some(Self::Null),
            Kind::Bool => parse_bool(text).map(Self::Bool),
            Kind::Float | Kind::Float32 => digits().parse().ok().map(Self::Float),
            Kind::Int | Kind::Decimal => (text.parse().ok().map(Self::Int))
                .or_else(|| number::parse_decimal(&digits()).map(|value| Self::Decimal(value.into()))),
            Kind::Date | Kind::Timestamp => Moment::parse(text, format)
                .map(|moment| Self::Time(moment, kind == Kind::Date && moment.nanoseconds % DAY == 0)),
        };
        let name = if kind.is_number() { "number" } else { kind.name() };
        value.ok_or_else(|| {
            format!("{} is not a valid {name} (if it means null, say so with --null)", shown(whole.as_bytes()))
        })
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Null | Self::Text(..) => Kind::Text,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) | Self::Decimal(_) => Kind::Decimal,
            Self::Float(_) => Kind::Float,
            Self::Time(..) => Kind::Date,
        }
    }

    pub fn into_text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::Null => return None,
            Self::Text(text, _) => text,
            Self::Bool(value) => if value { "true" } else { "false" }.into(),
            Self::Int(value) => value.to_string().into(),
            Self::Decimal(value) => value.to_plain_string().into(),
            Self::Float(value) => format!("{value:?}").into(),
            Self::Time(moment, is_date) => match moment.to_naive() {
                Some(time) if is_date => time.date().to_string().into(),
                Some(time) => format!("{time:?}{}", if moment.is_zoned == Some(true) { "Z" } else { "" }).into(),
                None => if moment.nanoseconds < 0 { "-infinity" } else { "infinity" }.into(),
            },
        })
    }

    pub fn truth(self) -> Outcome<Option<bool>> {
        match self.read_as(Kind::Bool, None)? {
            Self::Null => Ok(None),
            Self::Bool(value) => Ok(Some(value)),
            Self::Int(value) => Ok(Some(value != 0)),
            other => Err(format!("{} is neither true nor false", other.into_text().unwrap_or_default())),
        }
    }

    fn decimal(&self) -> Option<BigDecimal> {
        match self {
            Self::Int(value) => Some((*value).into()),
            Self::Bool(value) => Some(u8::from(*value).into()),
            Self::Decimal(value) => Some((**value).clone()),
            _ => None,
        }
    }

    fn float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { self.decimal()?.to_string().parse().ok() }
    }

    /// Text is read as the other side's type. `None` if either is null.
    pub fn compare(self, other: Self, zone: Option<Tz>) -> Outcome<Option<Ordering>> {
        let kinds = (self.kind(), other.kind());
        Ok(Some(match (self.read_as(kinds.1, None)?, other.read_as(kinds.0, None)?) {
            (Self::Null, _) | (_, Self::Null) => return Ok(None),
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            (Self::Text(a, _), Self::Text(b, _)) => a.cmp(&b),
            (Self::Time(a, _), Self::Time(b, _)) => {
                let [a, b] = [a, b].map(|moment| zone.map_or(moment, |zone| moment.in_zone(zone)));
                if a.is_zoned.zip(b.is_zoned).is_some_and(|(a, b)| a != b) {
                    return Err("one time has a zone and the other has none; name that zone with --timezone".into());
                }
                a.nanoseconds.cmp(&b.nanoseconds)
            }
            (a, b) => match a.decimal().zip(b.decimal()) {
                Some((a, b)) => a.cmp(&b),
                None => {
                    let mismatch = || format!("a {} cannot be compared with a {}", kinds.0.name(), kinds.1.name());
                    let (a, b) = a.float().zip(b.float()).ok_or_else(mismatch)?;
                    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
                }
            },
        }))
    }

    /// Exact unless a float takes part. Division does not truncate, and keeps 28 digits.
    pub fn calculate(self, operation: Arithmetic, other: Self) -> Outcome<Self> {
        use Arithmetic::*;
        let (a, b) = (self.read_as(Kind::Decimal, None)?, other.read_as(Kind::Decimal, None)?);
        let quick = match (&a, operation, &b) {
            (Self::Null, ..) | (.., Self::Null) => Some(Self::Null),
            (Self::Int(a), Add, Self::Int(b)) => a.checked_add(*b).map(Self::Int),
            (Self::Int(a), Subtract, Self::Int(b)) => a.checked_sub(*b).map(Self::Int),
            (Self::Int(a), Multiply, Self::Int(b)) => a.checked_mul(*b).map(Self::Int),
            (Self::Int(a), Remainder, Self::Int(b)) => a.checked_rem(*b).map(Self::Int),
            (Self::Time(a, true), Subtract, Self::Time(b, true)) => {
                Some(Self::Int(((a.nanoseconds - b.nanoseconds) / DAY) as i64))
            }
            (&Self::Time(a, is_date), Add | Subtract, &Self::Int(days)) => {
                let shift = i128::from(days) * if operation == Add { DAY } else { -DAY };
                Some(Self::Time(Moment { nanoseconds: a.nanoseconds + shift, ..a }, is_date))
            }
            _ => None,
        };
        if let Some(value) = quick {
            return Ok(value);
        }
        if matches!(operation, Divide | Remainder) && b.float() == Some(0.0) {
            return Err("division by zero".into());
        }
        if let Some((a, b)) = a.decimal().zip(b.decimal()) {
            return Ok(Self::Decimal(Box::new(match operation {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                Divide if a.is_zero() => a,
                Divide => (a / b).with_prec(28).normalized(),
                Remainder => a % b,
            })));
        }
        let (a, b) = a.float().zip(b.float()).ok_or("arithmetic needs numbers, or a date and a number of days")?;
        Ok(Self::Float([a + b, a - b, a * b, a / b, a % b][operation as usize]))
    }

    /// `scale` is the number of digits to keep after a decimal's point.
    pub fn cast(self, kind: Kind, scale: Option<i64>) -> Outcome<Self> {
        let value = self.read_as(kind, None)?;
        let exact = || value.decimal().or_else(|| number::parse_decimal(&value.float()?.to_string()));
        let cast = match (kind, &value) {
            (_, Self::Null) | (Kind::Int, Self::Int(_)) => Some(value.clone()),
            (Kind::Text, _) => value.clone().into_text().map(Self::text),
            (Kind::Bool, _) => value.clone().truth()?.map(Self::Bool),
            (Kind::Float | Kind::Float32, _) => value.float().map(Self::Float),
            (Kind::Int, _) => {
                exact().and_then(|exact| exact.with_scale_round(0, RoundingMode::HalfUp).to_i64()).map(Self::Int)
            }
            (Kind::Decimal, _) => exact().map(|exact| {
                Self::Decimal(
                    scale.map_or(exact.clone(), |scale| exact.with_scale_round(scale, RoundingMode::HalfUp)).into(),
                )
            }),
            (Kind::Timestamp, &Self::Time(moment, _)) => Some(Self::Time(moment, false)),
            (Kind::Date, Self::Time(moment, _)) => Some(Self::Time(
                Moment { nanoseconds: moment.nanoseconds.div_euclid(DAY) * DAY, is_zoned: Some(false) },
                true,
            )),
            _ => None,
        };
        cast.ok_or_else(|| format!("{} cannot be cast to {}", value.into_text().unwrap_or_default(), kind.name()))
    }
}
