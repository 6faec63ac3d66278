//! One side of a comparison: a column, and how its values are read and encoded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arrow_array::timezone::Tz;
use arrow_schema::DataType;
use lookaside_store::bytes::Records;
use serde::{Deserialize, Serialize};

use super::{BlockEnd, MOST_KEY_BYTES, number, text};
use crate::batch::{BadRow, Batch, Cells, Column, Native};
use crate::convert::Reading;
use crate::error::{Result, failed, shown, usage};
use crate::types::{Field, Form, Kind};
use crate::value::{Decimal, Operator, Problem, Value, plain_number};

pub fn timezone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| usage!("--timezone {name:?} is not a zone such as UTC, Europe/Oslo or +02:00"))
}

/// What a comparison passes over, and what it assumes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matching {
    pub trim: bool,
    pub ignore_case: bool,
    /// Whether canonically equivalent Unicode is equal.
    pub normalize: bool,
    /// That of timestamps without an offset.
    pub timezone: Option<Tz>,
}

impl Matching {
    /// Whether some texts that differ are equal.
    pub fn is_loose(&self) -> bool {
        self.trim || self.ignore_case || self.normalize
    }
}

/// Which sorts of timestamp a comparison has met, on either side, as bits. Saved caches record them.
#[derive(Clone, Debug, Default)]
pub struct Zones(Arc<AtomicU8>);

impl Zones {
    const WITHOUT_OFFSET: u8 = 1;
    const WITH_OFFSET: u8 = 2;

    fn bit(has_offset: bool) -> u8 {
        if has_offset { Self::WITH_OFFSET } else { Self::WITHOUT_OFFSET }
    }

    pub fn seen(&self) -> u8 {
        self.0.load(Relaxed)
    }

    /// What has been met so far, in a record of its own.
    pub fn copied(&self) -> Self {
        Self(Arc::new(self.seen().into()))
    }

    pub fn add(&self, seen: u8) {
        self.0.fetch_or(seen, Relaxed);
    }
}

/// What stands for a number that is compared with floats, and lies between two of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Inexact {
    /// Something that equals no float.
    Unmatched,
    Below,
    Above,
}

/// A column's encoded values. That of a null, of a bad row, and of NaN under an inequality is empty.
#[derive(Clone, Default)]
pub struct Encoded {
    pub values: Records,
    /// In order.
    pub bad: Vec<BadRow>,
    /// The rows that have NaN under an inequality, in order. They match nothing, whatever a null would do.
    pub unordered: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub column: usize,
    pub reading: Reading,
    /// The one in which it meets the other side.
    pub encoding: Kind,
    pub matching: Matching,
    /// Whether spaces at the end of a text count for nothing, because one side is a CHAR.
    pub is_padded: bool,
    /// Whether it stands under an inequality other than `!=`.
    pub is_bound: bool,
    /// Set in the encoding of floats, unless that is only asked whether its own floats are equal.
    pub inexact: Option<Inexact>,
    /// Set if the column holds CIDR blocks.
    pub block_end: Option<BlockEnd>,
    pub zones: Zones,
    /// A longer value cannot be read.
    pub most_bytes: usize,
}

impl Operand {
    /// A column that is compared with itself.
    pub fn alone(fields: &[Field], column: usize, matching: Matching) -> Self {
        Self::reading(Reading::of(&fields[column]), column, matching)
    }

    pub fn reading(reading: Reading, column: usize, matching: Matching) -> Self {
        Self {
            column,
            encoding: reading.kind.encoding(),
            is_padded: reading.field.is_padded,
            reading,
            matching,
            is_bound: false,
            inexact: None,
            block_end: None,
            zones: Zones::default(),
            most_bytes: MOST_KEY_BYTES,
        }
    }

    pub fn field(&self) -> &Field {
        &self.reading.field
    }

    /// What a value is read as.
    pub fn kind(&self) -> Kind {
        self.reading.kind
    }

