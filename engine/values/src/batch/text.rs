//! Typed columns as text: scalars as [`Value::write`] writes them, and nested values as JSON.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};

use super::{Cells, CellsBuilder, Native};
use crate::error::{Result, failed};
use crate::value::Value;

pub fn of_native(native: Native, cells: &Cells) -> Result<Cells> {
    // A loop for each of the commonest layouts lets the compiler drop the choice from it.
    match native {
        Native::Int { bytes } => each_value(Native::Int { bytes }, cells),
        Native::Date32 => each_value(Native::Date32, cells),
        other => each_value(other, cells),
    }
}

#[inline(always)]
fn each_value(native: Native, cells: &Cells) -> Result<Cells> {
    let mut text = CellsBuilder::with_capacity(12 * cells.len(), cells.len());
    for cell in cells.iter() {
        let Some(cell) = cell else {
            text.push(None);
            continue;
        };
        match (native.decode(cell), native) {
            (Ok(Value::Timestamp(moment)), Native::Timestamp { zone: Some(zone), .. }) if !moment.is_infinite() => {
                text.write(|out| moment.shown_in(zone).write(out))
            }
            (Ok(value), _) => text.write(|out| value.write(out)),
            (Err(_), _) => return Err(failed!(Data, "it has a time of day outside 00:00 to 24:00")),
        }
    }
    Ok(text.finish())
}

/// Floats, nested values, and the types that the engine has no kind for.
pub fn of_array(array: &ArrayRef) -> Result<Cells> {
    let field = Arc::new(arrow_schema::Field::new("", array.data_type().clone(), true));
    let options = super::nested::encoder_options();
    let mut json = match array.data_type().is_nested() {
        true => arrow_json::writer::make_encoder(&field, array, &options).ok(),
        false => None,
    };
    let all_suit_json = json.is_some() && suits_json(array);
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false));
    let nulls = array.logical_nulls();
    let mut cells = CellsBuilder::default();
    let mut text = String::new();
    for row in 0..array.len() {
        let alone = || arrow_select::take::take(array, &UInt32Array::from(vec![row as u32]), None);
        match &mut json {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => cells.push(None),
            Some(json) if all_suit_json || suits_json(&alone()?) => cells.write(|out| json.encode(row, out)),
            _ => {
                text.clear();
                formatter.as_ref().map_err(|error| failed!(Data, "{error}"))?.value(row).write(&mut text)?;
                cells.push(Some(text.as_bytes()));
            }
        }
    }
    Ok(cells.finish())
}

/// The JSON encoder would write its error's text for a time that is out of range.
fn suits_json(array: &ArrayRef) -> bool {
    match array.data_type() {
        times if times.is_temporal() => of_array(array).is_ok(),
        _ => array.to_data().child_data().iter().all(|child| suits_json(&make_array(child.clone()))),
    }
}

/// JSON strings without their quotes, and other JSON as it is.
pub fn unquote_json(cells: &Cells) -> Cells {
    let unquoted =
        |cell| serde_json::from_slice::<String>(cell).map_or(Cow::Borrowed(cell), |text| text.into_bytes().into());
    cells.iter().map(|cell| cell.map(unquoted)).collect()
}
