//! A circuit on a card, and its tasks cut into steps.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use blstrs::{G1Projective, G2Projective};

use super::buckets::Buckets;
use super::device::{Address, Buffer, Gpu};
use super::query::DeviceQuery;
use super::quotient::Quotient;
use super::store::{Piece, Store};
use super::task_sums::{Summation, TaskSums};
use super::workspace::{Areas, Scalars, Workspace, WorkspaceLayout};
use crate::backend::{Placement, Prover};
use crate::failure::Result;
use crate::groth16::{BaseFile, Msm, PerMsm, Point, Sums, Task, Work};
use crate::r1cs::{Layout, Template, Witness};

/// Short moves run together, so that the card does not run dry while the engine is asked what comes next.
/// Tests take every chance to interrupt a task.
const SHORTEST_STEP: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 40 });
/// The part of a witness that crosses in one move.
const UPLOAD_BYTES: usize = 512 << 20;

pub struct GpuProver {
    gpu: Gpu,
    layout: Layout,
    workspace_layout: WorkspaceLayout,
    quotient: Quotient,
    /// For each MSM but H.
    pairings: PerMsm<Option<DeviceQuery>>,
    store: Store,
    run: Run,
    tally: TaskSums,
    /// Last, so that the workspace can shrink into the room that the others leave.
    share: Share,
}

/// A prover's claim on the card's workspace.
struct Share {
    workspace: Rc<RefCell<Workspace>>,
    number: u64,
    bytes: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.workspace.borrow_mut().leave(self.number);
    }
}

/// The task in hand.
#[derive(Default)]
struct Run {
    witnesses: Vec<Arc<Witness>>,
    terms: VecDeque<Term>,
    streams: bool,
}

/// One part of a task's sums. Those that are done outlast any other use of the workspace.
#[derive(Clone)]
struct Term {
    piece: Piece,
    summation: Summation,
}

impl GpuProver {
    pub fn new(
        gpu: &Gpu,
        workspace: &Rc<RefCell<Workspace>>,
        (template, file): (&Template, BaseFile),
        (placement, host_copy): (&Placement, Option<File>),
    ) -> Result<Self> {
        let basis = file.basis();
        let workspace_layout = WorkspaceLayout::of(template, basis);
        let layout = template.layout();
        let bytes = placement.workspace as usize;
        let share = Share { workspace: workspace.clone(), number: workspace.borrow_mut().join(bytes), bytes };
        workspace.borrow_mut().use_for(share.number)?;
        let pairing =
            |msm: Msm| (msm != Msm::H).then(|| DeviceQuery::new(gpu, msm.query(template, basis), layout)).transpose();
        let pairings = PerMsm::try_new(pairing)?;
        let wide = |msm: Msm| {
            let is_sparse = pairings[msm].as_ref().is_some_and(|pairing| !pairing.is_dense());
            is_sparse.then(|| msm.query(template, basis).wide_indices())
        };
        let store = Store::new(gpu, (template, file), (placement, host_copy), workspace_layout.segment, wide)?;
        Ok(Self {
            gpu: gpu.clone(),
            layout,
            workspace_layout,
            quotient: Quotient::new(gpu, template, basis, store.h_is_reversed())?,
            store,
            pairings,
            run: Run::default(),
            tally: TaskSums::new(gpu)?,
            share,
        })
    }

    fn pairing(&self, msm: Msm) -> &DeviceQuery {
        self.pairings[msm].as_ref().expect("only H has no variables")
    }

