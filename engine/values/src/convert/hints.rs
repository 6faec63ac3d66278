//! Saying why a value is bad, and which option would read it.
//!
//! A hint must not lead to a wrong result. So it is tried on the value first, it names every reading that the value
//! allows, and its option is that of the one input which the column came from.

use crate::error::shown;
use crate::syntax::{name_in_option, shell_word};
use crate::types::{EPOCHS, Field, Kind, NumberMarks, Type};
use crate::value::{Decimal, Moment, Problem, Spelling, Value, plain_number};

const DATE_FORMATS: [&str; 25] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%Y/%m/%d",
    "%d/%m/%y",
    "%m/%d/%y",
    "%y/%m/%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%Y-%m-%d",
    "%d-%m-%y",
    "%m-%d-%y",
    "%y-%m-%d",
    "%d.%m.%Y",
    "%m.%d.%Y",
    "%Y.%m.%d",
    "%d.%m.%y",
    "%y.%m.%d",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%y-%b-%d",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%Y-%m",
    "%m/%Y",
];
const TIME_FORMATS: [&str; 6] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p", "%H:%M %z", "%H:%M:%S%.f %z"];

/// `text` is the value as it was written.
pub fn complaint(field: &Field, text: &str, problem: &Problem, to: &Type) -> String {
    let name = &to.name;
    let as_text = || format!("to keep it as text, give {}", type_option(field, "text"));
    let what = match problem {
        Problem::Unreadable(kind) => format!("is not a valid {}{}", kind.name(), unreadable(field, text.trim(), *kind)),
        Problem::OtherKind(Kind::Text) if field.kind() == Kind::Binary => {
            format!(
                "is bytes, and {name} holds text; to store its hexadecimal digits, give {}",
                type_option(field, "text")
            )
        }
        Problem::OtherKind(_) => format!("is not a value that {name} holds"),
        Problem::HasTimeOfDay if field.declared.is_some() => {
            format!("has a time of day, so it is not a valid date; give {}", type_option(field, &timestamp_type(field)))
        }
        Problem::HasTimeOfDay => "has a time of day, which a date would lose".into(),
        Problem::Rounded
            if to.kind == Kind::Timestamp && to.name.starts_with("Timestamp") && field.needs_checking() =>
        {
            format!("would be rounded by {name}; to keep nanoseconds, give {}", type_option(field, "timestamp(9)"))
        }
        Problem::Rounded => format!("would be rounded by {name}"),
        Problem::OutOfRange if to.kind == Kind::Int && field.needs_checking() && name == "Int64" => {
            format!("is outside the range of {name}; give {}", type_option(field, "decimal(38,0)"))
        }
        Problem::OutOfRange => format!("is outside the range of {name}"),
        Problem::Special if to.kind == Kind::Text => format!("has a zero character, which {name} cannot hold"),
        Problem::Special if text.eq_ignore_ascii_case("nan") => {
            format!("is not a number, and {name} has no NaN; {}", null_hint(field, text))
        }
        Problem::Special if name.starts_with(char::is_uppercase) || field.declared.is_some() => {
            format!("is infinite, and {name} has no infinity; {}", as_text())
        }
        Problem::Special => format!("is infinite, and {name} has no infinity"),
        Problem::WrongLength => format!("does not have a length that {name} allows"),
        Problem::HasZone => format!("has an offset, which {name} would lose; say whose clock is meant with --timezone"),
        Problem::LacksZone => format!("has no offset, which {name} needs; name its zone with --timezone"),
        Problem::MixesZones => "is compared with a time of which only one has an offset; give --timezone".into(),
        Problem::RepeatedHour => {
            format!("is in an hour that the zone's clock shows twice, which {name} cannot tell apart")
        }
        Problem::SkippedHour => "is in an hour that the zone's clock skipped; check --timezone".into(),
        Problem::NotMarkedAsBytes => {
            let is_hexadecimal = Spelling::default().parse(text, Kind::Binary).is_ok();
            let hint = format!("; if it is hexadecimal digits, give {}", type_option(field, "binary"));
            format!("is text, and its destination holds bytes{}", if is_hexadecimal { &hint } else { "" })
        }
        Problem::Refused(objection) => objection.clone(),
    };
    format!("column {:?}: {} {what}", field.name, shown(text.as_bytes()))
}

fn type_option(field: &Field, declared: &str) -> String {
    format!("{} {}", field.option("type"), shell_word(&format!("{}={declared}", name_in_option(&field.name))))
}

fn timestamp_type(field: &Field) -> String {
    field.format().map_or("timestamp".into(), |format| format!("timestamp:{format}"))
}

