//! The budget of host memory. Work reserves its memory before it starts, and waits while there is none.
//!
//! The segment cache has a small part of the budget for its own, its floor. Beyond that it takes what nothing else
//! needs, and gives that back when something does. `requests.rs` has the rules for requests, which are held while
//! their jobs wait for everything else.
//!
//! A batch reserves its witnesses before a device decides whether it needs a compact workspace, and cannot end without
//! that. So a workspace cannot just wait for batches to end: it [displaces](Reservation::blocked_claim) them.

mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::Notify;

use self::requests::Requests;
use crate::engine::lock;
use crate::engine::policy::Urgency;
use crate::engine::rank::Rank;
use crate::failure::{Failure, Result};

/// The bytes that less urgent work must leave free for a WinningPoSt's witnesses.
const WINNING_SHARE: u64 = 64 << 20;
/// The bytes that sealing must leave free for a full WindowPoSt: 4.25 GiB, of which a compact workspace takes 3.5.
const WINDOW_SHARE: u64 = 17 << 28;
/// The bytes that circuits and the cache leave free for the next jobs: four batches of sealing witnesses, or a recording.
const HEADROOM: u64 = 3 << 30;

pub struct Budget {
    limit: u64,
    cache_floor: u64,
    /// It leaves out the cache's floor.
    window_ceiling: u64,
    expects_window_post: AtomicBool,
    headroom: u64,
    /// For the requests of one urgency that have not been parsed yet.
    max_unparsed_bytes: u64,
    /// For each urgency, the requests that wait for memory. The one that holds the lock is first.
    request_lines: [tokio::sync::Mutex<()>; Urgency::ALL.len()],
    ledger: Mutex<Ledger>,
    changed: Notify,
    /// Called, with no lock held, when work begins to wait for the cache to shrink.
    on_shortage: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct Ledger {
    work_bytes: u64,
    /// The work that gives up its memory when it blocks a claim.
    displaceable: BTreeSet<Ticket>,
    circuit_bytes: u64,
    /// The bytes that have been claimed but not granted, by urgency.
    claims: [u64; Urgency::ALL.len()],
    device_bytes: u64,
    cache_bytes: u64,
    /// By urgency.
    requests: [Requests; Urgency::ALL.len()],
    /// The bytes that each piece of work waits for. Only the first may reserve, so small amounts cannot starve a large one.
    waiting: BTreeMap<Ticket, u64>,
    arrivals: u64,
}

/// Orders work by rank and then by arrival.
type Ticket = (Rank, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// Work that is under way. It will end, so its memory is worth waiting for.
    Work(Ticket),
    /// A circuit, which stays until it is evicted.
    Circuit,
    /// A circuit that gets the memory once work and the cache have given it up.
    Claim(Urgency),
    /// A claim that has been granted, such as the host's part of a compact workspace.
    Device,
    Cache,
    /// A request that is arriving or being parsed. It will shrink, so its memory is worth waiting for.
    Unparsed(Urgency),
    /// A parsed request, which stays until its job ends.
    Parsed(Urgency),
}

impl Ledger {
    fn of(&mut self, holder: Holder) -> &mut u64 {
        match holder {
            Holder::Work(_) => &mut self.work_bytes,
            Holder::Circuit => &mut self.circuit_bytes,
            Holder::Claim(urgency) => &mut self.claims[urgency as usize],
            Holder::Device => &mut self.device_bytes,
            Holder::Cache => &mut self.cache_bytes,
            Holder::Unparsed(urgency) => &mut self.requests[urgency as usize].unparsed_bytes,
            Holder::Parsed(urgency) => &mut self.requests[urgency as usize].parsed_bytes,
        }
    }

    fn release(&mut self, holder: Holder, bytes: u64) {
        *self.of(holder) -= bytes;
        if let Holder::Work(ticket) = holder {
            self.displaceable.remove(&ticket);
        }
    }

    fn claimed_bytes(&self) -> u64 {
        self.claims.iter().sum()
    }

    fn most_urgent_claim(&self) -> Option<Urgency> {
        Urgency::ALL.into_iter().find(|&urgency| self.claims[urgency as usize] > 0)
    }

