//! How much memory the machine and the container leave.

use std::path::Path;

use procfs::Current;

/// The least of what the machine, the container and the address space limit leave.
pub fn available_bytes() -> usize {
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
