//! The quotient h = (a * b - c) / Z in six transforms and two vectors.
//!
//! Z is constant on the coset, so h is the interpolation of a * b there, less c, over that
//! constant. On the domain c = a * b, which is evaluated again to spare a third vector.

use ff::Field;

use super::device::{Buffer, Gpu, Grid, launch};
use super::ntt::{self, Evaluation, Interpolation};
use super::rows::Rows;
use crate::failure::Result;
use crate::groth16::{COSET, inverse, vanishing_at};
use crate::r1cs::{Fr, Template, from_limbs};

pub struct Quotient {
    gpu: Gpu,
    size: usize,
    rows: Rows,
    to_coset: Interpolation,
    evaluation: Evaluation,
    from_coset: Interpolation,
    from_domain: Interpolation,
}

impl Quotient {
    pub const STEPS: usize = 3;

    pub fn bytes(template: &Template) -> usize {
        Rows::bytes(template) + 4 * ntt::table_bytes(template.domain())
    }

    pub fn new(gpu: &Gpu, template: &Template) -> Result<Self> {
        let size = template.domain();
        // The element whose limbs read 1 takes a product out of Montgomery form.
        let scale = inverse(vanishing_at(COSET, size)) * from_limbs([1, 0, 0, 0]);
        Ok(Self {
            gpu: gpu.clone(),
            size,
            rows: Rows::new(gpu, template)?,
            to_coset: Interpolation::new(gpu, size, Fr::ONE, COSET)?,
            evaluation: Evaluation::new(gpu, size)?,
            from_coset: Interpolation::new(gpu, size, scale, inverse(COSET))?,
            from_domain: Interpolation::new(gpu, size, scale, Fr::ONE)?,
        })
    }

    /// Its coefficients. The domain's last is always zero.
    pub fn len(&self) -> usize {
        self.size - 1
    }

    /// After its steps `h` holds the coefficients as plain integers, in bit-reversed order. One
    /// step more puts them in the file's order.
    pub fn step(&self, step: usize, witness: &Buffer, h: &Buffer, spare: &Buffer) -> Result<()> {
        let onto_coset = |vector| self.to_coset.run(vector, None, None).and_then(|()| self.evaluation.run(vector));
        match step {
            0 => {
                self.rows.evaluate(witness, h, Some(spare))?;
                onto_coset(h)
            }
            1 => onto_coset(spare),
            2 => {
                self.from_coset.run(spare, Some(h), None)?;
                self.rows.evaluate(witness, h, None)?;
                self.from_domain.run(h, None, Some(spare))
            }
            _ => launch!(self.gpu, "reverse_order", Grid::covering(self.size, 256), h, self.size.ilog2()),
        }
    }
}
