//! The types that `--type` gives.

use std::str::FromStr;

use chrono::format::{Fixed, Item, StrftimeItems};
use serde::{Deserialize, Serialize};

use super::{Digits, Kind, SECOND};
use crate::syntax;

/// The formats that count from 1970, each with its unit in nanoseconds.
pub const EPOCHS: [(&str, i128); 4] =
    [("epoch-s", SECOND), ("epoch-ms", 1_000_000), ("epoch-us", 1000), ("epoch-ns", 1)];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    pub kind: Kind,
    /// A strftime format or one of [`EPOCHS`], for a date or time that is not ISO 8601.
    pub format: Option<String>,
    /// From `decimal(P,S)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digits: Option<Digits>,
    /// From `timestamp(N)`: how many digits the fraction of a second may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fraction_digits: Option<u8>,
    /// From `timestamptz`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_zoned: bool,
    /// For `timestamptz`: the zone of values that are written without an offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl Declared {
    pub fn new(kind: Kind) -> Self {
        Self { kind, format: None, digits: None, fraction_digits: None, is_zoned: false, zone: None }
    }

    /// Whether every value is an instant (true) or a clock's reading (false). `None` where only the values can say.
    pub fn known_zoning(&self) -> Option<bool> {
        if self.is_zoned {
            return Some(true);
        }
        let format = self.format.as_deref()?;
        let has_offset = ["%z", "%:z", "%::z", "%:::z", "%#z", "%s", "%+"].iter().any(|item| format.contains(item));
        Some(has_offset || EPOCHS.iter().any(|(name, _)| *name == format))
    }

    fn with_arguments(self, arguments: &str) -> Result<Self, String> {
        let numbers: Option<Vec<u8>> = arguments.split(',').map(|number| number.trim().parse().ok()).collect();
        let decimal = |precision: u8, scale: u8| Some(Digits { precision: precision.into(), scale: scale.into() });
        match (self.kind, numbers.as_deref()) {
            (Kind::Decimal, Some(&[precision @ 1..=76])) => Ok(Self { digits: decimal(precision, 0), ..self }),
            (Kind::Decimal, Some(&[precision @ 1..=76, scale])) if scale <= precision => {
                Ok(Self { digits: decimal(precision, scale), ..self })
            }
            (Kind::Decimal, _) => Err("expected decimal(P,S), with P from 1 to 76 and S from 0 to P".into()),
            (Kind::Timestamp | Kind::Time, Some(&[digits @ 0..=9])) => {
                Ok(Self { fraction_digits: Some(digits), ..self })
            }
            (Kind::Timestamp | Kind::Time, _) => Err("a second's fraction has 0 to 9 digits".into()),
            _ => Err("only decimal, timestamp and time take numbers in brackets".into()),
        }
    }

    fn with_format(self, format: &str) -> Result<Self, String> {
        if !self.kind.is_dated() && self.kind != Kind::Time {
            return Err("only date, timestamp and time take a format".into());
        }
        let is_epoch = self.kind.is_dated() && EPOCHS.iter().any(|(name, _)| *name == format);
        let items = StrftimeItems::new(format).parse().ok().filter(|_| is_epoch || format.contains('%'));
        let items = items.ok_or_else(|| {
            format!("{format:?} is neither a strftime format, such as %d/%m/%Y, nor epoch-s, -ms, -us or -ns")
        })?;
        if items.contains(&Item::Fixed(Fixed::TimezoneName)) {
            return Err("%Z is refused, since an abbreviation such as CST stands for several zones; \
                        write offsets and read them with %z"
                .into());
        }
        Ok(Self { format: Some(format.into()), ..self })
    }
}

/// `NAME`, `NAME(NUMBERS)`, and either with `:FORMAT`.
impl FromStr for Declared {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, format) = text.split_once(':').map_or((text, None), |(name, format)| (name, Some(format)));
        let name = name.trim().to_ascii_lowercase();
        let bracketed = name.strip_suffix(')').and_then(|name| name.split_once('('));
        let name = bracketed.map_or(name.as_str(), |(name, _)| name.trim());
        let mut declared = match Kind::DECLARABLE.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => Self::new(kind),
            None if name == "timestamptz" => Self { is_zoned: true, ..Self::new(Kind::Timestamp) },
            None => return Err(format!("the types are {}, timestamptz", Kind::DECLARABLE.map(Kind::name).join(", "))),
        };
        if let Some((_, arguments)) = bracketed {
            declared = declared.with_arguments(arguments)?;
        }
        match format {
            Some(format) => declared.with_format(format),
            None => Ok(declared),
        }
    }
}

/// `COL=TYPE`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeOption {
    pub column: String,
    pub declared: Declared,
}

impl FromStr for TypeOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (column, declared) = syntax::assignment(text)?;
        Ok(Self { column, declared: declared.parse()? })
    }
}
