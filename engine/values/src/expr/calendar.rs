//! Intervals, and the parts of dates and timestamps. An instant is seen on the clock of the run's zone, or else of UTC.

use arrow_array::timezone::Tz;

use super::arithmetic::{Outcome, read_as};
use crate::error::shown;
use crate::types::{DAY, Kind, SECOND};
use crate::value::time::CalendarDate;
use crate::value::{Decimal, Moment, Value};

const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;

/// What `EXTRACT`, `DATE_TRUNC` and `INTERVAL` count in.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
}

impl Unit {
    pub const NAMES: &str = "year, quarter, month, week, day, hour, minute and second";

    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().trim_end_matches('s') {
            "year" => Self::Year,
            "quarter" => Self::Quarter,
            "month" => Self::Month,
            "week" => Self::Week,
            "day" => Self::Day,
            "hour" => Self::Hour,
            "minute" => Self::Minute,
            "second" => Self::Second,
            _ => return None,
        })
    }
}

/// What `EXTRACT` gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Unit(Unit),
    /// From 0 for Sunday.
    DayOfWeek,
    /// From 1 for Monday.
    IsoDayOfWeek,
    DayOfYear,
    /// The year that the ISO week belongs to.
    IsoYear,
    Epoch,
}

impl Part {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "epoch" => Self::Epoch,
            other => Self::Unit(Unit::named(other)?),
        })
    }

    pub fn kind(self) -> Kind {
        if matches!(self, Self::Epoch | Self::Unit(Unit::Second)) { Kind::Decimal } else { Kind::Int }
    }
}

/// Months and days are steps in the calendar, whose length depends on where they start.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub months: i64,
    pub days: i64,
    pub nanoseconds: i128,
}

impl Interval {
    /// Whole numbers, each before its unit, as in `1 day 12 hours`.
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (pairs @ [_, ..], []) = words.as_chunks::<2>() else { return None };
        let mut interval = Self::default();
        for [count, unit] in pairs {
            let count = i64::from(count.parse::<i32>().ok()?);
            match Unit::named(unit)? {
                Unit::Year => interval.months += 12 * count,
                Unit::Quarter => interval.months += 3 * count,
                Unit::Month => interval.months += count,
                Unit::Week => interval.days += 7 * count,
                Unit::Day => interval.days += count,
                Unit::Hour => interval.nanoseconds += i128::from(count) * HOUR,
                Unit::Minute => interval.nanoseconds += i128::from(count) * MINUTE,
                Unit::Second => interval.nanoseconds += i128::from(count) * SECOND,
            }
        }
        Some(interval)
    }

    pub fn negated(self) -> Self {
        Self { months: -self.months, days: -self.days, nanoseconds: -self.nanoseconds }
    }

    /// With days of 24 hours. `None` if it has months, which have no one length.
    pub fn seconds(self) -> Option<Value<'static>> {
        (self.months == 0).then(|| seconds(i128::from(self.days) * DAY + self.nanoseconds))
    }
}

/// A number of seconds, without needless zeros.
pub fn seconds(nanoseconds: i128) -> Value<'static> {
    let (mut units, mut scale) = (nanoseconds, 9);
    while scale > 0 && units % 10 == 0 {
        units /= 10;
        scale -= 1;
    }
    Value::Decimal(Decimal::new(units, scale))
}

/// A date or a timestamp as a clock shows it.
struct Clock {
    days: i64,
    time: i128,
    is_date: bool,
    /// For an instant: its offset in `zone`.
    offset: Option<i32>,
    zone: Option<Tz>,
}

impl Clock {
    /// `None` for a null.
    fn of(value: Value, zone: Option<Tz>) -> Outcome<Option<Self>> {
        let value = read_as(value, Kind::Timestamp)?;
        let Some(moment) = value.as_moment().filter(|moment| !moment.is_infinite()) else {
            return match value.into_text() {
                None => Ok(None),
                Some(text) => Err(format!("{} has no place in the calendar", shown(text.as_bytes()))),
            };
        };
        let seen = match (moment.offset, zone) {
            (None, _) => moment,
            (Some(_), Some(zone)) => moment.seen_from(zone),
            (Some(_), None) => Moment::utc(moment.nanoseconds),
        };
        let (days, time) = seen.clock_reading().day_and_time();
        Ok(Some(Self { days, time: time.into(), is_date: value.kind() == Kind::Date, offset: seen.offset, zone }))
    }

    /// Another reading of the same clock. Within the day that it shows, an hour that comes twice stays the same one.
    fn showing(&self, days: i64, time: i128) -> Moment {
        let reading = Moment::local(i128::from(days) * DAY + time);
        match (self.offset, self.zone) {
            (None, _) => reading,
            (Some(_), Some(zone)) if days != self.days || time == 0 => Moment::utc(reading.placed_in(zone).nanoseconds),
            (Some(offset), _) => Moment::utc(reading.at_offset(offset).nanoseconds),
        }
    }
}

/// Day 0 was a Thursday.
fn days_since_monday(days: i64) -> i64 {
    (days + 3).rem_euclid(7)
}

fn first_day(year: i64, month: u32) -> i64 {
    CalendarDate { year, month, day: 1 }.days().expect("every month has a first day")
}

