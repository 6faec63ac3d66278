//! When a number that is written in decimal digits is the same as a float.
//!
//! Hardly any float is exactly its usual spelling. So a number is taken to be the float nearest to it if that float,
//! printed with as many digits, shows the number again. That holds for 0.1 and for 0.10000000000000001, and not for
//! 9007199254740993.

use std::fmt::LowerExp;
use std::str::FromStr;

pub trait Float: Copy + FromStr + LowerExp + Into<f64> {
    /// Any number with at most this many significant digits comes back from a normal float.
    const SAFE_DIGITS: usize;

    fn is_normal(self) -> bool;
}

impl Float for f32 {
    const SAFE_DIGITS: usize = f32::DIGITS as usize;

    fn is_normal(self) -> bool {
        f32::is_normal(self)
    }
}

impl Float for f64 {
    const SAFE_DIGITS: usize = f64::DIGITS as usize;

    fn is_normal(self) -> bool {
        f64::is_normal(self)
    }
}

/// The digits before any exponent, without zeros at either end.
fn significant_digits(number: &str) -> impl Iterator<Item = u8> + Clone {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(|c| !matches!(c, '1'..='9')).bytes().filter(u8::is_ascii_digit)
}

/// `float` is the one nearest to `number`.
pub fn shows<F: Float>(float: F, number: &str) -> bool {
    /// No float has more.
    const MOST_DIGITS: usize = 800;
    if number.len() <= F::SAFE_DIGITS && float.is_normal() {
        return true;
    }
    let digits = significant_digits(number);
    match digits.clone().count() {
        0 => true,
        count if count <= F::SAFE_DIGITS && float.is_normal() => true,
        count if count > MOST_DIGITS => false,
        count => {
            significant_digits(&format!("{float:e}")).eq(digits.clone())
                || significant_digits(&format!("{float:.*e}", count - 1)).eq(digits)
        }
    }
}

/// The nearest float, unless the number is too large for any, or too small for any but zero.
pub fn nearest<F: Float>(number: &str) -> Option<F> {
    let float: F = number.parse().ok()?;
    let wide: f64 = float.into();
    let is_lost = (wide == 0.0 || wide.is_infinite()) && significant_digits(number).next().is_some();
    (!is_lost).then_some(float)
}

#[test]
fn a_number_is_a_float_only_if_it_comes_back() {
    let is_double = |number: &str| shows::<f64>(number.parse().unwrap(), number);
    for number in ["0.1", "0.10000000000000001", "-0.0", "1e23", "9007199254740992", "5e-324", "NaN", "-inf"] {
        assert!(is_double(number), "{number}");
    }
    for number in ["9007199254740993", "12345678901234567.89", "1e999", "1e-999", "4e-324"] {
        assert!(!is_double(number), "{number}");
    }
    assert!(shows(16_777_216f32, "16777216") && !shows(16_777_216f32, "16777217"));
}