    fn terms(&self, work: &Work, witnesses: usize, buckets: &Buckets) -> Vec<Term> {
        let pieces = |msm, points| self.store.pieces(msm, points, self.workspace_layout.stage(self.share.bytes));
        let windows = |msm: Msm, len: usize| {
            let plan = if msm == Msm::B { Buckets::plan::<G2Projective> } else { Buckets::plan::<G1Projective> };
            let is_gathered = self.store.gathered(msm).is_some();
            let pieces = if is_gathered { vec![Piece { msm, points: 0..len }] } else { pieces(msm, 0..len) };
            pieces.into_iter().flat_map(move |piece| {
                let plan = plan(buckets, piece.points.len()).into_iter();
                plan.map(move |windows| Term { piece: piece.clone(), summation: Summation::Windows(windows) })
            })
        };
        match *work {
            Work::Quotient => windows(Msm::H, self.quotient.len()).collect(),
            Work::WideSums => {
                Msm::OF_WITNESS.into_iter().flat_map(|msm| windows(msm, self.pairing(msm).wide_len)).collect()
            }
            Work::BitSums { msm, .. } if self.pairing(msm).is_dense() => Vec::new(),
            Work::BitSums { msm, ref bases } => {
                let term = |piece| Term { piece, summation: Summation::Bits(witnesses) };
                pieces(msm, bases.clone()).into_iter().map(term).collect()
            }
        }
    }

    /// An MSM runs over its vector's gathered bases, if it has any. Its piece is then of those.
    fn gathered(&self, term: &Term) -> Option<&Buffer> {
        self.store.gathered(term.piece.msm).filter(|_| matches!(term.summation, Summation::Windows(_)))
    }

    fn is_streamed(&self, term: &Term) -> bool {
        self.gathered(term).is_none() && !self.store.is_resident(&term.piece)
    }

    /// Makes one move toward the scalars that `term` needs. False once they are there.
    fn advance_scalars(&self, term: &Term, workspace: &mut Workspace, areas: &Areas) -> Result<bool> {
        let Workspace { contents, uploader, .. } = workspace;
        let witnesses = &self.run.witnesses;
        let wanted = match (term.summation, term.piece.msm) {
            (Summation::Bits(_), _) => Scalars::Bitmaps(witnesses.iter().map(|witness| witness.id()).collect()),
            (_, Msm::H) => Scalars::Quotient(Quotient::STEPS),
            (_, msm) => Scalars::Wide(msm),
        };
        if contents.scalars.as_ref() == Some(&wanted) {
            return Ok(false);
        }
        let witness = &witnesses[0];
        let bitmap_bytes = self.layout.bitmap_bytes();
        let arrived = contents.witness.filter(|&(id, _)| id == witness.id()).map_or(0, |(_, bytes)| bytes);
        contents.scalars = match (wanted, contents.scalars.take()) {
            (wanted @ Scalars::Bitmaps(_), _) => {
                for (index, witness) in witnesses.iter().enumerate() {
                    let place = areas.scalars.slice(index * bitmap_bytes, bitmap_bytes);
                    uploader.upload(&place, |at, out| witness.read(self.layout.wide_bytes() + at, out))?;
                }
                Some(wanted)
            }
            _ if arrived < self.layout.bytes() => {
                let place = areas.witness.slice(arrived, UPLOAD_BYTES.min(self.layout.bytes() - arrived));
                uploader.upload(&place, |at, out| witness.read(arrived + at, out))?;
                contents.witness = Some((witness.id(), arrived + place.bytes()));
                None
            }
            (Scalars::Quotient(_), so_far) => {
                let step = if let Some(Scalars::Quotient(done)) = so_far { done } else { 0 };
                self.quotient.step(step, &areas.witness, &areas.scalars, &areas.second_vector)?;
                Some(Scalars::Quotient(step + 1))
            }
            (Scalars::Wide(msm), _) => {
                self.pairing(msm).wide_scalars(&areas.witness, &areas.scalars)?;
                Some(Scalars::Wide(msm))
            }
        };
        Ok(true)
    }

    /// Where the first term's bases lie. `None` until they have all arrived.
    fn bases(&self, term: &Term, workspace: &mut Workspace, areas: &Areas) -> Result<Option<Address>> {
        if let Some(gathered) = self.gathered(term) {
            return Ok(Some(gathered.at(0)));
        }
        let next = self.run.terms.iter().find(|next| next.piece != term.piece && self.is_streamed(next));
        let stages = (&areas.stages, &mut workspace.contents.staged);
        self.store.bring((&term.piece, next.map(|next| &next.piece)), stages, &mut workspace.uploader)
    }

