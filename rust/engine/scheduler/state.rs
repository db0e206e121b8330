//! The queue between jobs and devices, as plain data: who may take what, and what goes first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::backend::DeviceReport;
use crate::engine::circuits::Circuit;
use crate::engine::scheduler::health::Health;
use crate::engine::scheduler::task::{Order, Owner, Rank, Route};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, FileId, Kind};

/// What a device shows of itself.
#[derive(Clone, Default)]
pub struct View {
    pub ordinal: usize,
    pub uuid: Option<String>,
    pub kinds: Vec<Kind>,
    pub is_open: bool,
    pub report: DeviceReport,
    pub peak_used_bytes: u64,
    /// By workers that have since been replaced.
    pub uploaded_earlier: u64,
    pub circuits: BTreeMap<CircuitId, Residence>,
    pub health: Health,
    pub busy: Duration,
    pub working_for: Option<Owner>,
    pub task_time: Duration,
}

/// Where a circuit's bases are.
#[derive(Clone, Copy)]
pub struct Residence {
    pub file: FileId,
    pub resident: u64,
    pub streamed: u64,
    /// Of those streamed. Set once it has loaded.
    pub pinned: Option<u64>,
}

impl View {
    pub fn has(&self, circuit: CircuitId) -> bool {
        self.circuits.get(&circuit).is_some_and(|residence| residence.pinned.is_some())
    }

    /// Whether it has an order's circuit, from the order's file.
    fn can_start(&self, order: &Order) -> bool {
        self.has(order.circuit.id) && self.circuits[&order.circuit.id].file == order.epoch.file
    }

    pub fn serves(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind) && self.health.benched_until.is_none()
    }
}

/// A load that no task is waiting for.
pub struct Wish {
    pub rank: Rank,
    pub circuit: Arc<Circuit>,
    pub reply: Option<oneshot::Sender<Result<()>>>,
}

#[derive(Default)]
pub struct Seat {
    pub view: View,
    pub wishes: Vec<Wish>,
    /// The reply says whether the device had it.
    pub unloads: VecDeque<(CircuitId, oneshot::Sender<bool>)>,
}

pub enum Next {
    Open,
    Close,
    Unload(CircuitId, oneshot::Sender<bool>),
    /// One step of it. The order that calls for it stays here, for any device that is ready sooner.
    Load(Arc<Circuit>),
    Start(Rank, Box<Order>),
    /// Go on with this circuit's task.
    Resume(CircuitId),
    /// It has just run out of work.
    Pause,
    Stop,
}

#[derive(Default)]
pub struct Board {
    pub orders: BTreeMap<Rank, Order>,
    pub seats: Vec<Seat>,
    pub serials: u64,
    /// Tasks and partitions that had to be done again.
    pub retries: u64,
    pub is_stopping: bool,
}

impl Board {
    pub fn serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    /// A device's next move, or `None` if it is to wait. It has at most one task in hand for each
    /// circuit, and lays one aside only for a more urgent kind.
    pub fn next(&mut self, device: usize, in_hand: &[(Rank, CircuitId)]) -> Option<Next> {
        self.sweep();
        let seat = &mut self.seats[device];
        if let Some((circuit, reply)) = seat.unloads.pop_front() {
            return Some(Next::Unload(circuit, reply));
        }
        match (seat.view.health.benched_until, seat.view.is_open) {
            _ if self.is_stopping => return Some(Next::Stop),
            (Some(_), true) => return Some(Next::Close),
            (Some(until), false) if Instant::now() < until => return None,
            (_, false) => return Some(Next::Open),
            (None, true) => {}
        }
        let (seat, held) = (&self.seats[device], in_hand.iter().min());
        let cuts_in = |rank: &Rank| held.is_none_or(|(held, _)| rank.urgency < held.urgency);
        let order = self.orders.iter().find(|(rank, order)| cuts_in(rank) && self.is_for(device, order));
        let wish = seat.wishes.iter().filter(|wish| cuts_in(&wish.rank)).min_by_key(|wish| wish.rank);
        match (order, wish.filter(|wish| order.is_none_or(|(&rank, _)| wish.rank < rank)), held) {
            (_, Some(wish), _) => Some(Next::Load(wish.circuit.clone())),
            (Some((_, order)), ..) if !seat.view.can_start(order) => Some(Next::Load(order.circuit.clone())),
            (Some((&rank, _)), ..) => self.orders.remove(&rank).map(|order| Next::Start(rank, order.into())),
            (.., Some(&(_, circuit))) => Some(Next::Resume(circuit)),
            _ => self.seats[device].view.working_for.take().map(|_| Next::Pause),
        }
    }

