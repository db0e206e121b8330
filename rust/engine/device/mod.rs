//! The thread that drives one device, a step at a time.

mod loader;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use self::loader::Resident;
use super::Shared;
use super::preloading::loading_order;
use super::scheduler::health::Fault;
use super::scheduler::state::{Next, View};
use super::scheduler::task::{Done, Maker, Order, Rank};
use crate::backend::{Backend, DeviceMemory, Needs};
use crate::failure::{Cause, Failure, Result, contain};
use crate::filecoin::{CircuitId, Kind};
use crate::groth16::Basis;

/// After a failure to open or to load. The driver, or a neighbour, may need a moment.
const PAUSE: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 500 });
/// In a row. After them a card is benched or, if it is only full, hands its work back.
const OPENINGS: usize = 3;
/// A card that takes this long to fail at opening hangs, and gets no second try.
const SLOW_OPENING: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 20 });

/// Opens a device and has it pass its known-answer test: at the start, and again after a fault.
pub type Opener = Box<dyn Fn() -> Result<Box<dyn Backend>> + Send>;

pub struct DeviceSpec {
    pub ordinal: usize,
    pub uuid: Option<String>,
    pub kinds: Vec<Kind>,
    /// The most of the card's memory that it may take.
    pub vram_limit: Option<u64>,
    pub opener: Opener,
}

impl DeviceSpec {
    pub(super) fn view(&self) -> View {
        View { ordinal: self.ordinal, uuid: self.uuid.clone(), kinds: self.kinds.clone(), ..View::default() }
    }
}

/// The receiver learns how the first attempt to open it went.
pub fn spawn(shared: Arc<Shared>, index: usize, spec: DeviceSpec) -> mpsc::Receiver<Result<()>> {
    let (report, opened) = mpsc::channel();
    std::thread::spawn(move || {
        let (residents, needs, failed_loads) = Default::default();
        let mut device =
            Device { shared, index, spec, residents, needs, failed_loads, failed_opens: 0, loads: 0, backend: None };
        // Nobody listens if another device has stopped the start.
        let _ = report.send(device.open());
        while device.work() {}
    });
    opened
}

struct Device {
    shared: Arc<Shared>,
    index: usize,
    spec: DeviceSpec,
    residents: BTreeMap<CircuitId, Resident>,
    needs: BTreeMap<(CircuitId, Basis), Needs>,
    /// In a row, for each circuit.
    failed_loads: BTreeMap<CircuitId, usize>,
    failed_opens: usize,
    loads: u64,
    backend: Option<Box<dyn Backend>>,
}

struct InHand {
    rank: Rank,
    order: Order,
    is_started: bool,
    busy: Duration,
}

// A reply that cannot be sent belongs to a job that was cancelled.
impl Device {
    /// False when it is time to stop.
    fn work(&mut self) -> bool {
        let held = |(&circuit, resident): (&CircuitId, &Resident)| Some((resident.in_hand.as_ref()?.rank, circuit));
        let in_hand: Vec<(Rank, CircuitId)> = self.residents.iter().filter_map(held).collect();
        match self.shared.devices.next(self.index, &in_hand) {
            Next::Open => {
                drop(self.open().inspect_err(|_| std::thread::sleep(PAUSE * self.failed_opens.min(4) as u32)))
            }
            Next::Close => self.close(),
            Next::Unload(circuit, reply) => drop(reply.send(self.unload(circuit))),
            Next::Load(circuit) => self.load_more(&circuit),
            Next::Start(rank, order) if self.moves_to_better_room(order.circuit.id) => {
                self.shared.devices.put_back(rank, *order)
            }
            Next::Start(rank, order) => {
                let resident = self.residents.get_mut(&order.circuit.id).expect("the board goes by what is shown");
                resident.in_hand = Some(InHand { rank, order: *order, is_started: false, busy: Duration::ZERO });
            }
            Next::Resume(circuit) => self.step(circuit),
            Next::Pause => self.show(),
            Next::Stop => return false,
        }
        true
    }

