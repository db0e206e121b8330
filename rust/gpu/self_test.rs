//! The known-answer test that a card passes before it gets any work.

use blstrs::{G1Projective, G2Projective};
use ff::Field;

use super::buckets::Buckets;
use super::device::Gpu;
use super::ntt::Evaluation;
use super::{bases, scalars};
use crate::failure::Result;
use crate::groth16::{COSET, Point, bit_reversed, inverse, powers, root_of_unity};
use crate::r1cs::{Fr, Limbs, from_limbs, to_limbs};

const MSM_SIZE: usize = 1 << 10;
const TRANSFORM_BITS: u32 = 12;

impl Gpu {
    pub fn self_test(&self) -> Result<()> {
        require!(self.msm_is_right::<G1Projective>()?, Device, "the card failed its known-answer test, in G1");
        require!(self.msm_is_right::<G2Projective>()?, Device, "the card failed its known-answer test, in G2");
        require!(self.transform_is_right()?, Device, "the card failed its known-answer test, in the NTT");
        Ok(())
    }

    /// Point i is i + 1 times the generator.
    fn msm_is_right<P: Point>(&self) -> Result<bool> {
        let points = std::iter::successors(Some(P::generator()), |point| Some(*point + P::generator()));
        let points: Vec<P::Affine> = points.take(MSM_SIZE).map(|point| point.to_affine()).collect();
        let scalars: Vec<Fr> = powers(Fr::ONE, inverse(COSET)).take(MSM_SIZE).collect();
        let expected = P::generator() * scalars.iter().zip(1..).map(|(scalar, i)| scalar * Fr::from(i)).sum::<Fr>();

        let bases = bases::upload::<P>(self, &points)?;
        let buckets = Buckets::new(self, MSM_SIZE)?;
        let scalars = scalars::upload(self, &scalars)?;
        Ok(buckets.msm::<P>(bases.at(0), &scalars, MSM_SIZE)? == expected)
    }

    /// With the powers of g for coefficients, the value at x is (g^n - 1) / (g * x - 1).
    fn transform_is_right(&self) -> Result<bool> {
        let size = 1 << TRANSFORM_BITS;
        let coefficients: Vec<Fr> = powers(Fr::ONE, COSET).take(size + 1).collect();
        let reversed: Vec<Limbs> = (0..size).map(|i| to_limbs(coefficients[bit_reversed(i, TRANSFORM_BITS)])).collect();
        let data = self.copy_of(&reversed)?;
        Evaluation::new(self, size)?.run(&data)?;
        let mut values = data.download(size)?.into_iter().zip(powers(COSET, root_of_unity(size)));
        Ok(values.all(|(value, gx)| from_limbs(value) * (gx - Fr::ONE) == coefficients[size] - Fr::ONE))
    }
}
