//! A workbook's values as text, and the sort of each.

use std::io::Write;

use calamine::{Data, DataRef, ExcelDateTime, Style};

/// Each is a bit, so that a column can gather those that it has.
pub type Sort = u8;
pub const TEXT: Sort = 1;
pub const INT: Sort = 2;
pub const FLOAT: Sort = 4;
pub const BOOL: Sort = 8;
pub const DATE: Sort = 16;
pub const TIMESTAMP: Sort = 32;
pub const TIME: Sort = 64;
pub const ERROR: Sort = 128;

/// A format such as `00000` or `000-00-0000` is how a spreadsheet keeps a code's leading zeros.
pub fn least_digits(style: &Style) -> usize {
    let code = style.number_format.as_ref().map_or("", |format| &format.format_code);
    let (mut zeros, mut characters) = (0, code.chars());
    while let Some(character) = characters.next() {
        match character {
            '0' => zeros += 1,
            // The first section is that of positive numbers.
            ';' => break,
            // These mark an amount.
            '.' | ',' | '%' | '/' | '#' | '?' | 'E' | 'e' => return 0,
            '\\' | '_' | '*' => _ = characters.next(),
            '"' => _ = characters.find(|&own| own == '"'),
            '[' => _ = characters.find(|&own| own == ']'),
            _ => {}
        }
    }
    if zeros > 1 { zeros } else { 0 }
}

pub fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(moment) => DataRef::DateTime(*moment),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}

/// Writes nothing for an empty cell.
pub fn write(value: &DataRef, least_digits: usize, out: &mut Vec<u8>) -> Sort {
    let mut put = |text: &str, sort| {
        out.extend_from_slice(text.as_bytes());
        sort
    };
    match value {
        DataRef::Empty => TEXT,
        DataRef::String(text) => put(text, TEXT),
        DataRef::SharedString(text) => put(text, TEXT),
        DataRef::Bool(truth) => put(if *truth { "true" } else { "false" }, BOOL),
        DataRef::Error(error) => put(&error.to_string(), ERROR),
        DataRef::Int(number) => write_whole(*number, least_digits, out),
        DataRef::Float(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => {
            write_whole(*number as i64, least_digits, out)
        }
        DataRef::Float(number) => {
            crate::value::Value::Float(*number).write(out);
            FLOAT
        }
        DataRef::DateTime(moment) => write_serial(moment, out),
        DataRef::DateTimeIso(text) => match text.strip_suffix("T00:00:00").unwrap_or(text) {
            day if !day.contains(':') => put(day, DATE),
            _ if text.ends_with('Z') => put(text, TEXT),
            _ => put(text, if text.contains('T') { TIMESTAMP } else { TIME }),
        },
        DataRef::DurationIso(text) => match iso_microseconds(text) {
            Some(microseconds) => write_duration(microseconds, out),
            None => put(text, TEXT),
        },
    }
}

fn write_whole(number: i64, least_digits: usize, out: &mut Vec<u8>) -> Sort {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    let zeros = if number < 0 { 0 } else { least_digits.saturating_sub(digits.len()) };
    out.extend(std::iter::repeat_n(b'0', zeros).chain(digits.bytes()));
    if least_digits > 0 { TEXT } else { INT }
}

/// A number of days that is shown as a date, a time of day or a length of time. It is good to a millisecond.
fn write_serial(moment: &ExcelDateTime, out: &mut Vec<u8>) -> Sort {
    /// That of the year 10000, in the later of the two systems.
    const MOST_DAYS: f64 = 2_957_004.0;
    let days = moment.as_f64();
    if moment.is_duration() || (0.0..1.0).contains(&days) {
        return write_duration(((days * 86_400_000.0).round() as i64).saturating_mul(1000), out);
    }
    let (year, month, day, hour, minute, second, millisecond) = moment.to_ymd_hms_milli();
    if days < 0.0 || (days > MOST_DAYS && year > 9999) || days > 2.0 * MOST_DAYS {
        out.extend_from_slice(b"#DATE!");
        return ERROR;
    }
    let _ = write!(out, "{year:04}-{month:02}-{day:02}");
    let seconds = (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second);
    let milliseconds = 1000 * seconds + i64::from(millisecond);
    if milliseconds == 0 {
        return DATE;
    }
    out.push(b'T');
    write_duration(1000 * milliseconds, out);
    TIMESTAMP
}

/// As `HH:MM:SS`, which below a day is a time of day.
fn write_duration(microseconds: i64, out: &mut Vec<u8>) -> Sort {
    let sign = if microseconds < 0 { "-" } else { "" };
    let (seconds, rest) = (microseconds.unsigned_abs() / 1_000_000, microseconds.unsigned_abs() % 1_000_000);
    let _ = write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let _ = match rest {
        0 => Ok(()),
        _ if rest % 1000 == 0 => write!(out, ".{:03}", rest / 1000),
        _ => write!(out, ".{rest:06}"),
    };
    if (0..86_400_000_000).contains(&microseconds) { TIME } else { TEXT }
}

/// OpenDocument writes a time as `PT10H30M00S`.
fn iso_microseconds(text: &str) -> Option<i64> {
    let (hours, rest) = text.strip_prefix("PT")?.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let [hours, minutes, seconds] = [hours, minutes, seconds].map(|part| part.parse::<f64>().ok());
    Some((((hours? * 60.0 + minutes?) * 60.0 + seconds?) * 1e6).round() as i64)
}
