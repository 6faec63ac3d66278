use clap::Args;

use super::{Names, Renamings};

/// Which of the source's rows a job takes, and which columns it gives.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct RowOptions {
    /// Keep only the source rows for which this SQL expression is true
    #[arg(long = "where", id = "where", value_name = "EXPR", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// The output's columns, in this order [default: all]
    #[arg(long, value_name = "COL[=NEW],...", conflicts_with = "drop")]
    pub select: Vec<Renamings>,
    /// Columns to leave out of the output
    #[arg(long, value_name = "COL,...")]
    pub drop: Vec<Names>,
}
