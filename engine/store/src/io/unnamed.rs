//! Files that get their name only once they are whole, so that a killed process leaves nothing behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

/// An O_TMPFILE in `dir`, or `None` on a filesystem that has no such files.
pub fn unnamed_file(dir: &Path, mode: u32) -> io::Result<Option<File>> {
    match rustix::fs::open(dir, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(mode)) {
        Ok(file) => Ok(Some(file.into())),
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Names a file from [`unnamed_file`]. Fails with `AlreadyExists` if the name is taken.
pub fn link_unnamed(file: &File, path: &Path) -> io::Result<()> {
    // AT_EMPTY_PATH would need a capability before Linux 6.10.
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}
