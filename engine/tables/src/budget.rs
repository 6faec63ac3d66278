//! What `--memory` is spent on, and the settings that follow from it.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use lookaside_store::btree::Config;
use lookaside_store::io::{Disk, DiskConfig};
use lookaside_store::memory::{Ledger, Reservation};
use lookaside_store::paging::PageSize;
use procfs::Current;

use crate::Result;
use crate::error::{Doing, failed, usage};
use crate::options::{ProbeMethod, Tuning};

const MIB: usize = 1 << 20;
const LEAST_BYTES: usize = 32 * MIB;
/// The program's own code, stacks and small allocations. Code that is not optimised is larger.
const PROGRAM_BYTES: usize = if cfg!(debug_assertions) { 17 * MIB } else { 12 * MIB };
const MOST_ROW_BYTES: usize = 64 * MIB;

/// How much of a table is in hand at once.
#[derive(Clone, Copy)]
pub struct Portion {
    pub bytes: usize,
    pub rows: usize,
    /// The longest row that is allowed.
    pub row_bytes: usize,
}

impl Portion {
    pub fn row_too_long(&self, place: impl std::fmt::Display) -> crate::Error {
        let cause = if self.row_bytes < MOST_ROW_BYTES { "all that --memory allows" } else { "the limit" };
        failed!(Limit, "{place}: the row is longer than {}, which is {cause}", ByteSize(self.row_bytes as u64))
    }
}

pub struct Budget {
    pub limit_bytes: usize,
    pub ledger: Ledger,
    pub threads: usize,
    pub portion: Portion,
    pub disk: Disk,
    pub tuning: Tuning,
    held: parking_lot::Mutex<Reservation>,
}

