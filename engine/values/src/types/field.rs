//! What is known about a column. Saved caches record this as JSON, so a new member needs a default.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_schema::{DataType, Field as ArrowField, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::{Declared, Kind};
use crate::origin::Role;

/// What a column's cells hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// The bytes that Arrow keeps for a value.
    Native,
    /// A value written out, which is parsed only if something needs it.
    Text,
    /// A number written out, which is no more a float than a decimal: it is read as whichever it meets.
    Number,
    /// Any JSON value.
    Json,
    /// Text, among which are numbers and bytes that keep their sort, as in an SQLite column. See `batch::mixed`.
    Mixed,
}

/// Those of Arrow's extension types that change how a value is read or written.
#[derive(Clone, Copy, PartialEq)]
pub enum Extension {
    Uuid,
    Json,
}

impl Extension {
    pub const KEY: &str = "ARROW:extension:name";

    pub fn name(self) -> &'static str {
        match self {
            Self::Uuid => "arrow.uuid",
            Self::Json => "arrow.json",
        }
    }
}

/// How the numbers in a text column are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberMarks {
    pub decimal_comma: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thousands: Option<char>,
}

/// The values of a dictionary whose order means something, from the least.
pub type Categories = Arc<[String]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// The type that it has in typed formats, unless another is declared.
    #[serde(with = "arrow_type")]
    pub data_type: DataType,
    pub form: Form,
    pub metadata: BTreeMap<String, String>,
    /// Texts that mean null.
    pub nulls: Vec<String>,
    #[serde(flatten)]
    pub marks: NumberMarks,
    /// From `--type`.
    pub declared: Option<Declared>,
    /// Whether spaces at the end of a text count for nothing, as in SQL's CHAR.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_padded: bool,
    /// Whether the table itself declares the type, and spells its values plainly whatever the reading options say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_plain_spelling: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub categories: Option<Categories>,
    /// The input that it was read from, whose options a hint names.
    #[serde(skip)]
    pub role: Option<Role>,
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
        let schema = Schema::new(vec![Field::new("", data_type.clone(), true)]);
        let mut tracker = arrow_ipc::writer::DictionaryTracker::new(false);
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
        Self {
            name: name.into(),
            data_type,
            form: Form::Text,
            metadata: BTreeMap::new(),
            nulls: Vec::new(),
            marks: NumberMarks::default(),
            declared: None,
            is_padded: false,
            has_plain_spelling: false,
            categories: None,
            role: None,
        }
    }

    pub fn text(name: impl Into<String>) -> Self {
        Self::written(name, DataType::Utf8)
    }

    /// Numbers for which no Arrow type is sure to be exact.
    pub fn number(name: impl Into<String>) -> Self {
        Self { form: Form::Number, ..Self::text(name) }
    }

    /// UUIDs that are written out.
    pub fn uuid(name: impl Into<String>) -> Self {
        Self::written(name, DataType::FixedSizeBinary(16)).marked(Extension::Uuid)
    }

    /// Text that is read as a kind.
    pub fn declared_as(name: impl Into<String>, declared: Declared) -> Self {
        Self { declared: Some(declared), ..Self::text(name) }
    }

    pub fn native(field: &ArrowField) -> Self {
        let metadata = field.metadata().iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        Self { form: Form::Native, metadata, ..Self::written(field.name(), field.data_type().clone()) }
    }

    pub fn marked(mut self, extension: Extension) -> Self {
        self.metadata.insert(Extension::KEY.into(), extension.name().into());
        self
    }

    pub fn extension(&self) -> Option<Extension> {
        let extension = match self.data_type {
            DataType::FixedSizeBinary(16) => Extension::Uuid,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Extension::Json,
            _ => return None,
        };
        (self.metadata.get(Extension::KEY)? == extension.name()).then_some(extension)
    }

    pub fn renamed(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// The type of the values, under any dictionary or runs.
    pub fn value_type(&self) -> &DataType {
        match &self.data_type {
            DataType::Dictionary(_, values) => values,
            DataType::RunEndEncoded(_, values) => values.data_type(),
            other => other,
        }
    }

    /// Whether the cells are values written out, and not the bytes of a number or of a nested value.
    pub fn holds_text(&self) -> bool {
        self.form != Form::Native || self.value_type().is_string()
    }

    /// What the values are when nothing is declared. One that the engine has no kind for is taken as its text.
    pub fn own_kind(&self) -> Kind {
        match self.value_type() {
            _ if self.form == Form::Number => Kind::Decimal,
            _ if self.extension() == Some(Extension::Uuid) => Kind::Uuid,
            DataType::Boolean => Kind::Bool,
            DataType::Float16 | DataType::Float32 => Kind::Float32,
            DataType::Float64 => Kind::Float,
            DataType::Date32 | DataType::Date64 => Kind::Date,
            DataType::Timestamp(..) => Kind::Timestamp,
            DataType::Time32(_) | DataType::Time64(_) => Kind::Time,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                Kind::Binary
            }
            other if other.is_integer() => Kind::Int,
            other if other.is_numeric() => Kind::Decimal,
            _ => Kind::Text,
        }
    }

    pub fn kind(&self) -> Kind {
        match (self.declared.as_ref().map(|declared| declared.kind), self.own_kind()) {
            (Some(Kind::Float), Kind::Float32) => Kind::Float32,
            (Some(declared), _) => declared,
            (None, own) => own,
        }
    }

    /// The declared format, which a column that holds dates or times itself has no use for.
    pub fn format(&self) -> Option<&str> {
        let own = self.own_kind();
        self.declared
            .as_ref()?
            .format
            .as_deref()
            .filter(|_| !own.is_dated() && own != Kind::Time && !self.has_plain_spelling)
    }

    /// Whether the declared type says more than the column's own does, so that values may fail to be of it.
    pub fn needs_checking(&self) -> bool {
        self.declared.as_ref().is_some_and(|declared| {
            let is_own = self.kind() == self.own_kind() && self.form != Form::Number;
            declared.kind != Kind::Text && (!is_own || declared.digits.is_some() || declared.fraction_digits.is_some())
        })
    }

    pub fn is_marker(&self, cell: &[u8]) -> bool {
        self.nulls.iter().any(|marker| marker.as_bytes() == cell)
    }

    /// A reading option as a hint names it: for the input that this column came from.
    pub fn option(&self, name: &str) -> String {
        self.role.map_or_else(|| format!("--{name}"), |role| role.option(name))
    }

    pub fn to_arrow(&self) -> ArrowField {
        // A field id belongs to the table that it came from.
        let metadata = self.metadata.clone().into_iter().filter(|(key, _)| key != "PARQUET:field_id");
        ArrowField::new(&self.name, self.data_type.clone(), true)
            .with_metadata(metadata.collect::<HashMap<_, _>>())
            .with_dict_is_ordered(self.categories.is_some())
    }
}

/// The field with another in place of each of its leaves, which are taken depth first. A dictionary is a leaf.
pub fn with_leaves<E>(
    field: &FieldRef,
    leaf: &mut dyn FnMut(ArrowField) -> Result<ArrowField, E>,
) -> Result<FieldRef, E> {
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
        _ => return leaf((**field).clone()).map(Arc::new),
    };
    Ok(Arc::new((**field).clone().with_data_type(data_type)))
}

pub fn schema(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>()))
}
