//! The disks that a run can put its caches on, and what they are like.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::fio::Pattern;
use super::system::device_name;
use crate::workload::{Device, Place, Workload};

/// Aligned for direct I/O.
#[repr(align(4096))]
pub struct Aligned<const BYTES: usize>(pub [u8; BYTES]);

pub fn open_direct(path: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).custom_flags(libc::O_DIRECT).open(path)
}

/// The kind of an emulated device, by the name that `scripts/emulate` gives its file.
pub fn emulated_kind(dir: &Path) -> Option<Device> {
    let file = lookaside::devices::backing_file(&lookaside::devices::device_of(Path::new("/sys"), dir)?)?;
    match file.ancestors().nth(2)?.file_name()?.to_str()?.strip_prefix("emulated-")?.split_once('-')?.0 {
        "cloud" => Some(Device::Cloud),
        "spinning" => Some(Device::Spinning),
        _ => None,
    }
}

/// What results call the disk under a folder.
pub fn label(dir: &Path) -> &'static str {
    match emulated_kind(dir) {
        Some(Device::Cloud) => "emulated cloud volume",
        Some(_) => "emulated spinning disk",
        None if device_name(dir).is_some() => "real disk",
        None => "no block device",
    }
}

pub fn is_emulated(label: &str) -> bool {
    label.starts_with("emulated")
}

/// Scratch folders.
pub struct Disks {
    pub own: PathBuf,
    pub dedicated: Option<PathBuf>,
    pub tmpfs: Option<PathBuf>,
    pub emulated: Vec<PathBuf>,
}

impl Disks {
    /// The first or the second of a kind.
    pub fn of_kind(&self, device: Device, number: usize) -> Option<&PathBuf> {
        match device {
            Device::Own if number == 0 => Some(&self.own),
            Device::Own => self.dedicated.as_ref(),
            kind => self.emulated.iter().filter(|dir| emulated_kind(dir) == Some(kind)).nth(number),
        }
    }

    /// Where a workload's cache goes, or else what it lacks.
    pub fn cache_dir(&self, workload: &Workload) -> Result<&PathBuf, &'static str> {
        let is_own = workload.device == Device::Own;
        match workload.place {
            Place::Tmpfs => self.tmpfs.as_ref().ok_or("a tmpfs at /dev/shm"),
            Place::Same => self.of_kind(workload.device, 0).ok_or("an emulated device, from scripts/emulate"),
            Place::Dedicated if is_own => {
                self.dedicated.as_ref().ok_or("a second physical disk, named with --cache-disk")
            }
            Place::Dedicated => self.of_kind(workload.device, 1).ok_or("two emulated devices, from scripts/emulate"),
        }
    }

    /// Those that have direct I/O.
    pub fn characterise(&self) -> Vec<Character> {
        let dirs = [&self.own].into_iter().chain(&self.dedicated).chain(&self.emulated);
        dirs.filter_map(|dir| Character::measure(dir).ok()).collect()
    }
}

/// How a disk answers random direct reads of 4 KiB.
#[derive(Clone, Serialize, Deserialize)]
pub struct Character {
    pub label: String,
    pub name: Option<String>,
    pub median_read_us: f64,
    /// At depths of 1 and 32, if there is fio.
    pub fio_reads_per_second: Option<[f64; 2]>,
    /// Whether it is faster than flash can read, or than a disk that says that it spins can seek.
    pub looks_like_a_cache: bool,
}

impl Character {
    const FILE_BYTES: u64 = 32 << 20;
    const FASTEST_FLASH_US: f64 = 50.0;
    const FASTEST_SEEK_US: f64 = 1000.0;

    fn measure(dir: &Path) -> Result<Self> {
        let scratch = tempfile::NamedTempFile::new_in(dir)?;
        scratch.as_file().write_all(&vec![1; Self::FILE_BYTES as usize])?;
        scratch.as_file().sync_all()?;
        let file = open_direct(scratch.path())?;
        let mut page = Aligned([0; 4096]);
        let mut latencies = Vec::new();
        for _ in 0..101 {
            let started = Instant::now();
            file.read_exact_at(&mut page.0, fastrand::u64(..Self::FILE_BYTES / 4096) * 4096)?;
            latencies.push(started.elapsed().as_secs_f64() * 1e6);
        }
        latencies.sort_by(f64::total_cmp);
        let median_read_us = latencies[latencies.len() / 2];
        let rate = |depth| Some(Pattern::for_a_second(depth).run(scratch.path()).ok()?.figures["reads_per_second"]);
        let says_it_spins = super::system::describe(dir)?["queue"]["rotational"] == "1";
        let fastest_us = if says_it_spins { Self::FASTEST_SEEK_US } else { Self::FASTEST_FLASH_US };
        Ok(Self {
            label: label(dir).into(),
            name: device_name(dir),
            median_read_us,
            fio_reads_per_second: rate(1).zip(rate(32)).map(Into::into),
            looks_like_a_cache: emulated_kind(dir).is_none() && median_read_us < fastest_us,
        })
    }
}
