//! What a column of a file, a cache or a database can hold.

use std::ops::RangeInclusive;

use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::{DAY, Declared, Field, Kind};

/// A decimal's digits in all, and after the point. A negative scale rounds to tens, hundreds and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digits {
    pub precision: u16,
    pub scale: i16,
}

/// A kind with a destination's limits. A limit that does not concern the kind is not looked at.
#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// What its owner calls it, for messages.
    pub name: String,
    pub digits: Option<Digits>,
    /// Of a second.
    pub fraction_digits: u8,
    /// Of an integer, of a date in days, or of a timestamp or time in nanoseconds.
    pub range: RangeInclusive<i128>,
    /// Whether a timestamp is an instant or a clock's reading. `None` holds both, as text does.
    pub is_zoned: Option<bool>,
    /// The most characters of a text, or the exact bytes of a binary value.
    pub length: Option<usize>,
    /// Whether spaces at the end of a text count for nothing, as in SQL's CHAR.
    pub is_padded: bool,
    /// Whether it holds NaN and the infinities, or the zero character in text.
    pub has_special_values: bool,
}

impl Type {
    /// One that holds every value of its kind.
    pub fn unlimited(kind: Kind) -> Self {
        Self {
            kind,
            name: kind.name().into(),
            digits: None,
            fraction_digits: 9,
            range: i128::MIN..=i128::MAX,
            is_zoned: None,
            length: None,
            is_padded: false,
            has_special_values: true,
        }
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn decimal(digits: Digits) -> Self {
        let name = format!("decimal({},{})", digits.precision, digits.scale);
        Self { digits: Some(digits), has_special_values: false, ..Self::unlimited(Kind::Decimal) }.named(name)
    }

    /// The limits that a declaration itself sets, if any.
    pub fn declared(declared: &Declared) -> Option<Self> {
        if let Some(digits) = declared.digits {
            return Some(Self::decimal(digits));
        }
        let fraction_digits = declared.fraction_digits?;
        let name = format!("{}({fraction_digits})", declared.kind.name());
        Some(Self { fraction_digits, ..Self::unlimited(declared.kind) }.named(name))
    }

    /// What a field's Arrow type holds.
    pub fn of(field: &Field) -> Self {
        let data_type = field.value_type();
        let unlimited = Self::unlimited(field.own_kind());
        let finite = Self { has_special_values: false, ..unlimited.clone() };
        let bits = 8 * data_type.primitive_width().unwrap_or(0) as u32;
        let own = match *data_type {
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => {
                return Self::decimal(Digits { precision: precision.into(), scale: scale.into() });
            }
            _ if data_type.is_signed_integer() => Self { range: -(1 << (bits - 1))..=(1 << (bits - 1)) - 1, ..finite },
            _ if data_type.is_unsigned_integer() => Self { range: 0..=(1 << bits) - 1, ..finite },
            DataType::Float64 => Self::unlimited(Kind::Float),
            // The outermost values stand for the infinities in files that DuckDB writes.
            DataType::Date32 | DataType::Date64 => {
                Self { range: (1 - i32::MAX).into()..=(i32::MAX - 1).into(), ..finite }
            }
            DataType::Timestamp(unit, ref zone) => {
                let fraction_digits = fraction_digits(unit);
                let most = match unit {
                    TimeUnit::Nanosecond => i128::from(i64::MAX),
                    _ => i128::from(i64::MAX - 1) * 10i128.pow(9 - u32::from(fraction_digits)),
                };
                Self { fraction_digits, range: -most..=most, is_zoned: Some(zone.is_some()), ..finite }
            }
            DataType::Time32(unit) | DataType::Time64(unit) => {
                Self { fraction_digits: fraction_digits(unit), range: 0..=DAY - 1, ..finite }
            }
            DataType::FixedSizeBinary(bytes) if field.own_kind() == Kind::Binary => {
                Self { length: Some(bytes as usize), ..unlimited }
            }
            DataType::Float16 | DataType::Float32 => unlimited,
            _ => return unlimited,
        };
        own.named(data_type.to_string())
    }
}

pub(crate) fn fraction_digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}
