//! The kernel's witnesses: a device's counters as iostat shows them, and the machine's own.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use procfs::{Current, CurrentSI};

pub type Figures = IndexMap<String, f64>;

/// The name of the block device that holds `dir`. tmpfs, overlayfs and btrfs have none.
pub fn device_name(dir: &Path) -> Option<String> {
    Some(lookaside::devices::device_of(Path::new("/sys"), dir)?.file_name()?.to_string_lossy().into())
}

/// The counters at one moment.
pub struct Reading {
    at: Instant,
    pub unix_seconds: f64,
    disk: Option<procfs::DiskStat>,
    machine: Figures,
}

impl Reading {
    pub fn take(device: Option<&str>) -> Result<Self> {
        let disk = procfs::diskstats()?.into_iter().find(|disk| Some(disk.name.as_str()) == device);
        let (vmstat, kernel) = (procfs::vmstat()?, procfs::KernelStats::current()?);
        let mut machine: Figures = ["pgpgin", "pgpgout", "pswpin", "pswpout", "pgmajfault"]
            .iter()
            .filter_map(|&name| Some((format!("vmstat_{name}"), *vmstat.get(name)? as f64)))
            .collect();
        machine.insert("vmstat_context_switches".into(), kernel.ctxt as f64);
        machine.extend(kernel.total.iowait_ms().map(|ms| ("iowait_seconds".into(), ms as f64 / 1e3)));
        machine.extend(
            procfs::IoPressure::current()
                .ok()
                .map(|pressure| ("io_pressure_seconds".into(), pressure.some.total as f64 / 1e6)),
        );
        Ok(Self { at: Instant::now(), unix_seconds: std::time::UNIX_EPOCH.elapsed()?.as_secs_f64(), disk, machine })
    }

    pub fn seconds_since(&self, earlier: &Self) -> f64 {
        (self.at - earlier.at).as_secs_f64()
    }

    pub fn machine_since(&self, earlier: &Self) -> Figures {
        self.machine.iter().filter_map(|(name, now)| Some((name.clone(), now - earlier.machine.get(name)?))).collect()
    }

    /// Bytes, and the columns of `iostat -x` under its names. `None` where there is no device.
    pub fn device_since(&self, earlier: &Self) -> Option<Figures> {
        let (now, then, seconds) = (self.disk.as_ref()?, earlier.disk.as_ref()?, self.seconds_since(earlier));
        let change = |field: fn(&procfs::DiskStat) -> u64| field(now).saturating_sub(field(then)) as f64;
        // The kernel prints its times in 32 bits.
        let elapsed =
            |field: fn(&procfs::DiskStat) -> u64| f64::from((field(now) as u32).wrapping_sub(field(then) as u32));
        let reads =
            [change(|d| d.reads), change(|d| d.merged), change(|d| d.sectors_read), elapsed(|d| d.time_reading)];
        let writes = [
            change(|d| d.writes),
            change(|d| d.writes_merged),
            change(|d| d.sectors_written),
            elapsed(|d| d.time_writing),
        ];
        let mut figures = Figures::new();
        for (word, x, [requests, merged, sectors, wait_ms]) in [("read", 'r', reads), ("write", 'w', writes)] {
            figures.extend([
                (format!("{word}_bytes"), sectors * 512.0),
                (format!("{x}/s"), requests / seconds),
                (format!("{x}kB/s"), sectors / 2.0 / seconds),
                (format!("{x}rqm/s"), merged / seconds),
                (format!("%{x}rqm"), 100.0 * merged / (merged + requests).max(1.0)),
                (format!("{x}_await"), wait_ms / requests.max(1.0)),
                (format!("{x}areq-sz"), sectors / 2.0 / requests.max(1.0)),
            ]);
        }
        figures.insert("aqu-sz".into(), elapsed(|d| d.weighted_time_in_progress) / 1000.0 / seconds);
        figures.insert("%util".into(), (elapsed(|d| d.time_in_progress) / 10.0 / seconds).min(100.0));
        Some(figures)
    }
}

/// User and system time, to the microsecond, of this process and of the children that it has waited for.
#[expect(unsafe_code, reason = "getrusage has no safe wrapper")]
fn cpu_seconds() -> f64 {
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let of = |who| {
        // SAFETY: all zeros is a valid `rusage`, and the call only fills it in.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &raw mut usage);
            usage
        };
        seconds(usage.ru_utime) + seconds(usage.ru_stime)
    };
    of(libc::RUSAGE_SELF) + of(libc::RUSAGE_CHILDREN)
}

