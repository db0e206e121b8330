//! The sums of a batch of partitions, cut into tasks that can run in any order.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Msm, Piece, Segments};
use crate::r1cs::Witness;

/// The most partitions that share one pass over the bases.
pub const MAX_BATCH: usize = 16;

/// The bases of one task's bit sums: some tens of milliseconds on a GPU.
const BIT_SUM_BASES: usize = 1 << 27;
/// The segments of one task's bit sums where bases are streamed. They fit one staging buffer, so that they can be
/// uploaded while another task runs.
pub const STREAMED_SEGMENTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    /// One witness: its rows, the quotient polynomial, and the MSM H.
    Quotient,
    /// One witness: the wide sums of L, A and B.
    WideSums,
    /// Up to [`MAX_BATCH`] witnesses: for each, the sum of the bases whose variable is a set bit.
    BitSums { msm: Msm, bases: Range<usize> },
}

impl Work {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Quotient => "quotient",
            Self::WideSums => "wide_sums",
            Self::BitSums { .. } => "bit_sums",
        }
    }

    /// The segments in which its bases lie.
    pub fn segments(&self, segments: &Segments) -> Range<usize> {
        match self {
            Self::Quotient => segments.of(Msm::H),
            Self::WideSums => segments.of(Msm::L).start..segments.count(),
            Self::BitSums { msm, bases } => segments.covering(&Piece { msm: *msm, points: bases.clone() }),
        }
    }
}

#[derive(Clone)]
pub struct Task {
    pub work: Work,
    pub witnesses: Vec<Arc<Witness>>,
}

/// A task of a batch. Its witnesses are the batch's, from `first_witness` on.
pub struct PlannedTask {
    pub first_witness: usize,
    pub task: Task,
}

impl Task {
    /// All the tasks that a batch of partitions needs. Any device can run them, whatever `is_streamed` says.
    pub fn plan(segments: &Segments, is_streamed: bool, witnesses: &[Arc<Witness>]) -> Vec<PlannedTask> {
        let mut tasks = Vec::new();
        for (index, witness) in witnesses.iter().enumerate() {
            for work in [Work::Quotient, Work::WideSums] {
                tasks.push(PlannedTask { first_witness: index, task: Self { work, witnesses: vec![witness.clone()] } });
            }
        }
        for msm in Msm::OF_WITNESS {
            let len = if is_streamed { STREAMED_SEGMENTS * segments.full_len(msm) } else { BIT_SUM_BASES };
            for piece in (Piece { msm, points: 0..segments.lengths[msm] }).cut(len) {
                let work = Work::BitSums { msm, bases: piece.points };
                tasks.push(PlannedTask { first_witness: 0, task: Self { work, witnesses: witnesses.to_vec() } });
            }
        }
        tasks
    }
}
