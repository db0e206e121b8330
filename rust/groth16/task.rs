//! The sums of a batch of partitions, cut into tasks that can run in any order.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Basis, Msm};
use crate::r1cs::{Template, Witness};

/// The most partitions that share one pass over the bases.
pub const MAX_BATCH: usize = 16;

/// The bases of one task's bit sums: some tens of milliseconds on a GPU.
const BIT_SUM_BASES: usize = 1 << 27;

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
    /// All the tasks that a batch of partitions needs.
    pub fn plan(template: &Template, basis: Basis, witnesses: &[Arc<Witness>]) -> Vec<PlannedTask> {
        let mut tasks = Vec::new();
        for (index, witness) in witnesses.iter().enumerate() {
            for work in [Work::Quotient, Work::WideSums] {
                tasks.push(PlannedTask { first_witness: index, task: Self { work, witnesses: vec![witness.clone()] } });
            }
        }
        for msm in Msm::OF_WITNESS {
            let len = msm.len(template, basis);
            for first in (0..len).step_by(BIT_SUM_BASES) {
                let work = Work::BitSums { msm, bases: first..len.min(first + BIT_SUM_BASES) };
                tasks.push(PlannedTask { first_witness: 0, task: Self { work, witnesses: witnesses.to_vec() } });
            }
        }
        tasks
    }
}
