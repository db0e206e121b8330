//! Runs a task's passes. A pass needs its scalars and then its bases on the card, and both are brought there by
//! short operations, so that the task can be interrupted between any two.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};
use rayon::prelude::*;

use super::circuit::DeviceCircuit;
use super::plan::{Location, Pass, PassPlanner};
use crate::backend::{CachedSegment, Outlook};
use crate::failure::Result;
use crate::files::cut_at_multiples;
use crate::gpu::buckets::PassShape;
use crate::gpu::device::{Address, Gpu, Mark};
use crate::gpu::host_memory::HostMemory;
use crate::gpu::quotient::{CompactMemory, Quotient};
use crate::gpu::scalars;
use crate::gpu::store::{Fetch, Streamer};
use crate::gpu::task_sums::Summation;
use crate::gpu::witness_window::WindowSource;
use crate::gpu::workspace::{Areas, QuotientAreas, Scalars, UploadedWitness, Workspace};
use crate::groth16::{Msm, Piece, Point, Task, Work};
use crate::r1cs::{BrokenBlocks, Witness};

/// The most of a witness that one operation uploads.
const WITNESS_UPLOAD_BYTES: usize = 512 << 20;

/// The work that is left of a task. The default has none.
#[derive(Default)]
pub struct ActiveTask {
    witnesses: Vec<Arc<Witness>>,
    passes: VecDeque<Pass>,
    /// The part of each witness's bitmap that a bit sum reads.
    bitmap_bytes: Range<usize>,
    /// The outlook: what is uploaded for later tasks once this one has no more use for the link and the room.
    next_pieces: Vec<Piece>,
    next_witness: Option<Arc<Witness>>,
}

/// What a task works with during one step.
pub struct Executor<'a> {
    pub gpu: &'a Gpu,
    pub circuit: &'a mut DeviceCircuit,
    pub workspace: &'a mut Workspace,
    pub areas: &'a Areas,
    pub host: &'a mut HostMemory,
    pub offered: &'a [CachedSegment],
}

#[derive(PartialEq, Eq)]
pub enum Advance {
    Launched,
    /// The task needs a segment that has not been offered.
    Waiting,
    /// The task's partial witness has no solution.
    Broken(BrokenBlocks),
}

impl ActiveTask {
    pub fn new(Task { work, witnesses }: Task, outlook: Outlook, planner: &PassPlanner) -> Self {
        let bitmap_bytes = match &work {
            Work::BitSums { msm, bases } => planner.circuit.queries.of(*msm).bitmap_bytes(bases),
            Work::Quotient | Work::WideSums => 0..0,
        };
        Self {
            passes: planner.passes(&work, witnesses.len()).into(),
            witnesses,
            bitmap_bytes,
            next_pieces: outlook.bit_sums.iter().flat_map(|work| planner.streamed_pieces(work)).collect(),
            next_witness: outlook.witness,
        }
    }

    pub fn is_done(&self) -> bool {
        self.passes.is_empty()
    }

    /// Those that the task has still to sum, and then the outlook's.
    pub fn streamed_pieces(&self) -> impl Iterator<Item = &Piece> {
        let is_new = |(index, pass): &(usize, &Pass)| *index == 0 || pass.is_first_pass_of_piece;
        let passes = self.passes.iter().enumerate().filter(is_new).map(|(_, pass)| pass);
        passes.filter(|pass| pass.location == Location::Streamed).map(|pass| &pass.piece).chain(&self.next_pieces)
    }
}

