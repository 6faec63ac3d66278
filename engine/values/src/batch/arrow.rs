//! Between Arrow arrays and cells. A nested value's cell is a row of its children's cells.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, StringArray, make_array, new_null_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::{Cells, CellsBuilder, NULL, row};
use crate::error::{Error, Result, failed};

/// Fails where the library's usual cast would give null.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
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

fn unsupported(data_type: &DataType) -> Error {
    failed!(Data, "columns of type {data_type} cannot be cached; leave the column out with --return")
}

pub fn to_cells(array: &ArrayRef) -> Result<Cells> {
    if let Some(plain) = plain_type(array.data_type()) {
        return to_cells(&cast(array, &plain)?);
    }
    let data = array.to_data();
    let rows = 0..array.len();
    let nulls = array.logical_nulls();
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    if let Some(width) = fixed_width(array.data_type()) {
        let span = |row: usize| if is_valid(row) { [(row * width) as u32, ((row + 1) * width) as u32] } else { NULL };
        let bytes = data.buffers()[0].slice_with_length(data.offset() * width, array.len() * width);
        return Ok(Cells::new(bytes, rows.map(span).collect()));
    }
    let nested = |fill: &dyn Fn(usize, &mut Vec<u8>)| {
        let mut builder = CellsBuilder::default();
        for row in 0..array.len() {
            if is_valid(row) { builder.write(|out| fill(row, out)) } else { builder.push(None) }
        }
        builder.finish()
    };
    Ok(match array.data_type() {
        DataType::Null => Cells::nulls(array.len()),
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
            for row in 0..cells.len() {
                cells.append_to(row, &mut values);
            }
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
