//! Base points in host memory, and their sums.

use blst::{MultiPoint, blst_p1_affine, blst_p2_affine};
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use group::Group;
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::affine_buckets::{self, Term};
use crate::failure::Result;
use crate::groth16::{Piece, Point, Source};
use crate::r1cs::Fr;

/// Enough points for blst to share its inversions among them.
const POINTS_PER_SHARE: usize = 1 << 12;

/// A group as blst sums it.
pub trait Blst: Point {
    fn sum_of(points: impl IndexedParallelIterator<Item = Self::Affine>) -> Self;

    /// Every point must be finite.
    async fn msm<'a>(len: usize, term: impl Fn(usize) -> Term<'a, Self> + Sync) -> Self;
}

macro_rules! blst_sums {
    ($group:ty, $affine:ty, $raw:ty) => {
        impl Blst for $group {
            fn sum_of(points: impl IndexedParallelIterator<Item = Self::Affine>) -> Self {
                let points: Vec<$raw> = points.map(|point| *point.as_ref()).collect();
                let sum_of_share = |share: &[$raw]| {
                    let mut sum = Self::identity();
                    *sum.as_mut() = share.add();
                    sum
                };
                points.par_chunks(POINTS_PER_SHARE).map(sum_of_share).sum()
            }

            async fn msm<'a>(len: usize, term: impl Fn(usize) -> Term<'a, Self> + Sync) -> Self {
                // blstrs does not export its base fields' types, so they are inferred from these closures.
                let coordinates = |point: &$affine| (point.x(), point.y());
                let to_point = |x, y| <$affine>::from_raw_unchecked(x, y, false);
                affine_buckets::msm(len, term, coordinates, to_point).await
            }
        }
    };
}

blst_sums!(G1Projective, G1Affine, blst_p1_affine);
blst_sums!(G2Projective, G2Affine, blst_p2_affine);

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
    ///
    /// Bases with equal scalars are added up first, at one addition each where the MSM would take one for each of its
    /// windows. A witness has many: all of WinningPoSt's paths share the top of one tree.
    pub async fn msm(&self, terms: impl ParallelIterator<Item = (usize, Fr)>) -> P {
        let is_finite = |point: &P::Affine| !bool::from(point.is_identity());
        let finite = terms.filter(|&(base, _)| is_finite(&self.0[base]));
        let mut terms: Vec<(usize, [u8; 32])> = finite.map(|(base, scalar)| (base, scalar.to_bytes_le())).collect();
        terms.par_sort_unstable_by_key(|&(_, scalar)| bytemuck::cast::<_, [u64; 4]>(scalar));

        let runs = || terms.par_chunk_by(|(_, one), (_, other)| one == other);
        let merge = |run: &[(usize, [u8; 32])]| {
            (run.iter().fold(P::identity(), |sum, &(base, _)| sum + self.0[base]).to_affine(), run[0].1)
        };
        let merged: Vec<_> = runs().filter(|run| run.len() > 1).map(merge).filter(|(sum, _)| is_finite(sum)).collect();
        let mut single: Vec<_> = runs().filter(|run| run.len() == 1).map(|run| run[0]).collect();
        drop(terms);
        // Each window then reads the bases in the order in which they lie in memory.
        single.par_sort_unstable_by_key(|&(base, _)| base);

        let term = |index: usize| match single.get(index) {
            Some((base, scalar)) => (&self.0[*base], scalar),
            None => (&merged[index - single.len()].0, &merged[index - single.len()].1),
        };
        P::msm(single.len() + merged.len(), term).await
    }

    pub fn sum(&self, indices: &[usize]) -> P {
        P::sum_of(indices.par_iter().map(|&base| self.0[base]))
    }
}
