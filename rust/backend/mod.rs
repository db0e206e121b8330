//! What a device does for the engine: it holds parameters, and runs tasks in short steps.

#[cfg(test)]
pub mod conformance;
mod placement;

use std::fs::File;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::placement::{Needs, Placement};
use crate::failure::Result;
use crate::groth16::{Basis, Source, Sums, Task};
use crate::r1cs::Template;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceReport {
    pub name: String,
    pub memory: DeviceMemory,
    /// The bytes of bases and witnesses that have been uploaded since the device was opened.
    pub uploaded_bytes: u64,
    /// The process id, if the device runs in a process of its own.
    pub process: Option<u32>,
}

/// The memory that a device works in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceMemory {
    #[default]
    Host,
    Card {
        total_bytes: u64,
        free_bytes: u64,
    },
}

pub trait Backend {
    fn report(&self) -> Result<DeviceReport>;

    fn needs(&self, template: &Template, basis: Basis) -> Needs;

    /// Allocates all the memory that the circuit's tasks will need. `host_copy` is an anonymous file for the
    /// placement's pinned bases, which other devices may share.
    fn load(
        &self,
        template: &Arc<Template>,
        source: &Source,
        placement: &Placement,
        host_copy: Option<File>,
    ) -> Result<Box<dyn Prover>>;
}

/// A circuit that stays on one device until this is dropped. It runs one task at a time. Other circuits may use the
/// device between any two steps of a task or of loading.
pub trait Prover {
    /// Runs one step of loading. The last step returns the number of bytes that were pinned, and no task may start
    /// before it.
    fn load_more(&mut self) -> Result<Option<u64>>;

    /// Makes this the current task, and abandons any unfinished one.
    fn start(&mut self, task: Task) -> Result<()>;

    /// Runs one step of the current task. The last step returns the task's sums, one for each witness.
    fn step(&mut self) -> Result<Option<Vec<Sums>>>;

    /// Abandons the current task, and releases its witnesses.
    fn stop(&mut self);
}
