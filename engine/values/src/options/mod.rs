mod condition;

use clap::Args;
pub use condition::{Assignment, Condition, Names, Operator, Renaming, Renamings, TypeOption};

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
    /// The zone of timestamps that have none, as Europe/Oslo or +02:00
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<String>,
    /// Keep only the lookup rows for which this SQL expression is true
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub filter: Option<String>,
}
