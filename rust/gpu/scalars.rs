//! An MSM's scalars on the card, in the layout of `cuda/scalars.cuh`.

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

/// Stores `count` canonical values, which lie in `order`, as scalars in natural order.
pub fn arrange(gpu: &Gpu, values: &Buffer, count: usize, order: Order, scalars: &Buffer) -> Result<()> {
    launch!(gpu, "arrange_scalars", Grid::covering(count, GROUP), values, count, order, scalars)
}

pub fn upload(gpu: &Gpu, values: &[Fr]) -> Result<Buffer> {
    let canonical = gpu.copy_of(&values.par_iter().map(Fr::to_bytes_le).collect::<Vec<_>>())?;
    let scalars = gpu.allocate(bytes(values.len()))?;
    arrange(gpu, &canonical, values.len(), Order::Natural, &scalars).map(|()| scalars)
}
