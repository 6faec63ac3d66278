//! The small languages of option values. In all of them an odd column name goes in double quotes.

use std::str::FromStr;

use crate::syntax::{assignment, list, name, quoted_name, split};
use crate::value::Operator;

/// `COL`, or `SOURCE OP LOOKUP_COL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub source: String,
    pub operator: Operator,
    pub lookup: String,
    /// Whether `source` is an expression, unless a column has that very name.
    pub may_be_expression: bool,
}

impl Condition {
    /// Equality of two columns with one name.
    pub fn on(column: &str) -> Self {
        Self { source: column.into(), operator: Operator::Equal, lookup: column.into(), may_be_expression: false }
    }
}

fn is_symbol(character: char) -> bool {
    "=!<>".contains(character)
}

/// What stands before the last operator, that operator, and what stands after it. The lookup's side is a name, so
/// only its own quotes can hide an operator from the right.
fn at_last_operator(text: &str) -> Option<(&str, &str, &str)> {
    let mut is_quoted = false;
    let mut word = None;
    for (at, character) in text.char_indices().rev() {
        is_quoted ^= character == '"';
        if is_quoted {
            continue;
        }
        if is_symbol(character) {
            let source = text[..at].trim_end_matches(is_symbol);
            let symbol = (source, &text[source.len()..=at], &text[at + 1..]);
            // A symbol inside the source's expression is not the operator.
            return word.filter(|(before, ..): &(&str, _, _)| before[at..].contains([')', '\''])).or(Some(symbol));
        }
        for own in [" near ", " within "] {
            if word.is_none() && text[at..].get(..own.len()).is_some_and(|given| given.eq_ignore_ascii_case(own)) {
                word = Some((&text[..at], own.trim(), &text[at + own.len()..]));
            }
        }
    }
    word
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str =
            "expected COL or 'SOURCE OP LOOKUP_COL', with one of = != < <= > >= near within; quote odd names";
        let Some((source, symbol, lookup)) = at_last_operator(text) else { return Ok(Self::on(&name(text)?)) };
        let operator = match symbol {
            "near" => Operator::Near,
            "within" => Operator::Within,
            _ => Operator::from_symbol(symbol).ok_or(FORM)?,
        };
        let source = source.trim();
        // As in `a <= b <= c`, which SQL would read as a comparison of a truth with `c`.
        if !source.contains(['(', '\'']) && split(source, is_symbol).is_some() {
            return Err(FORM.into());
        }
        let lookup = name(lookup)?;
        match name(source) {
            Ok(column) if quoted_name(&column) == source => Ok(Self { operator, lookup, ..Self::on(&column) }),
            Err(missing) if source.is_empty() => Err(missing),
            _ => Ok(Self { source: source.into(), operator, lookup, may_be_expression: true }),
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
