//! Vectors of base points on the card.

use super::device::{Buffer, Gpu, Grid, launch};
use crate::failure::{Failure, Result};
use crate::groth16::Point;

/// The bytes that cross to the card at a time.
const CHUNK_BYTES: usize = 96 << 20;

/// Where a vector's points come from, in the files' form.
pub struct Source<'a> {
    pub len: usize,
    /// Fills its buffer with the points from the given index on.
    pub read: &'a dyn Fn(usize, &mut [u8]) -> Result<()>,
    pub bad_point: &'a dyn Fn(usize) -> Failure,
}

/// With `reversed_bits`, the points lie in bit-reversed order, padded with infinity.
pub fn load<P: Point>(gpu: &Gpu, source: &Source, reversed_bits: Option<u32>) -> Result<Buffer> {
    let bases = gpu.allocate(reversed_bits.map_or(source.len, |bits| 1 << bits) * P::BYTES)?;
    bases.zero(0, bases.bytes())?;
    let chunk = (CHUNK_BYTES / P::BYTES).min(source.len.max(1));
    let (mut bytes, raw) = (vec![0; chunk * P::BYTES], gpu.allocate(chunk * P::BYTES)?);
    let first_bad = gpu.copy_of(&[u32::MAX])?;
    for first in (0..source.len).step_by(chunk) {
        let count = chunk.min(source.len - first);
        let bytes = &mut bytes[..count * P::BYTES];
        (source.read)(first, bytes)?;
        raw.upload(0, bytes)?;
        let grid = Grid::covering(count, 128);
        launch!(
            gpu,
            &format!("decode_{}", P::GROUP),
            grid,
            &raw,
            count,
            first,
            reversed_bits.unwrap_or(0),
            &bases,
            &first_bad
        )?;
    }
    match first_bad.download::<u32>(1)?[0] {
        u32::MAX => Ok(bases),
        index => Err((source.bad_point)(index as usize)),
    }
}

pub fn upload<P: Point>(gpu: &Gpu, points: &[P::Affine]) -> Result<Buffer> {
    let read = |first: usize, bytes: &mut [u8]| {
        let places = bytes.chunks_mut(P::BYTES).zip(&points[first..]);
        places.for_each(|(place, point)| place.copy_from_slice(P::encode(point).as_ref()));
        Ok(())
    };
    let bad_point = |index| failure!(Device, "the card takes point {index} to be off the curve");
    load::<P>(gpu, &Source { len: points.len(), read: &read, bad_point: &bad_point }, None)
}

/// A copy of the points at `indices`.
pub fn gather(gpu: &Gpu, bases: &Buffer, point_bytes: usize, indices: &[u32]) -> Result<Buffer> {
    let (gathered, on_card) = (gpu.allocate(indices.len() * point_bytes)?, gpu.copy_of(indices)?);
    launch!(
        gpu,
        "gather",
        Grid::covering(indices.len(), 128),
        bases,
        &on_card,
        indices.len(),
        point_bytes / 16,
        &gathered
    )?;
    Ok(gathered)
}