/// A day that the new month lacks becomes its last. A date stays one, unless hours or less are added.
pub fn shifted(value: Value, by: Interval, zone: Option<Tz>) -> Outcome<Value<'static>> {
    if value.as_moment().is_some_and(Moment::is_infinite) {
        return Ok(value.into_owned());
    }
    let Some(clock) = Clock::of(value, zone)? else { return Ok(Value::Null) };
    let date = CalendarDate::of(clock.days);
    let months = 12 * date.year + i64::from(date.month - 1) + by.months;
    let in_month = |day| CalendarDate { year: months.div_euclid(12), month: months.rem_euclid(12) as u32 + 1, day };
    let days =
        (1..=date.day).rev().find_map(|day| in_month(day).days()).expect("every month has a first day") + by.days;
    if clock.is_date && by.nanoseconds == 0 {
        return Ok(Value::Date(days));
    }
    let moment = clock.showing(days, clock.time);
    Ok(Value::Timestamp(Moment { nanoseconds: moment.nanoseconds + by.nanoseconds, ..moment }))
}

/// The timestamp so many seconds later.
pub fn later(value: Value, seconds: &Value) -> Outcome<Value<'static>> {
    let nanoseconds =
        seconds.as_decimal().and_then(|seconds| seconds.times(&(SECOND as i64).into()).rounded(0).to_i128());
    let nanoseconds = nanoseconds.filter(|shift| shift.abs() < DAY << 30).ok_or("the interval is too long")?;
    let value =
        read_as(value, Kind::Timestamp)?.into_kind(Kind::Timestamp).map_err(|_| "an interval needs a timestamp")?;
    shifted(value, Interval { nanoseconds, ..Interval::default() }, None)
}

/// The seconds from `earlier` to `later`.
pub fn elapsed(later: Value, earlier: Value, zone: Option<Tz>) -> Outcome<Value<'static>> {
    let moment = |value| {
        let Some(clock) = Clock::of(value, None)? else { return Ok::<_, String>(None) };
        let moment = clock.showing(clock.days, clock.time);
        Ok(Some(zone.map_or(moment, |zone| moment.placed_in(zone))))
    };
    let Some((later, earlier)) = moment(later)?.zip(moment(earlier)?) else { return Ok(Value::Null) };
    if later.offset.is_some() != earlier.offset.is_some() {
        return Err("one time has a zone and the other has none; name that zone with --timezone".into());
    }
    Ok(seconds(later.nanoseconds - earlier.nanoseconds))
}

/// A week starts on Monday. A date stays one.
pub fn truncated(value: Value, unit: Unit, zone: Option<Tz>) -> Outcome<Value<'static>> {
    let Some(clock) = Clock::of(value, zone)? else { return Ok(Value::Null) };
    let date = CalendarDate::of(clock.days);
    let (days, time) = match unit {
        Unit::Year => (first_day(date.year, 1), 0),
        Unit::Quarter => (first_day(date.year, (date.month - 1) / 3 * 3 + 1), 0),
        Unit::Month => (first_day(date.year, date.month), 0),
        Unit::Week => (clock.days - days_since_monday(clock.days), 0),
        Unit::Day => (clock.days, 0),
        Unit::Hour => (clock.days, clock.time / HOUR * HOUR),
        Unit::Minute => (clock.days, clock.time / MINUTE * MINUTE),
        Unit::Second => (clock.days, clock.time / SECOND * SECOND),
    };
    Ok(if clock.is_date { Value::Date(days) } else { Value::Timestamp(clock.showing(days, time)) })
}

pub fn extracted(value: Value, part: Part, zone: Option<Tz>) -> Outcome<Value<'static>> {
    let value = match (value, part) {
        (Value::Time(time), Part::Epoch | Part::Unit(Unit::Hour | Unit::Minute | Unit::Second)) => {
            Value::Timestamp(Moment::local(time.into()))
        }
        (other, _) => other,
    };
    let Some(clock) = Clock::of(value, zone)? else { return Ok(Value::Null) };
    let date = CalendarDate::of(clock.days);
    // An ISO week belongs to the year of its Thursday.
    let thursday = clock.days - days_since_monday(clock.days) + 3;
    let iso_year = CalendarDate::of(thursday).year;
    Ok(Value::Int(match part {
        Part::Epoch => return Ok(seconds(clock.showing(clock.days, clock.time).nanoseconds)),
        Part::Unit(Unit::Second) => return Ok(seconds(clock.time % MINUTE)),
        Part::Unit(Unit::Minute) => (clock.time / MINUTE % 60) as i64,
        Part::Unit(Unit::Hour) => (clock.time / HOUR) as i64,
        Part::Unit(Unit::Day) => date.day.into(),
        Part::Unit(Unit::Week) => (thursday - first_day(iso_year, 1)) / 7 + 1,
        Part::Unit(Unit::Month) => date.month.into(),
        Part::Unit(Unit::Quarter) => date.month.div_ceil(3).into(),
        Part::Unit(Unit::Year) => date.year,
        Part::DayOfWeek => (days_since_monday(clock.days) + 1) % 7,
        Part::IsoDayOfWeek => days_since_monday(clock.days) + 1,
        Part::DayOfYear => clock.days - first_day(date.year, 1) + 1,
        Part::IsoYear => iso_year,
    }))
}
