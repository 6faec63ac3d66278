//! What Parquet and Arrow files say about their columns, beyond names and types.
//!
//! pandas and GeoParquet describe all of a file's columns in one JSON document each. A lookup mixes and renames the
//! columns of several tables, so each column is handed its own entry when it is read, and the documents are put
//! together again for the output. Parquet's logical types that Arrow has no type for travel the same way.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::basic::{EdgeInterpolationAlgorithm, LogicalType};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type, TypePtr};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::origin::Role;
use crate::types::{Extension, Field, Form, with_leaves};

/// The keys of a field's metadata that hold its entries. They never reach an output.
const OWN_PREFIX: &str = "lookaside:";
const PANDAS: &str = "lookaside:pandas";
const GEO: &str = "lookaside:geo";
const LOGICAL_TYPES: &str = "lookaside:parquet";

fn document(schema: &Schema, key: &str) -> Option<Value> {
    serde_json::from_str(schema.metadata().get(key)?).ok()
}

fn entry<T: serde::de::DeserializeOwned>(field: &Field, key: &str) -> Option<T> {
    serde_json::from_str(field.metadata.get(key)?).ok()
}

/// The columns of text whose categories have an order.
pub fn ordered_columns(schema: &Schema) -> Vec<usize> {
    let is_ordered = |field: &arrow_schema::Field| {
        field.dict_is_ordered() == Some(true) && Field::native(field).value_type().is_string()
    };
    (0..schema.fields().len()).filter(|&column| is_ordered(schema.field(column))).collect()
}

/// A named pandas index of evenly spaced integers, which a file does not store as a column.
#[derive(Deserialize)]
pub struct RangeIndex {
    name: String,
    pub start: i64,
    stop: i64,
    pub step: i64,
}

impl RangeIndex {
    /// As pandas does, this passes over a range that another program has made stale by dropping rows.
    pub fn of(schema: &Schema, rows: u64) -> Option<Self> {
        let range: Self = serde_json::from_value(document(schema, "pandas")?["index_columns"][0].clone()).ok()?;
        let (distance, step) = (i128::from(range.stop) - i128::from(range.start), i128::from(range.step));
        let count = (distance + step - step.signum()).checked_div(step)?.max(0);
        (count == rows.into() && schema.column_with_name(&range.name).is_none()).then_some(range)
    }

    pub fn field(&self) -> Field {
        let column = json!({"name": self.name, "pandas_type": "int64", "numpy_type": "int64", "metadata": null});
        let mut field = Field { form: Form::Native, ..Field::written(&self.name, DataType::Int64) };
        field.metadata.insert(PANDAS.into(), json!(PandasEntry { column, index_level: Some(0) }).to_string());
        field
    }
}

#[derive(Serialize, Deserialize)]
struct PandasEntry {
    column: Value,
    index_level: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct GeoEntry {
    column: Value,
    version: Value,
    is_primary: bool,
}

/// Gives each field its entries in the schema's documents.
pub fn hand_down(schema: &Schema, fields: &mut [Field]) {
    let [pandas, geo] = ["pandas", "geo"].map(|key| document(schema, key).unwrap_or_default());
    let items = |key: &str| pandas[key].as_array().into_iter().flatten();
    let described: HashMap<_, _> =
        items("columns").filter_map(|column| Some((column["field_name"].as_str()?, column))).collect();
    for field in fields {
        let name = field.name.as_str();
        if let Some(&column) = described.get(name) {
            let index_level = items("index_columns").position(|level| level == name);
            field
                .metadata
                .insert(PANDAS.into(), json!(PandasEntry { column: column.clone(), index_level }).to_string());
        }
        if let Some(column) = geo["columns"].get(name).cloned() {
            let own = GeoEntry { column, version: geo["version"].clone(), is_primary: geo["primary_column"] == name };
            field.metadata.insert(GEO.into(), json!(own).to_string());
        }
    }
}

/// The schema of an output with these fields.
pub fn schema(fields: &[Field]) -> SchemaRef {
    let plain = |field: &Field| {
        let mut field = field.clone();
        field.metadata.retain(|key, _| !key.starts_with(OWN_PREFIX));
        field.to_arrow()
    };
    let documents = [("pandas", pandas_document(fields)), ("geo", geo_document(fields))];
    let metadata: HashMap<String, String> =
        documents.into_iter().filter_map(|(key, document)| Some((key.into(), document?.to_string()))).collect();
    Arc::new(Schema::new_with_metadata(fields.iter().map(plain).collect::<Vec<_>>(), metadata))
}

/// The rows are the source's, so only the source's index is still one.
fn pandas_document(fields: &[Field]) -> Option<Value> {
    let (mut columns, mut levels) = (Vec::new(), Vec::new());
    for field in fields {
        let Some(PandasEntry { column: Value::Object(mut column), index_level }) = entry(field, PANDAS) else {
            continue;
        };
        let level = index_level.filter(|_| field.role == Some(Role::Source));
        // An index may have no name of its own.
        if level.is_none() {
            column.insert("name".into(), json!(field.name));
        }
        column.insert("field_name".into(), json!(field.name));
        columns.push(column);
        levels.extend(level.map(|level| (level, &field.name)));
    }
    levels.sort();
    let index: Vec<_> = levels.into_iter().map(|(_, name)| name).collect();
    (!columns.is_empty()).then(|| json!({"index_columns": index, "column_indexes": [], "columns": columns}))
}

fn geo_document(fields: &[Field]) -> Option<Value> {
    let mut entries: Vec<(&Field, GeoEntry)> =
        fields.iter().filter_map(|field| Some((field, entry(field, GEO)?))).collect();
    entries.sort_by_key(|(_, own)| !own.is_primary);
    let (primary, version) = entries.first().map(|(field, own)| (&field.name, own.version.clone()))?;
    let mut columns = serde_json::Map::new();
    for (field, GeoEntry { mut column, .. }) in entries {
        // A covering names a column of boxes, which may have been left out.
        let boxes = &column["covering"]["bbox"]["xmin"][0];
        if !fields.iter().any(|other| *boxes == other.name && other.role == field.role) {
            column.as_object_mut()?.remove("covering");
        }
        columns.insert(field.name.clone(), column);
    }
    Some(json!({"version": version, "primary_column": primary, "columns": columns}))
}

/// What the Parquet library would not write again from a leaf's Arrow type.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Logical {
    Uuid,
    Json,
    Bson,
    UtcTime,
    /// The first leaf of a VARIANT group.
    Variant {
        version: Option<i8>,
    },
    Geometry {
        crs: Option<String>,
    },
    Geography {
        crs: Option<String>,
        algorithm: Option<String>,
    },
}

