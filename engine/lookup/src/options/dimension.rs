//! What makes a dynamic cache a dimension: history, deletes and inferred members.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::Names;
use super::matching::share;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnAbsent {
    #[default]
    Keep,
    /// The source is a full snapshot
    Delete,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Dimensions")]
pub struct DimensionOptions {
    /// A change in these columns closes the current version and opens a new one
    #[arg(long, value_name = "COL,...", requires = "effective")]
    pub history: Vec<Names>,
    /// When a change took effect, in a dimension that has versions: a column or a constant
    #[arg(long, value_name = "EXPR")]
    pub effective: Option<String>,
    /// The column for a version's start [default: valid_from]
    #[arg(long, value_name = "COL", requires = "effective")]
    pub valid_from: Option<String>,
    /// The column for its end [default: valid_to]
    #[arg(long, value_name = "COL", requires = "effective")]
    pub valid_to: Option<String>,
    /// The end of a current version [default: null]
    #[arg(long, value_name = "VALUE", requires = "effective")]
    pub open_end: Option<String>,
    /// A column that is true for the current version
    #[arg(long, value_name = "COL", requires = "effective")]
    pub current_flag: Option<String>,
    /// A row for which this SQL expression is true deletes its key
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub delete_when: Option<String>,
    /// What becomes of the keys that the source lacks
    #[arg(long, value_name = "POLICY", default_value = "keep")]
    pub on_absent: OnAbsent,
    /// Fail if more than this share of the live keys is absent [default: 0.2]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub max_absent_rate: Option<f64>,
    /// A column that a delete sets, instead of removing the row
    #[arg(long, value_name = "COL")]
    pub deleted_flag: Option<String>,
    /// A column that an insert-only upsert sets, and that the first real row for the key clears
    #[arg(long, value_name = "COL")]
    pub inferred_flag: Option<String>,
}

/// The columns that an upsert fills by itself. A saved cache records them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Upkeep {
    pub valid_from: Option<String>,
    pub valid_to: Option<String>,
    pub open_end: Option<String>,
    pub current_flag: Option<String>,
    pub deleted_flag: Option<String>,
    pub inferred_flag: Option<String>,
}

impl DimensionOptions {
    pub(crate) fn upkeep(&self) -> Upkeep {
        let or = |given: &Option<String>, usual: &str| {
            self.effective.as_ref().map(|_| given.clone().unwrap_or(usual.into()))
        };
        Upkeep {
            valid_from: or(&self.valid_from, "valid_from"),
            valid_to: or(&self.valid_to, "valid_to"),
            open_end: self.open_end.clone(),
            current_flag: self.current_flag.clone(),
            deleted_flag: self.deleted_flag.clone(),
            inferred_flag: self.inferred_flag.clone(),
        }
    }
}

impl Upkeep {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// The options that give it.
    pub fn described(&self) -> String {
        let options = [
            ("--effective and --valid-from", &self.valid_from),
            ("--valid-to", &self.valid_to),
            ("--open-end", &self.open_end),
            ("--current-flag", &self.current_flag),
            ("--deleted-flag", &self.deleted_flag),
            ("--inferred-flag", &self.inferred_flag),
        ];
        let given: Vec<_> =
            options.iter().filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?))).collect();
        if given.is_empty() { "no versions and no flags".into() } else { given.join(", ") }
    }
}
