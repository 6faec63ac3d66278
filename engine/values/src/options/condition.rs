//! The small languages of option values. In all of them an odd column name goes in double quotes.

use std::cmp::Ordering;
use std::str::FromStr;

use crate::key::{Kind, Type};

/// Splits at the first character outside double quotes that `is_separator` accepts, which starts the second part.
fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Option<(&str, &str)> {
    let mut quoted = false;
    let is_split = |character: char| {
        quoted ^= character == '"';
        !quoted && is_separator(character)
    };
    text.find(is_split).map(|at| text.split_at(at))
}

fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.strip_prefix('"').map(|rest| rest.strip_suffix('"')) {
        Some(Some(inner)) => Ok(inner.replace("\"\"", "\"")),
        Some(None) => Err(format!("the quote in {text} is not closed")),
        None if text.is_empty() => Err("a column name is missing".into()),
        None => Ok(text.into()),
    }
}

fn list<T>(mut text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut items = Vec::new();
    while let Some((first, rest)) = split(text, |c| c == ',') {
        items.push(item(first)?);
        text = &rest[1..];
    }
    items.push(item(text)?);
    Ok(items)
}

/// How the source's value, on the left, must compare with the lookup table's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Operator {
    const SYMBOLS: [(&str, Self); 8] = [
        ("=", Self::Equal),
        ("!=", Self::NotEqual),
        ("<", Self::Less),
        ("<=", Self::LessOrEqual),
        (">", Self::Greater),
        (">=", Self::GreaterOrEqual),
        ("==", Self::Equal),
        ("<>", Self::NotEqual),
    ];

    pub fn symbol(self) -> &'static str {
        Self::SYMBOLS[self as usize].0
    }

    pub fn accepts(self, left_to_right: Ordering) -> bool {
        match self {
            Self::Equal => left_to_right.is_eq(),
            Self::NotEqual => left_to_right.is_ne(),
            Self::Less => left_to_right.is_lt(),
            Self::LessOrEqual => left_to_right.is_le(),
            Self::Greater => left_to_right.is_gt(),
            Self::GreaterOrEqual => left_to_right.is_ge(),
        }
    }

    pub fn is_range(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Whether the lookup column is an upper bound for the source's value.
    pub fn is_upper_bound(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual)
    }

    pub fn is_strict(self) -> bool {
        matches!(self, Self::Less | Self::Greater)
    }
}

/// `COL`, or `SOURCE_COL OP LOOKUP_COL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub source: String,
    pub operator: Operator,
    pub lookup: String,
}

impl Condition {
    /// Equality of two columns with one name.
    pub fn on(column: &str) -> Self {
        Self { source: column.into(), operator: Operator::Equal, lookup: column.into() }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_symbol = |c| "=!<>".contains(c);
        let Some((source, rest)) = split(text, is_symbol) else { return Ok(Self::on(&name(text)?)) };
        let lookup = rest.trim_start_matches(is_symbol);
        let operator = Operator::SYMBOLS.iter().find(|(symbol, _)| *symbol == &rest[..rest.len() - lookup.len()]);
        match operator.filter(|_| split(lookup, is_symbol).is_none()) {
            Some(&(_, operator)) => Ok(Self { source: name(source)?, operator, lookup: name(lookup)? }),
            None => {
                Err("expected COL or 'SOURCE_COL OP LOOKUP_COL', with one of = != < <= > >=; quote odd names".into())
            }
        }
    }
}

/// `COL,...`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names(pub Vec<String>);

impl Names {
    pub fn all(lists: &[Self]) -> impl Iterator<Item = &str> {
        lists.iter().flat_map(|list| &list.0).map(String::as_str)
    }
}

impl FromStr for Names {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        list(text, name).map(Self)
    }
}

/// `COL` or `COL=NEW`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renaming {
    pub column: String,
    pub new_name: Option<String>,
}

/// `COL[=NEW],...`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renamings(pub Vec<Renaming>);

impl FromStr for Renamings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let renaming = |item: &str| match split(item, |c| c == '=') {
            Some((column, rest)) => Ok(Renaming { column: name(column)?, new_name: Some(name(&rest[1..])?) }),
            None => Ok(Renaming { column: name(item)?, new_name: None }),
        };
        list(text, renaming).map(Self)
    }
}

/// `COL=VALUE`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub column: String,
    pub value: String,
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (column, rest) = split(text, |c| c == '=').ok_or("expected a column, =, and a value")?;
        Ok(Self { column: name(column)?, value: rest[1..].into() })
    }
}

/// `COL=TYPE` or `COL=TYPE:FORMAT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeOption {
    pub column: String,
    pub declared: Type,
}

impl FromStr for TypeOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Assignment { column, value } = text.parse()?;
        let (name, format) = value.split_once(':').map_or((&value[..], None), |(name, format)| (name, Some(format)));
        let kind = Kind::DECLARABLE.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        let kind = kind.ok_or_else(|| format!("the types are {}", Kind::DECLARABLE.map(Kind::name).join(", ")))?;
        if let Some(format) = format {
            if !kind.is_time() {
                return Err("only date and timestamp take a format".into());
            }
            chrono::format::StrftimeItems::new(format)
                .parse()
                .map_err(|_| format!("{format:?} is not a strftime format"))?;
        }
        Ok(Self { column, declared: Type { kind, format: format.map(Into::into) } })
    }
}
