//! Radix-2 transforms on the host, in place. Values lie in natural order, and coefficients in
//! bit-reversed order, so nothing is permuted.

use ff::Field;
use rayon::prelude::*;

use super::{bit_reversed, inverse, powers, root_of_unity};
use crate::r1cs::Fr;

/// A transform of up to this many elements runs on one thread.
const SERIAL: usize = 1 << 12;
/// A transform of up to this many elements is one part.
const PART: usize = 1 << 18;

pub struct Domain {
    size: usize,
    /// The twiddles of the transform by the domain's root, and of that by the root's inverse.
    forward: ReversedPowers,
    backward: ReversedPowers,
}

impl Domain {
    pub fn new(size: usize) -> Self {
        let root = root_of_unity(size);
        let twiddles = size.div_ceil(2);
        Self {
            size,
            forward: ReversedPowers::new(root, twiddles),
            backward: ReversedPowers::new(inverse(root), twiddles),
        }
    }

    /// The domain that the inverse root generates. Its `differentiate` is the transpose of this domain's.
    pub fn inverted(self) -> Self {
        Self { size: self.size, forward: self.backward, backward: self.forward }
    }

    /// From the values on the domain to the coefficients.
    pub fn interpolate(&self, values: &mut [Fr]) {
        self.interpolation(values).for_each(drop);
    }

    /// From the coefficients to the values on the domain.
    pub fn evaluate(&self, coefficients: &mut [Fr]) {
        self.evaluation(coefficients).for_each(drop);
    }

    /// [`Self::interpolate`], of which each call to `next` does a part.
    pub fn interpolation(&self, values: &mut [Fr]) -> impl Iterator<Item = ()> {
        let size_inverse = inverse(Fr::from(self.size as u64));
        self.parts().map(move |(len, node)| {
            let values = &mut values[node * len..][..len];
            if len > PART {
                return split_once(&self.backward, values, node);
            }
            split(&self.backward, values, node);
            values.par_iter_mut().for_each(|value| *value *= &size_inverse);
        })
    }

    /// [`Self::evaluate`], of which each call to `next` does a part.
    pub fn evaluation(&self, coefficients: &mut [Fr]) -> impl Iterator<Item = ()> {
        self.parts().rev().map(move |(len, node)| {
            let transform = if len > PART { merge_once } else { merge };
            transform(&self.forward, &mut coefficients[node * len..][..len], node);
        })
    }

    /// The nodes of a transform's tree from its root down to the size of a part: each one's length, and its number in its level.
    fn parts(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let levels = 0..=(self.size / PART).max(1).ilog2();
        levels.flat_map(move |level| (0..1 << level).map(move |node| (self.size >> level, node)))
    }

    /// From p(x) to p(shift * x).
    pub fn shift(&self, coefficients: &mut [Fr], shift: Fr) {
        let factors = ReversedPowers::new(shift, self.size);
        coefficients.par_iter_mut().enumerate().for_each(|(index, value)| *value *= factors.at(index));
    }

    /// Multiplies coefficient k by k / n.
    pub fn ramp(&self, coefficients: &mut [Fr]) {
        let size_inverse = inverse(Fr::from(self.size as u64));
        coefficients.par_iter_mut().enumerate().for_each(|(index, value)| {
            *value *= Fr::from(bit_reversed(index, self.size.ilog2()) as u64) * size_inverse;
        });
    }

    /// D: from the values of p to those of x * p'(x) / n.
    pub fn differentiate(&self, values: &mut [Fr]) {
        self.interpolate(values);
        self.ramp(values);
        self.evaluate(values);
    }
}

/// The first powers of an element in bit-reversed order, each the product of two entries of short tables.
struct ReversedPowers {
    low: Vec<Fr>,
    high: Vec<Fr>,
}

impl ReversedPowers {
    fn new(base: Fr, count: usize) -> Self {
        let table = |base: Fr, bits: u32| {
            let powers: Vec<Fr> = powers(Fr::ONE, base).take(1 << bits).collect();
            (0..1 << bits).map(|index| powers[bit_reversed(index, bits)]).collect()
        };
        let high_bits = count.ilog2() / 2;
        Self { low: table(base.pow_vartime([1 << high_bits]), count.ilog2() - high_bits), high: table(base, high_bits) }
    }

    fn at(&self, index: usize) -> Fr {
        self.low[index & (self.low.len() - 1)] * self.high[index >> self.low.len().ilog2()]
    }
}

/// The transform from natural to bit-reversed order, with Cooley-Tukey butterflies. It splits a remainder modulo
/// x^2m - t^2 into the remainders modulo x^m - t and x^m + t, where t is the node's twiddle.
fn split(twiddles: &ReversedPowers, values: &mut [Fr], node: usize) {
    if values.len() < 2 {
        return;
    }
    split_once(twiddles, values, node);
    on_halves(values, |half, values| split(twiddles, values, 2 * node + half));
}

fn split_once(twiddles: &ReversedPowers, values: &mut [Fr], node: usize) {
    let twiddle = twiddles.at(node);
    // This uses assigning operators, because blst works through pointers and the other operators copy.
    butterflies(values, |low, high| {
        let mut product = std::mem::replace(high, *low);
        product *= &twiddle;
        *high -= &product;
        *low += &product;
    });
}

/// The transpose of `split`, with Gentleman-Sande butterflies: the same transform, from bit-reversed to natural
/// order.
fn merge(twiddles: &ReversedPowers, values: &mut [Fr], node: usize) {
    if values.len() < 2 {
        return;
    }
    on_halves(values, |half, values| merge(twiddles, values, 2 * node + half));
    merge_once(twiddles, values, node);
}

fn merge_once(twiddles: &ReversedPowers, values: &mut [Fr], node: usize) {
    let twiddle = twiddles.at(node);
    butterflies(values, |low, high| {
        let subtrahend = std::mem::replace(high, *low);
        *low += &subtrahend;
        *high -= &subtrahend;
        *high *= &twiddle;
    });
}

fn butterflies(values: &mut [Fr], butterfly: impl Fn(&mut Fr, &mut Fr) + Sync) {
    let (low, high) = values.split_at_mut(values.len() / 2);
    if low.len() < SERIAL {
        low.iter_mut().zip(high).for_each(|(low, high)| butterfly(low, high));
    } else {
        low.par_iter_mut().zip(high).with_min_len(SERIAL).for_each(|(low, high)| butterfly(low, high));
    }
}

fn on_halves(values: &mut [Fr], work: impl Fn(usize, &mut [Fr]) + Sync) {
    let (low, high) = values.split_at_mut(values.len() / 2);
    if low.len() >= SERIAL {
        rayon::join(|| work(0, low), || work(1, high));
    } else if low.len() > 1 {
        work(0, low);
        work(1, high);
    }
}
