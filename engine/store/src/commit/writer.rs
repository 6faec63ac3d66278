use crate::btree::data::RowPages;
use std::sync::Arc;

use super::Snapshot;
use super::files::{DATA, Files, INDEX, latest};
use super::meta::{Meta, Version};
use crate::btree::data::RowWriter;
use crate::btree::{Build, Config, LoadBatch, Loader, Store};
use crate::io::DiskFile;
use crate::memory::Reservation;
use crate::paging::space::HEADER_BYTES;
use crate::{Error, Result};

/// The right to make a saved cache's next version. Dropping it without a commit leaves the cache as it was.
pub struct Writer {
    names: Files,
    files: [Arc<DiskFile>; 2],
    meta: Meta,
    /// The files' lengths on opening, until a commit begins.
    lengths: Option<[u64; 2]>,
    /// That of the versions to come. A program that knows only an earlier one refuses them.
    pub format: u64,
}

impl Writer {
    /// `index` is locked.
    pub(super) fn open(names: Files, index: Arc<DiskFile>, expected_bytes: u64) -> Result<Self> {
        let metas = names.read_metas(&index)?;
        let meta = latest(&metas).clone();
        // The last writer may have died between the copies, or had a sync fail. All must be durable before any place
        // is reused. Stale copies go first and one at a time, so that a tear never takes the last good one.
        let is_stale = |&copy: &usize| metas[copy].as_ref() != Some(&meta);
        let mut copies = [1, 2, 0];
        if copies.iter().any(is_stale) {
            copies.sort_by_key(|copy| !is_stale(copy));
            copies.iter().try_for_each(|&copy| names.write_meta(&index, &[copy], &meta))?;
        } else if meta.version.number > 0 {
            names.write_meta(&index, &[1, 2], &meta)?;
        }
        if names.open(DATA, true, expected_bytes)?.is_none() {
            names.create(DATA, &[])?;
        }
        let data =
            names.open(DATA, true, expected_bytes)?.ok_or_else(|| Error::damaged(&names.paths[DATA], "it vanished"))?;
        let lengths = Some([index.len()?, data.len()?]);
        Ok(Self { names, files: [index, data], meta, lengths, format: 1 })
    }

    /// The latest version, or `None` if nothing has been committed.
    pub fn current(&self) -> Result<Option<Snapshot>> {
        let snapshot = || Snapshot::new(&self.names.disk, self.files.clone(), self.meta.clone());
        (self.meta.version.number > 0).then(snapshot).transpose()
    }

    /// An empty store, to replace the latest version.
    pub fn empty_store(&self, config: Config, memory: Reservation) -> Result<Store> {
        self.protected(Store::over(&self.names.disk, self.files.clone().map(Some), config, memory)?)
    }

    /// The latest version, to be changed; or an empty store if there is none.
    pub fn continued_store(&self, config: Config, memory: Reservation) -> Result<Store> {
        match self.current()? {
            Some(current) => self.protected(current.store(config, memory)?),
            None => self.empty_store(config, memory),
        }
    }

    /// The earlier versions that readers hold, or `None` if some reader holds one that is no longer listed.
    fn held_versions(&self) -> Result<Option<Vec<Version>>> {
        let (mut held, mut next) = (Vec::new(), 1);
        for version in self.meta.history.iter().chain([&self.meta.version]) {
            if self.files[INDEX].is_locked(next..version.number)? {
                return Ok(None);
            }
            next = version.number + 1;
            if *version != self.meta.version && self.files[INDEX].is_locked(version.number..next)? {
                held.push(*version);
            }
        }
        Ok(Some(held))
    }

    /// Keeps a store off the pages of every version in use, or off all that exist if those cannot be told.
    fn protected(&self, mut store: Store) -> Result<Store> {
        let held = self.held_versions()?;
        for (which, pager) in [&mut store.index, &mut store.data].into_iter().enumerate() {
            let protect = |version: &Version| pager.protect(version.page_size, version.roots[which]);
            match held.as_ref().map(|held| held.iter().chain([&self.meta.version]).try_for_each(protect)) {
                Some(Ok(())) => {}
                None | Some(Err(Error::Damaged { .. })) => pager.protect_bytes(self.files[which].len()?),
                Some(Err(error)) => return Err(error),
            }
        }
        Ok(store)
    }

