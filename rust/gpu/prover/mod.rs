//! One circuit on a card. It loads the circuit's bases and runs its tasks, both in short steps.
//!
//! `plan` cuts a task into passes, and `task` runs each pass as a few operations. A step launches operations until
//! its time is up.

mod circuit;
mod plan;
mod solving;
mod task;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use self::circuit::DeviceCircuit;
use self::plan::PassPlanner;
use self::task::{ActiveTask, Advance, Executor};
use super::device::Gpu;
use super::host_memory::HostMemory;
use super::store::StagingContents;
use super::workspace::{Contents, Mode, Scalars, Workspace};
use crate::backend::{CachedSegment, Placement, Progress, Prover};
use crate::failure::Result;
use crate::groth16::{Task, Work};

/// A step lasts at least this long, so that the card has work queued while the engine chooses the next step.
/// In tests every operation is a step of its own, so that a task is interrupted at every possible point.
const MIN_STEP_TIME: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 40 });

pub struct GpuProver {
    gpu: Gpu,
    host: Rc<RefCell<HostMemory>>,
    circuit: DeviceCircuit,
    workspace: Option<Workspace>,
    task: ActiveTask,
}

impl GpuProver {
    pub fn new(gpu: Gpu, host: Rc<RefCell<HostMemory>>, circuit: DeviceCircuit) -> Self {
        Self { gpu, host, circuit, workspace: None, task: ActiveTask::default() }
    }

    fn log_kernel_times(&self) {
        for (kernel, time) in self.gpu.take_times() {
            tracing::trace!(kernel, launches = time.launches, ms = time.total.as_secs_f64() * 1e3, "kernel time");
        }
    }
}

fn required(workspace: &mut Option<Workspace>) -> Result<&mut Workspace> {
    workspace.as_mut().ok_or_else(|| failure!(Internal, "a circuit was used while it had no workspace"))
}

/// Forgets what the previous task left in the workspace, but for the uploads that consecutive tasks share: the
/// witness, the bitmaps, and the bases of a bit sum that the next batch needs too. A quotient keeps none of them, so a
/// partition that is redone after a fault gets its witness uploaded afresh.
fn forget_previous_task(contents: &mut Contents, work: &Work, mode: Mode) {
    match work {
        Work::BitSums { .. } if mode == Mode::Streaming => contents.staging.keep_decoded(),
        _ => contents.staging = StagingContents::default(),
    }
    if !matches!(contents.scalars, Some(Scalars::Bitmaps { .. })) {
        contents.scalars = None;
    }
    if *work == Work::Quotient {
        contents.witness = None;
    }
}

impl Prover for GpuProver {
    fn has_tables(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn place(&mut self, placement: &Placement) -> Result<Vec<usize>> {
        self.stop();
        // The old workspace goes first, since the resident bases may need its room.
        self.workspace = None;
        self.circuit.store.set_resident(placement.resident)?;
        self.workspace = Workspace::new(&self.gpu, self.circuit.workspace_layout, placement.workspace)?;
        Ok(self.circuit.store.missing())
    }

    fn load_segments(&mut self, offered: &[CachedSegment]) -> Result<usize> {
        let began = Instant::now();
        let workspace = required(&mut self.workspace)?;
        workspace.contents.staging = StagingContents::default();
        let staging = workspace.areas(Mode::Streaming).staging;
        let mut count = 0;
        for &cached in offered {
            self.circuit.store.load_segment(cached, &mut self.host.borrow_mut(), &staging)?;
            count += 1;
            if began.elapsed() >= MIN_STEP_TIME {
                break;
            }
        }
        Ok(count)
    }

    fn start(&mut self, Task { work, witnesses }: Task) -> Result<()> {
        let are_ours = witnesses.iter().all(|witness| witness.layout() == self.circuit.host_layout);
        require!(are_ours, Internal, "a witness is for another circuit");
        self.gpu.driver.await_uploads()?;
        let workspace = required(&mut self.workspace)?;

        // Without staging buffers the buckets only have more memory, so a plan for streaming holds in both modes.
        let areas = &workspace.areas(Mode::Streaming);
        let passes = PassPlanner { circuit: &self.circuit, areas }.passes(&work, witnesses.len());
        let bitmap_bytes = match &work {
            Work::BitSums { msm, bases } => self.circuit.queries.of(*msm).bitmap_bytes(bases),
            Work::Quotient | Work::WideSums => 0..0,
        };
        self.circuit.sums.reset(witnesses.len());
        self.task = ActiveTask::new(witnesses, passes, bitmap_bytes);
        forget_previous_task(&mut workspace.contents, &work, self.task.mode());
        #[cfg(feature = "planted-faults")]
        if work == Work::Quotient {
            let h = self.circuit.store.resident(crate::groth16::Msm::H);
            super::planted::trigger(&self.gpu, h.unwrap_or(&areas.scalars))?;
        }
        Ok(())
    }

    /// Unless the task is done, this returns while the card is still running the step's last operation.
    fn step(&mut self, offered: &[CachedSegment]) -> Result<Progress> {
        let began = Instant::now();
        let Self { gpu, circuit, task, .. } = self;
        let workspace = required(&mut self.workspace)?;
        let areas = &workspace.areas(task.mode());
        let host = &mut *self.host.borrow_mut();
        while !task.is_done() {
            let is_waiting = match (Executor { gpu, circuit, workspace, areas, host, offered }).advance(task)? {
                Advance::Broken(blocks) => {
                    *task = ActiveTask::default();
                    return Ok(Progress::Broken(blocks));
                }
                advance => advance == Advance::Waiting,
            };
            gpu.driver.throttle()?;
            if is_waiting || (began.elapsed() >= MIN_STEP_TIME && !task.is_done()) {
                let cursor = workspace.contents.staging.cursor(&circuit.store, task.streamed_pieces(), is_waiting);
                return Ok(Progress::Unfinished(cursor));
            }
        }
        self.log_kernel_times();
        self.task = ActiveTask::default();
        self.circuit.sums.finish().map(Progress::Finished)
    }

    fn stop(&mut self) {
        self.task = ActiveTask::default();
        // It fails only in a context that has faulted, which the next step reports.
        let _ = self.gpu.driver.await_uploads();
    }
}
