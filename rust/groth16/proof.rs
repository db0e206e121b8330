//! From the back ends' sums to a proof, and its verification by bellperson.

use bellperson::groth16::{PreparedVerifyingKey, Proof, VerifyingKey, prepare_verifying_key, verify_proof};
use blstrs::{Bls12, G1Projective, G2Projective};
use ff::Field;
use group::Curve;
use rand::rngs::OsRng;

use super::{Sums, inverse};
use crate::failure::Result;
use crate::r1cs::Fr;

/// A, B and C, compressed.
pub const PROOF_BYTES: usize = 192;

/// A proof's three points.
struct Points {
    a: G1Projective,
    b: G2Projective,
    c: G1Projective,
}

impl Points {
    fn compressed(&self) -> [u8; PROOF_BYTES] {
        let mut proof = [0; PROOF_BYTES];
        proof[..48].copy_from_slice(&self.a.to_affine().to_compressed());
        proof[48..144].copy_from_slice(&self.b.to_affine().to_compressed());
        proof[144..].copy_from_slice(&self.c.to_affine().to_compressed());
        proof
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

    /// The proof for these sums, blinded from the system's random source.
    pub fn assemble(&self, sums: &Sums) -> [u8; PROOF_BYTES] {
        let x = std::iter::repeat_with(|| Fr::random(OsRng)).find(|x| !x.is_zero_vartime()).expect("it never ends");
        let y = Fr::random(OsRng);
        let Points { a, b, c } = self.unblinded(sums);
        Points { a: a * inverse(x), b: (b + self.key.delta_g2 * y) * x, c: c + a * y }.compressed()
    }

    /// The proof for r = s = 0, which can be compared with another prover's.
    #[cfg(test)]
    pub fn assemble_unblinded(&self, sums: &Sums) -> [u8; PROOF_BYTES] {
        self.unblinded(sums).compressed()
    }

    fn unblinded(&self, sums: &Sums) -> Points {
        Points { a: sums.a + self.key.alpha_g1, b: sums.b + self.key.beta_g2, c: sums.h + sums.l }
    }

    /// Verifies the proof in its compressed form, which is what a caller gets. `inputs` leaves out the constant
    /// ONE.
    pub fn accepts(&self, proof: &[u8; PROOF_BYTES], inputs: &[Fr]) -> bool {
        Proof::<Bls12>::read(&proof[..])
            .is_ok_and(|proof| matches!(verify_proof(&self.prepared, &proof, inputs), Ok(true)))
    }
}
