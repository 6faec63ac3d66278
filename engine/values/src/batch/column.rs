use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, Int32Array, StringArray, UInt32Array};
use arrow_schema::DataType;

use super::{Cells, Native, Span, arrow, mixed, text};
use crate::error::{Result, failed, shown};
use crate::types::{Field, Form};

/// An Arrow array as it was read, or byte cells, which hold a value of any type.
#[derive(Clone)]
pub enum Column {
    Cells(Cells),
    Arrow(ArrayRef),
}

impl Column {
    /// A column of one cell.
    pub fn single(cell: Option<&[u8]>) -> Self {
        Self::Cells([cell].into_iter().collect())
    }

    /// The values in the field's own form.
    pub fn cells(&self) -> Result<Cells> {
        match self {
            Self::Cells(cells) => Ok(cells.clone()),
            Self::Arrow(array) => arrow::to_cells(array),
        }
    }

    /// The same, with null for the field's null markers. The only marker of a typed column is NaN.
    pub fn cells_without_markers(&self, field: &Field) -> Result<Cells> {
        let cells = self.cells()?;
        Ok(match native_layout(field) {
            _ if field.nulls.is_empty() => cells,
            Some(native) => cells.with_nulls(|cell| native.decode(cell).is_ok_and(|value| value.is_nan())),
            None if field.form == Form::Mixed => cells.with_nulls(|cell| field.is_marker(mixed::untagged(cell))),
            None => cells.with_nulls(|cell| field.is_marker(cell)),
        })
    }

    /// The values as text formats write them. Null markers stay as they were read.
    pub fn text(&self, field: &Field) -> Result<Cells> {
        let written = match (field.form, native_layout(field), self) {
            (Form::Json, ..) => return Ok(text::unquote_json(&self.cells()?)),
            (Form::Mixed, ..) => return Ok(mixed::without_tags(&self.cells()?)),
            _ if field.holds_text() => return self.cells(),
            (_, Some(native), _) if !field.own_kind().is_float() => text::of_native(native, &self.cells()?),
            (.., Self::Arrow(array)) => text::of_array(array),
            (.., Self::Cells(cells)) => text::of_array(&arrow::from_cells(&field.data_type, cells)?),
        };
        written.map_err(|error| error.at(format_args!("cannot write out the column {}", field.name)))
    }

    /// The values as text, with null for the field's null markers.
    pub fn text_without_markers(&self, field: &Field) -> Result<Cells> {
        let text = self.text(field)?;
        Ok(if field.nulls.is_empty() { text } else { text.with_nulls(|cell| field.is_marker(cell)) })
    }

    /// The array of a column whose cells are Arrow's bytes, or text of a text type.
    pub fn array(&self, field: &Field) -> Result<ArrayRef> {
        match (self, &field.categories) {
            (_, Some(categories)) => categorical(&self.cells_without_markers(field)?, categories, field),
            (Self::Arrow(array), _) if field.nulls.is_empty() => Ok(array.clone()),
            _ => arrow::from_cells(&field.data_type, &self.cells_without_markers(field)?),
        }
    }

    /// What the values take, not counting any more that their buffers hold.
    pub fn value_bytes(&self) -> usize {
        match self {
            Self::Cells(cells) => cells.iter().map(|cell| size_of::<Span>() + cell.map_or(0, <[u8]>::len)).sum(),
            // A dictionary's values are written out for each row that has them.
            Self::Arrow(array) if array.as_any_dictionary_opt().is_some() => {
                self.cells().map_or(0, |cells| Self::Cells(cells).value_bytes())
            }
            Self::Arrow(array) => match array.data_type() {
                DataType::Utf8View => array.as_string_view().lengths().map(|len| 16 + len as usize).sum(),
                DataType::BinaryView => array.as_binary_view().lengths().map(|len| 16 + len as usize).sum(),
                _ => array.to_data().get_slice_memory_size().unwrap_or(0),
            },
        }
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(match self {
            Self::Cells(cells) => Self::Cells(cells.take(rows)),
            Self::Arrow(array) => {
                Self::Arrow(arrow_select::take::take(array, &UInt32Array::from(rows.to_vec()), None)?)
            }
        })
    }
}

/// How the field's cells are laid out, if they are Arrow's bytes for a value of some kind.
pub fn native_layout(field: &Field) -> Option<Native> {
    Native::of(field.value_type(), field.own_kind()).filter(|_| field.form == Form::Native)
}

/// A dictionary array whose values are all the categories, in their order.
fn categorical(cells: &Cells, categories: &[String], field: &Field) -> Result<ArrayRef> {
    let places: foldhash::HashMap<&[u8], i32> = categories.iter().map(String::as_bytes).zip(0..).collect();
    let place = |cell: &[u8]| {
        let unknown = || failed!(Data, "{} is not among the ordered categories of {:?}", shown(cell), field.name);
        places.get(cell).copied().ok_or_else(unknown)
    };
    let keys: Int32Array = cells.iter().map(|cell| cell.map(place).transpose()).collect::<Result<_>>()?;
    let values = std::sync::Arc::new(StringArray::from_iter_values(categories));
    arrow::cast(&DictionaryArray::<Int32Type>::try_new(keys, values)?, &field.data_type)
}
