//! What each source row does to a cache that keeps versions.
//!
//! Only a key's last version is ever closed or reopened, and a new one starts no earlier than that ends. So versions
//! never overlap, and at most the last is current.

use std::collections::BTreeSet;

use lookaside_store::probe::{Found, Probes};

use super::Columns;
use super::changes::Write;
use super::columns::Purpose;
use super::editing::{Change, Draft, Incoming, is_set};
use super::history::{History, Version};
use super::outcome::Outcome;
use super::rows::{Intent, Rows};
use super::snapshot::Sighting;
use super::timeline::Timeline;
use super::working::{Working, span_of};
use crate::Result;
use crate::batch::{BadRow, row};
use crate::error::usage;
use crate::flow::Context;
use crate::options::Action;

pub struct Versions<'a> {
    pub columns: &'a Columns,
    pub timeline: &'a Timeline,
    pub action: Action,
    /// Whether the source is a snapshot, and a later one has been loaded already.
    pub is_superseded: bool,
    pub context: &'a Context<'a>,
}

/// What became of one source row.
enum Applied {
    /// `old` is the version that it met, if any. `new` is one that it added.
    Done {
        change: Change,
        old: Option<Version>,
        new: Option<Version>,
    },
    Bad(String),
}

impl Applied {
    fn to(old: Option<Version>, change: Change) -> Self {
        Self::Done { change, old, new: None }
    }
}

impl Versions<'_> {
    /// Applies the first of the `active` rows, and as many more as `most_bytes` has room for. Returns how many.
    pub fn apply(
        &self,
        working: &mut Working,
        rows: &Rows,
        active: &[usize],
        outcome: &mut Outcome,
        most_bytes: usize,
    ) -> Result<usize> {
        let mut done = 0;
        for window in active.chunks(working.store.useful_window(self.context.budget.tuning.window())) {
            self.read_ahead(working, rows, window)?;
            for &row in window {
                if outcome.memory_bytes() > most_bytes {
                    return Ok(done);
                }
                let incoming = Incoming { columns: self.columns, rows, row };
                let (key, line) = (rows.keys.get(row), incoming.line());
                let history = History { columns: self.columns, timeline: self.timeline, working, key, line };
                let mut event = Event { versions: self, history, incoming, time: rows.times.get(row) };
                match event.apply()? {
                    Applied::Done { change, old, new } => {
                        let [old, new] = [&old, &new].map(|version| version.as_ref().map(|own| own.row.as_slice()));
                        outcome.note(change, old, new.or(old));
                    }
                    Applied::Bad(reason) => outcome.bad.push(BadRow { row, reason }),
                }
                done += 1;
            }
        }
        Ok(done)
    }

    /// Gives the earlier versions of each key what the pass has written only to the last.
    pub fn finish(&self, working: &mut Working) -> Result<()> {
        let Some(overwritten) = &mut working.effects.overwritten else { return Ok(()) };
        let mut records = overwritten.read()?;
        records.next_record()?;
        while let Some(key) = records.current().map(|record| record.key.to_vec()) {
            self.context.check_cancelled()?;
            let mut changed = BTreeSet::new();
            while let Some(record) = records.current().filter(|record| record.key == key) {
                changed
                    .extend(record.value.as_chunks().0.iter().map(|&column| usize::from(u16::from_le_bytes(column))));
                records.next_record()?;
            }
            History { columns: self.columns, timeline: self.timeline, working, key: &key, line: 0 }
                .overwrite_earlier(&changed)?;
        }
        Ok(())
    }

    /// Brings in the pages of these keys' last versions together, from the disk or into the processor's cache.
    fn read_ahead(&self, working: &mut Working, rows: &Rows, window: &[usize]) -> Result<()> {
        if window.len() == 1 {
            return Ok(());
        }
        let mut probes = Probes { reverse: true, limit: 1, ..Probes::default() };
        for &row in window {
            let span = span_of(rows.keys.get(row));
            probes.keys.push(&span.low);
            probes.ends.push(&span.high);
        }
        Ok(working.store.probe(&probes, &mut Found::new(self.context.budget.found_bytes()))?)
    }
}

/// One source row, and the versions of its key.
struct Event<'a> {
    versions: &'a Versions<'a>,
    history: History<'a>,
    incoming: Incoming<'a>,
    /// When it took effect, encoded.
    time: &'a [u8],
}

