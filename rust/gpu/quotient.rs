//! The scalars of the quotient's MSM, from two vectors of the domain's size.
//!
//! The quotient h = (a * b - c) / Z takes six transforms. Z is constant on the coset, so h is the
//! interpolation of a * b there, less c, over that constant. On the domain c = a * b, which is
//! evaluated again to spare a third vector.

use std::borrow::Cow;

use ff::Field;

use super::device::{Buffer, Gpu};
use super::ntt::{self, Interpolation, RoundTrip};
use super::rows::{RowUse, Rows};
use super::scalars;
use crate::failure::Result;
use crate::groth16::{COSET, inverse, vanishing_at};
use crate::r1cs::{Fr, Template, from_limbs};

pub struct Quotient {
    gpu: Gpu,
    size: usize,
    a: Rows,
    b: Rows,
    /// Whether the scalars are wanted in bit-reversed order, and not in the file's.
    is_reversed: bool,
    onto_coset: RoundTrip,
    from_coset: Interpolation,
    from_domain: Interpolation,
}

impl Quotient {
    pub const STEPS: usize = 3;

    pub fn bytes(template: &Template) -> usize {
        Rows::bytes(template, 0) + Rows::bytes(template, 1) + 4 * ntt::table_bytes(template.domain())
    }

    pub fn new(gpu: &Gpu, template: &Template, is_reversed: bool) -> Result<Self> {
        let size = template.domain();
        // The element whose limbs read 1 takes a product out of Montgomery form.
        let scale = inverse(vanishing_at(COSET, size)) * from_limbs([1, 0, 0, 0]);
        Ok(Self {
            gpu: gpu.clone(),
            size,
            a: Rows::new(gpu, template, |region| Cow::Borrowed(&region.segment.matrices[0]))?,
            b: Rows::new(gpu, template, |region| Cow::Borrowed(&region.segment.matrices[1]))?,
            is_reversed,
            onto_coset: RoundTrip::onto_coset(gpu, size, COSET)?,
            from_coset: Interpolation::new(gpu, size, scale, inverse(COSET))?,
            from_domain: Interpolation::new(gpu, size, scale, Fr::ONE)?,
        })
    }

    /// Its coefficients. The domain's last is always zero.
    pub fn len(&self) -> usize {
        self.size - 1
    }

    /// After the last step `scalars` are ready. Until then both they and `spare` are in use.
    pub fn step(&self, step: usize, witness: &Buffer, scalars: &Buffer, spare: &Buffer) -> Result<()> {
        match step {
            0 => self.a.evaluate(witness, scalars, RowUse::Store).and_then(|()| self.onto_coset.run(scalars)),
            1 => self.b.evaluate(witness, spare, RowUse::Store).and_then(|()| self.onto_coset.run(spare)),
            _ => {
                self.from_coset.run(spare, Some(scalars), None)?;
                self.a.evaluate(witness, scalars, RowUse::Store)?;
                self.b.evaluate(witness, scalars, RowUse::Multiply)?;
                self.from_domain.run(scalars, None, Some(spare))?;
                let reversed_bits = (!self.is_reversed).then(|| self.size.ilog2());
                scalars::arrange(&self.gpu, spare, self.size, reversed_bits, scalars)
            }
        }
    }
}
