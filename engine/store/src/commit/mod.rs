//! Stores with names: snapshots for any number of readers, and a crash-safe commit for one writer.
//!
//! Locks are on bytes of the index file: the writer's on byte zero, and each reader's on its version's number.
//! docs/format.md argues why a crash at any step is safe.

mod files;
mod meta;
mod writer;

use std::path::Path;
use std::sync::Arc;

use files::{DATA, Files, INDEX, is_removed};

pub(crate) use meta::Meta;
pub use writer::{Prepared, Writer};

use crate::btree::index::node;
use crate::btree::{Config, Store, data};
use crate::btree::{MappedStore, SharedStore};
use crate::io::{Disk, DiskFile};
use crate::memory::Reservation;
use crate::paging::Eviction;
use crate::paging::mapped::MappedFile;
use crate::paging::pager::{PageFile, Pager};
use crate::probe::Index;
use crate::{Error, Result};

/// A name in a cache folder.
#[derive(Clone)]
pub struct SavedCache(Files);

impl SavedCache {
    pub const INDEX_EXTENSION: &str = "idx";
    pub const DATA_EXTENSION: &str = "dat";

    /// `name` must be a plain file name.
    pub fn new(disk: &Disk, name: &str) -> Self {
        let paths =
            [Self::INDEX_EXTENSION, Self::DATA_EXTENSION].map(|ending| disk.dir().join(format!("{name}.{ending}")));
        Self(Files { disk: disk.clone(), paths })
    }

    /// The index file and the data file.
    pub fn paths(&self) -> [&Path; 2] {
        [&self.0.paths[INDEX], &self.0.paths[DATA]]
    }

    pub fn file_bytes(&self) -> u64 {
        self.0.len_bytes()
    }

    /// The latest version, or `None` if nothing has been committed. It never waits for a writer.
    pub fn snapshot(&self) -> Result<Option<Snapshot>> {
        loop {
            let Some(index) = self.0.open(INDEX, false, 0)? else { return Ok(None) };
            let meta = self.0.read_meta(&index)?;
            if meta.version.number == 0 {
                return Ok(None);
            }
            index.lock_shared(meta.version.number)?;
            // A writer that looked before the lock was taken has committed since, or spares this version anyway.
            let (data, latest) = (self.0.open(DATA, false, 0)?, self.0.read_meta(&index)?);
            if latest.version == meta.version && !is_removed(&index) {
                let data = data.ok_or_else(|| Error::damaged(&self.0.paths[DATA], "the file is missing"))?;
                return Snapshot::new(&self.0.disk, [index, data], meta).map(Some);
            }
        }
    }

    /// Waits until no other process is writing, calling `waiting` first if one is.
    pub fn writer(&self, expected_bytes: u64, waiting: impl FnOnce()) -> Result<Writer> {
        Writer::open(self.0.clone(), self.lock_index(expected_bytes, waiting)?, expected_bytes)
    }

    fn lock_index(&self, expected_bytes: u64, waiting: impl FnOnce()) -> Result<Arc<DiskFile>> {
        let mut waiting = Some(waiting);
        loop {
            let Some(index) = self.0.open(INDEX, true, expected_bytes)? else {
                if self.0.disk.simulated().is_none() && self.0.paths[DATA].exists() && !self.0.paths[INDEX].exists() {
                    let detail = "is in the way, and belongs to no cache; move it, or use another cache name".into();
                    return Err(Error::Foreign { path: self.0.paths[DATA].clone(), detail });
                }
                self.0.create(INDEX, &Meta::unwritten().encode().repeat(meta::META_COPIES))?;
                continue;
            };
            // A blocking call could not be cancelled.
            while !index.try_lock(0)? {
                if let Some(waiting) = waiting.take() {
                    waiting();
                }
                self.0.disk.check_cancelled()?;
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            if !is_removed(&index) {
                return Ok(index);
            }
        }
    }

    /// Deletes the files, damaged or not, if `may_remove` agrees once no other process is writing. Readers go on.
    pub fn remove<E: From<Error>>(&self, may_remove: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let index = self.lock_index(0, || {})?;
        if let Err(error @ Error::Foreign { .. }) = self.0.read_metas(&index) {
            return Err(error.into());
        }
        may_remove()?;
        Ok(self.0.remove()?)
    }
}

/// One whole version, which stays as it is for as long as this, or a store made from it, lives.
#[derive(Clone)]
pub struct Snapshot {
    disk: Disk,
    files: [Arc<DiskFile>; 2],
    meta: Meta,
}

impl Snapshot {
    fn new(disk: &Disk, files: [Arc<DiskFile>; 2], meta: Meta) -> Result<Self> {
        for (which, file) in files.iter().enumerate() {
            if file.len()? < meta.version.file_bytes(which) {
                return Err(Error::damaged(file.path(), "it ends too soon"));
            }
        }
        Ok(Self { disk: disk.clone(), files, meta })
    }

