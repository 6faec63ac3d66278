//! Whether a database is asked for each batch's keys, or read once.

use super::{Chosen, cost};
use crate::options::Mode;

/// What is known of a lookup on a database table, so far.
pub struct Asking {
    pub mode: Mode,
    /// Whether the database can find the matches of every condition, and no type must be checked in every row.
    pub can_ask_all: bool,
    /// Whether a query would read the whole table. `false` until that has been found out.
    pub scans: bool,
    pub is_cached: bool,
    pub table_rows: Option<u64>,
    pub source_rows: Option<u64>,
    pub spent_ns: u64,
}

/// Goes on asking until that has cost as much as the build would, which is at worst twice the best choice.
pub fn asks_database(asking: &Asking) -> Chosen<bool> {
    let no = |reason: &str| Chosen::new(false, reason);
    let build_ns = asking.table_rows.unwrap_or(0).saturating_mul(cost::BUILD_NS_PER_ROW).max(cost::LEAST_BUILD_NS);
    let keys_in_rows = asking.source_rows.unwrap_or(0).saturating_mul(cost::ROWS_PER_KEY_ASKED);
    match asking.mode {
        Mode::Uncached => Chosen::new(true, "--mode uncached was given"),
        Mode::Cached => no("--mode cached was given"),
        _ if !asking.can_ask_all => no("a condition is no plain equality, or a --type is checked in every row"),
        _ if asking.scans => no("no index serves the key"),
        _ if asking.table_rows.is_none_or(|rows| keys_in_rows >= rows) => {
            no("asking for the source's keys would cost more than reading the table")
        }
        _ if asking.spent_ns > build_ns => no("asking had cost as much as reading the table"),
        _ if asking.is_cached => no("another lookup has read the table"),
        _ => Chosen::new(true, "asking for keys has cost less than reading the table would"),
    }
}

/// What is known of an upsert's target before it is read.
pub struct TargetUse {
    /// Whether the upsert keeps a saved cache.
    pub is_saved: bool,
    pub deletes_absent: bool,
    pub table_rows: Option<u64>,
    pub source_rows: Option<u64>,
}

/// Whether to ask a target for the source's keys, if it has an index for them. There is no going back on this.
pub fn asks_target(target: &TargetUse) -> Chosen<bool> {
    let no = |reason: &str| Chosen::new(false, reason);
    let keys_in_rows = target.source_rows.unwrap_or(0).saturating_mul(cost::TARGET_ROWS_PER_KEY_ASKED);
    match target.table_rows {
        _ if target.is_saved => no("its saved cache must have every row"),
        _ if target.deletes_absent => no("--on-absent delete must see every key"),
        Some(rows) if rows <= cost::SMALL_TARGET_ROWS => no("it is small"),
        Some(rows) if keys_in_rows < rows => Chosen::new(true, "that costs less than reading the table"),
        _ => no("asking for the source's keys would cost more than reading the table"),
    }
}
