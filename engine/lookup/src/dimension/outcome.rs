//! What some rows came to: their counts, the columns that they are given, and those that turned out bad.

use std::ops::Range;

use super::Columns;
use super::editing::Change;
use super::rows::{Intent, Rows};
use crate::Result;
use crate::batch::{BadRow, Batch, CellsBuilder, row};
use crate::stats::Counts;

pub struct Outcome<'a> {
    columns: &'a Columns,
    has_old_values: bool,
    /// The added columns, row by row, of the rows that were applied.
    added: CellsBuilder,
    pub counts: Counts,
    /// In order.
    pub bad: Vec<BadRow>,
}

/// Some rows of the source on their way out of the step.
pub struct Leaving {
    /// With the added columns, and without the bad rows.
    pub batch: Batch,
    pub bad: Vec<BadRow>,
}

impl<'a> Outcome<'a> {
    pub fn new(columns: &'a Columns, has_old_values: bool) -> Self {
        Self { columns, has_old_values, added: CellsBuilder::default(), counts: Counts::default(), bad: Vec::new() }
    }

    pub fn memory_bytes(&self) -> usize {
        self.added.memory_bytes()
    }

    /// `old` is the stored row that a source row met, and `own` the one whose surrogate key it gets.
    pub fn note(&mut self, change: Change, old: Option<&[u8]>, own: Option<&[u8]>) {
        let counts = &mut self.counts;
        counts.hits += u64::from(old.is_some());
        counts.misses += u64::from(old.is_none());
        match change {
            Change::Unchanged => {}
            Change::Inserted => counts.inserted += 1,
            Change::Updated => counts.updated += 1,
            Change::NewVersion => counts.new_versions += 1,
            Change::Deleted => counts.deleted += 1,
        }
        self.add(change, old, own);
    }

    fn add(&mut self, change: Change, old: Option<&[u8]>, own: Option<&[u8]>) {
        if let Some(sequence) = self.columns.sequence {
            self.added.push(row::cells(own.unwrap_or_default()).nth(sequence).flatten());
        }
        self.added.push(Some(change.code()));
        if self.has_old_values {
            let old: Vec<_> = row::cells(old.unwrap_or_default()).collect();
            for &column in &self.columns.values {
                self.added.push(old.get(column).copied().flatten());
            }
        }
    }

    /// `range` is the rows that it covers, whether or not they were applied. Adds to the counts.
    pub fn finish(mut self, rows: &Rows, range: Range<usize>, counts: &mut Counts) -> Result<Leaving> {
        let width = self.columns.added.len();
        let applied = self.added.spans.len() / width;
        counts.add(self.counts);
        if applied == rows.source.len() {
            let mut batch = rows.source.clone();
            batch.columns.extend(self.added.finish_columns(width));
            return Ok(Leaving { batch, bad: Vec::new() });
        }
        // Every row that was skipped shares this one.
        self.add(Change::Unchanged, None, None);
        let mut late = self.bad.into_iter().peekable();
        let (mut kept, mut places, mut bad) = (Vec::new(), Vec::new(), Vec::new());
        let mut next_place = 0;
        for row in range {
            let known = rows.source.problem(row).map(|reason| BadRow { row, reason: reason.into() });
            if let Some(own) = known.or_else(|| late.next_if(|bad| bad.row == row)) {
                bad.push(own);
                continue;
            }
            kept.push(row as u32);
            if rows.intents[row] == Intent::Nothing {
                places.push(applied as u32);
                counts.skipped += 1;
            } else {
                places.push(next_place);
                next_place += 1;
            }
        }
        counts.bad_rows += bad.len() as u64;
        let mut batch = rows.source.take(&kept)?;
        for column in self.added.finish_columns(width) {
            batch.columns.push(column.take(&places)?);
        }
        Ok(Leaving { batch, bad })
    }
}
