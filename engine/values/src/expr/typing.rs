//! The fields that describe the values of expressions, which are written out.

use arrow_schema::DataType;
use sqlparser::ast;

use crate::error::{Result, usage};
use crate::types::{Declared, Field, Form, Kind};

pub fn field_of(kind: Kind) -> Field {
    match kind {
        Kind::Text => Field::text(""),
        Kind::Decimal => Field::number(""),
        Kind::Int => Field::written("", DataType::Int64),
        Kind::Float | Kind::Float32 => Field::written("", DataType::Float64),
        Kind::Bool => Field::written("", DataType::Boolean),
        Kind::Date => Field::written("", DataType::Date32),
        Kind::Binary => Field::written("", DataType::Binary),
        Kind::Uuid => Field::uuid(""),
        Kind::Timestamp | Kind::Time | Kind::Ip => Field::declared_as("", Declared::new(kind)),
    }
}

/// For values of a declared type, once they have been read.
pub fn field_of_declared(declared: &Declared) -> Field {
    match (declared.digits, declared.kind) {
        (Some(digits), _) if digits.precision <= 38 => {
            Field::written("", DataType::Decimal128(digits.precision as u8, digits.scale as i8))
        }
        (Some(_), _) | (_, Kind::Timestamp | Kind::Time) => {
            let is_zoned = declared.known_zoning() == Some(true);
            Field::declared_as("", Declared { format: None, is_zoned, ..declared.clone() })
        }
        _ => field_of(declared.kind),
    }
}

/// The field that a column's values have once they have been through an expression.
pub fn evaluated(field: &Field) -> Field {
    match &field.declared {
        _ if field.kind() == Kind::Text => {
            Field { marks: field.marks, declared: field.declared.clone(), ..Field::text("") }
        }
        Some(declared) if field.needs_checking() => field_of_declared(declared),
        _ if field.kind() == Kind::Uuid => field_of(Kind::Uuid),
        _ if field.form == Form::Number => Field { data_type: field.data_type.clone(), ..Field::number("") },
        _ => Field::written("", field.value_type().clone()),
    }
}

/// The field that holds the values of all branches. A bare NULL has none, and suits any.
pub fn unified(fields: impl IntoIterator<Item = Option<Field>>) -> Option<Field> {
    fields.into_iter().flatten().reduce(|a, b| match (a.kind(), b.kind()) {
        _ if a == b => a,
        (Kind::Int, Kind::Int) => field_of(Kind::Int),
        (Kind::Bool, other) | (other, Kind::Bool) if other != Kind::Bool => field_of(Kind::Text),
        (x, y) => field_of(x.common(y).unwrap_or(Kind::Text)),
    })
}

/// The type that a CAST names, in the spellings of the common dialects.
pub fn cast_type(data_type: &ast::DataType) -> Result<Declared> {
    // The first that the name holds counts.
    const WORDS: [(&str, &str); 22] = [
        ("timestamptz", "timestamptz"),
        ("with time zone", "timestamptz"),
        ("timestamp", "timestamp"),
        ("datetime", "timestamp"),
        ("date", "date"),
        ("time", "time"),
        ("bool", "bool"),
        ("char", "text"),
        ("text", "text"),
        ("string", "text"),
        ("dec", "decimal"),
        ("numeric", "decimal"),
        ("float", "float"),
        ("real", "float"),
        ("double", "float"),
        ("uuid", "uuid"),
        ("binary", "binary"),
        ("blob", "binary"),
        ("bytea", "binary"),
        ("inet", "ip"),
        ("int", "int"),
        ("ip", "ip"),
    ];
    let name = data_type.to_string().to_lowercase();
    let own = WORDS.iter().find(|(word, _)| name.contains(word) && !name.contains("interval"));
    let (_, own) = own.ok_or_else(|| usage!("there is no type {data_type}"))?;
    let takes_numbers = own.starts_with("time") || *own == "decimal";
    let numbers =
        name.find('(').zip(name.find(')')).filter(|_| takes_numbers).and_then(|(from, to)| name.get(from..=to));
    format!("{own}{}", numbers.unwrap_or_default()).parse().map_err(|problem| usage!("{data_type}: {problem}"))
}
