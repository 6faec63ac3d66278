//! What is known about a column, and finding one by name.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::Cells;
use crate::Result;
use crate::error::{failed, usage};
use crate::key::{Kind, Type};
use crate::options::TypeOption;

pub const MOST_COLUMNS: usize = 16_384;

pub fn check_column_count(columns: usize, table: impl Display) -> Result<()> {
    if columns > MOST_COLUMNS {
        Err(failed!("{table} has more than {MOST_COLUMNS} columns, which is the limit"))
    } else {
        Ok(())
    }
}

/// What a column's cells hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// The bytes that Arrow keeps for a value.
    Native,
    /// A value written out, which is parsed only if a typed format needs it.
    Text,
    /// A number written out, for which no Arrow type is sure to be exact.
    Number,
    /// Any JSON value.
    Json,
}

/// Those of Arrow's extension types that Parquet has too.
#[derive(Clone, Copy, PartialEq)]
pub enum Extension {
    Uuid,
    Json,
}

impl Extension {
    const KEY: &str = "ARROW:extension:name";

    fn name(self) -> String {
        if self == Self::Uuid { "arrow.uuid" } else { "arrow.json" }.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// The type that it has in typed formats.
    #[serde(with = "arrow_type")]
    pub data_type: DataType,
    pub form: Form,
    pub metadata: BTreeMap<String, String>,
    pub nulls: Vec<String>,
    pub decimal_comma: bool,
    /// From `--type`.
    pub declared: Option<Type>,
}

/// Saved as an Arrow IPC schema, whose format is stable.
mod arrow_type {
    use arrow_schema::{DataType, Field, Schema};
    use base64::prelude::*;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        if *data_type == DataType::Utf8 {
            return serializer.serialize_none();
        }
        let (schema, mut tracker) = (
            Schema::new(vec![Field::new("", data_type.clone(), true)]),
            arrow_ipc::writer::DictionaryTracker::new(false),
        );
        let encoded =
            arrow_ipc::convert::IpcSchemaEncoder::new().with_dictionary_tracker(&mut tracker).schema_to_fb(&schema);
        serializer.serialize_some(&BASE64_STANDARD.encode(encoded.finished_data()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(DataType::Utf8) };
        let bytes = BASE64_STANDARD.decode(text).map_err(Error::custom)?;
        let schema = arrow_ipc::root_as_schema(&bytes).map_err(Error::custom)?;
        let schema = arrow_ipc::convert::try_fb_to_schema(schema).map_err(Error::custom)?;
        schema.fields.first().map(|field| field.data_type().clone()).ok_or_else(|| Error::custom("no type"))
    }
}

impl Field {
    /// A column of values that are written out.
    pub fn written(name: impl Into<String>, data_type: DataType) -> Self {
        let (metadata, nulls) = Default::default();
        Self { name: name.into(), data_type, form: Form::Text, metadata, nulls, decimal_comma: false, declared: None }
    }

    pub fn text(name: impl Into<String>) -> Self {
        Self::written(name, DataType::Utf8)
    }

    pub fn number(name: impl Into<String>) -> Self {
        Self { form: Form::Number, ..Self::text(name) }
    }

    pub fn native(field: &arrow_schema::Field) -> Self {
        let metadata = field.metadata().iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        Self { form: Form::Native, metadata, ..Self::written(field.name(), field.data_type().clone()) }
    }

    pub fn marked(mut self, extension: Extension) -> Self {
        self.metadata.insert(Extension::KEY.into(), extension.name());
        self
    }

    pub fn extension(&self) -> Option<Extension> {
        let extension = match self.data_type {
            DataType::FixedSizeBinary(16) => Extension::Uuid,
            DataType::Utf8 => Extension::Json,
            _ => return None,
        };
        (*self.metadata.get(Extension::KEY)? == extension.name()).then_some(extension)
    }

