//! Integers and decimals share one exact encoding, and floats have a cheaper one of their own.
//!
//! A number below 2^62 in size is its floor, doubled, plus one if the digits of a fraction follow. Near-dense
//! integers therefore differ only in their last bytes. A larger number is its exponent and its digits.

use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::PRESENT;
use crate::value::{Decimal, Value};

const MINUS_INFINITY: u8 = PRESENT - 2;
const LARGE_NEGATIVE: u8 = PRESENT - 1;
const LARGE: u8 = PRESENT + 1;
const INFINITY: u8 = PRESENT + 2;
const NOT_A_NUMBER: u8 = PRESENT + 3;
/// In the encoding of floats, starts a number that is equal to none of them.
const BETWEEN_FLOATS: u8 = PRESENT + 4;
const SIGN: u64 = 1 << 63;
const USUAL: std::ops::Range<i64> = -(1 << 62)..1 << 62;

#[inline]
fn put_word(out: &mut Vec<u8>, word: u64) {
    let mut bytes = [PRESENT; 9];
    bytes[1..].copy_from_slice(&word.to_be_bytes());
    out.extend_from_slice(&bytes);
}

#[inline]
fn put_floor(out: &mut Vec<u8>, floor: i64, has_fraction: bool) {
    put_word(out, (floor << 1 | i64::from(has_fraction)) as u64 ^ SIGN);
}

#[inline]
pub fn put_int(out: &mut Vec<u8>, value: i64) {
    if USUAL.contains(&value) { put_floor(out, value, false) } else { put_big(out, &value.into()) }
}

pub fn put_decimal(out: &mut Vec<u8>, value: &Decimal) {
    let &Decimal::Small { units, scale: scale @ ..=18 } = value else { return put_big(out, &value.to_big()) };
    let Some(units) = i64::try_from(units).ok().filter(|units| USUAL.contains(units)) else {
        return put_big(out, &value.to_big());
    };
    let one = 10i64.pow(scale);
    let fraction = units.rem_euclid(one);
    put_floor(out, units.div_euclid(one), fraction != 0);
    if fraction != 0 {
        // The added one keeps the fraction's leading zeros.
        out.extend_from_slice(itoa::Buffer::new().format(one + fraction)[1..].trim_end_matches('0').as_bytes());
        out.push(0);
    }
}

fn put_big(out: &mut Vec<u8>, value: &BigDecimal) {
    let floor = value.with_scale_round(0, RoundingMode::Floor);
    if let Some(usual) = floor.to_i64().filter(|floor| USUAL.contains(floor)) {
        let fraction = (value - floor).normalized();
        put_floor(out, usual, !fraction.is_zero());
        if !fraction.is_zero() {
            out.extend(fraction.to_plain_string().bytes().skip("0.".len()).chain([0]));
        }
        return;
    }
    let (digits, scale) = value.abs().normalized().into_bigint_and_exponent();
    let digits = digits.to_string();
    let exponent = (digits.len() as i64 - scale) as u32;
    let mask = if value.is_negative() { u8::MAX } else { 0 };
    out.push(if value.is_negative() { LARGE_NEGATIVE } else { LARGE });
    out.extend(exponent.to_be_bytes().into_iter().chain(digits.bytes()).chain([0]).map(|byte| byte ^ mask));
}

/// The commonest spelling: digits alone, too few to overflow.
#[inline]
pub fn plain_int(text: &[u8]) -> Option<i64> {
    let digit = |value: i64, byte: &u8| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0'));
    if (1..=18).contains(&text.len()) { text.iter().try_fold(0, digit) } else { None }
}

/// The float's exact value, so that 0.1 as a float is not the decimal 0.1.
pub fn put_float_as_decimal(out: &mut Vec<u8>, value: f64) {
    if value.fract() == 0.0 && USUAL.contains(&(value as i64)) {
        return put_floor(out, value as i64, false);
    }
    match BigDecimal::try_from(value) {
        Ok(exact) => put_big(out, &exact),
        Err(_) if value.is_nan() => out.push(NOT_A_NUMBER),
        Err(_) => out.push(if value > 0.0 { INFINITY } else { MINUS_INFINITY }),
    }
}

/// Zeros are equal, and so are NaNs, which sort last.
#[inline]
pub fn put_float(out: &mut Vec<u8>, value: f64) {
    let bits = if value.is_nan() { SIGN - 1 } else { (value + 0.0).to_bits() };
    put_word(out, if bits & SIGN == 0 { bits | SIGN } else { !bits });
}

/// A number among floats that must match none of them.
pub fn put_between_floats(out: &mut Vec<u8>, value: &Decimal) {
    out.push(BETWEEN_FLOATS);
    put_decimal(out, value);
}

fn word(body: &[u8]) -> u64 {
    body.first_chunk().map_or(0, |word| u64::from_be_bytes(*word))
}

/// `body` is what follows the first byte, here and below.
pub(super) fn float(body: &[u8]) -> f64 {
    f64::from_bits(if word(body) & SIGN == 0 { !word(body) } else { word(body) ^ SIGN })
}

/// The floor of a number of the usual size.
pub(super) fn floor(body: &[u8]) -> i64 {
    (word(body) ^ SIGN) as i64 >> 1
}

pub(super) fn decimal(encoded: &[u8]) -> Option<Value<'static>> {
    let (&tag, body) = encoded.split_first()?;
    let number: BigDecimal = match tag {
        MINUS_INFINITY => return Some(Value::Float(f64::NEG_INFINITY)),
        INFINITY => return Some(Value::Float(f64::INFINITY)),
        NOT_A_NUMBER => return Some(Value::Float(f64::NAN)),
        PRESENT if body.len() == 8 => return Some(Value::Int(floor(body))),
        PRESENT => {
            let digits = String::from_utf8_lossy(body.get(8..body.len() - 1)?);
            format!("0.{digits}").parse::<BigDecimal>().ok()? + floor(body)
        }
        _ => {
            let (sign, mask) = if tag == LARGE { ("", 0) } else { ("-", u8::MAX) };
            let bytes: Vec<_> = body.split_last()?.1.iter().map(|byte| byte ^ mask).collect();
            let (exponent, digits) = bytes.split_first_chunk()?;
            format!("{sign}0.{}e{}", String::from_utf8_lossy(digits), u32::from_be_bytes(*exponent)).parse().ok()?
        }
    };
    Some(Value::Decimal(number.into()))
}
