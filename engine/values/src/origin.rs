use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A table's name in messages, and what its rows are counted in.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub name: String,
    pub has_lines: bool,
    /// Title lines and empty rows.
    pub skipped_lines: Arc<AtomicU64>,
}

impl Origin {
    pub fn at(&self, line: u64) -> String {
        format!("{}, {} {line}", self.name, if self.has_lines { "line" } else { "row" })
    }

    pub fn skip(&self, lines: u64) {
        self.skipped_lines.fetch_add(lines, Relaxed);
    }
}
