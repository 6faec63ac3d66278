//! PostgreSQL's types: how each is read, and what it can hold.

use std::ops::RangeInclusive;

use arrow_array::timezone::Tz;
use arrow_schema::{DataType, TimeUnit};
use postgres::types::{Kind as PgKind, Type as PgType};

use crate::Result;
use crate::batch::{Cells, CellsBuilder, Column, mixed};
use crate::convert::{Conversion, Converted, JsonColumn};
use crate::databases::Storing;
use crate::types::{DAY, Digits, Field, Form, Kind, Type};
use crate::value::time::{CalendarDate, ENDLESS_DAYS, write_time};
use crate::value::{Moment, Problem, Value, iso};

/// Since 1970: from 4714-11-24 BC, to 5874897-12-31 for a date and to 294276-12-31 for a timestamp.
const DAYS: RangeInclusive<i128> = -2_440_588..=2_145_042_905;
const NANOSECONDS: RangeInclusive<i128> = *DAYS.start() * DAY..=106_762_940 * DAY - 1;
/// What the server adds to a length or a precision to make a type's modifier.
const MODIFIER_OFFSET: i32 = 4;

#[derive(Clone)]
enum Limits {
    Known(Type),
    /// The server reads the text.
    Opaque,
    Json,
    /// An array or a range of values that the server might guess at or round.
    Elements(Type),
}

#[derive(Clone)]
pub struct Storage {
    limits: Limits,
    /// The type as SQL, with its modifier and without.
    pub sql_type: String,
    pub plain_type: String,
    /// The type that a key is bound as, or `None` if no predicate on the column is sure to find it.
    pub key_type: Option<&'static str>,
}

/// For a type that the engine has a kind for: its field, its limits, and the type of its keys.
fn known(name: &str, pg_type: &PgType, modifier: i32) -> Option<(Field, Type, &'static str)> {
    let written = |data_type| Field::written(name, data_type);
    let (mut field, key_type) = match *pg_type {
        PgType::INT2 => (written(DataType::Int16), "int8"),
        PgType::INT4 => (written(DataType::Int32), "int8"),
        PgType::INT8 => (written(DataType::Int64), "int8"),
        PgType::FLOAT4 => (written(DataType::Float32), "float8"),
        PgType::FLOAT8 => (written(DataType::Float64), "float8"),
        PgType::NUMERIC => (Field::number(name), "numeric"),
        PgType::BOOL => (written(DataType::Boolean), "bool"),
        PgType::DATE => (written(DataType::Date32), "date"),
        PgType::TIME => (written(DataType::Time64(TimeUnit::Microsecond)), "time"),
        PgType::TIMESTAMP => (written(DataType::Timestamp(TimeUnit::Microsecond, None)), "timestamp"),
        PgType::TIMESTAMPTZ => (written(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))), "timestamptz"),
        PgType::UUID => (Field::uuid(name), "uuid"),
        PgType::BYTEA => (written(DataType::Binary), "bytea"),
        PgType::BPCHAR => (Field { is_padded: true, ..Field::text(name) }, "bpchar"),
        PgType::TEXT | PgType::VARCHAR => (Field::text(name), "text"),
        _ if pg_type.name() == "citext" => (Field::text(name), "citext"),
        _ => return None,
    };
    let mut limits = Type { has_special_values: true, ..Type::of(&field) };
    let size = Some(modifier - MODIFIER_OFFSET).filter(|&size| size >= 0);
    match (limits.kind, size) {
        (Kind::Text, _) => {
            limits.has_special_values = false;
            limits.length = size.map(|size| size as usize);
            limits.is_padded = field.is_padded;
        }
        (Kind::Decimal, Some(size)) => {
            // The scale is a signed number of 11 bits.
            let digits = Digits { precision: (size >> 16) as u16, scale: ((size & 0x7ff) as i16 ^ 1024) - 1024 };
            if digits.precision <= 38 && (0..=digits.precision as i16).contains(&digits.scale) {
                field = written(DataType::Decimal128(digits.precision as u8, digits.scale as i8));
            }
            limits.digits = Some(digits);
        }
        (Kind::Date, _) => limits.range = DAYS,
        (Kind::Time | Kind::Timestamp, _) => {
            limits.range = if limits.kind == Kind::Time { 0..=DAY } else { NANOSECONDS };
            limits.fraction_digits = u8::try_from(modifier).unwrap_or(6);
        }
        _ => {}
    }
    Some((field, limits, key_type))
}