    pub fn version(&self) -> u64 {
        self.meta.version.number
    }

    pub fn format(&self) -> u64 {
        self.meta.format
    }

    pub fn entries(&self) -> u64 {
        self.meta.shape.entries
    }

    /// The bytes that were committed with this version to describe it.
    pub fn definition(&self) -> Result<Vec<u8>> {
        let page_size = self.meta.version.page_size;
        let file = PageFile::new(&self.disk, Some(self.files[DATA].clone()), page_size);
        let (mut pager, mut bytes) = (Pager::empty(file, page_size, Eviction::Lru, data::page::is_valid), Vec::new());
        pager.open(self.meta.version.roots[DATA])?;
        data::read(&mut &mut pager, self.meta.definition, &mut bytes)?;
        Ok(bytes)
    }

    /// What [`Self::mapped`] needs, or `None` if the files do not go through the kernel's cache.
    pub fn mapped_bytes(&self) -> Option<usize> {
        let is_cached = self.files.iter().all(|file| file.as_real().is_some() && !file.is_direct());
        let file_bytes = self.meta.version.file_bytes(INDEX) + self.meta.version.file_bytes(DATA);
        is_cached.then(|| file_bytes as usize + self.copying_bytes())
    }

    /// For the store that a mapped one falls back on, and for the two's page tables.
    fn copying_bytes(&self) -> usize {
        let ids: usize = self.meta.version.roots.iter().map(|root| root.ids as usize).sum();
        Store::LEAST_BYTES + 2 * MappedStore::POOL_BYTES + 2 * ids * Pager::PAGE_OVERHEAD_BYTES
    }

    /// The version as an index that every process on the machine shares. It costs nothing to open.
    /// Where the files cannot be mapped, it is a store with pools.
    pub fn mapped(&self, config: Config, mut memory: Reservation, threads: usize) -> Result<Arc<dyn Index>> {
        let version = &self.meta.version;
        let map = |which: usize, validate| {
            MappedFile::new(&self.files[which], version.page_size, version.roots[which], validate)
        };
        let Some((index, data)) = map(INDEX, node::is_valid).zip(map(DATA, data::page::is_valid)) else {
            return Ok(Arc::new(SharedStore::new(self.store(config, memory)?, threads)));
        };
        let pool_bytes = Some(MappedStore::POOL_BYTES);
        let config = Config { index_pool_bytes: pool_bytes, data_pool_bytes: pool_bytes, ..config };
        let copying = self.store(config, memory.split(self.copying_bytes()))?;
        Ok(Arc::new(MappedStore::new(copying, [index, data], memory)))
    }

    /// The version as a store. Its page size is its own, whatever `config` says.
    pub fn store(&self, config: Config, memory: Reservation) -> Result<Store> {
        let Meta { version, shape, tail, definition, .. } = self.meta;
        let config = Config { page_size: version.page_size, has_reach: shape.has_reach, ..config };
        let mut store = Store::over(&self.disk, self.files.clone().map(Some), config, memory)?;
        store.index.open(version.roots[INDEX])?;
        store.data.open(version.roots[DATA])?;
        (store.shape, store.tail, store.definition) = (shape, tail, Some(definition));
        store.balance()?;
        Ok(store)
    }
}
