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
    pub read: &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync),
    pub bad_point: &'a (dyn Fn(usize) -> Failure + Sync),
}

/// With `reversed_bits`, the points lie in bit-reversed order, padded with infinity.
pub fn load<P: Point>(gpu: &Gpu, source: &Source, reversed_bits: Option<u32>) -> Result<Buffer> {
    let bases = gpu.allocate(reversed_bits.map_or(source.len, |bits| 1 << bits) * P::BYTES)?;
    bases.zero(0, bases.bytes())?;
    let chunk = (CHUNK_BYTES / P::BYTES).min(source.len.max(1));
    let (raw, first_bad) = (gpu.allocate(chunk * P::BYTES)?, gpu.copy_of(&[u32::MAX])?);
    let read = |first: usize, bytes: &mut Vec<u8>| {
        bytes.resize(chunk.min(source.len.saturating_sub(first)) * P::BYTES, 0);
        if bytes.is_empty() { Ok(()) } else { (source.read)(first, bytes) }
    };
    let decode = |first: usize, bytes: &[u8]| {
        let (kernel, count) = (format!("decode_{}", P::GROUP), bytes.len() / P::BYTES);
        raw.upload(0, bytes)?;
        launch!(
            gpu,
            &kernel,
            Grid::covering(count, 128),
            &raw,
            count,
            first,
            reversed_bits.unwrap_or(0),
            &bases,
            &first_bad
        )
    };
    // The next chunk is read while this one crosses.
    let (mut this, mut next) = (Vec::new(), Vec::new());
    read(0, &mut this)?;
    for first in (0..source.len).step_by(chunk) {
        let (decoded, was_read) = rayon::join(|| decode(first, &this), || read(first + chunk, &mut next));
        decoded.and(was_read)?;
        std::mem::swap(&mut this, &mut next);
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
