//! The small languages of option values. In all of them an odd column name goes in double quotes.

use std::str::FromStr;

use crate::syntax::{assignment, list, name, split};
use crate::value::Operator;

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
        let operator = Operator::from_symbol(&rest[..rest.len() - lookup.len()]);
        match operator.filter(|_| split(lookup, is_symbol).is_none()) {
            Some(operator) => Ok(Self { source: name(source)?, operator, lookup: name(lookup)? }),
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
        let (column, value) = assignment(text)?;
        Ok(Self { column, value: value.into() })
    }
}