    /// Settles how two columns are compared under `source OPERATOR lookup`.
    pub fn pair(mut source: Self, operator: Operator, mut lookup: Self) -> Result<(Self, Self)> {
        let kinds = [kind_against(source.field(), lookup.field()), kind_against(lookup.field(), source.field())];
        let names = [&source, &lookup].map(|side| side.field().name.clone());
        let Some(encoding) = kinds[0].common(kinds[1]) else {
            let ([a, b], [x, y]) = (&names, kinds.map(Kind::name));
            return Err(usage!(
                "{a:?} is {x} and {b:?} is {y}, which cannot be compared; give one --type for the pair"
            ));
        };
        let is_padded = source.is_padded || lookup.is_padded;
        // A number between two floats passes `>=` and `<` as the lower of them does, and the others as the higher.
        let source_takes_lower = matches!(operator, Operator::GreaterOrEqual | Operator::Less);
        source.zones = lookup.zones.clone();
        for (side, kind, takes_lower) in
            [(&mut source, kinds[0], source_takes_lower), (&mut lookup, kinds[1], !source_takes_lower)]
        {
            side.reading = Reading::new(side.field(), kind);
            side.encoding = encoding;
            side.is_padded = is_padded && encoding == Kind::Text;
            side.is_bound = operator.is_range();
            side.inexact = match (side.is_bound, takes_lower) {
                _ if encoding != Kind::Float => None,
                (false, _) => (side.field().kind() != kind).then_some(Inexact::Unmatched),
                (true, true) => Some(Inexact::Below),
                (true, false) => Some(Inexact::Above),
            };
            side.note_zoning_of_type();
        }
        if source.check_zones().is_err() {
            let [a, b] = names;
            return Err(usage!(
                "one of {a:?} and {b:?} has a time zone and the other has none; name that zone with --timezone"
            ));
        }
        Ok((source, lookup))
    }

    /// Settles how addresses are compared with one end of the blocks in `lookup`.
    pub fn pair_with_blocks(source: &Self, lookup: &Self, end: BlockEnd) -> (Self, Self) {
        let side = |own: &Self, kind| Self {
            encoding: Kind::Ip,
            ..Self::reading(Reading::new(own.field(), kind), own.column, own.matching)
        };
        (side(source, Kind::Ip), Self { block_end: Some(end), ..side(lookup, Kind::Text) })
    }

    /// A column of timestamps says of what sort they are, even if none of them is ever read.
    fn note_zoning_of_type(&self) {
        if let DataType::Timestamp(_, zone) = self.field().value_type()
            && self.encoding == Kind::Timestamp
        {
            self.zones.add(Zones::bit(zone.is_some() || self.matching.timezone.is_some()));
        }
    }

    pub fn is_undeclared_text(&self) -> bool {
        self.kind() == Kind::Text && self.field().declared.is_none()
    }

    pub fn check_zones(&self) -> Result<()> {
        if self.zones.seen() != Zones::WITH_OFFSET | Zones::WITHOUT_OFFSET {
            return Ok(());
        }
        Err(failed!(
            Data,
            "comparing {:?} mixes timestamps that have a time zone with some that have none; name their zone with --timezone",
            self.field().name
        ))
    }

    pub fn encode(&self, batch: &Batch) -> Result<Encoded> {
        self.encode_column(&batch.columns[self.column])
    }

    /// The same for cells that are in no batch.
    pub fn encode_column(&self, column: &Column) -> Result<Encoded> {
        let cells = self.reading.cells(column)?;
        let is_plain_text = self.kind() == Kind::Text && !self.matching.is_loose() && self.block_end.is_none();
        let encoded = match self.reading.plain_native() {
            None if is_plain_text && !self.is_padded && !self.reading.keeps_tags() => {
                self.encode_each(&cells, |out, cell| {
                    text::put(out, cell);
                    true
                })
            }
            None if self.reading.reads_plain_integers() => {
                self.encode_each(&cells, |out, cell| number::plain_int(cell).map(|n| number::put_int(out, n)).is_some())
            }
            Some(Native::Int { bytes }) => self.encode_each(&cells, |out, cell| {
                Native::Int { bytes }.decode(cell).map(|value| super::put(out, &value, self.encoding)).is_ok()
            }),
            _ => self.encode_each(&cells, |_, _| false),
        };
        self.check_zones()?;
        Ok(encoded)
    }

    /// `put_quickly` encodes the commonest cells, and says whether it did.
    #[inline(always)]
    fn encode_each(&self, cells: &Cells, put_quickly: impl Fn(&mut Vec<u8>, &[u8]) -> bool) -> Encoded {
        let mut encoded = Encoded::default();
        let mut zones_seen = 0;
        for (row, cell) in cells.iter().enumerate() {
            match cell {
                None => {}
                Some(cell) if cell.len() > self.most_bytes => {
                    let (name, len) = (&self.field().name, cell.len());
                    let reason = format!("column {name:?}: a key of {len} bytes is over the limit of 8 KiB");
                    encoded.bad.push(BadRow { row, reason });
                }
                Some(cell) if put_quickly(encoded.values.open(), cell) => {}
                Some(cell) => self.put(&mut encoded, row, cell, &mut zones_seen),
            }
            encoded.values.end_record();
        }
        self.zones.add(zones_seen);
        encoded
    }

