//! The columns that `key=value` folders give to the files in them.

use std::borrow::Cow;
use std::path::{Component, Path};

use percent_encoding::percent_decode_str;

/// What Hive, DuckDB, Polars and pyarrow write for a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Partition {
    pub name: String,
    pub value: Option<String>,
}

fn partition(folder: Component) -> Option<Partition> {
    let (name, value) = folder.as_os_str().to_str()?.split_once('=').filter(|(name, _)| !name.is_empty())?;
    let decoded = |text| percent_decode_str(text).decode_utf8().map_or(String::from(text), Cow::into_owned);
    Some(Partition { name: decoded(name), value: (value != NULL).then(|| decoded(value)) })
}

/// Those below `root`, and those that `root` itself ends with, outermost first.
pub fn partitions(root: &Path, file: &Path) -> Vec<Partition> {
    let mut all: Vec<_> = root.components().rev().map_while(partition).collect();
    all.reverse();
    let below = file.strip_prefix(root).ok().and_then(Path::parent);
    all.extend(below.into_iter().flat_map(Path::components).filter_map(partition));
    all
}
