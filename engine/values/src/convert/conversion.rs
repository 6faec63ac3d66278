use arrow_array::timezone::Tz;

use super::Reading;
use crate::batch::{BadRow, Cells, CellsBuilder, Column, mixed};
use crate::error::Result;
use crate::types::{Field, Kind, Type};
use crate::value::{Problem, Value};

/// A column after a conversion. The cell of a bad row is null.
pub struct Converted {
    pub cells: Cells,
    pub bad: Vec<BadRow>,
}

impl From<Cells> for Converted {
    fn from(cells: Cells) -> Self {
        Self { cells, bad: Vec::new() }
    }
}

/// Gives a column's values a type, exactly, or says of each row why it cannot.
#[derive(Clone, Debug)]
pub struct Conversion {
    reading: Reading,
    /// `None` if the destination takes each value as it comes, or applies rules of its own.
    to: Option<Type>,
    zone: Option<Tz>,
}

impl Conversion {
    /// `zone` is that of clocks whose readings are written without one.
    pub fn new(from: &Field, to: Type, zone: Option<Tz>) -> Self {
        // A text column gets any value as text formats write it. Bytes have no such text.
        let keeps_text = to.kind == Kind::Text && from.kind() != Kind::Binary;
        let reading = Reading::new(from, if keeps_text { Kind::Text } else { from.kind() });
        Self { reading, to: Some(to), zone }
    }

    /// One that only reads the values.
    pub fn of(reading: Reading) -> Self {
        Self { reading, to: None, zone: None }
    }

    /// `write` makes a cell of each value that is not null, and may still object to it.
    #[inline]
    pub fn apply(
        &self,
        column: &Column,
        mut write: impl FnMut(Value, &mut Vec<u8>) -> Result<(), Problem>,
    ) -> Result<Converted> {
        let given = self.reading.cells(column)?;
        let mut cells = CellsBuilder::with_capacity(16 * given.len(), given.len());
        let mut bad = Vec::new();
        for (row, cell) in given.iter().enumerate() {
            let Some(cell) = cell else {
                cells.push(None);
                continue;
            };
            let mut value = self.reading.value(cell);
            let is_read = value.is_ok();
            if let Some(to) = &self.to {
                value = value.and_then(|value| value.into_type(to, self.zone));
            }
            if let Ok(Value::Null) = value {
                cells.push(None);
            } else if let Err(problem) = cells.write(|out| write(value?, out)) {
                cells.retract();
                let destination = self.to.as_ref().filter(|_| is_read);
                bad.push(BadRow { row, reason: self.reading.complaint(cell, &problem, destination) });
            }
        }
        Ok(Converted { cells: cells.finish(), bad })
    }

    /// Each value in its plainest text, and bytes after `\x`.
    pub fn to_text(&self, column: &Column) -> Result<Converted> {
        self.apply(column, |value, out| {
            mixed::write_untagged(&value, out);
            Ok(())
        })
    }
}
