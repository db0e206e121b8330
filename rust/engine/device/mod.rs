//! One device's thread. It owns the back end and the circuits on it, and makes the moves that the
//! scheduler gives it. What to do after a failure is the scheduler's decision.

mod loader;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use self::loader::LoadedCircuit;
use super::host::{Holder, Reservation};
use super::policy::Policy;
use super::report::recorder::Activity;
use super::report::stopwatch::Stage;
use super::scheduler::{Assignment, Event, Move, Step};
use super::{DeviceSpec, Shared};
use crate::backend::{Backend, Needs, Progress, Prover};
use crate::failure::{Cause, Result, contain};
use crate::filecoin::CircuitId;
use crate::gpu::sensors;
use crate::groth16::{Basis, Work};

/// The receiver hears how the first attempt to open the device went.
pub fn spawn(shared: Arc<Shared>, index: usize, spec: DeviceSpec) -> mpsc::Receiver<Result<()>> {
    if let Some(uuid) = spec.uuid.clone() {
        watch_sensors(&shared, index, uuid);
    }
    let (sender, first_opening) = mpsc::channel();
    std::thread::spawn(move || {
        let mut device = Device::new(shared.clone(), index, spec);
        // A device's first move is to open. Nobody listens any more if the start has failed.
        let _ = sender.send(device.run(|| shared.scheduler.next(index)));
        while !device.has_exited {
            // The scheduler has heard of any error.
            let _ = device.run(|| shared.scheduler.next(index));
        }
    });
    first_opening
}

/// It has a thread of its own, since NVML hangs with its card.
fn watch_sensors(shared: &Shared, index: usize, uuid: String) {
    let (meter, period) = (Arc::downgrade(&shared.meter), shared.settings.watch_period);
    std::thread::spawn(move || {
        sensors::watch(&uuid, |reading| {
            let is_wanted = meter.upgrade().map(|meter| meter.note(index, reading)).is_some();
            std::thread::sleep(period);
            is_wanted
        })
    });
}

pub struct Device {
    shared: Arc<Shared>,
    index: usize,
    spec: DeviceSpec,
    /// Declared before the back end, so that they are dropped first.
    circuits: BTreeMap<CircuitId, LoadedCircuit>,
    /// `None` while the device is closed.
    backend: Option<Box<dyn Backend>>,
    /// A cache, since a large circuit's needs take long to work out.
    needs: BTreeMap<(CircuitId, Basis), Arc<Needs>>,
    /// The host's part of the one compact workspace that the device may have.
    spill: Reservation,
    has_exited: bool,
}

impl Device {
    pub fn new(shared: Arc<Shared>, index: usize, spec: DeviceSpec) -> Self {
        Self {
            spill: shared.budget.reservation(Holder::Circuit),
            shared,
            index,
            spec,
            circuits: BTreeMap::new(),
            backend: None,
            needs: BTreeMap::new(),
            has_exited: false,
        }
    }

    /// Gets one move, makes it, and reports any failure. A panic anywhere in that counts as a fault of
    /// the device, so the thread never dies with tasks that jobs are waiting for.
    pub fn run(&mut self, next: impl FnOnce() -> Move) -> Result<()> {
        contain(Cause::Device, || self.make_move(next())).inspect_err(|error| self.report(Event::Failed(error.clone())))
    }

    fn make_move(&mut self, next: Move) -> Result<()> {
        match next {
            Move::Open => self.open()?,
            Move::Close => self.close(),
            Move::Load(load) => self.load(&load)?,
            Move::Place(load) => self.place(&load)?,
            Move::Fill(load, offered) => self.fill(&load, &offered)?,
            Move::Vacate(circuit) => self.vacate(circuit).map(|()| self.trim_spill())?,
            Move::Unload(circuit) => {
                self.unload(circuit);
                self.trim_spill();
            }
            Move::ReleaseBuffers(unpinned) => {
                self.backend().release_buffers(&unpinned)?;
                self.report(Event::BuffersReleased);
            }
            Move::Start(step, outlook) => {
                self.step(&step, |prover| prover.start(step.assignment.task.clone(), outlook))?
            }
            Move::Resume(step) => self.step(&step, |_| Ok(()))?,
            Move::Abandon(assignment) => self.loaded(assignment.circuit.id).prover.stop(),
            Move::Measure => self.measure(),
            Move::Exit => self.has_exited = true,
        }
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        self.backend = Some((self.spec.opener)()?);
        self.measure();
        self.shared.budget.plan_for_device(self.index, self.planner(self.backend().report()?.memory).capacity());
        let recorded = self.shared.circuits.recorded().into_iter();
        let mut preloaded: Vec<_> =
            recorded.filter(|cached| cached.usage.is_preloaded).map(|cached| cached.circuit).collect();
        preloaded.sort_by_key(|circuit| Policy::of(circuit.id.kind).preload_order);
        self.report(Event::Opened { preloaded });
        Ok(())
    }

    fn close(&mut self) {
        // Both are taken out first, so that the device is closed even if dropping one panics.
        let backend = self.backend.take();
        drop(std::mem::take(&mut self.circuits));
        drop(backend);
        self.trim_spill();
    }

    fn step(&mut self, step: &Step, first: impl FnOnce(&mut dyn Prover) -> Result<()>) -> Result<()> {
        let Step { assignment, offered } = step;
        let Assignment { task, circuit, job, .. } = &**assignment;
        // A bit sum serves the whole batch.
        let partition = (!matches!(task.work, Work::BitSums { .. })).then_some(assignment.partition);
        let activity = Activity { stage: task.work.name(), partition, device: Some(self.index), circuit: None };
        let progress = {
            let _timer = job.stopwatch.start(Stage::Device(task.work.name()));
            let _ongoing = job.recorder.begin(activity);
            let meter = self.shared.meter.clone();
            let _metered = meter.begin_step(self.index, circuit.id.kind);
            let prover = self.loaded(circuit.id).prover.as_mut();
            first(prover).and_then(|()| prover.step(offered))?
        };
        self.report(match progress {
            Progress::Unfinished(cursor) => Event::Stepped(cursor),
            Progress::Finished(sums) => Event::Finished(sums),
            Progress::Broken(blocks) => Event::Broken(blocks),
        });
        Ok(())
    }

    /// A back end that cannot report its memory will fail its next step too, so the error is left to that.
    fn measure(&self) {
        if let Ok(report) = self.backend().report() {
            self.report(Event::Measured(report));
        }
    }

    fn report(&self, event: Event) {
        self.shared.scheduler.report(self.index, event);
    }

    fn backend(&self) -> &dyn Backend {
        self.backend.as_deref().expect("the scheduler gives work only to an open device")
    }

    fn loaded(&mut self, circuit: CircuitId) -> &mut LoadedCircuit {
        self.circuits.get_mut(&circuit).expect("the scheduler knows which circuits the device has")
    }
}
