//! The bases that a card has of one circuit: the resident segments, and the gathered bases of wide variables.
//!
//! `loader` fills both from the segments that the engine offers. A [`Streamer`] brings the other bases to the card
//! while a task runs.

mod loader;
mod streamer;

use std::ops::Range;
use std::sync::Arc;

pub use self::streamer::{Fetch, StagingContents, Streamer};
use super::bases::Decoder;
use super::coordinates::Coordinates;
use super::device::{Buffer, Gpu};
use super::order::Order;
use crate::backend::{Bases, CacheMemory};
use crate::failure::Result;
use crate::groth16::{Basis, Msm, PerMsm, Piece, Segments, Source};

pub struct Store {
    gpu: Gpu,
    source: Source,
    segments: Segments,
    cache: Arc<CacheMemory>,
    decoder: Decoder,
    vectors: PerMsm<StoredVector>,
    states: Vec<SegmentState>,
}

struct StoredVector {
    /// Room for the vector's first points, in the form that [`Store::coordinates`] gives.
    resident: Option<Buffer>,
    /// Only a vector with few wide variables has this.
    gathered: Option<Gathered>,
}

/// A contiguous copy of the bases of a vector's wide variables, in the form that its MSM reads. It is always on the card.
struct Gathered {
    bases: Buffer,
    /// Each base's index in the whole vector, in ascending order.
    indices: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct SegmentState {
    /// Its points have been found to be on the curve.
    is_checked: bool,
    is_gathered: bool,
    /// It has been copied to its vector's present resident buffer.
    is_copied: bool,
}

impl Store {
    /// Allocates the card's memory for the points that `indices_to_gather` gives. It loads nothing.
    pub fn new(
        gpu: &Gpu,
        Bases { source, segments }: Bases,
        cache: Arc<CacheMemory>,
        indices_to_gather: impl Fn(Msm) -> Option<Vec<u32>>,
    ) -> Result<Self> {
        let vectors = PerMsm::try_new(|msm| {
            let gathered = match indices_to_gather(msm) {
                Some(indices) => Some(Gathered { bases: gpu.allocate(indices.len() * msm.point_bytes())?, indices }),
                None => None,
            };
            Ok(StoredVector { resident: None, gathered })
        })?;
        let decoder = Decoder::new(gpu, source.basis.encoding())?;
        let states = vec![SegmentState::default(); segments.count()];
        Ok(Self { gpu: gpu.clone(), source, segments, cache, decoder, vectors, states })
    }

    /// Makes room for the file's first `count` segments. A vector whose share of those changes loses its points.
    pub fn set_resident(&mut self, count: usize) -> Result<()> {
        let lengths = self.segments.lengths_within(count);
        let changed: Vec<Msm> = Msm::ALL.into_iter().filter(|&msm| self.resident_len(msm) != lengths[msm]).collect();
        // The card may not have room for an old allocation and a new one together.
        for &msm in &changed {
            self.vectors[msm].resident = None;
            self.states[self.segments.of(msm)].iter_mut().for_each(|state| state.is_copied = false);
        }
        for msm in changed.into_iter().filter(|&msm| lengths[msm] > 0) {
            self.vectors[msm].resident = Some(self.gpu.allocate(lengths[msm] * msm.point_bytes())?);
        }
        Ok(())
    }

    /// The segments that are to be resident or gathered from, and have not been loaded for that.
    pub fn missing(&self) -> Vec<usize> {
        let is_missing = |&segment: &usize| {
            let piece = self.segments.piece(segment);
            let SegmentState { is_gathered, is_copied, .. } = self.states[segment];
            (self.is_resident(&piece) && !is_copied) || (self.vectors[piece.msm].gathered.is_some() && !is_gathered)
        };
        (0..self.segments.count()).filter(is_missing).collect()
    }

    /// If all of a `.params` file's `h` is resident, it is kept in bit-reversed order, which is the order in which
    /// the NTT leaves the quotient's coefficients.
    pub fn h_order(&self) -> Order {
        // `h` has one point fewer than the domain. The missing index is the last one in both orders.
        let len = self.segments.lengths.h;
        if self.source.basis == Basis::Coefficient && self.resident_len(Msm::H) == len {
            Order::BitReversed { bits: (len + 1).ilog2() }
        } else {
            Order::Natural
        }
    }

    pub fn resident(&self, msm: Msm) -> Option<&Buffer> {
        self.vectors[msm].resident.as_ref()
    }

    pub fn is_resident(&self, piece: &Piece) -> bool {
        piece.points.end <= self.resident_len(piece.msm)
    }

    pub fn resident_piece(&self, piece: &Piece) -> Buffer {
        let vector = self.resident(piece.msm).expect("the piece is resident");
        vector.slice(piece.points.start * piece.msm.point_bytes(), piece.bytes())
    }

    /// The gathered bases of a vector, if it has any.
    pub fn gathered(&self, msm: Msm) -> Option<&Buffer> {
        self.vectors[msm].gathered.as_ref().map(|gathered| &gathered.bases)
    }

    /// Splits a range of bases into its resident part and the rest. Either may be empty.
    pub fn split(&self, msm: Msm, points: Range<usize>) -> [Piece; 2] {
        let border = self.resident_len(msm).clamp(points.start, points.end);
        [points.start..border, border..points.end].map(|points| Piece { msm, points })
    }

    /// What a piece's bases are added in. A vector that has gathered bases needs the others only for bit sums.
    fn coordinates(&self, piece: &Piece) -> Coordinates {
        match self.vectors[piece.msm].gathered {
            Some(_) => Coordinates::of_bit_sum(piece.msm, self.is_resident(piece)),
            None => Coordinates::of_msm(piece.msm),
        }
    }

    fn resident_len(&self, msm: Msm) -> usize {
        self.resident(msm).map_or(0, |buffer| buffer.bytes() / msm.point_bytes())
    }
}
