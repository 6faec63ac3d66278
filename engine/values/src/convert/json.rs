//! Values as JSON, which has numbers and truths, and strings for all else.

use super::{Conversion, Converted, Reading};
use crate::batch::put_json_string;
use crate::batch::{Cells, Column};
use crate::error::Result;
use crate::types::{Extension, Field, Form, Kind};

/// How one column is written as JSON.
#[derive(Clone, Debug)]
pub struct JsonColumn {
    field: Field,
    /// For values whose cells are not yet in their plainest text.
    conversion: Option<Conversion>,
    /// Whether a cell may be JSON already. NaN and the infinities are not, and go as strings.
    may_be_json: bool,
}

impl JsonColumn {
    pub fn new(field: &Field) -> Self {
        let kind = field.kind();
        let is_respelled = field.needs_checking() || (kind == Kind::Bool && field.holds_text());
        let is_json = field.form == Form::Json || field.value_type().is_nested();
        Self {
            field: field.clone(),
            conversion: is_respelled.then(|| Conversion::of(Reading::of(field))),
            may_be_json: kind.is_number() || kind == Kind::Bool || (is_json && field.declared.is_none()),
        }
    }

    /// One for a destination that holds JSON, where a text that is marked as JSON is not a string.
    pub fn keeping_documents(field: &Field) -> Self {
        let own = Self::new(field);
        Self { may_be_json: own.may_be_json || field.extension() == Some(Extension::Json), ..own }
    }

    /// The cells that [`Self::put`] takes.
    pub fn cells(&self, column: &Column) -> Result<Converted> {
        match &self.conversion {
            Some(conversion) => conversion.to_text(column),
            None if self.field.form == Form::Json && self.may_be_json => column.cells().map(Converted::from),
            None => column.text_without_markers(&self.field).map(Converted::from),
        }
    }

    #[inline]
    pub fn put(&self, cell: &[u8], out: &mut Vec<u8>) {
        if self.may_be_json && serde_json::from_slice::<serde::de::IgnoredAny>(cell).is_ok() {
            out.extend_from_slice(cell);
        } else {
            put_json_string(out, cell);
        }
    }

    /// A JSON document for each value.
    pub fn documents(&self, column: &Column) -> Result<Converted> {
        let Converted { cells, bad } = self.cells(column)?;
        let document = |cell| {
            let mut out = Vec::new();
            self.put(cell, &mut out);
            out
        };
        Ok(Converted { cells: cells.iter().map(|cell| cell.map(document)).collect::<Cells>(), bad })
    }
}