impl Budget {
    pub fn new(tuning: &Tuning) -> Result<Self> {
        let available = available_bytes();
        let limit_bytes = tuning.memory.0.map_or((available / 2).max(LEAST_BYTES), |size| size.0);
        let (limit, least) = (ByteSize(limit_bytes as u64), ByteSize(LEAST_BYTES as u64));
        if limit_bytes > available {
            return Err(failed!(
                Unavailable,
                "--memory {limit} is more than the {} that is available",
                ByteSize(available as u64)
            ));
        }
        if limit_bytes < LEAST_BYTES {
            return Err(failed!(Memory, "--memory {limit} is too little; the least is {least}"));
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = tuning.threads.0.map_or(cores.min(limit_bytes / (16 * MIB)), usize::from);
        let bytes = (limit_bytes / 256 / threads).clamp(16 << 10, 256 << 10);
        let portion =
            Portion { bytes, rows: bytes / 32, row_bytes: (limit_bytes / 32 / threads).clamp(bytes, MOST_ROW_BYTES) };
        // A worker has a batch in several forms at once, or a few copies of one very long row.
        let worker_bytes = (32 * bytes).max(6 * portion.row_bytes);
        let ledger = Ledger::new(limit_bytes);
        let held = ledger.reserve(threads.saturating_mul(worker_bytes).saturating_add(PROGRAM_BYTES), "the threads")?;

        if tuning.queue_depth.0.is_some_and(|depth| depth.get() > Disk::MAX_QUEUE_DEPTH) {
            return Err(usage!("--queue-depth is at most {}", Disk::MAX_QUEUE_DEPTH));
        }
        let disk = Disk::open(DiskConfig {
            backend: tuning.io,
            queue_depth: tuning.queue_depth.0.map(usize::from).or((tuning.probe == ProbeMethod::Row).then_some(1)),
            page_cache: tuning.page_cache,
            free_memory_bytes: available as u64 / 2,
            ..DiskConfig::new(cache_dir(tuning).unwrap_or_else(|| "/var/tmp".into()))
        })?;
        let budget = Self { limit_bytes, ledger, threads, portion, disk, tuning: tuning.clone(), held: held.into() };
        budget.store_config(0, 1).map(|_| budget)
    }

    /// Sets memory aside for the rest of the run.
    pub fn hold(&self, bytes: usize, what: &'static str) -> Result<()> {
        self.held.lock().merge(self.ledger.reserve(bytes, what)?);
        Ok(())
    }

    /// The most that the rows found for one batch may take.
    pub fn found_bytes(&self) -> usize {
        4 * self.portion.bytes
    }

    /// The settings for a store of about `table_bytes` that has `memory_bytes`.
    pub fn store_config(&self, table_bytes: u64, memory_bytes: usize) -> Result<Config> {
        // The page table, at 16 bytes a page, gets at most an eighth of the memory.
        let roomy =
            (table_bytes.saturating_mul(128) / memory_bytes.max(1) as u64).clamp(4096, 65_536).next_power_of_two();
        let bytes = self.tuning.page_size.0.map_or(roomy, |size| size.0 as u64);
        Ok(Config {
            page_size: PageSize::new(bytes)
                .ok_or_else(|| usage!("--page-size must be a power of two from 4KiB to 64KiB"))?,
            eviction: self.tuning.eviction.unwrap_or_default(),
            index_pool_bytes: self.tuning.index_cache.0.map(|size| size.0),
            data_pool_bytes: self.tuning.data_cache.0.map(|size| size.0),
            has_reach: false,
        })
    }

    /// Divides what is left among stores of these estimated sizes: small ones get enough, large ones equal shares.
    pub fn divide(&self, table_bytes: &[Option<u64>]) -> Result<Vec<Reservation>> {
        let fixed: usize =
            [self.tuning.index_cache.0, self.tuning.data_cache.0].iter().flatten().map(|size| size.0).sum();
        let least = (lookaside_store::btree::Store::LEAST_BYTES + 2 * MIB)
            .max(lookaside_store::btree::Store::LEAST_BYTES.saturating_add(fixed).saturating_add(fixed / 32));
        drop(self.ledger.reserve(least.saturating_mul(table_bytes.len()), "the caches")?);
        let need = |store: usize| {
            table_bytes[store]
                .map_or(usize::MAX, |bytes| (bytes as usize).saturating_mul(3).saturating_add(least + 48 * MIB))
        };
        let mut order: Vec<_> = (0..table_bytes.len()).collect();
        order.sort_by_key(|&store| need(store));
        let mut shares = Vec::new();
        for (done, &store) in order.iter().enumerate() {
            let equal = self.ledger.left() / (order.len() - done);
            let modest = table_bytes[store]
                .map_or(equal, |bytes| (bytes as usize).saturating_mul(3).saturating_add(least).max(equal / 4));
            let bytes = if done + 1 == order.len() { equal } else { equal.min(need(store)).min(modest) };
            shares.push((store, self.ledger.reserve(bytes, "a cache")?));
        }
        shares.sort_by_key(|share| share.0);
        Ok(shares.into_iter().map(|share| share.1).collect())
    }

    /// A file in the cache folder that has no name.
    pub fn temporary_file(&self) -> Result<std::fs::File> {
        self.disk.create_dir()?;
        tempfile::tempfile_in(self.disk.dir()).doing("create a temporary file in", self.disk.dir().display())
    }

    /// The disk, for a cache that must be found again.
    pub fn lasting_disk(&self) -> Result<&Disk> {
        cache_dir(&self.tuning)
            .map(|_| &self.disk)
            .ok_or_else(|| usage!("there is no home folder to keep caches in; give --cache-dir"))
    }
}

fn cache_dir(tuning: &Tuning) -> Option<PathBuf> {
    let from_environment = || std::env::var_os("LOOKASIDE_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let in_home = || {
        dirs::data_dir().filter(|_| dirs::home_dir().is_some_and(|home| home.is_dir())).map(|dir| dir.join("lookaside"))
    };
    tuning.cache_disk.clone().or(tuning.cache_dir.clone()).or_else(from_environment).or_else(in_home)
}

/// The least of what the machine, the container and the address space limit leave.
fn available_bytes() -> usize {
    let machine = procfs::Meminfo::current().ok().and_then(|memory| memory.mem_available);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // Malloc's arenas and the threads' stacks take address space far beyond what they touch.
    let address_space = rustix::process::getrlimit(rustix::process::Resource::As).current.map(|bytes| bytes / 2);
    [machine, container_bytes(Path::new("/sys/fs/cgroup"), &groups), address_space]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(1 << 30) as usize
}

/// The least room under any enclosing cgroup's limit. File pages can be dropped, unless they are tmpfs's.
fn container_bytes(root: &Path, groups: &str) -> Option<u64> {
    let room = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, used) = match controllers {
            "" => (root.to_owned(), ["anon ", "shmem "]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), ["total_rss ", "total_shmem "])
            }
            _ => return None,
        };
        let room_in = |group: &Path| {
            let read = |name| std::fs::read_to_string(root.join(group).join(name)).unwrap_or_default();
            let stat = read("memory.stat");
            let count = |name| stat.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
            let own = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| read(name).trim().parse().ok());
            // Under version 1, a container may not see the group that has the limit.
            let limit = own.into_iter().chain([count("hierarchical_memory_limit ")]).flatten().min()?;
            Some(limit.saturating_sub(used.into_iter().filter_map(count).sum()))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room_in).min()
    };
    groups.lines().filter_map(room).min()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tightest_enclosing_cgroup_sets_the_limit() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("a/memory.max", "1000\n"),
            ("a/memory.stat", "anon 60\nfile 800\nshmem 40\n"),
            ("h/memory.high", "300\n"),
            ("memory/y/memory.stat", "hierarchical_memory_limit 200\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ];
        for (name, contents) in files {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), contents).unwrap();
        }
        assert_eq!(super::container_bytes(root.path(), "0::/a/b\n"), Some(900));
        assert_eq!(super::container_bytes(root.path(), "3:cpu:/a\n4:memory:/docker/x\n"), Some(500));
        assert_eq!(super::container_bytes(root.path(), "0::/h\n"), Some(300));
        assert_eq!(super::container_bytes(root.path(), "4:memory:/y\n"), Some(200));
        assert_eq!(super::container_bytes(root.path(), "0::/c\n"), None);
    }
}
