//! Turning a batch of source rows into probes.

use lookaside_store::probe::Probes;

use super::conditions::{Conditions, Role};
use crate::Result;
use crate::batch::{Batch, row};
use crate::cache::reach_of;
use crate::error::shown;
use crate::key::{Encoded, MOST_KEY_BYTES, NULL_FIRST, make_successor};
use crate::options::{LookupOptions, OnMultiple};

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
    /// One for each row.
    pub questions: Vec<Question>,
    /// The source's side of each test.
    pub values: Vec<Encoded>,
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
    pub fn probes(options: &LookupOptions) -> Probes {
        let wants_all = matches!(options.on_multiple, OnMultiple::Error | OnMultiple::All);
        Probes {
            reverse: options.on_multiple == OnMultiple::Last,
            limit: if wants_all { usize::MAX } else { 1 },
            ..Probes::default()
        }
    }

    /// `wanted` lists the rows to look up, if not all.
    pub fn ask(&self, batch: &Batch, wanted: Option<&[u32]>, options: &LookupOptions) -> Result<Asked> {
        let values: Vec<_> = self.tests.iter().map(|test| test.source.encode(batch)).collect::<Result<_>>()?;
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
        let (mut probes, mut bounds) = (Self::probes(options), [Vec::new(), Vec::new(), Vec::new()]);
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
                self.narrow(&values, row, &mut probes, &mut bounds);
            }
            *question = Question::Probe(probes.len() as u32);
            probes.keys.end_record();
        }
        Ok(Asked { probes, questions, values })
    }

    /// Makes a span of the open key, which holds the equalities.
    fn narrow(&self, values: &[Encoded], row: usize, probes: &mut Probes, [low, high, bound]: &mut [Vec<u8>; 3]) {
        low.clear();
        high.clear();
        for (test, encoded) in self.tests.iter().zip(values) {
            let (value, is_upper, is_strict) =
                (encoded.values.get(row), test.operator.is_upper_bound(), test.operator.is_strict());
            match test.role {
                Role::Bound => {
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
                }
                Role::Check(check) if self.reach == Some((check, is_upper)) => {
                    probes
                        .reaches
                        .push(reach_of(value, is_upper).saturating_add((is_strict && value.len() <= 16).into()));
                }
                _ => {}
            }
        }
        let start = probes.ends.byte_len();
        probes.ends.open().extend_from_slice(probes.keys.pending());
        if high.is_empty() {
            make_successor(probes.ends.open(), start)
        } else {
            probes.ends.open().extend_from_slice(high)
        }
        probes.ends.end_record();
        probes.keys.open().extend_from_slice(low);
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
    pub fn key_texts(&self, batch: &Batch) -> Result<impl Fn(usize) -> String + use<>> {
        let texts: Vec<_> = self
            .tests
            .iter()
            .map(|test| batch.columns[test.source.column].text(test.source.field()))
            .collect::<Result<_>>()?;
        Ok(move |row| {
            texts.iter().map(|cells| cells.get(row).map_or("null".into(), shown)).collect::<Vec<_>>().join(", ")
        })
    }
}
