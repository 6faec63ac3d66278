//! How a lookup table's rows become a store's keys and rows.

use std::sync::Arc;

use lookaside_store::btree::LoadBatch;
use lookaside_store::probe::Reach;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::batch::{Batch, row};
use crate::convert::Checks;
use crate::error::failed;
use crate::expr::Expression;
use crate::key::{BlockEnd, Encoded, Inexact, MOST_KEY_BYTES, NULL_FIRST, NULL_LAST, Operand};
use crate::options::KeyOptions;
use crate::origin::Origin;
use crate::secrets::recorded;
use crate::types::{Field, FieldNames, Kind};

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
pub struct KeyPart {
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inexact: Option<Inexact>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_padded: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub normalize: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_end: Option<BlockEnd>,
}

impl PartSignature {
    /// Whether the two differ only in how exactly they read the column, so that rows may be moved from one to the other.
    fn is_refined_by(&self, new: &Self) -> bool {
        let has_new_kind = matches!(
            (self.read_as, new.read_as),
            (Kind::Text, Kind::Uuid | Kind::Binary | Kind::Time) | (Kind::Int | Kind::Float, Kind::Decimal)
        );
        let is_otherwise_equal = Self { inexact: new.inexact, is_padded: new.is_padded, ..self.clone() } == *new;
        self.column == new.column && (has_new_kind || is_otherwise_equal)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub key: Vec<PartSignature>,
    pub checks: Vec<PartSignature>,
    pub reach: Option<(usize, bool)>,
}

impl Signature {
    pub fn is_refined_by(&self, new: &Self) -> bool {
        self.key.len() == new.key.len() && self.key.iter().zip(&new.key).all(|(old, new)| old.is_refined_by(new))
    }

    /// Each part of the key as `COLUMN (TYPE)`.
    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|part| format!("{} ({})", part.column, part.read_as.name())).collect()
    }
}

#[derive(Clone)]
pub struct Filter {
    /// As a saved cache records it.
    pub text: String,
    pub expression: Arc<Expression>,
}

#[derive(Clone)]
pub struct Layout {
    /// All the table's columns.
    pub fields: Vec<Field>,
    /// The equality columns, the range columns, and then whatever else orders the matches.
    pub key: Vec<KeyPart>,
    pub equalities: usize,
    /// How many parts of the key the conditions name. A value that cannot be read is an error in those.
    pub compared: usize,
    /// Values for the conditions that the key cannot decide. A row starts with them.
    pub checks: Vec<KeyPart>,
    /// The check that gives an entry its reach, and whether that is an upper bound.
    pub reach: Option<(usize, bool)>,
    /// The columns that follow them in a row.
    pub stored: Vec<usize>,
    pub filter: Option<Filter>,
    /// The declared types of the columns that are not compared.
    pub type_checks: Checks,
}

/// The first bytes of an encoded bound, such that a bound that admits more has no smaller reach.
pub fn reach_of(encoded: &[u8], is_upper: bool) -> Reach {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(encoded).for_each(|(byte, encoded)| *byte = *encoded);
    if is_upper { Reach::from_be_bytes(bytes) } else { !Reach::from_be_bytes(bytes) }
}

