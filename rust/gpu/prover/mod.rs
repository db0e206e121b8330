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
use super::workspace::{Contents, Scalars, Workspace};
use crate::backend::{CachedSegment, Outlook, Placement, Progress, Prover};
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

    /// The cache's buffers are free to change from now on, so the task's uploads must have ended.
    fn end_task(&mut self) -> Result<()> {
        self.task = ActiveTask::default();
        self.workspace.iter_mut().for_each(|workspace| workspace.contents.staging.forget_uploads());
        self.gpu.driver.await_uploads()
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
/// witness, the bitmaps, and the bases of bit sums. A quotient keeps only a witness that no other has used, so a
/// partition that is redone after a fault gets its witness uploaded afresh.
fn forget_previous_task(contents: &mut Contents, work: &Work) {
    if !matches!(work, Work::BitSums { .. }) {
        contents.staging = StagingContents::default();
    }
    if !matches!(contents.scalars, Some(Scalars::Bitmaps { .. })) {
        contents.scalars = None;
    }
    if *work == Work::Quotient {
        contents.witness.take_if(|witness| !std::mem::take(&mut witness.is_unused));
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
        let staging = workspace.areas().staging;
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

    fn start(&mut self, task: Task, outlook: Outlook) -> Result<()> {
        let are_ours = task.witnesses.iter().all(|witness| witness.layout() == self.circuit.host_layout);
        require!(are_ours, Internal, "a witness is for another circuit");
        self.end_task()?;
        let workspace = required(&mut self.workspace)?;
        let areas = &workspace.areas();
        forget_previous_task(&mut workspace.contents, &task.work);
        #[cfg(feature = "planted-faults")]
        if task.work == Work::Quotient {
            let h = self.circuit.store.resident(crate::groth16::Msm::H);
            super::planted::trigger(&self.gpu, h.unwrap_or(&areas.scalars))?;
        }
        self.circuit.sums.reset(task.witnesses.len());
        self.task = ActiveTask::new(task, outlook, &PassPlanner { circuit: &self.circuit, areas });
        Ok(())
    }

    /// Unless the task is done, this returns while the card is still running the step's last operation.
    fn step(&mut self, offered: &[CachedSegment]) -> Result<Progress> {
        let began = Instant::now();
        let host = self.host.clone();
        let host = &mut *host.borrow_mut();
        let Self { gpu, circuit, task, .. } = self;
        let workspace = required(&mut self.workspace)?;
        let areas = &workspace.areas();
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
        let sums = self.circuit.sums.finish()?;
        self.end_task().map(|()| Progress::Finished(sums))
    }

    fn stop(&mut self) {
        // It fails only in a context that has faulted, which the next step reports.
        let _ = self.end_task();
    }
}