fn limits_of_other(pg_type: &PgType, modifier: i32) -> Limits {
    match (pg_type, pg_type.kind()) {
        (&PgType::JSON | &PgType::JSONB, _) => Limits::Json,
        (_, PgKind::Array(inner) | PgKind::Range(inner) | PgKind::Multirange(inner)) => {
            match known("", inner, modifier) {
                Some((_, limits, _))
                    if limits.kind.is_dated() || limits.kind.is_float() || limits.kind == Kind::Time =>
                {
                    Limits::Elements(limits.named(inner.name()))
                }
                _ => Limits::Opaque,
            }
        }
        _ => Limits::Opaque,
    }
}

/// `sql_type` and `plain_type` are as the server writes them.
pub fn describe(column: &postgres::Column, sql_type: String, plain_type: String) -> (Field, Storage) {
    let (name, pg_type, modifier) = (column.name(), column.type_(), column.type_modifier());
    let (field, limits, key_type) = match known(name, pg_type, modifier) {
        // The operators of an extension are found only if its schema is on the search path, as its name then is.
        Some((field, limits, "citext")) if plain_type != "citext" => (field, Limits::Known(limits), Some("text")),
        Some((field, limits, key_type)) => (field, Limits::Known(limits.named(&sql_type)), Some(key_type)),
        None => (Field::text(name), limits_of_other(pg_type, modifier), (*pg_type == PgType::NAME).then_some("text")),
    };
    (field, Storage { limits, sql_type, plain_type, key_type })
}

/// The type of a new table's column.
pub fn column_type(field: &Field) -> String {
    match (field.value_type(), field.kind()) {
        (
            DataType::Decimal32(precision, scale @ 0..)
            | DataType::Decimal64(precision, scale @ 0..)
            | DataType::Decimal128(precision, scale @ 0..)
            | DataType::Decimal256(precision, scale @ 0..),
            _,
        ) => return format!("numeric({precision}, {scale})"),
        (DataType::Int8 | DataType::UInt8 | DataType::Int16, _) => "smallint",
        (DataType::UInt16 | DataType::Int32, _) => "integer",
        (DataType::UInt64, _) | (_, Kind::Decimal) => "numeric",
        (DataType::Timestamp(_, Some(_)), _) => "timestamptz",
        (_, Kind::Int) => "bigint",
        (_, Kind::Float) => "double precision",
        (_, Kind::Float32) => "real",
        (_, Kind::Bool) => "boolean",
        (_, Kind::Binary) => "bytea",
        (_, Kind::Ip) => "inet",
        (_, kind @ (Kind::Date | Kind::Timestamp | Kind::Time | Kind::Uuid | Kind::Text)) => kind.name(),
    }
    .into()
}

/// As the server reads it under any DateStyle. It has no year 0 and no signed years.
fn write(value: &Value, out: &mut Vec<u8>) {
    let Some(moment) = value.as_moment().filter(|moment| !moment.is_infinite()) else {
        return mixed::write_untagged(value, out);
    };
    let (days, time) = moment.day_and_time();
    let CalendarDate { year, month, day } = CalendarDate::of(days);
    match year {
        1..=9999 => crate::value::time::write_date(days, out),
        _ => out.extend(format!("{:04}-{month:02}-{day:02}", if year < 1 { 1 - year } else { year }).bytes()),
    }
    if let Value::Timestamp(_) = value {
        out.push(b' ');
        write_time(time, out);
    }
    if moment.offset.is_some() {
        out.extend_from_slice(b"+00");
    }
    if year < 1 {
        out.extend_from_slice(b" BC");
    }
}

