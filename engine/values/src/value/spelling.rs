//! From text to a value of a kind, and back, in the spelling that a column's options describe.

use std::borrow::Cow;
use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, FixedOffset, NaiveTime, Timelike};

use super::time::{CalendarDate, Moment};
use super::{Decimal, Problem, Value, float, iso};
use crate::types::{EPOCHS, Field, Kind, NumberMarks, SECOND};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spelling<'a> {
    pub marks: NumberMarks,
    /// For dates and times that are not in ISO 8601.
    pub format: Option<&'a str>,
}

impl<'a> Spelling<'a> {
    pub fn of(field: &'a Field) -> Self {
        Self { marks: field.marks, format: field.format() }
    }

    /// `text` has no white space around it. A number is read as the float nearest to it.
    #[inline]
    pub fn parse(self, text: &str, kind: Kind) -> Result<Value<'static>, Problem> {
        let number = || plain_number(text, self.marks);
        let value = match kind {
            Kind::Text => Some(Value::Text(text.to_owned().into(), self.marks)),
            Kind::Int => number().and_then(|number| parse_int(&number)),
            Kind::Decimal => number().and_then(|number| parse_decimal(&number)),
            Kind::Float => number().and_then(|number| float::nearest(&number)).map(Value::Float),
            Kind::Float32 => number().and_then(|number| float::nearest(&number)).map(Value::Float32),
            Kind::Bool => parse_bool(text).map(Value::Bool),
            Kind::Timestamp => self.moment(text).map(Value::Timestamp),
            Kind::Date => {
                let moment = self.moment(text).ok_or(Problem::Unreadable(kind))?;
                return Value::Timestamp(moment).into_kind(Kind::Date);
            }
            Kind::Time => match self.format {
                Some(format) => parsed(text, format).and_then(time_of).map(Value::Time),
                None => iso::time_of_day(text).map(Value::Time),
            },
            Kind::Uuid => uuid::Uuid::try_parse(text).ok().map(Value::Uuid),
            Kind::Binary => {
                hex::decode(text.strip_prefix("\\x").unwrap_or(text)).ok().map(|bytes| Value::Binary(bytes.into()))
            }
            Kind::Ip => text.parse().ok().map(Value::Ip),
        };
        value.ok_or(Problem::Unreadable(kind))
    }

    /// Whether the format reads some texts in ISO 8601 otherwise than that does, as %Y-%d-%m would.
    pub fn resembles_iso(self, kind: Kind) -> bool {
        let reads = |text| self.parse(text, kind).is_ok_and(|own| Self::default().parse(text, kind) != Ok(own));
        ["2001-02-03", "2001-02-03 04:05", "2001-02-03 04:05:06", "2001-02-03T04:05:06"].into_iter().any(reads)
    }

    fn moment(self, text: &str) -> Option<Moment> {
        match self.format {
            None => iso::moment(text),
            Some(format) => match epoch_unit(format) {
                Some(unit) => from_epoch(&plain_number(text, self.marks)?, unit),
                None => from_format(text, format),
            },
        }
    }

    /// The text that reads back as `value`, if this spelling has one.
    pub fn write(self, value: &Value, kind: Kind) -> Option<String> {
        let moment = match *value {
            Value::Date(days) => Some(Moment::midnight(days)),
            Value::Timestamp(moment) => Some(moment),
            Value::Time(time) => Some(Moment::local(time.into())),
            _ => None,
        };
        let mut text = String::new();
        match (moment, self.format) {
            (Some(moment), Some(format)) if let Some(unit) = epoch_unit(format) => {
                text = Decimal::new(moment.nanoseconds, 0).divided_by(&Decimal::new(unit, 0)).to_string();
            }
            (Some(moment), Some(format)) => {
                let offset = FixedOffset::east_opt(moment.offset.unwrap_or(0))?;
                write!(text, "{}", moment.to_naive()?.and_utc().with_timezone(&offset).format(format)).ok()?;
            }
            _ => text = value.clone().into_text()?.into_owned(),
        }
        if self.marks.decimal_comma && (kind.is_number() || self.format.and_then(epoch_unit).is_some()) {
            text = text.replace('.', ",");
        }
        let read_back = self.parse(&text, kind).ok()?;
        read_back.is_same(value).then_some(text)
    }
}

