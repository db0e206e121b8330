//! What an operator decides.

use std::sync::Arc;
use std::time::Duration;

use super::host::Budget;
use super::policy::Policy;
use super::scheduler::CACHE_FLOOR_SEGMENTS;
use crate::backend::Backend;
use crate::failure::Result;
use crate::filecoin::{DigestCache, Kind, ParamCache, Statement};
use crate::groth16::STRIPE_BYTES;

/// A longer segment would take too long to pin within one step.
const MAX_SEGMENT_BYTES: usize = 64 * STRIPE_BYTES;
/// A card that is sold as 16 GB reports at least 14.6 GiB, and one of 12 GB less than 12 GiB.
const LARGE_CARD_BYTES: u64 = 14 << 30;

#[derive(Clone)]
pub struct Settings {
    pub params: ParamCache,
    pub digests: DigestCache,
    /// Queued and running jobs together. PoSts count apart from sealing, so sealing cannot crowd them out.
    pub max_jobs: usize,
    pub max_request_bytes: usize,
    /// For the requests of one urgency that are arriving or waiting to be parsed.
    pub max_queued_bytes: usize,
    /// The size of each urgency's thread pool. Rayon takes zero to mean one thread for each core.
    pub synthesis_threads: usize,
    /// The bytes of host memory for circuits, the segment cache, requests and witnesses.
    pub budget: u64,
    pub segment_bytes: usize,
    /// The bytes that are left free on each card for other programs. With `None` they follow from the card's size.
    pub vram_reserve: Option<u64>,
    /// A circuit gives back all its VRAM but its tables once a device has not used it for this long.
    pub release_after: Option<Duration>,
    /// A circuit counts as idle, for eviction, once it has had no job for this long.
    pub min_idle: Duration,
    /// Whether the CPU also makes a WinningPoSt that no card has finished in time.
    pub has_cpu_backup: bool,
    /// How often the parameter files are checked for a change.
    pub watch_period: Duration,
    pub delays: Delays,
}

/// How long the engine waits before it tries something again, or in another way.
#[derive(Clone, Copy)]
pub struct Delays {
    /// After a failure to open or to load, since the driver or another program may need a moment.
    pub retry: Duration,
    /// Between attempts to find a better placement for a circuit that streams.
    pub replan: Duration,
    /// Before a benched device is tested again.
    pub bench: Duration,
    /// Between looks at a circuit that waits for its tables, or for memory from the cache.
    pub poll: Duration,
    /// A file counts as stalled while a read of it has lasted this long, and other work then goes ahead of its jobs.
    pub stall: Duration,
    /// From a job's arrival until the CPU makes it too.
    pub backup: Duration,
    /// Between the attempts of a PoSt that waits out trouble.
    pub persistence: Duration,
    /// Before a preload that has failed is tried again.
    pub preload: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        Self {
            retry: Duration::from_millis(500),
            replan: Duration::from_secs(300),
            bench: Duration::from_secs(300),
            poll: Duration::from_millis(10),
            stall: Duration::from_secs(10),
            backup: Duration::from_secs(1),
            persistence: Duration::from_secs(5),
            preload: Duration::from_secs(30),
        }
    }
}

impl Settings {
    /// The defaults.
    pub fn new(params: ParamCache, budget: u64) -> Self {
        Self {
            params,
            digests: DigestCache::default(),
            max_jobs: 128,
            // The most that Curio sends.
            max_request_bytes: 256 << 20,
            max_queued_bytes: (budget / 16).min(2 << 30) as usize,
            synthesis_threads: 0,
            budget,
            segment_bytes: segment_bytes(budget),
            vram_reserve: None,
            release_after: None,
            min_idle: Duration::from_secs(300),
            has_cpu_backup: true,
            watch_period: Duration::from_millis(500),
            delays: Delays::default(),
        }
    }

    pub fn has_cpu_backup_for(&self, kind: Kind) -> bool {
        self.has_cpu_backup && Policy::of(kind).has_cpu_backup
    }

    /// By default a large card leaves room for a Snap's encoding, and a small one only for Curio's trees.
    /// `docs/rigs.md` has what those tasks take.
    pub fn vram_reserve_on(&self, card_bytes: u64) -> u64 {
        self.vram_reserve.unwrap_or(if card_bytes >= LARGE_CARD_BYTES { 3 << 30 } else { 2 << 30 })
    }

    /// The memory budget, with nothing reserved yet.
    pub fn new_budget(&self) -> Arc<Budget> {
        let cache_floor = (CACHE_FLOOR_SEGMENTS * self.segment_bytes) as u64;
        Budget::new(self.budget, cache_floor, Statement::reading_bytes(self.max_queued_bytes))
    }
}

/// A power of two of stripes, and few enough that the cache's floor is at most a sixth of the budget. Longer segments make
/// fewer and longer bit sums, each of which takes the host some milliseconds.
fn segment_bytes(budget: u64) -> usize {
    let stripes = budget as usize / 6 / CACHE_FLOOR_SEGMENTS / STRIPE_BYTES;
    (STRIPE_BYTES << stripes.max(1).ilog2()).min(MAX_SEGMENT_BYTES)
}

/// Opens a device and runs its self-test: at the start, and again after each fault.
pub type Opener = Box<dyn Fn() -> Result<Box<dyn Backend>> + Send>;

pub struct DeviceSpec {
    pub ordinal: usize,
    pub uuid: Option<String>,
    /// The kinds of proof that the device takes.
    pub kinds: Vec<Kind>,
    /// The most VRAM that the device may take.
    pub vram_limit: Option<u64>,
    pub opener: Opener,
}
