//! Checks a prepared file against its `.params` file, with no trapdoor and none of the transforms
//! over G1. For random x on the circuit's rows and random w, with b = Bw and c = Cw,
//!
//! ```text
//! <x - b * D(a0), g> + <w, l'> = <iNTT(x + a0 * D(b)), h> - <ramp(iNTT(c)), h> + <w, l>
//! ```
//!
//! x and w have 64 bits, so a file with any wrong point passes once in 2^64 times.

use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Range;

use blstrs::{G1Projective, G2Projective};
use ff::Field;
use rayon::prelude::*;

use super::overlap::overlapped;
use super::{Phase, Preparation, shift_derivative};
use crate::failure::Result;
use crate::groth16::{BaseFile, Basis, Domain, Msm, Point, RawG1, bit_reversed, to_raw};
use crate::r1cs::{Fr, Section};

/// The indices of B and C among a subcircuit's matrices.
const B: usize = 1;
const C: usize = 2;

/// A random function, so that neither x nor w takes memory.
struct Random(RandomState);

impl Random {
    fn new() -> Self {
        Self(RandomState::new())
    }

    fn at(&self, index: impl Hash) -> Fr {
        Fr::from(self.0.hash_one(index))
    }
}

impl Preparation<'_> {
    /// Only one vector of scalars is in memory at a time.
    pub(super) fn check(&self, prepared: &BaseFile) -> Result<()> {
        self.compare::<G1Projective>(prepared, Msm::A)?;
        self.compare::<G2Projective>(prepared, Msm::B)?;
        self.report(Phase::Check, 0.15);

        let template = self.template;
        let domain = Domain::new(self.template.domain());
        let x = Random::new();
        let w = Random::new();
        let times_w = |matrix: usize, section: &Section, row: usize| -> Fr {
            let terms = section.subcircuit.matrices[matrix].row(row).iter();
            terms.map(|term| w.at(section.resolve(term.slot)) * template.coefficients[term.coefficient as usize]).sum()
        };
        let with_w = |file: &BaseFile| {
            let query = Msm::L.query(template, file.basis());
            self.msm(file, Msm::L, |base| w.at(query.slot(base)))
        };
        let with_h = |coefficients: &[Fr]| {
            self.msm(self.params, Msm::H, |k| coefficients[bit_reversed(k, template.domain().ilog2())])
        };

        let mut vector = shift_derivative(template);
        template.update_rows(&mut vector, |section, row, d_a0| {
            *d_a0 = x.at(section.first_row + row) - times_w(B, section, row) * *d_a0;
        });
        let left = self.msm(prepared, Msm::H, |row| vector[row])? + with_w(prepared)?;
        self.report(Phase::Check, 0.5);

        vector.fill(Fr::ZERO);
        template.update_rows(&mut vector, |section, row, b| *b = times_w(B, section, row));
        domain.differentiate(&mut vector);
        template.update_rows(&mut vector, |section, row, d_b| {
            *d_b = x.at(section.first_row + row) + if template.is_bit_check(section, row) { *d_b } else { Fr::ZERO };
        });
        vector[template.rows()..].fill(Fr::ZERO);
        domain.interpolate(&mut vector);
        let mut right = with_h(&vector)? + with_w(self.params)?;
        self.report(Phase::Check, 0.85);

        vector.fill(Fr::ZERO);
        template.update_rows(&mut vector, |section, row, c| *c = times_w(C, section, row));
        domain.interpolate(&mut vector);
        domain.ramp(&mut vector);
        right -= with_h(&vector)?;
        if left != right {
            return Err(self
                .discard_progress(failure!(Device, "g or l' is wrong, so the card, the memory or a disk has erred")));
        }
        self.report(Phase::Check, 1.0);
        Ok(())
    }

    /// A failure to read the draft discards the run's progress. A failure to read the `.params` file does not,
    /// since it is no sign that the draft is wrong.
    fn points<P: Point>(&self, file: &BaseFile, msm: Msm, points: Range<usize>) -> Result<Vec<P::Affine>> {
        file.points::<P>(msm, points)
            .map_err(|error| if file.basis() == Basis::Evaluation { self.discard_progress(error) } else { error })
    }

    fn compare<P: Point>(&self, prepared: &BaseFile, msm: Msm) -> Result<()> {
        let compare_chunk = |points: Range<usize>| {
            let ours = self.points::<P>(prepared, msm, points.clone())?;
            let theirs = self.params.points::<P>(msm, points.clone())?;
            match ours.par_iter().zip(&theirs).position_first(|(ours, theirs)| ours != theirs) {
                Some(i) => {
                    let index = points.start + i;
                    let name = msm.bases_name(prepared.basis());
                    Err(self.discard_progress(failure!(
                        Parameters,
                        "point {index} of {name} differs from the .params file's"
                    )))
                }
                None => Ok(()),
            }
        };
        overlapped(self.scratch.ranges(self.params.len(msm)), compare_chunk).map(drop)
    }

    fn msm(&self, file: &BaseFile, msm: Msm, scalar: impl Fn(usize) -> Fr + Sync + Send) -> Result<G1Projective> {
        let sum_chunk = |bases: Range<usize>| {
            let points: Vec<RawG1> =
                self.points::<G1Projective>(file, msm, bases.clone())?.par_iter().map(to_raw).collect();
            self.arithmetic.msm(&points, &bases.into_par_iter().map(&scalar).collect::<Vec<_>>())
        };
        Ok(overlapped(self.scratch.ranges(file.len(msm)), sum_chunk)?.into_iter().sum())
    }
}
