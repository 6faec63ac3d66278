//! What an SQLite column does to a value, by the rules of <https://sqlite.org/datatype3.html>.
//!
//! A column's declared type gives it an affinity, under which text that looks like a number becomes one. The engine
//! works out what would be stored, and refuses a value that would not read back equal.

use arrow_schema::DataType;

use crate::Result;
use crate::batch::{Column, mixed};
use crate::convert::{Conversion, Converted, Reading};
use crate::databases::Storing;
use crate::types::{Field, Form, Kind, NumberMarks, Type};
use crate::value::{Problem, Spelling, Value, parse_bool};

#[derive(Clone, Copy, PartialEq)]
pub enum Affinity {
    Text,
    /// Also that of INTEGER, which stores values alike.
    Numeric,
    Real,
    None,
}

#[derive(Clone)]
pub struct Storage {
    pub affinity: Affinity,
    /// The declared type, in upper case.
    declared: String,
    /// Whether the declaration speaks of numbers. One such as STRING or DATE has numeric affinity and does not.
    pub holds_numbers: bool,
    /// Whether there is text among its first rows.
    pub has_text: bool,
    /// Whether it is a column of a UNION or the like. The parts of that may differ in affinity, and SQLite does not say
    /// which of them applies in a comparison. A unary plus applies none.
    pub is_compound: bool,
    /// Whether its table's timestamps have a space before the time, as SQLite's own do. SQL compares them as text.
    pub has_spaced_times: bool,
}

/// The type of a new table's column. SQLite would round a decimal to a float, so it is kept as text, as dates are.
pub fn column_type(field: &Field) -> String {
    match field.kind() {
        Kind::Int if *field.value_type() == DataType::UInt64 => "DECIMAL TEXT".into(),
        Kind::Int | Kind::Bool => "INTEGER".into(),
        Kind::Float | Kind::Float32 => "REAL".into(),
        Kind::Binary => "BLOB".into(),
        Kind::Text => "TEXT".into(),
        other => format!("{} TEXT", other.name().to_uppercase()),
    }
}

/// The number that is written as just this text.
pub fn number_written_as(text: &str) -> Option<Value<'static>> {
    let number = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Float)).ok()?;
    (!number.is_nan() && number.clone().into_text()? == text).then_some(number)
}

/// What stands between the date and the time, in a text that is shaped like a timestamp.
pub fn time_separator(text: &[u8]) -> Option<u8> {
    match text {
        [_, _, _, _, b'-', _, _, b'-', _, _, separator, _, _, b':', ..] => Some(*separator),
        _ => None,
    }
}

/// Whether numeric affinity would make a number of it.
pub fn looks_like_number(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
        && text.trim_matches(|c| " \t\n\x0b\x0c\r".contains(c)).parse::<f64>().is_ok()
}

