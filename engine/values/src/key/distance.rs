//! How far apart two encoded values are.

use std::time::Duration;

use super::{PRESENT, decode, number, put};
use crate::types::{DAY, Kind, SECOND};
use crate::value::{Decimal, Moment, Value};

/// A distance between values of one encoding, or a value's place among them.
#[derive(Clone, Debug)]
pub enum Distance {
    /// Nanoseconds for dates and times, and otherwise a whole number.
    Whole(i128),
    Exact(Decimal),
    Float(f64),
}

/// The commonest values as numbers, without the cost of decoding them.
#[inline]
fn whole(encoding: Kind, encoded: &[u8]) -> Option<i128> {
    let (word, rest) = encoded.strip_prefix(&[PRESENT])?.split_first_chunk::<8>()?;
    let floor = i128::from(number::floor(word));
    match (encoding, rest) {
        (Kind::Float | Kind::Float32, _) => None,
        (Kind::Timestamp, _) => Some(floor * SECOND + i128::from(u32::from_be_bytes(rest.try_into().ok()?))),
        (_, []) => Some(floor),
        _ => None,
    }
}

impl Distance {
    /// Whether values of this encoding have distances.
    pub fn exists_for(encoding: Kind) -> bool {
        encoding.is_number() || encoding.is_dated() || encoding == Kind::Time
    }

    pub fn of_time(duration: Duration) -> Self {
        Self::Whole(duration.as_nanos() as i128)
    }

    /// `None` unless the text is a number that is not negative.
    pub fn of_number(text: &str) -> Option<Self> {
        let exact = Decimal::parse(text).filter(|number| *number >= 0.into())?;
        Some(text.parse::<i64>().map_or(Self::Exact(exact), |whole| Self::Whole(whole.into())))
    }

    fn from_zero(encoding: Kind, encoded: &[u8]) -> Option<Self> {
        Some(match decode(encoding, encoded)? {
            Value::Int(number) | Value::Time(number) => Self::Whole(number.into()),
            Value::Decimal(number) => Self::Exact(number),
            Value::Float(number) => Self::Float(number),
            other => Self::Whole(other.as_moment()?.nanoseconds),
        })
    }

    fn exact(&self) -> Option<Decimal> {
        match self {
            Self::Whole(number) => Some(Decimal::new(*number, 0)),
            Self::Exact(number) => Some(number.clone()),
            Self::Float(_) => None,
        }
    }

    fn float(&self) -> f64 {
        match self {
            Self::Whole(number) => *number as f64,
            Self::Exact(number) => number.to_string().parse().unwrap_or(f64::NAN),
            Self::Float(number) => *number,
        }
    }

    fn moved(&self, by: &Self, is_upwards: bool) -> Self {
        if let (Self::Whole(from), Self::Whole(by)) = (self, by) {
            return Self::Whole(if is_upwards { from + by } else { from - by });
        }
        match self.exact().zip(by.exact()) {
            Some((from, by)) => Self::Exact(if is_upwards { from.plus(&by) } else { from.minus(&by) }),
            None => Self::Float(if is_upwards { self.float() + by.float() } else { self.float() - by.float() }),
        }
    }

    /// Whether `above` is closer to `value` than `below` is.
    pub fn is_closer_above(encoding: Kind, below: &[u8], value: &[u8], above: &[u8]) -> bool {
        if let (Some(below), Some(value), Some(above)) =
            (whole(encoding, below), whole(encoding, value), whole(encoding, above))
        {
            return above - value < value - below;
        }
        let [Some(below), Some(value), Some(above)] = [below, value, above].map(|own| Self::from_zero(encoding, own))
        else {
            return false;
        };
        match (above.moved(&value, false), value.moved(&below, false)) {
            (Self::Whole(up), Self::Whole(down)) => up < down,
            (up, down) => {
                up.exact().zip(down.exact()).map_or_else(|| up.float() < down.float(), |(up, down)| up < down)
            }
        }
    }

    /// Appends the furthest value on one side of `encoded` that is within this distance of it.
    pub fn put_limit(&self, out: &mut Vec<u8>, encoding: Kind, encoded: &[u8], is_upwards: bool) {
        let limit = match Self::from_zero(encoding, encoded).map(|from| from.moved(self, is_upwards)) {
            Some(Self::Whole(limit)) => match encoding {
                Kind::Timestamp => Value::Timestamp(Moment::local(limit)),
                Kind::Date => Value::Date((limit + if is_upwards { 0 } else { DAY - 1 }).div_euclid(DAY) as i64),
                Kind::Time => Value::Time(limit.clamp(0, DAY) as i64),
                _ => limit.try_into().map_or_else(|_| Value::Decimal(Decimal::new(limit, 0)), Value::Int),
            },
            Some(Self::Exact(limit)) => Value::Decimal(limit),
            Some(Self::Float(limit)) => Value::Float(limit),
            // An infinity among decimals is near only to itself.
            None => return out.extend_from_slice(encoded),
        };
        put(out, &limit, encoding);
    }
}
