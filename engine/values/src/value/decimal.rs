//! Exact decimal numbers. Those of up to 38 digits need no allocation.

use std::cmp::Ordering;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

/// Keeps the scale that it was written with, so 1.50 is equal to 1.5 and is not written alike.
#[derive(Clone, Debug)]
pub enum Decimal {
    /// `units` over ten to the `scale`, which is at most 38.
    Small {
        units: i128,
        scale: u32,
    },
    Large(Box<BigDecimal>),
}

const MOST_SMALL_DIGITS: u32 = 38;
/// Bounds the work that an exponent such as `1e999999999` could ask for.
const MOST_DIGITS: usize = 8 << 10;

const POWERS_OF_TEN: [i128; MOST_SMALL_DIGITS as usize + 1] = {
    let mut powers = [1; MOST_SMALL_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

fn power_of_ten(exponent: u32) -> Option<i128> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

impl Decimal {
    pub fn new(units: i128, scale: i32) -> Self {
        match u32::try_from(scale) {
            Ok(scale) if scale <= MOST_SMALL_DIGITS => Self::Small { units, scale },
            _ => BigDecimal::new(units.into(), scale.into()).into(),
        }
    }

    /// Digits with an optional sign, point and exponent.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(small) = Self::parse_plain(text.as_bytes()) {
            return Some(small);
        }
        let is_numeral = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
        // The library would take a sign after the point, which the parser of floats does not.
        if !is_numeral || text.len() > MOST_DIGITS || text.parse::<f64>().is_err() {
            return None;
        }
        let value: BigDecimal = text.parse().ok()?;
        (value.fractional_digit_count().unsigned_abs() <= MOST_DIGITS as u64).then(|| value.into())
    }

    /// At most 18 digits, and no exponent.
    #[inline]
    fn parse_plain(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        if unsigned.is_empty() || unsigned.len() > 18 || unsigned == b"." {
            return None;
        }
        let mut units = 0i64;
        let mut point = None;
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() => point = Some(at),
                _ => return None,
            }
        }
        let scale = point.map_or(0, |point| unsigned.len() - point - 1) as u32;
        Some(Self::Small { units: if unsigned.len() < text.len() { -units } else { units }.into(), scale })
    }

    pub fn to_big(&self) -> BigDecimal {
        match self {
            Self::Small { units, scale } => BigDecimal::new((*units).into(), (*scale).into()),
            Self::Large(value) => (**value).clone(),
        }
    }

    /// The digits without the point.
    pub fn units(&self, scale: i32) -> BigInt {
        self.to_big().with_scale(scale.into()).into_bigint_and_scale().0
    }

    /// The same number with this many digits after the point, unless that would change it.
    pub fn with_scale(&self, wanted: i32) -> Option<Self> {
        if let (&Self::Small { units, scale }, Ok(wanted @ ..=MOST_SMALL_DIGITS)) = (self, u32::try_from(wanted)) {
            if wanted < scale {
                let divisor = power_of_ten(scale - wanted)?;
                return (units % divisor == 0).then(|| Self::Small { units: units / divisor, scale: wanted });
            }
            if let Some(units) = power_of_ten(wanted - scale).and_then(|factor| units.checked_mul(factor)) {
                return Some(Self::Small { units, scale: wanted });
            }
        }
        let own = self.to_big();
        let scaled = own.with_scale(wanted.into());
        (scaled == own).then(|| scaled.into())
    }

    /// A half goes away from zero.
    pub fn rounded(&self, scale: i32) -> Self {
        self.with_scale(scale)
            .unwrap_or_else(|| self.to_big().with_scale_round(scale.into(), RoundingMode::HalfUp).into())
    }

    /// Whether its size is below ten to the `exponent`.
    pub fn is_below_power(&self, exponent: i32) -> bool {
        if let &Self::Small { units, scale } = self
            && let Some(bound) = scale.checked_add_signed(exponent).and_then(power_of_ten)
        {
            return units.unsigned_abs() < bound.unsigned_abs();
        }
        self.to_big().abs() < BigDecimal::new(1.into(), (-exponent).into())
    }

    /// `None` if it has a fraction, or is too large.
    pub fn to_i128(&self) -> Option<i128> {
        match self.with_scale(0)? {
            Self::Small { units, .. } => Some(units),
            Self::Large(_) => None,
        }
    }

    pub fn is_zero(&self) -> bool {
        match self {
            Self::Small { units, .. } => *units == 0,
            Self::Large(value) => value.is_zero(),
        }
    }

    /// Both numbers' units at their greater scale, if those are small.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(i128, i128, u32)> {
        let (&Self::Small { units: a, scale: a_scale }, &Self::Small { units: b, scale: b_scale }) = (self, other)
        else {
            return None;
        };
        match a_scale.cmp(&b_scale) {
            Ordering::Equal => Some((a, b, a_scale)),
            Ordering::Less => Some((a.checked_mul(power_of_ten(b_scale - a_scale)?)?, b, b_scale)),
            Ordering::Greater => Some((a, b.checked_mul(power_of_ten(a_scale - b_scale)?)?, a_scale)),
        }
    }

    pub fn plus(&self, other: &Self) -> Self {
        let small = self.aligned(other).and_then(|(a, b, scale)| Some(Self::Small { units: a.checked_add(b)?, scale }));
        small.unwrap_or_else(|| (self.to_big() + other.to_big()).into())
    }

    pub fn minus(&self, other: &Self) -> Self {
        let small = self.aligned(other).and_then(|(a, b, scale)| Some(Self::Small { units: a.checked_sub(b)?, scale }));
        small.unwrap_or_else(|| (self.to_big() - other.to_big()).into())
    }

    pub fn times(&self, other: &Self) -> Self {
        if let (Self::Small { units: a, scale: a_scale }, Self::Small { units: b, scale: b_scale }) = (self, other)
            && let Some(units) = a.checked_mul(*b)
        {
            return Self::new(units, (a_scale + b_scale) as i32);
        }
        (self.to_big() * other.to_big()).into()
    }

    /// To 28 significant digits. `other` is not zero.
    pub fn divided_by(&self, other: &Self) -> Self {
        if self.is_zero() { self.clone() } else { (self.to_big() / other.to_big()).with_prec(28).normalized().into() }
    }

    /// `other` is not zero.
    pub fn remainder(&self, other: &Self) -> Self {
        let small = self.aligned(other).and_then(|(a, b, scale)| Some(Self::Small { units: a.checked_rem(b)?, scale }));
        small.unwrap_or_else(|| (self.to_big() % other.to_big()).into())
    }

    /// Without an exponent.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let (units, scale) = match self {
            Self::Small { units, scale } => (*units, *scale as usize),
            Self::Large(value) => return out.extend_from_slice(value.to_plain_string().as_bytes()),
        };
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(units.unsigned_abs()) {
            Ok(short) => buffer.format(short).as_bytes(),
            Err(_) => buffer.format(units.unsigned_abs()).as_bytes(),
        };
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        if units < 0 {
            out.push(b'-');
        }
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl From<i64> for Decimal {
    fn from(value: i64) -> Self {
        Self::Small { units: value.into(), scale: 0 }
    }
}

impl From<BigDecimal> for Decimal {
    fn from(value: BigDecimal) -> Self {
        let value = if value.fractional_digit_count() < 0 { value.with_scale(0) } else { value };
        let (units, scale) = value.as_bigint_and_scale();
        match (units.to_i128(), u32::try_from(scale)) {
            (Some(units), Ok(scale @ ..=MOST_SMALL_DIGITS)) => Self::Small { units, scale },
            _ => Self::Large(Box::new(value)),
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        match self.aligned(other) {
            Some((a, b, _)) => a.cmp(&b),
            None => self.to_big().cmp(&other.to_big()),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}
