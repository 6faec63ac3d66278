//! One key's versions in the store. Each has the key and then its start as its own key, so they lie in order.

use std::collections::BTreeSet;

use lookaside_store::btree::Verdict;
use lookaside_store::probe::Span;

use super::Columns;
use super::changes::{RowChange, Write};
use super::editing::Draft;
use super::timeline::Timeline;
use super::working::{Entry, Working, first_in, span_of};
use crate::batch::row;
use crate::key::NULL_FIRST;
use crate::{Error, Result};

pub struct Version {
    /// Encoded. A null sorts first.
    pub start: Vec<u8>,
    pub row: Vec<u8>,
}

pub struct History<'a> {
    pub columns: &'a Columns,
    pub timeline: &'a Timeline,
    pub working: &'a mut Working,
    pub key: &'a [u8],
    /// That of the source row which is changing it.
    pub line: u64,
}

impl<'a> History<'a> {
    fn first_of(&mut self, span: Span) -> Result<Option<Version>> {
        let version = |Entry { mut key, row }| {
            key.drain(..self.key.len());
            Version { start: key, row }
        };
        Ok(first_in(&mut self.working.store, span)?.map(version))
    }

    /// The least store key above that of the version which starts at `time`.
    fn just_after(&self, time: &[u8]) -> Vec<u8> {
        [self.key, time, &[0]].concat()
    }

    pub fn first(&mut self) -> Result<Option<Version>> {
        self.first_of(span_of(self.key))
    }

    pub fn last(&mut self) -> Result<Option<Version>> {
        self.first_of(Span { reverse: true, ..span_of(self.key) })
    }

    /// The latest that starts at `time` or before.
    pub fn started_by(&mut self, time: &[u8]) -> Result<Option<Version>> {
        self.first_of(Span { high: self.just_after(time), reverse: true, ..span_of(self.key) })
    }

    pub fn after(&mut self, start: &[u8]) -> Result<Option<Version>> {
        self.first_of(Span { low: self.just_after(start), ..span_of(self.key) })
    }

    /// Adds a version that starts after all others.
    pub fn add(&mut self, write: Write, new: &Version) -> Result<()> {
        self.put(new)?;
        self.record(&new.start, RowChange { write, row: &new.row, old_start: None, line: self.line })
    }

    /// Only the first version may be given another start, and only an earlier one.
    pub fn replace(&mut self, write: Write, old: &Version, new: &Version) -> Result<()> {
        if new.start != old.start {
            self.working.store.upsert::<Error>(&[self.key, &old.start].concat(), |_, _| Ok(Verdict::Remove))?;
        }
        self.put(new)?;
        let old_start = row::cells(&old.row).nth(self.timeline.start.column).flatten();
        self.record(&new.start, RowChange { write, row: &new.row, old_start, line: self.line })
    }

    /// Ends a current version. `end` is a cell.
    pub fn close(&mut self, version: &Version, end: Option<&[u8]>, is_delete: bool) -> Result<()> {
        let mut draft = Draft::of(&version.row);
        draft.set(self.timeline.end.column, end);
        draft.set_flag(&self.columns.current_flag, false);
        if is_delete {
            draft.set_flag(&self.columns.deleted_flag, true);
            self.working.effects.keys_gained -= 1;
        }
        self.replace(Write::Close, version, &Version { start: version.start.clone(), row: draft.finish() })
    }

    /// A closed version as it is when it is current again.
    pub fn reopened<'d>(&self, mut draft: Draft<'d>) -> Draft<'d>
    where
        'a: 'd,
    {
        draft.set(self.timeline.end.column, self.timeline.open_end.as_deref());
        draft.set_flag(&self.columns.current_flag, true);
        draft.set_flag(&self.columns.deleted_flag, false);
        draft
    }

    /// Shows `visit` each version before the one that starts at `end`.
    pub fn each_before(&mut self, end: &[u8], mut visit: impl FnMut(&mut Self, &Version) -> Result<()>) -> Result<()> {
        let mut next = self.first()?;
        while let Some(version) = next.filter(|version| &version.start[..] < end) {
            visit(self, &version)?;
            next = self.after(&version.start)?;
        }
        Ok(())
    }

    /// Gives every version the values that the last has in these columns.
    pub fn overwrite_earlier(&mut self, columns: &BTreeSet<usize>) -> Result<()> {
        let Some(last) = self.last()? else { return Ok(()) };
        let cells: Vec<_> = row::cells(&last.row).collect();
        self.each_before(&last.start, |history, old| {
            let mut draft = Draft::of(&old.row);
            columns.iter().for_each(|&column| draft.set(column, cells[column]));
            let new = Version { start: old.start.clone(), row: draft.finish() };
            if new.row == old.row { Ok(()) } else { history.replace(Write::Update, old, &new) }
        })
    }

    fn put(&mut self, version: &Version) -> Result<()> {
        self.working.store.upsert(&[self.key, &version.start].concat(), |_, new| {
            new.extend_from_slice(&version.row);
            Ok(Verdict::Write)
        })
    }

    /// An inferred version's start may move, so where there are such the log knows the first version as just that.
    fn record(&mut self, start: &[u8], change: RowChange) -> Result<()> {
        if self.working.effects.log.is_none() {
            return Ok(());
        }
        let is_movable =
            self.columns.inferred_flag.is_some() && self.first()?.is_some_and(|first| first.start == start);
        self.working.effects.record(&[self.key, if is_movable { &[NULL_FIRST] } else { start }].concat(), change)
    }
}
