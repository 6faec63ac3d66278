//! One encoding of values as bytes that sort as the values do.
//!
//! No encoded value is a prefix of another of its kind, so a key is its columns' values in a row.

mod block;
mod distance;
pub mod number;
mod operand;
pub mod text;

use std::net::IpAddr;

pub use block::BlockEnd;
pub use distance::Distance;
pub use operand::{Encoded, Inexact, Matching, Operand, Zones, timezone};

use crate::types::{Kind, SECOND};
use crate::value::{Moment, Value};

pub const MOST_KEY_BYTES: usize = 8 << 10;

/// A null that sorts before every value, and one that sorts after.
pub const NULL_FIRST: u8 = 0x00;
pub const NULL_LAST: u8 = 0xff;
/// Starts any value but a number of unusual size.
const PRESENT: u8 = 0x80;

/// Appends a value that is not null. `encoding` is its kind's own, or one that [`Kind::common`] gave for it.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, value: &Value, encoding: Kind) {
    match *value {
        Value::Null => {}
        Value::Bool(truth) => number::put_int(out, truth.into()),
        Value::Int(number) | Value::Time(number) => number::put_int(out, number),
        Value::Decimal(ref number) => number::put_decimal(out, number),
        Value::Float32(number) if encoding == Kind::Float => number::put_float(out, number.into()),
        Value::Float32(number) => number::put_float_as_decimal(out, number.into()),
        Value::Float(number) if encoding == Kind::Float => number::put_float(out, number),
        Value::Float(number) => number::put_float_as_decimal(out, number),
        Value::Text(ref own, _) => text::put(out, own.as_bytes()),
        Value::Binary(ref bytes) => text::put(out, bytes),
        Value::Date(days) if encoding == Kind::Date => number::put_int(out, days),
        Value::Date(days) => put_nanoseconds(out, Moment::midnight(days).nanoseconds),
        Value::Timestamp(moment) => put_nanoseconds(out, moment.nanoseconds),
        Value::Uuid(uuid) => put_fixed(out, &[], uuid.as_bytes()),
        Value::Ip(IpAddr::V4(address)) => put_fixed(out, &[4], &address.octets()),
        Value::Ip(IpAddr::V6(address)) => put_fixed(out, &[6], &address.octets()),
    }
}

fn put_fixed(out: &mut Vec<u8>, family: &[u8], bytes: &[u8]) {
    out.push(PRESENT);
    out.extend_from_slice(family);
    out.extend_from_slice(bytes);
}

#[inline]
fn put_nanoseconds(out: &mut Vec<u8>, nanoseconds: i128) {
    let (seconds, rest) = match i64::try_from(nanoseconds) {
        Ok(near) => (near.div_euclid(SECOND as i64), near.rem_euclid(SECOND as i64) as u32),
        Err(_) => {
            let seconds = nanoseconds.div_euclid(SECOND).clamp(i64::MIN.into(), i64::MAX.into());
            (seconds as i64, nanoseconds.rem_euclid(SECOND) as u32)
        }
    };
    number::put_int(out, seconds);
    out.extend_from_slice(&rest.to_be_bytes());
}

/// The value that one encoded value stands for, which for a timestamp has no offset. `None` if it stands for none.
pub fn decode(encoding: Kind, mut encoded: &[u8]) -> Option<Value<'static>> {
    let body = encoded.strip_prefix(&[PRESENT]);
    Some(match encoding {
        Kind::Text => Value::text(String::from_utf8(text::take(&mut encoded)?).ok()?),
        Kind::Binary => Value::Binary(text::take(&mut encoded)?.into()),
        Kind::Int | Kind::Decimal => number::decimal(encoded)?,
        Kind::Float | Kind::Float32 => Value::Float(number::float(body?)),
        Kind::Bool => Value::Bool(number::floor(body?) != 0),
        Kind::Date => Value::Date(number::floor(body?)),
        Kind::Time => Value::Time(number::floor(body?)),
        Kind::Timestamp => {
            let rest = u32::from_be_bytes(*encoded.last_chunk()?);
            Value::Timestamp(Moment::local(i128::from(number::floor(body?)) * SECOND + i128::from(rest)))
        }
        Kind::Uuid => Value::Uuid(uuid::Uuid::from_slice(body?).ok()?),
        Kind::Ip => Value::Ip(match body? {
            [4, octets @ ..] => <[u8; 4]>::try_from(octets).ok()?.into(),
            [_, octets @ ..] => <[u8; 16]>::try_from(octets).ok()?.into(),
            [] => return None,
        }),
    })
}

