//! The two columns that say when each version holds. Times are compared in their encoding as keys.

use super::flag::Flag;
use super::way::{TargetColumn, Way};
use crate::Result;
use crate::batch::{Column, row};
use crate::convert::Reading;
use crate::error::{failed, shown, usage};
use crate::expr::Expression;
use crate::key::{self, Matching, Operand};
use crate::types::{DAY, Declared, Field, Kind};

/// An end from about the year 2900 on can only mean that there is none.
const NEVER: i128 = 930 * 365 * DAY;

pub struct Timeline {
    pub effective: Expression,
    pub start: Operand,
    pub end: Operand,
    /// The end of a current version, if that is not null. Both as a cell and encoded.
    pub open_end: Option<Vec<u8>>,
    pub open_end_time: Option<Vec<u8>>,
}

/// Says how a column of text that is to hold these times is read. A target's may have dates among timestamps.
pub fn declare_time(field: &mut Field, effective: &Field, has_target: bool) {
    if field.kind() == Kind::Text {
        let is_as_given = effective.kind().is_number() || (effective.kind().is_dated() && !has_target);
        field.declared = Some(Declared::new(if is_as_given { effective.kind() } else { Kind::Timestamp }));
    }
}

impl Timeline {
    pub fn new(effective: Expression, fields: &[Field], columns: [usize; 2], matching: Matching) -> Result<Self> {
        let [mut start, mut end] = columns.map(|column| Operand::alone(fields, column, matching));
        let encoding = match start.kind().common(end.kind()) {
            Some(kind) if kind.is_dated() => Kind::Timestamp,
            Some(kind) if kind.is_number() => kind,
            _ => {
                let [start, end] = [&start, &end].map(|own| format!("{:?} is {}", own.field().name, own.kind().name()));
                return Err(usage!("{start} and {end}; both must be dates or timestamps, or both numbers"));
            }
        };
        start.encoding = encoding;
        end.encoding = encoding;
        Ok(Self { effective, start, end, open_end: None, open_end_time: None })
    }

    pub fn set_open_end(&mut self, text: &str, target: Option<TargetColumn>) -> Result<()> {
        let field = self.end.field();
        let way = Way::new(&Field::text(&field.name), field, target, self.end.matching.timezone);
        let cell = way.constant(text)?.map_err(|reason| usage!("--open-end: {reason}"))?;
        // Whether it has an offset says nothing about the other times.
        let alone = Operand { zones: Default::default(), ..self.end.clone() };
        self.open_end_time = Some(encoded(&alone, &cell).map_err(|error| usage!("--open-end: {error}"))?);
        self.open_end = Some(cell);
        Ok(())
    }

    /// Whether every row has the same time.
    pub fn is_constant(&self) -> bool {
        self.effective.columns().next().is_none()
    }

    fn is_current(&self, version: &[u8]) -> bool {
        let Some(end) = row::cells(version).nth(self.end.column).flatten() else { return true };
        let reading: &Reading = &self.end.reading;
        self.open_end
            .as_ref()
            .is_some_and(|open| open == end || reading.are_same(open, end, self.end.matching.timezone))
    }

    /// `None` for a current version. Fails on one that is current by another convention than this upsert's.
    pub fn end_of(&self, version: &[u8], current_flag: &Option<Flag>) -> Result<Option<Vec<u8>>> {
        let Some(cell) = row::cells(version).nth(self.end.column).flatten().filter(|_| !self.is_current(version))
        else {
            return Ok(None);
        };
        let end = encoded(&self.end, cell)?;
        let time = key::decode(self.end.encoding, &end).and_then(|time| time.as_moment());
        let is_flagged = current_flag.as_ref().is_some_and(|flag| flag.is_set_in(version));
        if is_flagged || time.is_some_and(|time| time.nanoseconds >= NEVER) {
            let text = Column::single(Some(cell)).text(self.end.field())?;
            let (name, text) = (&self.end.field().name, shown(text.get(0).unwrap_or_default()));
            return Err(usage!(
                "a version that seems to be current has {text} as its {name:?}; give that as --open-end"
            ));
        }
        Ok(Some(end).filter(|end| !end.is_empty()))
    }
}

fn encoded(operand: &Operand, cell: &[u8]) -> Result<Vec<u8>> {
    let encoded = operand.encode_column(&Column::single(Some(cell)))?;
    match encoded.bad.first() {
        Some(bad) => Err(failed!(Data, "{}", bad.reason)),
        None => Ok(encoded.values.get(0).to_vec()),
    }
}
