//! From one field's cells to another's: into a cache's column, or an Arrow array.

use arrow_array::timezone::Tz;
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;

use super::{Checks, Conversion, Converted, JsonColumn};
use crate::batch::{BadRow, Batch, Cells, Column, Native, arrow, native_layout};
use crate::error::{Result, shown};
use crate::origin::Origin;
use crate::types::{Declared, Field, Form, Kind, Type, schema};
use crate::value::{Problem, Spelling};

#[derive(Clone, Debug)]
enum Method {
    /// The cells are already as the destination has them.
    Same,
    /// The destination holds any text.
    Text,
    /// The destination is text with a declared type, as which untyped text must be readable.
    CheckedText(Checks),
    /// The same destination, for typed values, which are written in its spelling.
    Respelled(Conversion),
    Json(JsonColumn),
    Written(Conversion),
    Native(Conversion, Native),
    /// A type that the engine has no kind for, such as a duration. Arrow parses it, and must print it back alike.
    ByArrow,
}

#[derive(Clone, Debug)]
pub struct Recoding {
    from: Field,
    to: Field,
    method: Method,
}

impl Recoding {
    /// `zone` is that of clocks whose readings are written without one.
    pub fn new(from: &Field, to: &Field, zone: Option<Tz>) -> Self {
        let conversion = || Conversion::new(from, Type::of(to), zone);
        let has_same_cells = from.data_type == to.data_type && from.form == to.form;
        let is_text = to.own_kind() == Kind::Text && to.holds_text();
        let method = match native_layout(to) {
            _ if is_text && to.needs_checking() && to.form != Form::Json => Self::to_declared_text(from, to, zone),
            _ if has_same_cells => Method::Same,
            _ if to.form == Form::Json => Method::Json(JsonColumn::new(from)),
            _ if is_text => Method::Text,
            Some(native) => Method::Native(conversion(), native),
            None if to.form == Form::Native => Method::ByArrow,
            None => Method::Written(conversion()),
        };
        Self { from: from.clone(), to: to.clone(), method }
    }

    fn to_declared_text(from: &Field, to: &Field, zone: Option<Tz>) -> Method {
        let mut from = from.clone();
        let zone_of = |field: &Field| field.declared.as_ref().and_then(|declared| declared.zone.clone());
        let is_untyped = from.kind() == Kind::Text;
        if is_untyped {
            // Such text has the destination's type and its own marks. It may be in ISO 8601, as mixed cells may.
            let zone = zone.filter(|_| zone_of(to).is_some()).map(|zone| zone.to_string());
            from.declared = to.declared.clone().map(|declared| Declared { zone, ..declared });
        }
        let is_spelled_alike = Spelling::of(&from) == Spelling::of(to) && zone_of(&from) == zone_of(to);
        if is_untyped && is_spelled_alike && to.format().is_none() {
            return Method::CheckedText(Checks::new(&[Field { role: from.role, ..to.clone() }], [0]));
        }
        if !is_untyped
            && is_spelled_alike
            && (&from.data_type, from.form, from.kind()) == (&to.data_type, to.form, to.kind())
        {
            return Method::Same;
        }
        if is_untyped && from.form == Form::Text {
            from.form = Form::Mixed;
        }
        let limits = to.declared.as_ref().and_then(Type::declared).unwrap_or(Type::unlimited(to.kind()));
        let is_zoned = zone_of(to).map(|_| true);
        Method::Respelled(Conversion::new(&from, Type { is_zoned, ..limits }, zone))
    }

    /// The values in the form of the destination, with null for null markers.
    pub fn apply(&self, column: &Column) -> Result<Converted> {
        match &self.method {
            Method::Same => column.cells_without_markers(&self.from).map(Converted::from),
            Method::Text => column.text_without_markers(&self.from).map(Converted::from),
            Method::CheckedText(checks) => {
                let cells = column.text_without_markers(&self.from)?;
                let bad = checks.bad_rows(&Batch::numbered(vec![Column::Cells(cells.clone())], 1, cells.len()))?;
                Ok(Converted { cells, bad })
            }
            Method::Respelled(conversion) => conversion.apply(column, |value, out| {
                let refusal = || Problem::Refused("cannot be written in the format that the cache has for it".into());
                out.extend(Spelling::of(&self.to).write(&value, self.to.kind()).ok_or_else(refusal)?.bytes());
                Ok(())
            }),
            Method::Json(json) => json.documents(column),
            Method::Written(conversion) => conversion.to_text(column),
            Method::Native(conversion, native) => conversion.apply(column, |value, out| native.encode(&value, out)),
            Method::ByArrow => self.by_arrow(&column.text_without_markers(&self.from)?),
        }
    }

    fn by_arrow(&self, texts: &Cells) -> Result<Converted> {
        let parsed = |text: &[u8]| {
            let array =
                arrow::cast(&Column::single(Some(text)).array(&Field::text("")).ok()?, &self.to.data_type).ok()?;
            let column = Column::Arrow(array);
            let reads_back = column.text(&self.to).ok()?.get(0) == Some(text);
            column.cells().ok()?.get(0).filter(|_| reads_back).map(<[u8]>::to_vec)
        };
        let cells: Cells = texts.iter().map(|text| parsed(text?)).collect();
        let bad_row = |row: usize| {
            let text = texts.get(row).filter(|_| cells.get(row).is_none())?;
            let (name, data_type) = (&self.from.name, &self.to.data_type);
            Some(BadRow { row, reason: format!("column {name:?}: {} is not a value of {data_type}", shown(text)) })
        };
        Ok(Converted { bad: (0..cells.len()).filter_map(bad_row).collect(), cells })
    }
}

/// Makes Arrow batches of the pipeline's own.
pub struct ToArrow {
    recodings: Vec<Recoding>,
    pub schema: SchemaRef,
}

impl ToArrow {
    /// `typed` is what [`super::Typing`] made of `fields`.
    pub fn new(fields: &[Field], typed: &[Field], zone: Option<Tz>) -> Self {
        let recoding = |(from, to): (&Field, &Field)| {
            // An array has no room for the sorts of mixed cells.
            let form = if to.form == Form::Mixed { Form::Text } else { to.form };
            Recoding::new(from, &Field { form, nulls: Vec::new(), ..to.clone() }, zone)
        };
        Self { recodings: fields.iter().zip(typed).map(recoding).collect(), schema: schema(typed) }
    }

    /// Fails on the first row that has a value which its column cannot hold.
    pub fn apply(&self, batch: &Batch, origin: &Origin) -> Result<RecordBatch> {
        let mut arrays = Vec::with_capacity(batch.columns.len());
        let mut bad = Vec::new();
        for (column, recoding) in batch.columns.iter().zip(&self.recodings) {
            if matches!(recoding.method, Method::Same) && recoding.from.nulls.is_empty() {
                arrays.push(column.array(&recoding.to)?);
            } else {
                let converted = recoding.apply(column)?;
                bad.extend(converted.bad.into_iter().take(1));
                arrays.push(Column::Cells(converted.cells).array(&recoding.to)?);
            }
        }
        if let Some(first) = bad.iter().min_by_key(|bad| bad.row) {
            return Err(batch.failure(first, origin));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len())).with_match_field_names(false);
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    /// The rows on which [`Self::apply`] would fail for one of `columns`.
    pub fn bad_rows(&self, batch: &Batch, columns: &[usize]) -> Result<Vec<BadRow>> {
        let mut bad = Vec::new();
        for &column in columns {
            bad.extend(self.recodings[column].apply(&batch.columns[column])?.bad);
        }
        Ok(bad)
    }
}
