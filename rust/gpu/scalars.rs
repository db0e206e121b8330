//! An MSM's scalars on the card, in the layout of `cuda/scalars.cuh`.

use std::ops::Range;

use rayon::prelude::*;

use super::device::{Buffer, Gpu, Grid, launch};
use super::order::Order;
use crate::failure::Result;
use crate::r1cs::{Fr, Limbs};

const GROUP: usize = 256;

/// The room that this many scalars take.
pub fn bytes(count: usize) -> usize {
    count.next_multiple_of(GROUP) * size_of::<Limbs>()
}

/// Stores some of a vector's canonical values, which lie in `order`, as scalars in natural order.
pub fn arrange(gpu: &Gpu, values: &Buffer, range: &Range<usize>, order: Order, scalars: &Buffer) -> Result<()> {
    launch!(
        gpu,
        "arrange_scalars",
        Grid::covering(range.len(), GROUP),
        values,
        range.start,
        range.len(),
        order,
        scalars
    )
}

/// What becomes of an element v of a vector, given the element x of another.
#[derive(Clone, Copy)]
pub enum Combination {
    /// v = x
    ReplaceBy,
    /// v = x * v
    MultiplyBy,
    /// v = x + v
    AddTo,
    /// v = x - v
    SubtractFrom,
}

/// Both are plain vectors of the same length, not in the layout of scalars.
pub fn combine(gpu: &Gpu, vector: &Buffer, combination: Combination, other: &Buffer) -> Result<()> {
    let count = other.bytes() / size_of::<Limbs>();
    launch!(gpu, "combine", Grid::covering(count, GROUP), vector, other, count, combination as u32)
}

pub fn upload(gpu: &Gpu, values: &[Fr]) -> Result<Buffer> {
    let canonical = gpu.copy_of(&values.par_iter().map(Fr::to_bytes_le).collect::<Vec<_>>())?;
    let scalars = gpu.allocate(bytes(values.len()))?;
    arrange(gpu, &canonical, &(0..values.len()), Order::Natural, &scalars).map(|()| scalars)
}