/// Turns `key[start..]` into the least key above all that start with it. That is nothing if there is none.
pub fn make_successor(key: &mut Vec<u8>, start: usize) {
    while key.len() > start && key.pop_if(|byte| *byte == u8::MAX).is_some() {}
    if let Some(last) = key[start..].last_mut() {
        *last += 1;
    }
}

#[cfg(test)]
mod tests {
    use bigdecimal::BigDecimal;
    use proptest::prelude::*;

    use super::*;
    use crate::value::Decimal;

    fn encoded(value: &Value, encoding: Kind) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, value, encoding);
        out
    }

    fn decimal() -> impl Strategy<Value = String> {
        prop_oneof![
            "-?[0-9]{1,3}",
            "-?[01]\\.[019]{1,3}",
            "-?461168601842738790[345](\\.[05])?",
            "-?[0-9]{1,25}\\.[0-9]{1,25}",
            "-?[19](\\.5)?e-?[0-9]{1,2}"
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn decimals_sort_by_value_and_decode(a in decimal(), b in decimal()) {
            let [own, other] = [&a, &b].map(|text| Value::Decimal(Decimal::parse(text).unwrap()));
            let (x, y) = (encoded(&own, Kind::Decimal), encoded(&other, Kind::Decimal));
            let (a, b): (BigDecimal, BigDecimal) = (a.parse().unwrap(), b.parse().unwrap());
            prop_assert_eq!(x.cmp(&y), a.cmp(&b));
            prop_assert_eq!(own.order(&other, None), Ok(a.cmp(&b)));
            prop_assert!(x == y || !x.starts_with(&y));
            prop_assert_eq!(decode(Kind::Decimal, &x).unwrap().into_text().unwrap().parse::<BigDecimal>().unwrap(), a);
        }

        #[test]
        fn small_and_large_decimals_calculate_alike(a in decimal(), b in decimal()) {
            let [x, y] = [&a, &b].map(|text| Decimal::parse(text).unwrap());
            let (a, b): (BigDecimal, BigDecimal) = (a.parse().unwrap(), b.parse().unwrap());
            prop_assert_eq!(x.plus(&y).to_big(), &a + &b);
            prop_assert_eq!(x.minus(&y).to_big(), &a - &b);
            prop_assert_eq!(x.times(&y).to_big(), &a * &b);
            if !y.is_zero() {
                prop_assert_eq!(x.remainder(&y).to_big(), &a % &b);
            }
        }

        #[test]
        fn floats_sort_by_value_as_floats_and_as_decimals(a: f64, b: f64) {
            for encoding in [Kind::Float, Kind::Decimal] {
                let [x, y] = [a, b].map(|number| encoded(&Value::Float(number), encoding));
                prop_assert_eq!(Some(x.cmp(&y)), a.partial_cmp(&b));
            }
        }

        #[test]
        fn pairs_of_text_sort_as_pairs(a in "a{0,12}[\0\u{1}\u{2}aé]{0,3}a{0,9}", b in "[\0\u{1}a]{0,3}", c in "[\0\u{1}\u{2}aé]{0,3}", d in "[\0\u{1}a]{0,3}") {
            let pair = |parts: [&String; 2]| parts.map(|part| encoded(&Value::text(part), Kind::Text)).concat();
            prop_assert_eq!(pair([&a, &b]).cmp(&pair([&c, &d])), (&a, &b).cmp(&(&c, &d)));
            prop_assert_eq!(text::take(&mut &pair([&a, &b])[..]), Some(a.into_bytes()));
        }

        #[test]
        fn timestamps_sort_by_value(a: i64, b: i64, scale in 1..1_000_000_000i128) {
            let moment = |count: i64| Value::Timestamp(Moment::local(i128::from(count) * scale));
            prop_assert_eq!(encoded(&moment(a), Kind::Timestamp).cmp(&encoded(&moment(b), Kind::Timestamp)), a.cmp(&b));
        }

        #[test]
        fn addresses_sort_as_numbers_and_decode(a: IpAddr, b: IpAddr) {
            let [x, y] = [a, b].map(|address| encoded(&Value::Ip(address), Kind::Ip));
            prop_assert_eq!(x.cmp(&y), a.cmp(&b));
            prop_assert_eq!(decode(Kind::Ip, &x), Some(Value::Ip(a)));
        }
    }
}
