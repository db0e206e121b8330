//! Ranges of a circuit's bases.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Basis, Msm, PerMsm};
use crate::r1cs::Template;

/// Consecutive bases of one MSM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub msm: Msm,
    pub points: Range<usize>,
}

impl Piece {
    pub fn bytes(&self) -> usize {
        self.points.len() * self.msm.point_bytes()
    }

    /// Cuts it into pieces of `len` points, and a shorter last one.
    pub fn cut(self, len: usize) -> impl Iterator<Item = Self> {
        let Self { msm, points } = self;
        points.clone().step_by(len).map(move |first| Self { msm, points: first..points.end.min(first + len) })
    }
}

/// A circuit's bases, cut into the units that are read, cached and kept on a device whole. They are numbered in
/// the file's order, so those of `h` come first. The last segment of each vector may be short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segments {
    /// The number of bases in each vector.
    pub lengths: PerMsm<usize>,
    /// The size of a full segment. It is a multiple of a page, and of a point of either group.
    pub full_bytes: usize,
}

impl Segments {
    pub fn new(template: &Template, basis: Basis, full_bytes: usize) -> Self {
        Self { lengths: PerMsm::new(|msm| msm.len(template, basis)), full_bytes }
    }

    pub fn count(&self) -> usize {
        self.of(Msm::B).end
    }

    /// The segments of one vector.
    pub fn of(&self, msm: Msm) -> Range<usize> {
        let count = |msm: Msm| self.lengths[msm].div_ceil(self.full_len(msm));
        let first = Msm::ALL.into_iter().take_while(|&other| other != msm).map(count).sum();
        first..first + count(msm)
    }

    /// The number of points in a full segment of this vector.
    pub fn full_len(&self, msm: Msm) -> usize {
        self.full_bytes / msm.point_bytes()
    }

    pub fn piece(&self, segment: usize) -> Piece {
        let msm = Msm::ALL.into_iter().find(|&msm| segment < self.of(msm).end).expect("the file has this segment");
        let first = (segment - self.of(msm).start) * self.full_len(msm);
        Piece { msm, points: first..self.lengths[msm].min(first + self.full_len(msm)) }
    }

    /// The segments that hold any of a piece's points.
    pub fn covering(&self, Piece { msm, points }: &Piece) -> Range<usize> {
        let first = self.of(*msm).start;
        first + points.start / self.full_len(*msm)..first + points.end.div_ceil(self.full_len(*msm))
    }

    /// How many points of each vector lie in the file's first `count` segments.
    pub fn lengths_within(&self, count: usize) -> PerMsm<usize> {
        PerMsm::new(|msm| self.lengths[msm].min(count.saturating_sub(self.of(msm).start) * self.full_len(msm)))
    }

    pub fn sizes(&self) -> Vec<u64> {
        (0..self.count()).map(|segment| self.piece(segment).bytes() as u64).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_numbered_through_the_vectors_and_none_spans_two() {
        let segments = Segments { lengths: PerMsm { h: 9, l: 0, a: 4, b: 3 }, full_bytes: 4 * 96 };
        assert_eq!(Msm::ALL.map(|msm| segments.of(msm)), [0..3, 3..3, 3..4, 4..6]);
        assert_eq!(segments.sizes(), [384, 384, 96, 384, 384, 192]);
        assert_eq!(segments.piece(5), Piece { msm: Msm::B, points: 2..3 });
        assert_eq!(segments.covering(&Piece { msm: Msm::H, points: 3..5 }), 0..2);
        assert_eq!(segments.lengths_within(5), PerMsm { h: 9, l: 0, a: 4, b: 2 });
    }
}
