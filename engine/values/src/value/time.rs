//! Dates are days since 1970, timestamps are nanoseconds since then, and times are nanoseconds since midnight.
//! The calendar is the Gregorian one, in which the year before 1 is 0.

use arrow_array::timezone::Tz;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use crate::types::{DAY, SECOND};

/// PostgreSQL's `infinity` as a date, beyond any that can be written.
pub const ENDLESS_DAYS: i64 = 1 << 40;
const DAYS_IN_400_YEARS: i64 = 146_097;

/// An instant if it has an offset, and otherwise a reading of some clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    /// In UTC, if there is an offset.
    pub nanoseconds: i128,
    /// The seconds by which the clock that it was written in is ahead of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    pub fn local(nanoseconds: i128) -> Self {
        Self { nanoseconds, offset: None }
    }

    pub fn utc(nanoseconds: i128) -> Self {
        Self { nanoseconds, offset: Some(0) }
    }

    pub fn midnight(days: i64) -> Self {
        Self::local(i128::from(days) * DAY)
    }

    /// An infinity has no offset, and yet compares with instants.
    pub fn is_infinite(self) -> bool {
        self.nanoseconds.abs() == i128::from(ENDLESS_DAYS) * DAY
    }

    /// Takes a clock's reading to be of a clock with this offset.
    pub fn at_offset(self, seconds: i32) -> Self {
        Self { nanoseconds: self.nanoseconds - i128::from(seconds) * SECOND, offset: Some(seconds) }
    }

    /// What the clock that it was written in showed.
    pub fn clock_reading(self) -> Self {
        Self::local(self.nanoseconds + i128::from(self.offset.unwrap_or(0)) * SECOND)
    }

    /// The day, and the nanoseconds into it.
    #[inline]
    pub fn day_and_time(self) -> (i64, i64) {
        match i64::try_from(self.nanoseconds) {
            Ok(near) => (near.div_euclid(DAY as i64), near.rem_euclid(DAY as i64)),
            Err(_) => (self.nanoseconds.div_euclid(DAY) as i64, self.nanoseconds.rem_euclid(DAY) as i64),
        }
    }

    pub fn to_naive(self) -> Option<NaiveDateTime> {
        let seconds = self.nanoseconds.div_euclid(SECOND).try_into().ok()?;
        Some(DateTime::from_timestamp(seconds, self.nanoseconds.rem_euclid(SECOND) as u32)?.naive_utc())
    }

    /// The tables of zones end with 2099. A later year follows the rules of one before that which has the same calendar.
    fn for_zone_rules(self) -> Option<NaiveDateTime> {
        use chrono::Datelike;
        let own = self.to_naive()?;
        if own.year() <= 2099 {
            return Some(own);
        }
        let has_same_calendar = |other: &NaiveDateTime| {
            other.weekday() == own.weekday() && other.date().leap_year() == own.date().leap_year()
        };
        (2072..=2099).filter_map(|year| own.with_year(year)).find(has_same_calendar)
    }

    /// As [`Self::placed_in`], for a value that must read back: a time that the clock skipped would not.
    pub fn placed_exactly_in(self, zone: Tz) -> Result<Self, super::Problem> {
        let placed = self.placed_in(zone);
        let is_exact = placed == self || placed.seen_from(zone).clock_reading() == self;
        if is_exact { Ok(placed) } else { Err(super::Problem::SkippedHour) }
    }

    /// Takes a clock's reading to be of a clock in `zone`. One that comes twice means the first time, and one that
    /// the clock skipped has the offset from before. An instant stays as it is.
    pub fn placed_in(self, zone: Tz) -> Self {
        if self.offset.is_some() || self.is_infinite() {
            return self;
        }
        let offset_at = |local: NaiveDateTime| zone.offset_from_local_datetime(&local).earliest();
        let offset = self
            .for_zone_rules()
            .and_then(|local| offset_at(local).or_else(|| offset_at(local.checked_sub_signed(TimeDelta::days(1))?)));
        self.at_offset(offset.map_or(0, |offset| offset.fix().local_minus_utc()))
    }

    /// As a zone's clock shows it, unless that has a year outside 1 to 9999, which few programs read.
    pub fn shown_in(self, zone: Tz) -> Self {
        const USUAL_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
        let seen = self.seen_from(zone);
        if USUAL_DAYS.contains(&seen.clock_reading().day_and_time().0) { seen } else { Self::utc(self.nanoseconds) }
    }

    /// The same instant, with the offset that `zone` had then.
    pub fn seen_from(self, zone: Tz) -> Self {
        let offset = self.for_zone_rules().map_or(0, |utc| zone.offset_from_utc_datetime(&utc).fix().local_minus_utc());
        Self { offset: Some(offset), ..self }
    }

    /// ISO 8601, which has no seconds in an offset: such an instant is written in UTC.
    pub fn write(self, out: &mut Vec<u8>) {
        let shown = if self.offset.is_some_and(|offset| offset % 60 != 0) { Self::utc(self.nanoseconds) } else { self };
        let (days, time) = shown.clock_reading().day_and_time();
        write_date(days, out);
        if self.is_infinite() {
            return;
        }
        out.push(b'T');
        write_time(time, out);
        match shown.offset {
            None => {}
            Some(0) => out.push(b'Z'),
            Some(offset) => {
                let minutes = offset.unsigned_abs() / 60;
                out.push(if offset < 0 { b'-' } else { b'+' });
                write_pairs(&[minutes / 60, minutes % 60], b':', out);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CalendarDate {
    pub year: i64,
    pub month: u32,
    pub day: u32,
}

/// The library's years end at 262,142 and PostgreSQL's do not, so both directions work in one cycle of 400 years.
impl CalendarDate {
    #[inline]
    pub fn of(days: i64) -> Self {
        let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_IN_400_YEARS) as i32).expect("a near date");
        let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_IN_400_YEARS);
        Self { year, month: date.month(), day: date.day() }
    }

    /// `None` if the month has no such day.
    #[inline]
    pub fn days(self) -> Option<i64> {
        let date = NaiveDate::from_ymd_opt(self.year.rem_euclid(400) as i32, self.month, self.day)?;
        Some(i64::from(date.to_epoch_days()) + DAYS_IN_400_YEARS * self.year.div_euclid(400))
    }
}

