//! Ranges of a vector's bases.

use std::ops::Range;

use crate::groth16::{Basis, Msm};
use crate::r1cs::Template;

/// Consecutive bases of one MSM, which are either all resident or all streamed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub msm: Msm,
    pub points: Range<usize>,
}

impl Piece {
    pub fn bytes(&self) -> usize {
        self.points.len() * self.msm.point_bytes()
    }

    /// Cuts it at every multiple of `bytes` past the point `origin`, which must not lie after its start.
    pub(super) fn cut(self, origin: usize, bytes: usize) -> impl Iterator<Item = Self> {
        let Self { msm, points: Range { start, end } } = self;
        let step = bytes / msm.point_bytes();
        let first_boundary = start - start.saturating_sub(origin) % step;
        let ranges = (first_boundary..end).step_by(step).map(move |from| from.max(start)..end.min(from + step));
        ranges.filter(|points| !points.is_empty()).map(move |points| Self { msm, points })
    }
}

/// All of a circuit's bases in the file's order, cut into the units that are loaded and pinned whole.
/// The last segment of each vector may be short.
pub fn segments(template: &Template, basis: Basis, segment_bytes: usize) -> impl Iterator<Item = Piece> {
    Msm::ALL.into_iter().flat_map(move |msm| Piece { msm, points: 0..msm.len(template, basis) }.cut(0, segment_bytes))
}
