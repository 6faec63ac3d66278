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
    /// Those of a table that is several. A line's number then has its file's in the upper bits.
    pub files: Arc<[OriginFile]>,
}

#[derive(Clone, Debug)]
pub struct OriginFile {
    pub name: String,
    pub has_lines: bool,
}

const LINE_BITS: u32 = 40;

impl Origin {
    /// A table whose rows are counted.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The number of a line of one of the [`Self::files`].
    pub fn line_in_file(file: usize, line: u64) -> u64 {
        (file as u64) << LINE_BITS | line
    }

    /// Such a number as its own file counts it.
    pub fn own_line(line: u64) -> u64 {
        line % (1 << LINE_BITS)
    }

    pub fn at(&self, line: u64) -> String {
        let file = self.files.get((line >> LINE_BITS) as usize);
        let (name, has_lines) = file.map_or((&self.name, self.has_lines), |file| (&file.name, file.has_lines));
        format!("{name}, {} {}", if has_lines { "line" } else { "row" }, Self::own_line(line))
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
