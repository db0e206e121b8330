//! One circuit on a card. It loads the circuit's bases and then runs its tasks, both in short steps.
//!
//! `plan` cuts a task into passes, and `task` runs each pass as a few operations. A step launches operations until
//! its time is up.

mod circuit;
mod plan;
mod task;

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

use self::circuit::DeviceCircuit;
use self::plan::Planner;
use self::task::{ActiveTask, Executor};
use super::device::Gpu;
use super::store::{Loader, StagingContents};
use super::task_sums::TaskSums;
use super::workspace::{Areas, Mode, Reservation, Scalars, Workspace};
use crate::backend::{Placement, Prover};
use crate::failure::Result;
use crate::groth16::{BaseFile, Sums, Task, Work};
use crate::r1cs::Template;

/// A step lasts at least this long, so that the card has work queued while the engine chooses the next step.
/// In tests every operation is a step of its own, so that a task is interrupted at every possible point.
const MIN_STEP_TIME: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 40 });

pub struct GpuProver {
    gpu: Gpu,
    circuit: DeviceCircuit,
    load: Load,
    task: ActiveTask,
    sums: TaskSums,
    /// Dropped last: the workspace is then allocated anew, and can use the memory that the other fields have freed.
    reservation: Reservation,
}

enum Load {
    InProgress(Loader),
    Done { pinned_bytes: u64 },
}

impl GpuProver {
    pub fn new(
        gpu: &Gpu,
        workspace: &Rc<RefCell<Workspace>>,
        template: &Template,
        file: BaseFile,
        placement: &Placement,
        host_copy: Option<File>,
    ) -> Result<Self> {
        let reservation = Reservation::new(workspace, placement.workspace as usize)?;
        let circuit = DeviceCircuit::new(gpu, template, file, placement.resident)?;
        let load = Load::InProgress(Loader::new(&circuit.store, template, placement, host_copy));
        let sums = TaskSums::new(gpu)?;
        Ok(Self { gpu: gpu.clone(), circuit, load, task: ActiveTask::default(), sums, reservation })
    }

    /// Every step begins with this, because another circuit may have used or resized the workspace since the last.
    fn acquire_workspace(&self, mode: Mode) -> Result<Areas> {
        Ok(self.circuit.workspace_layout.areas(&self.gpu, self.reservation.acquire()?, mode))
    }

    /// Forgets what the previous task left in the workspace, but for the uploads that consecutive tasks share: the
    /// bitmaps, and the witness. A partition's first task is its quotient, which always uploads the witness, so that
    /// a partition that is redone after a fault reuses nothing of the failed attempt.
    fn forget_previous_task(&self, work: &Work) -> Result<()> {
        self.gpu.driver.await_uploads()?;
        let contents = &mut self.reservation.workspace().contents;
        contents.staging = StagingContents::default();
        if !matches!(contents.scalars, Some(Scalars::Bitmaps { .. })) {
            contents.scalars = None;
        }
        if *work == Work::Quotient {
            contents.witness = None;
        }
        Ok(())
    }

    fn log_kernel_times(&self) {
        for (kernel, time) in self.gpu.take_times() {
            tracing::trace!(kernel, launches = time.launches, ms = time.total.as_secs_f64() * 1e3, "kernel time");
        }
    }
}

impl Prover for GpuProver {
    fn load_more(&mut self) -> Result<Option<u64>> {
        let began = Instant::now();
        let areas = self.acquire_workspace(Mode::Streaming)?;
        let uploader = &mut self.reservation.workspace().uploader;
        loop {
            let loader = match &mut self.load {
                Load::InProgress(loader) => loader,
                Load::Done { pinned_bytes } => return Ok(Some(*pinned_bytes)),
            };
            loader.load_segment(&mut self.circuit.store, uploader, &areas.staging)?;
            if loader.is_done() {
                self.load = Load::Done { pinned_bytes: loader.pinned_bytes() };
            } else if began.elapsed() >= MIN_STEP_TIME {
                return Ok(None);
            }
        }
    }

    fn start(&mut self, Task { work, witnesses }: Task) -> Result<()> {
        let are_ours = witnesses.iter().all(|witness| witness.layout() == self.circuit.witness_layout);
        require!(are_ours, Internal, "a witness is for another circuit");
        require!(matches!(self.load, Load::Done { .. }), Internal, "a task came before its parameters");
        // The plan depends only on the buckets' capacity, which is the same in both modes.
        let areas = self.acquire_workspace(Mode::Resident)?;
        self.forget_previous_task(&work)?;

        let staging_bytes = self.circuit.workspace_layout.staging_bytes(self.reservation.bytes());
        let planner = Planner { circuit: &self.circuit, buckets: &areas.buckets, staging_bytes };
        let passes = planner.passes(&work, witnesses.len());
        self.sums.reset(witnesses.len());
        self.task = ActiveTask::new(witnesses, passes);
        #[cfg(feature = "planted-faults")]
        if work == Work::Quotient {
            super::planted::trigger(&self.gpu, self.circuit.store.resident(crate::groth16::Msm::H))?;
        }
        Ok(())
    }

    /// Unless the task is done, this returns while the card is still running the step's last operation.
    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        let began = Instant::now();
        let areas = self.acquire_workspace(self.task.mode())?;
        let workspace = &mut *self.reservation.workspace();
        let mut executor = Executor { circuit: &self.circuit, workspace, areas: &areas, sums: &mut self.sums };
        while !self.task.is_done() {
            executor.advance(&mut self.task)?;
            self.gpu.driver.throttle()?;
            if began.elapsed() >= MIN_STEP_TIME && !self.task.is_done() {
                return Ok(None);
            }
        }
        self.log_kernel_times();
        self.task = ActiveTask::default();
        self.sums.finish().map(Some)
    }

    fn stop(&mut self) {
        self.task = ActiveTask::default();
    }
}
