//! Cuts a task's work into passes over its bases.

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};

use super::circuit::DeviceCircuit;
use crate::gpu::buckets::Buckets;
use crate::gpu::device::Address;
use crate::gpu::task_sums::Summation;
use crate::gpu::workspace::Areas;
use crate::groth16::{Msm, Piece, Work};

/// One filling and folding of the buckets, from one piece of bases.
pub struct Pass {
    pub piece: Piece,
    pub location: Location,
    pub summation: Summation,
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
                let pass = |(piece, location)| Pass { piece, location, summation: Summation::Bits(witnesses) };
                self.pieces(msm, bases.clone()).into_iter().map(pass).collect()
            }
        }
    }

    /// An MSM of `len` terms takes a pass for each piece and each group of windows.
    fn msm(&self, msm: Msm, len: usize) -> Vec<Pass> {
        let pieces = match self.circuit.store.gathered(msm) {
            Some(gathered) => {
                let with_location = |piece: Piece| {
                    let address = gathered.at(piece.points.start * msm.point_bytes());
                    (piece, Location::Gathered(address))
                };
                Piece { msm, points: 0..len }.cut(self.areas.longest_piece).map(with_location).collect()
            }
            None => self.pieces(msm, 0..len),
        };
        let plan_windows = if msm == Msm::B { Buckets::plan::<G2Projective> } else { Buckets::plan::<G1Projective> };
        let mut passes = Vec::new();
        for (piece, location) in pieces {
            let count = piece.points.len();
            let nonzero = if msm == Msm::H { self.circuit.quotient.expected_nonzero(count) } else { count };
            for windows in plan_windows(&self.areas.buckets, count, nonzero) {
                passes.push(Pass { piece: piece.clone(), location, summation: Summation::Windows(windows) });
            }
        }
        passes
    }

    /// The resident part in pieces as long as a pass can add, and then the rest in pieces that fit a staging buffer.
    fn pieces(&self, msm: Msm, points: Range<usize>) -> Vec<(Piece, Location)> {
        let [resident, streamed] = self.circuit.store.split(msm, points);
        let resident = resident.cut(self.areas.longest_piece).map(|piece| (piece, Location::Resident));
        let streamed = streamed.cut(self.areas.staging[0].bytes() / msm.point_bytes());
        resident.chain(streamed.map(|piece| (piece, Location::Streamed))).collect()
    }
}
