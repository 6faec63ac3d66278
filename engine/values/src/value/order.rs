//! How two values compare. Keys sort in this same order.

use std::cmp::Ordering;

use arrow_array::timezone::Tz;
use bigdecimal::BigDecimal;

use super::{Decimal, Moment, Problem, Value};

/// How the value on the left must compare with the one on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// The right side is the closest to the left. Only a lookup's condition has it.
    Near,
    /// The right side is the least CIDR block that holds the left. Only a lookup's condition has it.
    Within,
}

impl Operator {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        match symbol {
            "=" | "==" => Some(Self::Equal),
            "!=" | "<>" => Some(Self::NotEqual),
            "<" => Some(Self::Less),
            "<=" => Some(Self::LessOrEqual),
            ">" => Some(Self::Greater),
            ">=" => Some(Self::GreaterOrEqual),
            _ => None,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::Near => "near",
            Self::Within => "within",
        }
    }

    pub fn accepts(self, left_to_right: Ordering) -> bool {
        match self {
            Self::Equal => left_to_right.is_eq(),
            Self::NotEqual => left_to_right.is_ne(),
            Self::Less => left_to_right.is_lt(),
            Self::LessOrEqual => left_to_right.is_le(),
            Self::Greater => left_to_right.is_gt(),
            Self::GreaterOrEqual => left_to_right.is_ge(),
            // These choose among rows, and no one order rules a row out.
            Self::Near | Self::Within => true,
        }
    }

    pub fn is_range(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Whether the right side is an upper bound for the left.
    pub fn is_upper_bound(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual)
    }

    pub fn is_strict(self) -> bool {
        matches!(self, Self::Less | Self::Greater)
    }
}

/// NaN is equal to itself, and above all else.
fn order_of_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

impl Value<'_> {
    /// The number that it is, if it is one that is neither a float nor written out.
    pub fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Int(value) => Some((*value).into()),
            Self::Bool(value) => Some(i64::from(*value).into()),
            Self::Decimal(value) => Some(value.clone()),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(value) => Some(value),
            Self::Float32(value) => Some(value.into()),
            _ => None,
        }
    }

    pub fn as_moment(&self) -> Option<Moment> {
        match *self {
            Self::Date(days) => Some(Moment::midnight(days)),
            Self::Timestamp(moment) => Some(moment),
            _ => None,
        }
    }

    /// Neither is null. Numbers of different kinds compare by their exact values.
    pub fn order(&self, other: &Value, zone: Option<Tz>) -> Result<Ordering, Problem> {
        match (self, other) {
            (Self::Int(a), Value::Int(b)) | (Self::Time(a), Value::Time(b)) => return Ok(a.cmp(b)),
            (Self::Text(a, _), Value::Text(b, _)) => return Ok(a.cmp(b)),
            (Self::Binary(a), Value::Binary(b)) => return Ok(a.cmp(b)),
            (Self::Uuid(a), Value::Uuid(b)) => return Ok(a.cmp(b)),
            (Self::Ip(a), Value::Ip(b)) => return Ok(a.cmp(b)),
            _ => {}
        }
        if let Some((a, b)) = self.as_moment().zip(other.as_moment()) {
            let [a, b] = [a, b].map(|moment| zone.map_or(moment, |zone| moment.placed_in(zone)));
            if a.offset.is_some() != b.offset.is_some() && !a.is_infinite() && !b.is_infinite() {
                return Err(Problem::MixesZones);
            }
            return Ok(a.nanoseconds.cmp(&b.nanoseconds));
        }
        let against_float = |exact: Decimal, float: f64| match BigDecimal::try_from(float) {
            Ok(float) => exact.to_big().cmp(&float),
            Err(_) => order_of_floats(0.0, float),
        };
        match (self.as_decimal(), self.as_float(), other.as_decimal(), other.as_float()) {
            (Some(a), _, Some(b), _) => Ok(a.cmp(&b)),
            (_, Some(a), _, Some(b)) => Ok(order_of_floats(a, b)),
            (Some(a), _, _, Some(b)) => Ok(against_float(a, b)),
            (_, Some(a), Some(b), _) => Ok(against_float(b, a).reverse()),
            _ => Err(Problem::OtherKind(other.kind())),
        }
    }

    /// Whether the two are one value, as 2.5 and 2.50 are, and two nulls.
    pub fn is_same(&self, other: &Value) -> bool {
        if self.is_null() || other.is_null() {
            return self.is_null() && other.is_null();
        }
        self.order(other, None).is_ok_and(Ordering::is_eq)
    }
}