/// A number with a decimal point and no separators. A mark in a place where it cannot stand gives `None`.
#[inline]
pub fn plain_number(text: &str, marks: NumberMarks) -> Option<Cow<'_, str>> {
    if marks == NumberMarks::default() {
        return Some(text.into());
    }
    let point = if marks.decimal_comma { ',' } else { '.' };
    let (whole, fraction) = text.split_at(text.find(point).unwrap_or(text.len()));
    // Spreadsheets write a space between thousands as one that does not break.
    let is_separator = |c: char| marks.thousands.is_some_and(|own| c == own || (own == ' ' && c.is_whitespace()));
    let groups: Vec<&str> = whole.split(is_separator).collect();
    if let [first, middle @ .., last] = &groups[..] {
        let first = first.trim_start_matches(['+', '-']);
        // Indian numbers have groups of two before the last.
        let is_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && middle.iter().all(|group| matches!(group.len(), 2 | 3) && group.len() == middle[0].len())
            && last.len() == 3;
        if !is_grouped {
            return None;
        }
    }
    let whole = groups.concat();
    // Where the comma is the decimal mark, a point may group thousands.
    (!whole.contains('.')).then(|| (whole + &fraction.replacen(point, ".", 1)).into())
}

/// Spreadsheets and data frames write 7 as 7.0. With an exponent it is more likely a code, such as 12E3.
#[inline]
fn parse_int(number: &str) -> Option<Value<'static>> {
    if let Ok(value) = number.parse() {
        return Some(Value::Int(value));
    }
    let decimal = Decimal::parse(number).filter(|_| !number.contains(['e', 'E']))?;
    Value::Decimal(decimal).into_kind(Kind::Int).ok()
}

/// NaN and the infinities, which PostgreSQL's decimals have, are floats.
#[inline]
fn parse_decimal(number: &str) -> Option<Value<'static>> {
    match Decimal::parse(number) {
        Some(decimal) => Some(Value::Decimal(decimal)),
        None => number.parse().ok().filter(|_| !number.contains(|c: char| c.is_ascii_digit())).map(Value::Float),
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        is_one_of(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

fn epoch_unit(format: &str) -> Option<i128> {
    let name = if format == "%s" { "epoch-s" } else { format };
    EPOCHS.iter().find(|(own, _)| *own == name).map(|(_, unit)| *unit)
}

/// A year beyond four digits shows that the number has another unit.
fn from_epoch(number: &str, unit: i128) -> Option<Moment> {
    let moment = Moment::utc(Decimal::parse(number)?.times(&Decimal::new(unit, 0)).to_i128()?);
    (1..=9999).contains(&moment.to_naive()?.year()).then_some(moment)
}

fn parsed(text: &str, format: &str) -> Option<Parsed> {
    // The library would drop the digits after the ninth.
    let is_too_fine =
        |fraction: &str| fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0');
    if text.split('.').skip(1).any(is_too_fine) {
        return None;
    }
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    Some(parsed)
}

/// What the format lacks is zero. A leap second is refused, since it would be taken for the second after it.
fn time_of(mut parsed: Parsed) -> Option<i64> {
    if parsed.hour_mod_12().is_none() && parsed.minute().is_none() {
        return Some(0);
    }
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time: NaiveTime = parsed.to_naive_time().ok().filter(|_| parsed.second() != Some(60))?;
    Some(i64::from(time.num_seconds_from_midnight()) * SECOND as i64 + i64::from(time.nanosecond()))
}

fn from_format(text: &str, format: &str) -> Option<Moment> {
    let mut parsed = parsed(text, format)?;
    if let Some(seconds) = parsed.timestamp() {
        let nanoseconds = i128::from(seconds) * SECOND + i128::from(parsed.nanosecond().unwrap_or(0));
        return from_epoch(&nanoseconds.to_string(), 1);
    }
    // %Y would take the 24 of 03/04/24 for a year of the first century.
    if parsed.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{:04}", year.abs()))) {
        return None;
    }
    let has_week = parsed.isoweek().or(parsed.week_from_mon()).or(parsed.week_from_sun()).is_some();
    if has_week && parsed.weekday().is_none() {
        let first_day = if parsed.week_from_sun().is_some() { chrono::Weekday::Sun } else { chrono::Weekday::Mon };
        parsed.set_weekday(first_day).ok()?;
    } else if !has_week && parsed.day().is_none() && parsed.ordinal().is_none() {
        parsed
            .set_month(parsed.month().or(parsed.quarter().map(|quarter| 3 * quarter - 2)).unwrap_or(1).into())
            .ok()?;
        parsed.set_day(1).ok()?;
    }
    let date = parsed.to_naive_date().ok()?;
    let days = CalendarDate { year: date.year().into(), month: date.month(), day: date.day() }.days()?;
    let offset = parsed.offset();
    let local = Moment::local(Moment::midnight(days).nanoseconds + i128::from(time_of(parsed)?));
    Some(offset.map_or(local, |offset| local.at_offset(offset)))
}
