//! The host's memory and cores.

mod budget;
mod limits;
mod memory;
mod pools;

pub use self::budget::{Budget, Reservation};
pub use self::limits::MemoryLimits;
pub use self::memory::memory_status;
#[cfg(test)]
pub use self::pools::Work;
pub use self::pools::{Executor, ThreadPools};
