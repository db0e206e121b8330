//! What an operator decides.

use std::sync::Arc;
use std::time::Duration;

use super::policy::Policy;
use crate::backend::Backend;
use crate::failure::{Failure, Result};
use crate::filecoin::{DigestCache, Kind, ParamCache};
use crate::groth16::{STREAMED_SEGMENTS, STRIPE_BYTES};

/// A longer segment would take too long to pin within one step.
pub const MAX_SEGMENT_BYTES: usize = 64 * STRIPE_BYTES;
/// The reads of one file that may be under way together. One alone would leave a disk's queue short. A read that hangs
/// keeps its buffer, so it counts even after the file has been opened afresh.
pub const READS_PER_FILE: usize = 4;
/// The reads that may be under way for one circuit, over all its present and former files. It is above
/// [`READS_PER_FILE`] so that a replacement for a hung file can be read.
pub const READS_PER_CIRCUIT: usize = 2 * READS_PER_FILE;
/// The cache's floor: the buffers that a task needs to start, beside all the hung reads that one circuit can have, or
/// those of one file each for two circuits.
pub const CACHE_FLOOR_SEGMENTS: usize = STREAMED_SEGMENTS + READS_PER_CIRCUIT;
const LARGEST_FLOOR: u64 = (CACHE_FLOOR_SEGMENTS * MAX_SEGMENT_BYTES) as u64;
/// The cache's floor is at most this fraction of the budget.
const BUDGET_PER_FLOOR: u64 = 6;
/// A card that is sold as 16 GB reports at least 14.6 GiB, and one of 12 GB less than 12 GiB.
const LARGE_CARD_BYTES: u64 = 14 << 30;

#[derive(Clone)]
pub struct Settings {
    pub params: ParamCache,
    pub digests: DigestCache,
    /// Queued and running jobs together. PoSts count apart from sealing, so sealing cannot crowd them out.
    pub max_jobs: usize,
    pub max_request_bytes: usize,
    /// The size, as they are sent, of the requests that one kind's quota covers if there is room. Two of the largest
    /// size always count as within it.
    pub max_queued_bytes: usize,
    /// The size of each urgency's thread pool.
    pub synthesis_threads: usize,
    /// The bytes of host memory for circuits, the segment cache, requests and witnesses.
    pub budget: u64,
    /// Reads how much more RAM the host can spare now. It is negative while less than the safety margin is available.
    pub spare_memory: Arc<dyn Fn() -> i64 + Send + Sync>,
    pub segment_bytes: usize,
    /// The bytes that are left free on each card for other programs. With `None` they follow from the card's size.
    pub vram_reserve: Option<u64>,
    /// A circuit gives back all its VRAM but its tables once a device has not used it for this long.
    pub release_after: Option<Duration>,
    /// A circuit counts as idle, for eviction, once it has had no job for this long.
    pub min_idle: Duration,
    /// Whether the CPU also makes a WinningPoSt that no card has finished in time.
    pub has_cpu_backup: bool,
    /// The threads of the CPU backup, each of which takes memory.
    pub backup_threads: usize,
    /// How often the engine looks at what sends it no event, such as the parameter files.
    pub watch_period: Duration,
    pub delays: Delays,
}

/// How long the engine waits before it tries something again, or in another way.
#[derive(Clone, Copy)]
pub struct Delays {
    /// After a failure to open or to load, since the driver or another program may need a moment.
    pub retry: Duration,
    /// Between attempts to find a better placement or a better file for a circuit.
    pub replan: Duration,
    /// Before a benched device is tested again.
    pub bench: Duration,
    /// Between looks at a circuit that waits for its tables, or for memory from the cache.
    pub poll: Duration,
    /// An access to a file that lasts this long has stalled, and other work then goes ahead of the file's jobs.
    pub stall: Duration,
    /// From a job's arrival until the CPU makes it too.
    pub backup: Duration,
    /// The chain's epoch, after which a WinningPoSt fails.
    pub epoch: Duration,
    /// Between the attempts of a PoSt that waits out trouble.
    pub persistence: Duration,
    /// Before a preload or a digest that has failed is tried again. Either may read a whole file.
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
            epoch: Duration::from_secs(30),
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
            max_queued_bytes: 0,
            synthesis_threads: rayon::current_num_threads(),
            budget,
            spare_memory: Arc::new(|| i64::MAX),
            segment_bytes: segment_bytes(budget),
            vram_reserve: None,
            release_after: None,
            min_idle: Duration::from_secs(300),
            has_cpu_backup: true,
            backup_threads: rayon::current_num_threads(),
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

    /// The memory that the cache always has.
    pub fn cache_floor(&self) -> u64 {
        (CACHE_FLOOR_SEGMENTS * self.segment_bytes) as u64
    }

    /// The floor doubles at certain budgets. This bound on it has no such steps, so a larger budget never leaves less.
    pub fn planned_cache_floor(&self) -> u64 {
        (self.budget / BUDGET_PER_FLOOR).min(LARGEST_FLOOR).max(self.cache_floor())
    }

    /// The least budget that has this much beside the cache's floor.
    pub fn budget_for(&self, bytes: u64) -> u64 {
        bytes + bytes.div_ceil(BUDGET_PER_FLOOR - 1).min(LARGEST_FLOOR).max(self.cache_floor())
    }
}

/// A power of two of stripes. Longer segments make fewer and longer bit sums, each of which takes the host some
/// milliseconds.
fn segment_bytes(budget: u64) -> usize {
    let stripes = (budget / BUDGET_PER_FLOOR) as usize / CACHE_FLOOR_SEGMENTS / STRIPE_BYTES;
    (STRIPE_BYTES << stripes.max(1).ilog2()).min(MAX_SEGMENT_BYTES)
}

pub fn no_card_for(kind: Kind) -> Failure {
    Failure { is_lasting: true, ..failure!(Device, "no card is set to take {} (gpus.devices)", kind.name()) }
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
