use arrow_schema::DataType;

use super::{Kind, Operand, written};
use crate::Result;
use crate::batch::{Batch, Cells, Field};
use crate::error::failed;

/// Rewrites text that a typed column would misread: in a date format, a named zone, or with a decimal comma.
#[derive(Clone)]
pub struct Respelling(Operand);

impl Respelling {
    /// `None` if the column can take the values as they are.
    pub fn of(given: Operand, column: &Field) -> Option<Self> {
        let is_zoned = matches!(column.data_type, DataType::Timestamp(_, Some(_)));
        let (kind, timezone) = (column.own_kind(), given.timezone.filter(|_| is_zoned));
        let has_format = given.field.declared.as_ref().is_some_and(|declared| declared.format.is_some());
        let is_needed = if kind.is_time() {
            has_format || timezone.is_some()
        } else {
            kind.is_number() && given.field.decimal_comma
        };
        (is_needed && given.field.own_kind() == Kind::Text)
            .then(|| Self(Operand { read_as: kind, encoding: kind.encoding(), timezone, ..given }))
    }

    /// `place` names a line.
    pub fn texts(&self, batch: &Batch, place: impl Fn(u64) -> String) -> Result<Cells> {
        let encoded = self.0.encode(batch)?;
        if let Some((row, problem)) = encoded.bad.first() {
            return Err(failed!("{}: {problem}", place(batch.lines[*row])));
        }
        let zone = if self.0.zones.has_seen_zoned() { "+00:00" } else { "" };
        Ok(encoded.values.iter().map(|value| Some(written(self.0.encoding, value)? + zone)).collect())
    }
}