impl Event<'_> {
    fn apply(&mut self) -> Result<Applied> {
        let Versions { columns, action, .. } = *self.versions;
        let is_delete = self.incoming.rows.intents[self.incoming.row] == Intent::Delete;
        let Some(last) = self.history.last()? else {
            return if is_delete { Ok(Applied::to(None, Change::Unchanged)) } else { self.insert(None) };
        };
        if action == Action::InsertOnly {
            return self.find(last);
        }
        let end = self.end_of(&last)?;
        if let Some(seen) = &mut self.history.working.effects.seen {
            match &end {
                _ if is_delete => Sighting::Deleted.record(self.history.key, seen)?,
                Some(end) if self.time < &end[..] => Sighting::BeforeItsDelete.record(self.history.key, seen)?,
                _ => {}
            }
        }
        match end {
            None if !is_delete && is_set(&columns.inferred_flag, &last.row) => self.fill_in(last),
            // An inferred version's start is only that of the first fact.
            None if is_delete && (self.time >= &last.start[..] || is_set(&columns.inferred_flag, &last.row)) => {
                self.delete(last)
            }
            None if self.time >= &last.start[..] => self.change(last),
            Some(end) if is_delete && self.time >= &end[..] => Ok(Applied::to(Some(last), Change::Unchanged)),
            Some(end)
                if self.time == end && (last.start == end || !self.incoming.differs(Purpose::History, &last.row)) =>
            {
                self.reopen(last)
            }
            Some(end) if self.time >= &end[..] => self.insert(Some(last)),
            _ => self.compare_with_the_past(is_delete),
        }
    }

    fn end_of(&self, version: &Version) -> Result<Option<Vec<u8>>> {
        self.versions.timeline.end_of(&version.row, &self.versions.columns.current_flag)
    }

    fn new_version(&mut self, last: Option<&Version>) -> Result<Version> {
        let mut new = Version { start: self.time.to_vec(), row: Vec::new() };
        let is_inferred = self.versions.action == Action::InsertOnly;
        let highest = &mut self.history.working.effects.highest;
        self.incoming.write_new(last.map(|last| &last.row[..]), is_inferred, highest, &mut new.row)?;
        self.history.add(if last.is_some() { Write::NewVersion } else { Write::NewKey }, &new)?;
        Ok(new)
    }

    /// A key that is new, or that comes back after `last` was deleted.
    fn insert(&mut self, last: Option<Version>) -> Result<Applied> {
        if self.versions.action == Action::UpdateOnly {
            return Ok(Applied::to(None, Change::Unchanged));
        }
        if let Some(last) = &last {
            self.overwrite_all(last)?;
        }
        let new = self.new_version(last.as_ref())?;
        self.history.working.effects.keys_gained += 1;
        Ok(Applied::Done { change: Change::Inserted, old: None, new: Some(new) })
    }

    /// The version in force, for an upsert that only inserts. An inferred one reaches back to its earliest fact.
    fn find(&mut self, last: Version) -> Result<Applied> {
        let is_inferred = is_set(&self.versions.columns.inferred_flag, &last.row);
        if is_inferred && self.time < &last.start[..] && self.end_of(&last)?.is_none() {
            self.rewrite(&last, Draft::of(&last.row))?;
            return Ok(Applied::to(Some(last), Change::Updated));
        }
        let started = if self.time >= &last.start[..] { Some(last) } else { self.history.started_by(self.time)? };
        let Some(version) = started else { return Ok(Applied::to(None, Change::Unchanged)) };
        let holds = self.end_of(&version)?.is_none_or(|end| self.time < &end[..]);
        Ok(Applied::to(holds.then_some(version), Change::Unchanged))
    }

    /// Updates a version in place. If it is the first and starts after this row, it now starts with it.
    fn rewrite(&mut self, old: &Version, draft: Draft) -> Result<()> {
        let mut new = Version { start: old.start.clone(), row: draft.finish() };
        if self.time < &old.start[..] && self.history.first()?.is_some_and(|first| first.start == old.start) {
            let column = self.versions.timeline.start.column;
            let mut moved = Draft::of(&new.row);
            moved.set(column, self.incoming.cell(column));
            new = Version { start: self.time.to_vec(), row: moved.finish() };
        }
        self.history.replace(Write::Update, old, &new)
    }

    fn fill_in(&mut self, inferred: Version) -> Result<Applied> {
        let mut draft = self.incoming.over(&inferred.row);
        draft.set_flag(&self.versions.columns.inferred_flag, false);
        self.rewrite(&inferred, draft)?;
        Ok(Applied::to(Some(inferred), Change::Updated))
    }

    /// No version ends before it starts.
    fn delete(&mut self, current: Version) -> Result<Applied> {
        let timeline = self.versions.timeline;
        let start = row::cells(&current.row).nth(timeline.start.column).flatten();
        let end = if self.time < &current.start[..] { start } else { self.incoming.cell(timeline.end.column) };
        self.history.close(&current, end, true)?;
        Ok(Applied::to(Some(current), Change::Deleted))
    }

    fn change(&mut self, current: Version) -> Result<Applied> {
        let incoming = self.incoming;
        let has_new_history = incoming.differs(Purpose::History, &current.row);
        let is_change =
            has_new_history || (!self.versions.is_superseded && incoming.differs(Purpose::Value, &current.row));
        if !is_change || !incoming.may_update(&current.row, &self.versions.context.origin)? {
            return Ok(Applied::to(Some(current), Change::Unchanged));
        }
        let overwritten = self.overwrite_all(&current)?;
        if !has_new_history || self.time == current.start {
            self.rewrite(&current, incoming.over(&current.row))?;
            return Ok(Applied::to(Some(current), Change::Updated));
        }
        let end = incoming.cell(self.versions.timeline.end.column);
        self.history.close(overwritten.as_ref().unwrap_or(&current), end, false)?;
        let new = self.new_version(Some(&current))?;
        Ok(Applied::Done { change: Change::NewVersion, old: Some(current), new: Some(new) })
    }

    /// A key that comes back at the very time of its delete was never gone.
    fn reopen(&mut self, last: Version) -> Result<Applied> {
        self.overwrite_all(&last)?;
        let mut draft = self.history.reopened(self.incoming.over(&last.row));
        draft.set_flag(&self.versions.columns.inferred_flag, false);
        self.rewrite(&last, draft)?;
        self.history.working.effects.keys_gained += 1;
        Ok(Applied::to(Some(last), Change::Updated))
    }

    /// Gives every version the values without history in which this row differs from the last. Returns the last as
    /// it then is, if there are any.
    fn overwrite_all(&mut self, last: &Version) -> Result<Option<Version>> {
        let changed: BTreeSet<_> = self.incoming.changes(Purpose::Value, &last.row).collect();
        if changed.is_empty() {
            return Ok(None);
        }
        self.check_has_no_history(&changed, last)?;
        let mut draft = Draft::of(&last.row);
        changed.iter().for_each(|&column| draft.set(column, self.incoming.cell(column)));
        let new = Version { start: last.start.clone(), row: draft.finish() };
        self.history.replace(Write::Update, last, &new)?;
        match &mut self.history.working.effects.overwritten {
            // A key may get many versions in one run, and the earlier ones need only the last of these values.
            Some(later) => {
                let columns: Vec<_> = changed.iter().flat_map(|&column| (column as u16).to_le_bytes()).collect();
                later.push(self.history.key, &columns)?;
            }
            None => self.history.overwrite_earlier(&changed)?,
        }
        Ok(Some(new))
    }

    /// Without any `--history`, versions that differ show that the option has been forgotten.
    fn check_has_no_history(&mut self, changed: &BTreeSet<usize>, last: &Version) -> Result<()> {
        let columns = self.versions.columns;
        if columns.has(Purpose::History) {
            return Ok(());
        }
        self.history.each_before(&last.start, |_, version| {
            let differs = |&&column: &&usize| row::cells(&version.row).nth(column) != row::cells(&last.row).nth(column);
            let Some(&column) = changed.iter().find(differs) else { return Ok(()) };
            let name = &columns.layout.fields[column].name;
            Err(usage!(
                "the versions of a key differ in {name:?}, and this upsert would overwrite them all; give --history"
            ))
        })
    }

    /// A row from before the key's last change. It is fine if the versions already say what it does.
    fn compare_with_the_past(&mut self, is_delete: bool) -> Result<Applied> {
        let Some(version) = self.history.started_by(self.time)? else {
            let reason = "the change is earlier than the first version of its key";
            return Ok(if is_delete { Applied::to(None, Change::Unchanged) } else { Applied::Bad(reason.into()) });
        };
        let end = self.end_of(&version)?;
        let is_past = |or_at: bool| end.as_deref().is_some_and(|end| self.time > end || (or_at && self.time == end));
        let objection = match is_delete {
            true if is_past(true) || self.time == version.start => None,
            true => Some("the key was then live".into()),
            false if is_past(false) => Some("the key had then been deleted".into()),
            false => self.incoming.changes(Purpose::History, &version.row).next().map(|column| {
                format!("the version then in force has another {:?}", self.versions.columns.layout.fields[column].name)
            }),
        };
        let Some(objection) = objection else { return Ok(Applied::to(Some(version), Change::Unchanged)) };
        let is_last = self.history.after(&version.start)?.is_none();
        let hint = if is_last && self.versions.timeline.open_end.is_none() {
            " (if current versions have an end such as 2099-12-31, give it as --open-end)"
        } else {
            ""
        };
        let what = if is_delete { "delete" } else { "change" };
        Ok(Applied::Bad(format!("the {what} is earlier than the last one of its key, and {objection}{hint}")))
    }
}
