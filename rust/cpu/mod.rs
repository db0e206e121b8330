//! The CPU back end: plain, multi-threaded, and the reference for the GPU's.

mod affine_buckets;
mod msm;
mod multiples;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};
use ff::Field;
use rayon::prelude::*;

use self::msm::Bases;
pub use self::multiples::CpuMultiples;
use crate::failure::Result;
use crate::groth16::{
    Backend, COSET, DeviceReport, Domain, Msm, Needs, ParamFile, Placement, Prover, Sums, Task, Work, inverse,
    vanishing_at,
};
use crate::r1cs::{Fr, Place, Template, Witness};

/// The bases of one step. Smaller steps would make the MSMs slower.
const STEP_BASES: usize = 1 << 20;

pub struct CpuBackend;

impl Backend for CpuBackend {
    fn report(&self) -> Result<DeviceReport> {
        Ok(DeviceReport { name: format!("CPU, {} threads", rayon::current_num_threads()), ..DeviceReport::default() })
    }

    /// It streams nothing. Its scratch is a, b, c, the domain's roots and an MSM's terms.
    fn needs(&self, template: &Template) -> Needs {
        let bases: usize = Msm::ALL.iter().map(|msm| msm.len(template) * msm.point_bytes()).sum();
        Needs { tables: (bases + 6 * template.domain() * size_of::<Fr>()) as u64, ..Needs::default() }
    }

    fn load(&self, template: &Arc<Template>, params: &Path, _: &Placement, _: Option<File>) -> Result<Box<dyn Prover>> {
        let file = ParamFile::open(params, template)?;
        let [h, l, a] = [Msm::H, Msm::L, Msm::A].map(|msm| Bases::read(&file, msm));
        let b = Bases::read(&file, Msm::B)?;
        Ok(Box::new(CpuProver { template: template.clone(), h: h?, l: l?, a: a?, b, run: Run::default() }))
    }
}

struct CpuProver {
    template: Arc<Template>,
    h: Bases<G1Projective>,
    l: Bases<G1Projective>,
    a: Bases<G1Projective>,
    b: Bases<G2Projective>,
    run: Run,
}

/// The task in hand.
#[derive(Default)]
struct Run {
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
    fn load_more(&mut self) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    fn start(&mut self, task: Task) -> Result<()> {
        let pieces = |bases: Range<usize>| {
            bases.clone().step_by(STEP_BASES).map(move |first| first..bases.end.min(first + STEP_BASES))
        };
        let steps_of = |msm: Msm| pieces(0..msm.len(&self.template)).map(move |bases| Step::Msm(msm, bases));
        let steps = match task.work {
            Work::Quotient => std::iter::once(Step::Quotient).chain(steps_of(Msm::H)).collect(),
            Work::WideSums => Msm::OF_WITNESS.into_iter().flat_map(steps_of).collect(),
            Work::BitSums { msm, bases } => pieces(bases).map(|bases| Step::BitSums(msm, bases)).collect(),
        };
        self.run = Run {
            sums: vec![Sums::default(); task.witnesses.len()],
            witnesses: task.witnesses,
            steps,
            quotient: Vec::new(),
        };
        Ok(())
    }

    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        match self.run.steps.pop_front() {
            Some(Step::Quotient) => self.run.quotient = quotient(&self.template, &self.run.witnesses[0]),
            Some(Step::Msm(msm, bases)) => {
                let part = self.msm(msm, bases);
                self.run.sums[0] += part;
            }
            Some(Step::BitSums(msm, bases)) => {
                for index in 0..self.run.witnesses.len() {
                    let part = self.bit_sum(msm, bases.clone(), &self.run.witnesses[index]);
                    self.run.sums[index] += part;
                }
            }
            None => {}
        }
        Ok(self.run.steps.is_empty().then(|| std::mem::take(&mut self.run).sums))
    }

    fn stop(&mut self) {
        self.run = Run::default();
    }
}

impl CpuProver {
    fn msm(&self, msm: Msm, bases: Range<usize>) -> Sums {
        let scalar = |base: usize| match msm {
            Msm::H => Some(self.run.quotient[base]),
            _ => Some(msm.query(&self.template).slot(base))
                .filter(|slot| slot.is_wide())
                .map(|slot| self.run.witnesses[0].value(slot)),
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
        let query = msm.query(&self.template);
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

/// The coefficients of h = (a * b - c) / Z, with c = a * b on the domain.
///
/// Z is constant on the coset, so h is the interpolation of a * b there, less c, over that
/// constant: c itself never has to be evaluated on the coset.
fn quotient(template: &Template, witness: &Witness) -> Vec<Fr> {
    let domain = Domain::new(template.domain());
    let [mut a, mut b] = [0, 1].map(|matrix| {
        let mut values = vec![Fr::ZERO; template.domain()];
        for section in template.sections() {
            let rows = values[section.first_row..][..section.segment.rows()].par_iter_mut();
            rows.enumerate().for_each(|(row, value)| *value = template.evaluate(&section, matrix, row, witness));
        }
        values
    });
    let mut c: Vec<Fr> = a.par_iter().zip(&b).map(|(a, b)| a * b).collect();
    domain.interpolate(&mut c, Fr::ONE);
    for values in [&mut a, &mut b] {
        domain.interpolate(values, Fr::ONE);
        domain.evaluate(values);
    }
    a.par_iter_mut().zip(b).for_each(|(a, b)| *a *= b);
    domain.interpolate(&mut a, COSET);
    let over_z = inverse(vanishing_at(COSET, template.domain()));
    a.par_iter_mut().zip(c).for_each(|(h, c)| *h = (*h - c) * over_z);
    a
}
