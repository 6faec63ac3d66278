//! One encoding of values as bytes that sort as the values do.
//!
//! No encoded value is a prefix of another of its kind, so a key is its columns' values in a row.

pub mod number;
mod operand;
mod respelling;
pub mod text;
pub mod time;

pub use operand::{Encoded, Operand, timezone};
pub use respelling::Respelling;
use serde::{Deserialize, Serialize};

pub const MOST_KEY_BYTES: usize = 8 << 10;

/// A null that sorts before every value, and one that sorts after.
pub const NULL_FIRST: u8 = 0x00;
pub const NULL_LAST: u8 = 0xff;
/// Starts any value but a number of unusual size.
const PRESENT: u8 = 0x80;

/// How values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Text,
    Int,
    Decimal,
    Float,
    /// Text is read as a single-precision float, as it is against a column of those.
    Float32,
    Bool,
    Date,
    Timestamp,
}

impl Kind {
    pub const DECLARABLE: [Self; 7] =
        [Self::Text, Self::Int, Self::Decimal, Self::Float, Self::Bool, Self::Date, Self::Timestamp];

    pub fn name(self) -> &'static str {
        ["text", "int", "decimal", "float", "float", "bool", "date", "timestamp"][self as usize]
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Float32)
    }

    pub fn is_number(self) -> bool {
        self.is_float() || matches!(self, Self::Int | Self::Decimal)
    }

    /// The kind whose encoding this one shares.
    pub fn encoding(self) -> Self {
        match self {
            Self::Int => Self::Decimal,
            Self::Float32 => Self::Float,
            other => other,
        }
    }

    /// The encoding in which two typed values compare exactly, if there is one.
    pub fn common(self, other: Self) -> Option<Self> {
        match (self.encoding(), other.encoding()) {
            (a, b) if a == b => Some(a),
            (a, b) if a.is_number() && b.is_number() => Some(Self::Decimal),
            (a, b) if a.is_time() && b.is_time() => Some(Self::Timestamp),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Type {
    pub kind: Kind,
    /// A strftime format, for a date or timestamp that is not ISO 8601.
    pub format: Option<String>,
}

pub fn parse_bool(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        is_one_of(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

/// An encoded value in its plainest spelling. A null has none.
pub fn written(encoding: Kind, mut encoded: &[u8]) -> Option<String> {
    Some(match encoding {
        _ if encoded.is_empty() => return None,
        Kind::Text => String::from_utf8(text::take(&mut encoded)?).ok()?,
        Kind::Float | Kind::Float32 => format!("{:?}", number::float(encoded)),
        Kind::Date | Kind::Timestamp => time::text(encoded, encoding == Kind::Date),
        _ => number::decimal_text(encoded),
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

    fn encoded(put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out);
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
            let [x, y] = [&a, &b].map(|text| encoded(|out| number::put_decimal_text(out, text).unwrap()));
            let (a, b): (BigDecimal, BigDecimal) = (a.parse().unwrap(), b.parse().unwrap());
            prop_assert_eq!(x.cmp(&y), a.cmp(&b));
            prop_assert!(x == y || !x.starts_with(&y));
            prop_assert_eq!(number::decimal_text(&x).parse::<BigDecimal>().unwrap(), a);
        }

        #[test]
        fn floats_sort_by_value_as_floats_and_as_decimals(a: f64, b: f64) {
            for put in [number::put_float, number::put_float_as_decimal] {
                prop_assert_eq!(Some(encoded(|out| put(out, a)).cmp(&encoded(|out| put(out, b)))), a.partial_cmp(&b));
            }
        }

        #[test]
        fn pairs_of_text_sort_as_pairs(a in "a{0,12}[\0\u{1}\u{2}aé]{0,3}a{0,9}", b in "[\0\u{1}a]{0,3}", c in "[\0\u{1}\u{2}aé]{0,3}", d in "[\0\u{1}a]{0,3}") {
            let pair = |parts: [&String; 2]| encoded(|out| parts.iter().for_each(|part| text::put(out, part.as_bytes())));
            prop_assert_eq!(pair([&a, &b]).cmp(&pair([&c, &d])), (&a, &b).cmp(&(&c, &d)));
            prop_assert_eq!(text::take(&mut &pair([&a, &b])[..]), Some(a.into_bytes()));
        }

        #[test]
        fn timestamps_sort_by_value(a: i64, b: i64, scale in 1..1_000_000_000i128) {
            let [x, y] = [a, b].map(|value| encoded(|out| time::put_nanoseconds(out, i128::from(value) * scale)));
            prop_assert_eq!(x.cmp(&y), a.cmp(&b));
        }
    }
}
