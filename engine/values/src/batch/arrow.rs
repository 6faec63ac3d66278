//! Between Arrow arrays and cells. A nested value's cell is a row of its children's cells.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, StringArray, UInt32Array, make_array, new_null_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::{Cells, CellsBuilder, Extension, Field, NULL, row};
use crate::Result;
use crate::error::{failed, shown};

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The type in which cells hold values that Arrow can lay out in several ways.
fn plain_type(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::LargeUtf8 | DataType::Utf8View => Some(DataType::Utf8),
        DataType::LargeBinary | DataType::BinaryView => Some(DataType::Binary),
        DataType::Dictionary(_, values) => Some((**values).clone()),
        DataType::RunEndEncoded(_, values) => Some(values.data_type().clone()),
        DataType::LargeList(item) | DataType::ListView(item) | DataType::LargeListView(item) => {
            Some(DataType::List(item.clone()))
        }
        _ => None,
    }
}

fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeBinary(width) => Some(*width as usize),
        other => other.primitive_width(),
    }
}

fn unsupported(data_type: &DataType) -> crate::Error {
    failed!("columns of type {data_type} cannot be cached; leave the column out with --return")
}

pub fn to_cells(array: &ArrayRef) -> Result<Cells> {
    if let Some(plain) = plain_type(array.data_type()) {
        return to_cells(&cast(array, &plain)?);
    }
    let (data, rows) = (array.to_data(), 0..array.len());
    let nulls = array.logical_nulls();
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    if let Some(width) = fixed_width(array.data_type()) {
        let span = |row: usize| if is_valid(row) { [(row * width) as u32, ((row + 1) * width) as u32] } else { NULL };
        let bytes = data.buffers()[0].slice_with_length(data.offset() * width, array.len() * width);
        return Ok(Cells::new(bytes, rows.map(span).collect()));
    }
    let nested = |fill: &dyn Fn(usize, &mut Vec<u8>)| {
        let mut builder = CellsBuilder::default();
        (0..array.len())
            .for_each(|row| if is_valid(row) { builder.write(|out| fill(row, out)) } else { builder.push(None) });
        builder.finish()
    };
    Ok(match array.data_type() {
        DataType::Null => Cells::new(Buffer::default(), vec![NULL; array.len()]),
        DataType::Boolean => array.as_boolean().iter().map(|value| value.map(|value| [u8::from(value)])).collect(),
        DataType::Utf8 | DataType::Binary => {
            let offsets = data.buffer::<i32>(0);
            let (first, last) = (offsets[0] as usize, offsets[array.len()] as usize);
            let span = |row: usize| {
                if is_valid(row) { [offsets[row], offsets[row + 1]].map(|at| (at - offsets[0]) as u32) } else { NULL }
            };
            Cells::new(data.buffers()[1].slice_with_length(first, last - first), rows.map(span).collect())
        }
        DataType::List(_) | DataType::Map(..) => {
            let offsets = data.buffer::<i32>(0);
            let (first, last) = (offsets[0] as usize, offsets[array.len()] as usize);
            let items = to_cells(&make_array(data.child_data()[0].clone()).slice(first, last - first))?;
            nested(&|row, out| {
                (offsets[row]..offsets[row + 1]).for_each(|item| row::put(out, items.get(item as usize - first)))
            })
        }
        &DataType::FixedSizeList(_, size) => {
            let (items, size) = (to_cells(array.as_fixed_size_list().values())?, size as usize);
            nested(&|row, out| (row * size..(row + 1) * size).for_each(|item| row::put(out, items.get(item))))
        }
        DataType::Struct(_) => {
            let members: Vec<_> = array.as_struct().columns().iter().map(to_cells).collect::<Result<_>>()?;
            nested(&|row, out| members.iter().for_each(|member| row::put(out, member.get(row))))
        }
        other => return Err(unsupported(other)),
    })
}

#[inline(always)]
fn fill_fixed(values: &mut [u8], width: usize, cells: &Cells) {
    for (value, cell) in values.chunks_exact_mut(width).zip(cells.iter()) {
        if let Some(cell) = cell.filter(|cell| cell.len() == width) {
            value.copy_from_slice(cell);
        }
    }
}

