//! The types of an SQLite table's columns. A declared type binds nothing, so the first rows have a say.

use std::collections::BTreeSet;

use arrow_schema::DataType;
use rusqlite::types::ValueRef;

use super::storage::{Affinity, Storage, looks_like_number, time_separator};
use crate::databases::identifier;
use crate::types::{Declared, Field, FieldNames, Form, Kind};

const SAMPLE_ROWS: usize = 1000;

/// The sorts of value that a column has, or is declared for.
#[derive(Clone, Copy, Default)]
struct Sorts {
    integer: bool,
    real: bool,
    text: bool,
    blob: bool,
}

impl Sorts {
    fn note(&mut self, value: ValueRef) {
        match value {
            ValueRef::Null => {}
            ValueRef::Integer(_) => self.integer = true,
            ValueRef::Real(_) => self.real = true,
            ValueRef::Text(_) => self.text = true,
            ValueRef::Blob(_) => self.blob = true,
        }
    }

    fn with_declared(mut self, storage: &Storage) -> Self {
        match storage.affinity {
            Affinity::Real => self.real = true,
            Affinity::Numeric if storage.holds_numbers => {
                self.integer = true;
                self.real |= !storage.says(&["INT"]);
            }
            Affinity::None => self.blob |= storage.says(&["BLOB"]) && !(self.integer || self.real || self.text),
            _ => {}
        }
        self
    }

    fn field(self, name: &str) -> Field {
        match self {
            Self { integer: true, real: false, text: false, blob: false } => Field::written(name, DataType::Int64),
            Self { integer: false, real: true, text: false, blob: false } => Field::written(name, DataType::Float64),
            Self { integer: true, real: true, text: false, blob: false } => Field::number(name),
            Self { integer: false, real: false, text: false, blob: true } => Field::written(name, DataType::Binary),
            _ => Field { form: Form::Mixed, ..Field::text(name) },
        }
    }
}

/// Text in one of the `keys` is looked for in every row. `is_compound` is as in [`Storage`].
pub fn describe(
    connection: &rusqlite::Connection,
    from: &str,
    keys: &[&str],
    is_compound: bool,
) -> rusqlite::Result<Vec<(Field, Storage)>> {
    let mut statement = connection.prepare(&format!("SELECT * FROM {from} LIMIT {SAMPLE_ROWS}"))?;
    let declared =
        |column: rusqlite::Column| (column.name().to_owned(), Storage::of(column.decl_type().unwrap_or_default()));
    let columns: Vec<_> = statement.columns().map(declared).collect();
    let mut seen = vec![Sorts::default(); columns.len()];
    let mut separators = BTreeSet::new();
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        for (column, sorts) in seen.iter_mut().enumerate() {
            let value = row.get_ref(column)?;
            sorts.note(value);
            if let ValueRef::Text(text) = value {
                separators.extend(time_separator(text));
            }
        }
    }
    let mut described = Vec::new();
    for ((name, mut storage), sorts) in columns.into_iter().zip(seen) {
        let mut sorts = sorts.with_declared(&storage);
        if sorts.field(&name).own_kind().is_number()
            && keys.iter().any(|key| FieldNames::loose(key) == FieldNames::loose(&name))
        {
            // Text sorts above every number, so an index can answer this.
            let column = format!("{}{}", if is_compound { "+" } else { "" }, identifier(&name));
            let any_text = format!("SELECT EXISTS (SELECT 1 FROM {from} WHERE {column} >= '')");
            sorts.text = connection.query_row(&any_text, [], |row| row.get(0))?;
        }
        storage.has_text = sorts.text;
        storage.is_compound = is_compound;
        storage.has_spaced_times = separators.iter().eq(b" ") && storage.own_kind().is_none();
        let mut field = sorts.field(&name);
        field.declared = storage.own_kind().map(Declared::new);
        field.has_plain_spelling = field.declared.is_some();
        described.push((field, storage));
    }
    Ok(described)
}

/// Whether a value would be taken for another, in a column that its first rows gave this kind.
/// One that is no value of the kind at all fails where it is converted.
pub fn would_change(value: ValueRef, kind: Kind) -> bool {
    match (value, kind) {
        (ValueRef::Null | ValueRef::Blob(_), _) | (_, Kind::Text) => false,
        (_, Kind::Binary) => true,
        (ValueRef::Integer(value), Kind::Float) => value as f64 as i128 != value.into(),
        (ValueRef::Text(text), _) => looks_like_number(&String::from_utf8_lossy(text)),
        _ => false,
    }
}
