//! Plans a transform as a few passes of `cuda/ntt.cuh`, and makes their tables.
//!
//! A pass splits transforms of size M into 2^stages transforms of size M / 2^stages. Output q of
//! column c then needs the factor w^(c * q), where w is the M-th root. Any scaling of the final
//! output i by `constant * shift^i` splits over the passes' q, and rides in the same tables.

use ff::Field;
use rayon::prelude::*;

use super::device::{Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::groth16::{bit_reversed, inverse, powers, root_of_unity};
use crate::r1cs::{Fr, Limbs, to_limbs};

const THREADS: usize = 128;
const POINTS_PER_THREAD: usize = 8;
const MAX_STAGES: u32 = 9;
/// Wider passes take their factors from two tables, so that every table stays in the cache.
const MAX_TABLE_COLUMN_BITS: u32 = 9;

struct Pass {
    stages: u32,
    stride_bits: u32,
    low_bits: u32,
    low: Option<Buffer>,
    high: Option<Buffer>,
}

struct Plan {
    gpu: Gpu,
    size_bits: u32,
    roots: Buffer,
    passes: Vec<Pass>,
}

impl Plan {
    /// `root_of` gives the root of unity of each order.
    fn new(gpu: &Gpu, size: usize, root_of: impl Fn(usize) -> Fr, mut constant: Fr, mut shift: Fr) -> Result<Self> {
        require!(size >= POINTS_PER_THREAD, Internal, "the GPU cannot transform only {size} points");
        let roots: Vec<Limbs> =
            powers(Fr::ONE, root_of(1 << MAX_STAGES)).take(1 << (MAX_STAGES - 1)).map(to_limbs).collect();
        let (mut passes, mut left) = (Vec::new(), size.ilog2());
        while left > 0 {
            let stages = left / left.div_ceil(MAX_STAGES);
            let (root, stride_bits) = (root_of(1 << left), left - stages);
            let low_bits = if stride_bits > MAX_TABLE_COLUMN_BITS { stride_bits / 2 } else { stride_bits };
            let table = |column_bits: u32, root: Fr, constant: Fr, shift: Fr| {
                let row = |place| {
                    let q = [bit_reversed(place, stages) as u64];
                    powers(constant * shift.pow_vartime(q), root.pow_vartime(q)).take(1 << column_bits).map(to_limbs)
                };
                gpu.copy_of(&(0..1 << stages).into_par_iter().flat_map_iter(row).collect::<Vec<_>>())
            };
            let scales = stride_bits > 0 || constant != Fr::ONE || shift != Fr::ONE;
            let low = scales.then(|| table(low_bits, root, constant, shift)).transpose()?;
            let high_table = || table(stride_bits - low_bits, root.pow_vartime([1 << low_bits]), Fr::ONE, Fr::ONE);
            let high = (low_bits < stride_bits).then(high_table).transpose()?;
            passes.push(Pass { stages, stride_bits, low_bits, low, high });
            (left, constant, shift) = (stride_bits, Fr::ONE, shift.pow_vartime([1 << stages]));
        }
        Ok(Self { gpu: gpu.clone(), size_bits: size.ilog2(), roots: gpu.copy_of(&roots)?, passes })
    }

    fn grid(&self) -> Grid {
        Grid::covering((1 << self.size_bits) / POINTS_PER_THREAD, THREADS)
    }
}

/// From values in natural order to coefficients in bit-reversed order, coefficient i being
/// scaled by `constant * shift^i`.
pub struct Interpolation(Plan);

impl Interpolation {
    pub fn new(gpu: &Gpu, size: usize, constant: Fr, shift: Fr) -> Result<Self> {
        let constant = constant * inverse(Fr::from(size as u64));
        Plan::new(gpu, size, |order| inverse(root_of_unity(order)), constant, shift).map(Self)
    }

    /// `data` becomes `minuend - interpolation(data * factor)`, less whatever is not given.
    pub fn run(&self, data: &Buffer, factor: Option<&Buffer>, minuend: Option<&Buffer>) -> Result<()> {
        let plan = &self.0;
        for (index, pass) in plan.passes.iter().enumerate() {
            let (factor, minuend) = (factor.filter(|_| index == 0), minuend.filter(|_| pass.stride_bits == 0));
            let Pass { stages, stride_bits, low_bits, ref low, ref high } = *pass;
            launch!(
                plan.gpu,
                "ntt_in_frequency",
                plan.grid(),
                data,
                plan.size_bits,
                stages,
                stride_bits,
                &plan.roots,
                low.as_ref(),
                high.as_ref(),
                low_bits,
                factor,
                minuend
            )?;
        }
        Ok(())
    }
}

/// From coefficients in bit-reversed order to values in natural order.
pub struct Evaluation(Plan);

impl Evaluation {
    pub fn new(gpu: &Gpu, size: usize) -> Result<Self> {
        Plan::new(gpu, size, root_of_unity, Fr::ONE, Fr::ONE).map(Self)
    }

    pub fn run(&self, data: &Buffer) -> Result<()> {
        let plan = &self.0;
        for &Pass { stages, stride_bits, low_bits, ref low, ref high } in plan.passes.iter().rev() {
            launch!(
                plan.gpu,
                "ntt_in_time",
                plan.grid(),
                data,
                plan.size_bits,
                stages,
                stride_bits,
                &plan.roots,
                low.as_ref(),
                high.as_ref(),
                low_bits
            )?;
        }
        Ok(())
    }
}
