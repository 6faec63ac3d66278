//! One side of a comparison: a column, and how its values are read and encoded.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_schema::{DataType, TimeUnit};
use lookaside_store::Records;

use super::time::{DAY, Moment, SECOND};
use super::{Kind, MOST_KEY_BYTES, number, parse_bool, text, time};
use crate::Result;
use crate::batch::{Batch, Column, Field, Form};
use crate::error::{failed, shown, usage};
use crate::options::KeyOptions;

/// Which sorts of timestamp a comparison has met, on either side.
#[derive(Clone, Debug, Default)]
pub struct Zones(Arc<AtomicU8>);

impl Zones {
    const BOTH: u8 = 3;

    fn bit(is_zoned: bool) -> u8 {
        1 << u8::from(is_zoned)
    }

    pub fn seen(&self) -> u8 {
        self.0.load(Relaxed)
    }

    pub fn has_seen_zoned(&self) -> bool {
        self.seen() & Self::bit(true) != 0
    }

    pub fn add(&self, seen: u8) {
        self.0.fetch_or(seen, Relaxed);
    }
}

/// A column's encoded values. That of a null, or of a value that cannot be read, is empty.
#[derive(Default)]
pub struct Encoded {
    pub values: Records,
    /// The rows that cannot be read, in order, each with the reason.
    pub bad: Vec<(usize, String)>,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub column: usize,
    pub field: Field,
    /// What a value is read as, and the encoding in which it meets the other side.
    pub read_as: Kind,
    pub encoding: Kind,
    pub trim: bool,
    pub ignore_case: bool,
    pub timezone: Option<Tz>,
    pub zones: Zones,
    /// A longer value cannot be read.
    pub most_bytes: usize,
}

pub fn timezone(options: &KeyOptions) -> Result<Option<Tz>> {
    let zone = |name: &String| {
        name.parse().map_err(|_| usage!("--timezone {name:?} is not a zone such as UTC, Europe/Oslo or +02:00"))
    };
    options.timezone.as_ref().map(zone).transpose()
}

impl Operand {
    /// A column that is compared with itself.
    pub fn alone(fields: &[Field], column: usize, options: &KeyOptions) -> Result<Self> {
        let field = fields[column].clone();
        let (read_as, timezone) = (field.kind(), timezone(options)?);
        let (trim, ignore_case) = (options.trim, options.ignore_case);
        Ok(Self {
            column,
            field,
            read_as,
            encoding: read_as.encoding(),
            trim,
            ignore_case,
            timezone,
            zones: Zones::default(),
            most_bytes: MOST_KEY_BYTES,
        })
    }

    /// Settles how two columns are compared. A declared type goes for both, and text is read as the other's type.
    pub fn pair(mut source: Self, mut lookup: Self) -> Result<(Self, Self)> {
        let declared = |side: &Self| side.field.declared.as_ref().map(|declared| declared.kind);
        (source.read_as, lookup.read_as) = match (declared(&source), declared(&lookup), source.read_as, lookup.read_as)
        {
            (Some(kind), None, ..) | (None, Some(kind), ..) => (kind, kind),
            (None, None, Kind::Text, kind) | (None, None, kind, Kind::Text) => (kind, kind),
            (.., a, b) => (a, b),
        };
        let (a, b) = (&source.field.name, &lookup.field.name);
        let Some(encoding) = source.read_as.common(lookup.read_as) else {
            let (x, y) = (source.read_as.name(), lookup.read_as.name());
            return Err(usage!(
                "{a:?} is {x} and {b:?} is {y}, which cannot be compared; give one --type for the pair"
            ));
        };
        if let [DataType::Timestamp(_, x), DataType::Timestamp(_, y)] =
            [&source, &lookup].map(|side| side.field.value_type())
            && x.is_some() != y.is_some()
            && encoding == Kind::Timestamp
            && source.timezone.is_none()
        {
            return Err(usage!(
                "one of {a:?} and {b:?} has a time zone and the other has none; name that zone with --timezone"
            ));
        }
        (source.encoding, lookup.encoding, source.zones) = (encoding, encoding, lookup.zones.clone());
        Ok((source, lookup))
    }

    pub fn is_undeclared_text(&self) -> bool {
        self.read_as == Kind::Text && self.field.declared.is_none()
    }

    pub fn encode(&self, batch: &Batch) -> Result<Encoded> {
        let (column, mut encoded, mut seen) = (&batch.columns[self.column], Encoded::default(), 0);
        if !self.encode_native(column, &mut encoded.values, &mut seen)? {
            for (row, cell) in column.values(&self.field)?.iter().enumerate() {
                if let Some(cell) = cell
                    && (cell.len() > self.most_bytes || self.put(encoded.values.open(), cell, &mut seen).is_none())
                {
                    encoded.values.truncate(row);
                    encoded.bad.push((row, self.complaint(cell)));
                }
                encoded.values.end_record();
            }
        }
        self.zones.add(seen);
        self.check_zones().map(|()| encoded)
    }

    pub fn check_zones(&self) -> Result<()> {
        if self.zones.seen() == Zones::BOTH {
            let name = &self.field.name;
            return Err(failed!(
                "comparing {name:?} mixes timestamps that have a time zone with some that have none; name their zone with --timezone"
            ));
        }
        Ok(())
    }

