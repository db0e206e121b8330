//! Plans an NTT as a few passes of `cuda/ntt.cuh` (a mixed-radix Cooley-Tukey decomposition), and makes the tables
//! of their twiddle factors.
//!
//! A pass splits transforms of size M into 2^stages transforms of size M / 2^stages. Output q of column c then
//! needs the factor w^(c * q), where w is the M-th root of unity. A scaling of the final output i by `constant *
//! shift^i` factors over the passes' q, so it is multiplied into the same tables and costs nothing.

use ff::Field;
use rayon::prelude::*;

use super::device::{Argument, Buffer, Gpu, Grid};
use crate::failure::Result;
use crate::groth16::{bit_reversed, inverse, powers, root_of_unity};
use crate::r1cs::{Fr, Limbs, to_limbs};

const THREADS: usize = 128;
const ELEMENTS_PER_THREAD: usize = 8;
const MAX_STAGES: u32 = 9;
const TWIDDLE_PIECES: usize = 4;
/// Wider passes take their factors from two tables, so that every table stays in the cache.
const MAX_TABLE_COLUMN_BITS: u32 = 9;

#[derive(Clone, Copy)]
struct PassShape {
    stages: u32,
    /// The elements of one small transform lie `2^stride_bits` apart, so there are that many columns.
    stride_bits: u32,
    /// How many bits of a column's number index the low table. The other bits index the high table.
    low_bits: u32,
}

fn shapes(size: usize) -> impl Iterator<Item = PassShape> {
    let mut left = size.ilog2();
    std::iter::from_fn(move || {
        let stages = left.checked_div(left.div_ceil(MAX_STAGES))?;
        left -= stages;
        let low_bits = if left > MAX_TABLE_COLUMN_BITS { left / 2 } else { left };
        Some(PassShape { stages, stride_bits: left, low_bits })
    })
}

/// An upper bound on the size of one plan's tables.
pub fn table_bytes(size: usize) -> usize {
    let of_pass = |PassShape { stages, stride_bits, low_bits }| {
        ((1usize << low_bits) + (1 << (stride_bits - low_bits))) << stages
    };
    (shapes(size).map(of_pass).sum::<usize>() + (TWIDDLE_PIECES << MAX_STAGES)) * size_of::<Limbs>()
}

/// A factor as `cuda/twiddle.cuh` multiplies by it, in pieces of 16 bytes.
fn twiddle(factor: Fr) -> impl Iterator<Item = [u8; 16]> {
    let [limb, piece] = [32, 256 / TWIDDLE_PIECES as u64].map(|bits| Fr::from(2).pow_vartime([bits]));
    let multiples = powers(factor * piece * limb, piece).take(TWIDDLE_PIECES);
    multiples.flat_map(|multiple| bytemuck::cast::<_, [[u8; 16]; 2]>(multiple.to_bytes_le()))
}

/// Entry m + i is the i-th power of the root of order 2m. The entries are interleaved.
fn root_table(root_of: impl Fn(usize) -> Fr) -> Vec<[u8; 16]> {
    let mut table = vec![[0; 16]; (2 * TWIDDLE_PIECES) << MAX_STAGES];
    let roots = (0..MAX_STAGES).flat_map(|stage| powers(Fr::ONE, root_of(2 << stage)).take(1 << stage));
    for (root, entry) in roots.zip(1..) {
        twiddle(root).enumerate().for_each(|(piece, bytes)| table[piece << MAX_STAGES | entry] = bytes);
    }
    table
}

