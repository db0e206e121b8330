//! From the back ends' sums to a proof, and its verification by bellperson.

use std::io::Read;

use bellperson::groth16::{PreparedVerifyingKey, Proof, VerifyingKey, prepare_verifying_key, verify_proof};
use blstrs::{Bls12, G1Affine, G1Projective, G2Projective};
use ff::Field;
use group::Curve;
use group::prime::PrimeCurveAffine;
use rand::rngs::OsRng;
use rayon::prelude::*;

use super::params::KEY_BYTES_BEFORE_INPUTS;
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
    /// Its `ic` is empty.
    key: VerifyingKey<Bls12>,
    /// The point of each input, ONE first. A 32 GiB WindowPoSt has 25,840.
    input_points: Vec<G1Affine>,
}

impl Key {
    /// bellperson would check the inputs' points on one thread, which takes WindowPoSt two seconds.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let refusal = |reason: &str| failure!(Parameters, "not a verifying key: {reason}");
        let (head, inputs) = split_key(bytes).ok_or_else(|| refusal("it is cut short"))?;
        let key = VerifyingKey::read(head.chain(&[0; 4][..])).map_err(|error| refusal(&error.to_string()))?;
        let decode =
            |bytes| G1Affine::from_uncompressed(bytes).into_option().filter(|it| !bool::from(it.is_identity()));
        let input_points: Option<Vec<_>> = inputs.par_iter().map(decode).collect();
        let input_points = input_points.ok_or_else(|| refusal("an input's point is invalid or infinite"))?;
        require!(!input_points.is_empty(), Parameters, "not a verifying key: it has no inputs");
        Ok(Self { key, input_points })
    }

    /// The whole key in the form that bellperson's verifiers take. That has 255 multiples of each input's point, which
    /// for WindowPoSt would take 600 MiB and half a minute of CPU time.
    pub fn prepare(&self) -> PreparedVerifyingKey<Bls12> {
        self.prepare_with(self.input_points.clone())
    }

    fn prepare_with(&self, ic: Vec<G1Affine>) -> PreparedVerifyingKey<Bls12> {
        prepare_verifying_key(&VerifyingKey { ic, ..self.key.clone() })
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
    ///
    /// The verifier's equation has the inputs only in the sum of each one times its point. So bellperson gets a key whose
    /// one input is ONE, with that sum as its point, and the whole key need not be prepared.
    pub fn accepts(&self, proof: &[u8; PROOF_BYTES], inputs: &[Fr]) -> bool {
        if 1 + inputs.len() != self.input_points.len() {
            return false;
        }
        let points: Vec<_> = self.input_points.iter().map(G1Affine::to_curve).collect();
        let scalars = [&[Fr::ONE], inputs].concat();
        let share = points.len().div_ceil(rayon::current_num_threads());
        let shares = points.par_chunks(share).zip(scalars.par_chunks(share));
        let sum: G1Projective = shares.map(|(points, scalars)| G1Projective::multi_exp(points, scalars)).sum();
        let key = self.prepare_with(vec![sum.to_affine()]);
        Proof::<Bls12>::read(&proof[..]).is_ok_and(|proof| matches!(verify_proof(&key, &proof, &[]), Ok(true)))
    }
}

/// What comes before the number of inputs, and the inputs' points.
fn split_key(bytes: &[u8]) -> Option<(&[u8], &[[u8; G1Affine::uncompressed_size()]])> {
    let (head, rest) = bytes.split_at_checked(KEY_BYTES_BEFORE_INPUTS)?;
    let (count, points) = rest.split_first_chunk()?;
    Some((head, points.as_chunks().0.get(..u32::from_be_bytes(*count) as usize)?))
}

#[cfg(test)]
mod tests {
    use blstrs::G2Affine;
    use group::Group;

    use super::*;

    /// A key whose other points are generators.
    fn key_with(ic: Vec<G1Affine>) -> VerifyingKey<Bls12> {
        let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
        VerifyingKey { alpha_g1: g1, beta_g1: g1, beta_g2: g2, gamma_g2: g2, delta_g1: g1, delta_g2: g2, ic }
    }

    fn bytes_of(key: &VerifyingKey<Bls12>) -> Vec<u8> {
        let mut bytes = Vec::new();
        key.write(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_proof_is_accepted_exactly_if_bellperson_accepts_it_with_the_whole_key() {
        for count in [1, 2, 31, 32, 800] {
            let whole = key_with((0..count).map(|_| G1Projective::random(OsRng).to_affine()).collect());
            let key = Key::parse(&bytes_of(&whole)).unwrap();
            let input = |index: usize| [Fr::random(OsRng), Fr::ZERO, -Fr::ONE, Fr::from(index as u64)][index % 4];
            let inputs: Vec<Fr> = (1..count).map(input).collect();
            // With such a key, a proof is valid if its C cancels the inputs.
            let sum = whole.ic[1..].iter().zip(&inputs).map(|(point, input)| point * input).sum::<G1Projective>();
            let proof = key.assemble(&Sums { l: -(sum + whole.ic[0]), ..Sums::default() });

            let mut wrong = vec![[&inputs[..], &[Fr::ZERO]].concat()];
            if let Some((last, others)) = inputs.split_last() {
                wrong.extend([others.to_vec(), [others, &[last + Fr::ONE]].concat()]);
            }
            let prepared = prepare_verifying_key(&whole);
            let verdicts = |proof: &[u8; PROOF_BYTES], inputs: &[Fr]| {
                let bellpersons = verify_proof(&prepared, &Proof::read(&proof[..]).unwrap(), inputs);
                [key.accepts(proof, inputs), bellpersons.unwrap_or(false)]
            };
            assert_eq!(verdicts(&proof, &inputs), [true; 2], "{count}");
            assert_eq!(verdicts(&key.assemble(&Sums::default()), &inputs), [false; 2], "{count}");
            wrong.iter().for_each(|inputs| assert_eq!(verdicts(&proof, inputs), [false; 2], "{count}"));
        }
    }

    #[test]
    fn a_key_is_refused_if_it_is_short_or_has_a_bad_point() {
        let refusal = |bytes: &[u8]| Key::parse(bytes).err().expect("it is refused").message;
        let with_point = |point| bytes_of(&key_with(vec![G1Affine::generator(), point]));
        let sound = with_point(G1Affine::generator());
        for len in [0, KEY_BYTES_BEFORE_INPUTS + 3, sound.len() - 1] {
            assert!(refusal(&sound[..len]).contains("cut short"), "{len}");
        }
        assert!(refusal(&bytes_of(&key_with(Vec::new()))).contains("no inputs"));

        let on_curve = |x: u8| {
            let compressed = std::array::from_fn(|index| if index == 0 { 0x80 } else { x * u8::from(index == 47) });
            G1Affine::from_compressed_unchecked(&compressed).into_option()
        };
        let outside_group = (1..).find_map(on_curve).unwrap();
        let mut off_curve = sound.clone();
        *off_curve.last_mut().unwrap() ^= 1;
        for bytes in [with_point(G1Affine::identity()), with_point(outside_group), off_curve] {
            assert!(refusal(&bytes).contains("invalid or infinite"));
        }
    }
}
