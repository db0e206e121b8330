//! The daemon's use of memory, as Linux counts it.

use super::Budget;
use crate::engine::report::status::Memory;

/// `workers` are the ids of the worker processes.
pub fn memory_status(workers: &[u32], budget: &Budget) -> Memory {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let own = read("/proc/self/status");
    let workers: Vec<String> = workers.iter().map(|process| read(&format!("/proc/{process}/status"))).collect();
    // What a worker shares, the cache and the witnesses, the daemon has mapped too.
    let unshared = |status: &String, key| bytes(status, key).saturating_sub(bytes(status, "RssShmem:"));
    let sum = |key| bytes(&own, key) + workers.iter().map(|status| unshared(status, key)).sum::<u64>();
    let host = read("/proc/meminfo");
    Memory {
        resident_bytes: sum("VmRSS:"),
        peak_resident_bytes: sum("VmHWM:"),
        host_total_bytes: bytes(&host, "MemTotal:"),
        host_available_bytes: bytes(&host, "MemAvailable:"),
        budget_bytes: budget.limit(),
        reserved_bytes: budget.reserved(),
    }
}

/// Reads a line like `VmRSS:  1234 kB`.
pub(super) fn bytes(table: &str, key: &str) -> u64 {
    number(table, key) << 10
}

/// The number that follows `key` at the start of a line, or zero if no line has the key.
pub(super) fn number(table: &str, key: &str) -> u64 {
    table.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
