//! The thread that drives one device, a step at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::dispatch::{Board, Chore, Done, Next, Order, Rank};
use crate::failure::{Cause, Failure, Result, contain};
use crate::filecoin::{CircuitId, Kind, Parameters};
use crate::groth16::{Backend, Prover};

/// Opens a device: at the start, and again after a fault.
pub type Opener = Box<dyn Fn() -> Result<Box<dyn Backend>> + Send>;

/// The receiver learns whether the device could be opened.
pub fn spawn(board: Arc<Board>, index: usize, opener: Opener) -> mpsc::Receiver<Result<()>> {
    let (report, opened) = mpsc::channel();
    std::thread::spawn(move || {
        let mut device = Device { board, index, opener, residents: BTreeMap::new(), backend: None };
        let opened = device.backend().map(drop).and_then(|()| device.show_memory());
        if report.send(opened.clone()).is_ok() && opened.is_ok() {
            while device.work() {}
        }
    });
    opened
}

struct Device {
    board: Arc<Board>,
    index: usize,
    opener: Opener,
    residents: BTreeMap<CircuitId, Resident>,
    backend: Option<Box<dyn Backend>>,
}

struct Resident {
    prover: Box<dyn Prover>,
    last_used: Instant,
    in_hand: Option<InHand>,
}

struct InHand {
    rank: Rank,
    order: Order,
    is_started: bool,
    busy: Duration,
    loading: Duration,
}

// A reply that cannot be sent belongs to a job that was cancelled.
impl Device {
    /// False when it is time to stop.
    fn work(&mut self) -> bool {
        let held = |(&circuit, resident): (&CircuitId, &Resident)| Some((resident.in_hand.as_ref()?.rank, circuit));
        let in_hand: Vec<(Rank, CircuitId)> = self.residents.iter().filter_map(held).collect();
        match self.board.next(self.index, &in_hand) {
            Next::Chore(Chore::Load(parameters, reply)) => drop(reply.send(self.resident(&parameters).map(drop))),
            Next::Chore(Chore::Unload(circuit, reply)) => drop(reply.send(self.unload(circuit))),
            Next::Order(rank, order) => {
                let began = Instant::now();
                match self.resident(&order.parameters) {
                    Ok(resident) => {
                        resident.in_hand = Some(InHand {
                            rank,
                            order,
                            is_started: false,
                            busy: Duration::ZERO,
                            loading: began.elapsed(),
                        })
                    }
                    Err(error) => Self::fail(&self.board, order, error),
                }
            }
            Next::Resume => self.step(in_hand.into_iter().min().expect("it has a task in hand").1),
            Next::Stop => return false,
        }
        true
    }

    fn step(&mut self, circuit: CircuitId) {
        let resident = self.residents.get_mut(&circuit).expect("a task in hand has its circuit");
        let Some(mut task) = resident.in_hand.take().filter(|task| !task.order.reply.is_closed()) else {
            return;
        };
        self.board
            .show(self.index, |view| (view.working_for, view.task_time) = (Some(task.order.owner.clone()), task.busy));
        resident.last_used = Instant::now();
        let stepped = contain(Cause::Device, || {
            if !std::mem::replace(&mut task.is_started, true) {
                resident.prover.start(task.order.task.clone())?;
            }
            resident.prover.step()
        });
        let time = resident.last_used.elapsed();
        task.busy += time;
        self.board.show(self.index, |view| view.busy += time);
        match stepped {
            Ok(None) => resident.in_hand = Some(task),
            Ok(Some(sums)) => drop(task.order.reply.send(Ok(Done { sums, busy: task.busy, loading: task.loading }))),
            Err(error) => {
                self.recover_from(&error);
                Self::fail(&self.board, task.order, error);
            }
        }
    }

    /// The job's other tasks go too, or each would meet the same trouble before the job hears of it.
    fn fail(board: &Board, order: Order, error: Failure) {
        board.fail_job(&order.owner.job_id, &error);
        drop(order.reply.send(Err(error)));
    }

    fn backend(&mut self) -> Result<&dyn Backend> {
        if self.backend.is_none() {
            self.backend = Some((self.opener)()?);
        }
        Ok(self.backend.as_deref().expect("it was just opened"))
    }

    /// Loads the circuit if need be. To make room, the least recently used one goes first.
    fn resident(&mut self, parameters: &Parameters) -> Result<&mut Resident> {
        let (circuit, began) = (parameters.id, Instant::now());
        while !self.residents.contains_key(&circuit) {
            let loaded = contain(Cause::Device, || self.backend()?.load(&parameters.template, &parameters.path));
            // WinningPoSt frees next to nothing and has no time to be loaded again, so it goes last.
            let victim = self
                .residents
                .iter()
                .min_by_key(|(id, resident)| (id.kind == Kind::WinningPoSt, resident.last_used))
                .map(|(&id, _)| id);
            match (loaded, victim) {
                (Ok(prover), _) => {
                    self.residents.insert(circuit, Resident { prover, last_used: began, in_hand: None });
                    tracing::info!(device = self.index, %circuit, seconds = began.elapsed().as_secs_f64(), "loaded the parameters");
                    self.show_memory().inspect_err(|error| self.recover_from(error))?;
                }
                (Err(error), Some(victim)) if error.cause == Cause::Memory && self.could_hold(parameters) => {
                    self.unload(victim);
                }
                (Err(error), _) => {
                    self.recover_from(&error);
                    return Err(error.within(format_args!("loading {circuit}")));
                }
            }
        }
        Ok(self.residents.get_mut(&circuit).expect("the loop ends with it"))
    }

    /// A circuit that is larger than the whole card must not drive the others off it.
    fn could_hold(&self, parameters: &Parameters) -> bool {
        let report = self.backend.as_ref().and_then(|backend| backend.report().ok());
        report.is_some_and(|report| report.total_bytes == 0 || parameters.bytes < report.total_bytes)
    }

    /// Whether it was resident. A task in hand goes back to the queue.
    fn unload(&mut self, circuit: CircuitId) -> bool {
        let Some(Resident { prover, in_hand, .. }) = self.residents.remove(&circuit) else {
            return false;
        };
        drop(prover);
        if let Some(task) = in_hand {
            self.board.put_back(task.rank, task.order);
        }
        tracing::info!(device = self.index, %circuit, "unloaded the parameters");
        // A device that cannot report fails its next task, and is opened again then.
        let _ = self.show_memory();
        true
    }

    /// A fault may have ruined all that the device holds, so the next task opens it afresh.
    fn recover_from(&mut self, error: &Failure) {
        if error.cause == Cause::Device {
            tracing::error!(device = self.index, %error, "the device will be opened again");
            self.backend = None;
            while let Some(&circuit) = self.residents.keys().next() {
                self.unload(circuit);
            }
        }
    }

    fn show_memory(&self) -> Result<()> {
        self.board.show(self.index, |view| view.resident = self.residents.keys().copied().collect());
        if let Some(report) = self.backend.as_ref().map(|backend| backend.report()).transpose()? {
            self.board.show(self.index, |view| {
                view.peak_used_bytes = view.peak_used_bytes.max(report.total_bytes - report.free_bytes);
                view.report = report;
            });
        }
        Ok(())
    }
}