const ALGORITHMS: [EdgeInterpolationAlgorithm; 5] = {
    use EdgeInterpolationAlgorithm::{ANDOYER, KARNEY, SPHERICAL, THOMAS, VINCENTY};
    [SPHERICAL, VINCENTY, THOMAS, ANDOYER, KARNEY]
};

/// Adds one for each leaf, depth first.
fn logical_types(node: &Type, leaves: &mut Vec<Option<Logical>>) {
    let (own, first) = (node.get_basic_info().logical_type_ref(), leaves.len());
    if node.is_group() {
        for child in node.get_fields() {
            logical_types(child, leaves);
        }
        if let (Some(LogicalType::Variant(variant)), Some(leaf)) = (own, leaves.get_mut(first)) {
            *leaf = Some(Logical::Variant { version: variant.specification_version });
        }
        return;
    }
    leaves.push(match own {
        Some(LogicalType::Uuid) => Some(Logical::Uuid),
        Some(LogicalType::Json) => Some(Logical::Json),
        Some(LogicalType::Bson) => Some(Logical::Bson),
        Some(LogicalType::Time(time)) if time.is_adjusted_to_u_t_c => Some(Logical::UtcTime),
        Some(LogicalType::Geometry(geometry)) => Some(Logical::Geometry { crs: geometry.crs.clone() }),
        Some(LogicalType::Geography(geography)) => Some(Logical::Geography {
            crs: geography.crs.clone(),
            algorithm: geography.algorithm.map(|algorithm| algorithm.to_string()),
        }),
        _ => None,
    });
}

/// `root` is the field's column in a Parquet file.
pub fn note_logical_types(field: &mut Field, root: &Type) {
    let mut leaves = Vec::new();
    logical_types(root, &mut leaves);
    if leaves.iter().any(Option::is_some) {
        field.metadata.insert(LOGICAL_TYPES.into(), json!(leaves).to_string());
    }
}

/// What Arrow's extension types say of each leaf.
fn extensions(field: &Field) -> Vec<Option<Logical>> {
    let mut leaves = Vec::new();
    let Ok(_) = with_leaves::<Infallible>(&field.to_arrow().into(), &mut |leaf| {
        leaves.push(Field::native(&leaf).extension().map(|extension| match extension {
            Extension::Uuid => Logical::Uuid,
            Extension::Json => Logical::Json,
        }));
        Ok(leaf)
    });
    leaves
}

/// The library's own Parquet column for a field, with the logical types that it leaves out.
pub fn with_logical_types(root: &TypePtr, field: &Field) -> Result<TypePtr, ParquetError> {
    let leaves = entry(field, LOGICAL_TYPES).unwrap_or_else(|| extensions(field));
    if leaves.iter().all(Option::is_none) { Ok(root.clone()) } else { annotated(root, &mut leaves.as_slice()) }
}

/// Takes the node's own leaves off the front of `leaves`.
fn annotated(node: &TypePtr, leaves: &mut &[Option<Logical>]) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let (own, id) = (info.logical_type_ref().cloned(), info.has_id().then(|| info.id()));
    let &Type::PrimitiveType { physical_type, type_length, .. } = &**node else {
        let holds_first_leaf = node.get_fields().first().is_some_and(|child| child.is_primitive());
        let logical = match leaves.first() {
            Some(Some(Logical::Variant { version })) if holds_first_leaf => Some(LogicalType::variant(*version)),
            _ => own,
        };
        let children = node.get_fields().iter().map(|child| annotated(child, leaves)).collect::<Result<_, _>>()?;
        let group = Type::group_type_builder(node.name()).with_repetition(info.repetition()).with_id(id);
        return group.with_logical_type(logical).with_fields(children).build().map(Arc::new);
    };
    let logical = match (leaves.split_off_first().cloned().flatten(), own) {
        (Some(Logical::Uuid), _) => LogicalType::Uuid,
        (Some(Logical::Json), _) => LogicalType::Json,
        (Some(Logical::Bson), _) => LogicalType::Bson,
        (Some(Logical::UtcTime), Some(LogicalType::Time(time))) => LogicalType::time(true, time.unit),
        (Some(Logical::Geometry { crs }), _) => LogicalType::geometry(crs),
        (Some(Logical::Geography { crs, algorithm }), _) => {
            LogicalType::geography(crs, ALGORITHMS.into_iter().find(|known| Some(known.to_string()) == algorithm))
        }
        _ => return Ok(node.clone()),
    };
    let leaf = Type::primitive_type_builder(node.name(), physical_type).with_repetition(info.repetition()).with_id(id);
    leaf.with_logical_type(Some(logical)).with_length(type_length).build().map(Arc::new)
}
