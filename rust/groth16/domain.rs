//! Radix-2 transforms between a polynomial's coefficients and its values, in natural order.

use ff::Field;
use rayon::prelude::*;

use super::{COSET, bit_reversed, inverse, powers, root_of_unity};
use crate::r1cs::Fr;

/// Pieces of this size stay on one thread.
const SERIAL: usize = 1 << 12;

pub struct Domain {
    size: usize,
    /// The first half of the domain's points, in bit-reversed order.
    twiddles: Vec<Fr>,
}

impl Domain {
    pub fn new(size: usize) -> Self {
        let points: Vec<Fr> = powers(Fr::ONE, root_of_unity(size)).take(size / 2).collect();
        Self { size, twiddles: reordered(&points) }
    }

    /// From coefficients to the values on the coset.
    pub fn evaluate(&self, values: &mut Vec<Fr>) {
        scale(values, Fr::ONE, COSET);
        self.split(values, 0);
        *values = reordered(values);
    }

    /// From the values on the domain times `shift` to coefficients.
    pub fn interpolate(&self, values: &mut Vec<Fr>, shift: Fr) {
        // The inverse transform is the forward one read backwards.
        self.split(values, 0);
        *values = reordered(values);
        values[1..].reverse();
        scale(values, inverse(Fr::from(self.size as u64)), inverse(shift));
    }

    /// Splits a remainder modulo x^2n - t^2 into those modulo x^n - t and x^n + t, down to values.
    fn split(&self, values: &mut [Fr], node: usize) {
        if values.len() < 2 {
            return;
        }
        let (low, high) = values.split_at_mut(values.len() / 2);
        let twiddle = &self.twiddles[node];
        let butterfly = |(low, high): (&mut Fr, &mut Fr)| {
            // In place, since blst works through pointers and every other operator copies.
            let mut product = std::mem::replace(high, *low);
            product *= twiddle;
            *high -= &product;
            *low += &product;
        };
        if low.len() < SERIAL {
            low.iter_mut().zip(high.iter_mut()).for_each(butterfly);
            if low.len() > 1 {
                self.split(low, 2 * node);
                self.split(high, 2 * node + 1);
            }
        } else {
            low.par_iter_mut().zip(high.par_iter_mut()).with_min_len(SERIAL).for_each(butterfly);
            rayon::join(|| self.split(low, 2 * node), || self.split(high, 2 * node + 1));
        }
    }
}

fn reordered(values: &[Fr]) -> Vec<Fr> {
    (0..values.len()).into_par_iter().map(|i| values[bit_reversed(i, values.len().ilog2())]).collect()
}

/// Multiplies value i by `first * ratio^i`.
fn scale(values: &mut [Fr], first: Fr, ratio: Fr) {
    values.par_chunks_mut(SERIAL).enumerate().for_each(|(piece, values)| {
        let factors = powers(first * ratio.pow_vartime([(piece * SERIAL) as u64]), ratio);
        values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    });
}
