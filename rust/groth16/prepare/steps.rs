//! The stages of an NTT over G1, as steps that a back end applies to one chunk of points.

use std::ops::Range;

use ff::Field;
use rayon::prelude::*;

use crate::groth16::powers;
use crate::r1cs::Fr;

/// The twiddles that one thread makes at a time.
const TWIDDLES_PER_THREAD: usize = 1 << 12;

pub enum Step {
    /// Multiplies point i by `scalars[i / repeat % scalars.len()]`. The number of points must be a multiple of
    /// `repeat * scalars.len()`.
    Scale { scalars: Vec<Fr>, repeat: usize },
    /// Replaces each two points `gap` apart with their sum and their difference.
    Butterflies { gap: usize },
}

impl Step {
    /// Multiplies point i by `scalars[i % scalars.len()]`.
    pub fn scale(scalars: Vec<Fr>) -> Self {
        Self::Scale { scalars, repeat: 1 }
    }
}

/// Some points of a vector: `len` of them, in strips of `width` that start `stride` apart.
#[derive(Clone, Copy)]
pub struct Chunk {
    first: usize,
    pub len: usize,
    width: usize,
    stride: usize,
}

impl Chunk {
    /// Neighbouring points, which the stages with gaps below `len` combine.
    pub fn inner(index: usize, len: usize) -> Self {
        Self { first: index * len, len, width: 1, stride: 1 }
    }

    /// The same few positions of each of the `chunks` inner chunks, which the other stages combine.
    pub fn outer(index: usize, len: usize, chunks: usize) -> Self {
        Self { first: index * (len / chunks), len, width: len / chunks, stride: len }
    }

    /// Where point `index` of the chunk lies in the vector.
    pub fn vector_index(self, index: usize) -> usize {
        self.first + index / self.width * self.stride + index % self.width
    }

    /// How many of its points at a time are neighbours in the vector.
    pub fn strip_len(self) -> usize {
        if self.width == self.stride { self.len } else { self.width }
    }

    pub fn strips(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.len)
            .step_by(self.strip_len())
            .map(move |index| self.vector_index(index)..self.vector_index(index) + self.strip_len())
    }

    /// This chunk's stages of a decimation in time, which takes bit-reversed order to natural order,
    /// with the result times `factor`. Backwards they are those of a decimation in frequency.
    /// `root_of` gives the root of unity of each order.
    ///
    /// Stages go in pairs (radix 4). That turns a quarter of the multiplications into ones by the
    /// fourth root of unity, which is the cube of the curve's 64-bit parameter and so is cheap.
    pub fn decimation_in_time(self, root_of: impl Fn(usize) -> Fr, factor: Fr) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut gap = self.width;
        while gap < self.len {
            let is_single = (self.len / gap).ilog2() % 2 == 1;
            let exponents: &[u64] = if is_single { &[0, 1] } else { &[0, 2, 1, 3] };
            let next_gap = gap * exponents.len();
            let vector_gap = self.vector_index(gap) - self.first;
            let root = root_of(vector_gap * exponents.len());
            let factor = if next_gap == self.len { factor } else { Fr::ONE };

            let mut twiddles = vec![Fr::ZERO; next_gap];
            let per_thread = gap.min(self.strip_len()).min(TWIDDLES_PER_THREAD);
            twiddles.par_chunks_mut(per_thread).enumerate().for_each(|(index, twiddles)| {
                let ratio = root.pow_vartime([exponents[index * per_thread / gap]]);
                let first =
                    factor * ratio.pow_vartime([(self.vector_index(index * per_thread % gap) % vector_gap) as u64]);
                twiddles.iter_mut().zip(powers(first, ratio)).for_each(|(twiddle, power)| *twiddle = power);
            });
            steps.extend([Step::scale(twiddles), Step::Butterflies { gap }]);
            if !is_single {
                let scalars = vec![Fr::ONE, Fr::ONE, Fr::ONE, root_of(4)];
                steps.extend([Step::Scale { scalars, repeat: gap }, Step::Butterflies { gap: 2 * gap }]);
            }
            gap = next_gap;
        }
        steps
    }
}
