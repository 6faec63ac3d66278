//! The parts of nested values that Arrow's JSON encoder would lose or refuse.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, MapArray, make_array};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, FieldRef};
use parquet_variant_compute::{VariantArray, unshred_variant, variant_to_json};

use super::{Cells, arrow, text};

pub fn encoder_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless))
}

#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let texts = |array: &ArrayRef| text::of_array(array).map_err(|error| ArrowError::JsonError(error.to_string()));
        let encoder: Box<dyn Encoder> = match array.data_type() {
            floats if floats.is_floating() => Box::new(Floats(texts(&make_array(array.to_data()))?)),
            DataType::Map(..) if !array.as_map().key_type().is_string() => {
                let map = array.as_map();
                let values = make_encoder(&map.entries().fields()[1], map.values(), options)?;
                Box::new(Map { map, keys: texts(map.keys())?, values })
            }
            _ => match variant_documents(array) {
                Some(documents) => Box::new(Documents(documents)),
                None => return Ok(None),
            },
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// JSON has no NaN and no infinities, so those are strings.
struct Floats(Cells);

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0.get(row).unwrap_or_default() {
            finite @ [.., b'0'..=b'9'] => out.extend_from_slice(finite),
            other => put_json_string(out, other),
        }
    }
}

/// One whose keys are written out to become an object's.
struct Map<'a> {
    map: &'a MapArray,
    keys: Cells,
    values: NullableEncoder<'a>,
}

impl Encoder for Map<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let [first, end] = [row, row + 1].map(|row| self.map.value_offsets()[row] as usize);
        out.push(b'{');
        for entry in first..end {
            if entry > first {
                out.push(b',');
            }
            put_json_string(out, self.keys.get(entry).unwrap_or_default());
            out.push(b':');
            if self.values.is_null(entry) { out.extend_from_slice(b"null") } else { self.values.encode(entry, out) }
        }
        out.push(b'}');
    }
}

struct Documents(Cells);

impl Encoder for Documents {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.get(row).unwrap_or(b"null"));
    }
}

/// The values of a Parquet VARIANT, which Arrow holds as a struct of its encoded parts. `None` for any other array.
fn variant_documents(array: &dyn Array) -> Option<Cells> {
    let mut names = array.as_struct_opt()?.fields().iter().map(|member| member.name().as_str());
    if names.next() != Some("metadata") || !names.all(|name| ["value", "typed_value"].contains(&name)) {
        return None;
    }
    let whole = unshred_variant(&VariantArray::try_new(array).ok()?).ok()?;
    let documents: ArrayRef = Arc::new(variant_to_json(&whole.into()).ok()?);
    arrow::to_cells(&documents).ok()
}

pub fn put_json_string(out: &mut Vec<u8>, text: &[u8]) {
    // Without an early exit, the compiler looks at many bytes at once.
    let needs_escapes =
        text.iter().fold(false, |found, &byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
    if needs_escapes {
        serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a vector takes any string");
    } else {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    }
}
