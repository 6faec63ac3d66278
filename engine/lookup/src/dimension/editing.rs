//! Comparing a source row with a stored one, and making the stored rows that follow from that.

use super::columns::{Columns, Purpose, Rule};
use super::flag::Flag;
use super::rows::Rows;
use super::shape::Supply;
use crate::Result;
use crate::batch::{CellsBuilder, row};
use crate::error::failed;
use crate::origin::Origin;
use crate::types::Form;

/// What a source row did.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Unchanged,
    Inserted,
    Updated,
    NewVersion,
    Deleted,
}

impl Change {
    /// The value of `new_lookup_row`.
    pub fn code(self) -> &'static [u8] {
        match self {
            Self::Unchanged => b"0",
            Self::Inserted => b"1",
            Self::Updated => b"2",
            Self::NewVersion => b"3",
            Self::Deleted => b"4",
        }
    }
}

/// A stored row while it is being changed.
pub struct Draft<'a>(Vec<Option<&'a [u8]>>);

impl<'a> Draft<'a> {
    pub fn of(stored: &'a [u8]) -> Self {
        Self(row::cells(stored).collect())
    }

    pub fn set(&mut self, column: usize, cell: Option<&'a [u8]>) {
        self.0[column] = cell;
    }

    pub fn set_flag(&mut self, flag: &'a Option<Flag>, truth: bool) {
        if let Some(flag) = flag {
            self.set(flag.column, flag.cell(truth));
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.0.iter().for_each(|&cell| row::put(out, cell));
    }

    pub fn finish(&self) -> Vec<u8> {
        let mut stored = Vec::with_capacity(self.0.iter().map(|cell| 1 + cell.map_or(0, <[u8]>::len)).sum());
        self.write(&mut stored);
        stored
    }
}

pub fn is_set(flag: &Option<Flag>, stored: &[u8]) -> bool {
    flag.as_ref().is_some_and(|flag| flag.is_set_in(stored))
}

/// One row of the source.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub columns: &'a Columns,
    pub rows: &'a Rows,
    pub row: usize,
}

impl<'a> Incoming<'a> {
    pub fn cell(&self, column: usize) -> Option<&'a [u8]> {
        self.rows.incoming[column].get(self.row)
    }

    pub fn line(&self) -> u64 {
        self.rows.source.lines[self.row]
    }

    fn is_same(&self, rule: &Rule, old: Option<&[u8]>, given: Option<&[u8]>) -> bool {
        match (old, given) {
            (Some(old), Some(given)) => {
                old == given || rule.reading.are_same(old, given, self.columns.matching.timezone)
            }
            (_, None) => old.is_none() || rule.keeps_on_null,
            (None, Some(_)) => false,
        }
    }

    /// The columns with this purpose in which it would change a stored row.
    pub fn changes(&self, purpose: Purpose, stored: &[u8]) -> impl Iterator<Item = usize> {
        let all = row::cells(stored).zip(&self.columns.rules).enumerate();
        all.filter(move |&(column, (old, rule))| rule.purpose == purpose && !self.is_same(rule, old, self.cell(column)))
            .map(|(column, _)| column)
    }

    pub fn differs(&self, purpose: Purpose, stored: &[u8]) -> bool {
        self.changes(purpose, stored).next().is_some()
    }

    /// A stored row with this one's values.
    pub fn over(&self, stored: &'a [u8]) -> Draft<'a> {
        let mut draft = Draft::of(stored);
        for &column in &self.columns.values {
            let (rule, old, given) = (&self.columns.rules[column], draft.0[column], self.cell(column));
            // An equal value of another sort must not replace SQLite's own.
            let keeps_sort = rule.reading.field.form == Form::Mixed && self.is_same(rule, old, given);
            if !(keeps_sort || (rule.keeps_on_null && given.is_none())) {
                draft.set(column, given);
            }
        }
        draft
    }

    /// Writes the row for a new key, or for the version that follows `last`.
    pub fn write_new(
        &self,
        last: Option<&[u8]>,
        is_inferred: bool,
        highest: &mut i64,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let columns = self.columns;
        let carried = last.map(|last| self.over(last));
        let flag = |flag: &'a Option<Flag>, truth| flag.as_ref().and_then(|flag| flag.cell(truth));
        for (column, rule) in columns.rules.iter().enumerate() {
            match (rule.supply, &carried) {
                (Supply::Source(_), Some(carried)) => row::put(out, carried.0[column]),
                (Supply::Source(_) | Supply::ValidFrom, _) => row::put_from(out, &self.rows.incoming[column], self.row),
                (Supply::Sequence, _) => {
                    *highest = highest.checked_add(1).ok_or_else(|| failed!(Limit, "the sequence has run out"))?;
                    row::put(out, Some(itoa::Buffer::new().format(*highest).as_bytes()));
                }
                (Supply::ValidTo, _) => {
                    row::put(out, columns.timeline.as_ref().and_then(|own| own.open_end.as_deref()))
                }
                (Supply::CurrentFlag, _) => row::put(out, flag(&columns.current_flag, true)),
                (Supply::DeletedFlag, _) => row::put(out, flag(&columns.deleted_flag, false)),
                (Supply::InferredFlag, _) => row::put(out, flag(&columns.inferred_flag, is_inferred)),
                (Supply::Nothing, _) => row::put(out, None),
            }
        }
        Ok(())
    }

    /// Whether `--update-when` lets it change a stored row.
    pub fn may_update(&self, stored: &[u8], origin: &Origin) -> Result<bool> {
        let Some(condition) = &self.columns.update_when else { return Ok(true) };
        let mut cells = CellsBuilder::default();
        for cell in row::cells(stored) {
            cells.push(cell);
        }
        let mut both = self.rows.source.take(&[self.row as u32])?;
        both.columns.extend(cells.finish_columns(self.columns.rules.len()));
        Ok(!condition.select(&both, origin, None)?.is_empty())
    }
}
