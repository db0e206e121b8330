//! Base points, from a file's encoding to the card's.

use std::ops::Range;

use super::device::{Address, Buffer, Gpu, Grid, launch};
use super::order::Order;
use crate::failure::Result;
use crate::groth16::setup::CHUNK;
use crate::groth16::{Encoding, Msm, Point};

/// Where decoded points go: point i becomes element `first_index + i` of a vector in this order.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: Address,
    /// It must be zero in natural order, where the address alone gives the position.
    pub first_index: usize,
    pub order: Order,
}

impl Destination {
    /// For points that are only checked.
    pub const NOWHERE: Self = Self { address: 0, first_index: 0, order: Order::Natural };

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

    /// Decodes `count` points, and returns the index of the first one that is off the curve. It waits for the card.
    pub fn check(&self, point_bytes: usize, raw: &Buffer, count: usize, to: Destination) -> Result<Option<usize>> {
        self.decode(point_bytes, raw, count, to, Some(&self.first_bad))?;
        let first_bad = self.first_bad.download::<u32>(1)?[0];
        Ok((first_bad != u32::MAX).then_some(first_bad as usize))
    }

    /// Decodes without checking, for points that have been checked before.
    pub fn in_place(&self, point_bytes: usize, raw: &Buffer, count: usize) -> Result<()> {
        match self.encoding {
            Encoding::Standard => self.decode(point_bytes, raw, count, Destination::natural(raw.at(0)), None),
            Encoding::Montgomery => Ok(()),
        }
    }

    fn decode(
        &self,
        point_bytes: usize,
        raw: &Buffer,
        count: usize,
        to: Destination,
        first_bad: Option<&Buffer>,
    ) -> Result<()> {
        let kernel = if point_bytes == Msm::B.point_bytes() { "decode_g2" } else { "decode_g1" };
        let is_standard = self.encoding == Encoding::Standard;
        let grid = Grid::covering(count, 128);
        launch!(self.gpu, kernel, grid, raw, count, is_standard, to.first_index, to.order, to.address, first_bad)
    }
}

/// Uploads, decodes and checks `len` points. `encoded` returns a range of at most [`CHUNK`] of them, in the
/// standard encoding.
pub fn load<P: Point>(gpu: &Gpu, len: usize, encoded: impl Fn(Range<usize>) -> Result<Vec<u8>>) -> Result<Buffer> {
    let bases = gpu.allocate(len * P::BYTES)?;
    let decoder = Decoder::new(gpu, Encoding::Standard)?;
    for points in (0..len).step_by(CHUNK).map(|first| first..len.min(first + CHUNK)) {
        let chunk = bases.slice(points.start * P::BYTES, points.len() * P::BYTES);
        chunk.upload(0, &encoded(points.clone())?)?;
        if let Some(index) = decoder.check(P::BYTES, &chunk, points.len(), Destination::natural(chunk.at(0)))? {
            return Err(failure!(Device, "the card takes point {} to be off the curve", points.start + index));
        }
    }
    Ok(bases)
}

pub fn upload<P: Point>(gpu: &Gpu, points: &[P::Affine]) -> Result<Buffer> {
    load::<P>(gpu, points.len(), |chunk| Ok(P::encode_all(&points[chunk], Encoding::Standard)))
}

/// Fills `to` with the points at `indices`.
pub fn gather(gpu: &Gpu, bases: Address, point_bytes: usize, indices: &Buffer, to: &Buffer) -> Result<()> {
    let count = to.bytes() / point_bytes;
    launch!(gpu, "gather", Grid::covering(count, 128), bases, indices, count, point_bytes / 16, to)
}
