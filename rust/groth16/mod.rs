//! Groth16 over BLS12-381, laid out as bellperson does it. The letters are those of Groth's
//! paper, "On the Size of Pairing-based Non-interactive Arguments".

mod backend;
#[cfg(test)]
pub mod conformance;
mod params;
mod placement;
mod point;
mod proof;
pub mod setup;

pub use backend::{Backend, DeviceReport, MAX_BATCH, Prover, Task, Work};
pub use params::{ParamFile, Vector};
pub use placement::{Needs, Placement};
pub use point::Point;
pub use proof::{Key, PROOF_BYTES, Sums};

use ff::{Field, PrimeField};

use crate::r1cs::Fr;

/// The root of unity that generates a domain; row j sits at its j-th power.
pub fn root_of_unity(domain: usize) -> Fr {
    Fr::ROOT_OF_UNITY.pow_vartime([1 << (Fr::S - domain.ilog2())])
}

/// The quotient is taken on the domain times this, where the vanishing polynomial is not zero.
pub const COSET: Fr = Fr::MULTIPLICATIVE_GENERATOR;

/// The domain's vanishing polynomial at `point`.
pub fn vanishing_at(point: Fr, domain: usize) -> Fr {
    point.pow_vartime([domain as u64]) - Fr::ONE
}

/// `first`, then each value times `ratio`.
pub fn powers(first: Fr, ratio: Fr) -> impl Iterator<Item = Fr> {
    std::iter::successors(Some(first), move |power| Some(power * ratio))
}

/// For values that cannot be zero.
pub fn inverse(value: Fr) -> Fr {
    value.invert().expect("the caller knows that it is not zero")
}

/// The low `bits` bits of `index`, in the opposite order.
pub fn bit_reversed(index: usize, bits: u32) -> usize {
    index.reverse_bits().checked_shr(usize::BITS - bits).unwrap_or(0)
}
