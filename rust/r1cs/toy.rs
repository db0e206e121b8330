//! A small repeating circuit for tests and for a card's self-test, with everything that the real ones have: bits and
//! wide values, inputs inside blocks, long rows, and reads of the preamble.

use bellperson::gadgets::boolean::Boolean;
use bellperson::gadgets::multipack::{pack_bits, pack_into_inputs};
use bellperson::gadgets::num::AllocatedNum;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use ff::Field;
use rand::SeedableRng;

use super::{Blocks, Fr, Stride, Template, record};

#[derive(Clone)]
pub struct Toy {
    pub seed: u64,
    pub count: usize,
    /// Each block reads the preamble's bits this many positions later than the block before.
    pub stride: usize,
    /// The squarings in each block, each of which allocates a wide variable.
    pub squarings: usize,
    /// Whether the witness breaks a row.
    pub lies: bool,
}

impl Toy {
    pub fn new(seed: u64, count: usize) -> Self {
        Self { seed, count, stride: 0, squarings: 8, lies: false }
    }

    pub fn blocks(&self) -> Blocks {
        Blocks { prefix: "block", depth: 0, count: self.count, stride: Stride::even(self.stride) }
    }

    pub fn template(&self) -> Template {
        record(self.clone(), self.blocks()).expect("the toy is well formed")
    }
}

impl Circuit<Fr> for Toy {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(self.seed);
        let key = AllocatedNum::alloc(cs.namespace(|| "key"), || Ok(Fr::random(&mut rng)))?;
        key.inputize(cs.namespace(|| "key input"))?;
        let key_bits = key.to_bits_le(cs.namespace(|| "key bits"))?;

        for block in 0..self.count {
            let cs = &mut cs.namespace(|| format!("block {block}"));
            let value = AllocatedNum::alloc(cs.namespace(|| "value"), || Ok(Fr::random(&mut rng)))?;
            let bits = value.to_bits_le(cs.namespace(|| "bits"))?;
            let mut mixed = Vec::new();
            for i in 0..20 {
                let cs = &mut cs.namespace(|| format!("mix {i}"));
                let either = Boolean::xor(cs.namespace(|| "xor"), &bits[i], &key_bits[i + block * self.stride].not())?;
                let chosen = Boolean::sha256_ch(cs.namespace(|| "ch"), &either, &bits[i + 20], &bits[i + 40])?;
                mixed.push(Boolean::sha256_maj(cs.namespace(|| "maj"), &chosen, &either, &bits[i + 60])?);
            }
            pack_into_inputs(cs.namespace(|| "mixed input"), &mixed)?;
            let mut power = pack_bits(cs.namespace(|| "mixed"), &mixed)?.mul(cs.namespace(|| "keyed"), &key)?;
            for i in 0..self.squarings {
                power = power.square(cs.namespace(|| format!("square {i}")))?;
            }

            // A wide coefficient, an input in B, and a term that cancels.
            let weight = Fr::from(3).invert().expect("three is not zero");
            let scale = Fr::random(&mut rng);
            let input = cs.alloc_input(|| "scale", || Ok(scale))?;
            let error = Fr::from(u64::from(self.lies));
            let product =
                cs.alloc(|| "product", || Ok(power.get_value().unwrap_or_default() * weight * scale + error))?;
            cs.enforce(
                || "scaled",
                |lc| lc + (weight, power.get_variable()),
                |lc| lc + input + product - product,
                |lc| lc + product,
            );
        }
        Ok(())
    }
}
