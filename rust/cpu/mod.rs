//! The CPU back end: plain, multi-threaded, and the reference for the GPU's.

mod affine_buckets;
mod arithmetic;
mod bases;
mod msm;
mod multiples;
mod quotient;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub use self::arithmetic::CpuArithmetic;
pub use self::bases::HostBases;
pub use self::multiples::CpuMultiples;
use crate::backend::{
    Backend, Bases, CacheMemory, CachedSegment, Cursor, DeviceReport, Needs, Outlook, Placement, Progress, Prover,
    WorkspaceNeeds,
};
use crate::failure::Result;
use crate::groth16::{Msm, PerMsm, Segments, Sums, Task, Work};
use crate::r1cs::{Fr, Template, Witness};

/// The bases of one step. Smaller steps would make the MSMs slower.
const STEP_BASES: usize = 1 << 20;

/// Long work asks this now and then, and stops early once it holds.
pub type IsCancelled<'a> = &'a (dyn Fn() -> bool + Sync);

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
            bases: HostBases::new(template, bases.source.clone())?,
            segments: bases.segments,
            cache: cache.clone(),
            unloaded: (0..bases.segments.count()).collect(),
            task: ActiveTask::default(),
        }))
    }

    /// It reads a buffer only within a call, and pins none.
    fn release_buffers(&self, _: &[usize]) -> Result<()> {
        Ok(())
    }
}

struct CpuProver {
    template: Arc<Template>,
    bases: HostBases,
    segments: Segments,
    cache: Arc<CacheMemory>,
    /// The segments whose points are still to be loaded.
    unloaded: Vec<usize>,
    task: ActiveTask,
}

/// The work that is left of a task, and its sums so far. The default has no work.
#[derive(Default)]
struct ActiveTask {
    witnesses: Vec<Arc<Witness>>,
    steps: VecDeque<Step>,
    quotient: Vec<Fr>,
    sums: Vec<Sums>,
}

enum Step {
    /// Replaces a partial witness by the whole one, and does nothing to any other. A bit sum needs no such step.
    Solve,
    Quotient,
    Msm(Msm, Range<usize>),
    BitSums(Msm, Range<usize>),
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
        self.bases.load(&piece, &self.cache.map(buffer, piece.bytes())?)?;
        self.unloaded.retain(|&other| other != segment);
        Ok(1)
    }

    fn start(&mut self, task: Task, _: Outlook) -> Result<()> {
        let pieces = |bases: Range<usize>| {
            bases.clone().step_by(STEP_BASES).map(move |first| first..bases.end.min(first + STEP_BASES))
        };
        let steps_of = |msm: Msm| pieces(0..self.segments.lengths[msm]).map(move |bases| Step::Msm(msm, bases));
        let steps = match task.work {
            Work::Quotient => [Step::Solve, Step::Quotient].into_iter().chain(steps_of(Msm::H)).collect(),
            Work::WideSums => [Step::Solve].into_iter().chain(Msm::OF_WITNESS.into_iter().flat_map(steps_of)).collect(),
            Work::BitSums { msm, bases } => pieces(bases).map(|bases| Step::BitSums(msm, bases)).collect(),
        };
        self.task = ActiveTask {
            sums: vec![Sums::default(); task.witnesses.len()],
            witnesses: task.witnesses,
            steps,
            quotient: Vec::new(),
        };
        Ok(())
    }

    fn step(&mut self, _: &[CachedSegment]) -> Result<Progress> {
        let ActiveTask { witnesses, steps, quotient, sums } = &mut self.task;
        match steps.pop_front() {
            Some(Step::Solve) => {
                if let Some(solver) = &self.template.solver {
                    match solver.solve(&self.template, &witnesses[0])? {
                        Ok(whole) => witnesses[0] = Arc::new(whole),
                        Err(broken) => {
                            self.stop();
                            return Ok(Progress::Broken(broken));
                        }
                    }
                }
            }
            Some(Step::Quotient) => *quotient = self.bases.quotient(&witnesses[0]),
            Some(Step::Msm(Msm::H, bases)) => sums[0] += self.bases.quotient_sum(quotient, bases, &|| false),
            Some(Step::Msm(msm, bases)) => sums[0] += self.bases.wide_sum(msm, bases, &witnesses[0], &|| false),
            Some(Step::BitSums(msm, bases)) => {
                for (sums, witness) in sums.iter_mut().zip(witnesses) {
                    *sums += self.bases.bit_sum(msm, bases.clone(), witness);
                }
            }
            None => {}
        }
        if self.task.steps.is_empty() {
            return Ok(Progress::Finished(std::mem::take(&mut self.task).sums));
        }
        Ok(Progress::Unfinished(Cursor::default()))
    }

    fn stop(&mut self) {
        self.task = ActiveTask::default();
    }
}
