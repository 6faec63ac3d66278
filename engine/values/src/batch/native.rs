//! Between a value and the bytes that Arrow keeps for it.

use std::str::FromStr;

use arrow_array::timezone::Tz;
use arrow_array::types::{ArrowPrimitiveType, Float16Type};
use arrow_schema::{DataType, TimeUnit};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};

use crate::types::{DAY, Kind, fraction_digits};
use crate::value::time::ENDLESS_DAYS;
use crate::value::{Decimal, Moment, Problem, Value};

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// How one Arrow type lays out a value. Numbers are little-endian, and `bytes` wide.
#[derive(Clone, Copy, Debug)]
pub enum Native {
    Bool,
    Int {
        bytes: usize,
    },
    Unsigned {
        bytes: usize,
    },
    Float16,
    Float32,
    Float64,
    Decimal {
        bytes: usize,
        scale: i8,
    },
    Date32,
    /// In milliseconds.
    Date64,
    /// `unit` is in nanoseconds, here and below.
    Timestamp {
        unit: i64,
        zone: Option<Tz>,
    },
    Time {
        bytes: usize,
        unit: i64,
    },
    Uuid,
    Binary,
}

#[inline]
fn signed(cell: &[u8]) -> i128 {
    match *cell {
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => i64::from_le_bytes([a, b, c, d, e, f, g, h]).into(),
        _ => {
            let is_negative = cell.last().is_some_and(|&last| last >= 0x80);
            let mut bytes = [if is_negative { u8::MAX } else { 0 }; 16];
            let len = cell.len().min(bytes.len());
            bytes[..len].copy_from_slice(&cell[..len]);
            i128::from_le_bytes(bytes)
        }
    }
}

impl Native {
    /// `None` for text, and for types that the engine has no kind for. `kind` tells a UUID from other bytes.
    pub fn of(data_type: &DataType, kind: Kind) -> Option<Self> {
        let bytes = data_type.primitive_width().unwrap_or(0);
        let nanoseconds = |unit: TimeUnit| 10i64.pow(9 - u32::from(fraction_digits(unit)));
        Some(match *data_type {
            _ if kind == Kind::Uuid => Self::Uuid,
            _ if kind == Kind::Binary => Self::Binary,
            _ if data_type.is_signed_integer() => Self::Int { bytes },
            _ if data_type.is_unsigned_integer() => Self::Unsigned { bytes },
            DataType::Boolean => Self::Bool,
            DataType::Float16 => Self::Float16,
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal128(_, scale)
            | DataType::Decimal256(_, scale) => Self::Decimal { bytes, scale },
            DataType::Date32 => Self::Date32,
            DataType::Date64 => Self::Date64,
            DataType::Timestamp(unit, ref zone) => {
                // The zone only says how an instant is shown, so UTC serves for one that is not known.
                let zone = zone.as_ref().and_then(|name| Tz::from_str(name).or_else(|_| Tz::from_str("UTC")).ok());
                Self::Timestamp { unit: nanoseconds(unit), zone }
            }
            DataType::Time32(unit) | DataType::Time64(unit) => Self::Time { bytes, unit: nanoseconds(unit) },
            _ => return None,
        })
    }

