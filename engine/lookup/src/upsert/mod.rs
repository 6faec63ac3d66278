//! A dynamic lookup: each source row sees the cache as the rows before it left it, and may change it.

mod plan;
mod restart;
mod target;

use std::sync::OnceLock;

use lookaside_store::{Probes, Reservation, Store, Writer};
use parking_lot::Mutex;
pub use plan::Columns;
pub use restart::Intent;
use target::Target;

use crate::Result;
use crate::batch::{Batch, Cells, CellsBuilder, Column, row};
use crate::cache::{Provenance, Saved, Upserts};
use crate::error::failed;
use crate::job::{Context, Part, Rejects};
use crate::key::{Encoded, Kind, MOST_KEY_BYTES};
use crate::options::{Action, OnBadRow, UpsertOptions};
use crate::read::Reader;
use crate::stats::{Counts, LookupStats};

pub struct Stage {
    pub name: String,
    options: UpsertOptions,
    pub columns: Columns,
    pub rejects: Option<Rejects>,
    provenance: Provenance,
    /// The cache's name, if it is kept.
    kept_as: Option<String>,
    /// What a killed run of the same command may have committed, and what this one will.
    intent: OnceLock<Intent>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Dropped before the writer, so that no write is in flight when the lock goes.
    store: Option<Store>,
    writer: Option<Writer>,
    /// The version that is carried on, or else the table that fills a new one.
    saved: Option<Saved>,
    from: Option<Reader>,
    target: Option<Target>,
    /// The mark on the version that was there when the run began.
    last_token: String,
    prepared: Option<lookaside_store::Prepared>,
    highest: i64,
    stats: LookupStats,
}

/// A value of `new_lookup_row`.
type Change = [u8; 1];

const UNCHANGED: Change = *b"0";
const INSERTED: Change = *b"1";
const UPDATED: Change = *b"2";

/// What the rows of one batch came to.
#[derive(Default)]
struct Outcome {
    /// The added columns, row by row.
    cells: CellsBuilder,
    /// For a target: each new row of the cache, after what was done.
    changes: CellsBuilder,
    counts: Counts,
}

impl Stage {
    pub fn open(&self, memory: Reservation, context: &Context) -> Result<()> {
        let started = std::time::Instant::now();
        let state = &mut *self.state.lock();
        let config = context.budget.store_config(0, 1)?;
        let mut store = match (&state.writer, &state.saved) {
            (Some(writer), Some(_)) => writer.continued_store(config, memory)?,
            (Some(writer), None) => writer.empty_store(config, memory)?,
            (None, _) => Store::temporary(&context.budget.disk, config, memory)?,
        };
        let table =
            state.from.as_ref().map_or_else(|| format!("the cache {:?}", self.name), |from| from.origin.name.clone());
        if let Some(from) = state.from.take() {
            let highest;
            (store, highest) = self.columns.fill(store, from, context)?;
            state.highest = state.highest.max(highest);
        }
        self.columns.check_unique(&mut store, &table)?;
        // So many rows will want most pages, which come sooner in order and on several threads.
        let wants_most = context.source_rows.is_some_and(|rows| rows > store.data_pages() as u64);
        if wants_most && store.fits() && context.budget.tuning.window() > 1 {
            store.read_all(context.budget.threads)?;
        }
        state.store = Some(store);
        state.stats.build_seconds = started.elapsed().as_secs_f64();
        Ok(())
    }

