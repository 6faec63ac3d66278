//! Dates are days, and timestamps nanoseconds, since 1970.

use arrow_array::timezone::Tz;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};

use super::number;

pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;
/// PostgreSQL's `infinity`, beyond any date that can be written.
const ENDLESS: i128 = DAY << 40;

/// A point in time if it is zoned, else a reading of some clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub nanoseconds: i128,
    /// `None` for an infinity, which is either.
    pub is_zoned: Option<bool>,
}

impl Moment {
    fn local(time: NaiveDateTime) -> Self {
        let time = time.and_utc();
        Self {
            nanoseconds: i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos()),
            is_zoned: Some(false),
        }
    }

    fn at_offset(self, seconds: i32) -> Self {
        Self { nanoseconds: self.nanoseconds - i128::from(seconds) * SECOND, is_zoned: Some(true) }
    }

    pub fn to_naive(self) -> Option<NaiveDateTime> {
        let seconds = self.nanoseconds.div_euclid(SECOND).try_into().ok()?;
        Some(DateTime::from_timestamp(seconds, self.nanoseconds.rem_euclid(SECOND) as u32)?.naive_utc())
    }

    /// Takes a zoneless reading to be of a clock in `zone`. One that comes twice means the first time, and one that
    /// the clock skipped has the offset from before.
    pub fn in_zone(self, zone: Tz) -> Self {
        let Some(local) = self.to_naive().filter(|_| self.is_zoned == Some(false)) else { return self };
        let offset = |local: NaiveDateTime| zone.offset_from_local_datetime(&local).earliest();
        let before = || offset(local.checked_sub_signed(TimeDelta::days(1))?);
        self.at_offset(offset(local).or_else(before).map_or(0, |offset| offset.fix().local_minus_utc()))
    }

    /// ISO 8601, with a space or a T, or `format`. A date alone is its midnight.
    pub fn parse(text: &str, format: Option<&str>) -> Option<Self> {
        if let Some(format) = format {
            return Self::parse_format(text, format);
        }
        if text.strip_prefix('-').unwrap_or(text).eq_ignore_ascii_case("infinity") {
            return Some(Self { nanoseconds: if text.starts_with('-') { -ENDLESS } else { ENDLESS }, is_zoned: None });
        }
        let mut rest = text.as_bytes();
        let year = digits(&mut rest, 4)?;
        let is_extended = skip(&mut rest, b"-");
        let month = digits(&mut rest, 2).filter(|_| skip(&mut rest, b"-") == is_extended)?;
        let date = NaiveDate::from_ymd_opt(year as i32, month, digits(&mut rest, 2)?)?;
        if rest.is_empty() {
            return Some(Self::local(date.into()));
        }
        skip(&mut rest, b"Tt ").then_some(())?;
        let hour = digits(&mut rest, 2)?;
        let (minute, second) = (sexagesimal(&mut rest)?, sexagesimal(&mut rest).unwrap_or(0));
        let mut nanosecond = 0;
        if skip(&mut rest, b".,") {
            let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            (1..=9).contains(&count).then_some(())?;
            nanosecond = digits(&mut rest, count)? * 10u32.pow(9 - count as u32);
        }
        let local = Self::local(date.and_hms_nano_opt(hour, minute, second, nanosecond)?);
        match rest.trim_ascii_start() {
            [] => Some(local),
            b"Z" | b"z" | b"UTC" => Some(local.at_offset(0)),
            &[sign @ (b'+' | b'-'), ref offset @ ..] => {
                let mut rest = offset;
                let hours = digits(&mut rest, 2).filter(|&hours| hours < 24)?;
                let seconds = (hours * 3600
                    + sexagesimal(&mut rest).unwrap_or(0) * 60
                    + sexagesimal(&mut rest).unwrap_or(0)) as i32;
                rest.is_empty().then(|| local.at_offset(if sign == b'+' { seconds } else { -seconds }))
            }
            _ => None,
        }
    }

    fn parse_format(text: &str, format: &str) -> Option<Self> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        // %Y would take the 24 of 03/04/24 for a year of the first century.
        if parsed.year().is_some_and(|year| year < 100 && !text.contains(&format!("{year:04}"))) {
            return None;
        }
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = match parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)) {
            Err(_) if parsed.hour_mod_12().is_none() => parsed.to_naive_date().ok()?.and_time(NaiveTime::MIN),
            local => local.ok()?,
        };
        Some(offset.map_or(Self::local(local), |offset| Self::local(local).at_offset(offset)))
    }
}

fn skip(rest: &mut &[u8], any_of: &[u8]) -> bool {
    rest.split_first().filter(|(first, _)| any_of.contains(first)).map(|(_, after)| *rest = after).is_some()
}

fn digits(rest: &mut &[u8], count: usize) -> Option<u32> {
    let (digits, after) = rest.split_at_checked(count).filter(|(digits, _)| digits.iter().all(u8::is_ascii_digit))?;
    *rest = after;
    Some(digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
}

/// Minutes or seconds, after an optional colon.
fn sexagesimal(rest: &mut &[u8]) -> Option<u32> {
    let mut after = rest.strip_prefix(b":").unwrap_or(rest);
    digits(&mut after, 2).filter(|&value| value < 60).inspect(|_| *rest = after)
}

#[inline]
pub fn put_nanoseconds(out: &mut Vec<u8>, nanoseconds: i128) {
    const LIMIT: i128 = i64::MAX as i128;
    let (seconds, rest) = match i64::try_from(nanoseconds) {
        Ok(small) => (small.div_euclid(SECOND as i64), small.rem_euclid(SECOND as i64) as u32),
        Err(_) => {
            (nanoseconds.div_euclid(SECOND).clamp(-LIMIT - 1, LIMIT) as i64, nanoseconds.rem_euclid(SECOND) as u32)
        }
    };
    number::put_int(out, seconds);
    out.extend_from_slice(&rest.to_be_bytes());
}

/// An encoded date or timestamp in ISO 8601, if its year has four digits; else an infinity.
pub fn text(encoded: &[u8], is_date: bool) -> String {
    let whole = i128::from(number::floor(encoded));
    let nanoseconds = if is_date {
        whole * DAY
    } else {
        whole * SECOND + encoded.last_chunk().map_or(0, |rest| i128::from(u32::from_be_bytes(*rest)))
    };
    match (Moment { nanoseconds, is_zoned: None })
        .to_naive()
        .filter(|time| (1..=9999).contains(&chrono::Datelike::year(time)))
    {
        Some(time) if is_date => time.date().to_string(),
        Some(time) => time.to_string(),
        None => if whole < 0 { "-infinity" } else { "infinity" }.into(),
    }
}
