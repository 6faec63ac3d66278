#![expect(unsafe_code, reason = "open-file-description locks and sync_file_range have no safe wrapper")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{AtFlags, FallocateFlags, OFlags, StatxFlags};

use super::simulated::SimulatedFile;
use crate::{Error, Result};

/// Every offset, length and buffer address is a multiple of this.
pub const ALIGNMENT: usize = 4096;

enum Medium {
    Real(File),
    Simulated(SimulatedFile),
}

pub struct DiskFile {
    medium: Medium,
    /// Dropped after the descriptor.
    last_holder: Option<io_uring::IoUring>,
    path: PathBuf,
    reserved_bytes: AtomicU64,
    /// Whether the file has no name, and may be handed to a ring when it is dropped. See `drop`.
    pub(super) closes_in_background: bool,
}

impl DiskFile {
    pub(super) fn real(file: File, path: PathBuf) -> Self {
        Self {
            medium: Medium::Real(file),
            path,
            last_holder: None,
            reserved_bytes: 0.into(),
            closes_in_background: false,
        }
    }

    pub fn simulated(file: SimulatedFile, path: PathBuf) -> Self {
        Self {
            medium: Medium::Simulated(file),
            path,
            last_holder: None,
            reserved_bytes: 0.into(),
            closes_in_background: false,
        }
    }

    /// The file's name, or its folder's if it has none.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn as_real(&self) -> Option<&File> {
        match &self.medium {
            Medium::Real(file) => Some(file),
            Medium::Simulated(_) => None,
        }
    }

    pub fn is_direct(&self) -> bool {
        self.as_real()
            .is_some_and(|file| rustix::fs::fcntl_getfl(file).is_ok_and(|flags| flags.contains(OFlags::DIRECT)))
    }

    pub(super) fn raw_fd(&self) -> RawFd {
        self.as_real().map_or(-1, File::as_raw_fd)
    }

    /// Turns O_DIRECT on if it would really bypass the cache. tmpfs takes the flag and ignores it.
    pub(super) fn bypass_page_cache(&self) -> bool {
        let Some(file) = self.as_real() else { return false };
        let supported = match rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
            Ok(stat) if stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
                (1..=ALIGNMENT).contains(&(stat.stx_dio_offset_align as usize))
            }
            // Kernels before 6.1, and some filesystems since, do not report the alignment.
            _ => rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type != libc::TMPFS_MAGIC),
        };
        supported && rustix::fs::fcntl_setfl(file, OFlags::DIRECT).is_ok()
    }

    pub(super) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match &self.medium {
            Medium::Real(file) => file.read_exact_at(buffer, offset),
            Medium::Simulated(file) => file.read_at(buffer, offset),
        }
    }

    pub(super) fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        match &self.medium {
            Medium::Real(file) => file.write_all_at(buffer, offset),
            Medium::Simulated(file) => file.write_at(buffer, offset),
        }
    }

    /// Allocates ahead of the writes, since a direct write that extends a file is done synchronously.
    /// A refusal is left for the write itself to report.
    pub(super) fn reserve_space(&self, end: u64) {
        let reserved = self.reserved_bytes.load(Relaxed);
        if let Some(file) = self.as_real().filter(|_| end > reserved) {
            // Growing a file past `ulimit -f` raises SIGXFSZ, even if nothing would ever be written there.
            let most = rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX);
            let ahead = (end + (end / 4).min(64 << 20)).next_multiple_of(ALIGNMENT as u64).min(most).max(end);
            self.reserved_bytes.fetch_max(ahead, Relaxed);
            let _ = rustix::fs::fallocate(file, FallocateFlags::empty(), reserved, ahead - reserved);
        }
    }

    pub fn len(&self) -> Result<u64> {
        match &self.medium {
            Medium::Real(file) => Ok(file.metadata().map_err(Error::io("read", &self.path))?.len()),
            Medium::Simulated(file) => Ok(file.len()),
        }
    }

    pub fn truncate(&self, len: u64) -> Result<()> {
        self.reserved_bytes.store(len, Relaxed);
        match &self.medium {
            Medium::Real(file) => file.set_len(len),
            Medium::Simulated(file) => file.set_len(len),
        }
        .map_err(Error::io("truncate", &self.path))
    }

    /// Starts the writing that [`Self::sync`] will wait for. Failures are left for that to report.
    pub fn start_sync(&self) {
        if let Some(file) = self.as_real() {
            // SAFETY: the descriptor is open, and the call takes only numbers.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
    }

    pub fn sync(&self) -> Result<()> {
        match &self.medium {
            Medium::Real(file) => file.sync_data(),
            Medium::Simulated(file) => file.sync(),
        }
        .map_err(Error::io("sync", &self.path))
    }

    /// Waits for a shared lock on one byte. It lasts until [`Self::unlock`] or until the file is closed.
    pub fn lock_shared(&self, byte: u64) -> Result<()> {
        self.lock_call(libc::F_OFD_SETLKW, libc::F_RDLCK, byte..byte + 1).map(drop)
    }

    /// Takes the exclusive lock on one byte, unless another open file holds a lock on it. Returns whether it did.
    pub fn try_lock(&self, byte: u64) -> Result<bool> {
        match self.lock_call(libc::F_OFD_SETLK, libc::F_WRLCK, byte..byte + 1) {
            Err(Error::Io { source, .. }) if matches!(source.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    pub fn unlock(&self, byte: u64) -> Result<()> {
        self.lock_call(libc::F_OFD_SETLK, libc::F_UNLCK, byte..byte + 1).map(drop)
    }

    /// Whether another open file holds a lock on any of these bytes.
    pub fn is_locked(&self, bytes: Range<u64>) -> Result<bool> {
        // A length of zero would mean "to the end".
        Ok(!bytes.is_empty() && self.lock_call(libc::F_OFD_GETLK, libc::F_WRLCK, bytes)? != libc::F_UNLCK)
    }

    fn lock_call(&self, command: libc::c_int, kind: libc::c_int, bytes: Range<u64>) -> Result<libc::c_int> {
        let Some(file) = self.as_real() else { return Ok(libc::F_UNLCK) };
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: bytes.start as _,
            l_len: (bytes.end - bytes.start) as _,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and these commands take a pointer to one `flock`.
        while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(Error::io("lock", &self.path)(error));
            }
        }
        Ok(lock.l_type.into())
    }
}

impl Drop for DiskFile {
    /// Freeing a gigabyte takes a second where the filesystem discards blocks. The kernel takes a closed ring down on
    /// a thread of its own, so nobody waits for a file whose last holder is a ring.
    fn drop(&mut self) {
        if self.closes_in_background && *self.reserved_bytes.get_mut() > 64 << 20 {
            let holds = |ring: &io_uring::IoUring| ring.submitter().register_files(&[self.raw_fd()]).is_ok();
            self.last_holder = io_uring::IoUring::new(1).ok().filter(holds);
        }
    }
}
