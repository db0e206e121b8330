//! How much memory the daemon may take.

use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};

use crate::engine::host::memory::{bytes, number};

/// What this process may have, by the host, by its own limit and by every cgroup that it is in.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The host's.
    pub total: u64,
    /// Beyond this it would be killed, whatever else ran.
    pub limit: u64,
    /// Less what others use now. Their page cache can be taken from them.
    pub available: u64,
}

impl Allowance {
    pub fn detect() -> Self {
        let Self { total, limit, available } = Self::under(Path::new("/"));
        let own = getrlimit(Resource::RLIMIT_DATA).map_or(u64::MAX, |(soft, _)| soft);
        Self { total, limit: limit.min(own), available: available.min(own) }
    }

    fn under(root: &Path) -> Self {
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let host = read(&root.join("proc/meminfo"));
        let total = bytes(&host, "MemTotal:");
        let mut allowance = Self { total, limit: total, available: bytes(&host, "MemAvailable:") };
        for line in read(&root.join("proc/self/cgroup")).lines() {
            let (mount, group, [limit, used, cached]) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => ("", group, ["memory.max", "memory.current", ""]),
                [_, "memory", group] => ("memory", group, ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"]),
                _ => continue,
            };
            // A container may see its own group at the top, and the groups between not at all.
            for group in Path::new(group.trim_start_matches('/')).ancestors() {
                let file = |name: &str| read(&root.join("sys/fs/cgroup").join(mount).join(group).join(name));
                let Ok(limit) = file(limit).trim().parse::<u64>() else { continue };
                let cache = ["active_file ", "inactive_file "]
                    .map(|key| number(&file("memory.stat"), &format!("{cached}{key}")));
                let used = number(&file(used), "").saturating_sub(cache.iter().sum());
                allowance.limit = allowance.limit.min(limit);
                allowance.available = allowance.available.min(limit.saturating_sub(used));
            }
        }
        allowance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowance(files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 80 kB\n")].iter().chain(files) {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), text).unwrap();
        }
        let Allowance { limit, available, .. } = Allowance::under(root.path());
        (limit, available)
    }

    #[test]
    fn the_tightest_of_the_host_and_the_cgroups_counts() {
        assert_eq!(allowance(&[]), (100 << 10, 80 << 10));
        let version_2 = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "9000\n"),
            ("sys/fs/cgroup/a/memory.current", "5000\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 1000\ninactive_file 3000\nactive_file 1000\n"),
        ];
        assert_eq!(allowance(&version_2), (9000, 8000));
        let version_1 = [
            ("proc/self/cgroup", "3:cpu:/\n2:memory:/docker/unseen\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"),
        ];
        assert_eq!(allowance(&version_1), (7000, 4500));
    }
}
