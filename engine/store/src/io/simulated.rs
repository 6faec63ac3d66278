//! A disk in memory that fails, and loses power, as a seed dictates.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Completion, Driver, Transfer};

const SECTOR_BYTES: usize = 512;

/// What goes wrong. Reads, writes, truncations and syncs are numbered together, from zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// This operation fails, and later ones work.
    pub fail_at: Option<u64>,
    /// This operation and all later ones fail.
    pub power_loss_at: Option<u64>,
    /// Syncs whose numbers, counted among syncs, are set in this mask report success and do nothing.
    pub ignored_syncs: u64,
}

enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

struct State {
    random: fastrand::Rng,
    faults: Faults,
    operations: u64,
    syncs: u32,
    files: Vec<Contents>,
    names: BTreeMap<PathBuf, usize>,
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

pub struct SimulatedFile(SimulatedDisk, usize);

fn apply(bytes: &mut Vec<u8>, change: &Change) {
    match *change {
        Change::Write(at, ref data) => {
            bytes.resize(bytes.len().max(at + data.len()), 0);
            bytes[at..at + data.len()].copy_from_slice(data);
        }
        Change::SetLen(len) => bytes.resize(len, 0),
    }
}

impl State {
    fn operation(&mut self) -> io::Result<()> {
        let number = self.operations;
        self.operations += 1;
        let fails = self.faults.fail_at == Some(number) || self.faults.power_loss_at.is_some_and(|at| number >= at);
        if fails { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }

    /// Each unsynced change lands whole, is dropped or is torn, in any order.
    fn settle(&mut self, file: usize) {
        let (random, contents) = (&mut self.random, &mut self.files[file]);
        random.shuffle(&mut contents.unsynced);
        let survival = random.f32();
        for change in contents.unsynced.drain(..) {
            match change {
                Change::Write(at, data) if random.u8(..4) == 0 => {
                    for (sector, bytes) in data.chunks(SECTOR_BYTES).enumerate() {
                        let mut bytes = bytes.to_vec();
                        match random.u8(..8) {
                            0 => random.fill(&mut bytes),
                            1..4 => continue,
                            _ => {}
                        }
                        apply(&mut contents.durable, &Change::Write(at + sector * SECTOR_BYTES, bytes));
                    }
                }
                _ if random.f32() < survival => apply(&mut contents.durable, &change),
                _ => {}
            }
        }
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let (random, faults) = (fastrand::Rng::with_seed(seed), Faults::default());
        let state = State { random, faults, operations: 0, syncs: 0, files: Vec::new(), names: BTreeMap::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Sets the faults to come, and starts counting from zero.
    pub fn schedule(&self, faults: Faults) {
        let mut state = self.0.lock();
        (state.faults, state.operations, state.syncs) = (faults, 0, 0);
    }

    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// Restarts the machine: only what was synced is sure to be there.
    pub fn power_cycle(&self) {
        self.schedule(Faults::default());
        let mut state = self.0.lock();
        for file in 0..state.files.len() {
            state.settle(file);
            let contents = &mut state.files[file];
            contents.visible.clone_from(&contents.durable);
        }
    }

    pub(crate) fn exists(&self, name: &Path) -> bool {
        self.0.lock().names.contains_key(name)
    }

    /// Opens a file, creating it if need be.
    pub(crate) fn file(&self, name: Option<&Path>) -> SimulatedFile {
        let mut state = self.0.lock();
        let new = state.files.len();
        let index = name.map_or(new, |name| *state.names.entry(name.to_owned()).or_insert(new));
        if index == new {
            state.files.push(Contents::default());
        }
        SimulatedFile(self.clone(), index)
    }

    /// Makes a named file that is whole and durable at once, as linking a synced file does.
    pub(crate) fn create(&self, name: &Path, bytes: &[u8]) {
        let index = self.file(Some(name)).1;
        self.0.lock().files[index] = Contents { visible: bytes.into(), durable: bytes.into(), unsynced: Vec::new() };
    }

    pub(super) fn driver(&self) -> impl Driver + use<> {
        Shuffled(self.clone(), Vec::new())
    }
}

impl SimulatedFile {
    pub fn len(&self) -> u64 {
        self.0.0.lock().files[self.1].visible.len() as u64
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.0.0.lock();
        state.operation()?;
        let stored = state.files[self.1].visible.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(stored.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    pub fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.change(Change::Write(offset as usize, buffer.to_vec()))
    }

    pub fn set_len(&self, len: u64) -> io::Result<()> {
        self.change(Change::SetLen(len as usize))
    }

    /// The write during which the power fails may still reach the platter in part.
    fn change(&self, change: Change) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let cut_short = state.faults.power_loss_at == Some(state.operations);
        let outcome = state.operation();
        let contents = &mut state.files[self.1];
        if outcome.is_ok() || cut_short {
            apply(&mut contents.visible, &change);
            contents.unsynced.push(change);
        }
        outcome
    }

    /// As on Linux, a failed sync forgets that pages were dirty: they stay readable, and may never be written.
    pub fn sync(&self) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let ignored = state.faults.ignored_syncs.checked_shr(state.syncs).is_some_and(|mask| mask & 1 == 1);
        state.syncs += 1;
        state.operation().inspect_err(|_| state.settle(self.1))?;
        if !ignored {
            let contents = &mut state.files[self.1];
            contents.unsynced.drain(..).for_each(|change| apply(&mut contents.durable, &change));
        }
        Ok(())
    }
}

/// Completes transfers in a random order.
struct Shuffled(SimulatedDisk, Vec<Transfer>);

impl Driver for Shuffled {
    fn submit(&mut self, transfer: Transfer) {
        self.1.push(transfer);
    }

    fn reap(&mut self) -> Completion {
        let next = self.0.0.lock().random.usize(..self.1.len());
        self.1.swap_remove(next).perform()
    }
}