    pub fn process(&self, batch: Batch, part: Part, context: &Context) -> Result<Batch> {
        let parts: Vec<Encoded> =
            self.columns.keys.iter().map(|operand| operand.encode(&batch)).collect::<Result<_>>()?;
        let (mut probes, mut good, mut bad) = (Probes::default(), Vec::new(), Vec::new());
        for row in 0..batch.len() {
            parts.iter().for_each(|part| probes.keys.open().extend_from_slice(part.values.get(row)));
            let null = parts.iter().zip(&self.columns.keys).find(|(part, _)| part.values.get(row).is_empty());
            let problem = match null.map(|(part, operand)| {
                (part.bad.binary_search_by_key(&row, |bad| bad.0).map(|at| &part.bad[at].1), operand)
            }) {
                Some((Ok(problem), _)) => problem.clone(),
                Some((Err(_), operand)) => format!("column {:?}: the key is null", operand.field.name),
                None if probes.keys.pending().len() > MOST_KEY_BYTES + 16 * parts.len() => {
                    "the key is over the limit of 8 KiB".into()
                }
                None => {
                    probes.keys.end_record();
                    good.push(row as u32);
                    continue;
                }
            };
            if self.options.on_bad_row == OnBadRow::Fail {
                return Err(failed!(
                    "{}: {problem}; --on-bad-row reject sets such rows aside",
                    context.origin.at(batch.lines[row])
                ));
            }
            probes.keys.truncate(good.len());
            bad.push((row as u32, problem));
        }
        if let Some(rejects) = &self.rejects {
            rejects.write(
                &batch,
                &bad.iter().map(|bad| bad.0).collect::<Vec<_>>(),
                bad.iter().map(|bad| bad.1.as_str()),
                part,
            )?;
        }
        let mut batch = if bad.is_empty() { batch } else { batch.take(&good)? };
        let incoming = self.columns.incoming(&batch, &context.origin)?;
        let outcome = part.turn.in_order(part.gate, part.is_last, || {
            let (state, mut outcome) = (&mut *self.state.lock(), Outcome::default());
            let State { store, highest, target, .. } = state;
            store.as_mut().expect("opened").upsert_each(&probes, context.budget.tuning.window(), |row, old, new| {
                let key = target.as_ref().map(|_| probes.keys.get(row));
                let change = self.decide(highest, (&batch, &incoming, row), old, new, context)?;
                self.note(&mut outcome, change, key, old, new);
                let gathered = outcome.cells.bytes.len() + outcome.changes.bytes.len();
                context.budget.check_gathered(gathered).map(|()| change != UNCHANGED)
            })?;
            state.stats.counts.add(Counts { bad_rows: bad.len() as u64, ..outcome.counts });
            state.target.as_mut().map(|target| target.stage(std::mem::take(&mut outcome.changes))).transpose()?;
            Ok(outcome)
        })?;
        batch.columns.extend(outcome.cells.finish_columns(self.columns.added.len()));
        Ok(batch)
    }

    /// Writes the row that the cache would have, and says what change that is. `incoming` has a column for each of the
    /// cache's, and none for the sequence.
    fn decide(
        &self,
        highest: &mut i64,
        (batch, incoming, row): (&Batch, &[Option<Cells>], usize),
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        context: &Context,
    ) -> Result<Change> {
        let (columns, action) = (&self.columns, self.options.action);
        let given = |column: usize| incoming[column].as_ref().and_then(|cells| cells.get(row));
        Ok(match old {
            None if action == Action::UpdateOnly => UNCHANGED,
            None => {
                let step = columns.sequence.is_some().into();
                *highest = highest.checked_add(step).ok_or_else(|| failed!("the sequence has run out"))?;
                let mut digits = itoa::Buffer::new();
                let next = Some(digits.format(*highest).as_bytes());
                (0..incoming.len()).for_each(|column| {
                    row::put(new, if Some(column) == columns.sequence { next } else { given(column) })
                });
                INSERTED
            }
            Some(_) if action == Action::InsertOnly => UNCHANGED,
            Some(old) => {
                let mut is_changed = false;
                for (column, (old, rule)) in row::cells(old).zip(&columns.rules).enumerate() {
                    let value = if rule.is_fixed { old } else { given(column).or(old.filter(|_| rule.keeps_on_null)) };
                    is_changed =
                        is_changed || (!rule.is_ignored && value != old && !columns.are_equal(column, [old, value])?);
                    row::put(new, value);
                }
                if is_changed && columns.may_update(batch, row, old, context)? { UPDATED } else { UNCHANGED }
            }
        })
    }

