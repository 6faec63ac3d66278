//! The commonest missing keys, and why they missed, in bounded memory and time.

use foldhash::{HashMap, HashSet};
use lookaside_store::probe::Index;
use lookaside_store::probe::Passing;
use lookaside_store::probe::Span;

use super::Conditions;
use super::ask::{Asked, Question};
use crate::Result;
use crate::batch::Batch;
use crate::cache::Layout;
use crate::key::{make_successor, text};
use crate::types::Kind;
use crate::value::{Spelling, Value};

const MOST_KEYS: usize = 2048;
const MOST_KEY_BYTES: usize = 256;

#[derive(Clone, Default)]
pub struct Misses {
    /// By encoded key: its count, and its text.
    keys: HashMap<Vec<u8>, (u64, String)>,
    /// How many batches have come since the keys first overflowed. Only some of those are looked at.
    batches_overflowed: u64,
}

/// Makes text that differs only in some way equal.
type Normalise = fn(&str) -> String;

fn as_int(text: &str) -> String {
    let number = Spelling::default().parse(text.trim(), Kind::Int).ok();
    number.and_then(Value::into_text).unwrap_or(text.into()).into_owned()
}

/// Each remedy's name, and the earlier ones that it includes, as bits.
const REMEDIES: [(&str, Normalise, u8); 5] = [
    ("with --trim", |text| text.trim().into(), 0),
    ("with --ignore-case", text::fold_case, 0),
    ("with --trim and --ignore-case", |text| text::fold_case(text.trim()), 0b11),
    ("as int (--type COL=int)", as_int, 0b01),
    ("with --normalize", text::decomposed, 0),
];

impl Misses {
    pub fn is_exact(&self) -> bool {
        self.batches_overflowed == 0
    }

    pub fn note(&mut self, conditions: &Conditions, batch: &Batch, asked: &Asked, missed: &[u32]) -> Result<()> {
        if !self.is_exact() {
            self.batches_overflowed += 1;
            if !self.batches_overflowed.is_multiple_of(32) {
                return Ok(());
            }
            let least = self.keys.values().map(|seen| seen.0).min().filter(|_| self.keys.len() >= MOST_KEYS);
            self.keys.retain(|_, seen| Some(seen.0) > least);
        }
        let (text_of, mut key) = (conditions.key_texts(batch, asked)?, Vec::new());
        for row in
            missed.iter().map(|&row| row as usize).filter(|&row| matches!(asked.questions[row], Question::Probe(_)))
        {
            key.clear();
            asked.values.iter().for_each(|encoded| key.extend_from_slice(encoded.values.get(row)));
            if let Some(seen) = self.keys.get_mut(&key) {
                seen.0 += 1;
            } else if self.keys.len() < MOST_KEYS && key.len() <= MOST_KEY_BYTES {
                self.keys.insert(key.clone(), (1, text_of(row)));
            } else {
                self.batches_overflowed = self.batches_overflowed.max(1);
            }
        }
        Ok(())
    }

    fn ranked(&self, count: usize) -> Vec<(&Vec<u8>, &(u64, String))> {
        let mut keys: Vec<_> = self.keys.iter().collect();
        keys.sort_unstable_by_key(|&(key, seen)| (std::cmp::Reverse(seen.0), key));
        keys.truncate(count);
        keys
    }

    pub fn commonest(&self) -> Vec<(String, u64)> {
        self.ranked(5).into_iter().map(|(_, (count, text))| (text.clone(), *count)).collect()
    }

    /// Compares a sample of the missing keys with the table's first keys, and with those near their own variants.
    pub fn reasons(&self, layout: &Layout, store: &dyn Index) -> Result<Vec<String>> {
        let equalities = &layout.key[..layout.equalities];
        if self.keys.is_empty()
            || equalities.is_empty()
            || equalities.iter().any(|part| part.operand.encoding != Kind::Text)
        {
            return Ok(Vec::new());
        }
        let parts = |mut key: &[u8]| {
            equalities.iter().map(|_| String::from_utf8(text::take(&mut key)?).ok()).collect::<Option<Vec<_>>>()
        };
        let changed = |parts: &[String], change: Normalise| parts.iter().map(|part| change(part)).collect::<Vec<_>>();
        let exists = |parts: &[String]| {
            let mut span = Span::default();
            parts.iter().for_each(|part| text::put(&mut span.low, part.as_bytes()));
            span.high.clone_from(&span.low);
            make_successor(&mut span.high, 0);
            store.has_any(span).unwrap_or(false)
        };
        // A key that is there missed for some other condition.
        let is_absent = |parts: &Vec<String>| (layout.is_exact() && layout.checks.is_empty()) || !exists(parts);
        let sample: Vec<_> = self.ranked(16).into_iter().filter_map(|(key, _)| parts(key)).filter(is_absent).collect();
        let variants: [Normalise; 8] = [
            text::composed,
            text::decomposed,
            |t| t.trim().into(),
            |t| t.trim().to_uppercase(),
            |t| t.trim().to_lowercase(),
            as_int,
            |t| format!("{t} "),
            |t| format!("0{t}"),
        ];
        // The last two differ from every key, and each question to a partitioned store reads a whole partition.
        let tried = |rank: usize| &variants[..if rank > 3 && store.passing() == Passing::Needed { 6 } else { 8 }];
        let mut known: Vec<_> = store.first_keys(4096)?.iter().filter_map(parts).collect();
        if known.len() < store.stats().entries as usize {
            let others: HashSet<_> = sample
                .iter()
                .enumerate()
                .flat_map(|(rank, parts)| tried(rank).iter().map(|&variant| changed(parts, variant)))
                .collect();
            known.extend(others.into_iter().filter(|parts| !sample.contains(parts) && exists(parts)));
        }
        let (mut cured, mut reasons) = (vec![0u8; sample.len()], Vec::new());
        for (bit, (remedy, normalise, included)) in REMEDIES.into_iter().enumerate() {
            let wanted: HashSet<_> = sample.iter().map(|parts| changed(parts, normalise)).collect();
            let there: HashSet<_> =
                known.iter().map(|parts| changed(parts, normalise)).filter(|parts| wanted.contains(parts)).collect();
            let mut helped = 0;
            for (parts, cured) in sample.iter().zip(&mut cured) {
                if *cured & included == 0 && there.contains(&changed(parts, normalise)) {
                    *cured |= 1 << bit;
                    helped += 1;
                }
            }
            if helped > 0 {
                reasons.push(format!("{helped} of {} missing keys sampled would match {remedy}", sample.len()));
            }
        }
        Ok(reasons)
    }
}
