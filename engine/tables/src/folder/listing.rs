//! Which files a folder or a glob stands for.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::{DirEntry, WalkDir};

use crate::Result;
use crate::error::{Doing, ErrorKind, FailingAs, usage};

pub struct ListedFile {
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// A folder, or the part of one that a glob matches.
pub struct Folder<'a> {
    pub root: &'a Path,
    /// Empty for all of it.
    pattern: &'a Path,
}

impl<'a> Folder<'a> {
    /// `None` for a single file, whether or not it exists. A file's own name is never taken for a glob.
    pub fn of(path: &'a Path) -> Option<Self> {
        let root = path.ancestors().find(|own| own.as_os_str().is_empty() || own.exists())?;
        let pattern = path.strip_prefix(root).ok()?;
        let is_glob = pattern.as_os_str().as_bytes().iter().any(|byte| b"*?[{".contains(byte));
        (path.is_dir() || is_glob).then_some(Self { root, pattern })
    }

    fn matcher(&self) -> Result<Option<GlobMatcher>> {
        if self.pattern.as_os_str().is_empty() {
            return Ok(None);
        }
        let pattern = self.pattern.to_string_lossy();
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build().map_err(|error| usage!("{error}"))?;
        Ok(Some(glob.compile_matcher()))
    }

    /// In the order of their names, and without `passed_over` or anything in them. A folder that a glob matches is
    /// taken whole.
    pub fn files(&self, passed_over: &[PathBuf]) -> Result<Vec<ListedFile>> {
        let matcher = self.matcher()?;
        let start = if self.root.as_os_str().is_empty() { Path::new(".") } else { self.root };
        let id = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let own_ids: Vec<_> = passed_over.iter().filter_map(|path| path.metadata().ok()).map(|own| id(&own)).collect();
        let is_own = |metadata: &Metadata| own_ids.contains(&id(metadata));
        let is_matched = |entry: &DirEntry| {
            let below = entry.path().strip_prefix(start).unwrap_or(entry.path());
            matcher.as_ref().is_none_or(|matcher| below.ancestors().any(|own| matcher.is_match(own)))
        };
        let has_any_depth = self.pattern.to_string_lossy().contains("**");
        let may_lead_to_match = |entry: &DirEntry| has_any_depth || entry.depth() < self.pattern.components().count();
        let is_wanted = |entry: &DirEntry| match entry.file_name().as_bytes() {
            _ if entry.depth() == 0 => true,
            // Excel keeps a file named ~$... beside each workbook that is open.
            [b'_' | b'.', ..] | [b'~', b'$', ..] => false,
            _ if entry.file_type().is_dir() => {
                (may_lead_to_match(entry) || is_matched(entry)) && !entry.metadata().is_ok_and(|own| is_own(&own))
            }
            _ => entry.file_type().is_file() && is_matched(entry),
        };
        let mut files = Vec::new();
        for entry in WalkDir::new(start).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted) {
            let entry = entry.failing_as(ErrorKind::Io, "list", start.display())?;
            let path = self.root.join(entry.path().strip_prefix(start).unwrap_or(entry.path()));
            let metadata = path.metadata().or_else(|_| entry.path().metadata()).doing("read", path.display())?;
            if metadata.is_file() && !is_own(&metadata) {
                files.push(ListedFile { path, metadata });
            }
        }
        Ok(files)
    }
}
