//! Keeps a worker on its card's NUMA node. Linux puts a page on the node that first touches it,
//! so the worker's pinned memory lies there too.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Sets the CPU affinity of the calling thread, which later threads inherit. If the process may use no CPU of the
/// card's node, nothing changes.
pub fn bind_to_numa_node(pci_address: &str) {
    let list = format!("/sys/bus/pci/devices/{pci_address}/local_cpulist");
    let ourselves = Pid::from_raw(0);
    let allowed = sched_getaffinity(ourselves).ok();
    let near = std::fs::read_to_string(list).ok().zip(allowed).and_then(|(list, allowed)| among(&list, &allowed));
    if let Some(Err(error)) = near.map(|near| sched_setaffinity(ourselves, &near)) {
        tracing::warn!(%error, "the worker cannot move to its card's NUMA node");
    }
}

/// The allowed CPUs in a list like `0-7,16`, or `None` if there are none.
fn among(list: &str, allowed: &CpuSet) -> Option<CpuSet> {
    let mut near = CpuSet::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for cpu in (first.parse().ok()?..=last.parse().ok()?).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
            near.set(cpu).ok()?;
        }
    }
    Some(near).filter(|near| *near != CpuSet::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_stays_within_the_cpus_that_it_was_given() {
        let set = |cpus: &[usize]| {
            let mut set = CpuSet::new();
            cpus.iter().for_each(|&cpu| set.set(cpu).unwrap());
            set
        };
        assert_eq!(among("0-7,16\n", &set(&[6, 7, 8, 16])), Some(set(&[6, 7, 16])));
        assert_eq!((among("0-7", &set(&[8])), among("\n", &set(&[8]))), (None, None));
    }
}
