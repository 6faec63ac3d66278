//! From the rows that were found to the rows that go out, under the lookup's policies.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use lookaside_store::bytes::Records;
use lookaside_store::probe::Index;
use lookaside_store::probe::{Scan, Span};

use super::LookupStep;
use super::ask::{Asked, Question};
use super::closest::{Neighbours, Ranking};
use super::conditions::Returned;
use crate::Result;
use crate::batch::{Batch, CellsBuilder, Column, NULL, row};
use crate::error::{failed, shown};
use crate::flow::{BatchPart, Context, Emit};
use crate::options::{OnBadRow, OnMatch, OnMiss, OnMultiple};
use crate::stats::Counts;

/// What the rows of one batch came to.
pub struct Resolved {
    pub counts: Counts,
    /// The rows that found no match or were bad.
    pub missed: Vec<u32>,
}

pub struct Resolver<'a> {
    step: &'a LookupStep,
    batch: &'a Batch,
    asked: &'a Asked,
    store: Option<&'a dyn Index>,
    context: &'a Context<'a>,
    /// Where each returned column is among a stored row's cells. One that is not needed lies beyond them all.
    places: Vec<usize>,
    /// Whether those are just the row's cells, in order.
    is_whole_row: bool,
    has_checks: bool,
    /// The output so far: each row's source row, whether it matched, and its returned cells.
    rows: Vec<u32>,
    matched: Vec<bool>,
    cells: CellsBuilder,
    /// What the source rows that go out more than once add to that.
    repeated_bytes: usize,
    rows_found: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(
        step: &'a LookupStep,
        batch: &'a Batch,
        asked: &'a Asked,
        answering: Option<(&'a dyn Index, &[usize])>,
        context: &'a Context,
    ) -> Self {
        let (checks, stored) = (step.cache.layout().checks.len(), answering.map_or(&[][..], |answering| answering.1));
        let places: Vec<_> = step
            .binding
            .conditions
            .returned
            .iter()
            .map(|returned| match returned.is_needed {
                true => checks + stored.partition_point(|&column| column < returned.column),
                false => checks + stored.len(),
            })
            .collect();
        let is_whole_row = places.iter().copied().eq(0..checks + stored.len());
        let cells = CellsBuilder {
            bytes: Vec::with_capacity(context.budget.portion.bytes),
            spans: Vec::with_capacity(
                batch.len().min(context.budget.portion.bytes / places.len().max(1)) * places.len(),
            ),
        };
        let (rows, matched, store) =
            (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len()), answering.map(|answering| answering.0));
        Self {
            step,
            batch,
            asked,
            store,
            context,
            places,
            is_whole_row,
            has_checks: checks > 0,
            rows,
            matched,
            cells,
            repeated_bytes: 0,
            rows_found: 0,
        }
    }

    pub fn run(mut self, found: Neighbours, part: Option<BatchPart>, emit: Emit) -> Result<Resolved> {
        let (options, mut counts, mut missed) = (&self.step.binding.options, Counts::default(), Vec::new());
        for (row, &question) in self.asked.questions.iter().enumerate() {
            match question {
                Question::Probe(probe) if self.matches(row, probe as usize, found, emit)? => {
                    counts.hits += 1;
                    continue;
                }
                Question::Probe(_) | Question::Unordered => counts.misses += 1,
                Question::NullKey => counts.null_keys += 1,
                Question::Skipped => {
                    counts.skipped += 1;
                    self.put(row, None, &[], emit)?;
                    continue;
                }
                Question::Bad if options.on_bad_row == OnBadRow::Fail => {
                    return Err(failed!(
                        Data,
                        "{}: {}; --on-bad-row reject sets such rows aside",
                        self.place(row),
                        self.asked.problem(self.batch, row)
                    ));
                }
                Question::Bad => counts.bad_rows += 1,
            }
            missed.push(row as u32);
            match options.on_miss {
                _ if question == Question::Bad => {}
                OnMiss::Keep => self.put(row, None, &self.step.binding.conditions.defaults, emit)?,
                OnMiss::Drop => {}
                OnMiss::Fail => {
                    let (key, name) =
                        (self.step.binding.conditions.key_texts(self.batch, self.asked)?(row), &self.step.binding.name);
                    return Err(failed!(
                        NoMatch,
                        "{}: the key {key} has no match in {name}, and --on-miss is fail",
                        self.place(row)
                    ));
                }
            }
        }

        if self.asked.probes.limit > 1 && !self.asked.probes.is_empty() {
            self.step.progress.fan_out.store(self.rows_found.div_ceil(self.asked.probes.len()), Relaxed);
        }
        if let Some((rejects, part)) = self.step.binding.rejects.as_ref().zip(part) {
            let reason = |&row: &u32| match self.asked.questions[row as usize] {
                Question::NullKey => "null key",
                Question::Bad => self.asked.problem(self.batch, row as usize),
                _ => "no match",
            };
            rejects.write(self.batch, &missed, missed.iter().map(reason), part)?;
        }
        self.flush(part.is_none_or(|part| part.is_last), emit)?;
        Ok(Resolved { counts, missed })
    }

    fn place(&self, row: usize) -> String {
        self.context.origin.at(self.batch.lines[row])
    }

    /// Puts out a row's matches, and says whether there were any.
    #[inline]
    fn matches(&mut self, row: usize, probe: usize, found: Neighbours, emit: Emit) -> Result<bool> {
        if let Some(place) = self.step.binding.conditions.rank {
            return self.closest_matches(row, probe, place, found, emit);
        }
        let Some(candidates) = found.below.rows(probe) else {
            return self.walk(row, self.asked.probes.span(probe), emit);
        };
        let (count, mut first) = (candidates.len(), None);
        self.rows_found += count;
        for stored in candidates {
            match first {
                _ if self.has_checks && !self.step.binding.conditions.passes_checks(self.asked, row, stored) => {}
                Some(first) if self.step.binding.options.on_multiple == OnMultiple::Error => {
                    self.check_agreement(row, first, stored)?
                }
                _ => {
                    first = Some(stored);
                    self.put(row, Some(stored), &[], emit)?;
                }
            }
        }
        // The one row asked for failed a check, and another may pass.
        if first.is_none() && count == self.asked.probes.limit {
            self.walk(row, self.asked.probes.span(probe), emit)
        } else {
            Ok(first.is_some())
        }
    }

    #[inline(never)]
    fn closest_matches(
        &mut self,
        row: usize,
        probe: usize,
        place: usize,
        found: Neighbours,
        emit: Emit,
    ) -> Result<bool> {
        let (binding, store) = (&self.step.binding, self.store.expect("a probe has a store"));
        let ranking = Ranking { conditions: &binding.conditions, asked: self.asked, store, place };
        self.rows_found += Ranking::ROWS_ASKED;
        match (ranking.closest(row, probe, found)?, binding.options.on_multiple) {
            (None, _) => Ok(false),
            (Some(closest), policy) if closest.is_alone || policy == OnMultiple::Any => {
                self.put(row, Some(&closest.stored), &[], emit).map(|()| true)
            }
            (Some(closest), policy) => {
                self.walk(row, ranking.equals(row, &closest.stored, policy == OnMultiple::Last), emit)
            }
        }
    }

    /// Streams a span's rows, however many there are.
    #[inline(never)]
    fn walk(&mut self, row: usize, span: Span, emit: Emit) -> Result<bool> {
        const MOST_REMEMBERED: usize = 256;
        let (policy, mut first) = (self.step.binding.options.on_multiple, None::<Vec<u8>>);
        let mut question = Vec::new();
        self.asked.values.iter().for_each(|encoded| row::put(&mut question, Some(encoded.values.get(row))));
        let remembered = self.step.progress.walked.lock().get(&question).cloned();
        if let Some(answer) = remembered {
            return answer.map_or(Ok(false), |stored| self.put(row, Some(&stored), &[], emit).map(|()| true));
        }
        let (store, mut scan, mut rows) =
            (self.store.expect("a probe has a store"), Scan::new(span), Records::default());
        let (mut stretch_bytes, mut flow) = (256, ControlFlow::Continue(()));
        while flow.is_continue() && store.scan(&mut scan, &mut rows, stretch_bytes).map(|()| !rows.is_empty())? {
            stretch_bytes = self.context.budget.portion.bytes.min(4 * stretch_bytes);
            self.rows_found += rows.len();
            for stored in rows.iter() {
                match &first {
                    _ if flow.is_break() || !self.step.binding.conditions.passes_checks(self.asked, row, stored) => {}
                    Some(first) if policy == OnMultiple::Error => self.check_agreement(row, first, stored)?,
                    _ => {
                        first.get_or_insert_with(|| stored.to_vec());
                        self.put(row, Some(stored), &[], emit)?;
                        if !matches!(policy, OnMultiple::Error | OnMultiple::All) {
                            flow = ControlFlow::Break(());
                        }
                    }
                }
            }
        }
        let (is_hit, mut walked) = (first.is_some(), self.step.progress.walked.lock());
        if policy != OnMultiple::All
            && stretch_bytes > 4096
            && question.len() + first.as_ref().map_or(0, Vec::len) <= 2048
        {
            if walked.len() == MOST_REMEMBERED {
                walked.clear();
            }
            walked.insert(question, first);
        }
        Ok(is_hit)
    }

    fn check_agreement(&self, row: usize, first: &[u8], other: &[u8]) -> Result<()> {
        if first == other {
            return Ok(());
        }
        let [first, other] = [first, other].map(|stored| row::cells(stored).collect::<Vec<_>>());
        for (&place, Returned { field, .. }) in self.places.iter().zip(&self.step.binding.conditions.returned) {
            let values =
                [&first, &other].map(|cells| cells.get(place).copied().flatten().filter(|cell| !field.is_marker(cell)));
            if values[0] != values[1] {
                let texts = Column::Cells(values.into_iter().collect()).text(field)?;
                let [a, b] = [0, 1].map(|row| texts.get(row).map_or("null".into(), shown));
                let (key, table, column) = (
                    self.step.binding.conditions.key_texts(self.batch, self.asked)?(row),
                    &self.step.binding.name,
                    &field.name,
                );
                return Err(failed!(
                    MultipleMatches,
                    "{}: the key {key} matches rows of {table} that differ in {column:?} ({a} and {b}); choose with --on-multiple first, last, all or any",
                    self.place(row)
                ));
            }
        }
        Ok(())
    }

    /// Adds an output row from a stored row, or else from a row of the returned columns, which may be empty.
    #[inline]
    fn put(&mut self, row: usize, stored: Option<&[u8]>, otherwise: &[u8], emit: Emit) -> Result<()> {
        if stored.is_some() && self.step.binding.options.on_match == OnMatch::Drop {
            return Ok(());
        }
        if self.rows.last() == Some(&(row as u32)) {
            self.repeated_bytes += self.batch.row_bytes(row);
        }
        if self.cells.memory_bytes() + 16 * self.rows.len() + self.repeated_bytes > self.context.budget.found_bytes() {
            self.flush(false, emit)?;
        }
        let CellsBuilder { bytes, spans } = &mut self.cells;
        let (start, first_span) = (bytes.len(), spans.len());
        bytes.extend_from_slice(stored.unwrap_or(otherwise));
        spans.extend(row::spans(bytes, start));
        if stored.is_some() && !self.is_whole_row {
            let all = spans.len();
            self.places
                .iter()
                .for_each(|&place| spans.push(spans[..all].get(first_span + place).copied().unwrap_or(NULL)));
            spans.drain(first_span..all);
        }
        spans.resize(first_span + self.places.len(), NULL);
        self.rows.push(row as u32);
        self.matched.push(stored.is_some());
        Ok(())
    }

    fn flush(&mut self, is_last: bool, emit: Emit) -> Result<()> {
        let is_unchanged = self.rows.iter().copied().eq(0..self.batch.len() as u32);
        let mut out = if is_unchanged { self.batch.clone() } else { self.batch.take(&self.rows)? };
        out.columns.extend(std::mem::take(&mut self.cells).finish_columns(self.places.len()));
        if self.step.binding.options.match_column.is_some() {
            out.columns.push(Column::Cells(
                self.matched.iter().map(|&matched| Some(if matched { "true" } else { "false" })).collect(),
            ));
        }
        self.repeated_bytes = 0;
        self.rows.clear();
        self.matched.clear();
        emit(out, is_last)
    }
}
