//! Runs a task's passes. A pass needs its scalars and then its bases on the card, and both are brought there by
//! short operations, so that the task can be interrupted between any two.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use blstrs::{G1Projective, G2Projective};

use super::circuit::DeviceCircuit;
use super::plan::{Location, Pass};
use crate::failure::Result;
use crate::gpu::device::Address;
use crate::gpu::quotient::Quotient;
use crate::gpu::store::Streamer;
use crate::gpu::task_sums::{Summation, TaskSums};
use crate::gpu::workspace::{Areas, Mode, Scalars, UploadedWitness, Workspace};
use crate::groth16::{Msm, Point};
use crate::r1cs::Witness;

/// The most of a witness that one operation uploads.
const WITNESS_UPLOAD_BYTES: usize = 512 << 20;

/// The work that is left of a task. The default has none.
#[derive(Default)]
pub struct ActiveTask {
    witnesses: Vec<Arc<Witness>>,
    passes: VecDeque<Pass>,
    mode: Mode,
}

/// What a task works with during one step.
pub struct Executor<'a> {
    pub circuit: &'a DeviceCircuit,
    pub workspace: &'a mut Workspace,
    pub areas: &'a Areas,
    pub sums: &'a mut TaskSums,
}

impl ActiveTask {
    pub fn new(witnesses: Vec<Arc<Witness>>, passes: Vec<Pass>) -> Self {
        let streams = passes.iter().any(|pass| pass.location == Location::Streamed);
        Self { witnesses, passes: passes.into(), mode: if streams { Mode::Streaming } else { Mode::Resident } }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn is_done(&self) -> bool {
        self.passes.is_empty()
    }

    fn scalars_for(&self, pass: &Pass) -> Scalars {
        match (pass.summation, pass.piece.msm) {
            (Summation::Bits(_), _) => {
                Scalars::Bitmaps { witness_ids: self.witnesses.iter().map(|witness| witness.id()).collect() }
            }
            (Summation::Windows(_), Msm::H) => Scalars::Quotient { parts_done: Quotient::PARTS },
            (Summation::Windows(_), msm) => Scalars::Wide(msm),
        }
    }
}

impl Executor<'_> {
    /// Launches the next operation of the task's first unfinished pass.
    pub fn advance(&mut self, task: &mut ActiveTask) -> Result<()> {
        let Some(pass) = task.passes.front() else { return Ok(()) };
        let needed = task.scalars_for(pass);
        if self.workspace.contents.scalars.as_ref() != Some(&needed) {
            return self.advance_scalars(needed, &task.witnesses);
        }
        if let Poll::Ready(bases) = self.fetch_bases(pass, task)? {
            match pass.piece.msm {
                Msm::B => self.run_pass::<G2Projective>(pass, bases)?,
                _ => self.run_pass::<G1Projective>(pass, bases)?,
            }
            task.passes.pop_front();
        }
        Ok(())
    }

    /// Launches one operation towards the `needed` scalars.
    fn advance_scalars(&mut self, needed: Scalars, witnesses: &[Arc<Witness>]) -> Result<()> {
        let Areas { witness, scalars, second_vector, .. } = self.areas;
        // If the operation fails, the area counts as holding nothing.
        let present = self.workspace.contents.scalars.take();
        let result = match needed {
            Scalars::Bitmaps { .. } => {
                self.upload_bitmaps(witnesses)?;
                needed
            }
            // The other scalars are computed on the card, from the task's one witness.
            _ if self.uploaded_bytes(&witnesses[0]) < self.circuit.witness_layout.bytes() => {
                return self.continue_witness_upload(&witnesses[0]);
            }
            Scalars::Quotient { .. } => {
                let part = if let Some(Scalars::Quotient { parts_done }) = present { parts_done } else { 0 };
                self.circuit.quotient.run_part(part, witness, scalars, second_vector)?;
                Scalars::Quotient { parts_done: part + 1 }
            }
            Scalars::Wide(msm) => {
                self.circuit.queries.of(msm).wide_scalars(witness, scalars)?;
                needed
            }
        };
        self.workspace.contents.scalars = Some(result);
        Ok(())
    }

    fn upload_bitmaps(&mut self, witnesses: &[Arc<Witness>]) -> Result<()> {
        let layout = self.circuit.witness_layout;
        for (index, witness) in witnesses.iter().enumerate() {
            let to = self.areas.scalars.slice(index * layout.bitmap_bytes(), layout.bitmap_bytes());
            self.workspace.uploader.upload(&to, |offset, out| witness.read(layout.wide_bytes() + offset, out))?;
        }
        Ok(())
    }

    /// How much of this witness is in the witness's area.
    fn uploaded_bytes(&self, witness: &Witness) -> usize {
        match self.workspace.contents.witness {
            Some(UploadedWitness { id, bytes }) if id == witness.id() => bytes,
            _ => 0,
        }
    }

    fn continue_witness_upload(&mut self, witness: &Witness) -> Result<()> {
        let start = self.uploaded_bytes(witness);
        let bytes = WITNESS_UPLOAD_BYTES.min(self.circuit.witness_layout.bytes() - start);
        let to = self.areas.witness.slice(start, bytes);
        self.workspace.uploader.upload(&to, |offset, out| witness.read(start + offset, out))?;
        self.workspace.contents.witness = Some(UploadedWitness { id: witness.id(), bytes: start + bytes });
        Ok(())
    }

    fn fetch_bases(&mut self, pass: &Pass, task: &ActiveTask) -> Result<Poll<Address>> {
        if let Location::Gathered(address) = pass.location {
            return Ok(Poll::Ready(address));
        }
        let next = task.passes.iter().find(|next| next.piece != pass.piece && next.location == Location::Streamed);
        let mut streamer = Streamer {
            store: &self.circuit.store,
            buffers: &self.areas.staging,
            contents: &mut self.workspace.contents.staging,
            uploader: &mut self.workspace.uploader,
        };
        streamer.fetch(&pass.piece, next.map(|next| &next.piece))
    }

    fn run_pass<P: Point>(&mut self, pass: &Pass, bases: Address) -> Result<()> {
        let Pass { piece, summation, .. } = pass;
        let Areas { buckets, scalars, .. } = self.areas;
        match *summation {
            Summation::Windows(windows) => buckets.fill_windows::<P>(windows, bases, scalars, &piece.points)?,
            Summation::Bits(_) => {
                let query = self.circuit.queries.of(piece.msm);
                query.fill_by_bits::<P>(buckets, summation.shape(), &piece.points, bases, scalars)?
            }
        }
        self.sums.fold::<P>(buckets, piece.msm, *summation)
    }
}
