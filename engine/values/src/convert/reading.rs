use std::cmp::Ordering;

use arrow_array::timezone::Tz;

use super::hints;
use crate::batch::{Cells, Column, Native, mixed, native_layout};
use crate::error::Result;
use crate::types::{Field, Form, Kind, NumberMarks, Type};
use crate::value::{Problem, Spelling, Value};

/// How a column's cells are read as values of one kind.
#[derive(Clone, Debug)]
pub struct Reading {
    pub field: Field,
    pub kind: Kind,
    /// Set if the cells are decoded as they are. Otherwise they are written out and parsed.
    native: Option<Native>,
    /// Those of the declared type.
    limits: Option<Type>,
    /// Whether a number must be a float as it stands. It may be rounded to one only in a column of floats.
    needs_exact_floats: bool,
    /// Whether ISO 8601 is read besides the format, since that is how dates are written to such a column.
    also_reads_iso: bool,
    /// Whether each cell of a mixed column is read as the sort of value that it is.
    keeps_sorts: bool,
    /// The declared zone of timestamps without an offset.
    zone: Option<Tz>,
}

impl Reading {
    /// The values as their declared or own kind.
    pub fn of(field: &Field) -> Self {
        Self::new(field, field.kind())
    }

    pub fn new(field: &Field, kind: Kind) -> Self {
        let own = field.own_kind();
        let widens = matches!(
            (own, kind),
            (Kind::Int, Kind::Decimal) | (Kind::Float32, Kind::Float) | (Kind::Date, Kind::Timestamp)
        );
        let is_decoded = own == kind || widens || (own, kind) == (Kind::Binary, Kind::Uuid);
        let limits = field.declared.as_ref().filter(|declared| declared.kind == kind).and_then(Type::declared);
        Self {
            field: field.clone(),
            kind,
            native: native_layout(field).filter(|_| is_decoded),
            limits,
            needs_exact_floats: kind.is_float() && field.kind() != kind,
            also_reads_iso: field.form == Form::Mixed
                && field.format().is_some()
                && !Spelling::of(field).resembles_iso(kind),
            keeps_sorts: false,
            zone: field.declared.as_ref().and_then(|declared| declared.zone.as_ref()?.parse().ok()),
        }
    }

    /// For a mixed column, whose numbers and bytes are otherwise read as their text.
    pub fn keeping_sorts(field: &Field) -> Self {
        Self { keeps_sorts: true, ..Self::of(field) }
    }

    /// The layout of the cells, if they are Arrow's bytes and need no check.
    pub fn plain_native(&self) -> Option<Native> {
        self.native.filter(|_| self.limits.is_none() && self.zone.is_none())
    }

    /// Whether the cells are text in which digits alone are always that integer.
    pub fn reads_plain_integers(&self) -> bool {
        matches!(self.kind, Kind::Int | Kind::Decimal) && self.native.is_none() && self.limits.is_none()
    }

    /// Whether [`Self::cells`] leaves the tags of mixed cells on. Marks are for the text, and not for numbers among it.
    pub fn keeps_tags(&self) -> bool {
        self.keeps_sorts || (self.field.form == Form::Mixed && self.field.marks != NumberMarks::default())
    }

    /// The cells that [`Self::value`] takes, with null for the null markers.
    pub fn cells(&self, column: &Column) -> Result<Cells> {
        match self.native {
            Some(_) => column.cells_without_markers(&self.field),
            None if self.keeps_tags() => column.cells_without_markers(&self.field),
            None => column.text_without_markers(&self.field),
        }
    }

    /// A cell that is only white space is null, unless it is text.
    #[inline]
    pub fn value<'a>(&self, cell: &'a [u8]) -> Result<Value<'a>, Problem> {
        let value = match self.native {
            Some(native) => native.decode(cell)?.into_kind(self.kind)?,
            None if self.keeps_sorts => mixed::value(cell),
            None if self.keeps_tags() && mixed::untagged(cell).len() < cell.len() => {
                Value::text(String::from_utf8_lossy(mixed::untagged(cell))).into_kind(self.kind)?
            }
            None => self.parse(std::str::from_utf8(cell).map_err(|_| Problem::Unreadable(self.kind))?)?,
        };
        let value = match (value, self.zone) {
            (Value::Timestamp(moment), Some(zone)) => Value::Timestamp(moment.placed_exactly_in(zone)?),
            (value, _) => value,
        };
        match &self.limits {
            Some(limits) => value.into_type(limits, None),
            None => Ok(value),
        }
    }

    #[inline]
    fn parse<'a>(&self, whole: &'a str) -> Result<Value<'a>, Problem> {
        if self.kind == Kind::Text {
            return Ok(Value::Text(whole.into(), self.field.marks));
        }
        let text = whole.trim();
        if text.is_empty() || (text.len() < whole.len() && self.field.is_marker(text.as_bytes())) {
            return Ok(Value::Null);
        }
        if self.needs_exact_floats {
            return Value::Text(text.into(), self.field.marks).into_kind(self.kind);
        }
        // JSON writes whole numbers with exponents too, which in text are more likely codes.
        if self.field.form == Form::Number && self.kind == Kind::Int {
            return Spelling::default().parse(text, Kind::Decimal)?.into_kind(Kind::Int);
        }
        match Spelling::of(&self.field).parse(text, self.kind) {
            Err(problem) if self.also_reads_iso => Spelling::default().parse(text, self.kind).or(Err(problem)),
            outcome => outcome,
        }
    }

    /// Whether two cells of the column that differ are one value, as `2.5` and `2.50` are in a column of decimals.
    pub fn are_same(&self, a: &[u8], b: &[u8], zone: Option<Tz>) -> bool {
        let compare = |a, b| match (self.value(a), self.value(b)) {
            (Ok(Value::Text(a, _)), Ok(Value::Text(b, _))) if self.field.is_padded => {
                a.trim_end_matches(' ') == b.trim_end_matches(' ')
            }
            (Ok(a), Ok(b)) => a.order(&b, zone).is_ok_and(Ordering::is_eq),
            _ => false,
        };
        match self.field.form {
            Form::Mixed if self.keeps_tags() => compare(a, b),
            Form::Mixed => compare(mixed::untagged(a), mixed::untagged(b)),
            _ if self.kind == Kind::Text && !self.field.is_padded => false,
            Form::Text | Form::Number => compare(a, b),
            Form::Native if self.native.is_some() => compare(a, b),
            Form::Native | Form::Json => {
                let Ok(cells) = self.cells(&Column::Cells([Some(a), Some(b)].into_iter().collect())) else {
                    return false;
                };
                let values = [0, 1].map(|row| cells.get(row).and_then(|cell| self.value(cell).ok()));
                matches!(values, [Some(a), Some(b)] if a.order(&b, zone).is_ok_and(Ordering::is_eq))
            }
        }
    }

    /// Why a cell is bad, and what to do about it. `destination` is the type that it was being converted to.
    pub fn complaint(&self, cell: &[u8], problem: &Problem, destination: Option<&Type>) -> String {
        let written = self.native.and_then(|native| native.decode(cell).ok()?.into_text());
        let text = written.unwrap_or_else(|| String::from_utf8_lossy(mixed::untagged(cell)));
        let own = Type::unlimited(self.kind);
        let destination = destination.or(self.limits.as_ref()).unwrap_or(&own);
        hints::complaint(&self.field, &text, problem, destination)
    }
}