    /// What the circuits hold, with their parts for the devices.
    fn loaded_bytes(&self) -> u64 {
        self.circuit_bytes + self.device_bytes
    }

    fn request_bytes(&self) -> u64 {
        self.requests.iter().map(Requests::bytes).sum()
    }

    /// What will be given back with no help from anything that waits.
    fn passing_bytes(&self) -> u64 {
        self.work_bytes + self.requests.iter().map(|requests| requests.unparsed_bytes).sum::<u64>()
    }

    /// The urgency and the bytes of the work that is next to reserve.
    fn first_waiting_work(&self) -> Option<(Urgency, u64)> {
        self.waiting.first_key_value().map(|((rank, _), &bytes)| (rank.urgency, bytes))
    }

    /// What the first of each line waits for. A claim counts as taken already, so it asks for no more.
    fn demands(&self) -> impl Iterator<Item = (Urgency, u64)> {
        let request = |urgency: Urgency| Some((urgency, self.requests[urgency as usize].wanted_bytes?));
        let claims = self.most_urgent_claim().map(|urgency| (urgency, 0));
        Urgency::ALL.map(request).into_iter().chain([self.first_waiting_work(), claims]).flatten()
    }

    /// All but the cache. A claim that is not granted yet holds up all work but WinningPoSt's.
    fn taken_from(&self, urgency: Urgency) -> u64 {
        let claimed_bytes = if urgency == Urgency::Winning { 0 } else { self.claimed_bytes() };
        self.work_bytes + self.request_bytes() + self.loaded_bytes() + claimed_bytes
    }
}

impl Budget {
    pub fn new(limit: u64, cache_floor: u64, max_unparsed_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            limit,
            cache_floor,
            window_ceiling: limit.saturating_sub(cache_floor + WINNING_SHARE.min(limit / 16)),
            expects_window_post: AtomicBool::new(false),
            headroom: HEADROOM.min(limit / 8),
            max_unparsed_bytes,
            request_lines: Default::default(),
            ledger: Mutex::default(),
            changed: Notify::new(),
            on_shortage: OnceLock::new(),
        })
    }

    /// The listener must see to it that the cache gives up its [`Self::cache_excess`]. Only the first is kept.
    pub fn on_shortage(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.on_shortage.get_or_init(|| Box::new(listener));
    }

    /// Whether sealing must leave WindowPoSt its share from now on.
    pub fn expect_window_post(&self, is_expected: bool) {
        if self.expects_window_post.swap(is_expected, Relaxed) != is_expected {
            self.changed.notify_waiters();
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn reserved(&self) -> u64 {
        let ledger = lock(&self.ledger);
        ledger.work_bytes + ledger.request_bytes() + ledger.loaded_bytes() + ledger.cache_bytes
    }

    /// How far work of this urgency and the circuits together may fill the budget.
    pub fn ceiling(&self, urgency: Urgency) -> u64 {
        match urgency {
            Urgency::Winning => self.limit.saturating_sub(self.cache_floor),
            Urgency::Sealing if self.expects_window_post.load(Relaxed) => {
                self.window_ceiling.saturating_sub(WINDOW_SHARE.min(self.limit / 4))
            }
            Urgency::Window | Urgency::Sealing => self.window_ceiling,
        }
    }

    /// Reserves memory for work. It fails only if nothing is under way that could make room by ending.
    pub async fn reserve(self: &Arc<Self>, rank: Rank, bytes: u64, purpose: &str) -> Result<Reservation> {
        let waiter = Waiter::new(self, rank, bytes);
        loop {
            let changed = self.changed.notified();
            let waits_for_cache = {
                let mut ledger = lock(&self.ledger);
                let ceiling = self.ceiling(rank.urgency);
                let fits = self.has_room(&ledger, rank.urgency, bytes);
                let is_its_turn = fits && ledger.waiting.keys().next() == Some(&waiter.ticket);
                if is_its_turn && self.excess_beside(&ledger, rank.urgency, bytes) == 0 {
                    return Ok(self.grant(&mut ledger, Holder::Work(waiter.ticket), bytes));
                }
                if bytes > ceiling || (!fits && ledger.passing_bytes() == 0) {
                    return Err(refusal(purpose, bytes, ceiling, ledger.taken_from(rank.urgency)));
                }
                is_its_turn
            };
            self.on_shortage.get().filter(|_| waits_for_cache).inspect(|listener| listener());
            changed.await;
        }
    }

    /// Claims memory for a circuit on a device, which cannot block. New work then waits, and the memory may be used
    /// once [`Reservation::try_grant`] succeeds. It fails if the claim would not fit beside one batch of `batch_bytes`.
    pub fn claim(
        self: &Arc<Self>,
        urgency: Urgency,
        bytes: u64,
        batch_bytes: u64,
        purpose: &str,
    ) -> Result<Reservation> {
        let mut ledger = lock(&self.ledger);
        let ceiling = self.ceiling(urgency);
        let taken = ledger.loaded_bytes() + ledger.claimed_bytes();
        if taken + bytes + batch_bytes > ceiling {
            return Err(refusal(purpose, bytes + batch_bytes, ceiling, taken));
        }
        Ok(self.grant(&mut ledger, Holder::Claim(urgency), bytes))
    }

    /// Memory for one more buffer of the cache, if there is room.
    pub fn grow_cache(self: &Arc<Self>, bytes: u64, may_exceed_floor: bool) -> Option<Reservation> {
        let mut ledger = lock(&self.ledger);
        let is_wanted_by_others = !ledger.waiting.is_empty() || self.excess_for_requests(&ledger) > 0;
        let most =
            if may_exceed_floor && !is_wanted_by_others { self.most_for_cache(&ledger) } else { self.cache_floor };
        (ledger.cache_bytes + bytes <= most).then(|| self.grant(&mut ledger, Holder::Cache, bytes))
    }

    /// The bytes that the cache must give up, for claims and for the first in each line of those that wait.
    pub fn cache_excess(&self) -> u64 {
        let ledger = lock(&self.ledger);
        let able = ledger.first_waiting_work().filter(|&(urgency, bytes)| self.has_room(&ledger, urgency, bytes));
        let for_work = able.map_or(0, |(urgency, bytes)| self.excess_beside(&ledger, urgency, bytes));
        let for_claims = if ledger.claimed_bytes() > 0 { self.excess_beside(&ledger, Urgency::Window, 0) } else { 0 };
        for_work.max(for_claims).max(self.excess_for_requests(&ledger))
    }

    /// The highest urgency of the work, requests and claims that wait for other work to free memory.
    pub fn most_urgent_shortage(&self) -> Option<Urgency> {
        let ledger = lock(&self.ledger);
        let unmet = ledger.demands().filter(|&(urgency, bytes)| !self.has_room(&ledger, urgency, bytes));
        unmet.map(|(urgency, _)| urgency).min()
    }

    /// The size to which the cache could grow if the budget held only these circuits and this work.
    pub fn room_for_cache(&self, circuit_bytes: u64, work_bytes: u64) -> u64 {
        self.most_for_cache(&Ledger { circuit_bytes, work_bytes, ..Ledger::default() })
    }

    /// How many more bytes a device that works in the host's memory may take.
    pub fn room_for_circuits(&self) -> u64 {
        self.room_below(self.ceiling(Urgency::Sealing), &lock(&self.ledger))
    }

    fn has_room(&self, ledger: &Ledger, urgency: Urgency, bytes: u64) -> bool {
        ledger.taken_from(urgency) + bytes <= self.ceiling(urgency)
    }

    fn most_for_cache(&self, ledger: &Ledger) -> u64 {
        self.cache_floor + self.room_below(self.window_ceiling, ledger)
    }

    fn room_below(&self, ceiling: u64, ledger: &Ledger) -> u64 {
        ceiling
            .saturating_sub(ledger.taken_from(Urgency::Sealing) + self.headroom.saturating_sub(ledger.passing_bytes()))
    }

    /// How much of the cache is in the way of `bytes` more. The cache may use WindowPoSt's share, but not WinningPoSt's.
    fn excess_beside(&self, ledger: &Ledger, urgency: Urgency, bytes: u64) -> u64 {
        let ceiling = self.ceiling(urgency).max(self.window_ceiling);
        let room = ceiling.saturating_sub(ledger.taken_from(urgency) + bytes);
        ledger.cache_bytes.saturating_sub(self.cache_floor + room)
    }

    fn grant(self: &Arc<Self>, ledger: &mut Ledger, holder: Holder, bytes: u64) -> Reservation {
        *ledger.of(holder) += bytes;
        Reservation { budget: self.clone(), bytes, holder }
    }

    fn update(&self, change: impl FnOnce(&mut Ledger)) {
        change(&mut lock(&self.ledger));
        self.changed.notify_waiters();
    }
}

fn refusal(purpose: &str, bytes: u64, ceiling: u64, taken: u64) -> Failure {
    let refusal = failure!(
        Memory,
        "{purpose} takes {} MiB of RAM. The budget (memory.total_budget) has {} MiB for this kind of proof, and circuits and queued jobs hold {} of them",
        bytes.div_ceil(1 << 20),
        ceiling >> 20,
        taken >> 20
    );
    Failure { is_lasting: bytes > ceiling, ..refusal }
}

/// A place among those who wait for memory, until it is dropped.
struct Waiter<'a> {
    budget: &'a Budget,
    ticket: Ticket,
}