    pub fn renamed(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// The type of the values, under any dictionary.
    pub fn value_type(&self) -> &DataType {
        match &self.data_type {
            DataType::Dictionary(_, values) => values,
            other => other,
        }
    }

    /// Whether the cells are UTF-8 that can be written as it is.
    pub fn holds_text(&self) -> bool {
        self.form != Form::Native
            || matches!(self.value_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
    }

    pub fn is_binary(&self) -> bool {
        use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
        matches!(self.value_type(), Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
            && self.extension().is_none()
    }

    /// How the values compare when nothing is declared.
    pub fn own_kind(&self) -> Kind {
        match self.value_type() {
            _ if self.form == Form::Number => Kind::Decimal,
            DataType::Boolean => Kind::Bool,
            DataType::Float16 | DataType::Float32 => Kind::Float32,
            DataType::Float64 => Kind::Float,
            DataType::Date32 | DataType::Date64 => Kind::Date,
            DataType::Timestamp(..) => Kind::Timestamp,
            other if other.is_integer() => Kind::Int,
            other if other.is_numeric() => Kind::Decimal,
            _ => Kind::Text,
        }
    }

    pub fn kind(&self) -> Kind {
        self.declared.as_ref().map_or(self.own_kind(), |declared| declared.kind)
    }

    pub fn is_marker(&self, cell: &[u8]) -> bool {
        self.nulls.iter().any(|marker| marker.as_bytes() == cell)
    }

    pub fn without_markers(&self, cells: Cells) -> Cells {
        if self.nulls.is_empty() { cells } else { cells.with_nulls(|cell| self.is_marker(cell)) }
    }
}

/// The field with another type for each of its leaves, which are taken depth first. A dictionary is a leaf.
pub fn with_leaves<E>(field: &FieldRef, leaf: &mut dyn FnMut(&DataType) -> Result<DataType, E>) -> Result<FieldRef, E> {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(with_leaves(item, leaf)?),
        DataType::LargeList(item) => DataType::LargeList(with_leaves(item, leaf)?),
        DataType::ListView(item) => DataType::ListView(with_leaves(item, leaf)?),
        DataType::LargeListView(item) => DataType::LargeListView(with_leaves(item, leaf)?),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(with_leaves(item, leaf)?, *size),
        DataType::Map(entries, is_sorted) => DataType::Map(with_leaves(entries, leaf)?, *is_sorted),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| with_leaves(member, leaf)).collect::<Result<_, E>>()?)
        }
        other => leaf(other)?,
    };
    Ok(Arc::new((**field).clone().with_data_type(data_type)))
}

pub fn schema(fields: &[Field]) -> SchemaRef {
    let field = |field: &Field| {
        // A field id belongs to the table that it came from.
        let metadata = field.metadata.clone().into_iter().filter(|(key, _)| key != "PARQUET:field_id");
        arrow_schema::Field::new(&field.name, field.data_type.clone(), true)
            .with_metadata(metadata.collect::<HashMap<_, _>>())
    };
    Arc::new(Schema::new(fields.iter().map(field).collect::<Vec<_>>()))
}

/// Finds columns by their exact name, or else by one that differs only in case and outer spaces.
pub struct Names {
    table: String,
    names: Vec<String>,
    by_loose_name: HashMap<String, Vec<usize>>,
}

impl Names {
    pub fn loose(name: &str) -> String {
        name.trim().to_lowercase()
    }

    pub fn new(fields: &[Field], table: impl Display) -> Self {
        let mut names = Self { table: table.to_string(), names: Vec::new(), by_loose_name: HashMap::new() };
        fields.iter().for_each(|field| names.push(&field.name));
        names
    }

    pub fn push(&mut self, name: &str) {
        self.by_loose_name.entry(Self::loose(name)).or_default().push(self.names.len());
        self.names.push(name.into());
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_loose_name.contains_key(&Self::loose(name))
    }

    pub fn has_exactly(&self, name: &str) -> bool {
        self.by_loose_name
            .get(&Self::loose(name))
            .is_some_and(|near| near.iter().any(|&column| self.names[column] == name))
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        const MOST_LISTED: usize = 40;
        let Some(near) = self.by_loose_name.get(&Self::loose(name)) else {
            let listed: Vec<_> =
                self.names.iter().take(MOST_LISTED).map(|name| crate::error::shown(name.as_bytes())).collect();
            let more = if self.names.len() > MOST_LISTED { ", …" } else { "" };
            return Err(usage!("{} has no column {name:?}; its columns are {}{more}", self.table, listed.join(", ")));
        };
        let exact: Vec<_> = near.iter().copied().filter(|&column| self.names[column] == name).collect();
        match (&exact[..], &near[..]) {
            (&[column], _) | (_, &[column]) => Ok(column),
            _ => Err(usage!(
                "{name:?} is ambiguous in {}: columns {} and {} are {:?} and {:?}; give the exact name, or rename one",
                self.table,
                near[0] + 1,
                near[1] + 1,
                self.names[near[0]],
                self.names[near[1]]
            )),
        }
    }

    /// Gives the named columns their types. With `strict`, a name that is not here is an error.
    pub fn declare(&self, fields: &mut [Field], types: &[TypeOption], strict: bool) -> Result<()> {
        for option in types.iter().filter(|option| strict || self.has(&option.column)) {
            fields[self.find(&option.column)?].declared = Some(option.declared.clone());
        }
        Ok(())
    }
}
