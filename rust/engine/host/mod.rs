//! The host's memory and cores.

pub mod budget;
pub mod limits;
pub mod memory;
pub mod pools;
