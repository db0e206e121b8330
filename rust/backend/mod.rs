//! What a device does for the engine: it holds parameters, and runs tasks in short steps. It never reads a file.
//! The engine reads segments of bases into [`CacheMemory`], and offers them to the steps that need them.

mod cache_memory;
#[cfg(test)]
pub mod conformance;
mod deferred;
pub mod driver;
mod placement;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::cache_memory::{CacheMemory, CachedSegment};
pub use self::deferred::Deferred;
#[cfg(test)]
pub use self::placement::tests::small_needs;
pub use self::placement::{Needs, Placement, WorkspaceNeeds, WorkspaceSize};
use crate::failure::Result;
use crate::groth16::{Segments, Source, Sums, Task, Work};
use crate::r1cs::{BrokenBlocks, Template, Witness};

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

/// What a back end knows of a circuit's file. The path serves only to name the file in errors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bases {
    pub source: Source,
    pub segments: Segments,
}

pub trait Backend {
    fn report(&self) -> Result<DeviceReport>;

    fn needs(&self, template: &Template, bases: &Bases) -> Needs;

    /// Begins to make the circuit's tables, and returns at once. All of a back end's circuits must get the same `cache`.
    fn load(&self, template: &Arc<Template>, bases: &Bases, cache: &Arc<CacheMemory>) -> Result<Box<dyn Prover>>;

    /// Waits until the device reads none of the cache's buffers any more, and unpins these.
    fn release_buffers(&self, unpinned: &[usize]) -> Result<()>;
}

/// A circuit that stays on one device until this is dropped. It runs one task at a time. Every call is short, and
/// other circuits may use the device between any two.
pub trait Prover {
    /// No other method may be called until this has returned true.
    fn has_tables(&mut self) -> Result<bool>;

    /// Takes or gives back memory, and abandons any task. It returns the segments that must now be loaded before a
    /// task may read their bases.
    fn place(&mut self, placement: &Placement) -> Result<Vec<usize>>;

    /// Checks the points of the first few `offered` segments, keeps what the placement keeps of them, and returns
    /// how many segments that was. It needs a workspace, and no task may be under way.
    fn load_segments(&mut self, offered: &[CachedSegment]) -> Result<usize>;

    /// Makes this the current task, and abandons any unfinished one. It needs a workspace. The witnesses have the
    /// template's [`host_layout`](Template::host_layout).
    fn start(&mut self, task: Task, outlook: Outlook) -> Result<()>;

    /// Runs one step of the current task. `offered` are the next of the segments that the task streams and
    /// then those of its outlook ([`Needs::offers`]), in order, as far as they have been read.
    fn step(&mut self, offered: &[CachedSegment]) -> Result<Progress>;

    /// Abandons the current task, and releases its witnesses.
    fn stop(&mut self);
}

/// What the tasks after a task will probably need. A device may upload it while it runs that task, but never waits for
/// an offer of it.
#[derive(Clone, Default)]
pub struct Outlook {
    /// Their segments ascend, and follow those that the task streams.
    pub bit_sums: Vec<Work>,
    /// The next quotient's.
    pub witness: Option<Arc<Witness>>,
}

impl Outlook {
    /// One for each of a card's staging buffers.
    pub const MAX_BIT_SUMS: usize = 2;
}

#[derive(Serialize, Deserialize)]
pub enum Progress<S = Sums> {
    Unfinished(Cursor),
    /// One for each of the task's witnesses.
    Finished(Vec<S>),
    /// The task has ended without sums, since its partial witness has no solution. It has read no segment.
    Broken(BrokenBlocks),
}

impl<S> Progress<S> {
    pub fn map<T>(self, convert: impl Fn(&S) -> T) -> Progress<T> {
        match self {
            Self::Unfinished(cursor) => Progress::Unfinished(cursor),
            Self::Finished(sums) => Progress::Finished(sums.iter().map(convert).collect()),
            Self::Broken(blocks) => Progress::Broken(blocks),
        }
    }
}

/// How far an unfinished task has come in the segments that it streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The task has no more use for offers of the segments before this one.
    pub next: usize,
    /// The device may still be copying the segments from this one up to `next`, so their buffers must not change.
    pub copying_from: Option<usize>,
    /// The task can do nothing until it is offered its next segment.
    pub is_waiting: bool,
}
