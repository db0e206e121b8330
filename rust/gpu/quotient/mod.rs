//! The scalars of the quotient's MSM, from two vectors of the domain's size. A matrix is evaluated
//! again wherever that spares a third.
//!
//! In the coefficient basis, h = (a * b - c) / Z takes six transforms. Z is constant on the coset,
//! so h is the interpolation of a * b there, less c, over that constant. On the domain c = a * b.
//!
//! In the evaluation basis, a' * D(b) + b * D(a') takes four.
//!
//! `compact` gets the same scalars with room to transform only one vector.

mod compact;
mod saved_vector;

use std::borrow::Cow;

use ff::Field;

pub use self::compact::CompactMemory;
use self::compact::CompactQuotient;
pub use self::saved_vector::{Chunks, HostChunks};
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
    compact: CompactQuotient,
}

enum Transforms {
    Coefficient { onto_coset: RoundTrip, from_coset: Interpolation, from_domain: Interpolation, domain_bits: u32 },
    Evaluation { derivative: RoundTrip },
}

impl Quotient {
    /// The computation is cut into this many parts, between which a task can be interrupted.
    pub const PARTS: usize = 3;

    /// How many elements the first vector needs: a full workspace's scalars, or the vector that a compact one saves.
    pub fn first_vector_len(template: &Template, basis: Basis) -> usize {
        match basis {
            // The vector holds a's values on the whole coset.
            Basis::Coefficient => template.domain(),
            // The vector holds b * D(a'), and b is zero past the circuit's rows.
            Basis::Evaluation => template.rows(),
        }
    }

    pub fn bytes(template: &Template) -> usize {
        Rows::bytes(template, 0) + Rows::bytes(template, 1) + 4 * ntt::table_bytes(template.domain())
    }

    pub fn new(gpu: &Gpu, template: &Template, basis: Basis) -> Result<Self> {
        let size = template.domain();
        // This is 1 / R. A product with it holds the canonical value, and not the Montgomery form, in its limbs.
        let to_canonical = from_limbs([1, 0, 0, 0]);
        let scale = inverse(vanishing_at(COSET, size)) * to_canonical;
        let transforms = match basis {
            Basis::Coefficient => Transforms::Coefficient {
                onto_coset: RoundTrip::onto_coset(gpu, size, COSET)?,
                from_coset: Interpolation::new(gpu, size, scale, inverse(COSET))?,
                from_domain: Interpolation::new(gpu, size, scale, Fr::ONE)?,
                domain_bits: size.ilog2(),
            },
            Basis::Evaluation => Transforms::Evaluation { derivative: RoundTrip::derivative(gpu, size, to_canonical)? },
        };
        let a = Rows::new(gpu, template, |region| match basis {
            Basis::Coefficient => Cow::Borrowed(&region.subcircuit.matrices[0]),
            Basis::Evaluation => Cow::Owned(template.shifted_a(region)),
        })?;
        let b = Rows::new(gpu, template, |region| Cow::Borrowed(&region.subcircuit.matrices[1]))?;
        let compact = CompactQuotient::new(template, basis);
        Ok(Self { gpu: gpu.clone(), len: Msm::H.len(template, basis), a, b, transforms, compact })
    }

    /// The number of scalars.
    pub fn len(&self) -> usize {
        self.len
    }

    /// About how many of `count` scalars are not zero. In the evaluation basis that depends on the witness, and is
    /// close to 67% for PoRep and 75% for Snap.
    pub fn expected_nonzero(&self, count: usize) -> usize {
        match self.transforms {
            Transforms::Coefficient { .. } => count,
            Transforms::Evaluation { .. } => count * 7 / 10,
        }
    }

    /// The order in which the transforms leave the quotient, relative to bases in `h_order`. It is natural if both
    /// are bit-reversed.
    pub fn relative_order(&self, h_order: Order) -> Order {
        match (&self.transforms, h_order) {
            (&Transforms::Coefficient { domain_bits, .. }, Order::Natural) => Order::BitReversed { bits: domain_bits },
            _ => Order::Natural,
        }
    }

    /// The parts must run in order. After the last, `scalars` is ready for bases in `h_order`. Until then both
    /// buffers hold intermediate vectors.
    pub fn run_part(
        &self,
        part: usize,
        witness: &Buffer,
        scalars: &Buffer,
        second_vector: &Buffer,
        h_order: Order,
    ) -> Result<()> {
        let Self { a, b, .. } = self;
        match &self.transforms {
            Transforms::Coefficient { onto_coset, from_coset, from_domain, .. } => match part {
                0 => a.evaluate(witness, scalars, RowUse::Store).and_then(|()| onto_coset.run(scalars)),
                1 => b.evaluate(witness, second_vector, RowUse::Store).and_then(|()| onto_coset.run(second_vector)),
                _ => {
                    from_coset.run(second_vector, Some(scalars), None)?;
                    a.evaluate(witness, scalars, RowUse::Store)?;
                    b.evaluate(witness, scalars, RowUse::Multiply)?;
                    from_domain.run(scalars, None, Some(second_vector))?;
                    scalars::arrange(&self.gpu, second_vector, &(0..self.len), self.relative_order(h_order), scalars)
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
