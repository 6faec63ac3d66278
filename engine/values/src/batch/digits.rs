//! The commonest typed values as Arrow prints them, without its formatter, which takes longer than the lookup does.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, PrimitiveArray};
use arrow_schema::DataType;
use chrono::Datelike;

use super::{Cells, CellsBuilder};

/// `None` if the column is of another type, or has a value that needs more care.
pub fn to_text(array: &ArrayRef) -> Option<Cells> {
    match *array.data_type() {
        DataType::Date32 => each(array.as_primitive::<Date32Type>(), |days, out| {
            let date = chrono::NaiveDate::from_epoch_days(days).filter(|date| (0..10_000).contains(&date.year()))?;
            let [[a, b], [c, d], [e, f], [g, h]] =
                [date.year() as u32 / 100, date.year() as u32 % 100, date.month(), date.day()]
                    .map(|pair| [b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8]);
            out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
            Some(())
        }),
        DataType::Decimal128(_, scale @ 1..) => each(array.as_primitive::<Decimal128Type>(), |value, out| {
            let (mut digits, scale) = (itoa::Buffer::new(), scale as usize);
            let digits = digits.format(u64::try_from(value.unsigned_abs()).ok()?).as_bytes();
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            out.extend((value < 0).then_some(b'-'));
            out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
            Some(())
        }),
        ref other if other.is_integer() && *other != DataType::UInt64 => {
            each(arrow_cast::cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>(), |value, out| {
                out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
                Some(())
            })
        }
        _ => None,
    }
}

fn each<T: arrow_array::ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    write: impl Fn(T::Native, &mut Vec<u8>) -> Option<()>,
) -> Option<Cells> {
    let mut cells =
        CellsBuilder { bytes: Vec::with_capacity(10 * array.len()), spans: Vec::with_capacity(array.len()) };
    for value in array {
        match value {
            Some(value) => cells.write(|out| write(value, out))?,
            None => cells.push(None),
        }
    }
    Some(cells.finish())
}

#[test]
fn values_read_as_arrow_prints_them() {
    let values = arrow_array::Int32Array::from_iter(
        [0, 5, -5, 99, -100, 12_345, -719_528, 2_932_896].map(Some).into_iter().chain([None]),
    );
    let decimals = values.unary::<_, Decimal128Type>(i128::from).with_precision_and_scale(12, 2).unwrap();
    for array in [&values as &dyn Array, &values.reinterpret_cast::<Date32Type>(), &decimals] {
        let printed = arrow_cast::cast(array, &DataType::Utf8).unwrap();
        let expected = printed.as_string::<i32>().iter().map(|text| text.map(str::as_bytes));
        assert!(to_text(&array.slice(0, array.len())).unwrap().iter().eq(expected), "{printed:?}");
    }
}
