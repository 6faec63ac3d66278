//! Where rows come from, for messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A table's name in messages, and what its rows are counted in.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub name: String,
    pub has_lines: bool,
    /// Titles, comments, footers and empty rows.
    pub skipped_lines: Arc<AtomicU64>,
}

impl Origin {
    /// A table whose rows are counted.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn at(&self, line: u64) -> String {
        format!("{}, {} {line}", self.name, if self.has_lines { "line" } else { "row" })
    }

    pub fn skip(&self, lines: u64) {
        self.skipped_lines.fetch_add(lines, Relaxed);
    }
}

/// Which input of a lookup a table is. The options for one input alone start with this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Lookup,
}

impl Role {
    /// The reading option of this name, for this input alone.
    pub fn option(self, name: &str) -> String {
        match self {
            Self::Source => format!("--source-{name}"),
            Self::Lookup => format!("--lookup-{name}"),
        }
    }
}