pub fn from_cells(data_type: &DataType, cells: &Cells) -> Result<ArrayRef> {
    if let Some(plain) = plain_type(data_type) {
        return cast(&from_cells(&plain, cells)?, data_type);
    }
    let nulls = Some(NullBuffer::new(BooleanBuffer::collect_bool(cells.len(), |row| cells.span(row) != NULL)))
        .filter(|nulls| nulls.null_count() > 0);
    let builder = ArrayData::builder(data_type.clone()).len(cells.len()).nulls(nulls.clone());
    let children = || cells.iter().map(|cell| row::cells(cell.unwrap_or_default()));
    let builder = match (data_type, fixed_width(data_type)) {
        (_, Some(width)) => {
            let mut values = MutableBuffer::from_len_zeroed(cells.len() * width);
            // A copy of a known length needs no call.
            match width {
                0 => {}
                4 => fill_fixed(&mut values, 4, cells),
                8 => fill_fixed(&mut values, 8, cells),
                16 => fill_fixed(&mut values, 16, cells),
                _ => fill_fixed(&mut values, width, cells),
            }
            builder.add_buffer(values.into())
        }
        (DataType::Null, _) => return Ok(new_null_array(data_type, cells.len())),
        (DataType::Boolean, _) => {
            return Ok(Arc::new(BooleanArray::from_iter(cells.iter().map(|cell| cell.map(|cell| cell == [1])))));
        }
        (DataType::Utf8 | DataType::Binary, _) => {
            let offsets = OffsetBuffer::<i32>::from_lengths(cells.iter().map(|cell| cell.map_or(0, <[u8]>::len)));
            let mut values = Vec::with_capacity(offsets[cells.len()] as usize + Cells::SPARE_BYTES);
            (0..cells.len()).for_each(|row| cells.append_to(row, &mut values));
            return Ok(match data_type {
                DataType::Utf8 => Arc::new(StringArray::try_new(offsets, Buffer::from_vec(values), nulls)?),
                _ => Arc::new(BinaryArray::try_new(offsets, Buffer::from_vec(values), nulls)?),
            });
        }
        (DataType::List(item) | DataType::Map(item, _), _) => {
            let offsets = OffsetBuffer::<i32>::from_lengths(children().map(Iterator::count));
            let items = from_cells(item.data_type(), &children().flatten().collect())?;
            builder.add_buffer(offsets.into_inner().into_inner()).add_child_data(items.into_data())
        }
        (DataType::FixedSizeList(item, size), _) => {
            let items = children().flat_map(|items| items.chain(std::iter::repeat(None)).take(*size as usize));
            builder.add_child_data(from_cells(item.data_type(), &items.collect())?.into_data())
        }
        (DataType::Struct(members), _) => {
            let member = |(index, member): (usize, &Arc<arrow_schema::Field>)| {
                Ok(from_cells(member.data_type(), &children().map(|mut cells| cells.nth(index).flatten()).collect())?
                    .into_data())
            };
            builder.child_data(members.iter().enumerate().map(member).collect::<Result<_>>()?)
        }
        (other, _) => return Err(unsupported(other)),
    };
    Ok(make_array(builder.build()?))
}

