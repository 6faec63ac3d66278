//! Where a table is.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow_array::RecordBatchReader;
use clap::builder::{OsStringValueParser, TypedValueParser};
use parking_lot::Mutex;

use crate::databases::Database;
use crate::error::{Doing, usage};
use crate::folder::Folder;
use crate::formats::Compression;

/// Arrow batches that can be read once.
#[derive(Clone)]
pub struct Batches(pub Arc<Mutex<Option<Box<dyn RecordBatchReader + Send>>>>);

/// A place that rows come from or go to. It is shown without any password.
#[derive(Clone)]
pub enum Table {
    /// A file, a folder or a glob.
    File(PathBuf),
    /// Standard input or output.
    Standard,
    Database(Database),
    /// A saved cache, by name.
    Cache(String),
    Batches(Batches),
}

impl Table {
    /// Reads a path, `-`, `sqlite:FILE`, `postgres://...` or `cache:NAME`.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        let (text, bytes) = (text.as_ref(), text.as_ref().as_bytes());
        if bytes == b"-" {
            Self::Standard
        } else if let Some(database) = Database::named(text) {
            Self::Database(database)
        } else if let Some(name) = bytes.strip_prefix(b"cache:") {
            Self::Cache(String::from_utf8_lossy(name).into())
        } else {
            Self::File(text.into())
        }
    }

    /// A table of Arrow batches.
    pub fn batches(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self::Batches(Batches(Arc::new(Mutex::new(Some(Box::new(reader))))))
    }

    /// For arguments that name a table.
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().map(|text: OsString| Self::new(text))
    }

    /// Runs one SQL statement on this database, and commits it.
    pub fn execute(&self, statement: &str) -> crate::Result<()> {
        let portion =
            crate::budget::Portion { bytes: 1 << 16, rows: 1 << 10, row_bytes: 1 << 20, memory_per_row_byte: 32 };
        let mut connection = self.database()?.connect(true, portion)?;
        connection.execute(statement)?;
        connection.commit()
    }

    /// Refuses a connection string or URL of a kind that is not known, which would be taken for a file's name.
    pub fn check_scheme(&self) -> crate::Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        match foreign_scheme(path) {
            Some(scheme) => Err(usage!(
                "a table cannot be named with {scheme}; give a file, -, sqlite:FILE, postgres://... or cache:NAME"
            )),
            None => Ok(()),
        }
    }

    pub fn is_database(&self) -> bool {
        matches!(self, Self::Database(_))
    }

    /// Fails if it is not one.
    pub fn database(&self) -> crate::Result<&Database> {
        self.check_scheme()?;
        match self {
            Self::Database(database) => Ok(database),
            other => Err(usage!("{other} is not a database; name one as sqlite:FILE or postgres://...")),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Database(database) => database.path(),
            _ => None,
        }
    }

    pub fn relative_to(self, folder: &Path) -> Self {
        match self {
            Self::File(path) if foreign_scheme(&path).is_none() => Self::File(folder.join(path)),
            Self::Database(database) => Self::Database(database.relative_to(folder)),
            other => other,
        }
    }

    /// The same text for the same table, from whichever folder it is named.
    pub fn identity(&self) -> String {
        match self {
            Self::File(path) => crate::paths::identity(path),
            Self::Database(database) => database.identity(),
            Self::Batches(batches) => format!("{:p}", Arc::as_ptr(&batches.0)),
            other => other.to_string(),
        }
    }

    /// The state of its files, if it has any. Those in `passed_over` are no part of a folder.
    pub fn file_states(&self, passed_over: &[PathBuf]) -> crate::Result<FileStates> {
        let Self::File(path) = self else { return Ok(FileStates::default()) };
        let Some(folder) = Folder::of(path) else {
            let file = path.metadata().doing("open", self)?;
            return Ok(FileStates { fingerprint: fingerprint(&file), changed_at: Some(changed_at(&file)) });
        };
        let (files, mut hash) = (folder.files(passed_over)?, xxhash_rust::xxh3::Xxh3::new());
        for file in &files {
            hash.update(
                format!("{:?} {:?}", file.path.strip_prefix(folder.root), fingerprint(&file.metadata)).as_bytes(),
            );
        }
        Ok(FileStates {
            fingerprint: Some(format!("{} files, {:032x}", files.len(), hash.digest128())),
            changed_at: files.iter().map(|file| changed_at(&file.metadata)).max(),
        })
    }

    /// Whether it is a folder or a glob.
    pub fn is_many_files(&self) -> bool {
        matches!(self, Self::File(path) if Folder::of(path).is_some())
    }

    pub fn short_name(&self) -> String {
        match self {
            Self::File(path) => {
                let folder = Folder::of(path).map(|folder| folder.root).filter(|root| root.file_name().is_some());
                let path = crate::secrets::without_environment(&folder.unwrap_or(path).to_string_lossy());
                Compression::strip(Path::new(&path)).file_stem().unwrap_or_default().to_string_lossy().into()
            }
            Self::Cache(name) => name.clone(),
            _ => "lookup".into(),
        }
    }
}

/// The start of a text such as `mysql://...`, `jdbc:...` or `host=db password=...`, unless a file has that name.
fn foreign_scheme(path: &Path) -> Option<String> {
    let text = path.to_string_lossy();
    let word_len = text.find(|c: char| !c.is_ascii_alphanumeric() && !"+.-_".contains(c))?;
    let (word, rest) = text.split_at(word_len);
    let is_driver = rest.starts_with(':') && ["jdbc", "odbc"].iter().any(|name| word.eq_ignore_ascii_case(name));
    let scheme = match rest {
        _ if rest.starts_with("://") => format!("{word}://"),
        _ if is_driver => format!("{word}:"),
        _ if crate::secrets::hidden(&text) != text => "a connection string of this form".into(),
        _ => return None,
    };
    (!path.exists()).then_some(scheme)
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // A connection string in some other spelling is taken for a file.
            Self::File(path) if !path.exists() => f.write_str(&crate::secrets::hidden(&path.to_string_lossy())),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Standard => f.write_str("standard input"),
            Self::Database(database) => database.fmt(f),
            Self::Cache(name) => write!(f, "cache:{name}"),
            Self::Batches(_) => f.write_str("the Arrow batches"),
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Default)]
pub struct FileStates {
    /// Changes whenever a file is added, changed or removed. A pipe has none.
    pub fingerprint: Option<String>,
    /// The latest ctime.
    pub changed_at: Option<SystemTime>,
}

fn changed_at(file: &std::fs::Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

/// Changes whenever a regular file does, and costs no read. Nobody can set a ctime.
pub fn fingerprint(file: &std::fs::Metadata) -> Option<String> {
    let (mtime, ctime) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    let text = || {
        format!(
            "inode {}, {} bytes, mtime {}.{:09}, ctime {}.{:09}",
            file.ino(),
            file.len(),
            mtime.0,
            mtime.1,
            ctime.0,
            ctime.1
        )
    };
    file.is_file().then(text)
}