impl Storage {
    pub fn of(declared: &str) -> Self {
        let mut storage = Self {
            affinity: Affinity::None,
            declared: declared.to_uppercase(),
            holds_numbers: false,
            has_text: false,
            is_compound: false,
            has_spaced_times: false,
        };
        storage.affinity = match () {
            _ if storage.says(&["INT"]) => Affinity::Numeric,
            _ if storage.says(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
            _ if storage.says(&["BLOB"]) || ["", "ANY"].contains(&storage.declared.as_str()) => Affinity::None,
            _ if storage.says(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
            _ => Affinity::Numeric,
        };
        storage.holds_numbers = storage.says(&["INT", "REAL", "FLOA", "DOUB", "NUM", "DEC"]);
        storage
    }

    pub fn says(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.declared.contains(word))
    }

    /// The kind that a declaration such as `DECIMAL TEXT` names, which is how [`column_type`] declares one.
    pub fn own_kind(&self) -> Option<Kind> {
        let name = self.declared.strip_suffix(" TEXT")?;
        let kinds = [Kind::Decimal, Kind::Date, Kind::Timestamp, Kind::Time, Kind::Uuid, Kind::Ip];
        kinds.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

impl crate::databases::Storage for Storage {
    fn can_seek(&self) -> bool {
        true
    }

    fn key_text(&self, key: Value, _is_bound: bool) -> Option<String> {
        let mut text = Vec::new();
        mixed::write_untagged(&key, &mut text);
        String::from_utf8(text).ok()
    }

    fn holds_plain_numbers(&self) -> bool {
        self.holds_numbers
    }

    fn is_meant_for_one_character(&self) -> bool {
        self.says(&["CHAR"]) && self.declared.replace(' ', "").ends_with("(1)")
    }

    fn convert(&self, storing: &Storing, column: &Column) -> Result<Converted> {
        let Storing { from, to, .. } = storing;
        let declared = from.declared.clone().or(to.field.declared.clone().filter(|_| from.kind() == Kind::Text));
        let from = &Field { declared, ..from.clone() };
        let names_a_kind = self.holds_numbers || self.says(&["DATE", "TIME", "UUID", "IP "]);
        let is_plain_text = self.affinity == Affinity::Text && !names_a_kind;
        // Spellings of ISO 8601 differ, and SQL on a user's table compares them as text.
        let is_like_iso = from.format().is_none() || Spelling::of(from).resembles_iso(from.kind());
        let is_dated_text =
            from.kind().is_dated() && from.holds_text() && from.declared.as_ref().is_some_and(|own| own.zone.is_none());
        let keeps_spelling = is_dated_text && is_like_iso && !to.field.has_plain_spelling;
        let keeps_text = (is_plain_text && from.kind() != Kind::Binary) || keeps_spelling;
        let mut reading = if keeps_text { Reading::new(from, Kind::Text) } else { Reading::of(from) };
        let keeps_sorts = from.form == Form::Mixed && from.declared.is_none();
        if keeps_sorts {
            reading = Reading::keeping_sorts(from);
        }
        let is_tagged = to.field.form == Form::Mixed;
        Conversion::of(reading).apply(column, |value, out| {
            let mut stored = self.stored(value, &to.field)?;
            if let Value::Text(text, _) = &mut stored
                && self.has_spaced_times
                && from.kind() == Kind::Timestamp
                && time_separator(text.as_bytes()) == Some(b'T')
            {
                *text = text.replacen('T', " ", 1).into();
            }
            if is_tagged {
                mixed::write(&stored, out)
            } else {
                mixed::write_untagged(&stored, out)
            }
            Ok(())
        })
    }
}

impl Storage {
    /// SQLite's own TRUE and FALSE are 1 and 0. In a column of integers, a letter is more likely a code.
    fn truth(&self, text: &str) -> Option<bool> {
        parse_bool(text).filter(|_| self.says(&["BOOL"]) || text.len() > "yes".len())
    }

    fn refusal(&self, what: &str) -> Problem {
        Problem::Refused(format!("{what} in a column of type {}; declare the column TEXT", self.declared))
    }

    /// `field` is the column as it is read.
    fn stored<'a>(&self, value: Value<'a>, field: &Field) -> Result<Value<'a>, Problem> {
        match value {
            Value::Binary(_) | Value::Null => Ok(value),
            _ if field.own_kind() == Kind::Binary => value.into_type(&Type::unlimited(Kind::Binary), None),
            Value::Text(text, marks) => self.stored_text(text, marks, field),
            _ if self.affinity == Affinity::Text || !(value.kind().is_number() || value.kind() == Kind::Bool) => {
                Ok(value.into_text().map_or(Value::Null, Value::text))
            }
            // Without an affinity, text keeps every digit.
            Value::Decimal(_) if self.affinity == Affinity::None => {
                self.stored_number(value.clone()).or_else(|_| value.into_kind(Kind::Text))
            }
            _ => self.stored_number(value),
        }
    }

    fn stored_number(&self, number: Value) -> Result<Value<'static>, Problem> {
        let is_float = number.kind().is_float();
        let whole = number.clone().into_kind(Kind::Int).ok().filter(|whole| matches!(whole, Value::Int(_)));
        match (whole, self.affinity) {
            _ if number.is_nan() => Err(self.refusal("would be stored as null")),
            (Some(whole), Affinity::Numeric) => Ok(whole.into_owned()),
            (Some(whole), Affinity::None) if !is_float => Ok(whole.into_owned()),
            (whole, _) => {
                let float = whole.filter(|_| !is_float).unwrap_or(number).into_kind(Kind::Float);
                float.map(Value::into_owned).map_err(|_| self.refusal("would be rounded"))
            }
        }
    }

    fn stored_text<'a>(
        &self,
        text: std::borrow::Cow<'a, str>,
        marks: NumberMarks,
        field: &Field,
    ) -> Result<Value<'a>, Problem> {
        let number = || Spelling { marks, format: None }.parse(text.trim(), Kind::Decimal).ok();
        let changed = || self.refusal("would be stored as another value");
        let holds_truths = !self.has_text && (self.says(&["BOOL"]) || field.own_kind() == Kind::Int);
        match self.affinity {
            Affinity::Numeric if holds_truths && let Some(truth) = self.truth(&text) => Ok(Value::Int(truth.into())),
            Affinity::Text
                if self.holds_numbers
                    && let Some(number) = number() =>
            {
                number.into_kind(Kind::Text)
            }
            Affinity::Text => Ok(Value::text(text)),
            Affinity::None => {
                let is_among_numbers = field.own_kind().is_number();
                Ok(number_written_as(&text).filter(|_| is_among_numbers).unwrap_or(Value::text(text)))
            }
            _ if self.holds_numbers
                && let Some(number) = number() =>
            {
                self.stored_number(number)
            }
            _ if !looks_like_number(&text) => Ok(Value::text(text)),
            _ if self.holds_numbers => Err(Problem::Unreadable(Kind::Decimal)),
            // A code must read back with the same characters.
            _ => {
                let stored = self.stored_number(number_written_as(&text).ok_or_else(changed)?)?;
                if stored.clone().into_text().as_ref() == Some(&text) { Ok(stored) } else { Err(changed()) }
            }
        }
    }
}