#[inline]
fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

#[inline]
fn write_pairs(numbers: &[u32], separator: u8, out: &mut Vec<u8>) {
    for &number in numbers {
        out.extend_from_slice(&pair(number));
        out.push(separator);
    }
    out.pop();
}

/// A year outside 0 to 9999 has a sign.
#[inline]
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    if days.abs() == ENDLESS_DAYS {
        return out.extend_from_slice(if days < 0 { b"-infinity" } else { b"infinity" });
    }
    let date = CalendarDate::of(days);
    match u32::try_from(date.year) {
        Ok(year @ ..=9999) => out.extend_from_slice([pair(year / 100), pair(year % 100)].as_flattened()),
        _ => out.extend_from_slice(format!("{:+05}", date.year).as_bytes()),
    }
    out.push(b'-');
    write_pairs(&[date.month, date.day], b'-', out);
}

/// With three, six or nine digits for a fraction, if there is one.
pub fn write_time(nanoseconds: i64, out: &mut Vec<u8>) {
    let seconds = (nanoseconds / SECOND as i64) as u32;
    write_pairs(&[seconds / 3600, seconds / 60 % 60, seconds % 60], b':', out);
    let fraction = nanoseconds % SECOND as i64;
    let digits = match fraction {
        0 => return,
        _ if fraction % 1_000_000 == 0 => 3,
        _ if fraction % 1000 == 0 => 6,
        _ => 9,
    };
    out.push(b'.');
    // The added second keeps the fraction's leading zeros.
    out.extend_from_slice(&itoa::Buffer::new().format(SECOND as i64 + fraction).as_bytes()[1..=digits]);
}
