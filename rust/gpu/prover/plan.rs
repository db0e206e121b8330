//! Cuts a task's work into passes over its bases.

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};

use super::circuit::DeviceCircuit;
use crate::gpu::bucket_memory::BucketMemory;
use crate::gpu::device::Address;
use crate::gpu::task_sums::Summation;
use crate::gpu::windows::{Terms, WindowPlan};
use crate::gpu::workspace::Areas;
use crate::groth16::{Msm, Piece, Work};

/// Adds one piece of bases to the buckets of one summation.
pub struct Pass {
    pub piece: Piece,
    pub location: Location,
    pub summation: Summation,
    /// No earlier pass has this piece.
    pub is_first_pass_of_piece: bool,
    /// The summation's buckets are cleared before its first piece, and folded after its last.
    pub is_first_piece: bool,
    pub is_last_piece: bool,
}

type LocatedPiece = (Piece, Location);

/// Where a pass finds its bases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// At this address in the gathered copy of the wide variables' bases. The piece then indexes that copy, and not
    /// the whole vector.
    Gathered(Address),
    Resident,
    Streamed,
}

pub struct PassPlanner<'a> {
    pub circuit: &'a DeviceCircuit,
    /// With staging buffers.
    pub areas: &'a Areas,
}

impl PassPlanner<'_> {
    pub fn passes(&self, work: &Work, witnesses: usize) -> Vec<Pass> {
        let DeviceCircuit { quotient, queries, .. } = self.circuit;
        match *work {
            Work::Quotient => self.msm(Msm::H, quotient.len()),
            Work::WideSums => {
                Msm::OF_WITNESS.into_iter().flat_map(|msm| self.msm(msm, queries.of(msm).wide_len)).collect()
            }
            // A dense vector's bits go through its MSM, so it needs no bit sum.
            Work::BitSums { msm, .. } if queries.of(msm).is_dense() => Vec::new(),
            Work::BitSums { msm, ref bases } => {
                let pieces = self.pieces(msm, bases.clone(), self.areas.longest_piece).concat();
                passes_of(&pieces, &[Summation::Bits(witnesses)])
            }
        }
    }

    /// The resident terms are an MSM of their own where that is cheaper: in one piece they need the buckets of only
    /// one window at a time, and so can have wider windows.
    fn msm(&self, msm: Msm, len: usize) -> Vec<Pass> {
        let longest = self.areas.longest_piece;
        if let Some(gathered) = self.circuit.store.gathered(msm) {
            let with_location = |piece: Piece| {
                let address = gathered.at(piece.points.start * msm.point_bytes());
                (piece, Location::Gathered(address))
            };
            return self
                .plan(msm, &Piece { msm, points: 0..len }.cut(longest).map(with_location).collect::<Vec<_>>())
                .0;
        }
        let [resident, streamed] = self.pieces(msm, 0..len, longest);
        let (mut apart, resident_cost) = self.plan(msm, &resident);
        if streamed.is_empty() {
            return apart;
        }
        let (streamed_passes, streamed_cost) = self.plan(msm, &streamed);
        apart.extend(streamed_passes);
        let (together, cost) = self.plan(msm, &self.pieces(msm, 0..len, self.staged_len(msm)).concat());
        if cost < resident_cost + streamed_cost { together } else { apart }
    }

    /// The passes of one MSM over these pieces, and their cost.
    fn plan(&self, msm: Msm, pieces: &[LocatedPiece]) -> (Vec<Pass>, usize) {
        let lengths = || pieces.iter().map(|(piece, _)| piece.points.len());
        let Some(longest) = lengths().max() else { return (Vec::new(), 0) };
        let count = lengths().sum();
        let nonzero = if msm == Msm::H { self.circuit.quotient.expected_nonzero(count) } else { count };
        let plan = if msm == Msm::B { BucketMemory::plan::<G2Projective> } else { BucketMemory::plan::<G1Projective> };
        let WindowPlan { groups, cost } =
            plan(&self.areas.bucket_memory, Terms { pieces: pieces.len(), longest, nonzero });
        (passes_of(pieces, &groups.into_iter().map(Summation::Windows).collect::<Vec<_>>()), cost)
    }

    /// The resident part in pieces of `resident_len`, and the rest in pieces that fit a staging buffer.
    fn pieces(&self, msm: Msm, points: Range<usize>, resident_len: usize) -> [Vec<LocatedPiece>; 2] {
        let [resident, streamed] = self.circuit.store.split(msm, points);
        [
            resident.cut(resident_len).map(|piece| (piece, Location::Resident)).collect(),
            streamed.cut(self.staged_len(msm)).map(|piece| (piece, Location::Streamed)).collect(),
        ]
    }

    fn staged_len(&self, msm: Msm) -> usize {
        self.areas.staging[0].bytes() / msm.point_bytes()
    }
}

/// A pass for each piece and each summation.
fn passes_of(pieces: &[LocatedPiece], summations: &[Summation]) -> Vec<Pass> {
    let mut passes = Vec::new();
    for (number, (piece, location)) in pieces.iter().enumerate() {
        passes.extend(summations.iter().enumerate().map(|(index, &summation)| Pass {
            piece: piece.clone(),
            location: *location,
            summation,
            is_first_pass_of_piece: index == 0,
            is_first_piece: number == 0,
            is_last_piece: number + 1 == pieces.len(),
        }));
    }
    passes
}
