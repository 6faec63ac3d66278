//! What each source row does to a cache that has one row for each key.

use lookaside_store::btree::Verdict;
use lookaside_store::probe::Probes;

use super::Columns;
use super::changes::{RowChange, Write};
use super::columns::Purpose;
use super::editing::{Change, Draft, Incoming, is_set};
use super::outcome::Outcome;
use super::rows::{Intent, Rows};
use super::working::{Effects, Working};
use crate::flow::Context;
use crate::options::Action;
use crate::{Error, Result};

/// Why the store stopped before the last key.
enum Halt {
    /// The cached values that the rows have gathered must go out first.
    Full,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Plain<'a> {
    pub columns: &'a Columns,
    pub action: Action,
    pub context: &'a Context<'a>,
}

impl Plain<'_> {
    /// Applies the first of the `active` rows, and as many more as `most_bytes` has room for. Returns how many.
    pub fn apply(
        &self,
        working: &mut Working,
        rows: &Rows,
        active: &[usize],
        outcome: &mut Outcome,
        most_bytes: usize,
    ) -> Result<usize> {
        let mut probes = Probes::default();
        for &row in active {
            probes.keys.push(rows.keys.get(row));
        }
        let Working { store, effects } = working;
        let mut done = 0;
        let ended = store.upsert_each(&probes, self.context.budget.tuning.window(), |probe, old, new| {
            if outcome.memory_bytes() > most_bytes {
                return Err(Halt::Full);
            }
            let incoming = Incoming { columns: self.columns, rows, row: active[probe] };
            let old = old.filter(|row| !row.is_empty());
            let (change, verdict) = self.decide(incoming, old, new, effects)?;
            outcome.note(change, old, old.or(Some(new)));
            done += 1;
            Ok(verdict)
        });
        match ended {
            Err(Halt::Failed(error)) => Err(error),
            Ok(()) | Err(Halt::Full) => Ok(done),
        }
    }

    fn decide(
        &self,
        incoming: Incoming,
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        effects: &mut Effects,
    ) -> Result<(Change, Verdict)> {
        let Columns { deleted_flag, inferred_flag, .. } = self.columns;
        let (key, line) = (incoming.rows.keys.get(incoming.row), incoming.line());
        let unchanged = Ok((Change::Unchanged, Verdict::Leave));
        let (change, write) = match (incoming.rows.intents[incoming.row], old) {
            (Intent::Delete, Some(old)) if !is_set(deleted_flag, old) => {
                return Ok((Change::Deleted, self.delete(key, old, new, line, effects)?));
            }
            (Intent::Upsert, None) if self.action != Action::UpdateOnly => {
                incoming.write_new(None, self.action == Action::InsertOnly, &mut effects.highest, new)?;
                effects.keys_gained += 1;
                (Change::Inserted, Write::NewKey)
            }
            (Intent::Upsert, Some(old)) if self.action != Action::InsertOnly => {
                let returns = is_set(deleted_flag, old);
                let is_change = returns || incoming.differs(Purpose::Value, old);
                if !(is_set(inferred_flag, old) || (is_change && incoming.may_update(old, &self.context.origin)?)) {
                    return unchanged;
                }
                let mut draft = incoming.over(old);
                draft.set_flag(deleted_flag, false);
                draft.set_flag(inferred_flag, false);
                draft.write(new);
                effects.keys_gained += i64::from(returns);
                (Change::Updated, Write::Update)
            }
            _ => return unchanged,
        };
        effects.record(key, RowChange { write, row: new, old_start: None, line })?;
        Ok((change, Verdict::Write))
    }

    /// Deletes a live key, or marks it as deleted.
    pub fn delete(
        &self,
        key: &[u8],
        old: &[u8],
        new: &mut Vec<u8>,
        line: u64,
        effects: &mut Effects,
    ) -> Result<Verdict> {
        effects.keys_gained -= 1;
        if self.columns.deleted_flag.is_none() {
            effects.record(key, RowChange { write: Write::Delete, row: old, old_start: None, line })?;
            return Ok(if effects.is_partial { Verdict::Write } else { Verdict::Remove });
        }
        let mut draft = Draft::of(old);
        draft.set_flag(&self.columns.deleted_flag, true);
        draft.write(new);
        effects.record(key, RowChange { write: Write::Close, row: new, old_start: None, line })?;
        Ok(Verdict::Write)
    }
}
