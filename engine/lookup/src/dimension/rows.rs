//! A batch of the source, made ready to be applied: converted, keyed, and each row with what it asks for.

use lookaside_store::btree::LoadBatch;
use lookaside_store::bytes::Records;

use super::Columns;
use super::columns::Purpose;
use super::shape::Supply;
use crate::Result;
use crate::batch::{BadRow, Batch, Cells, Column};
use crate::convert::Converted;
use crate::key::{MOST_KEY_BYTES, NULL_FIRST};
use crate::origin::Origin;

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Upsert,
    Delete,
    /// The row is bad, or `--when` leaves it out. Its key is still not absent.
    Nothing,
}

pub struct Rows {
    /// With every row marked that is known to be bad.
    pub source: Batch,
    /// Their values as the cache would have them. Both ends of a version have the time of the change.
    pub incoming: Vec<Cells>,
    pub intents: Vec<Intent>,
    /// Each column of the key, encoded. A null is empty.
    pub key_parts: Vec<Records>,
    /// Empty for a row that has no key.
    pub keys: Records,
    /// The time of each change, encoded, if there are versions.
    pub times: Records,
    /// The target's rows for these keys, if they have been read ahead.
    pub fetched: Option<LoadBatch>,
}

impl Rows {
    /// Takes no notice of what is wrong with a row that is not to be applied.
    fn mark_bad(&mut self, bad: Vec<BadRow>) {
        let own: Vec<_> = bad.into_iter().filter(|bad| self.intents[bad.row] != Intent::Nothing).collect();
        for bad in &own {
            self.intents[bad.row] = Intent::Nothing;
        }
        self.source.mark_bad(own);
    }

    fn new(source: Batch, intents: Vec<Intent>) -> Self {
        let (keys, times) = (Records::default(), Records::default());
        Self { source, incoming: Vec::new(), intents, key_parts: Vec::new(), keys, times, fetched: None }
    }
}

impl Columns {
    /// `wanted` are the rows that `--when` lets through.
    pub fn rows(&self, source: Batch, wanted: Option<Vec<u32>>, origin: &Origin) -> Result<Rows> {
        let wanted = wanted.unwrap_or_else(|| source.good_rows());
        let mut intents = vec![Intent::Nothing; source.len()];
        for &row in &wanted {
            intents[row as usize] = Intent::Upsert;
        }
        if let Some(condition) = &self.delete_when {
            for row in condition.select_among(wanted.clone(), &source, origin, None)? {
                intents[row as usize] = Intent::Delete;
            }
        }
        let times = match &self.timeline {
            Some(timeline) => Some(timeline.effective.column_for(&wanted, &source, origin, None)?),
            None => None,
        };
        let mut rows = Rows::new(source, intents);
        for rule in &self.rules {
            let Converted { cells, mut bad } = match (&rule.way, rule.supply, &times) {
                (Some(way), Supply::Source(place), _) => way.apply(&rows.source.columns[place])?,
                (Some(way), _, Some(times)) => way.apply(times)?,
                _ => Cells::nulls(rows.source.len()).into(),
            };
            if matches!(rule.supply, Supply::Source(_)) && rule.purpose != Purpose::Key {
                bad.retain(|bad| rows.intents[bad.row] != Intent::Delete);
            }
            rows.incoming.push(cells);
            rows.mark_bad(bad);
        }
        self.encoded(rows)
    }

    /// Rows that were converted before.
    pub fn converted_rows(&self, source: Batch, incoming: Vec<Cells>, intents: Vec<Intent>) -> Result<Rows> {
        self.encoded(Rows { incoming, ..Rows::new(source, intents) })
    }

    fn encoded(&self, mut rows: Rows) -> Result<Rows> {
        self.encode_keys(&mut rows)?;
        self.encode_times(&mut rows)?;
        Ok(rows)
    }

    /// A row whose key is null, unreadable or too long is bad.
    fn encode_keys(&self, rows: &mut Rows) -> Result<()> {
        for operand in &self.keys {
            let encoded = operand.encode_column(&Column::Cells(rows.incoming[operand.column].clone()))?;
            rows.mark_bad(encoded.bad);
            rows.key_parts.push(encoded.values);
        }
        let Rows { key_parts: parts, keys, .. } = rows;
        let mut bad = Vec::new();
        for row in 0..rows.intents.len() {
            for part in parts.iter().map(|part| part.get(row)) {
                keys.open().extend_from_slice(if part.is_empty() { &[NULL_FIRST] } else { part });
            }
            let reason = match parts.iter().position(|part| part.get(row).is_empty()).filter(|_| !self.nulls_match) {
                Some(null) => format!("column {:?}: the key is null", self.keys[null].field().name),
                None if keys.pending().len() > MOST_KEY_BYTES + 16 * parts.len() => {
                    "the key is over the limit of 8 KiB".into()
                }
                None => {
                    keys.end_record();
                    continue;
                }
            };
            keys.truncate(keys.len());
            keys.end_record();
            bad.push(BadRow { row, reason });
        }
        rows.mark_bad(bad);
        Ok(())
    }

    fn encode_times(&self, rows: &mut Rows) -> Result<()> {
        let Some(timeline) = &self.timeline else { return Ok(()) };
        let encoded = timeline.start.encode_column(&Column::Cells(rows.incoming[timeline.start.column].clone()))?;
        rows.mark_bad(encoded.bad);
        let mut bad = Vec::new();
        for (row, time) in encoded.values.iter().enumerate() {
            if time.is_empty() {
                bad.push(BadRow { row, reason: "the time of the change (--effective) is null".into() });
            } else if timeline.open_end_time.as_deref().is_some_and(|open_end| time >= open_end) {
                bad.push(BadRow {
                    row,
                    reason: "the time of the change (--effective) is not before --open-end".into(),
                });
            }
        }
        rows.mark_bad(bad);
        rows.times = encoded.values;
        Ok(())
    }
}
