//! Reading dates and times in ISO 8601, and in the forms that PostgreSQL adds to it.

use super::time::{CalendarDate, ENDLESS_DAYS, Moment};
use crate::types::{DAY, SECOND};

/// What is left of a text.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn skips(&mut self, any_of: &[u8]) -> bool {
        let is_next = self.0.first().is_some_and(|first| any_of.contains(first));
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    /// `count` is at most nine.
    fn digits(&mut self, count: usize) -> Option<u32> {
        let (digits, after) = self.0.split_at_checked(count)?;
        let add = |value: u32, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + u32::from(digit - b'0'));
        let value = digits.iter().try_fold(0, add)?;
        self.0 = after;
        Some(value)
    }

    /// Minutes or seconds, after an optional colon.
    fn sixtieths(&mut self) -> Option<u32> {
        let mut after = Rest(self.0);
        after.skips(b":");
        let value = after.digits(2).filter(|&value| value < 60)?;
        *self = after;
        Some(value)
    }

    fn date(&mut self) -> Option<CalendarDate> {
        let is_negative = self.0.starts_with(b"-");
        let is_signed = self.skips(b"+-");
        let len = self.digits_ahead();
        let is_extended = self.0.get(len) == Some(&b'-') && (4..=7).contains(&len);
        if is_signed && !is_extended {
            return None;
        }
        let year = i64::from(self.digits(if is_extended { len } else { 4 })?);
        self.skips(b"-");
        let month = self.digits(2)?;
        if self.skips(b"-") != is_extended {
            return None;
        }
        Some(CalendarDate { year: if is_negative { -year } else { year }, month, day: self.digits(2)? })
    }

    /// Up to 24:00, the end of the day.
    fn time(&mut self) -> Option<i128> {
        let hour = self.digits(2)?;
        let minute = self.sixtieths()?;
        let second = self.sixtieths();
        let mut time = i128::from(hour * 3600 + minute * 60 + second.unwrap_or(0)) * SECOND;
        if second.is_some() && self.skips(b".,") {
            let count = self.digits_ahead().clamp(1, 9);
            time += i128::from(self.digits(count)? * 10u32.pow(9 - count as u32));
            while self.skips(b"0") {}
        }
        (time <= DAY).then_some(time)
    }

    /// All that is left, as seconds ahead of UTC.
    fn offset(mut self) -> Option<i32> {
        if matches!(self.0, b"Z" | b"z" | b"UTC") {
            return Some(0);
        }
        let is_behind = self.0.starts_with(b"-");
        if !self.skips(b"+-") {
            return None;
        }
        let hours = self.digits(self.digits_ahead().clamp(1, 2)).filter(|&hours| hours < 24)?;
        let minutes = self.sixtieths().unwrap_or(0);
        let seconds = (hours * 3600 + minutes * 60 + self.sixtieths().unwrap_or(0)) as i32;
        self.0.is_empty().then_some(if is_behind { -seconds } else { seconds })
    }
}

/// A date, with a time after a space or a T, and then with an offset. A date alone is its midnight.
pub fn moment(text: &str) -> Option<Moment> {
    if text.strip_prefix(['-', '+']).unwrap_or(text).eq_ignore_ascii_case("infinity") {
        return Some(Moment::midnight(if text.starts_with('-') { -ENDLESS_DAYS } else { ENDLESS_DAYS }));
    }
    let before_christ = text.strip_suffix(" BC");
    let mut rest = Rest(before_christ.unwrap_or(text).as_bytes());
    let mut date = rest.date()?;
    if before_christ.is_some() {
        date.year = Some(1 - date.year).filter(|&year| year <= 0)?;
    }
    let midnight = Moment::midnight(date.days()?);
    if rest.0.is_empty() {
        return Some(midnight);
    }
    if !rest.skips(b"Tt ") {
        return None;
    }
    let local = Moment::local(midnight.nanoseconds + rest.time()?);
    match rest.0.trim_ascii_start() {
        [] => Some(local),
        offset => Some(local.at_offset(Rest(offset).offset()?)),
    }
}

/// Nanoseconds since midnight. The hour may have one digit, as spreadsheets write it.
pub fn time_of_day(text: &str) -> Option<i64> {
    let padded;
    let mut rest = Rest(text.as_bytes());
    match text.find(':') {
        Some(1) => {
            padded = format!("0{text}");
            rest = Rest(padded.as_bytes());
        }
        Some(2) => {}
        _ => return None,
    }
    let time = rest.time()?;
    rest.0.is_empty().then_some(time as i64)
}
