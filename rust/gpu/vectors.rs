//! The parameter vectors that pair with the witness, and their sums.

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};

use super::bases::{self, Source};
use super::buckets::{Buckets, Shape};
use super::device::{Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::groth16::{ParamFile, Point, Vector};
use crate::r1cs::Query;

/// Reads one of a file's vectors onto the card.
pub fn read(gpu: &Gpu, file: &ParamFile, vector: Vector, reversed_bits: Option<u32>) -> Result<Buffer> {
    let read = |first, bytes: &mut [u8]| file.read(vector, first, bytes);
    let source = Source { len: file.len(vector), read: &read, bad_point: &|index| file.bad_point(vector, index) };
    let load = if vector == Vector::B2 { bases::load::<G2Projective> } else { bases::load::<G1Projective> };
    load(gpu, &source, reversed_bits)
}

/// Bases, and the kernels' `Query`: a table of the variables that they belong to.
pub struct Paired {
    pub bases: Buffer,
    pub len: usize,
    query: Buffer,
}

impl Paired {
    fn new(gpu: &Gpu, bases: Buffer, query: &Query) -> Result<Self> {
        let header = [query.head.len(), query.body.len(), query.bits_per_block, query.wide_per_block]
            .map(|number| number as u32);
        let table = [&header, bytemuck::cast_slice(&query.head), bytemuck::cast_slice(&query.body)].concat();
        Ok(Self { bases, len: query.len(), query: gpu.copy_of(&table)? })
    }
}

pub struct WitnessVector {
    gpu: Gpu,
    whole: Paired,
    /// The wide variables' bases side by side, unless they are most of the vector anyway.
    gathered: Option<Paired>,
}

impl WitnessVector {
    pub fn load(gpu: &Gpu, file: &ParamFile, vector: Vector, query: &Query) -> Result<Self> {
        let whole = Paired::new(gpu, read(gpu, file, vector, None)?, query)?;
        let wide = query.wide_only();
        let gather =
            || Paired::new(gpu, bases::gather(gpu, &whole.bases, vector.point_bytes(), &query.wide_indices())?, &wide);
        let gathered = (wide.len() < query.len() / 2).then(gather).transpose()?;
        Ok(Self { gpu: gpu.clone(), whole, gathered })
    }

    /// The bases of the wide MSM.
    pub fn wide(&self) -> &Paired {
        self.gathered.as_ref().unwrap_or(&self.whole)
    }

    /// Writes that MSM's scalars.
    pub fn wide_scalars(&self, witness: &Buffer, scalars: &Buffer) -> Result<()> {
        let wide = self.wide();
        launch!(self.gpu, "wide_scalars", Grid::covering(wide.len, 256), &wide.query, wide.len, witness, scalars)
    }

    /// For each of `witnesses` bitmaps, the sum of the bases in `range` whose bit is set.
    pub fn bit_sums<P: Point>(
        &self,
        buckets: &Buckets,
        range: Range<usize>,
        bitmaps: &Buffer,
        bitmap_bytes: usize,
        witnesses: usize,
    ) -> Result<Vec<P>> {
        let shape = Shape { sets: 1, bits: witnesses as u32 };
        let (grid, keys) = (Grid::covering(range.len(), 256), &buckets.sorter.keys);
        buckets.clear::<P>(shape)?;
        launch!(
            self.gpu,
            "bit_keys",
            grid,
            &self.whole.query,
            range.start,
            range.len(),
            bitmaps,
            bitmap_bytes / 4,
            witnesses,
            keys
        )?;
        buckets.add::<P>(shape, self.whole.bases.at(range.start * P::BYTES), range.len())?;
        let mut sums = buckets.fold::<P>(shape)?.remove(0);
        sums.truncate(witnesses);
        Ok(sums)
    }
}