struct Pass {
    shape: PassShape,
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
        require!(size >= ELEMENTS_PER_THREAD, Internal, "the GPU cannot transform only {size} points");
        let mut passes = Vec::new();
        for shape in shapes(size) {
            let PassShape { stages, stride_bits, low_bits } = shape;
            let root = root_of(1 << (stages + stride_bits));
            let table = |column_bits: u32, root: Fr, constant: Fr, shift: Fr| {
                let row = |index| {
                    let q = [bit_reversed(index, stages) as u64];
                    powers(constant * shift.pow_vartime(q), root.pow_vartime(q)).take(1 << column_bits).map(to_limbs)
                };
                gpu.copy_of(&(0..1 << stages).into_par_iter().flat_map_iter(row).collect::<Vec<_>>())
            };
            let scales = stride_bits > 0 || constant != Fr::ONE || shift != Fr::ONE;
            let low = scales.then(|| table(low_bits, root, constant, shift)).transpose()?;
            let high_table = || table(stride_bits - low_bits, root.pow_vartime([1 << low_bits]), Fr::ONE, Fr::ONE);
            let high = (low_bits < stride_bits).then(high_table).transpose()?;
            passes.push(Pass { shape, low, high });
            constant = Fr::ONE;
            shift = shift.pow_vartime([1 << stages]);
        }
        Ok(Self { gpu: gpu.clone(), size_bits: size.ilog2(), roots: gpu.copy_of(&root_table(root_of))?, passes })
    }

    /// `more` are the kernel's arguments after those that both directions take.
    fn launch(&self, kernel: &str, pass: &Pass, data: &Buffer, more: &[u64]) -> Result<()> {
        let grid = Grid::covering((1 << self.size_bits) / ELEMENTS_PER_THREAD, THREADS);
        let sizes = [self.size_bits, pass.shape.stages, pass.shape.stride_bits].map(Argument::word);
        let tables = [Some(&self.roots), pass.low.as_ref(), pass.high.as_ref()].map(Argument::word);
        self.gpu.launch(
            kernel,
            grid,
            &[&[data.word()], &sizes[..], &tables, &[pass.shape.low_bits.word()], more].concat(),
        )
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

    /// Interpolates `data` in place, after multiplying it by `factor` if that is given. With a
    /// `minuend`, the result is subtracted from that, and `data` is left in no useful state.
    pub fn run(&self, data: &Buffer, factor: Option<&Buffer>, minuend: Option<&Buffer>) -> Result<()> {
        for (index, pass) in self.0.passes.iter().enumerate() {
            let more = [factor.filter(|_| index == 0), minuend.filter(|_| pass.shape.stride_bits == 0)];
            self.0.launch("ntt_in_frequency", pass, data, &more.map(Argument::word))?;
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

    /// Proving evaluates only within a [`RoundTrip`].
    #[cfg(test)]
    pub fn run(&self, data: &Buffer) -> Result<()> {
        self.0.passes.iter().rev().try_for_each(|pass| self.0.launch("ntt_in_time", pass, data, &[]))
    }
}

/// An interpolation and then an evaluation, with the two passes in the middle run as one.
pub struct RoundTrip {
    interpolation: Plan,
    evaluation: Plan,
    with_ramp: bool,
}

impl RoundTrip {
    /// From a polynomial's values on the domain to those on the domain times `shift`.
    pub fn onto_coset(gpu: &Gpu, size: usize, shift: Fr) -> Result<Self> {
        Self::new(Interpolation::new(gpu, size, Fr::ONE, shift)?, false)
    }

    /// The operator D of `groth16`, times `constant`: coefficient k is multiplied by `constant * k / size`.
    pub fn derivative(gpu: &Gpu, size: usize, constant: Fr) -> Result<Self> {
        // The kernel multiplies by k / 2^32.
        let constant = constant * Fr::from(1 << 32) * inverse(Fr::from(size as u64));
        Self::new(Interpolation::new(gpu, size, constant, Fr::ONE)?, true)
    }

    fn new(Interpolation(interpolation): Interpolation, with_ramp: bool) -> Result<Self> {
        let Evaluation(evaluation) = Evaluation::new(&interpolation.gpu, 1 << interpolation.size_bits)?;
        Ok(Self { interpolation, evaluation, with_ramp })
    }

    pub fn run(&self, data: &Buffer) -> Result<()> {
        let Self { interpolation, evaluation, with_ramp } = self;
        let (middle, before) = interpolation.passes.split_last().expect("a plan has a pass");
        before.iter().try_for_each(|pass| interpolation.launch("ntt_in_frequency", pass, data, &[0, 0]))?;
        interpolation.launch("ntt_round_trip", middle, data, &[evaluation.roots.word(), with_ramp.word()])?;
        let mut after = evaluation.passes[..before.len()].iter().rev();
        after.try_for_each(|pass| evaluation.launch("ntt_in_time", pass, data, &[]))
    }
}