    /// The key is given if there is a target.
    fn note(&self, outcome: &mut Outcome, change: Change, key: Option<&[u8]>, old: Option<&[u8]>, new: &[u8]) {
        let Outcome { cells, changes, counts } = outcome;
        *if old.is_some() { &mut counts.hits } else { &mut counts.misses } += 1;
        counts.inserted += u64::from(change == INSERTED);
        counts.updated += u64::from(change == UPDATED);
        self.columns.sequence.inspect(|&sequence| cells.push(row::cells(old.unwrap_or(new)).nth(sequence).flatten()));
        cells.push(Some(&change));
        if self.options.old_values {
            let old: Vec<_> = row::cells(old.unwrap_or_default()).collect();
            self.columns.values.iter().for_each(|&column| cells.push(old.get(column).copied().flatten()));
        }
        if let Some(key) = key.filter(|_| change != UNCHANGED) {
            changes.push(Some(&change));
            changes.push(Some(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(key)).as_bytes()));
            row::cells(new).for_each(|cell| changes.push(cell));
        }
    }

    /// Does everything for the commit that can be undone.
    pub fn prepare(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        let token = self.intent.get().map(|intent| intent.token.clone()).unwrap_or_default();
        let sequence = self.columns.sequence.map(|column| &self.columns.layout.fields[column]);
        state.target.as_mut().map(|target| target.apply(&token, state.highest, sequence)).transpose()?;
        if let Some((writer, store)) = state.writer.as_mut().zip(state.store.as_mut()) {
            let upserts = Upserts {
                highest: state.highest,
                sequence: self.options.sequence.clone(),
                token,
                is_only_copy: state.target.is_none(),
            };
            let mut definition = crate::cache::Definition::new(
                &self.columns.layout,
                self.provenance.clone(),
                std::time::SystemTime::now(),
            );
            definition.upserts = Some(upserts);
            state.prepared = Some(writer.prepare(store, &definition.to_bytes())?);
        }
        Ok(())
    }

    /// The target first, then the cache, which can be loaded from it again.
    pub fn commit(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        state.target.as_mut().map(Target::commit).transpose()?;
        state
            .writer
            .as_mut()
            .zip(state.prepared.take())
            .map_or(Ok(()), |(writer, prepared)| Ok(writer.publish(prepared)?))
    }

    /// Lets go of all but the cache's lock, so that next to nothing is left to do once the run counts as finished.
    pub fn close(&self) {
        let state = &mut *self.state.lock();
        (state.store, state.target, state.from) = (None, None, None);
    }

    pub fn stats(&self) -> LookupStats {
        let state = self.state.lock();
        LookupStats {
            name: self.name.clone(),
            is_dynamic: true,
            store: state.store.as_ref().map(Store::stats).unwrap_or_default(),
            ..state.stats.clone()
        }
    }
}

impl Columns {
    /// Whether two cells that differ are one value, as `2.5` and `2.50` are in a decimal column.
    fn are_equal(&self, column: usize, cells: [Option<&[u8]>; 2]) -> Result<bool> {
        let operand = &self.rules[column].operand;
        if (operand.encoding == Kind::Text && !operand.trim) || cells.contains(&None) {
            return Ok(false);
        }
        let values = operand.encode(&Batch::numbered(vec![Column::Cells(cells.into_iter().collect())], 1, 2));
        Ok(values.is_ok_and(|encoded| encoded.bad.is_empty() && encoded.values.get(0) == encoded.values.get(1)))
    }

    fn may_update(&self, batch: &Batch, row: usize, old: &[u8], context: &Context) -> Result<bool> {
        let Some(condition) = &self.update_when else { return Ok(true) };
        let (mut both, mut cells) = (batch.take(&[row as u32])?, CellsBuilder::default());
        row::cells(old).for_each(|cell| cells.push(cell));
        both.columns.extend(cells.finish_columns(self.rules.len()));
        Ok(!condition.select(&both, &context.origin, None)?.is_empty())
    }
}
