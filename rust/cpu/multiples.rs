//! Multiples of the generators for test set-ups, by table look-ups and batched affine additions.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use ff::Field;
use rayon::prelude::*;

use crate::failure::Result;
use crate::groth16::setup::{Multiples, window_table};
use crate::groth16::{Encoding, Point};
use crate::r1cs::Fr;

/// The additions that share one inversion.
const BATCH: usize = 512;

pub struct CpuMultiples {
    width: u32,
    g1: Vec<G1Affine>,
    g2: Vec<G2Affine>,
}

impl CpuMultiples {
    pub fn new(width: u32) -> Self {
        Self { width, g1: window_table::<G1Projective>(width), g2: window_table::<G2Projective>(width) }
    }
}

// blstrs does not export its coordinate fields, so they are reached by inference.
impl Multiples for CpuMultiples {
    fn g1(&self, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>> {
        let batch = |scalars| multiply(scalars, self.width, |entry| (self.g1[entry].x(), self.g1[entry].y()));
        let points =
            scalars.par_chunks(BATCH).flat_map_iter(batch).map(|(x, y)| G1Affine::from_raw_unchecked(x, y, false));
        Ok(G1Projective::encode_all(&points.collect::<Vec<_>>(), encoding))
    }

    fn g2(&self, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>> {
        let batch = |scalars| multiply(scalars, self.width, |entry| (self.g2[entry].x(), self.g2[entry].y()));
        let points =
            scalars.par_chunks(BATCH).flat_map_iter(batch).map(|(x, y)| G2Affine::from_raw_unchecked(x, y, false));
        Ok(G2Projective::encode_all(&points.collect::<Vec<_>>(), encoding))
    }
}

/// Fixed-base multiplication, with one batch inversion (Montgomery's) for each window. Infinity is (0, 0).
/// The chord formula always applies: the sum of a scalar's lower windows is a smaller multiple of the generator
/// than the next table entry, and together they stay below the group's order, so the two addends never share an x.
fn multiply<F: Field>(scalars: &[Fr], width: u32, table: impl Fn(usize) -> (F, F)) -> Vec<(F, F)> {
    let scalars: Vec<[u32; 8]> = scalars.iter().map(|scalar| bytemuck::cast(scalar.to_bytes_le())).collect();
    let mut sums = vec![(F::ZERO, F::ZERO); scalars.len()];
    let mut started = vec![false; scalars.len()];
    let mut addends = Vec::new();
    let mut denominators = Vec::new();
    for bit in (0..256).step_by(width as usize) {
        addends.clear();
        for (i, limbs) in scalars.iter().enumerate() {
            let digit = (limbs[bit / 32] >> (bit % 32)) as usize & ((1 << width) - 1);
            if digit != 0 {
                let entry = table((bit / width as usize) << width | digit);
                if std::mem::replace(&mut started[i], true) { addends.push((i, entry)) } else { sums[i] = entry }
            }
        }

        denominators.clear();
        let mut product = F::ONE;
        for &(i, (x, _)) in &addends {
            let dx = x - sums[i].0;
            denominators.push((dx, product));
            product *= &dx;
        }
        let mut inverse = product.invert().expect("no two addends share an x");
        for (&(i, (x, y)), (dx, product_before)) in addends.iter().zip(&denominators).rev() {
            let (sum_x, sum_y) = sums[i];
            let slope = (y - sum_y) * inverse * product_before;
            inverse *= dx;
            let new_x = slope.square() - sum_x - x;
            sums[i] = (new_x, slope * (sum_x - new_x) - sum_y);
        }
    }
    sums
}
