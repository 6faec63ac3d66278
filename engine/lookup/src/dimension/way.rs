//! How values get into one of a dynamic cache's columns.

use std::sync::{Arc, Weak};

use arrow_array::timezone::Tz;
use arrow_schema::DataType;

use crate::Result;
use crate::batch::Column;
use crate::convert::{Converted, Recoding};
use crate::databases::{DatabaseTable, DbColumn, Storing};
use crate::types::{Declared, Field, Kind};

/// The column of the target that stands behind one of the cache's.
#[derive(Clone, Copy)]
pub struct TargetColumn<'a> {
    pub table: &'a Arc<DatabaseTable>,
    pub column: &'a DbColumn,
}

pub enum Way {
    Recoding(Box<Recoding>),
    /// The cache holds what the target would give back. The connection must close with the target.
    Storing(Box<Storing>, Weak<DatabaseTable>),
}

impl Way {
    /// From values such as `given` into the cache's `field`.
    pub fn new(given: &Field, field: &Field, target: Option<TargetColumn>, zone: Option<Tz>) -> Self {
        match target {
            Some(TargetColumn { table, column }) => {
                Self::Storing(Storing { from: given.clone(), to: column.clone(), zone }.into(), Arc::downgrade(table))
            }
            None => Self::Recoding(Recoding::new(given, &as_written_from(field, given), zone).into()),
        }
    }

    pub fn apply(&self, column: &Column) -> Result<Converted> {
        match self {
            Self::Recoding(recoding) => recoding.apply(column),
            Self::Storing(storing, table) => {
                storing.apply(column, &table.upgrade().expect("the target is open").connection)
            }
        }
    }

    /// The cell for one text, or else why there is none.
    pub fn constant(&self, text: &str) -> Result<Result<Vec<u8>, String>> {
        let Converted { cells, bad } = self.apply(&Column::single(Some(text.as_bytes())))?;
        Ok(match (bad.into_iter().next(), cells.get(0)) {
            (Some(bad), _) => Err(bad.reason),
            (None, None) => Err(format!("{text:?} would be null")),
            (None, Some(cell)) => Ok(cell.to_vec()),
        })
    }
}

/// Makes the cache's `field` fit to take the source's values.
pub fn adapt(field: &mut Field, given: &Field, target: Option<TargetColumn>, is_key: bool) {
    match target {
        Some(target) => adopt_spelling(field, given, target.column),
        None => make_room(field, given, is_key),
    }
}

/// A target's column of text gets the source's values as they are spelled, so it is read as the source is.
fn adopt_spelling(field: &mut Field, given: &Field, column: &DbColumn) {
    if field.own_kind() != Kind::Text || field.has_plain_spelling {
        return;
    }
    field.declared = field.declared.take().or(given.declared.clone());
    field.marks = if column.holds_plain_numbers() { Default::default() } else { given.marks };
}

/// A cache outlives the file that its columns came from, whose first rows or categories need not hold for the next.
fn make_room(field: &mut Field, given: &Field, is_key: bool) {
    field.categories.take_if(|own| Some(&*own) != given.categories.as_ref());
    if !is_key && field.own_kind() == Kind::Text && given.declared.as_ref().is_some_and(|own| own.kind == Kind::Text) {
        field.declared.clone_from(&given.declared);
    }
    let is_guessed_number = field.holds_text() && matches!(field.data_type, DataType::Int64 | DataType::Float64);
    if !is_key && is_guessed_number && given.own_kind().is_number() && given.own_kind() != field.own_kind() {
        *field = Field { declared: field.declared.clone(), ..Field::number(&field.name) };
    }
}

/// A column of untyped text, as it is when it holds the values of a typed source.
pub fn as_written_from(field: &Field, given: &Field) -> Field {
    let is_untyped = field.declared.is_none() && field.own_kind() == Kind::Text && field.holds_text();
    let declared = match given.kind() {
        Kind::Text => None,
        _ if !is_untyped => None,
        Kind::Float32 => Some(Declared::new(Kind::Float)),
        kind => Some(Declared::new(kind)),
    };
    Field { declared: declared.or(field.declared.clone()), ..field.clone() }
}
