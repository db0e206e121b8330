//! The scalars of the quotient's MSM, from two vectors of the domain's size. A matrix is evaluated
//! again wherever that spares a third.
//!
//! In the coefficient basis, h = (a * b - c) / Z takes six transforms. Z is constant on the coset,
//! so h is the interpolation of a * b there, less c, over that constant. On the domain c = a * b.
//!
//! In the evaluation basis, a' * D(b) + b * D(a') takes four.

use std::borrow::Cow;

use ff::Field;

use super::device::{Buffer, Gpu};
use super::ntt::{self, Interpolation, RoundTrip};
use super::order::Order;
use super::rows::{RowUse, Rows};
use super::scalars;
use crate::failure::Result;
use crate::groth16::{Basis, COSET, Msm, inverse, vanishing_at};
use crate::r1cs::{Fr, Template, from_limbs};

pub struct Quotient {
    gpu: Gpu,
    len: usize,
    /// In the evaluation basis this is a'.
    a: Rows,
    b: Rows,
    transforms: Transforms,
}

enum Transforms {
    Coefficient {
        onto_coset: RoundTrip,
        from_coset: Interpolation,
        from_domain: Interpolation,
        /// The order of the coefficients relative to the bases. It is natural if both are bit-reversed.
        relative_order: Order,
    },
    Evaluation {
        derivative: RoundTrip,
    },
}

impl Quotient {
    /// The computation is cut into this many parts, between which a task can be interrupted.
    pub const PARTS: usize = 3;

    pub fn bytes(template: &Template) -> usize {
        Rows::bytes(template, 0) + Rows::bytes(template, 1) + 4 * ntt::table_bytes(template.domain())
    }

    /// The scalars will be in `h_order`, the order of their bases.
    pub fn new(gpu: &Gpu, template: &Template, basis: Basis, h_order: Order) -> Result<Self> {
        let size = template.domain();
        // This is 1 / R. A product with it holds the canonical value, and not the Montgomery form, in its limbs.
        let to_canonical = from_limbs([1, 0, 0, 0]);
        let scale = inverse(vanishing_at(COSET, size)) * to_canonical;
        let transforms = match basis {
            Basis::Coefficient => Transforms::Coefficient {
                onto_coset: RoundTrip::onto_coset(gpu, size, COSET)?,
                from_coset: Interpolation::new(gpu, size, scale, inverse(COSET))?,
                from_domain: Interpolation::new(gpu, size, scale, Fr::ONE)?,
                relative_order: match h_order {
                    Order::Natural => Order::BitReversed { bits: size.ilog2() },
                    Order::BitReversed { .. } => Order::Natural,
                },
            },
            Basis::Evaluation => Transforms::Evaluation { derivative: RoundTrip::derivative(gpu, size, to_canonical)? },
        };
        let a = Rows::new(gpu, template, |region| match basis {
            Basis::Coefficient => Cow::Borrowed(&region.subcircuit.matrices[0]),
            Basis::Evaluation => Cow::Owned(template.shifted_a(region)),
        })?;
        let b = Rows::new(gpu, template, |region| Cow::Borrowed(&region.subcircuit.matrices[1]))?;
        Ok(Self { gpu: gpu.clone(), len: Msm::H.len(template, basis), a, b, transforms })
    }

    /// The number of scalars.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The parts must run in order, and `scalars` is ready after the last. Until then both buffers hold
    /// intermediate vectors.
    pub fn run_part(&self, part: usize, witness: &Buffer, scalars: &Buffer, second_vector: &Buffer) -> Result<()> {
        let Self { a, b, .. } = self;
        match &self.transforms {
            Transforms::Coefficient { onto_coset, from_coset, from_domain, relative_order } => match part {
                0 => a.evaluate(witness, scalars, RowUse::Store).and_then(|()| onto_coset.run(scalars)),
                1 => b.evaluate(witness, second_vector, RowUse::Store).and_then(|()| onto_coset.run(second_vector)),
                _ => {
                    from_coset.run(second_vector, Some(scalars), None)?;
                    a.evaluate(witness, scalars, RowUse::Store)?;
                    b.evaluate(witness, scalars, RowUse::Multiply)?;
                    from_domain.run(scalars, None, Some(second_vector))?;
                    scalars::arrange(&self.gpu, second_vector, self.len, *relative_order, scalars)
                }
            },
            Transforms::Evaluation { derivative } => match part {
                0 => a.evaluate(witness, second_vector, RowUse::Store).and_then(|()| derivative.run(second_vector)),
                1 => b
                    .evaluate(witness, second_vector, RowUse::BeginScalar(scalars))
                    .and_then(|()| derivative.run(second_vector)),
                _ => a.evaluate(witness, second_vector, RowUse::FinishScalar(scalars)),
            },
        }
    }
}