    /// Encodes typed values without writing them out, where that is simple. Returns whether it did.
    fn encode_native(&self, column: &Column, values: &mut Records, seen: &mut u8) -> Result<bool> {
        let data_type = self.field.value_type();
        let own = self.field.own_kind();
        if self.field.form != Form::Native
            || (own.encoding() != self.read_as.encoding() && !(own.is_time() && self.read_as == Kind::Timestamp))
        {
            return Ok(false);
        }
        let numbers = |to| {
            Ok::<_, crate::Error>(arrow_cast::cast(&arrow_cast::cast(&column.array(&self.field)?, data_type)?, to)?)
        };
        if own.is_float() {
            for value in numbers(&DataType::Float64)?.as_primitive::<Float64Type>() {
                value.inspect(|&value| self.put_float(values.open(), value));
                values.end_record();
            }
            return Ok(true);
        }
        let (unit, is_zoned) = match data_type {
            DataType::Timestamp(TimeUnit::Second, zone) => (SECOND, zone.is_some()),
            DataType::Timestamp(TimeUnit::Millisecond, zone) => (1_000_000, zone.is_some()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => (1000, zone.is_some()),
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => (1, zone.is_some()),
            DataType::Date32 => (DAY, false),
            DataType::Date64 => (1_000_000, false),
            other if other.is_integer() && *other != DataType::UInt64 => (0, false),
            _ => return Ok(false),
        };
        for value in numbers(&DataType::Int64)?.as_primitive::<Int64Type>() {
            match value {
                Some(value) if unit == 0 => number::put_int(values.open(), value),
                Some(value) => self.put_moment(
                    values.open(),
                    Moment { nanoseconds: i128::from(value) * unit, is_zoned: Some(is_zoned) },
                    seen,
                ),
                None => {}
            }
            values.end_record();
        }
        Ok(true)
    }

    /// Appends nothing for a value that is only white space, which is null unless it is text.
    #[inline]
    fn put(&self, out: &mut Vec<u8>, cell: &[u8], seen: &mut u8) -> Option<()> {
        if self.read_as == Kind::Text && !self.trim && !self.ignore_case {
            text::put(out, cell);
            return Some(());
        }
        if matches!(self.read_as, Kind::Int | Kind::Decimal)
            && let Some(value) = number::plain_int(cell)
        {
            number::put_int(out, value);
            return Some(());
        }
        let whole = std::str::from_utf8(cell).ok()?;
        let value = if self.trim || self.read_as != Kind::Text { whole.trim() } else { whole };
        match self.read_as {
            _ if value.len() < whole.len() && (value.is_empty() || self.field.is_marker(value.as_bytes())) => {}
            Kind::Text if self.ignore_case => text::put(out, text::fold_case(value).as_bytes()),
            Kind::Text => text::put(out, value.as_bytes()),
            Kind::Int => number::put_int_text(out, &self.with_point(value)?)?,
            Kind::Decimal => number::put_decimal_text(out, &self.with_point(value)?)?,
            Kind::Float => self.put_float(out, self.with_point(value)?.parse().ok()?),
            Kind::Float32 => self.put_float(out, self.with_point(value)?.parse::<f32>().ok()?.into()),
            Kind::Bool => number::put_int(out, parse_bool(value)?.into()),
            Kind::Date | Kind::Timestamp => {
                let format = self.field.declared.as_ref().and_then(|declared| declared.format.as_deref());
                let moment = Moment::parse(value, format.filter(|_| !self.field.own_kind().is_time()))?;
                (self.read_as == Kind::Timestamp || moment.nanoseconds % DAY == 0).then_some(())?;
                self.put_moment(out, moment, seen);
            }
        }
        Some(())
    }

    /// Where the comma is the decimal mark, a point may group thousands, so it is refused.
    #[inline]
    fn with_point<'a>(&self, number: &'a str) -> Option<Cow<'a, str>> {
        if self.field.decimal_comma {
            (!number.contains('.')).then(|| number.replace(',', ".").into())
        } else {
            Some(number.into())
        }
    }

    fn put_float(&self, out: &mut Vec<u8>, value: f64) {
        if self.encoding == Kind::Float {
            number::put_float(out, value)
        } else {
            number::put_float_as_decimal(out, value)
        }
    }

    fn put_moment(&self, out: &mut Vec<u8>, moment: Moment, seen: &mut u8) {
        if self.encoding == Kind::Date {
            return number::put_int(out, moment.nanoseconds.div_euclid(DAY) as i64);
        }
        let moment = self.timezone.map_or(moment, |zone| moment.in_zone(zone));
        *seen |= moment.is_zoned.map_or(0, Zones::bit);
        time::put_nanoseconds(out, moment.nanoseconds);
    }

    fn complaint(&self, cell: &[u8]) -> String {
        let (name, kind) = (&self.field.name, self.read_as.name());
        if cell.len() > MOST_KEY_BYTES {
            return format!("column {name:?}: a key of {} bytes is over the limit of 8 KiB", cell.len());
        }
        let hint = match self.field.declared.as_ref().and_then(|declared| declared.format.as_ref()) {
            Some(format) => format!(" in the format {format}"),
            None if self.read_as == Kind::Date && Moment::parse(&String::from_utf8_lossy(cell), None).is_some() => {
                " (it has a time of day, so compare it as a timestamp)".into()
            }
            None if self.read_as.is_time() => {
                format!(" in ISO 8601 (give a format, as in --type '{name}={kind}:%d/%m/%Y')")
            }
            None if self.read_as.is_number() && self.field.decimal_comma && cell.contains(&b'.') => {
                " under --decimal-comma".into()
            }
            None if self.read_as.is_number() && cell.contains(&b',') => " (for 2,5 there is --decimal-comma)".into(),
            None => " (if it means null, say so with --null)".into(),
        };
        format!("column {name:?}: {} is not a valid {kind}{hint}", shown(cell))
    }
}
