use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} is damaged: {detail}", path.display())]
    Damaged { path: PathBuf, detail: String },
    /// Another program's file, or a later format. It is never written to.
    #[error("{} {detail}", path.display())]
    Foreign { path: PathBuf, detail: String },
    #[error("not enough memory for {what}: {} needed, {} left", ByteSize(*needed as u64), ByteSize(*left as u64))]
    Memory { what: &'static str, needed: usize, left: usize },
    /// The I/O path that was asked for by name.
    #[error("{path} is not available here: {reason}")]
    NoIoPath { path: &'static str, reason: String },
    #[error("the filesystem of {} has no direct I/O", folder.display())]
    NoDirectIo { folder: PathBuf },
    #[error("the cache has too many pages")]
    TooManyPages,
    #[error("a row is longer than 4 GiB")]
    RowTooLong,
    /// An earlier call failed, and said why.
    #[error("the cache could not be sorted")]
    Unsorted,
    #[error("the work was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source: source.into() }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.into() }
    }
}
