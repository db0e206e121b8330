//! From the back ends' sums to a proof, and its verification by bellperson.

use std::ops::AddAssign;

use bellperson::groth16::{PreparedVerifyingKey, Proof, VerifyingKey, prepare_verifying_key, verify_proof};
use blstrs::{Bls12, G1Projective, G2Projective};
use ff::Field;
use group::{Curve, Group};
use rand::rngs::OsRng;

use super::Vector;
use crate::failure::Result;
use crate::r1cs::Fr;

/// A, B and C, compressed.
pub const PROOF_BYTES: usize = 192;

/// Any part of a partition's five MSMs. The parts add up in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sums {
    /// For h, l, a and b_g1.
    pub g1: [G1Projective; 4],
    pub b_g2: G2Projective,
}

impl Default for Sums {
    fn default() -> Self {
        Self { g1: [G1Projective::identity(); 4], b_g2: G2Projective::identity() }
    }
}

impl Sums {
    pub fn of_g1(vector: Vector, sum: G1Projective) -> Self {
        let mut sums = Self::default();
        sums.g1[vector as usize] = sum;
        sums
    }

    pub fn of_g2(b_g2: G2Projective) -> Self {
        Self { b_g2, ..Self::default() }
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.g1.iter_mut().zip(other.g1).for_each(|(sum, part)| *sum += part);
        self.b_g2 += other.b_g2;
    }
}

#[derive(Clone, Copy)]
pub struct Blinding {
    pub r: Fr,
    pub s: Fr,
}

impl Blinding {
    pub fn fresh() -> Self {
        Self { r: Fr::random(OsRng), s: Fr::random(OsRng) }
    }
}

/// A circuit's verifying key, which also holds the points that blind a proof.
pub struct Key {
    key: VerifyingKey<Bls12>,
    prepared: PreparedVerifyingKey<Bls12>,
}

impl Key {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let key =
            VerifyingKey::<Bls12>::read(bytes).map_err(|error| failure!(Parameters, "not a verifying key: {error}"))?;
        require!(!key.ic.is_empty(), Parameters, "not a verifying key: it has no inputs");
        Ok(Self { prepared: prepare_verifying_key(&key), key })
    }

    pub fn prepared(&self) -> &PreparedVerifyingKey<Bls12> {
        &self.prepared
    }

    pub fn assemble(&self, sums: &Sums, Blinding { r, s }: Blinding) -> [u8; PROOF_BYTES] {
        let [h, l, a, b_g1] = sums.g1;
        let a = a + self.key.alpha_g1 + self.key.delta_g1 * r;
        let b = sums.b_g2 + self.key.beta_g2 + self.key.delta_g2 * s;
        let c = h + l + a * s + (b_g1 + self.key.beta_g1) * r;
        let mut proof = [0; PROOF_BYTES];
        proof[..48].copy_from_slice(&a.to_affine().to_compressed());
        proof[48..144].copy_from_slice(&b.to_affine().to_compressed());
        proof[144..].copy_from_slice(&c.to_affine().to_compressed());
        proof
    }

    /// Judges the very bytes that a caller gets. `inputs` leaves out ONE.
    pub fn accepts(&self, proof: &[u8; PROOF_BYTES], inputs: &[Fr]) -> bool {
        Proof::<Bls12>::read(&proof[..])
            .is_ok_and(|proof| matches!(verify_proof(&self.prepared, &proof, inputs), Ok(true)))
    }
}
