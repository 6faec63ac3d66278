//! The one error of the engine, with a kind for programs and a message for people.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

use crate::secrets;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job itself is wrong: an unknown column, or options that contradict each other.
    Usage,
    /// The memory limit is too low for the job.
    Memory,
    /// A setting that this machine cannot give.
    Unavailable,
    /// A file is malformed, or a value cannot be read or stored.
    Data,
    /// A row, a key or a table is over a stated limit.
    Limit,
    /// A row has matches that differ, and no policy chooses among them.
    MultipleMatches,
    /// Rows found no match, and the job does not allow that.
    NoMatch,
    /// A file or a cache cannot be opened, read or written.
    Io,
    /// A database cannot be reached, or refuses a statement.
    Database,
    DamagedCache,
    /// Whoever was reading the output has stopped.
    Closed,
    /// Another thread asked for the work to stop.
    Cancelled,
    /// A fault in the engine.
    Internal,
}

impl ErrorKind {
    /// Whether the job must be changed, rather than its data or surroundings.
    pub fn is_wrong_job(self) -> bool {
        matches!(self, Self::Usage | Self::Memory | Self::Unavailable)
    }
}

/// Why a job did not finish. The message says where, and what to do next. It never holds a password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    is_of_empty_file: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: secrets::hidden_in_prose(&message.to_string()), is_of_empty_file: false }
    }

    /// For a file that has no columns, which a folder passes over.
    pub fn empty_file(name: impl Display) -> Self {
        let error = Self::new(ErrorKind::Data, format_args!("{name} is empty: it has not even a header"));
        Self { is_of_empty_file: true, ..error }
    }

    pub fn is_of_empty_file(&self) -> bool {
        self.is_of_empty_file
    }

    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the output was closed")
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, after the place where it came up.
    pub fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An error of the kind [`ErrorKind::Usage`], with a formatted message.
#[macro_export]
macro_rules! usage {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Usage, format_args!($($message)*)) };
}

/// An error of the named kind, with a formatted message.
#[macro_export]
macro_rules! failed {
    ($kind:ident, $($message:tt)*) => { $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)*)) };
}

pub use {failed, usage};

impl From<lookaside_store::Error> for Error {
    fn from(error: lookaside_store::Error) -> Self {
        use lookaside_store::Error::*;
        match error {
            Memory { .. } => failed!(Memory, "{error}; raise --memory"),
            NoIoPath { .. } => failed!(Unavailable, "{error}; use --io auto"),
            NoDirectIo { .. } => {
                failed!(Unavailable, "{error}, which --page-cache bypass needs; choose another --cache-dir")
            }
            TooManyPages => failed!(Unavailable, "{error}; raise --page-size"),
            RowTooLong => failed!(Limit, "{error}"),
            Cancelled => failed!(Cancelled, "{error}"),
            Damaged { .. } => {
                failed!(DamagedCache, "{error}; restore the cache from a copy, or rebuild it with --recache")
            }
            Io { .. } | Foreign { .. } | Unsorted => failed!(Io, "{error}"),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        failed!(Data, "{error}")
    }
}

/// Says what was being done when a file's error came up.
pub trait Doing<T> {
    fn doing(self, action: &str, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str, subject: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let kind = match error.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::Data,
                _ => ErrorKind::Io,
            };
            Error::new(kind, format_args!("cannot {action} {subject}: {error}"))
        })
    }
}

/// The same for any library's error, whose kind the caller knows.
pub trait FailingAs<T> {
    fn failing_as(self, kind: ErrorKind, action: &str, subject: impl Display) -> Result<T>;
}

impl<T, E: Display> FailingAs<T> for Result<T, E> {
    fn failing_as(self, kind: ErrorKind, action: &str, subject: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(kind, format_args!("cannot {action} {subject}: {error}")))
    }
}

/// A value as a message shows it: quoted, escaped, cut short, and without any password.
pub fn shown(value: &[u8]) -> String {
    const MOST_BYTES: usize = 80;
    // A password is recognised by what follows it, so it is hidden before the text is cut.
    const SEARCHED_BYTES: usize = 4096;
    let text = String::from_utf8_lossy(&value[..value.len().min(SEARCHED_BYTES)]);
    let text = secrets::hidden(&secrets::without_environment(&text));
    let end = text.floor_char_boundary(MOST_BYTES);
    format!("{:?}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