    fn add_up<P: Point>(&mut self, Term { piece, summation }: Term, bases: Address, areas: &Areas) -> Result<()> {
        let Areas { buckets, scalars, .. } = areas;
        match summation {
            Summation::Windows(windows) => buckets.fill_windows::<P>(windows, bases, scalars, &piece.points)?,
            Summation::Bits(_) => {
                self.pairing(piece.msm).fill_by_bits::<P>(buckets, summation.shape(), &piece.points, bases, scalars)?
            }
        }
        self.tally.fold::<P>(buckets, piece.msm, summation)
    }
}

impl Prover for GpuProver {
    fn load_more(&mut self) -> Result<Option<u64>> {
        let began = Instant::now();
        let workspace = &mut *self.share.workspace.borrow_mut();
        let areas = self.workspace_layout.areas(&self.gpu, workspace.use_for(self.share.number)?, true);
        loop {
            self.store.load_segment(&mut workspace.uploader, &areas.stages)?;
            if self.store.pinned_bytes().is_some() || began.elapsed() >= SHORTEST_STEP {
                return Ok(self.store.pinned_bytes());
            }
        }
    }

    fn start(&mut self, Task { work, witnesses }: Task) -> Result<()> {
        let are_ours = witnesses.iter().all(|witness| witness.layout() == self.layout);
        require!(are_ours, Internal, "a witness is for another circuit");
        require!(self.store.pinned_bytes().is_some(), Internal, "a task came before its parameters");
        let workspace = &mut *self.share.workspace.borrow_mut();
        let areas = self.workspace_layout.areas(&self.gpu, workspace.use_for(self.share.number)?, false);
        // Neighbouring tasks share their uploads, but a partition that is redone starts afresh.
        self.gpu.driver.await_uploads()?;
        let contents = &mut workspace.contents;
        contents.staged = Default::default();
        contents.scalars.take_if(|scalars| !matches!(scalars, Scalars::Bitmaps(_)));
        contents.witness.take_if(|_| work == Work::Quotient);

        let terms = self.terms(&work, witnesses.len(), &areas.buckets);
        let streams = terms.iter().any(|term| self.is_streamed(term));
        self.tally.reset(witnesses.len());
        self.run = Run { witnesses, terms: terms.into(), streams };
        #[cfg(feature = "planted-faults")]
        if work == Work::Quotient {
            super::planted::trigger(&self.gpu, self.store.resident(Msm::H))?;
        }
        Ok(())
    }

    /// A step that is not the last returns while the card is still at its last move.
    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        let began = Instant::now();
        let workspace = self.share.workspace.clone();
        let workspace = &mut *workspace.borrow_mut();
        let areas = self.workspace_layout.areas(&self.gpu, workspace.use_for(self.share.number)?, self.run.streams);
        while let Some(term) = self.run.terms.front().cloned() {
            if !self.advance_scalars(&term, workspace, &areas)?
                && let Some(bases) = self.bases(&term, workspace, &areas)?
            {
                match term.piece.msm {
                    Msm::B => self.add_up::<G2Projective>(term, bases, &areas)?,
                    _ => self.add_up::<G1Projective>(term, bases, &areas)?,
                }
                self.run.terms.pop_front();
            }
            self.gpu.driver.throttle()?;
            if began.elapsed() >= SHORTEST_STEP && !self.run.terms.is_empty() {
                return Ok(None);
            }
        }
        for (kernel, (launches, time)) in self.gpu.take_times() {
            tracing::trace!(kernel, launches, ms = time.as_secs_f64() * 1e3, "kernel time");
        }
        self.stop();
        self.tally.finish().map(Some)
    }

    fn stop(&mut self) {
        self.run = Run::default();
    }
}