impl<'a> Waiter<'a> {
    fn new(budget: &'a Budget, rank: Rank, bytes: u64) -> Self {
        let mut ledger = lock(&budget.ledger);
        ledger.arrivals += 1;
        let ticket = (rank, ledger.arrivals);
        ledger.waiting.insert(ticket, bytes);
        Self { budget, ticket }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.budget.update(|ledger| _ = ledger.waiting.remove(&self.ticket));
    }
}

/// Its bytes return to the budget when it is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
    holder: Holder,
}

impl Reservation {
    /// Turns a claim into memory that may be used, if work and the cache have made room for it. It does not wait for
    /// room for other claims too, since the work in their way may need this one in order to end.
    pub fn try_grant(&mut self) -> bool {
        let mut ledger = lock(&self.budget.ledger);
        let fits =
            ledger.taken_from(Urgency::Window) - ledger.claimed_bytes() + self.bytes <= self.budget.window_ceiling;
        let is_claim = matches!(self.holder, Holder::Claim(_));
        if is_claim && fits && self.budget.excess_beside(&ledger, Urgency::Window, 0) == 0 {
            ledger.release(self.holder, self.bytes);
            ledger.device_bytes += self.bytes;
            self.holder = Holder::Device;
        }
        self.holder == Holder::Device
    }

