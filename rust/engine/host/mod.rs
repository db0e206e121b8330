//! The host's memory and cores.

mod budget;
mod footprint;
mod limits;
mod memory;
mod plan;
mod pools;
#[cfg(test)]
mod tests;

pub use self::budget::{Budget, Holder, Reservation};
pub use self::footprint::Footprint;
pub use self::limits::{MemoryLimits, cgroup_folders};
pub use self::memory::memory_status;
pub use self::plan::{Capacity, MemoryPlan};
pub use self::pools::{BlockingWork, Executor, ThreadPools};
