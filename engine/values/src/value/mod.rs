//! One value of any kind.

mod decimal;
mod exact;
pub mod float;
pub mod iso;
mod order;
mod spelling;
pub mod time;

use std::borrow::Cow;
use std::io::Write;
use std::net::IpAddr;

pub use decimal::Decimal;
pub use exact::Problem;
pub use order::Operator;
pub use spelling::{Spelling, parse_bool, plain_number};
pub use time::Moment;

use crate::types::{Kind, NumberMarks};

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// Also an integer that is too large for [`Self::Int`].
    Decimal(Decimal),
    /// Also a decimal that is not finite.
    Float(f64),
    Float32(f32),
    /// With how a number in it would be written.
    Text(Cow<'a, str>, NumberMarks),
    Binary(Cow<'a, [u8]>),
    /// Days since 1970.
    Date(i64),
    Timestamp(Moment),
    /// Nanoseconds since midnight.
    Time(i64),
    Uuid(uuid::Uuid),
    Ip(IpAddr),
}

impl<'a> Value<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into(), NumberMarks::default())
    }

    /// Null counts as text, which is read as whatever it meets.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null | Self::Text(..) => Kind::Text,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) => Kind::Int,
            Self::Decimal(_) => Kind::Decimal,
            Self::Float(_) => Kind::Float,
            Self::Float32(_) => Kind::Float32,
            Self::Binary(_) => Kind::Binary,
            Self::Date(_) => Kind::Date,
            Self::Timestamp(_) => Kind::Timestamp,
            Self::Time(_) => Kind::Time,
            Self::Uuid(_) => Kind::Uuid,
            Self::Ip(_) => Kind::Ip,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_nan(&self) -> bool {
        match self {
            Self::Float(value) => value.is_nan(),
            Self::Float32(value) => value.is_nan(),
            _ => false,
        }
    }

    /// The plainest text that reads back as this value. A null has none.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut format = |text: std::fmt::Arguments| out.write_fmt(text).expect("a vector takes any text");
        match self {
            Self::Null => {}
            Self::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
            Self::Int(value) => out.extend_from_slice(itoa::Buffer::new().format(*value).as_bytes()),
            Self::Decimal(value) => value.write(out),
            Self::Float(value) => format(format_args!("{value:?}")),
            Self::Float32(value) => format(format_args!("{value:?}")),
            Self::Text(text, _) => out.extend_from_slice(text.as_bytes()),
            Self::Binary(bytes) => out.extend_from_slice(hex::encode(bytes).as_bytes()),
            Self::Date(days) => time::write_date(*days, out),
            Self::Timestamp(moment) => moment.write(out),
            Self::Time(time) => time::write_time(*time, out),
            Self::Uuid(uuid) => out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes()),
            Self::Ip(address) => format(format_args!("{address}")),
        }
    }

    pub fn into_text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Null => None,
            Self::Text(text, _) => Some(text),
            other => {
                let mut text = Vec::new();
                other.write(&mut text);
                Some(String::from_utf8(text).expect("values are written in ASCII").into())
            }
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Text(text, marks) => Value::Text(text.into_owned().into(), marks),
            Self::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Float(value) => Value::Float(value),
            Self::Float32(value) => Value::Float32(value),
            Self::Date(value) => Value::Date(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::Time(value) => Value::Time(value),
            Self::Uuid(value) => Value::Uuid(value),
            Self::Ip(value) => Value::Ip(value),
        }
    }
}
