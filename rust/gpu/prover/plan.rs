//! Cuts a task's work into passes over its bases.

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};

use super::circuit::DeviceCircuit;
use crate::gpu::buckets::Buckets;
use crate::gpu::device::Address;
use crate::gpu::store::Piece;
use crate::gpu::task_sums::Summation;
use crate::groth16::{Msm, Work};

/// One filling and folding of the buckets, from one piece of bases. Its result is kept outside the workspace, so a
/// finished pass is never repeated when another circuit interrupts the task.
pub struct Pass {
    pub piece: Piece,
    pub location: Location,
    pub summation: Summation,
}

/// Where a pass finds its bases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// In the gathered copy of the wide variables' bases. The piece then indexes that copy, and not the whole vector.
    Gathered(Address),
    Resident,
    Streamed,
}

pub struct Planner<'a> {
    pub circuit: &'a DeviceCircuit,
    pub buckets: &'a Buckets,
    pub staging_bytes: usize,
}

impl Planner<'_> {
    pub fn passes(&self, work: &Work, witnesses: usize) -> Vec<Pass> {
        let DeviceCircuit { quotient, queries, .. } = self.circuit;
        match *work {
            Work::Quotient => self.msm(Msm::H, quotient.len()),
            Work::WideSums => {
                Msm::OF_WITNESS.into_iter().flat_map(|msm| self.msm(msm, queries.of(msm).wide_len)).collect()
            }
            // The wide sum of a dense vector includes its bits.
            Work::BitSums { msm, .. } if queries.of(msm).is_dense() => Vec::new(),
            Work::BitSums { msm, ref bases } => {
                let pass = |(piece, location)| Pass { piece, location, summation: Summation::Bits(witnesses) };
                self.pieces(msm, bases.clone()).into_iter().map(pass).collect()
            }
        }
    }

    /// An MSM of `len` terms takes a pass for each piece and each group of windows.
    fn msm(&self, msm: Msm, len: usize) -> Vec<Pass> {
        let pieces = match self.circuit.store.gathered_address(msm) {
            Some(address) => vec![(Piece { msm, points: 0..len }, Location::Gathered(address))],
            None => self.pieces(msm, 0..len),
        };
        let plan_windows = if msm == Msm::B { Buckets::plan::<G2Projective> } else { Buckets::plan::<G1Projective> };
        let mut passes = Vec::new();
        for (piece, location) in pieces {
            for windows in plan_windows(self.buckets, piece.points.len()) {
                passes.push(Pass { piece: piece.clone(), location, summation: Summation::Windows(windows) });
            }
        }
        passes
    }

    fn pieces(&self, msm: Msm, points: Range<usize>) -> Vec<(Piece, Location)> {
        let store = &self.circuit.store;
        let with_location = |piece: Piece| {
            let location = if store.is_resident(&piece) { Location::Resident } else { Location::Streamed };
            (piece, location)
        };
        store.pieces(msm, points, self.staging_bytes).into_iter().map(with_location).collect()
    }
}
