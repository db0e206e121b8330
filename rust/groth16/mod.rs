//! Groth16 over BLS12-381, laid out as bellperson does it. The letters are those of Groth's
//! paper, "On the Size of Pairing-based Non-interactive Arguments".
//!
//! # The proof
//!
//! Let w be the witness, and <s, P> the sum of s_i * P_i. The rows of the circuit's three matrices
//! give the values of the polynomials a, b and c on a domain of n roots of unity, where Z = x^n - 1
//! vanishes. Four MSMs ([`Msm`]) make the proof for r = s = 0:
//!
//! ```text
//! A = alpha + <w, a bases>
//! B = beta  + <w, b_g2 bases>
//! C = <coefficients of (a * b - c) / Z, h bases> + <w, l bases>
//! ```
//!
//! [`Key::assemble`] then blinds it with a random x, which is not zero, and a random y:
//!
//! ```text
//! (A / x,  x * (B + y * delta),  C + y * A)
//! ```
//!
//! That is distributed as a proof with random r and s is (Baghery, Kohlweiss, Siim and Volkhov,
//! "Another Look at Extraction and Randomization of Groth's zk-SNARK"), and never reads `b_g1`.
//!
//! # The evaluation basis
//!
//! The quotient's coefficients are dense, but a third of its values on the domain can be made zero.
//! With NTT taking coefficients to values, let
//!
//! ```text
//! ramp(v)_k = k * v_k / n        D = NTT . ramp . iNTT
//! ```
//!
//! At a root of unity both a * b - c and Z vanish, so the quotient there is the ratio of their
//! derivatives: a * D(b) + b * D(a) - D(c). The last term is linear in w, and so can move into the
//! `l` bases. So can a fixed shift a0 of a, which is 1 on the bit checks (1 - x) * x = 0 and 0 on
//! other rows. [`prepare`] makes the bases g and l' for which, with a' = a - a0,
//!
//! ```text
//! C = <a' * D(b) + b * D(a'), g> + <w, l'>
//! ```
//!
//! That takes four NTTs instead of six, and a scalar is zero wherever a' = b = 0. The two forms of C are
//! equal only as wholes, so all of a partition's sums must use one [`Basis`].
//!
//! # The work
//!
//! Most variables are bits, and the rest are wide: whole field elements. So each MSM over w is
//!
//! ```text
//! <w, P> = (the sum of the P_i whose variable is a set bit) + <wide values, their P_i>
//! ```
//!
//! The first term is a bit sum, and the second a wide sum. A back end computes these and the
//! quotient's MSM as separate tasks ([`Work`]), whose [`Sums`] add up in any order.

mod base_file;
mod domain;
mod msm;
mod named_file;
mod params;
mod point;
pub mod prepare;
pub mod prepared;
mod proof;
mod segments;
pub mod setup;
mod source;
mod task;
#[cfg(test)]
pub mod test_file;

pub use base_file::{BaseFile, STRIPE_BYTES, checksum};
pub use domain::Domain;
pub use msm::{Basis, Msm, PerMsm, Sums};
pub use named_file::FileIdentity;
#[cfg(test)]
pub use params::Vector;
pub use params::{leading_key, require_complete};
pub use point::{Encoding, Point, RawG1, from_raw, to_raw};
pub use proof::{Key, PROOF_BYTES};
pub use segments::{Piece, Segments};
pub use source::Source;
pub use task::{MAX_BATCH, PlannedTask, STREAMED_SEGMENTS, Task, Work};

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
