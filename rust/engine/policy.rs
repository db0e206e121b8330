//! Everything that the engine does differently for each kind of proof.

use crate::filecoin::Kind;

/// More urgent work goes first wherever work waits, and interrupts less urgent work on a device.
/// Each urgency has its own threads and its own places in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Winning,
    Window,
    Sealing,
}

impl Urgency {
    pub const ALL: [Self; 3] = [Self::Winning, Self::Window, Self::Sealing];
}

/// How firmly a loaded circuit keeps its place. `planner/eviction.rs` has the rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// It gives up its workspace whenever that makes another circuit of its urgency faster.
    Evictable,
    /// While it is in use or preloaded, it keeps its workspace if the card has room for that beside sealing.
    Protected,
    /// It is loaded at the start, and stays.
    Permanent,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub urgency: Urgency,
    /// Jobs with a deadline are admitted while the daemon drains. Their tasks stay with the devices that have the
    /// circuit loaded, and never wait for it to be reloaded into a better placement.
    pub has_deadline: bool,
    /// The further batches that may hold their witnesses while a circuit streams, to share one pass over its bases.
    pub streaming_permits: usize,
    /// A block that is mined from a later proof earns nothing, and can be a consensus fault.
    pub ends_with_its_epoch: bool,
    /// Whether the CPU makes the proof too, if no card has finished it in time.
    pub has_cpu_backup: bool,
    pub retention: Retention,
    /// The urgency of a load that no job is waiting for.
    pub preload_urgency: Urgency,
    /// Among circuits that are preloaded together, a lower number loads first and so gets more VRAM.
    pub preload_order: u8,
}

impl Policy {
    pub fn of(kind: Kind) -> Self {
        let has_deadline = kind.is_post();
        match kind {
            Kind::WinningPoSt => Self {
                urgency: Urgency::Winning,
                has_deadline,
                streaming_permits: 0,
                ends_with_its_epoch: true,
                has_cpu_backup: true,
                retention: Retention::Permanent,
                preload_urgency: Urgency::Winning,
                preload_order: 0,
            },
            Kind::WindowPoSt => Self {
                urgency: Urgency::Window,
                has_deadline,
                streaming_permits: 0,
                ends_with_its_epoch: false,
                has_cpu_backup: false,
                retention: Retention::Protected,
                preload_urgency: Urgency::Sealing,
                // Preloaded last: it runs once in half an hour at most, so sealing gains more from the VRAM.
                preload_order: 3,
            },
            Kind::PoRep => Self {
                urgency: Urgency::Sealing,
                has_deadline,
                streaming_permits: 2,
                ends_with_its_epoch: false,
                has_cpu_backup: false,
                retention: Retention::Evictable,
                preload_urgency: Urgency::Sealing,
                preload_order: 1,
            },
            Kind::Snap => Self {
                urgency: Urgency::Sealing,
                has_deadline,
                streaming_permits: 2,
                ends_with_its_epoch: false,
                has_cpu_backup: false,
                retention: Retention::Evictable,
                preload_urgency: Urgency::Sealing,
                preload_order: 2,
            },
        }
    }
}
