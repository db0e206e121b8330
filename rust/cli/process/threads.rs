//! Sizes the thread pools, so that they fit the limit on processes and no proof ever fails for lack of a thread.

use std::num::NonZero;

use anyhow::{Context, ensure};
use nix::sys::resource::{Resource, getrlimit};

use crate::engine::{Urgency, cgroup_folders};

/// With this many, the host's part of a proof is far shorter than a card's.
const MOST_PER_POOL: usize = 32;
/// One for each urgency, one for the CPU backup, and rayon's global one. Each worker has a global one too.
const POOLS: usize = Urgency::ALL.len() + 2;
/// For the runtime, the log, and the accesses to files.
const OWN: usize = 64;
/// For a device's threads in the daemon, and its worker's and CUDA's own.
const PER_DEVICE: usize = 16;

/// Starts rayon's global pool, and returns the most threads that any pool may have.
pub fn plan(devices: usize) -> anyhow::Result<usize> {
    let (limit, name) = tightest_limit()?;
    let [fixed, pools] = [OWN + devices * PER_DEVICE, POOLS + devices];
    let most = limit.saturating_sub(fixed) / pools;
    ensure!(most > 0, "the limit on processes ({name}) leaves {limit} threads, and the daemon needs {}", fixed + pools);
    let wanted = wanted_per_pool();
    if most < wanted {
        let enough = fixed + pools * wanted;
        tracing::warn!(
            "the limit on processes ({name}) leaves {limit} threads, and {enough} would be faster: each pool gets {most}"
        );
    }
    start_global_pool(wanted.min(most)).map(|()| most)
}

pub fn start_global_pool(threads: usize) -> anyhow::Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
    pool.build_global().context("cannot start the threads (ulimit -u, TasksMax, pids.max)")
}

fn wanted_per_pool() -> usize {
    let named = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
    named.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get).min(MOST_PER_POOL)
}

/// The threads that may yet be started, and the limit's name.
fn tightest_limit() -> nix::Result<(usize, &'static str)> {
    let left_in = |folder: std::path::PathBuf| {
        let number = |name| std::fs::read_to_string(folder.join(name)).ok()?.trim().parse::<usize>().ok();
        Some((number("pids.max")?.saturating_sub(number("pids.current")?), "the cgroup's pids.max, TasksMax"))
    };
    let own = (getrlimit(Resource::RLIMIT_NPROC)?.0 as usize, "ulimit -u");
    Ok(cgroup_folders("/".as_ref(), "pids").into_iter().filter_map(|(folder, _)| left_in(folder)).fold(own, Ord::min))
}
