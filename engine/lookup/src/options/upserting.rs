use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::{DimensionOptions, Names, OnBadRow, Renamings};
use crate::Table;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Action {
    #[default]
    InsertOrUpdate,
    InsertOnly,
    UpdateOnly,
}

/// How a dynamic cache follows the source.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Upserting")]
pub struct UpsertOptions {
    /// The columns that identify a row
    #[arg(long, value_name = "COL", required = true, num_args = 1..)]
    pub key: Vec<Names>,
    /// The source's columns that go to the cache, besides the key [default: all]
    #[arg(long, value_name = "COL[=NEW],...")]
    pub columns: Vec<Renamings>,
    /// Apply only the source rows for which this SQL expression is true
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub when: Option<String>,
    /// Null is a value of the key, and makes no row bad
    #[arg(long)]
    pub nulls_match: bool,
    /// The column that says what each row did [default: new_lookup_row]
    #[arg(long, value_name = "NAME")]
    pub flag_column: Option<String>,
    /// A table that fills the cache when it is new
    #[arg(long, value_name = "TABLE", value_parser = Table::parser(), conflicts_with = "target")]
    pub from: Option<Table>,
    /// Which changes are made
    #[arg(long, default_value = "insert-or-update")]
    pub action: Action,
    /// A column of surrogate keys: the highest so far plus one
    #[arg(long, value_name = "COL")]
    pub sequence: Option<String>,
    /// A column that cannot cause an update, but is written when another does
    #[arg(long, value_name = "COL")]
    pub ignore_changes: Vec<Names>,
    /// A column in which a null neither counts as a change nor overwrites
    #[arg(long, value_name = "COL")]
    pub keep_on_null: Vec<Names>,
    /// A further SQL condition on updates, in which old.COL is the cached value
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub update_when: Option<String>,
    /// Add old_COL for each column outside the key: the cached value before this row
    #[arg(long)]
    pub old_values: bool,
    /// A database whose table fills the cache and gets its changes
    #[arg(long, value_name = "DB", value_parser = Table::parser(), requires = "target_table")]
    pub target: Option<Table>,
    /// That table
    #[arg(long, value_name = "TABLE", requires = "target")]
    pub target_table: Option<String>,
    /// What to do with a source row that has a null key, too few or many cells, or a value that cannot be read or stored
    #[arg(long, value_name = "POLICY", default_value = "fail")]
    pub on_bad_row: OnBadRow,
    /// Write the bad rows here, with their line and reason
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    #[command(flatten)]
    pub dimension: DimensionOptions,
}
