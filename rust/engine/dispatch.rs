//! The queue between jobs and devices. Each device takes the most urgent task that it can.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::sync::oneshot;

use super::device::{self, Opener};
use super::lane::urgency;
use super::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind, Parameters};
use crate::groth16::{DeviceReport, Sums, Task};

/// Urgency, then arrival. Lower goes first.
pub type Rank = (usize, u64);

/// A task for whichever device is free. Dropping the receiver cancels it.
pub struct Order {
    pub parameters: Arc<Parameters>,
    pub task: Task,
    pub owner: Owner,
    pub reply: oneshot::Sender<Result<Done>>,
}

#[derive(Clone)]
pub struct Owner {
    pub job_id: String,
    pub kind: Kind,
    pub partition: usize,
}

pub struct Done {
    pub sums: Vec<Sums>,
    /// The device's time in the task, and in loading the circuit for it.
    pub busy: Duration,
    pub loading: Duration,
}

/// Work for one device in particular.
pub enum Chore {
    Load(Arc<Parameters>, oneshot::Sender<Result<()>>),
    Unload(CircuitId, oneshot::Sender<bool>),
}

pub enum Next {
    Chore(Chore),
    Order(Rank, Order),
    /// Go on with the most urgent task in hand.
    Resume,
    Stop,
}

/// What a device shows of itself.
#[derive(Clone, Default)]
pub struct View {
    pub ordinal: usize,
    pub report: DeviceReport,
    pub peak_used_bytes: u64,
    pub resident: BTreeSet<CircuitId>,
    pub busy: Duration,
    pub working_for: Option<Owner>,
    pub task_time: Duration,
}

#[derive(Default)]
struct State {
    orders: BTreeMap<Rank, Order>,
    arrivals: u64,
    devices: Vec<(View, VecDeque<Chore>)>,
    is_stopping: bool,
}

#[derive(Default)]
pub struct Board {
    state: Mutex<State>,
    changed: Condvar,
}

impl Board {
    /// Waits for a device's next move. It has at most one task in hand for each circuit.
    pub fn next(&self, device: usize, in_hand: &[(Rank, CircuitId)]) -> Next {
        let mut state = lock(&self.state);
        loop {
            if state.is_stopping {
                return Next::Stop;
            }
            if let Some(chore) = state.devices[device].1.pop_front() {
                return Next::Chore(chore);
            }
            state.orders.retain(|_, order| !order.reply.is_closed());
            let is_free = |order: &Order| in_hand.iter().all(|&(_, circuit)| circuit != order.parameters.id);
            let best = state.orders.iter().find(|(_, order)| is_free(order)).map(|(&rank, _)| rank);
            if let Some(rank) = best.filter(|rank| in_hand.iter().all(|(held, _)| rank < held)) {
                return Next::Order(rank, state.orders.remove(&rank).expect("it was just found"));
            }
            if !in_hand.is_empty() {
                return Next::Resume;
            }
            state.devices[device].0.working_for = None;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// For a task that a device had begun and cannot finish.
    pub fn put_back(&self, rank: Rank, order: Order) {
        self.change(|state| drop(state.orders.insert(rank, order)));
    }

    /// Fails all of a job's queued tasks.
    pub fn fail_job(&self, job_id: &str, error: &Failure) {
        for (_, order) in lock(&self.state).orders.extract_if(.., |_, order| order.owner.job_id == job_id) {
            drop(order.reply.send(Err(error.clone())));
        }
    }

    pub fn show(&self, device: usize, change: impl FnOnce(&mut View)) {
        change(&mut lock(&self.state).devices[device].0);
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }
}

/// The devices stop when this is dropped.
pub struct Dispatcher(Arc<Board>);

impl Dispatcher {
    pub fn start(devices: Vec<(usize, Opener)>) -> Result<Self> {
        let dispatcher = Self(Arc::default());
        lock(&dispatcher.0.state).devices =
            devices.iter().map(|&(ordinal, _)| (View { ordinal, ..View::default() }, VecDeque::new())).collect();
        let opening: Vec<_> = devices
            .into_iter()
            .enumerate()
            .map(|(index, (_, opener))| device::spawn(dispatcher.0.clone(), index, opener))
            .collect();
        for opened in opening {
            opened.recv().map_err(|_| failure!(Internal, "a device's thread did not start"))??;
        }
        Ok(dispatcher)
    }

    /// Queues the task at once; the future only waits for it.
    pub fn run(
        &self,
        parameters: &Arc<Parameters>,
        task: Task,
        owner: Owner,
    ) -> impl Future<Output = Result<Done>> + use<> {
        let (reply, done) = oneshot::channel();
        self.0.change(|state| {
            state.arrivals += 1;
            state.orders.insert(
                (urgency(owner.kind), state.arrivals),
                Order { parameters: parameters.clone(), task, owner, reply },
            );
        });
        answer(done)
    }

    /// On every device.
    pub async fn load(&self, parameters: Arc<Parameters>) -> Result<()> {
        try_join_all(self.tell_all(|reply| Chore::Load(parameters.clone(), reply)).into_iter().map(answer))
            .await
            .map(drop)
    }

    /// How many devices had it.
    pub async fn unload(&self, circuit: CircuitId) -> usize {
        join_all(self.tell_all(|reply| Chore::Unload(circuit, reply)))
            .await
            .into_iter()
            .filter(|had| *had == Ok(true))
            .count()
    }

    /// On every device.
    pub fn is_resident(&self, circuit: CircuitId) -> bool {
        lock(&self.0.state).devices.iter().all(|(view, _)| view.resident.contains(&circuit))
    }

    pub fn views(&self) -> Vec<View> {
        lock(&self.0.state).devices.iter().map(|(view, _)| view.clone()).collect()
    }

    fn tell_all<T>(&self, chore: impl Fn(oneshot::Sender<T>) -> Chore) -> Vec<oneshot::Receiver<T>> {
        let tell = |(_, chores): &mut (View, VecDeque<Chore>)| {
            let (reply, done) = oneshot::channel();
            chores.push_back(chore(reply));
            done
        };
        self.0.change(|state| state.devices.iter_mut().map(tell).collect())
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.0.change(|state| state.is_stopping = true);
    }
}

async fn answer<T>(receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
    receiver.await.map_err(|_| failure!(Internal, "the device's thread has stopped"))?
}