    /// Makes the store's pages durable without making them the latest version.
    pub fn prepare(&mut self, store: &mut Store, definition: &[u8]) -> Result<Prepared> {
        let mut rows = RowWriter { data: &mut store.data, tail: &mut store.tail };
        let definition = match store.definition {
            Some(old) => rows.replace(old, definition)?,
            None => rows.append(definition)?,
        };
        store.definition = Some(definition);
        let roots = [store.index.write_version()?, store.data.write_version()?];
        self.files.iter().try_for_each(|file| file.sync())?;
        let version = Version { number: self.meta.version.number + 1, page_size: store.config.page_size, roots };
        let mut history = self.meta.history.clone();
        history.retain(|old| self.files[INDEX].is_locked(old.number..old.number + 1).unwrap_or(true));
        history.extend(Some(self.meta.version).filter(|latest| latest.number > 0));
        history.drain(..history.len().saturating_sub(Meta::MOST_HISTORY));
        Ok(Prepared(Meta { format: self.format, version, shape: store.shape, tail: store.tail, definition, history }))
    }

    /// Makes a prepared version the latest. Its store goes on as a reader of it, and must not be changed.
    pub fn publish(&mut self, prepared: Prepared) -> Result<()> {
        self.lengths = None;
        self.meta = prepared.0;
        let index = &self.files[INDEX];
        self.names.write_meta(index, &[0], &self.meta)?;
        self.names.write_meta(index, &[1, 2], &self.meta)?;
        index.lock_shared(self.meta.version.number)?;
        if let Some(held) = self.held_versions()? {
            for (which, file) in self.files.iter().enumerate() {
                let ends = held.iter().chain([&self.meta.version]).map(|version| version.file_bytes(which));
                file.truncate(ends.fold(HEADER_BYTES, u64::max))?;
            }
        }
        Ok(())
    }

    /// Writes the latest version again without its unused space. No store that this writer has made may be left.
    /// Returns the memory.
    pub fn repack(&mut self, config: Config, mut memory: Reservation, definition: &[u8]) -> Result<Reservation> {
        const BATCH_BYTES: usize = 64 << 10;
        let Some(current) = self.current()? else { return Ok(memory) };
        let config = Config { index_pool_bytes: None, data_pool_bytes: None, ..config };
        let mut old = current.store(config, memory.split(memory.bytes() / 2))?;
        let loader = Loader::new(self.empty_store(old.config, memory)?, Build::Bulk, 1);
        if old.fits() {
            old.read_all(1)?;
        }
        let mut batch = LoadBatch::default();
        old.for_each(|key, row, reach| {
            batch.keys.push(key);
            batch.rows.push(row);
            batch.reaches.push(reach);
            if batch.keys.byte_len() + batch.rows.byte_len() >= BATCH_BYTES {
                loader.append(&batch)?.then_some(()).ok_or(Error::Unsorted)?;
                batch.clear();
            }
            Ok::<_, Error>(())
        })?;
        loader.append(&batch)?.then_some(()).ok_or(Error::Unsorted)?;
        // Its pages can be given back only once nothing reads the old version.
        let mut memory = old.into_memory();
        drop(current);
        let mut new = loader.finish(Vec::new())?;
        self.commit(&mut new, definition)?;
        memory.merge(new.into_memory());
        Ok(memory)
    }

    /// Whether anybody is reading an earlier version, whose pages must then stay.
    pub fn has_earlier_readers(&self) -> Result<bool> {
        Ok(self.held_versions()?.is_none_or(|held| !held.is_empty()))
    }

    /// What the two files take, and what the latest version's pages do.
    pub fn file_and_page_bytes(&self) -> Result<(u64, u64)> {
        let Version { roots, page_size, .. } = self.meta.version;
        let pages = u64::from(roots[INDEX].live_pages) + u64::from(roots[DATA].live_pages);
        Ok((self.files[INDEX].len()? + self.files[DATA].len()?, pages * page_size.bytes() as u64))
    }

    /// Prepares and publishes.
    pub fn commit(&mut self, store: &mut Store, definition: &[u8]) -> Result<()> {
        let prepared = self.prepare(store, definition)?;
        self.publish(prepared)
    }
}

/// A version whose pages are durable.
pub struct Prepared(Meta);

impl Drop for Writer {
    /// Gives back the space of a version that was never published. Whatever fails here, the cache is whole.
    fn drop(&mut self) {
        match self.lengths {
            Some(_) if self.meta.version.number == 0 => drop(self.names.remove()),
            Some(lengths) => self.files.iter().zip(lengths).for_each(|(file, len)| drop(file.truncate(len))),
            None => {}
        }
        let _ = self.files[INDEX].unlock(0);
    }
}