/// Converts each element in the text of an array or a range.
fn write_elements(text: &str, limits: &Type, zone: Option<Tz>, out: &mut Vec<u8>) -> Result<(), Problem> {
    let is_mark = |c: char| "{}[](),".contains(c);
    // An array's bounds stand before an equals sign.
    let (bounds, text) = text.split_at(text.find('=').map_or(0, |at| at + 1));
    out.extend(bounds.bytes());
    for part in text.split_inclusive(is_mark) {
        let (element, mark) = part.split_at(part.trim_end_matches(is_mark).len());
        match element.trim().trim_matches('"') {
            word if ["", "null", "empty"].iter().any(|own| word.eq_ignore_ascii_case(own)) => {
                out.extend(element.bytes())
            }
            word => {
                let refusal =
                    |_| Problem::Refused(format!("has {word:?}, which is not exactly a {} in ISO 8601", limits.name));
                out.push(b'"');
                write(&Value::text(word).into_type(limits, zone).map_err(refusal)?, out);
                out.push(b'"');
            }
        }
        out.extend(mark.bytes());
    }
    Ok(())
}

impl crate::databases::Storage for Storage {
    fn can_seek(&self) -> bool {
        self.key_type.is_some()
    }

    fn respell(&self, cells: Cells) -> Cells {
        if self.key_type == Some("timestamptz") { with_usual_instants(cells) } else { cells }
    }

    fn is_opaque(&self) -> bool {
        !matches!(self.limits, Limits::Known(_))
    }

    fn convert(&self, storing: &Storing, column: &Column) -> Result<Converted> {
        let Storing { from, zone, .. } = storing;
        let text = Type { has_special_values: false, ..Type::unlimited(Kind::Text) }.named(&self.sql_type);
        match &self.limits {
            Limits::Known(limits) => Conversion::new(from, limits.clone(), *zone).apply(column, |value, out| {
                write(&value, out);
                Ok(())
            }),
            // Other text is taken to be a document already.
            Limits::Json if from.form == Form::Json || from.kind() != Kind::Text => {
                JsonColumn::keeping_documents(from).documents(column)
            }
            Limits::Opaque if from.needs_checking() => {
                Conversion::new(from, Type::unlimited(from.kind()), *zone).to_text(column)
            }
            Limits::Json | Limits::Opaque => Conversion::new(from, text, *zone).to_text(column),
            Limits::Elements(limits) => Conversion::new(from, text, *zone)
                .apply(column, |value, out| write_elements(&value.into_text().unwrap_or_default(), limits, *zone, out)),
        }
    }

    fn key_text(&self, key: Value, is_bound: bool) -> Option<String> {
        let Limits::Known(limits) = &self.limits else {
            return key.into_text().filter(|text| !text.contains('\0')).map(Into::into);
        };
        let key = match key {
            Value::Timestamp(moment) if limits.is_zoned == Some(true) && !moment.is_infinite() => {
                Value::Timestamp(Moment::utc(moment.nanoseconds))
            }
            other => other,
        };
        let fitted = key.clone().into_type(limits, None);
        let key = match (fitted, key.as_moment()) {
            // The server widens a `real` to compare it, so the key stays wide too.
            _ if limits.kind.is_float() => key,
            (Ok(fitted), _) if !is_bound => fitted,
            (Err(_), _) if !is_bound => return None,
            (Err(Problem::OutOfRange), Some(far)) => Value::Date(ENDLESS_DAYS * far.nanoseconds.signum() as i64),
            // A bound that is rounded to the nearest value of the column admits every row that it did.
            _ => key,
        };
        let mut text = Vec::new();
        write(&key, &mut text);
        String::from_utf8(text).ok()
    }
}

/// The server writes an instant in the session's zone. That can give it a fifth digit in its year, a year BC, or
/// seconds in its offset, none of which other programs read. Such an instant is written in UTC instead.
fn with_usual_instants(cells: Cells) -> Cells {
    let is_unusual = |cell: &[u8]| match cell {
        [.., b'C'] | [.., b'+' | b'-', _, _, b':', _, _, b':', _, _] => true,
        _ => cell.get(4).is_some_and(u8::is_ascii_digit),
    };
    if !cells.iter().flatten().any(is_unusual) {
        return cells;
    }
    let mut usual = CellsBuilder::default();
    for cell in cells.iter() {
        match cell.filter(|cell| is_unusual(cell)).and_then(|cell| iso::moment(std::str::from_utf8(cell).ok()?)) {
            Some(moment) => usual.write(|out| write(&Value::Timestamp(moment), out)),
            None => usual.push(cell),
        }
    }
    usual.finish()
}
