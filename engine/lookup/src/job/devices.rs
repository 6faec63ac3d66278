//! Which block devices a path lies on.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::usage;

/// The sysfs folder of the device that holds `path`, or would hold it once it is made. None for tmpfs or overlayfs.
pub fn device_of(sysfs: &Path, path: &Path) -> Option<PathBuf> {
    let existing = std::path::absolute(path).ok()?.ancestors().find_map(|path| path.canonicalize().ok())?;
    let folder = |device| {
        sysfs.join(format!("dev/block/{}:{}", rustix::fs::major(device), rustix::fs::minor(device))).canonicalize().ok()
    };
    // btrfs gives its files device numbers of its own, and names the disk only as the source of the mount.
    let by_mount = || {
        let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?.into_iter();
        let mount = mounts
            .filter(|mount| existing.starts_with(&mount.mount_point))
            .max_by_key(|mount| mount.mount_point.components().count())?;
        folder(std::fs::metadata(mount.mount_source.filter(|_| mount.fs_type == "btrfs")?).ok()?.rdev())
    };
    folder(existing.metadata().ok()?.dev()).or_else(by_mount)
}

/// The file behind a loop device.
pub fn backing_file(device: &Path) -> Option<PathBuf> {
    Some(std::fs::read_to_string(device.join("loop/backing_file")).ok()?.trim_end().into())
}

/// The names of the physical disks under a device, through partitions, device-mapper, RAID and loop devices.
/// A loop device whose file is on no disk counts as one itself.
pub fn physical_disks(sysfs: &Path, device: &Path) -> BTreeSet<String> {
    let (mut disks, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![device.to_owned()]);
    while let Some(device) = pending.pop() {
        let below: Vec<_> =
            device.join("slaves").read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        if !seen.insert(device.clone()) {
            continue;
        } else if device.join("partition").exists() {
            pending.extend(device.parent().map(Path::to_owned));
        } else if let Some(under) = backing_file(&device).and_then(|file| device_of(sysfs, &file)) {
            pending.push(under);
        } else if below.is_empty() {
            disks.extend(device.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
        pending.extend(below.iter().filter_map(|link| link.canonicalize().ok()));
    }
    disks
}

/// Refuses a cache folder that has no disk, or shares one with any of `files`.
pub fn check_dedicated<'a>(sysfs: &Path, dir: &Path, files: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let disks = |path| device_of(sysfs, path).map(|device| physical_disks(sysfs, &device)).unwrap_or_default();
    let (own, shown) = (disks(dir), dir.display());
    if own.is_empty() {
        return Err(usage!(
            "--cache-disk {shown} is on no block device (tmpfs, overlayfs or the like); use --cache-dir"
        ));
    }
    match files.into_iter().find_map(|file| Some((disks(file).intersection(&own).next()?.clone(), file.display()))) {
        Some((disk, file)) => Err(usage!(
            "--cache-disk {shown} shares the device {disk} with {file}; choose another disk, or use --cache-dir"
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn disks_are_found_through_partitions_mappers_and_loops() {
        let root = tempfile::tempdir().unwrap();
        let (sysfs, block) = (root.path(), &root.path().canonicalize().unwrap().join("devices"));
        for folder in ["sda/sda1", "sdb/sdb2", "sdc", "dm-0/slaves", "dm-1/slaves", "loop0/loop", "../dev/block"] {
            create_dir_all(block.join(folder)).unwrap();
        }
        ["sda/sda1/partition", "sdb/sdb2/partition"].iter().for_each(|file| write(block.join(file), "1").unwrap());
        for (link, target) in
            [("dm-0/slaves/sda1", "sda/sda1"), ("dm-0/slaves/sdb2", "sdb/sdb2"), ("dm-1/slaves/dm-0", "dm-0")]
        {
            symlink(block.join(target), block.join(link)).unwrap();
        }
        assert!(check_dedicated(sysfs, sysfs, []).unwrap_err().to_string().contains("no block device"));

        // The fixture's own filesystem plays a partition of sdb, and holds the loop device's file.
        let own = sysfs.metadata().unwrap().dev();
        symlink(
            block.join("sdb/sdb2"),
            sysfs.join(format!("dev/block/{}:{}", rustix::fs::major(own), rustix::fs::minor(own))),
        )
        .unwrap();
        write(block.join("loop0/loop/backing_file"), format!("{}/image\n", sysfs.display())).unwrap();
        for (device, disks) in [("sda/sda1", "sda"), ("sdc", "sdc"), ("dm-1", "sda sdb"), ("loop0", "sdb")] {
            assert_eq!(Vec::from_iter(physical_disks(sysfs, &block.join(device))).join(" "), disks);
        }
        assert!(check_dedicated(sysfs, &sysfs.join("new"), [sysfs]).unwrap_err().to_string().contains("device sdb"));
        assert!(check_dedicated(sysfs, sysfs, [Path::new("/proc/self")]).is_ok());
    }
}