    /// The devices that could do it.
    pub fn able<'a>(&'a self, kind: Kind, route: &'a Route) -> impl Iterator<Item = usize> + 'a {
        (0..self.seats.len())
            .filter(move |device| self.seats[*device].view.serves(kind) && !route.barred.contains(device))
    }

    /// A PoSt is short and cannot wait for a load, so it stays with the devices that have it.
    fn is_for(&self, device: usize, order: &Order) -> bool {
        let (kind, route) = (order.owner.kind, &order.route);
        let drawback = |device: usize| {
            let view = &self.seats[device].view;
            (!view.is_open, kind.is_post() && !view.can_start(order), route.avoided.contains(&device))
        };
        self.able(kind, route).any(|able| able == device)
            && self.able(kind, route).all(|other| drawback(device) <= drawback(other))
    }

    pub fn has_open(&self, kind: Kind) -> bool {
        self.seats.iter().any(|seat| seat.view.is_open && seat.view.serves(kind))
    }

    pub fn why_none_is_able(&self, kind: Kind) -> Failure {
        let mut views = self.seats.iter().map(|seat| &seat.view).filter(|view| view.kinds.contains(&kind));
        match views.find_map(|view| view.health.benched_until.and(view.health.last_fault.as_ref())) {
            Some(fault) => {
                failure!(Device, "every card for {} is benched for its faults; the last: {fault}", kind.name())
            }
            None => failure!(Device, "no card is set to take {} (gpus.devices)", kind.name()),
        }
    }

    /// Drops the orders that are void, and fails those that no device can do.
    pub fn sweep(&mut self) {
        self.orders.retain(|_, order| !order.is_void());
        let is_hopeless = |order: &Order| self.able(order.owner.kind, &order.route).next().is_none();
        let hopeless: Vec<Rank> =
            self.orders.iter().filter(|(_, order)| is_hopeless(order)).map(|(&rank, _)| rank).collect();
        for rank in hopeless {
            let Order { setbacks, owner, reply, .. } = self.orders.remove(&rank).expect("it was just found");
            // Its job may have been cancelled meanwhile.
            let _ = reply.send(Err(setbacks.refusal.unwrap_or_else(|| self.why_none_is_able(owner.kind))));
        }
    }

    /// Answers a device's wishes for a circuit, or for all.
    pub fn settle_wishes(&mut self, device: usize, circuit: Option<CircuitId>, outcome: &Result<()>) {
        let settled = self.seats[device].wishes.extract_if(.., |wish| circuit.is_none_or(|id| id == wish.circuit.id));
        settled.filter_map(|wish| wish.reply).for_each(|reply| drop(reply.send(outcome.clone())));
    }

    /// The queued orders for a circuit, or for all, go to other devices, or fail with this reason.
    pub fn turn_down(&mut self, device: usize, circuit: Option<CircuitId>, reason: &Failure) {
        for order in self.orders.values_mut().filter(|order| circuit.is_none_or(|id| id == order.circuit.id)) {
            order.route.barred.insert(device);
            order.setbacks.refusal = Some(reason.clone());
        }
        self.settle_wishes(device, circuit, &Err(reason.clone()));
        self.sweep();
    }
}
