//! Cuts a task's work into passes over its bases.

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};

use super::circuit::DeviceCircuit;
use crate::gpu::bucket_memory::BucketMemory;
use crate::gpu::coordinates::Coordinates;
use crate::gpu::device::Address;
use crate::gpu::task_sums::Summation;
use crate::gpu::windows::{Terms, WindowPlan};
use crate::gpu::workspace::Areas;
use crate::groth16::{Msm, Piece, Work};

/// With this many resident pieces for each streamed one, even PCIe 3 has time to spare.
const MOSTLY_RESIDENT: usize = 3;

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

impl Pass {
    pub fn coordinates(&self) -> Coordinates {
        match self.summation {
            Summation::Windows(_) => Coordinates::of_msm(self.piece.msm),
            Summation::Bits(_) => Coordinates::of_bit_sum(self.piece.msm, self.location == Location::Resident),
        }
    }
}

type LocatedPiece = (Piece, Location);

/// The passes of one MSM, and their estimated time in tenths of an addition.
#[derive(Default)]
struct MsmPlan {
    passes: Vec<Pass>,
    cost: usize,
}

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
                // The resident and the streamed bases have different coordinates, and so cannot share buckets.
                let parts = self.pieces(msm, bases.clone(), self.areas.longest_piece);
                parts.iter().flat_map(|pieces| passes_of(pieces, &[Summation::Bits(witnesses)])).collect()
            }
        }
    }

    /// The pieces that must be uploaded for a bit sum.
    pub fn streamed_pieces(&self, work: &Work) -> Vec<Piece> {
        let passes = self.passes(work, 1).into_iter();
        passes.filter(|pass| pass.location == Location::Streamed).map(|pass| pass.piece).collect()
    }

    /// Where only some bases are resident, their pieces are spread among the streamed ones, so that the link is busy
    /// throughout. If they are most of all, they may be an MSM of their own instead: in one piece they need the buckets of
    /// only one window at a time, and so can have wider windows.
    fn msm(&self, msm: Msm, len: usize) -> Vec<Pass> {
        let longest = self.areas.longest_piece;
        if let Some(gathered) = self.circuit.store.gathered(msm) {
            let with_location = |piece: Piece| {
                let address = gathered.at(piece.points.start * msm.point_bytes());
                (piece, Location::Gathered(address))
            };
            let pieces: Vec<_> = Piece { msm, points: 0..len }.cut(longest).map(with_location).collect();
            return self.plan(msm, &pieces).passes;
        }
        let [resident, streamed] = self.pieces(msm, 0..len, longest);
        if resident.is_empty() || streamed.is_empty() {
            return self.plan(msm, &[resident, streamed].concat()).passes;
        }
        let [short_resident, _] = self.pieces(msm, 0..len, self.staged_len(msm));
        let is_mostly_resident = short_resident.len() >= MOSTLY_RESIDENT * streamed.len();
        let [resident_alone, streamed_alone] = [&resident, &streamed].map(|pieces| self.plan(msm, pieces));
        let together = self.plan(msm, &interleaved(short_resident, streamed));
        if is_mostly_resident && resident_alone.cost + streamed_alone.cost < together.cost {
            resident_alone.passes.into_iter().chain(streamed_alone.passes).collect()
        } else {
            together.passes
        }
    }

    fn plan(&self, msm: Msm, pieces: &[LocatedPiece]) -> MsmPlan {
        let lengths = || pieces.iter().map(|(piece, _)| piece.points.len());
        let Some(longest) = lengths().max() else { return MsmPlan::default() };
        let count = lengths().sum();
        let nonzero = self.circuit.expected_nonzero(msm, count);
        let plan = if msm == Msm::B { BucketMemory::plan::<G2Projective> } else { BucketMemory::plan::<G1Projective> };
        let WindowPlan { groups, cost } =
            plan(&self.areas.bucket_memory, Terms { pieces: pieces.len(), longest, nonzero });
        let summations: Vec<_> = groups.into_iter().map(Summation::Windows).collect();
        MsmPlan { passes: passes_of(pieces, &summations), cost }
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

/// Each list keeps its order, and is spread evenly over the whole. The resident list gives the first piece.
fn interleaved(resident: Vec<LocatedPiece>, streamed: Vec<LocatedPiece>) -> Vec<LocatedPiece> {
    let (resident_count, streamed_count) = (resident.len(), streamed.len());
    let mut pieces: Vec<_> = (0..).step_by(streamed_count).zip(resident).collect();
    pieces.extend((0..).step_by(resident_count).zip(streamed));
    pieces.sort_by_key(|&(position, _): &(usize, _)| position);
    pieces.into_iter().map(|(_, piece)| piece).collect()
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
