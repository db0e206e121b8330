//! The host's memory and cores.

mod budget;
mod limits;
mod memory;
mod pools;

pub use self::budget::{Budget, Reservation};
pub use self::limits::MemoryLimits;
pub use self::memory::memory_status;
pub use self::pools::{BlockingWork, Executor, ThreadPools};
