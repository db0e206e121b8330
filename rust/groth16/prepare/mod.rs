//! Makes a prepared file from a `.params` file alone. With h the file's bases and a zero, and the
//! notation of [`groth16`](super),
//!
//! ```text
//! g  = iNTT(h)
//! l' = l + B^T (D(a0) * g + D^T(a0 * g)) - C^T iNTT(ramp(h))        D^T = iNTT . ramp . NTT
//! ```
//!
//! That is four NTTs over G1, whose vectors need not fit in memory. Each is cut into two passes over
//! a scratch file: an inner one for the stages within a chunk of neighbouring points, and an outer
//! one for the stages across those chunks. No pass writes the vector that it reads, so a chunk that
//! was interrupted can simply be done again.

mod check;
mod columns;
mod logarithms;
mod overlap;
mod passes;
mod scratch;
mod steps;
#[cfg(test)]
mod tests;

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};
use ff::Field;
use rayon::prelude::*;

pub(super) use self::logarithms::Logarithms;
use self::overlap::overlapped;
pub use self::scratch::{Position, Scratch};
pub use self::steps::Step;
use super::prepared::{Draft, Origin};
use super::{BaseFile, Basis, Domain, Msm, Point, RawG1, Source};
use crate::failure::{Failure, Result};
use crate::r1cs::{Fr, Template};

/// The arithmetic in G1 that a back end provides for a preparation. Several threads call it at once.
pub trait PointArithmetic: Sync {
    /// Applies the steps in order. There are at most two chunks of points, and at most one chunk of scalars in a
    /// step.
    fn transform(&self, points: &mut [RawG1], steps: &[Step]) -> Result<()>;

    /// An MSM of at most one chunk of points.
    fn msm(&self, points: &[RawG1], scalars: &[Fr]) -> Result<G1Projective>;
}

/// The points in a chunk: 192 MiB of them, or the whole domain.
pub fn chunk_len(template: &Template) -> usize {
    template.domain().min(1 << 21)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Deinterleave,
    InnerForC,
    OuterForC,
    InnerG,
    OuterG,
    InnerForB,
    OuterForB,
    CombineL,
    Copy,
    Check,
}

/// In order, each with its name and its rough share of the time, in per cent.
const PHASES: [(Phase, &str, u32); 10] = [
    (Phase::Deinterleave, "reading the .params file", 1),
    (Phase::InnerForC, "the first transform, pass 1", 15),
    (Phase::OuterForC, "the first transform, pass 2", 5),
    (Phase::InnerG, "the second transform, pass 1", 14),
    (Phase::OuterG, "the second transform, pass 2", 9),
    (Phase::InnerForB, "the third and fourth transforms, pass 1", 28),
    (Phase::OuterForB, "the third and fourth transforms, pass 2", 8),
    (Phase::CombineL, "combining the transforms", 7),
    (Phase::Copy, "copying what does not change", 3),
    (Phase::Check, "checking the file on the disk", 10),
];

/// Whether a run that goes on from this phase still reads or writes the scratch file's vectors.
pub fn needs_scratch_vectors(phase: usize) -> bool {
    phase < Phase::Copy as usize
}

pub struct Preparation<'a> {
    pub template: &'a Template,
    pub params: &'a BaseFile,
    pub origin: Origin,
    pub draft: &'a Draft<'a>,
    pub scratch: &'a Scratch<'a>,
    pub arithmetic: &'a dyn PointArithmetic,
    /// Called with the phase's name, and the fraction of the whole preparation that is done.
    pub progress: &'a (dyn Fn(&str, f64) + Sync),
}

impl Preparation<'_> {
    /// Goes on from where the scratch file says that an earlier run stopped. On success the draft is
    /// a whole prepared file, which has been read back from the disk and checked.
    pub fn run(&self) -> Result<()> {
        let Position { phase: first_phase, chunk: first_chunk } = self.scratch.position();
        for (index, &(phase, ..)) in PHASES.iter().enumerate().skip(first_phase) {
            self.run_phase(phase, if index == first_phase { first_chunk } else { 0 })?;
            if phase != Phase::Check {
                self.record(index + 1, 0)?;
            }
        }
        Ok(())
    }

    fn run_phase(&self, phase: Phase, first_chunk: usize) -> Result<()> {
        self.report(phase, first_chunk as f64 / self.scratch.chunks() as f64);
        let pass = |work: &(dyn Fn(usize) -> Result<()> + Sync)| self.pass(phase, first_chunk, work);
        match phase {
            Phase::Deinterleave => pass(&|chunk| self.deinterleave(chunk)),
            Phase::InnerForC => pass(&|chunk| self.inner_for_c(chunk)),
            Phase::OuterForC => pass(&|chunk| self.outer_for_c(chunk)),
            Phase::InnerG => pass(&|chunk| self.inner_g(chunk)),
            Phase::OuterG => {
                let a0 = is_shifted(self.template);
                pass(&|chunk| self.outer_g(chunk, &a0))
            }
            Phase::InnerForB => pass(&|chunk| self.inner_for_b(chunk)),
            Phase::OuterForB => {
                let d_a0 = shift_derivative(self.template);
                pass(&|chunk| self.outer_for_b(chunk, &d_a0))
            }
            Phase::CombineL => self.combine_l(),
            Phase::Copy => {
                self.scratch.release_vectors()?;
                self.copy::<G1Projective>(Msm::A)?;
                self.copy::<G2Projective>(Msm::B)?;
                self.draft.finish(self.origin)
            }
            Phase::Check => {
                self.draft.flush_to_disk()?;
                let source = Source { basis: Basis::Evaluation, path: self.draft.path().into() };
                self.check(&BaseFile::open(&source, self.template).map_err(|error| self.discard_progress(error))?)
            }
        }
    }

    fn copy<P: Point>(&self, msm: Msm) -> Result<()> {
        let copy_chunk = |points: Range<usize>| {
            let encoded = P::encode_all(&self.params.points::<P>(msm, points.clone())?, Basis::Evaluation.encoding());
            self.draft.write(msm, points.start, &encoded)
        };
        overlapped(self.scratch.ranges(self.params.len(msm)), copy_chunk).map(drop)
    }

    /// For an error that shows the draft to be wrong. That could stem from any phase.
    fn discard_progress(&self, error: Failure) -> Failure {
        self.scratch
            .record(Position::START)
            .err()
            .unwrap_or_else(|| error.within("the check failed, so the next run starts afresh"))
    }

    /// Syncs the draft, and then records where a later run is to go on.
    fn record(&self, phase: usize, chunk: usize) -> Result<()> {
        self.draft.sync()?;
        self.scratch.record(Position { phase, chunk })
    }

    fn report(&self, phase: Phase, share_of_phase: f64) {
        let before: u32 = PHASES[..phase as usize].iter().map(|&(.., share)| share).sum();
        let (_, name, share) = PHASES[phase as usize];
        (self.progress)(name, (f64::from(before) + f64::from(share) * share_of_phase) / 100.0);
    }
}

/// For each row of the domain, whether a0 is 1 there.
fn is_shifted(template: &Template) -> Vec<bool> {
    let mut flags = vec![false; template.domain()];
    template.update_rows(&mut flags, |section, row, flag| *flag = template.is_bit_check(section, row));
    flags
}

/// D(a0)
fn shift_derivative(template: &Template) -> Vec<Fr> {
    let mut a0: Vec<Fr> =
        is_shifted(template).into_par_iter().map(|is_one| if is_one { Fr::ONE } else { Fr::ZERO }).collect();
    Domain::new(template.domain()).differentiate(&mut a0);
    a0
}
