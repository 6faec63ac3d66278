//! Telling when two paths name one file.

use std::path::Path;

/// The same text for the same file, from whichever folder it is named. The file need not exist yet.
pub fn identity(path: &Path) -> String {
    let absolute = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    absolute.unwrap_or_default().display().to_string()
}
