use super::Reading;
use crate::batch::{BadRow, Batch};
use crate::error::Result;
use crate::types::{Declared, Field};

/// Checks that the values of columns are of their declared types.
#[derive(Clone, Debug, Default)]
pub struct Checks(Vec<(usize, Reading)>);

impl Checks {
    /// Of those among `columns` that need it.
    pub fn new(fields: &[Field], columns: impl IntoIterator<Item = usize>) -> Self {
        let mut checks = Self::default();
        for column in columns {
            checks.push(column, &fields[column]);
        }
        checks
    }

    /// Adds a column, if it needs checking.
    pub fn push(&mut self, column: usize, field: &Field) {
        let is_known = self.0.iter().any(|(own, reading)| *own == column && reading.field.declared == field.declared);
        if field.needs_checking() && !is_known {
            self.0.push((column, Reading::of(field)));
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (column, reading) in &other.0 {
            self.push(*column, &reading.field);
        }
    }

    /// Each column's name, with the type that it is checked for.
    pub fn declarations(&self) -> impl Iterator<Item = (String, Declared)> {
        self.0.iter().filter_map(|(_, Reading { field, .. })| Some((field.name.clone(), field.declared.clone()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(column, _)| *column)
    }

    /// The rows that fail, column by column.
    pub fn bad_rows(&self, batch: &Batch) -> Result<Vec<BadRow>> {
        let mut bad = Vec::new();
        for (column, reading) in &self.0 {
            for (row, cell) in reading.cells(&batch.columns[*column])?.iter().enumerate() {
                if let Some(cell) = cell
                    && let Err(problem) = reading.value(cell)
                {
                    bad.push(BadRow { row, reason: reading.complaint(cell, &problem, None) });
                }
            }
        }
        Ok(bad)
    }
}
