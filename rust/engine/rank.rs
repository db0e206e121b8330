//! The one order of work. Jobs wait by rank for a thread, for a permit and for a device.

use std::time::Duration;

use tokio::time::Instant;

use super::policy::{Policy, Urgency};
use crate::filecoin::Kind;

/// Each level of priority counts as this much age, so the lowest is late but never starves.
const AGE_PER_LEVEL: Duration = Duration::from_secs(600);

/// The caller's choice. It orders jobs of the same urgency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Critical,
    High,
    #[default]
    Normal,
    Low,
}

/// The lowest rank goes first. Work of equal rank goes in the order in which it began to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    /// The time of arrival, moved later for each level that the priority is below `Critical`.
    adjusted_arrival: Instant,
    pub priority: Priority,
}

impl Rank {
    pub fn of_job(kind: Kind, priority: Priority, arrived: Instant) -> Self {
        Self::new(Policy::of(kind).urgency, priority, arrived)
    }

    /// For a load that no job is waiting for.
    pub fn of_preload(kind: Kind, requested: Instant) -> Self {
        Self::new(Policy::of(kind).preload_urgency, Priority::Normal, requested)
    }

    fn new(urgency: Urgency, priority: Priority, arrived: Instant) -> Self {
        Self { urgency, adjusted_arrival: arrived + AGE_PER_LEVEL * priority as u32, priority }
    }
}