fn null_hint(field: &Field, text: &str) -> String {
    let is_short = text.len() <= 20 && shown(text.as_bytes()).len() == text.len() + 2;
    let value = if is_short { format!(" {}", shell_word(text)) } else { String::new() };
    format!("if it means null, say so with {}{value}", field.option("null"))
}

/// What follows "is not a valid KIND".
fn unreadable(field: &Field, text: &str, kind: Kind) -> String {
    let (context, readings) = match field.format() {
        _ if kind == Kind::Int
            && Spelling::of(field).parse(text, Kind::Decimal).is_ok_and(|number| number.as_decimal().is_some()) =>
        {
            (String::new(), vec![type_option(field, "decimal")])
        }
        _ if kind.is_number() => (String::new(), number_readings(field, text)),
        Some(format) => (format!(" in the format {format}"), time_readings(field, text, kind)),
        None if kind.is_dated() || kind == Kind::Time => (" in ISO 8601".into(), time_readings(field, text, kind)),
        None => (String::new(), Vec::new()),
    };
    let is_time = kind.is_dated() || kind == Kind::Time;
    let advice = match &readings[..] {
        [] if is_time && text.contains(':') && text.ends_with(|c: char| c.is_alphabetic()) && kind != Kind::Time => {
            "a zone must be written as an offset, such as -08:00".into()
        }
        [] if is_time && text.contains(|c: char| c.is_ascii_digit()) => {
            format!("give its --type a strftime format, or, {}", null_hint(field, text))
        }
        [] => null_hint(field, text),
        _ if is_time => format!("its --type needs a format: give {}", readings.join(", or ")),
        _ => format!("give {}", readings.join(", or ")),
    };
    format!("{context}; {advice}")
}

/// The options under which `text` is a number, each with the number that it then is.
fn number_readings(field: &Field, text: &str) -> Vec<String> {
    let mut readings: Vec<(Decimal, String)> = Vec::new();
    for decimal_comma in [false, true] {
        for thousands in [None, Some(if decimal_comma { '.' } else { ',' }), Some(' '), Some('\'')] {
            let number = plain_number(text, NumberMarks { decimal_comma, thousands });
            let Some(number) = number.and_then(|number| Decimal::parse(&number)) else { continue };
            if readings.iter().any(|(other, _)| *other == number) {
                continue;
            }
            let mut options = Vec::new();
            if let Some(separator) = thousands.filter(|_| thousands != field.marks.thousands) {
                options.push(format!("{} {}", field.option("thousands"), shell_word(&separator.to_string())));
            }
            match (decimal_comma, field.marks.decimal_comma) {
                (true, false) => options.push(field.option("decimal-comma")),
                (false, true) => options.push("no --decimal-comma for this input".into()),
                _ => {}
            }
            readings.push((number, options.join(" ")));
        }
    }
    let useful = readings.into_iter().filter(|(_, options)| !options.is_empty());
    useful.map(|(number, options)| format!("{options} if it is {number}")).collect()
}

/// The types under which `text` is a date or a time, each with the value that it then is.
fn time_readings(field: &Field, text: &str, kind: Kind) -> Vec<String> {
    let parse =
        |text: &str, format: &str, kind| Spelling { format: Some(format), ..Spelling::default() }.parse(text, kind);
    let time_at = text.find(':').map(|colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let mut formats: Vec<String> = Vec::new();
    match time_at {
        _ if kind == Kind::Time => formats.extend(TIME_FORMATS[..4].iter().map(|&format| format.into())),
        Some(time_at) => {
            let (date, time) = text.split_at(time_at);
            let times = TIME_FORMATS.iter().filter(|format| parse(time, format, Kind::Time).is_ok());
            for time_format in times {
                let dates = DATE_FORMATS.iter().filter(|format| parse(date.trim_end(), format, Kind::Date).is_ok());
                formats.extend(dates.map(|date_format| format!("{date_format} {time_format}")));
            }
        }
        None if Decimal::parse(text).is_some() => formats.extend(EPOCHS.map(|(name, _)| name.into())),
        None => formats.extend(DATE_FORMATS.map(Into::into)),
    }
    let mut readings = Vec::new();
    for format in formats {
        let is_epoch = format.starts_with("epoch");
        let kind = if kind == Kind::Date && (time_at.is_some() || is_epoch) { Kind::Timestamp } else { kind };
        let Ok(value) = parse(text, &format, kind) else { continue };
        // Any small number is a moment of 1970 in some unit.
        let is_recent = |moment: Moment| (365..365 * 300).contains(&moment.day_and_time().0);
        if !is_epoch || matches!(value, Value::Timestamp(moment) if is_recent(moment)) {
            let option = type_option(field, &format!("{}:{format}", kind.name()));
            readings.push(format!("{option} if it is {}", value.into_text().unwrap_or_default()));
        }
    }
    readings
}
