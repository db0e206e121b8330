//! The CPU back end: plain, multi-threaded, and the reference for the GPU's.

mod affine_buckets;
mod arithmetic;
mod bases;
mod msm;
mod multiples;
mod quotient;
mod steps;
mod task;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

pub use self::arithmetic::CpuArithmetic;
pub use self::bases::HostBases;
pub use self::multiples::CpuMultiples;
use crate::backend::{
    Backend, Bases, CacheMemory, CachedSegment, Cursor, DeviceReport, Needs, Outlook, Placement, Progress, Prover,
    WorkspaceNeeds,
};
use crate::failure::Result;
use crate::groth16::{PerMsm, Segments, Task};
use crate::r1cs::Template;

pub struct CpuBackend;

impl Backend for CpuBackend {
    fn report(&self) -> Result<DeviceReport> {
        Ok(DeviceReport { name: format!("CPU, {} threads", rayon::current_num_threads()), ..DeviceReport::default() })
    }

    /// All bases are kept in memory, and so is the solution of a task's partial witness.
    fn needs(&self, template: &Template, &Bases { ref source, segments }: &Bases) -> Needs {
        let solution_bytes = template.solver.as_ref().map_or(0, |_| template.layout().bytes() as u64);
        Needs {
            tables: HostBases::bytes(template, source.basis) + solution_bytes,
            workspace: WorkspaceNeeds::default(),
            segments,
            segment_sizes: vec![0; segments.count()],
            is_dense: PerMsm::default(),
        }
    }

    fn load(&self, template: &Arc<Template>, bases: &Bases, cache: &Arc<CacheMemory>) -> Result<Box<dyn Prover>> {
        Ok(Box::new(CpuProver {
            template: template.clone(),
            bases: Arc::new(HostBases::new(template, bases.source.clone())?),
            segments: bases.segments,
            cache: cache.clone(),
            unloaded: (0..bases.segments.count()).collect(),
            task: None,
        }))
    }

    /// It reads a buffer only within a call, and pins none.
    fn release_buffers(&self, _: &[usize]) -> Result<()> {
        Ok(())
    }
}

struct CpuProver {
    template: Arc<Template>,
    /// Shared only with the task.
    bases: Arc<HostBases>,
    segments: Segments,
    cache: Arc<CacheMemory>,
    /// The segments whose points are still to be loaded.
    unloaded: Vec<usize>,
    task: Option<LocalBoxFuture<'static, Result<Progress>>>,
}

impl Prover for CpuProver {
    fn has_tables(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Its memory is the same for every placement.
    fn place(&mut self, _: &Placement) -> Result<Vec<usize>> {
        self.stop();
        Ok(self.unloaded.clone())
    }

    fn load_segments(&mut self, offered: &[CachedSegment]) -> Result<usize> {
        let Some(&CachedSegment { segment, buffer }) = offered.first() else { return Ok(0) };
        let piece = self.segments.piece(segment);
        let bases = Arc::get_mut(&mut self.bases).expect("no task is under way");
        bases.load(&piece, &self.cache.map(buffer, piece.bytes())?)?;
        self.unloaded.retain(|&other| other != segment);
        Ok(1)
    }

    fn start(&mut self, task: Task, _: Outlook) -> Result<()> {
        self.task = Some(task::sums(self.template.clone(), self.bases.clone(), task).boxed_local());
        Ok(())
    }

    fn step(&mut self, _: &[CachedSegment]) -> Result<Progress> {
        let task = self.task.as_mut().ok_or_else(|| failure!(Internal, "there is no task to take a step of"))?;
        let Some(outcome) = task.now_or_never() else { return Ok(Progress::Unfinished(Cursor::default())) };
        self.stop();
        outcome
    }

    fn stop(&mut self) {
        self.task = None;
    }
}
