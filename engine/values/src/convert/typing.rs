//! The types that columns have in typed outputs.
//!
//! A declared `timestamp` says neither whether its values have offsets nor whether they need nanoseconds, and Arrow's
//! and PostgreSQL's types do. So the output's first rows settle that, and a later value that differs is a bad row.

use arrow_array::timezone::Tz;
use arrow_schema::{DataType, TimeUnit};

use super::Reading;
use crate::batch::Batch;
use crate::error::Result;
use crate::types::{Declared, Field, Form, Kind};
use crate::value::Value;

/// What the values of one column have shown so far.
#[derive(Clone, Copy, Default)]
struct Evidence {
    has_value: bool,
    is_zoned: bool,
    has_nanoseconds: bool,
}

#[derive(Clone)]
pub struct Typing {
    fields: Vec<Field>,
    zone: Option<Tz>,
    /// For each field whose type depends on its values.
    evidence: Vec<Option<Evidence>>,
    rows_seen: usize,
}

impl Typing {
    /// After this many rows, only a column that has been null so far is still looked at.
    const SAMPLE_ROWS: usize = 1000;

    pub fn new(fields: &[Field], zone: Option<Tz>) -> Self {
        let is_open = |field: &Field| {
            let Some(declared) = field.declared.as_ref().filter(|_| field.kind() != field.own_kind()) else {
                return false;
            };
            let counts_units = declared.format.as_ref().is_some_and(|format| !format.contains(['f', '+']));
            let knows_unit = declared.fraction_digits.is_some() || counts_units;
            let knows_zoning = zone.is_some() || declared.known_zoning().is_some();
            match declared.kind {
                Kind::Timestamp => !(knows_unit && knows_zoning),
                Kind::Time => !knows_unit,
                _ => false,
            }
        };
        let evidence = fields.iter().map(|field| is_open(field).then(Evidence::default)).collect();
        Self { fields: fields.to_vec(), zone, evidence, rows_seen: 0 }
    }

    /// Whether the column's type depends on its values.
    pub fn is_open(&self, column: usize) -> bool {
        self.evidence[column].is_some()
    }

    /// Whether more rows would change nothing.
    pub fn is_settled(&self) -> bool {
        self.evidence.iter().flatten().all(|evidence| evidence.has_value && self.rows_seen >= Self::SAMPLE_ROWS)
    }

    /// Takes the output's next rows.
    pub fn observe(&mut self, batch: &Batch) -> Result<()> {
        for ((field, evidence), column) in self.fields.iter().zip(&mut self.evidence).zip(&batch.columns) {
            let Some(evidence) = evidence else { continue };
            let reading = Reading::of(field);
            for (row, cell) in reading.cells(column)?.iter().enumerate() {
                if evidence.has_value && self.rows_seen + row >= Self::SAMPLE_ROWS {
                    break;
                }
                let (nanoseconds, is_zoned) = match cell.map(|cell| reading.value(cell)) {
                    Some(Ok(Value::Timestamp(moment))) if !moment.is_infinite() => {
                        (moment.nanoseconds, moment.offset.is_some())
                    }
                    Some(Ok(Value::Time(time))) => (time.into(), false),
                    _ => continue,
                };
                evidence.is_zoned |= is_zoned && !evidence.has_value;
                evidence.has_nanoseconds |= nanoseconds % 1000 != 0;
                evidence.has_value = true;
            }
        }
        self.rows_seen += batch.len();
        Ok(())
    }

    /// The fields as a typed output has them, by the rows seen so far.
    pub fn fields(&self) -> Vec<Field> {
        let typed = |(field, evidence): (&Field, &Option<Evidence>)| match &field.declared {
            Some(declared) if changes_type(field, declared) => {
                declared_field(field, declared, self.zone, evidence.unwrap_or_default())
            }
            _ => Field { form: stored_form(field), nulls: Vec::new(), declared: None, ..field.clone() },
        };
        self.fields.iter().zip(&self.evidence).map(typed).collect()
    }
}

/// Text stays in the form that says what sort of text it is.
fn stored_form(field: &Field) -> Form {
    if field.data_type == DataType::Utf8 { field.form } else { Form::Native }
}

fn changes_type(field: &Field, declared: &Declared) -> bool {
    match declared.kind {
        Kind::Text => !field.value_type().is_string() || matches!(field.form, Form::Number | Form::Json | Form::Mixed),
        // An integer is a decimal as it is.
        Kind::Decimal if declared.digits.is_none() && field.own_kind() == Kind::Int => false,
        _ => field.needs_checking() || declared.is_zoned,
    }
}

fn declared_field(field: &Field, declared: &Declared, zone: Option<Tz>, evidence: Evidence) -> Field {
    let unit = match declared.fraction_digits {
        Some(..=3) => TimeUnit::Millisecond,
        Some(7..) => TimeUnit::Nanosecond,
        None if evidence.has_nanoseconds || declared.format.as_deref() == Some("epoch-ns") => TimeUnit::Nanosecond,
        _ => TimeUnit::Microsecond,
    };
    let name = &field.name;
    let data_type = match (declared.kind, declared.digits) {
        (Kind::Text, _) => return Field::text(name),
        (Kind::Ip, _) => return Field::declared_as(name, Declared::new(Kind::Ip)),
        (Kind::Uuid, _) => return Field { form: Form::Native, ..Field::uuid(name) },
        (Kind::Decimal, None) => return Field::number(name),
        (Kind::Decimal, Some(digits)) if digits.precision <= 38 => {
            DataType::Decimal128(digits.precision as u8, digits.scale as i8)
        }
        (Kind::Decimal, Some(digits)) => DataType::Decimal256(digits.precision as u8, digits.scale as i8),
        (Kind::Int, _) => DataType::Int64,
        (Kind::Float | Kind::Float32, _) => DataType::Float64,
        (Kind::Bool, _) => DataType::Boolean,
        (Kind::Date, _) => DataType::Date32,
        (Kind::Binary, _) => DataType::Binary,
        (Kind::Time, _) if unit == TimeUnit::Millisecond => DataType::Time32(unit),
        (Kind::Time, _) => DataType::Time64(unit),
        (Kind::Timestamp, _) => {
            let was_zoned = matches!(field.value_type(), DataType::Timestamp(_, Some(_)));
            let is_zoned = was_zoned || declared.known_zoning().unwrap_or(evidence.is_zoned);
            let shown_in = zone.map(|zone| zone.to_string()).or(is_zoned.then(|| "UTC".into()));
            DataType::Timestamp(unit, shown_in.map(Into::into))
        }
    };
    Field { form: Form::Native, ..Field::written(name, data_type) }
}
