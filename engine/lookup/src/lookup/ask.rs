//! Turning a batch of source rows into probes.

use lookaside_store::probe::Probes;

use super::closest::Ranking;
use super::conditions::{Conditions, Role, Test};
use crate::Result;
use crate::batch::{Batch, Column, row};
use crate::cache::reach_of;
use crate::error::shown;
use crate::expr::Expression;
use crate::key::{BlockEnd, Encoded, MOST_KEY_BYTES, NULL_FIRST, make_successor};
use crate::options::{LookupOptions, OnMultiple};
use crate::origin::Origin;

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Probe(u32),
    Skipped,
    NullKey,
    /// A NaN under an inequality, which matches nothing.
    Unordered,
    Bad,
}

pub struct Asked {
    pub probes: Probes,
    /// For `near`, whose `probes` look downwards: the same number that look upwards.
    pub above: Probes,
    /// One for each row.
    pub questions: Vec<Question>,
    /// The source's side of each test.
    pub values: Vec<Encoded>,
    /// The values of those sides that are expressions.
    computed: Vec<Column>,
}

/// Where a span starts and ends after the equalities. An empty end is none.
#[derive(Default)]
struct Bounds {
    low: Vec<u8>,
    high: Vec<u8>,
    scratch: Vec<u8>,
}

impl Bounds {
    /// Ends the open key of `probes`, which holds the equalities.
    fn push_onto(&self, probes: &mut Probes) {
        let start = probes.ends.byte_len();
        probes.ends.open().extend_from_slice(probes.keys.pending());
        if self.high.is_empty() {
            make_successor(probes.ends.open(), start)
        } else {
            probes.ends.open().extend_from_slice(&self.high)
        }
        probes.ends.end_record();
        probes.keys.open().extend_from_slice(&self.low);
    }
}

fn column_of<'a>(batch: &'a Batch, computed: &'a [Column], column: usize) -> &'a Column {
    batch.columns.get(column).unwrap_or_else(|| &computed[column - batch.columns.len()])
}

impl Asked {
    /// Why a row is bad.
    pub fn problem<'a>(&'a self, batch: &'a Batch, row: usize) -> &'a str {
        let in_key = |encoded: &'a Encoded| {
            let at = encoded.bad.binary_search_by_key(&row, |bad| bad.row).ok()?;
            Some(encoded.bad[at].reason.as_str())
        };
        batch
            .problem(row)
            .or_else(|| self.values.iter().find_map(in_key))
            .unwrap_or("the key is over the limit of 8 KiB")
    }
}

impl Conditions {
    /// An empty batch of this lookup's probes.
    pub fn probes(&self, options: &LookupOptions) -> Probes {
        if self.rank.is_some() {
            let limit = if options.on_multiple == OnMultiple::Any { 1 } else { Ranking::ROWS_ASKED };
            return Probes { reverse: true, limit, ..Probes::default() };
        }
        let wants_all = matches!(options.on_multiple, OnMultiple::Error | OnMultiple::All);
        Probes {
            reverse: options.on_multiple == OnMultiple::Last,
            limit: if wants_all { usize::MAX } else { 1 },
            ..Probes::default()
        }
    }

    /// `wanted` lists the rows to look up, if not all.
    pub fn ask(
        &self,
        batch: &Batch,
        wanted: Option<&[u32]>,
        options: &LookupOptions,
        origin: &Origin,
    ) -> Result<Asked> {
        let compute = |expression: &Expression| match wanted {
            Some(rows) => expression.column_for(rows, batch, origin, None),
            None => expression.column(batch, origin, None),
        };
        let computed: Vec<_> = self.computed.iter().map(compute).collect::<Result<_>>()?;
        let mut values: Vec<Encoded> = Vec::with_capacity(self.tests.len());
        for test in &self.tests {
            values.push(match values.last() {
                // Both ends of a block meet the same address.
                Some(address) if test.lookup.block_end == Some(BlockEnd::Last) => address.clone(),
                _ => test.source.encode_column(column_of(batch, &computed, test.source.column))?,
            });
        }
        let mut questions = vec![if wanted.is_some() { Question::Skipped } else { Question::NullKey }; batch.len()];
        wanted.into_iter().flatten().for_each(|&row| questions[row as usize] = Question::NullKey);
        let unordered = values.iter().flat_map(|encoded| &encoded.unordered).map(|&row| (row, Question::Unordered));
        let unreadable = values.iter().flat_map(|encoded| &encoded.bad).map(|bad| (bad.row, Question::Bad));
        for (row, question) in unordered.chain(unreadable) {
            if questions[row] != Question::Skipped {
                questions[row] = question;
            }
        }
        for bad in &batch.bad {
            questions[bad.row] = Question::Bad;
        }
        let (mut probes, mut bounds) = (self.probes(options), Bounds::default());
        let mut above = Probes { reverse: false, ..self.probes(options) };
        let equalities = self.tests.iter().take_while(|test| test.role == Role::Equality).count();
        let never_null = &values[if options.nulls_match { equalities } else { 0 }..];
        for (row, question) in questions.iter_mut().enumerate() {
            if *question != Question::NullKey || never_null.iter().any(|encoded| encoded.values.get(row).is_empty()) {
                continue;
            }
            for encoded in &values[..equalities] {
                let value = encoded.values.get(row);
                probes.keys.open().extend_from_slice(if value.is_empty() { &[NULL_FIRST] } else { value });
            }
            if equalities > 1 && probes.keys.pending().len() > MOST_KEY_BYTES + 2 * equalities {
                probes.keys.truncate(probes.keys.len());
                *question = Question::Bad;
                continue;
            }
            if !self.is_exact {
                self.narrow(&values, row, [&mut probes, &mut above], &mut bounds);
            }
            *question = Question::Probe(probes.len() as u32);
            probes.keys.end_record();
        }
        Ok(Asked { probes, above, questions, values, computed })
    }