/// Scalars as Arrow prints them, and nested values as JSON.
pub fn to_text(array: &ArrayRef) -> Result<Cells> {
    if *array.data_type() == DataType::Date64 {
        return to_text(&cast(array, &DataType::Date32)?);
    }
    if let Some(cells) = super::digits::to_text(array) {
        return Ok(cells);
    }
    let (mut builder, nulls) = (CellsBuilder::default(), array.logical_nulls());
    let mut each_value = |write: &mut dyn FnMut(usize, &mut Vec<u8>) -> Result<()>| {
        (0..array.len()).try_for_each(|row| match &nulls {
            Some(nulls) if nulls.is_null(row) => {
                builder.push(None);
                Ok(())
            }
            _ => builder.write(|out| write(row, out)),
        })
    };
    let field = Arc::new(arrow_schema::Field::new("", array.data_type().clone(), true));
    let options = arrow_json::writer::EncoderOptions::default().with_explicit_nulls(true);
    // JSON cannot hold a map whose keys are not text.
    let mut json =
        array.data_type().is_nested().then(|| arrow_json::writer::make_encoder(&field, array, &options).ok()).flatten();
    let all_suit_json = json.is_some() && suits_json(array);
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false));
    let mut text = String::new();
    each_value(&mut |row, out| {
        let alone = || arrow_select::take::take(array, &UInt32Array::from(vec![row as u32]), None);
        match &mut json {
            Some(json) if all_suit_json || suits_json(&alone()?) => json.encode(row, out),
            _ => {
                text.clear();
                formatter.as_ref().map_err(|error| failed!("{error}"))?.value(row).write(&mut text)?;
                out.extend_from_slice(text.as_bytes());
            }
        }
        Ok(())
    })?;
    Ok(builder.finish())
}

/// The JSON encoder would write null for a float that is not finite, and its error's text for a time out of range.
fn suits_json(array: &ArrayRef) -> bool {
    let is_finite = |floats: ArrayRef| floats.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite);
    match array.data_type() {
        floats if floats.is_floating() => cast(array, &DataType::Float64).is_ok_and(is_finite),
        times if times.is_temporal() => to_text(array).is_ok(),
        _ => array.to_data().child_data().iter().all(|child| suits_json(&make_array(child.clone()))),
    }
}

pub fn uuid_text(cells: &Cells) -> Cells {
    let dashed = |bytes: &[u8]| {
        [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(bytes.get(part).unwrap_or_default())).join("-")
    };
    cells.iter().map(|cell| cell.map(dashed)).collect()
}

/// Parses written values as the field's type.
pub fn from_text(field: &Field, cells: &Cells) -> Result<ArrayRef> {
    let parse = |cells: &Cells| match &field.data_type {
        DataType::Binary => {
            let bytes = |cell: &[u8]| {
                hex::decode(cell.strip_prefix(b"\\x").unwrap_or(cell)).map_err(|error| failed!("{error}"))
            };
            from_cells(&DataType::Binary, &cells.iter().map(|cell| cell.map(bytes).transpose()).collect::<Result<_>>()?)
        }
        uuid if field.extension() == Some(Extension::Uuid) => {
            let bytes = |cell: &[u8]| {
                let digits: Vec<_> = cell.iter().copied().filter(|&byte| byte != b'-').collect();
                <[u8; 16] as hex::FromHex>::from_hex(digits).map_err(|error| failed!("{error}"))
            };
            from_cells(uuid, &cells.iter().map(|cell| cell.map(bytes).transpose()).collect::<Result<_>>()?)
        }
        DataType::Utf8 => from_cells(&DataType::Utf8, cells),
        other => cast(&from_cells(&DataType::Utf8, cells)?, other),
    };
    parse(cells).map_err(|error| {
        let Some(row) = (0..cells.len()).find(|&row| parse(&cells.take(&[row as u32])).is_err()) else { return error };
        let (name, value) = (&field.name, shown(cells.get(row).unwrap_or_default()));
        failed!("{value} in column {name:?} is not a value of its type, {}", field.data_type)
    })
}

/// JSON strings without their quotes, and other JSON as it is.
pub fn unquote_json(cells: &Cells) -> Cells {
    let unquoted =
        |cell| serde_json::from_slice::<String>(cell).map_or(Cow::Borrowed(cell), |text| text.into_bytes().into());
    cells.iter().map(|cell| cell.map(unquoted)).collect()
}

pub fn quote_json(cells: &Cells) -> Cells {
    let quoted = |cell| {
        let mut out = Vec::new();
        let _ = write!(out, "{}", serde_json::Value::from(String::from_utf8_lossy(cell)));
        out
    };
    cells.iter().map(|cell| cell.map(quoted)).collect()
}
