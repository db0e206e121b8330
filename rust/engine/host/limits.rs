//! How much memory the daemon may take.

use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};

use super::memory::{bytes, number};

/// The tightest of the host's RAM, this process's `RLIMIT_DATA` and every cgroup that it is in. In bytes.
#[derive(Clone, Copy)]
pub struct MemoryLimits {
    /// The host's RAM.
    pub total: u64,
    /// Beyond this the process would be killed or throttled, even if nothing else ran.
    pub limit: u64,
    /// The limit, less what other processes use now. Their page cache counts as available, and so does
    /// the part of ZFS's cache that it gives back.
    pub available: u64,
}

/// Where a version of cgroups keeps a group's memory figures.
struct CgroupFiles {
    limits: &'static [&'static str],
    usage: &'static str,
    /// Marks the keys in `memory.stat` that include the group's descendants.
    stat_prefix: &'static str,
}

const CGROUP_V1: CgroupFiles =
    CgroupFiles { limits: &["memory.limit_in_bytes"], usage: "memory.usage_in_bytes", stat_prefix: "total_" };
const CGROUP_V2: CgroupFiles =
    CgroupFiles { limits: &["memory.max", "memory.high"], usage: "memory.current", stat_prefix: "" };

impl MemoryLimits {
    pub fn detect() -> Self {
        let Self { total, limit, available } = Self::under(Path::new("/"));
        let own = getrlimit(Resource::RLIMIT_DATA).map_or(u64::MAX, |(soft, _)| soft);
        Self { total, limit: limit.min(own), available: available.min(own) }
    }

    fn under(root: &Path) -> Self {
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let host = read(&root.join("proc/meminfo"));
        let total = bytes(&host, "MemTotal:");
        let available =
            bytes(&host, "MemAvailable:") + yielding_zfs_cache(&read(&root.join("proc/spl/kstat/zfs/arcstats")));
        let mut limits = Self { total, limit: total, available: available.min(total) };
        for (folder, is_version_2) in cgroup_folders(root, "memory") {
            let files = if is_version_2 { CGROUP_V2 } else { CGROUP_V1 };
            let file = |name: &str| read(&folder.join(name));
            let stated = files.limits.iter().filter_map(|name| file(name).trim().parse::<u64>().ok());
            let Some(limit) = stated.min().filter(|&limit| limit < total) else { continue };
            let stat = file("memory.stat");
            let cache =
                ["active_file ", "inactive_file "].map(|key| number(&stat, &format!("{}{key}", files.stat_prefix)));
            let used = number(&file(files.usage), "").saturating_sub(cache.iter().sum());
            limits.limit = limits.limit.min(limit);
            limits.available = limits.available.min(limit.saturating_sub(used));
        }
        limits
    }
}

/// The folders of this process's cgroups for a controller and of all above them, each with whether it is of version 2.
/// A container may see its own group at the top, and the groups between not at all.
pub fn cgroup_folders(root: &Path, controller: &str) -> Vec<(PathBuf, bool)> {
    let mut folders = Vec::new();
    for line in std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        if let [_, mount, group] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && ["", controller].contains(&mount)
        {
            let groups = Path::new(group.trim_start_matches('/')).ancestors();
            folders.extend(groups.map(|group| (root.join("sys/fs/cgroup").join(mount).join(group), mount.is_empty())));
        }
    }
    folders
}

/// Linux counts ZFS's cache (the ARC) as used, though it shrinks to `c_min` when programs need the memory. Each line of
/// `arcstats` is a name, a type and a value.
fn yielding_zfs_cache(arcstats: &str) -> u64 {
    let value =
        |key: &str| arcstats.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().nth(1)?.parse().ok());
    value("size ").zip(value("c_min ")).map_or(0, |(size, least)| u64::saturating_sub(size, least))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 80 kB\n")].iter().chain(files) {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), text).unwrap();
        }
        let MemoryLimits { limit, available, .. } = MemoryLimits::under(root.path());
        (limit, available)
    }

    #[test]
    fn the_tightest_of_the_host_and_the_cgroups_counts() {
        assert_eq!(limits(&[]), (100 << 10, 80 << 10));
        let version_2 = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "9000\n"),
            ("sys/fs/cgroup/a/memory.current", "5000\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 1000\ninactive_file 3000\nactive_file 1000\n"),
        ];
        assert_eq!(limits(&version_2), (9000, 8000));
        let version_1 = [
            ("proc/self/cgroup", "3:cpu:/\n2:memory:/docker/unseen\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"),
        ];
        assert_eq!(limits(&version_1), (7000, 4500));
    }

    #[test]
    fn memory_high_is_a_limit() {
        let group = [("proc/self/cgroup", "0::/a\n"), ("sys/fs/cgroup/a/memory.high", "6000\n")];
        for max in ["max\n", "9000\n"] {
            assert_eq!(limits(&[group[0], group[1], ("sys/fs/cgroup/a/memory.max", max)]), (6000, 6000));
        }
    }

    #[test]
    fn what_zfs_would_give_back_is_available() {
        let arcstats = "name   type data\nc_min   4    1024\nc_max   4    50000\nsize    4    11264\nl2_size 4    7\n";
        assert_eq!(limits(&[("proc/spl/kstat/zfs/arcstats", arcstats)]), (100 << 10, 90 << 10));
    }
}