impl Executor<'_> {
    /// Launches the next operation of the task's first unfinished pass.
    pub fn advance(&mut self, task: &mut ActiveTask) -> Result<Advance> {
        let Some(pass) = task.passes.front() else { return Ok(Advance::Launched) };
        let needed = self.scalars_for(pass, task);
        if self.workspace.contents.scalars.as_ref() != Some(&needed) {
            if let Some(advance) = self.solve_for(&needed, &task.witnesses[0])? {
                return Ok(advance);
            }
            return self.advance_scalars(needed, &task.witnesses).map(|()| Advance::Launched);
        }
        let upcoming: Vec<&Piece> = task.streamed_pieces().take(self.areas.staging.len()).collect();
        self.streamer().assign(&upcoming)?;
        let bases = match self.fetch_bases(pass)? {
            Fetch::Ready(bases) => bases,
            Fetch::Partly => return Ok(Advance::Launched),
            Fetch::Waiting => return Ok(Advance::Waiting),
        };
        let before_pass = self.gpu.driver.mark()?;
        match pass.piece.msm {
            Msm::B => self.run_pass::<G2Projective>(pass, bases, task)?,
            _ => self.run_pass::<G1Projective>(pass, bases, task)?,
        }
        self.streamer().prefetch(&upcoming)?;
        task.passes.pop_front();
        if let (true, Some(witness)) = (task.is_done(), &task.next_witness) {
            self.upload_next_witness(witness, before_pass)?;
        }
        Ok(Advance::Launched)
    }

    /// The kernels after the mark must have no use for the witness's area. That holds for the passes of a full workspace.
    fn upload_next_witness(&mut self, witness: &Witness, mark: Mark) -> Result<()> {
        let bytes = witness.layout().bytes();
        if self.is_compact() || witness.layout() != self.circuit.witness_layout || bytes > WITNESS_UPLOAD_BYTES {
            return Ok(());
        }
        self.workspace.contents.witness = None;
        let to = self.areas.witness.slice(0, bytes);
        self.host.uploader.upload_after(mark, &to, |offset, out| witness.read(offset, out))?;
        self.workspace.contents.witness = Some(UploadedWitness { id: witness.id(), bytes, is_unused: true });
        Ok(())
    }

    fn is_compact(&self) -> bool {
        matches!(self.areas.quotient, QuotientAreas::Compact { .. })
    }

    fn scalars_for(&self, pass: &Pass, task: &ActiveTask) -> Scalars {
        match (pass.summation, pass.piece.msm) {
            (Summation::Bits(_), _) => Scalars::Bitmaps {
                witness_ids: task.witnesses.iter().map(|witness| witness.id()).collect(),
                bytes: task.bitmap_bytes.clone(),
            },
            (Summation::Windows(_), Msm::H) => Scalars::Quotient {
                parts_done: if self.is_compact() { self.circuit.quotient.compact_parts() } else { Quotient::PARTS },
            },
            (Summation::Windows(_), msm) => Scalars::Wide(msm),
        }
    }

    /// Launches one operation towards the `needed` scalars.
    fn advance_scalars(&mut self, needed: Scalars, witnesses: &[Arc<Witness>]) -> Result<()> {
        let Areas { witness, scalars, quotient: quotient_areas, .. } = self.areas;
        // If the operation fails, the area counts as holding nothing.
        let present = self.workspace.contents.scalars.take();
        let part = if let Some(Scalars::Quotient { parts_done }) = present { parts_done } else { 0 };
        // In a compact workspace, the quotient's vector and the bitmaps take the witness's place.
        if self.is_compact() && !matches!(needed, Scalars::Wide(_)) {
            self.workspace.contents.witness = None;
        }
        let result = match (&needed, quotient_areas) {
            (Scalars::Bitmaps { bytes, .. }, _) => self.upload_bitmaps(witnesses, bytes).map(|()| needed)?,
            (Scalars::Quotient { .. }, QuotientAreas::Compact { vector, window, idle }) => {
                let host_chunks = &mut self.workspace.host_chunks;
                let memory = CompactMemory { vector, window, idle, host_chunks, uploader: &mut self.host.uploader };
                let solved = self.circuit.solver.as_ref().map(|solver| (solver, &self.areas.solver));
                self.circuit.quotient.run_compact_part(
                    part,
                    WindowSource { witness: &witnesses[0], solved },
                    memory,
                )?;
                Scalars::Quotient { parts_done: part + 1 }
            }
            // The other scalars are computed from the task's one witness, all of which is on the card.
            _ if self.uploaded_bytes(&witnesses[0]) < self.circuit.witness_layout.bytes() => {
                return self.continue_witness_upload(&witnesses[0]);
            }
            (Scalars::Quotient { .. }, QuotientAreas::Full { second_vector }) => {
                self.circuit.quotient.run_part(part, witness, scalars, second_vector, self.circuit.store.h_order())?;
                Scalars::Quotient { parts_done: part + 1 }
            }
            (&Scalars::Wide(msm), QuotientAreas::Full { .. }) => {
                let query = self.circuit.queries.of(msm);
                query.wide_scalars(witness, &(0..query.wide_len), scalars).map(|()| needed)?
            }
            (Scalars::Wide(_), QuotientAreas::Compact { .. }) => needed,
        };
        self.workspace.contents.scalars = Some(result);
        Ok(())
    }

    /// Uploads these bytes of every witness's bitmap, end to end, as one transfer. A streamed bit sum takes only
    /// milliseconds, so a wait for each witness's transfer would be much of its time.
    fn upload_bitmaps(&mut self, witnesses: &[Arc<Witness>], bytes: &Range<usize>) -> Result<()> {
        let first_byte = self.circuit.host_layout.wide_bytes() + bytes.start;
        let read = |(at, out): (usize, &mut [u8])| witnesses[at / bytes.len()].read(first_byte + at % bytes.len(), out);
        let to = self.areas.bitmaps.slice(0, witnesses.len() * bytes.len());
        self.host
            .uploader
            .upload(&to, |offset, out| cut_at_multiples(bytes.len(), offset, out).into_par_iter().try_for_each(read))
    }

    /// How much of this witness is in the witness's area.
    fn uploaded_bytes(&self, witness: &Witness) -> usize {
        match self.workspace.contents.witness {
            Some(UploadedWitness { id, bytes, .. }) if id == witness.id() => bytes,
            _ => 0,
        }
    }

    fn continue_witness_upload(&mut self, witness: &Witness) -> Result<()> {
        let start = self.uploaded_bytes(witness);
        let bytes = WITNESS_UPLOAD_BYTES.min(self.circuit.witness_layout.bytes() - start);
        let to = self.areas.witness.slice(start, bytes);
        self.host.uploader.upload(&to, |offset, out| witness.read(start + offset, out))?;
        self.workspace.contents.witness =
            Some(UploadedWitness { id: witness.id(), bytes: start + bytes, is_unused: false });
        Ok(())
    }

    fn fetch_bases(&mut self, pass: &Pass) -> Result<Fetch> {
        match pass.location {
            Location::Gathered(address) => Ok(Fetch::Ready(address)),
            Location::Resident => Ok(Fetch::Ready(self.circuit.store.resident_piece(&pass.piece).at(0))),
            Location::Streamed => {
                let scratch = self.areas.bucket_memory.scratch(pass.summation.place().total);
                self.streamer().fetch(&pass.piece, &scratch)
            }
        }
    }

    fn streamer(&mut self) -> Streamer<'_> {
        Streamer {
            store: &mut self.circuit.store,
            buffers: &self.areas.staging,
            contents: &mut self.workspace.contents.staging,
            host: self.host,
            offered: self.offered,
        }
    }

    fn run_pass<P: Point>(&mut self, pass: &Pass, bases: Address, task: &ActiveTask) -> Result<()> {
        let Pass { piece, summation, .. } = pass;
        let Areas { scalars, bitmaps, .. } = self.areas;
        let (shape, place) = (summation.shape(), summation.place());
        let count = piece.points.len();
        let nonzero = self.circuit.expected_nonzero(piece.msm, count);
        let pass_shape = PassShape {
            coordinates: pass.coordinates(),
            shape,
            place,
            count,
            nonzero,
            is_first_piece: pass.is_first_piece,
        };
        let buckets = &self.areas.bucket_memory.for_pass::<P>(pass_shape);
        match *summation {
            Summation::Windows(windows) => buckets.add_by_digits(windows, bases, scalars, &self.terms(pass)?)?,
            Summation::Bits(witnesses) => {
                let query = self.circuit.queries.of(piece.msm);
                query.add_by_bits(buckets, witnesses, &piece.points, bases, bitmaps, &task.bitmap_bytes)?
            }
        }
        if pass.is_last_piece {
            self.circuit.sums.fold(buckets, piece.msm, *summation)?;
        }
        Ok(())
    }

    /// Where a piece's scalars are in the scalars' area. In a compact workspace the piece's first pass makes them.
    fn terms(&self, pass: &Pass) -> Result<Range<usize>> {
        let Piece { msm, points } = &pass.piece;
        let Areas { witness, scalars, quotient: QuotientAreas::Compact { vector, .. }, .. } = self.areas else {
            return Ok(points.clone());
        };
        let DeviceCircuit { quotient, queries, store, .. } = &*self.circuit;
        if pass.is_first_pass_of_piece {
            match msm {
                Msm::H => {
                    scalars::arrange(self.gpu, vector, points, quotient.relative_order(store.h_order()), scalars)?
                }
                _ => queries.of(*msm).wide_scalars(witness, points, scalars)?,
            }
        }
        Ok(0..points.len())
    }
}
