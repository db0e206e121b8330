//! The CPU back end: plain, multi-threaded, and the reference for the GPU's.

mod affine_buckets;
mod arithmetic;
mod msm;
mod multiples;
mod quotient;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};
use ff::Field;
use rayon::prelude::*;

pub use self::arithmetic::CpuArithmetic;
use self::msm::Points;
pub use self::multiples::CpuMultiples;
use crate::backend::{
    Backend, Bases, CacheMemory, CachedSegment, Cursor, DeviceReport, Needs, Placement, Progress, Prover,
    WorkspaceNeeds,
};
use crate::failure::Result;
use crate::groth16::{Msm, PerMsm, Sums, Task, Work};
use crate::r1cs::{Fr, Place, Template, Witness};

/// The bases of one step. Smaller steps would make the MSMs slower.
const STEP_BASES: usize = 1 << 20;

pub struct CpuBackend;

impl Backend for CpuBackend {
    fn report(&self) -> Result<DeviceReport> {
        Ok(DeviceReport { name: format!("CPU, {} threads", rayon::current_num_threads()), ..DeviceReport::default() })
    }

    /// All bases are kept in memory. The scratch memory is four vectors of the domain's size, and two more for an
    /// MSM's terms.
    fn needs(&self, template: &Template, &Bases { segments, .. }: &Bases) -> Needs {
        Needs {
            tables: segments.sizes().iter().sum::<u64>() + (6 * template.domain() * size_of::<Fr>()) as u64,
            workspace: WorkspaceNeeds::default(),
            segments,
            segment_sizes: vec![0; segments.count()],
            is_dense: PerMsm::default(),
        }
    }

    fn load(&self, template: &Arc<Template>, bases: &Bases, cache: &Arc<CacheMemory>) -> Result<Box<dyn Prover>> {
        let lengths = bases.segments.lengths;
        Ok(Box::new(CpuProver {
            template: template.clone(),
            bases: bases.clone(),
            cache: cache.clone(),
            unloaded: (0..bases.segments.count()).collect(),
            h: Points::new(lengths.h)?,
            l: Points::new(lengths.l)?,
            a: Points::new(lengths.a)?,
            b: Points::new(lengths.b)?,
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
    bases: Bases,
    cache: Arc<CacheMemory>,
    /// The segments whose points are still to be loaded.
    unloaded: Vec<usize>,
    h: Points<G1Projective>,
    l: Points<G1Projective>,
    a: Points<G1Projective>,
    b: Points<G2Projective>,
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
        let Bases { source, segments } = &self.bases;
        let piece = segments.piece(segment);
        let bytes = self.cache.map(buffer, piece.bytes())?;
        match piece.msm {
            Msm::H => self.h.load(source, &piece, &bytes)?,
            Msm::L => self.l.load(source, &piece, &bytes)?,
            Msm::A => self.a.load(source, &piece, &bytes)?,
            Msm::B => self.b.load(source, &piece, &bytes)?,
        }
        self.unloaded.retain(|&other| other != segment);
        Ok(1)
    }

    fn start(&mut self, task: Task) -> Result<()> {
        let pieces = |bases: Range<usize>| {
            bases.clone().step_by(STEP_BASES).map(move |first| first..bases.end.min(first + STEP_BASES))
        };
        let steps_of = |msm: Msm| pieces(0..self.bases.segments.lengths[msm]).map(move |bases| Step::Msm(msm, bases));
        let steps = match task.work {
            Work::Quotient => std::iter::once(Step::Quotient).chain(steps_of(Msm::H)).collect(),
            Work::WideSums => Msm::OF_WITNESS.into_iter().flat_map(steps_of).collect(),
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
        match self.task.steps.pop_front() {
            Some(Step::Quotient) => {
                self.task.quotient = quotient::scalars(&self.template, self.bases.source.basis, &self.task.witnesses[0])
            }
            Some(Step::Msm(msm, bases)) => {
                let part = self.msm(msm, bases);
                self.task.sums[0] += part;
            }
            Some(Step::BitSums(msm, bases)) => {
                for index in 0..self.task.witnesses.len() {
                    let part = self.bit_sum(msm, bases.clone(), &self.task.witnesses[index]);
                    self.task.sums[index] += part;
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

impl CpuProver {
    fn msm(&self, msm: Msm, bases: Range<usize>) -> Sums {
        let scalar = |base: usize| match msm {
            Msm::H => Some(self.task.quotient[base]).filter(|scalar| !scalar.is_zero_vartime()),
            _ => Some(msm.query(&self.template, self.bases.source.basis).slot(base))
                .filter(|slot| slot.is_wide())
                .map(|slot| self.task.witnesses[0].value(slot)),
        };
        let terms: Vec<(usize, Fr)> = bases.into_par_iter().filter_map(|base| Some((base, scalar(base)?))).collect();
        match msm {
            Msm::H => Sums::of_g1(msm, self.h.msm(&terms)),
            Msm::L => Sums::of_g1(msm, self.l.msm(&terms)),
            Msm::A => Sums::of_g1(msm, self.a.msm(&terms)),
            Msm::B => Sums::of_g2(self.b.msm(&terms)),
        }
    }

    fn bit_sum(&self, msm: Msm, bases: Range<usize>, witness: &Witness) -> Sums {
        let query = msm.query(&self.template, self.bases.source.basis);
        let is_set = |&base: &usize| matches!(query.slot(base).place(), Place::Bit(index) if witness.bit(index));
        let chosen: Vec<usize> = bases.into_par_iter().filter(is_set).collect();
        match msm {
            Msm::H => Sums::of_g1(msm, self.h.sum(&chosen)),
            Msm::L => Sums::of_g1(msm, self.l.sum(&chosen)),
            Msm::A => Sums::of_g1(msm, self.a.sum(&chosen)),
            Msm::B => Sums::of_g2(self.b.sum(&chosen)),
        }
    }
}
