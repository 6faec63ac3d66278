use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not finish. The text says where, and what to do next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The job itself is wrong: an unknown column, an impossible option.
    #[error("{0}")]
    Usage(String),
    /// The job failed on its data or its surroundings.
    #[error("{0}")]
    Failed(String),
    /// Whoever was reading the output has stopped.
    #[error("the output was closed")]
    Closed,
}

#[macro_export]
macro_rules! usage {
    ($($message:tt)*) => { $crate::Error::Usage(format!($($message)*)) };
}

#[macro_export]
macro_rules! failed {
    ($($message:tt)*) => { $crate::Error::Failed(format!($($message)*)) };
}

pub use {failed, usage};

const REMEDY_FOR_DAMAGE: &str = "restore the cache from a copy, or rebuild it with --recache";

impl Error {
    pub fn is_damaged_cache(&self) -> bool {
        matches!(self, Self::Failed(message) if message.ends_with(REMEDY_FOR_DAMAGE))
    }
}

impl From<lookaside_store::Error> for Error {
    fn from(error: lookaside_store::Error) -> Self {
        use lookaside_store::Error::{Damaged, Memory, Unavailable};
        match error {
            Memory { .. } => usage!("{error}; raise --memory"),
            Unavailable(_) => usage!("{error}"),
            Damaged { .. } => failed!("{error}; {REMEDY_FOR_DAMAGE}"),
            _ => failed!("{error}"),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        failed!("{error}")
    }
}

/// Says what was being done when a library's error came up.
pub trait Doing<T> {
    fn doing(self, action: &str, subject: impl Display) -> Result<T>;
}

impl<T, E: Display> Doing<T> for Result<T, E> {
    fn doing(self, action: &str, subject: impl Display) -> Result<T> {
        self.map_err(|error| failed!("cannot {action} {subject}: {error}"))
    }
}

/// A value as a message shows it: quoted, escaped, and cut short.
pub fn shown(value: &[u8]) -> String {
    const MOST_BYTES: usize = 80;
    let text = String::from_utf8_lossy(&value[..value.len().min(MOST_BYTES)]);
    format!("{text:?}{}", if value.len() > MOST_BYTES { "…" } else { "" })
}
