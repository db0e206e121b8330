//! The board as jobs and devices share it.

pub mod health;
pub mod queue;
pub mod state;
pub mod task;

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::oneshot;

use crate::engine::circuits::Circuit;
use crate::engine::host::pools::urgency;
use crate::engine::lock;
use crate::engine::scheduler::health::Fault;
use crate::engine::scheduler::state::{Board, Next, Seat, View, Wish};
use crate::engine::scheduler::task::{Order, Rank, Route};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind};

/// How often a device may fail at a task before its job does.
pub const ATTEMPTS: usize = 3;

pub struct Dispatcher {
    board: Mutex<Board>,
    changed: Condvar,
    bench_time: Duration,
}

// A reply that cannot be sent belongs to a job that was cancelled.
impl Dispatcher {
    pub fn new(views: impl Iterator<Item = View>, bench_time: Duration) -> Self {
        let seats = views.map(|view| Seat { view, ..Seat::default() }).collect();
        Self { board: Mutex::new(Board { seats, ..Board::default() }), changed: Condvar::new(), bench_time }
    }

    /// For a change that no device need hear of.
    pub fn with<T>(&self, action: impl FnOnce(&mut Board) -> T) -> T {
        action(&mut lock(&self.board))
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let result = self.with(change);
        self.changed.notify_all();
        result
    }

    /// Waits for a device's next move.
    pub fn next(&self, device: usize, in_hand: &[(Rank, CircuitId)]) -> Next {
        let mut board = lock(&self.board);
        loop {
            if let Some(next) = board.next(device, in_hand) {
                return next;
            }
            let until = board.seats[device].view.health.benched_until;
            let patience = until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
            board = self.changed.wait_timeout(board, patience).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// All at once, so that a batch is not split by another.
    pub fn post(&self, ticket: u64, orders: Vec<Order>) {
        self.change(|board| {
            for order in orders {
                let rank = Rank { urgency: urgency(order.owner.kind), ticket, serial: board.serial() };
                board.orders.insert(rank, order);
            }
            board.sweep();
        });
    }

    /// For a task that a device has taken, and gives up before it has begun.
    pub fn put_back(&self, rank: Rank, order: Order) {
        self.change(|board| drop(board.orders.insert(rank, order)));
    }

    /// For a task at which a device has failed.
    pub fn retry(&self, device: usize, rank: Rank, mut order: Order, error: Failure) {
        order.setbacks.failed_attempts += 1;
        order.route.avoided.insert(device);
        self.change(|board| {
            if order.setbacks.failed_attempts < ATTEMPTS {
                board.retries += 1;
                return drop(board.orders.insert(rank, order));
            }
            // The job's other tasks go too, or each would meet the same trouble before the job hears of it.
            let (error, job) = (error.within(format_args!("after {ATTEMPTS} attempts")), order.owner.job_id.clone());
            let others = board.orders.extract_if(.., |_, other| other.owner.job_id == job).map(|(_, other)| other);
            others.chain([order]).for_each(|order| drop(order.reply.send(Err(error.clone()))));
        });
    }

    pub fn blame(&self, device: usize, fault: Fault, detail: &str) {
        self.record(device, fault, detail, false);
    }

    pub fn bench(&self, device: usize, detail: &str) {
        self.record(device, Fault::Crash, detail, true);
    }

    fn record(&self, device: usize, fault: Fault, detail: &str, is_grave: bool) {
        tracing::error!(device, fault = fault.name(), detail, "a device fault");
        let is_benched = self.change(|board| {
            let is_benched = board.seats[device].view.health.record(fault, detail, is_grave, self.bench_time);
            if is_benched {
                board.settle_wishes(device, None, &Err(failure!(Device, "the card is benched: {detail}")));
                board.sweep();
            }
            is_benched
        });
        if is_benched {
            tracing::error!(device, seconds = self.bench_time.as_secs(), "the device keeps failing, and is BENCHED");
        }
    }

    pub fn require_able(&self, kind: Kind, route: &Route) -> Result<()> {
        self.with(|board| board.able(kind, route).next().map(drop).ok_or_else(|| board.why_none_is_able(kind)))
    }

    /// Has one device load a circuit. Only WinningPoSt goes ahead of the work that is queued. A device
    /// that is closed loads what is preloaded when it opens.
    pub fn wish(&self, device: usize, circuit: &Arc<Circuit>, reply: Option<oneshot::Sender<Result<()>>>) {
        let kind = circuit.id.kind;
        self.change(|board| {
            let urgency = urgency(if kind == Kind::WinningPoSt { kind } else { Kind::PoRep });
            let (rank, any_is_open) = (Rank { urgency, ticket: board.serial(), serial: 0 }, board.has_open(kind));
            let seat = &mut board.seats[device];
            if seat.view.serves(kind) && (seat.view.is_open || !any_is_open) {
                seat.wishes.push(Wish { rank, circuit: circuit.clone(), reply });
            }
        });
    }

    /// On every device for its kind. It fails only if none of them has it then.
    pub async fn load(&self, circuit: &Arc<Circuit>) -> Result<()> {
        let wish = |device| {
            let (reply, loaded) = oneshot::channel();
            self.wish(device, circuit, Some(reply));
            loaded
        };
        let outcomes = join_all(self.indices().map(wish)).await.into_iter().flatten();
        outcomes.reduce(Result::or).unwrap_or_else(|| Err(self.with(|board| board.why_none_is_able(circuit.id.kind))))
    }

    /// How many of the devices had it.
    pub async fn unload(&self, circuit: CircuitId, devices: impl Iterator<Item = usize>) -> usize {
        let tell = |device: usize| {
            let (reply, unloaded) = oneshot::channel();
            self.change(|board| {
                let seat = &mut board.seats[device];
                // A load that nobody waits for would only bring it back.
                seat.wishes.retain(|wish| wish.circuit.id != circuit || wish.reply.is_some());
                seat.unloads.extend(seat.view.is_open.then_some((circuit, reply)));
            });
            unloaded
        };
        join_all(devices.map(tell)).await.into_iter().filter(|had| *had == Ok(true)).count()
    }

    pub fn indices(&self) -> std::ops::Range<usize> {
        0..self.with(|board| board.seats.len())
    }

    /// How many of the devices for its kind have it, and how many there are.
    pub fn residence(&self, circuit: CircuitId) -> (usize, usize) {
        self.with(|board| {
            let views = board.seats.iter().map(|seat| &seat.view).filter(|view| view.serves(circuit.kind));
            (views.clone().filter(|view| view.has(circuit)).count(), views.count())
        })
    }

    pub fn views(&self) -> Vec<View> {
        self.with(|board| board.seats.iter().map(|seat| seat.view.clone()).collect())
    }
}
