//! Base points, from a file's encoding to the forms that the card adds, with `cuda/bases.cuh`.

use std::ops::Range;

use super::buckets::FpLimbs;
use super::coordinates::Coordinates;
use super::device::{Address, Buffer, Gpu, Grid, launch};
use super::order::Order;
use crate::failure::Result;
use crate::groth16::setup::CHUNK;
use crate::groth16::{Encoding, Msm, Point};

const THREADS: usize = 128;
/// The fewest points that share an inversion, which takes as long as converting about ten.
const MIN_BATCH: usize = 16;

/// Where converted points go: point i becomes element `first_index + i` of a vector in this order.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: Address,
    pub first_index: usize,
    pub order: Order,
}

impl Destination {
    pub fn natural(address: Address) -> Self {
        Self { address, first_index: 0, order: Order::Natural }
    }
}

pub struct Decoder {
    gpu: Gpu,
    encoding: Encoding,
    first_bad: Buffer,
}

impl Decoder {
    pub fn new(gpu: &Gpu, encoding: Encoding) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), encoding, first_bad: gpu.copy_of(&[u32::MAX])? })
    }

    /// Checks the points of `raw`, and writes them to `to` in the Montgomery encoding if that is given. It waits for
    /// the card, and returns the index of the first point that is not valid.
    pub fn check(&self, point_bytes: usize, raw: &Buffer, to: Option<&Buffer>) -> Result<Option<usize>> {
        self.decode(point_bytes, raw, to, Some(&self.first_bad))?;
        let first_bad = self.first_bad.download::<u32>(1)?[0];
        Ok((first_bad != u32::MAX).then_some(first_bad as usize))
    }

    /// Decodes without checking, for points that have been checked before.
    pub fn in_place(&self, point_bytes: usize, raw: &Buffer) -> Result<()> {
        match self.encoding {
            Encoding::Standard => self.decode(point_bytes, raw, Some(raw), None),
            Encoding::Montgomery => Ok(()),
        }
    }

    fn decode(&self, point_bytes: usize, raw: &Buffer, to: Option<&Buffer>, first_bad: Option<&Buffer>) -> Result<()> {
        let kernel = if point_bytes == Msm::B.point_bytes() { "decode_g2" } else { "decode_g1" };
        let (count, is_standard) = (raw.bytes() / point_bytes, self.encoding == Encoding::Standard);
        launch!(self.gpu, kernel, Grid::covering(count, THREADS), raw, count, is_standard, to, first_bad)
    }
}

/// Converts valid points of G1 from the Montgomery encoding, for additions in [`Coordinates::Hessian`]. It is fastest
/// if `scratch` is half as large as `points`.
pub fn to_hessian(gpu: &Gpu, points: &Buffer, to: Destination, scratch: &Buffer) -> Result<()> {
    let point_bytes = Msm::H.point_bytes();
    let len = points.bytes() / point_bytes;
    let wave = gpu.driver.resident_blocks("to_hessian", THREADS)? * THREADS;
    let launches = len.div_ceil(scratch.bytes() / size_of::<FpLimbs>());
    (0..launches).try_for_each(|index| {
        let (start, end) = (index * len / launches, (index + 1) * len / launches);
        let grid = Grid::covering((end - start).div_ceil(MIN_BATCH).min(wave), THREADS);
        let from = points.at(start * point_bytes);
        launch!(gpu, "to_hessian", grid, from, end - start, to.first_index + start, to.order, to.address, scratch)
    })
}

/// Uploads and checks `len` points, for additions in these coordinates. `encoded` returns a range of at most [`CHUNK`]
/// of them, in the standard encoding.
pub fn load<P: Point>(
    gpu: &Gpu,
    coordinates: Coordinates,
    len: usize,
    encoded: impl Fn(Range<usize>) -> Result<Vec<u8>>,
) -> Result<Buffer> {
    let bases = gpu.allocate(len * P::BYTES)?;
    let scratch = gpu.allocate(len.min(CHUNK) * size_of::<FpLimbs>())?;
    let decoder = Decoder::new(gpu, Encoding::Standard)?;
    for points in (0..len).step_by(CHUNK).map(|first| first..len.min(first + CHUNK)) {
        let chunk = &bases.slice(points.start * P::BYTES, points.len() * P::BYTES);
        chunk.upload(0, &encoded(points.clone())?)?;
        if let Some(index) = decoder.check(P::BYTES, chunk, Some(chunk))? {
            return Err(failure!(Device, "the card takes point {} to be off the curve", points.start + index));
        }
        if coordinates == Coordinates::Hessian {
            to_hessian(gpu, chunk, Destination::natural(chunk.at(0)), &scratch)?;
        }
    }
    Ok(bases)
}

pub fn upload<P: Point>(gpu: &Gpu, coordinates: Coordinates, points: &[P::Affine]) -> Result<Buffer> {
    load::<P>(gpu, coordinates, points.len(), |chunk| Ok(P::encode_all(&points[chunk], Encoding::Standard)))
}

/// Fills `to` with the points at `indices`.
pub fn gather(gpu: &Gpu, bases: &Buffer, point_bytes: usize, indices: &Buffer, to: &Buffer) -> Result<()> {
    let count = to.bytes() / point_bytes;
    launch!(gpu, "gather", Grid::covering(count, THREADS), bases, indices, count, point_bytes / 16, to)
}
