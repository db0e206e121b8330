//! What a device does for the engine: it holds parameters, and runs tasks in short steps.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Basis, Msm, Needs, Placement, Source, Sums};
use crate::failure::Result;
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

impl Task {
    /// All that a batch of partitions needs, each task with the index of its first witness.
    pub fn plan(template: &Template, basis: Basis, witnesses: &[Arc<Witness>]) -> Vec<(usize, Self)> {
        let mut tasks = Vec::new();
        for (index, witness) in witnesses.iter().enumerate() {
            tasks.extend(
                [Work::Quotient, Work::WideSums].map(|work| (index, Self { work, witnesses: vec![witness.clone()] })),
            );
        }
        for msm in Msm::OF_WITNESS {
            let len = msm.len(template, basis);
            for first in (0..len).step_by(BIT_SUM_BASES) {
                let work = Work::BitSums { msm, bases: first..len.min(first + BIT_SUM_BASES) };
                tasks.push((0, Self { work, witnesses: witnesses.to_vec() }));
            }
        }
        tasks
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceReport {
    pub name: String,
    /// Both are zero for a device that works in host memory.
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// All that it has been sent since it was opened.
    pub uploaded_bytes: u64,
    /// Set if the device runs in a process of its own.
    pub process: Option<u32>,
}

impl DeviceReport {
    pub fn is_on_host(&self) -> bool {
        self.total_bytes == 0
    }
}

pub trait Backend {
    fn report(&self) -> Result<DeviceReport>;

    fn needs(&self, template: &Template, basis: Basis) -> Needs;

    /// Takes all the memory that the circuit's tasks will need. `host_copy` is an anonymous file
    /// for the placement's pinned bases, which other devices may share.
    fn load(
        &self,
        template: &Arc<Template>,
        source: &Source,
        placement: &Placement,
        host_copy: Option<File>,
    ) -> Result<Box<dyn Prover>>;
}

/// A circuit that is on one device until this is dropped. It has one task in hand. Between the
/// steps of that task, or of its loading, other circuits may use the device.
pub trait Prover {
    /// The last step of loading gives the bytes that were pinned. No task may start before it.
    fn load_more(&mut self) -> Result<Option<u64>>;

    /// Replaces the task in hand.
    fn start(&mut self, task: Task) -> Result<()>;

    /// The last step gives the task's sums, one for each witness.
    fn step(&mut self) -> Result<Option<Vec<Sums>>>;

    /// Lets go of the task in hand, and of its witnesses.
    fn stop(&mut self);
}