    fn step(&mut self, circuit: CircuitId) {
        let (devices, began) = (&self.shared.devices, Instant::now());
        let resident = self.residents.get_mut(&circuit).expect("a task in hand has its circuit");
        let mut task = resident.in_hand.take().expect("it was in hand a moment ago");
        if task.order.is_void() {
            return resident.prover.stop();
        }
        devices.with(|board| {
            let view = &mut board.seats[self.index].view;
            (view.working_for, view.task_time) = (Some(task.order.owner.clone()), task.busy);
        });
        let stepped = contain(Cause::Device, || {
            let _ongoing = task.order.record_step(self.index);
            if !std::mem::replace(&mut task.is_started, true) {
                resident.prover.start(task.order.task.clone())?;
            }
            resident.prover.step()
        });
        let time = began.elapsed();
        task.busy += time;
        devices.with(|board| board.seats[self.index].view.busy += time);
        match stepped {
            Ok(None) => resident.in_hand = Some(task),
            Ok(Some(sums)) => {
                let (maker, loading) = (Maker { device: self.index, load: resident.load }, task.order.setbacks.loading);
                drop(task.order.reply.send(Ok(Done { sums, maker, busy: task.busy, loading })));
            }
            Err(error) => {
                self.shared.report_failure(&task.order.circuit, task.order.epoch, &error);
                if !task.order.circuit.selection.is_over(task.order.epoch) {
                    // Another card can take it over while this one recovers.
                    devices.retry(self.index, task.rank, task.order, error.clone());
                }
                self.recover(circuit, &error);
            }
        }
    }

    /// A fault may have ruined all that the device holds. After other errors only the circuit is planned afresh.
    fn recover(&mut self, circuit: CircuitId, error: &Failure) {
        if error.cause == Cause::Device {
            self.shared.devices.blame(self.index, Fault::Crash, &error.message);
            self.close();
        } else {
            tracing::warn!(device = self.index, %circuit, %error, "the circuit leaves the device");
            self.unload(circuit);
        }
    }

    fn open(&mut self) -> Result<()> {
        let (began, opened) = (Instant::now(), contain(Cause::Device, &self.spec.opener));
        self.backend = Some(opened.inspect_err(|error| self.fail_to_open(error, began.elapsed()))?);
        self.failed_opens = 0;
        let devices = &self.shared.devices;
        let was_benched = devices.change(|board| {
            let view = &mut board.seats[self.index].view;
            view.is_open = true;
            // A bench that began while it was opening must run its time.
            view.health.benched_until.take_if(|until| *until <= Instant::now()).is_some()
        });
        if was_benched {
            tracing::info!(device = self.index, "the benched device has passed its test, and works again");
        }
        let mut preloaded = self.shared.residency.ready();
        preloaded.retain(|(_, demand)| demand.is_preloaded);
        preloaded.sort_by_key(|(circuit, _)| loading_order(circuit.id));
        preloaded.iter().for_each(|(circuit, _)| devices.wish(self.index, circuit, None));
        self.show();
        Ok(())
    }

    fn fail_to_open(&mut self, error: &Failure, time: Duration) {
        self.failed_opens += 1;
        let (devices, is_last) = (&self.shared.devices, self.failed_opens >= OPENINGS || time >= SLOW_OPENING);
        match (error.cause, is_last) {
            // Its neighbours have filled it, which is no fault of the card's.
            (Cause::Memory, _) => {
                if self.failed_opens == 1 {
                    tracing::warn!(device = self.index, %error, "the card is too full to open, and is tried until it has room");
                }
                if is_last {
                    let reason = error.clone().within(format_args!("card {}", self.spec.ordinal));
                    devices.change(|board| board.turn_down(self.index, None, &reason));
                }
            }
            (_, true) => devices.bench(self.index, &error.message),
            (_, false) => devices.blame(self.index, Fault::Crash, &error.message),
        }
    }

    /// Its work goes back first, since a worker can take long to die.
    fn close(&mut self) {
        let mut residents = std::mem::take(&mut self.residents);
        self.shared.devices.change(|board| {
            let in_hand = residents.values_mut().filter_map(|resident| resident.in_hand.take());
            board.orders.extend(in_hand.map(|task| (task.rank, task.order)));
            let seat = &mut board.seats[self.index];
            seat.wishes.retain(|wish| wish.reply.is_some());
            seat.view.uploaded_earlier += std::mem::take(&mut seat.view.report.uploaded_bytes);
            (seat.view.is_open, seat.view.circuits, seat.view.working_for, seat.view.report.process) =
                Default::default();
            board.sweep();
        });
        self.backend = None;
    }

    /// Publishes its circuits and its memory. One that cannot report will fail its next step.
    fn show(&self) {
        let report = self.backend.as_ref().and_then(|backend| backend.report().ok());
        self.shared.devices.change(|board| {
            let view = &mut board.seats[self.index].view;
            view.circuits = self.residents.iter().map(|(&id, resident)| (id, resident.residence)).collect();
            if let Some(report) = report {
                if let DeviceMemory::Card { total_bytes, free_bytes } = report.memory {
                    view.peak_used_bytes = view.peak_used_bytes.max(total_bytes - free_bytes);
                }
                view.report = report;
            }
        });
    }
}
