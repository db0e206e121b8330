//! Base points in host memory, and their sums.

use blst::{MultiPoint, blst_p1_affine, blst_p2_affine};
use blstrs::{G1Affine, G1Projective, G2Projective};
use group::Group;
use rayon::prelude::*;

use super::affine_buckets;
use crate::failure::Result;
use crate::groth16::{Piece, Point, Source};
use crate::r1cs::Fr;

/// A group as blst sums it.
pub trait Blst: Point {
    fn sum_of(points: impl IndexedParallelIterator<Item = Self::Affine>) -> Self;

    fn blst_msm(points: &[Self::Affine], scalars: &[[u8; 32]]) -> Self;

    /// `scalars` are little-endian.
    fn msm(points: &[Self::Affine], scalars: &[[u8; 32]]) -> Self {
        Self::blst_msm(points, scalars)
    }
}

macro_rules! blst_sums {
    ($raw:ty) => {
        fn sum_of(points: impl IndexedParallelIterator<Item = Self::Affine>) -> Self {
            let points: Vec<$raw> = points.map(|point| *point.as_ref()).collect();
            let mut sum = Self::identity();
            if !points.is_empty() {
                *sum.as_mut() = points.add();
            }
            sum
        }

        fn blst_msm(points: &[Self::Affine], scalars: &[[u8; 32]]) -> Self {
            let points: Vec<$raw> = points.iter().map(|point| *point.as_ref()).collect();
            let mut sum = Self::identity();
            if !points.is_empty() {
                *sum.as_mut() = points.mult(scalars.as_flattened(), 255);
            }
            sum
        }
    };
}

impl Blst for G1Projective {
    blst_sums!(blst_p1_affine);

    fn msm(points: &[G1Affine], scalars: &[[u8; 32]]) -> Self {
        if points.len() < affine_buckets::MIN_TERMS {
            Self::blst_msm(points, scalars)
        } else {
            affine_buckets::msm(points, scalars)
        }
    }
}

impl Blst for G2Projective {
    blst_sums!(blst_p2_affine);
}

pub struct Points<P: Blst>(pub(super) Vec<P::Affine>);

impl<P: Blst> Points<P> {
    /// Room for `len` points, which are all infinity until they are loaded.
    pub fn new(len: usize) -> Result<Self> {
        let mut points = Vec::new();
        points.try_reserve_exact(len).map_err(|_| failure!(Memory, "no room for a vector of {len} points"))?;
        points.par_extend(rayon::iter::repeat_n(P::identity().to_affine(), len));
        Ok(Self(points))
    }

    /// `bytes` are the piece's in the file.
    pub fn load(&mut self, source: &Source, piece: &Piece, bytes: &[u8]) -> Result<()> {
        source.decode::<P>(piece, bytes, &mut self.0[piece.points.clone()])
    }

    /// `terms` pairs the index of a base with its scalar.
    pub fn msm(&self, terms: &[(usize, Fr)]) -> P {
        let (points, scalars): (Vec<P::Affine>, Vec<[u8; 32]>) =
            terms.par_iter().map(|(base, scalar)| (self.0[*base], scalar.to_bytes_le())).unzip();
        P::msm(&points, &scalars)
    }

    pub fn sum(&self, indices: &[usize]) -> P {
        P::sum_of(indices.par_iter().map(|&base| self.0[base]))
    }
}
