//! The two named files of a saved cache.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::meta::{META_BYTES, META_COPIES, Meta};
use crate::io::{Direction, Disk, DiskFile, Queue, Transfer, link_unnamed, unnamed_file};
use crate::memory::Buffer;
use crate::{Error, Result};

pub const INDEX: usize = 0;
pub const DATA: usize = 1;

#[derive(Clone)]
pub struct Files {
    pub disk: Disk,
    pub paths: [PathBuf; 2],
}

impl Files {
    fn sync_folder(&self) -> Result<()> {
        File::open(self.disk.dir()).and_then(|dir| dir.sync_all()).map_err(Error::io("sync", self.disk.dir()))
    }

    /// Private, unless the folder's own permissions share it. A sticky folder is everybody's, and shares nothing.
    fn mode(&self) -> u32 {
        let shared = self.disk.dir().metadata().map_or(0, |dir| dir.mode());
        if shared & 0o1000 == 0 { 0o600 | shared & 0o066 } else { 0o600 }
    }

    pub fn len_bytes(&self) -> u64 {
        self.paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Opens a file, or returns `None` if there is none. `expected_bytes` is about how large the cache will be.
    pub fn open(&self, which: usize, writable: bool, expected_bytes: u64) -> Result<Option<Arc<DiskFile>>> {
        let path = &self.paths[which];
        if let Some(simulated) = self.disk.simulated() {
            return Ok(simulated
                .exists(path)
                .then(|| Arc::new(DiskFile::simulated(simulated.file(Some(path)), path.clone()))));
        }
        // A link planted in a shared folder must not turn a refresh on some other file.
        let flags = if writable { libc::O_NOFOLLOW } else { 0 };
        match OpenOptions::new().read(true).write(writable).custom_flags(flags).open(path) {
            Ok(file) => self.disk.adopt(file, path.clone(), Some(expected_bytes.max(self.len_bytes()))).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("open", path)(error)),
        }
    }

    /// Makes a file that is whole from the moment it has its name, unless somebody else does so first.
    pub fn create(&self, which: usize, contents: &[u8]) -> Result<()> {
        let path = &self.paths[which];
        if let Some(simulated) = self.disk.simulated() {
            simulated.create(path, contents);
            return Ok(());
        }
        self.disk.create_dir()?;
        match self.create_whole(path, contents) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::io("create", path)(error)),
            _ => self.sync_folder(),
        }?;
        // The folders above may be as new as the file, and need not be readable.
        let above = std::path::absolute(self.disk.dir()).unwrap_or_default();
        above.ancestors().skip(1).flat_map(File::open).for_each(|folder| drop(folder.sync_all()));
        Ok(())
    }

    fn create_whole(&self, path: &Path, contents: &[u8]) -> std::io::Result<()> {
        let fill = |mut file: &File| file.write_all(contents).and_then(|()| file.sync_all());
        if let Some(file) = unnamed_file(self.disk.dir(), self.mode())? {
            // btrfs logs nothing for a file without a name.
            return fill(&file).and_then(|()| link_unnamed(&file, path)).and_then(|()| file.sync_all());
        }
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(self.mode());
        let file = tempfile::Builder::new().permissions(permissions).tempfile_in(self.disk.dir())?;
        fill(file.as_file())?;
        Ok(file.persist_noclobber(path).map(drop)?)
    }

    /// The data file goes first, so that a new index is never paired with an old data file.
    pub fn remove(&self) -> Result<()> {
        if self.disk.simulated().is_some() {
            return Ok(());
        }
        for path in self.paths.iter().rev() {
            match std::fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(Error::io("remove", path)(error)),
                _ => self.sync_folder()?,
            }
        }
        Ok(())
    }

    /// The meta pages, each `None` if it is not whole. At least one is.
    pub fn read_metas(&self, index: &Arc<DiskFile>) -> Result<[Option<Meta>; META_COPIES]> {
        let foreign = || Error::Foreign { path: index.path().to_owned(), detail: "is not a Lookaside cache".into() };
        let len = index.len()?.min((META_COPIES * META_BYTES) as u64) as usize / META_BYTES * META_BYTES;
        if len == 0 {
            return Err(foreign());
        }
        let (mut queue, mut is_ours) = (Queue::new(&self.disk), false);
        // A read that overlaps a commit may see every page half-written.
        for _ in 0..3 {
            let buffer = queue.run(Transfer::new(index, Direction::Read, 0, Buffer::mapped(len)?, len))?;
            let mut metas = [const { None }; META_COPIES];
            for (meta, page) in metas.iter_mut().zip(buffer.chunks(META_BYTES)) {
                *meta = Meta::decode(page, index.path())?;
                is_ours |= Meta::has_magic(page);
            }
            if metas.iter().any(Option::is_some) {
                return Ok(metas);
            }
        }
        Err(if is_ours { Error::damaged(index.path(), "every meta page fails its checksum") } else { foreign() })
    }

    pub fn read_meta(&self, index: &Arc<DiskFile>) -> Result<Meta> {
        Ok(latest(&self.read_metas(index)?).clone())
    }

    /// Writes some of the meta pages, and syncs them.
    pub fn write_meta(&self, index: &Arc<DiskFile>, copies: &[usize], meta: &Meta) -> Result<()> {
        let mut queue = Queue::new(&self.disk);
        for copy in copies {
            let mut buffer = Buffer::mapped(META_BYTES)?;
            buffer.copy_from_slice(&meta.encode());
            queue.run(Transfer::new(index, Direction::Write, (copy * META_BYTES) as u64, buffer, META_BYTES))?;
        }
        index.sync()
    }
}

pub fn latest(metas: &[Option<Meta>]) -> &Meta {
    metas.iter().flatten().max_by_key(|meta| meta.version.number).expect("one is whole")
}

/// Whether the file has lost its name since it was opened. It may have others, in a backup made of links.
pub fn is_removed(file: &DiskFile) -> bool {
    let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
    let named = file.path().metadata().ok().map(identity);
    file.as_real().and_then(|file| file.metadata().ok()).is_some_and(|open| Some(identity(open)) != named)
}

#[test]
fn a_file_that_lives_on_in_a_backup_of_links_counts_as_removed() {
    let dir = tempfile::tempdir().unwrap();
    let (path, disk) = (dir.path().join("c.idx"), Disk::open(crate::io::DiskConfig::new(dir.path())).unwrap());
    let file = disk.adopt(File::create(&path).unwrap(), path.clone(), Some(0)).unwrap();
    std::fs::hard_link(&path, dir.path().join("backup")).unwrap();
    assert!(!is_removed(&file));
    std::fs::remove_file(&path).unwrap();
    assert!(is_removed(&file));
}
