use serde::{Deserialize, Serialize};

/// What sort of thing a value is, whatever its width or unit. Saved caches record these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Text,
    Int,
    Decimal,
    Float,
    /// Single precision.
    Float32,
    Bool,
    Date,
    Timestamp,
    /// A time of day.
    Time,
    Uuid,
    Binary,
    Ip,
}

impl Kind {
    pub const DECLARABLE: [Self; 11] = [
        Self::Text,
        Self::Int,
        Self::Decimal,
        Self::Float,
        Self::Bool,
        Self::Date,
        Self::Timestamp,
        Self::Time,
        Self::Uuid,
        Self::Binary,
        Self::Ip,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Int => "int",
            Self::Decimal => "decimal",
            Self::Float | Self::Float32 => "float",
            Self::Bool => "bool",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Time => "time",
            Self::Uuid => "uuid",
            Self::Binary => "binary",
            Self::Ip => "ip",
        }
    }

    /// Whether it is a place in the calendar.
    pub fn is_dated(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Float32)
    }

    pub fn is_number(self) -> bool {
        self.is_float() || matches!(self, Self::Int | Self::Decimal)
    }

    /// The kind whose encoding as a key this one shares.
    pub fn encoding(self) -> Self {
        match self {
            Self::Int => Self::Decimal,
            Self::Float32 => Self::Float,
            other => other,
        }
    }

    /// The encoding in which values of two kinds compare exactly, if there is one.
    pub fn common(self, other: Self) -> Option<Self> {
        match (self.encoding(), other.encoding()) {
            (a, b) if a == b => Some(a),
            (a, b) if a.is_number() && b.is_number() => Some(Self::Decimal),
            (a, b) if a.is_dated() && b.is_dated() => Some(Self::Timestamp),
            // SQLite keeps truths as 0 and 1.
            (Self::Bool, Self::Decimal) | (Self::Decimal, Self::Bool) => Some(Self::Decimal),
            _ => None,
        }
    }
}