    #[inline(never)]
    fn put(&self, encoded: &mut Encoded, row: usize, cell: &[u8], zones_seen: &mut u8) {
        let out = encoded.values.open();
        match self.reading.value(cell) {
            Ok(Value::Text(text, _)) if let Some(end) = self.block_end => {
                if !text.trim().is_empty() && end.put(out, text.trim()).is_none() {
                    let (name, text) = (&self.field().name, shown(text.as_bytes()));
                    let reason = format!("column {name:?}: {text} is not a CIDR block, such as 10.1.0.0/16");
                    encoded.bad.push(BadRow { row, reason });
                }
            }
            Ok(Value::Text(text, _)) => self.put_text(out, &text),
            Ok(value) if self.is_bound && value.is_nan() => encoded.unordered.push(row),
            Ok(value) => match value.as_moment().filter(|_| self.encoding == Kind::Timestamp) {
                Some(moment) => {
                    let moment = self.matching.timezone.map_or(moment, |zone| moment.placed_in(zone));
                    if !moment.is_infinite() {
                        *zones_seen |= Zones::bit(moment.offset.is_some());
                    }
                    super::put(out, &Value::Timestamp(moment), self.encoding);
                }
                None => super::put(out, &value, self.encoding),
            },
            Err(Problem::Rounded) if self.put_inexact(out, cell).is_some() => {}
            Err(problem) => encoded.bad.push(BadRow { row, reason: self.reading.complaint(cell, &problem, None) }),
        }
    }

    /// Appends nothing for a text that is null once it is trimmed.
    fn put_text(&self, out: &mut Vec<u8>, whole: &str) {
        let mut text = if self.is_padded { whole.trim_end_matches(' ') } else { whole };
        if self.matching.trim {
            text = text.trim();
            if text.len() < whole.len() && (text.is_empty() || self.field().is_marker(text.as_bytes())) {
                return;
            }
        }
        match (self.matching.normalize, self.matching.ignore_case) {
            // Folding may undo a normal form, and depends on the order of the marks that it is given.
            (true, true) => text::put(out, text::decomposed(&text::fold_case(&text::decomposed(text))).as_bytes()),
            (true, false) => text::put(out, text::decomposed(text).as_bytes()),
            (false, true) => text::put(out, text::fold_case(text).as_bytes()),
            (false, false) => text::put(out, text.as_bytes()),
        }
    }

    fn put_inexact(&self, out: &mut Vec<u8>, cell: &[u8]) -> Option<()> {
        let inexact = self.inexact?;
        let text = plain_number(std::str::from_utf8(cell).ok()?.trim(), self.field().marks)?;
        let exact = Decimal::parse(&text)?;
        let (below, nearest, above) = if self.kind() == Kind::Float32 {
            let nearest: f32 = text.parse().ok()?;
            (nearest.next_down().into(), nearest.into(), nearest.next_up().into())
        } else {
            let nearest: f64 = text.parse().ok()?;
            (nearest.next_down(), nearest, nearest.next_up())
        };
        let is_above_nearest = Value::Decimal(exact.clone()).order(&Value::Float(nearest), None).ok()?.is_gt();
        match inexact {
            Inexact::Unmatched => number::put_between_floats(out, &exact),
            Inexact::Below => number::put_float(out, if is_above_nearest { nearest } else { below }),
            Inexact::Above => number::put_float(out, if is_above_nearest { above } else { nearest }),
        }
        Some(())
    }
}

/// What one side's values are read as. A declared type goes for both sides, and text is read as the other side's type.
fn kind_against(own: &Field, other: &Field) -> Kind {
    let is_written = own.own_kind() == Kind::Text || own.form == Form::Number;
    match (&own.declared, &other.declared) {
        // Written digits mean the float that shows them, in the precision of the floats that they meet.
        _ if is_written && own.kind() == Kind::Float && other.kind() == Kind::Float32 => Kind::Float32,
        (Some(_), _) => own.kind(),
        (None, Some(_)) if other.kind().is_float() && own.kind().is_float() => own.kind(),
        (None, Some(_)) if other.kind() == Kind::Float32 && !is_written => Kind::Float,
        (None, Some(_)) => other.kind(),
        (None, None) if own.kind() == Kind::Text => other.kind(),
        (None, None) if own.form == Form::Number && other.kind().is_float() => other.kind(),
        (None, None) => own.kind(),
    }
}