    /// DuckDB writes an infinite date or timestamp as the outermost number. pandas ends its nanoseconds there.
    #[inline(always)]
    pub fn decode(self, cell: &[u8]) -> Result<Value<'_>, Problem> {
        let endless = |number: i128| number.signum() as i64 * ENDLESS_DAYS;
        Ok(match self {
            Self::Bool => Value::Bool(cell == [1]),
            Self::Int { .. } => Value::Int(signed(cell) as i64),
            Self::Unsigned { bytes } => {
                let number = signed(cell) & ((1 << (8 * bytes)) - 1);
                number.try_into().map_or(Value::Decimal(Decimal::new(number, 0)), Value::Int)
            }
            Self::Float16 => Value::Float32(Half::from_bits(signed(cell) as u16).to_f32()),
            Self::Float32 => Value::Float32(f32::from_bits(signed(cell) as u32)),
            Self::Float64 => Value::Float(f64::from_bits(signed(cell) as u64)),
            Self::Decimal { bytes: ..=16, scale } => Value::Decimal(Decimal::new(signed(cell), scale.into())),
            Self::Decimal { scale, .. } => {
                Value::Decimal(BigDecimal::new(BigInt::from_signed_bytes_le(cell), scale.into()).into())
            }
            Self::Date32 => match signed(cell) {
                days if days.abs() == i32::MAX.into() => Value::Date(endless(days)),
                days => Value::Date(days as i64),
            },
            Self::Date64 => Value::Date((signed(cell) as i64).div_euclid((DAY / 1_000_000) as i64)),
            Self::Timestamp { unit, zone } => Value::Timestamp(match (signed(cell), zone) {
                (count, _) if unit > 1 && count.abs() == i64::MAX.into() => Moment::midnight(endless(count)),
                (count, Some(_)) => Moment::utc(count * i128::from(unit)),
                (count, None) => Moment::local(count * i128::from(unit)),
            }),
            Self::Time { unit, .. } => match signed(cell) * i128::from(unit) {
                time @ 0..=DAY => Value::Time(time as i64),
                _ => return Err(Problem::Unreadable(Kind::Time)),
            },
            Self::Uuid => Value::Uuid(uuid::Uuid::from_slice(cell).map_err(|_| Problem::Unreadable(Kind::Uuid))?),
            Self::Binary => Value::Binary(cell.into()),
        })
    }

    /// `value` has been converted to this type, so only half precision can still fail to hold it.
    #[inline]
    pub fn encode(self, value: &Value, out: &mut Vec<u8>) -> Result<(), Problem> {
        let (number, bytes): (i128, usize) = match (self, value) {
            (Self::Bool, &Value::Bool(truth)) => (truth.into(), 1),
            (Self::Int { bytes } | Self::Unsigned { bytes }, &Value::Int(number)) => (number.into(), bytes),
            (Self::Unsigned { bytes }, Value::Decimal(number)) => (number.to_i128().ok_or(Problem::OutOfRange)?, bytes),
            (Self::Float16, &Value::Float32(number)) => match Half::from_f32(number) {
                half if half.to_f32() == number || number.is_nan() => (half.to_bits().into(), 2),
                _ => return Err(Problem::Rounded),
            },
            (Self::Float32, Value::Float32(number)) => (number.to_bits().into(), 4),
            (Self::Float64, Value::Float(number)) => (number.to_bits().into(), 8),
            (Self::Decimal { bytes: bytes @ ..=16, scale: 0.. }, &Value::Decimal(Decimal::Small { units, .. })) => {
                (units, bytes)
            }
            (Self::Decimal { bytes, scale }, Value::Decimal(number)) => {
                let units = number.units(scale.into());
                let end = out.len() + bytes;
                out.extend(units.to_signed_bytes_le());
                out.resize(end, if units.sign() == Sign::Minus { u8::MAX } else { 0 });
                return Ok(());
            }
            (Self::Date32, &Value::Date(days)) => (days.into(), 4),
            (Self::Date64, &Value::Date(days)) => (i128::from(days) * DAY / 1_000_000, 8),
            (Self::Timestamp { unit, .. }, Value::Timestamp(moment)) => (moment.nanoseconds / i128::from(unit), 8),
            (Self::Time { bytes, unit }, Value::Time(time)) => ((time / unit).into(), bytes),
            (Self::Uuid, Value::Uuid(uuid)) => (i128::from_le_bytes(*uuid.as_bytes()), 16),
            (Self::Binary, Value::Binary(bytes)) => {
                out.extend_from_slice(bytes);
                return Ok(());
            }
            (_, other) => return Err(Problem::OtherKind(other.kind())),
        };
        // Copying a fixed length and dropping the excess spares a call.
        let end = out.len() + bytes;
        out.extend_from_slice(&number.to_le_bytes());
        out.truncate(end);
        Ok(())
    }
}
