//! The memory that one circuit computes in, and what it holds between steps. No other circuit uses it, so a task
//! that is interrupted loses nothing.

mod layout;

use std::ops::Range;

pub use self::layout::{Areas, QuotientAreas, WorkspaceLayout};
use super::device::{Buffer, Gpu};
use super::quotient::HostChunks;
use super::store::StagingContents;
use crate::backend::WorkspaceSize;
use crate::failure::Result;
use crate::groth16::Msm;

pub struct Workspace {
    gpu: Gpu,
    layout: WorkspaceLayout,
    size: WorkspaceSize,
    memory: Buffer,
    /// Only a compact workspace uses it.
    pub host_chunks: HostChunks,
    pub contents: Contents,
}

#[derive(Default)]
pub struct Contents {
    pub witness: Option<UploadedWitness>,
    pub scalars: Option<Scalars>,
    pub staging: StagingContents,
}

/// The first `bytes` of the witness with this id.
#[derive(Clone, Copy)]
pub struct UploadedWitness {
    pub id: u64,
    pub bytes: usize,
    /// It was uploaded for an outlook, and no quotient has begun since.
    pub is_unused: bool,
}

/// What the passes can get their scalars from.
#[derive(PartialEq, Eq)]
pub enum Scalars {
    /// The quotient's scalars or, before the last of its parts is done, an intermediate vector.
    Quotient { parts_done: usize },
    /// The scalars of this MSM's wide sum.
    Wide(Msm),
    /// For bit sums: these bytes of each witness's bitmap, end to end.
    Bitmaps { witness_ids: Vec<u64>, bytes: Range<usize> },
}

impl Workspace {
    /// `None` if the placement gives the circuit no workspace.
    pub fn new(gpu: &Gpu, layout: WorkspaceLayout, size: WorkspaceSize) -> Result<Option<Self>> {
        if size == WorkspaceSize::None {
            return Ok(None);
        }
        let memory = gpu.allocate(size.bytes() as usize)?;
        let host_chunks = HostChunks::default();
        Ok(Some(Self { gpu: gpu.clone(), layout, size, memory, host_chunks, contents: Contents::default() }))
    }

    pub fn areas(&self) -> Areas {
        self.layout.areas(&self.gpu, self.size, self.memory.clone())
    }
}

/// An upload must not outlast the memory that it goes to.
impl Drop for Workspace {
    fn drop(&mut self) {
        // It fails only in a context that has faulted, where no copy goes on.
        let _ = self.gpu.driver.await_uploads();
    }
}
