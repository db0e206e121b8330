//! The daemon's use of memory, as Linux counts it.

use super::Budget;
use crate::engine::report::status::Memory;

/// `workers` are the ids of the worker processes.
pub fn memory_status(workers: &[u32], budget: &Budget) -> Memory {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let processes: Vec<String> =
        workers.iter().chain(&[std::process::id()]).map(|process| read(&format!("/proc/{process}/status"))).collect();
    let sum = |key| processes.iter().map(|status| bytes(status, key)).sum();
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