    /// Makes a span of the open key, which holds the equalities.
    fn narrow(&self, values: &[Encoded], row: usize, [probes, above]: [&mut Probes; 2], bounds: &mut Bounds) {
        bounds.low.clear();
        bounds.high.clear();
        for (test, encoded) in self.tests.iter().zip(values) {
            let (value, is_upper, is_strict) =
                (encoded.values.get(row), test.operator.is_upper_bound(), test.operator.is_strict());
            match test.role {
                Role::Bound => {
                    let Bounds { low, high, scratch: bound } = bounds;
                    value.clone_into(bound);
                    // No value starts with 0xff, so a successor exists.
                    if is_upper == is_strict {
                        make_successor(bound, 0);
                    }
                    match is_upper {
                        true if bound > low => std::mem::swap(bound, low),
                        false if high.is_empty() || bound < high => std::mem::swap(bound, high),
                        _ => {}
                    }
                    self.keep_within_tolerance(test, value, is_upper, bounds);
                }
                Role::Near => {
                    value.clone_into(&mut bounds.low);
                    make_successor(&mut bounds.low, 0);
                    self.keep_within_tolerance(test, value, true, bounds);
                    above.keys.open().extend_from_slice(probes.keys.pending());
                    bounds.push_onto(above);
                    above.keys.end_record();
                    // The span downwards ends where the one upwards starts.
                    std::mem::swap(&mut bounds.low, &mut bounds.high);
                    bounds.low.clear();
                    self.keep_within_tolerance(test, value, false, bounds);
                }
                Role::Check(check) if self.reach == Some((check, is_upper)) => {
                    probes
                        .reaches
                        .push(reach_of(value, is_upper).saturating_add((is_strict && value.len() <= 16).into()));
                }
                _ => {}
            }
        }
        bounds.push_onto(probes);
    }

    /// Sets the bound on the far side of a span, which has none so far.
    #[inline]
    fn keep_within_tolerance(&self, test: &Test, value: &[u8], is_upwards: bool, bounds: &mut Bounds) {
        let Some(tolerance) = &self.tolerance else { return };
        let bound = if is_upwards { &mut bounds.high } else { &mut bounds.low };
        tolerance.put_limit(bound, test.lookup.encoding, value, is_upwards);
        if is_upwards {
            make_successor(bound, 0);
        }
    }

    /// Whether a stored row passes the tests that its key could not decide.
    #[inline]
    pub fn passes_checks(&self, asked: &Asked, row: usize, stored: &[u8]) -> bool {
        let checks = self.tests.iter().zip(&asked.values).filter(|(test, _)| matches!(test.role, Role::Check(_)));
        checks
            .zip(row::cells(stored))
            .all(|((test, encoded), cell)| test.operator.accepts(encoded.values.get(row).cmp(cell.unwrap_or_default())))
    }

    /// Gives a row's key as people would write it.
    pub fn key_texts(&self, batch: &Batch, asked: &Asked) -> Result<impl Fn(usize) -> String + use<>> {
        let texts: Vec<_> = self
            .tests
            .iter()
            .filter(|test| test.lookup.block_end != Some(BlockEnd::Last))
            .map(|test| column_of(batch, &asked.computed, test.source.column).text(test.source.field()))
            .collect::<Result<_>>()?;
        Ok(move |row| {
            texts.iter().map(|cells| cells.get(row).map_or("null".into(), shown)).collect::<Vec<_>>().join(", ")
        })
    }
}