/// What this process and the children that it has waited for have done.
pub fn own_figures() -> Result<Figures> {
    let mut figures = Figures::new();
    if let Ok(io) = procfs::process::Process::myself()?.io() {
        figures.insert("process_read_bytes".into(), io.read_bytes as f64);
        figures.insert("process_write_bytes".into(), io.write_bytes as f64);
    }
    figures.insert("cpu_seconds".into(), cpu_seconds());
    Ok(figures)
}

/// The same since `earlier`.
pub fn own_figures_since(earlier: &Figures) -> Result<Figures> {
    let mut figures = own_figures()?;
    for (name, value) in &mut figures {
        *value -= earlier[name];
    }
    Ok(figures)
}

/// Waits until a device has done nothing for a moment, or for five seconds. The kernel frees a large file, and writes
/// one back, after its process has gone.
pub fn wait_until_quiet(device: Option<&str>) -> Result<()> {
    let activity = || {
        let disk = Reading::take(device)?.disk;
        anyhow::Ok(disk.map(|disk| (disk.in_progress, disk.reads + disk.writes + disk.discards.unwrap_or(0))))
    };
    for _ in 0..100 {
        let before = activity()?;
        std::thread::sleep(std::time::Duration::from_millis(50));
        if activity()? == before && before.is_none_or(|(in_progress, _)| in_progress == 0) {
            break;
        }
    }
    Ok(())
}

/// The share of a file's pages that are in the kernel's cache.
#[expect(unsafe_code, reason = "mincore has no safe wrapper")]
pub fn residency(path: &Path) -> Result<f64> {
    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
    let file = std::fs::File::open(path)?;
    let len = (file.metadata()?.len() as usize).max(1);
    let mut pages = vec![0u8; len.div_ceil(rustix::param::page_size())];
    // SAFETY: the mapping is new, is never read, and is gone before this returns; `pages` has a byte for each page.
    let status = unsafe {
        let start = mmap(std::ptr::null_mut(), len, ProtFlags::READ, MapFlags::SHARED, &file, 0)?;
        let status = libc::mincore(start, len, pages.as_mut_ptr());
        munmap(start, len)?;
        status
    };
    anyhow::ensure!(status == 0, "mincore failed on {}", path.display());
    Ok(pages.iter().filter(|&&page| page & 1 == 1).count() as f64 / pages.len() as f64)
}

/// Takes one file out of the kernel's cache, and checks that it left.
pub fn evict(path: &Path) -> Result<()> {
    let file = std::fs::File::open(path)?;
    file.sync_all()?;
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    anyhow::ensure!(residency(path)? < 0.01, "a cache file could not be made cold on this filesystem");
    Ok(())
}

/// The machine, without any host name, user or path.
pub fn describe(dir: &Path) -> Result<serde_json::Value> {
    let device = lookaside::devices::device_of(Path::new("/sys"), dir);
    let queue = |name: &str| {
        device
            .iter()
            .flat_map(|device| device.ancestors().take(2))
            .find_map(|disk| std::fs::read_to_string(disk.join("queue").join(name)).ok())
    };
    let queue: IndexMap<_, _> = ["scheduler", "nr_requests", "read_ahead_kb", "rotational", "logical_block_size"]
        .iter()
        .filter_map(|&name| Some((name, queue(name)?.trim().to_owned())))
        .collect();
    let (dir, mounts) = (dir.canonicalize()?, procfs::process::Process::myself()?.mountinfo()?);
    let mount = mounts
        .iter()
        .filter(|mount| dir.starts_with(&mount.mount_point))
        .max_by_key(|mount| mount.mount_point.as_os_str().len());
    Ok(serde_json::json!({
        "kernel": rustix::system::uname().release().to_string_lossy(),
        "cpu": procfs::CpuInfo::current()?.model_name(0),
        "cores": std::thread::available_parallelism()?,
        "memory_bytes": procfs::Meminfo::current()?.mem_total,
        "filesystem": mount.context("the cache folder is on no mount")?.fs_type,
        "device": device_name(&dir),
        "queue": queue,
    }))
}
