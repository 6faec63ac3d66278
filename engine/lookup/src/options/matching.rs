//! What matches, what becomes of a row, and how the lookup table is kept.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{Args, ValueEnum};

use super::{Assignment, Condition, Names, Renamings};
use crate::expr::Scope;
use crate::key::{Matching, timezone};
use crate::types::{Field, FieldNames};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnMultiple {
    /// Fail if the matches differ in what they return
    #[default]
    Error,
    /// The least by range columns, --order-by and file order
    First,
    /// The greatest in that order
    Last,
    /// One output row for each
    All,
    /// Whichever is cheapest
    Any,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnMiss {
    #[default]
    Keep,
    Drop,
    Fail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnMatch {
    #[default]
    Keep,
    /// Only the rows that miss go on, and no column is added
    Drop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnBadRow {
    #[default]
    Fail,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NullBounds {
    /// No bound on that side
    Open,
    /// The row matches nothing
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Uncached while the source may be small, then cached
    #[default]
    Auto,
    /// Read the table once
    Cached,
    /// Ask the database for each batch of keys
    Uncached,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum DbSort {
    #[default]
    #[value(alias = "auto")]
    None,
    Keys,
    All,
}

pub(super) fn share(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| "expected a number from 0 to 1".into())
}

/// How values are compared.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Matching")]
pub struct KeyOptions {
    /// Ignore white space around text
    #[arg(long)]
    pub trim: bool,
    /// Fold Unicode case in text
    #[arg(long)]
    pub ignore_case: bool,
    /// Match text that is canonically equivalent in Unicode, as NFC and NFD are
    #[arg(long)]
    pub normalize: bool,
    /// The zone of timestamps that have none, as Europe/Oslo or +02:00
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<String>,
    /// Keep only the lookup rows for which this SQL expression is true
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// What `CURRENT_TIMESTAMP` is. A job gives all its steps one.
    #[arg(skip)]
    pub now: Option<SystemTime>,
}

impl KeyOptions {
    pub(crate) fn matching(&self) -> crate::Result<Matching> {
        let timezone = self.timezone.as_deref().map(timezone).transpose()?;
        Ok(Matching { trim: self.trim, ignore_case: self.ignore_case, normalize: self.normalize, timezone })
    }

    /// For an expression that calls no lookup.
    pub(crate) fn scope<'a>(&self, fields: &'a [Field], names: &'a FieldNames) -> crate::Result<Scope<'a>> {
        let now = self.now.unwrap_or_else(SystemTime::now);
        Ok(Scope { fields, names, timezone: self.matching()?.timezone, now, lookups: None })
    }
}

/// Whether and how a cache is kept.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Saved caches")]
pub struct CacheOptions {
    /// Keep the cache under this name, and reuse it while its table is unchanged
    #[arg(long, value_name = "NAME")]
    pub cache: Option<String>,
    /// The same, under a name made from the lookup's definition
    #[arg(long)]
    pub persistent: bool,
    /// Rebuild the cache even if it is up to date
    #[arg(long)]
    pub recache: bool,
    /// Allow a cache that holds upserted rows to be replaced
    #[arg(long)]
    pub discard_upserts: bool,
    /// A query whose answer changes when the database table does
    #[arg(long, value_name = "QUERY")]
    pub version_sql: Option<String>,
    /// Rebuild the cache once it is this old, as 6h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub max_age: Option<Duration>,
    /// The ORDER BY of the query that fills the cache
    #[arg(long, value_name = "COLUMNS", default_value = "none", help_heading = "Databases")]
    pub db_sort: DbSort,
}

/// One lookup's conditions and results.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Matching")]
pub struct LookupOptions {
    /// COL, or 'SOURCE OP LOOKUP_COL' with a column or an expression and one of = != < <= > >= near within
    #[arg(long, value_name = "CONDITION", required = true, num_args = 1..)]
    pub on: Vec<Condition>,
    /// With near or one inequality: a match further away is a miss. A number, or a time such as 2s
    #[arg(long, value_name = "DISTANCE")]
    pub tolerance: Option<String>,
    /// Null equals null under =
    #[arg(long)]
    pub nulls_match: bool,
    /// What a null in a range column means [default: an error]
    #[arg(long, value_name = "MEANING")]
    pub null_bounds: Option<NullBounds>,
    /// Look up only the source rows for which this SQL expression is true
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub when: Option<String>,

    /// The columns to add [default: all outside the equality conditions]
    #[arg(long = "return", id = "return", value_name = "COL[=NEW],...", help_heading = "Results")]
    pub returned: Vec<Renamings>,
    /// What to do when a source row has several matches
    #[arg(long, value_name = "POLICY", default_value = "error", help_heading = "Results")]
    pub on_multiple: OnMultiple,
    /// Lookup columns that order the matches, after the range columns
    #[arg(long, value_name = "COL,...", help_heading = "Results")]
    pub order_by: Vec<Names>,
    /// What to do with a source row that has no match
    #[arg(long, value_name = "POLICY", default_value = "keep", help_heading = "Results")]
    pub on_miss: OnMiss,
    /// What to do with a source row that has one
    #[arg(long, value_name = "POLICY", default_value = "keep", help_heading = "Results")]
    pub on_match: OnMatch,
    /// What a kept miss gets instead of null
    #[arg(long = "default", id = "default", value_name = "COL=VALUE", help_heading = "Results")]
    pub defaults: Vec<Assignment>,
    /// What to do with a source row that has too few or many cells, or a value that cannot be read or stored
    #[arg(long, value_name = "POLICY", default_value = "fail", help_heading = "Results")]
    pub on_bad_row: OnBadRow,
    /// Write the source rows that missed or were bad here, with their line and reason
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub rejects: Option<PathBuf>,
    /// Add a last column that says whether the row matched
    #[arg(long, value_name = "NAME", help_heading = "Results")]
    pub match_column: Option<String>,
    /// Fail if more than this share of the rows looked up miss, as 0.01
    #[arg(long, value_name = "SHARE", value_parser = share, help_heading = "Results")]
    pub max_miss_rate: Option<f64>,

    /// Whether a database table is read once or asked for each key
    #[arg(long, default_value = "auto", help_heading = "Databases")]
    pub mode: Mode,
    /// The most keys in one uncached query [default: 1000]
    #[arg(long, value_name = "N", help_heading = "Databases")]
    pub batch_size: Option<std::num::NonZeroUsize>,
}
