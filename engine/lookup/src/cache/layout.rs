//! How a lookup table's rows become a store's keys and rows.

use std::sync::Arc;

use lookaside_store::{LoadBatch, Reach};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::batch::{Batch, Field, Names, row};
use crate::error::failed;
use crate::expr::{Expression, Scope};
use crate::key::{Kind, MOST_KEY_BYTES, NULL_FIRST, NULL_LAST, Operand};
use crate::options::KeyOptions;
use crate::read::Origin;

/// What becomes of a lookup row with a null in some column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnNull {
    Drop,
    Fail,
    First,
    Last,
}

#[derive(Clone)]
pub struct Part {
    pub operand: Operand,
    pub on_null: OnNull,
}

/// A part as a saved cache records it. Equal ones encode every value alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartSignature {
    pub column: String,
    pub read_as: Kind,
    pub encoding: Kind,
    pub format: Option<String>,
    pub trim: bool,
    pub ignore_case: bool,
    pub timezone: Option<String>,
    pub on_null: OnNull,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub key: Vec<PartSignature>,
    pub checks: Vec<PartSignature>,
    pub reach: Option<(usize, bool)>,
}

#[derive(Clone)]
pub struct Layout {
    /// All the table's columns.
    pub fields: Vec<Field>,
    /// The equality columns, the range columns, and then whatever else orders the matches.
    pub key: Vec<Part>,
    pub equalities: usize,
    /// How many parts of the key the conditions name. A value that cannot be read is an error in those.
    pub compared: usize,
    /// Values for the conditions that the key cannot decide. A row starts with them.
    pub checks: Vec<Part>,
    /// The check that gives an entry its reach, and whether that is an upper bound.
    pub reach: Option<(usize, bool)>,
    /// The columns that follow them in a row.
    pub stored: Vec<usize>,
    pub filter: Option<(String, Arc<Expression>)>,
}

/// The first bytes of an encoded bound, such that a bound that admits more has no smaller reach.
pub fn reach_of(encoded: &[u8], is_upper: bool) -> Reach {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(encoded).for_each(|(byte, encoded)| *byte = *encoded);
    if is_upper { Reach::from_be_bytes(bytes) } else { !Reach::from_be_bytes(bytes) }
}

impl Layout {
    /// A layout with equality columns alone.
    pub fn new(fields: Vec<Field>, equalities: Vec<Part>, stored: Vec<usize>) -> Self {
        let count = equalities.len();
        Self {
            fields,
            key: equalities,
            equalities: count,
            compared: count,
            checks: Vec::new(),
            reach: None,
            stored,
            filter: None,
        }
    }

    pub fn filtered(self, options: &KeyOptions, names: &Names) -> Result<Self> {
        let scope = Scope { fields: &self.fields, names, timezone: crate::key::timezone(options)?, lookups: None };
        let filter = options
            .filter
            .as_ref()
            .map(|text| scope.compile(text, "--filter").map(|filter| (text.clone(), filter.into())));
        Ok(Self { filter: filter.transpose()?, ..self })
    }

    /// Whether the equalities make up the whole key.
    pub fn is_exact(&self) -> bool {
        self.key.len() == self.equalities
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.key.iter().chain(&self.checks)
    }

    pub fn signature(&self) -> Signature {
        let sign = |Part { operand, on_null }: &Part| PartSignature {
            column: operand.field.name.clone(),
            read_as: operand.read_as,
            encoding: operand.encoding,
            format: operand.field.declared.as_ref().and_then(|declared| declared.format.clone()),
            trim: operand.trim && operand.encoding == Kind::Text,
            ignore_case: operand.ignore_case && operand.encoding == Kind::Text,
            timezone: operand.timezone.filter(|_| operand.encoding == Kind::Timestamp).map(|zone| zone.to_string()),
            on_null: *on_null,
        };
        Signature {
            key: self.key.iter().map(sign).collect(),
            checks: self.checks.iter().map(sign).collect(),
            reach: self.reach,
        }
    }

    pub fn store_too(&mut self, columns: impl IntoIterator<Item = usize>) {
        self.stored.extend(columns);
        self.stored.sort_unstable();
        self.stored.dedup();
    }

    /// The columns that must be read.
    pub fn needed(&self) -> Vec<usize> {
        let filtered = self.filter.iter().flat_map(|filter| filter.1.columns());
        let all = self.parts().map(|part| part.operand.column).chain(self.stored.iter().copied()).chain(filtered);
        Vec::from_iter(std::collections::BTreeSet::from_iter(all))
    }

    /// Replaces what `out` holds.
    pub fn encode(&self, batch: &Batch, origin: &Origin, out: &mut LoadBatch) -> Result<()> {
        out.clear();
        let filtered =
            self.filter.as_ref().map(|filter| batch.take(&filter.1.select(batch, origin, None)?)).transpose()?;
        let batch = filtered.as_ref().unwrap_or(batch);
        let parts: Vec<_> = self.parts().map(|part| Ok((part.operand.encode(batch)?, part))).collect::<Result<_>>()?;
        let is_compared = |&(at, _): &(usize, _)| at < self.compared || at >= self.key.len();
        if let Some((row, problem)) =
            parts.iter().enumerate().filter(is_compared).filter_map(|part| part.1.0.bad.first()).min()
        {
            return Err(failed!("{}: {problem}", origin.at(batch.lines[*row])));
        }
        let stored: Vec<_> = self.stored.iter().map(|&column| batch.columns[column].cells()).collect::<Result<_>>()?;
        let (key, checks) = parts.split_at(self.key.len());
        let has_nulls = parts.iter().any(|(encoded, _)| encoded.values.iter().any(<[u8]>::is_empty));
        let nullable = if has_nulls { &parts[..] } else { &[] };
        for row in 0..batch.len() {
            let nulls = || nullable.iter().filter(|(encoded, _)| encoded.values.get(row).is_empty()).map(|part| part.1);
            if nulls().any(|part| part.on_null == OnNull::Drop) {
                continue;
            }
            if let Some(part) = nulls().find(|part| part.on_null == OnNull::Fail) {
                let (place, name) = (origin.at(batch.lines[row]), &part.operand.field.name);
                return Err(failed!(
                    "{place}: the range column {name:?} is null; say what that means with --null-bounds open (no bound) or --null-bounds skip"
                ));
            }
            fn value<'a>((encoded, part): &'a (crate::key::Encoded, &Part), row: usize) -> &'a [u8] {
                match encoded.values.get(row) {
                    [] if part.on_null == OnNull::Last => &[NULL_LAST],
                    [] => &[NULL_FIRST],
                    value => value,
                }
            }
            key.iter().for_each(|part| out.keys.open().extend_from_slice(value(part, row)));
            if out.keys.pending().len() > MOST_KEY_BYTES
                && key[..self.compared].iter().map(|part| value(part, row).len().saturating_sub(2)).sum::<usize>()
                    > MOST_KEY_BYTES
            {
                return Err(failed!("{}: the key is over the limit of 8 KiB", origin.at(batch.lines[row])));
            }
            out.keys.end_record();
            checks.iter().for_each(|part| row::put(out.rows.open(), Some(value(part, row))));
            stored.iter().for_each(|cells| row::put_from(out.rows.open(), cells, row));
            out.rows.end_record();
            if let Some((check, is_upper)) = self.reach {
                out.reaches.push(reach_of(value(&checks[check], row), is_upper));
            }
        }
        Ok(())
    }
}