impl Layout {
    /// A layout with equality columns alone.
    pub fn new(fields: Vec<Field>, equalities: Vec<KeyPart>, stored: Vec<usize>) -> Self {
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
            type_checks: Checks::default(),
        }
    }

    pub fn filtered(self, options: &KeyOptions, names: &FieldNames) -> Result<Self> {
        let Some(text) = &options.filter else { return Ok(self) };
        let expression = Arc::new(options.scope(&self.fields, names)?.compile(text, "--filter")?);
        // A filter that reads the clock is another filter at another time.
        let text = expression.times_read.iter().fold(recorded(text), |text, time| format!("{text} at {time}"));
        Ok(Self { filter: Some(Filter { text, expression }), ..self })
    }

    pub fn filter_text(&self) -> Option<String> {
        self.filter.as_ref().map(|filter| filter.text.clone())
    }

    /// The columns that the filter reads.
    pub fn filtered_columns(&self) -> impl Iterator<Item = usize> {
        self.filter.iter().flat_map(|filter| filter.expression.columns())
    }

    /// Has every row checked against the declared types. A column that is compared is checked as it is encoded.
    pub fn check_declared_types(&mut self) {
        let compared: Vec<_> =
            self.key[..self.compared].iter().chain(&self.checks).map(|part| part.operand.column).collect();
        self.type_checks = Checks::new(
            &self.fields,
            (0..self.fields.len())
                .filter(|&column| !compared.contains(&column) && !self.fields[column].has_plain_spelling),
        );
    }

    /// Whether the equalities make up the whole key.
    pub fn is_exact(&self) -> bool {
        self.key.len() == self.equalities
    }

    pub fn parts(&self) -> impl Iterator<Item = &KeyPart> {
        self.key.iter().chain(&self.checks)
    }

    pub fn signature(&self) -> Signature {
        let sign = |KeyPart { operand, on_null }: &KeyPart| PartSignature {
            column: operand.field().name.clone(),
            read_as: operand.kind(),
            encoding: operand.encoding,
            format: operand.field().declared.as_ref().and_then(|declared| declared.format.clone()),
            trim: operand.matching.trim && operand.encoding == Kind::Text,
            ignore_case: operand.matching.ignore_case && operand.encoding == Kind::Text,
            timezone: operand
                .matching
                .timezone
                .filter(|_| operand.encoding == Kind::Timestamp)
                .map(|zone| zone.to_string()),
            inexact: operand.inexact,
            is_padded: operand.is_padded,
            normalize: operand.matching.normalize && operand.encoding == Kind::Text,
            block_end: operand.block_end,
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
        let parts = self.parts().map(|part| part.operand.column);
        let all =
            parts.chain(self.stored.iter().copied()).chain(self.filtered_columns()).chain(self.type_checks.columns());
        Vec::from_iter(std::collections::BTreeSet::from_iter(all))
    }

    /// Replaces what `out` holds.
    pub fn encode(&self, batch: &Batch, origin: &Origin, out: &mut LoadBatch) -> Result<()> {
        out.clear();
        batch.check_none_bad(origin)?;
        let filtered = match &self.filter {
            Some(filter) => Some(batch.take(&filter.expression.select(batch, origin, None)?)?),
            None => None,
        };
        let batch = filtered.as_ref().unwrap_or(batch);
        let parts: Vec<_> = self.parts().map(|part| Ok((part.operand.encode(batch)?, part))).collect::<Result<_>>()?;
        let compared = parts[..self.compared].iter().chain(&parts[self.key.len()..]);
        let mistyped = self.type_checks.bad_rows(batch)?;
        if let Some(bad) = compared.filter_map(|(encoded, _)| encoded.bad.first()).chain(&mistyped).min() {
            return Err(batch.failure(bad, origin));
        }
        let stored: Vec<_> = self.stored.iter().map(|&column| batch.columns[column].cells()).collect::<Result<_>>()?;
        let (key, checks) = parts.split_at(self.key.len());
        let has_nulls = parts.iter().any(|(encoded, _)| encoded.values.iter().any(<[u8]>::is_empty));
        let nullable = if has_nulls { &parts[..] } else { &[] };
        for (row, &line) in batch.lines.iter().enumerate() {
            let nulls = || nullable.iter().filter(|(encoded, _)| encoded.values.get(row).is_empty()).map(|part| part.1);
            let is_unordered = nullable.iter().any(|(encoded, _)| encoded.unordered.binary_search(&row).is_ok());
            if is_unordered || nulls().any(|part| part.on_null == OnNull::Drop) {
                continue;
            }
            if let Some(part) = nulls().find(|part| part.on_null == OnNull::Fail) {
                let (place, name) = (origin.at(line), &part.operand.field().name);
                return Err(failed!(
                    Data,
                    "{place}: the range column {name:?} is null; say what that means with --null-bounds open (no bound) or --null-bounds skip"
                ));
            }
            fn value<'a>((encoded, part): &'a (Encoded, &KeyPart), row: usize) -> &'a [u8] {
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
                return Err(failed!(Limit, "{}: the key is over the limit of 8 KiB", origin.at(line)));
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
