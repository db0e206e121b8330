//! The daemon's use of memory, as Linux counts it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Summed over the daemon and its workers, so a page that they share counts twice.
    pub resident_bytes: u64,
    /// The sum of each process's own peak.
    pub peak_resident_bytes: u64,
    pub host_total_bytes: u64,
    pub host_available_bytes: u64,
    pub budget_bytes: u64,
    pub reserved_bytes: u64,
}

impl Memory {
    pub fn of(workers: impl Iterator<Item = u32>, budget_bytes: u64, reserved_bytes: u64) -> Self {
        let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
        let processes: Vec<String> =
            workers.chain([std::process::id()]).map(|process| read(format!("/proc/{process}/status"))).collect();
        let (sum, host) = (|key| processes.iter().map(|status| bytes(status, key)).sum(), read("/proc/meminfo".into()));
        Self {
            resident_bytes: sum("VmRSS:"),
            peak_resident_bytes: sum("VmHWM:"),
            host_total_bytes: bytes(&host, "MemTotal:"),
            host_available_bytes: bytes(&host, "MemAvailable:"),
            budget_bytes,
            reserved_bytes,
        }
    }
}

/// From a line like `VmRSS:  1234 kB`.
pub(in crate::engine) fn bytes(table: &str, key: &str) -> u64 {
    number(table, key) << 10
}

/// Zero if no line has the key.
pub(in crate::engine) fn number(table: &str, key: &str) -> u64 {
    table.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
