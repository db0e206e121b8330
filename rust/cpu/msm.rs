//! Base points in host memory, summed by blst.

use blst::{MultiPoint, blst_p1_affine, blst_p2_affine};
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use group::Group;
use rayon::prelude::*;

use crate::failure::Result;
use crate::groth16::{ParamFile, Point, Vector};
use crate::r1cs::Fr;

/// blst's own types for a group.
pub trait Blst: Point {
    type Raw: Copy + Send + Sync;

    fn raw(point: Self::Affine) -> Self::Raw;

    /// With `scalars` (32 little-endian bytes each) an MSM, and without them a plain sum.
    fn combine(points: &[Self::Raw], scalars: Option<&[u8]>) -> Self;
}

macro_rules! impl_blst {
    ($point:ty, $affine:ty, $raw:ty) => {
        impl Blst for $point {
            type Raw = $raw;

            fn raw(point: $affine) -> $raw {
                *point.as_ref()
            }

            fn combine(points: &[$raw], scalars: Option<&[u8]>) -> Self {
                let mut sum = Self::identity();
                if !points.is_empty() {
                    *sum.as_mut() = scalars.map_or_else(|| points.add(), |scalars| points.mult(scalars, 255));
                }
                sum
            }
        }
    };
}

impl_blst!(G1Projective, G1Affine, blst_p1_affine);
impl_blst!(G2Projective, G2Affine, blst_p2_affine);

pub struct Bases<P: Blst>(pub(super) Vec<P::Raw>);

impl<P: Blst> Bases<P> {
    pub fn read(file: &ParamFile, vector: Vector) -> Result<Self> {
        const CHUNK: usize = 1 << 18;
        let len = file.len(vector);
        let mut points = Vec::new();
        points
            .try_reserve_exact(len)
            .map_err(|_| failure!(Memory, "no room for the {len} points of the {vector} vector"))?;
        for first in (0..len).step_by(CHUNK) {
            let mut bytes = vec![0; CHUNK.min(len - first) * P::BYTES];
            file.read(vector, first, &mut bytes)?;
            let decode = |(i, bytes)| P::decode(bytes).map(P::raw).ok_or_else(|| file.bad_point(vector, first + i));
            points.extend(bytes.par_chunks(P::BYTES).enumerate().map(decode).collect::<Result<Vec<_>>>()?);
        }
        Ok(Self(points))
    }

    /// `terms` pairs the index of a base with its scalar.
    pub fn msm(&self, terms: &[(usize, Fr)]) -> P {
        let (points, scalars): (Vec<P::Raw>, Vec<[u8; 32]>) =
            terms.par_iter().map(|(base, scalar)| (self.0[*base], scalar.to_bytes_le())).unzip();
        P::combine(&points, Some(scalars.as_flattened()))
    }

    pub fn sum(&self, indices: &[usize]) -> P {
        P::combine(&indices.par_iter().map(|&base| self.0[base]).collect::<Vec<_>>(), None)
    }
}