    /// Marks a batch's memory as available to claims. The batch must poll [`Self::blocked_claim`] once its witnesses are
    /// made. Work without this mark keeps its memory until it ends.
    pub fn displaceable(self) -> Self {
        if let Holder::Work(ticket) = self.holder {
            lock(&self.budget.ledger).displaceable.insert(ticket);
        }
        self
    }

    /// The urgency of a claim that lacks room, if this work is the next to give up its memory for that.
    ///
    /// Displaceable work that is no more urgent than the claim gives way in reverse order of rank. The first in rank
    /// never does, since [`Budget::claim`] has left room for one batch.
    pub fn blocked_claim(&self) -> Option<Urgency> {
        let ledger = lock(&self.budget.ledger);
        let urgency = ledger.most_urgent_claim().filter(|_| !self.budget.has_room(&ledger, Urgency::Window, 0))?;
        let &last = ledger.displaceable.iter().filter(|(rank, _)| rank.urgency >= urgency).skip(1).last()?;
        (self.holder == Holder::Work(last)).then_some(urgency)
    }

    /// Ends a reservation for work, but keeps up to `bytes` of it for the circuit that the work has made.
    pub fn keep_for_circuit(self, bytes: u64) -> Self {
        self.keep_for(Holder::Circuit, bytes)
    }

    fn keep_for(mut self, holder: Holder, bytes: u64) -> Self {
        let kept = bytes.min(self.bytes);
        self.budget.update(|ledger| {
            ledger.release(self.holder, self.bytes);
            *ledger.of(holder) += kept;
        });
        self.bytes = kept;
        self.holder = holder;
        self
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.update(|ledger| ledger.release(self.holder, self.bytes));
    }
}
