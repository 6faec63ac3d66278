//! Integers and decimals share one exact encoding, and floats have a cheaper one of their own.
//!
//! A number below 2^62 in size is its floor, doubled, plus one if the digits of a fraction follow. Near-dense
//! integers therefore differ only in their last bytes. A larger number is its exponent and its digits.

use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::{MOST_KEY_BYTES, PRESENT};

const MINUS_INFINITY: u8 = PRESENT - 2;
const LARGE_NEGATIVE: u8 = PRESENT - 1;
const LARGE: u8 = PRESENT + 1;
const INFINITY: u8 = PRESENT + 2;
const NOT_A_NUMBER: u8 = PRESENT + 3;
const SIGN: u64 = 1 << 63;
const USUAL: std::ops::Range<i64> = -(1 << 62)..1 << 62;

#[inline]
fn put_floor(out: &mut Vec<u8>, floor: i64, has_fraction: bool) {
    let [a, b, c, d, e, f, g, h] = ((floor << 1 | i64::from(has_fraction)) as u64 ^ SIGN).to_be_bytes();
    out.extend_from_slice(&[PRESENT, a, b, c, d, e, f, g, h]);
}

#[inline]
pub fn put_int(out: &mut Vec<u8>, value: i64) {
    if USUAL.contains(&value) { put_floor(out, value, false) } else { put_decimal(out, &value.into()) }
}

fn put_decimal(out: &mut Vec<u8>, value: &BigDecimal) {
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

/// Reads a decimal whose digits, written out, would fit in a key.
pub fn parse_decimal(text: &str) -> Option<BigDecimal> {
    let is_plain =
        text.len() <= MOST_KEY_BYTES && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    // The library would take a sign after the point.
    let value: BigDecimal = text.parse().ok().filter(|_| is_plain && text.parse::<f64>().is_ok())?;
    (value.fractional_digit_count().unsigned_abs() <= MOST_KEY_BYTES as u64).then_some(value)
}

/// The commonest spelling: digits alone, too few to overflow.
#[inline]
pub fn plain_int(text: &[u8]) -> Option<i64> {
    let digit = |value: i64, byte: &u8| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0'));
    (1..=18).contains(&text.len()).then(|| text.iter().try_fold(0, digit))?
}

#[inline]
pub fn put_int_text(out: &mut Vec<u8>, text: &str) -> Option<()> {
    match text.parse() {
        Ok(value) => put_int(out, value),
        // Spreadsheets and data frames write 7 as 7.0.
        Err(_) => {
            put_decimal(out, &parse_decimal(text).filter(|value| value.is_integer() && !text.contains(['e', 'E']))?)
        }
    }
    Some(())
}

pub fn put_decimal_text(out: &mut Vec<u8>, text: &str) -> Option<()> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    match whole.parse::<i64>() {
        Ok(whole) if fraction.is_empty() => put_int(out, whole),
        Ok(whole)
            if USUAL.contains(&whole)
                && !text.starts_with('-')
                && fraction.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            put_floor(out, whole, true);
            out.extend(fraction.bytes().chain([0]));
        }
        _ if text.bytes().any(|byte| byte.is_ascii_digit()) => put_decimal(out, &parse_decimal(text)?),
        _ => put_float_as_decimal(out, text.parse().ok()?),
    }
    Some(())
}

/// The float's exact value, so that 0.1 as a float is not the decimal 0.1.
pub fn put_float_as_decimal(out: &mut Vec<u8>, value: f64) {
    match BigDecimal::try_from(value) {
        Ok(exact) => put_decimal(out, &exact),
        Err(_) if value.is_nan() => out.push(NOT_A_NUMBER),
        Err(_) => out.push(if value > 0.0 { INFINITY } else { MINUS_INFINITY }),
    }
}

/// Zeros are equal, and so are NaNs, which sort last.
#[inline]
pub fn put_float(out: &mut Vec<u8>, value: f64) {
    let bits = if value.is_nan() { SIGN - 1 } else { (value + 0.0).to_bits() };
    out.push(PRESENT);
    out.extend_from_slice(&if bits & SIGN == 0 { bits | SIGN } else { !bits }.to_be_bytes());
}

fn word(encoded: &[u8]) -> u64 {
    encoded[1..].first_chunk().map_or(0, |word| u64::from_be_bytes(*word))
}

pub fn float(encoded: &[u8]) -> f64 {
    f64::from_bits(if word(encoded) & SIGN == 0 { !word(encoded) } else { word(encoded) ^ SIGN })
}

/// The floor of a number of the usual size.
pub fn floor(encoded: &[u8]) -> i64 {
    (word(encoded) ^ SIGN) as i64 >> 1
}

/// An encoded integer or decimal, written out.
pub fn decimal_text(encoded: &[u8]) -> String {
    let plain =
        |text: String, add: i64| text.parse::<BigDecimal>().map_or(text, |value| (value + add).to_plain_string());
    match encoded[0] {
        MINUS_INFINITY => "-Infinity".into(),
        INFINITY => "Infinity".into(),
        NOT_A_NUMBER => "NaN".into(),
        PRESENT if encoded.len() == 9 => floor(encoded).to_string(),
        PRESENT => plain(format!("0.{}", String::from_utf8_lossy(&encoded[9..encoded.len() - 1])), floor(encoded)),
        tag => {
            let (sign, mask) = if tag == LARGE { ("", 0) } else { ("-", u8::MAX) };
            let bytes: Vec<_> = encoded[1..encoded.len() - 1].iter().map(|byte| byte ^ mask).collect();
            let exponent = bytes.first_chunk().map_or(0, |exponent| u32::from_be_bytes(*exponent));
            plain(format!("{sign}0.{}e{exponent}", String::from_utf8_lossy(&bytes[4..])), 0)
        }
    }
}
