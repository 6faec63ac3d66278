//! An output file that gets its name only once it is whole.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lookaside_store::io::{link_unnamed, unnamed_file};

use crate::error::{Doing, failed};
use crate::{Error, Result};

enum Stage {
    /// A pipe or a device, which is written as the rows come.
    Direct,
    Unnamed(PathBuf),
    /// On a filesystem without unnamed files.
    Hidden(PathBuf, tempfile::TempPath),
}

pub struct StagedFile {
    file: File,
    name: String,
    stage: Stage,
    is_durable: AtomicBool,
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl StagedFile {
    /// `None` is standard output.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let name = path.map_or("standard output".into(), |path| path.display().to_string());
        let (file, stage) = Self::open(path).doing("write", &name)?;
        Ok(Self { file, name, stage, is_durable: false.into() })
    }

    fn open(path: Option<&Path>) -> io::Result<(File, Stage)> {
        let Some(path) = path.filter(|path| *path != Path::new("/dev/stdout")) else {
            return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), Stage::Direct));
        };
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|file| !file.is_file())
            || path.starts_with("/dev/fd")
            || path == Path::new("/dev/stderr")
        {
            return Ok((File::options().append(true).open(path)?, Stage::Direct));
        }
        if existing.is_some() {
            rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
        }
        // A link stays, and what it points to is replaced.
        let path = path
            .canonicalize()
            .or_else(|_| path.read_link().map(|target| folder(path).join(target)))
            .unwrap_or(path.into());
        let (file, stage) = match unnamed_file(folder(&path), 0o666)? {
            Some(file) => (file, Stage::Unnamed(path)),
            None => {
                let mut hidden = tempfile::Builder::new();
                let (file, hidden) =
                    hidden.permissions(Permissions::from_mode(0o666)).tempfile_in(folder(&path))?.into_parts();
                (file, Stage::Hidden(path, hidden))
            }
        };
        if let Some(existing) = existing {
            // Only root may give a file away. If the group cannot be kept either, another must not inherit its rights.
            let _ = fchown(&file, Some(existing.uid()), None);
            let mask =
                if fchown(&file, None, Some(existing.gid())).is_ok() { 0 } else { !(existing.mode() << 3) & 0o070 };
            file.set_permissions(Permissions::from_mode(existing.mode() & !mask))?;
        }
        Ok((file, stage))
    }

    pub fn error(&self, error: &io::Error) -> Error {
        if error.kind() == ErrorKind::BrokenPipe {
            Error::closed()
        } else {
            failed!(Io, "cannot write {}: {error}", self.name)
        }
    }

    pub fn handle(&self) -> Result<File> {
        self.file.try_clone().map_err(|error| self.error(&error))
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        (&self.file).write_all(bytes).map_err(|error| self.error(&error))
    }

    pub fn finish(&self, durable: bool) -> Result<()> {
        self.is_durable.store(durable, Relaxed);
        let needs_sync = durable && self.file.metadata().is_ok_and(|file| file.is_file());
        if needs_sync { self.file.sync_all().map_err(|error| self.error(&error)) } else { Ok(()) }
    }

    pub fn publish(&self) -> Result<()> {
        self.take_name().map_err(|error| self.error(&error))
    }

    fn take_name(&self) -> io::Result<()> {
        let path = match &self.stage {
            Stage::Direct => return Ok(()),
            Stage::Hidden(path, hidden) => std::fs::rename(hidden, path).map(|()| path)?,
            Stage::Unnamed(path) => {
                // A link cannot replace a file. The name that it passes through is the same in every run,
                // so the next run clears up after a kill in between.
                let hash = xxhash_rust::xxh3::xxh3_64(path.file_name().unwrap_or_default().as_encoded_bytes());
                let passing = folder(path).join(format!(".lookaside-{hash:016x}"));
                let _ = std::fs::remove_file(&passing);
                // btrfs logs nothing for a file without a name, so the sync before the link may have done nothing.
                let sync = |()| if self.is_durable.load(Relaxed) { self.file.sync_all() } else { Ok(()) };
                let link = |path| link_unnamed(&self.file, path).and_then(sync);
                match link(path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                        link(&passing)?;
                        std::fs::rename(&passing, path).inspect_err(|_| drop(std::fs::remove_file(&passing)))?;
                    }
                    linked => linked?,
                }
                path
            }
        };
        if self.is_durable.load(Relaxed) { File::open(folder(path))?.sync_all() } else { Ok(()) }
    }
}
