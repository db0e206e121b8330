//! The budget of host memory. Work reserves its memory before it starts, and waits while there is none.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::engine::lock;
use crate::engine::policy::Urgency;
use crate::engine::rank::Rank;
use crate::failure::Result;

/// The bytes that less urgent work must leave free for a WinningPoSt's witnesses.
const WINNING_SHARE: u64 = 64 << 20;
/// The bytes that sealing must leave free for the witnesses of a full WindowPoSt: 4.25 GiB.
const WINDOW_SHARE: u64 = 17 << 28;
/// The bytes that parameters must leave free for two batches of sealing witnesses, or to record a circuit.
const HEADROOM: u64 = 3 << 30;

pub struct Budget {
    limit: u64,
    window_ceiling: u64,
    sealing_ceiling: u64,
    headroom: u64,
    usage: Mutex<Usage>,
    changed: Notify,
}

#[derive(Default)]
struct Usage {
    work_bytes: u64,
    circuit_bytes: u64,
    /// By rank and then by arrival. Only the first may reserve, so small requests cannot starve a large one.
    waiting: BTreeSet<(Rank, u64)>,
    arrivals: u64,
}

#[derive(Clone, Copy)]
enum Holder {
    /// Work that is under way. It will end, so its memory is worth waiting for.
    Work,
    /// A circuit or its parameters, which stay until they are evicted.
    Circuit,
}

impl Budget {
    pub fn new(limit: u64, expects_window_post: bool) -> Arc<Self> {
        let window_ceiling = limit - WINNING_SHARE.min(limit / 16);
        let window_share = if expects_window_post { WINDOW_SHARE.min(limit / 4) } else { 0 };
        Arc::new(Self {
            limit,
            window_ceiling,
            sealing_ceiling: window_ceiling - window_share,
            headroom: HEADROOM.min(limit / 8),
            usage: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn reserved(&self) -> u64 {
        let usage = lock(&self.usage);
        usage.work_bytes + usage.circuit_bytes
    }

    /// How far work of this urgency may fill the budget.
    pub fn ceiling(&self, urgency: Urgency) -> u64 {
        match urgency {
            Urgency::Winning => self.limit,
            Urgency::Window => self.window_ceiling,
            Urgency::Sealing => self.sealing_ceiling,
        }
    }

    /// Reserves memory for work. It fails only if no work is under way that could make room by ending.
    pub async fn reserve(self: &Arc<Self>, rank: Rank, bytes: u64, purpose: &str) -> Result<Reservation> {
        let ceiling = self.ceiling(rank.urgency);
        let waiter = Waiter::new(self, rank);
        loop {
            let changed = self.changed.notified();
            {
                let mut usage = lock(&self.usage);
                let fits = usage.work_bytes + usage.circuit_bytes + bytes <= ceiling;
                if fits && usage.waiting.first() == Some(&waiter.key) {
                    usage.work_bytes += bytes;
                    return Ok(Reservation { budget: self.clone(), bytes, holder: Holder::Work });
                }
                require!(
                    bytes <= ceiling && (fits || usage.work_bytes > 0),
                    Memory,
                    "{purpose} takes {} MiB of RAM. The budget (memory.total_budget) has {} MiB for this kind of proof, and circuits hold {} of them",
                    bytes.div_ceil(1 << 20),
                    ceiling >> 20,
                    usage.circuit_bytes >> 20
                );
            }
            changed.await;
        }
    }

    /// An empty reservation for parameters, which [`Reservation::extend`] can grow.
    pub fn reservation_for_parameters(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0, holder: Holder::Circuit }
    }

    /// How many more bytes parameters may take.
    pub fn room_for_parameters(&self) -> u64 {
        self.room_beside(&lock(&self.usage))
    }

    fn room_beside(&self, usage: &Usage) -> u64 {
        self.sealing_ceiling.saturating_sub(usage.circuit_bytes + usage.work_bytes.max(self.headroom))
    }

    fn update(&self, change: impl FnOnce(&mut Usage)) {
        change(&mut lock(&self.usage));
        self.changed.notify_waiters();
    }
}

/// A place among those who wait for memory, until it is dropped.
struct Waiter<'a> {
    budget: &'a Budget,
    key: (Rank, u64),
}

impl<'a> Waiter<'a> {
    fn new(budget: &'a Budget, rank: Rank) -> Self {
        let mut usage = lock(&budget.usage);
        usage.arrivals += 1;
        let key = (rank, usage.arrivals);
        usage.waiting.insert(key);
        Self { budget, key }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.budget.update(|usage| usage.waiting.retain(|key| *key != self.key));
    }
}

/// Its bytes return to the budget when it is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
    holder: Holder,
}

impl Reservation {
    /// Grows a reservation for parameters by up to `bytes`, and returns how many there was room for.
    pub fn extend(&mut self, bytes: u64) -> u64 {
        let mut usage = lock(&self.budget.usage);
        let granted = bytes.min(self.budget.room_beside(&usage));
        usage.circuit_bytes += granted;
        self.bytes += granted;
        granted
    }

    /// Ends a reservation for work, but keeps up to `bytes` of it for the circuit that the work has made.
    pub fn keep_for_circuit(mut self, bytes: u64) -> Self {
        let kept = bytes.min(self.bytes);
        self.budget.update(|usage| {
            usage.work_bytes -= self.bytes;
            usage.circuit_bytes += kept;
        });
        self.bytes = kept;
        self.holder = Holder::Circuit;
        self
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.update(|usage| match self.holder {
            Holder::Work => usage.work_bytes -= self.bytes,
            Holder::Circuit => usage.circuit_bytes -= self.bytes,
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::engine::rank::Priority::{self, *};
    use crate::filecoin::Kind::{self, *};

    const GIB: u64 = 1 << 30;

    fn rank(kind: Kind, priority: Priority) -> Rank {
        Rank::of_job(kind, priority, tokio::time::Instant::now())
    }

    #[test]
    fn work_queues_for_memory_and_a_post_has_its_own_share() {
        let budget = Budget::new(32 * GIB, true);
        let reserve = |kind, gib| Box::pin(budget.reserve(rank(kind, Normal), gib * GIB, "it"));
        let sealing = reserve(PoRep, 27).now_or_never().unwrap().unwrap();
        let mut next = reserve(Snap, 1);
        assert!(next.as_mut().now_or_never().is_none());
        let window = reserve(WindowPoSt, 4).now_or_never().unwrap().unwrap();

        // A PoSt that waits goes first, though the sealing would fit sooner.
        let mut large = reserve(WindowPoSt, 30);
        assert!(large.as_mut().now_or_never().is_none());
        drop(sealing);
        assert!(next.as_mut().now_or_never().is_none());
        drop(window);
        drop(large.now_or_never().unwrap().unwrap());
        drop(next.now_or_never().unwrap().unwrap());
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn a_higher_priority_gets_its_memory_first() {
        let budget = Budget::new(32 * GIB, false);
        let reserve = |priority| Box::pin(budget.reserve(rank(PoRep, priority), 20 * GIB, "it"));
        let running = reserve(Normal).now_or_never().unwrap().unwrap();
        let [mut low, mut high] = [Low, High].map(reserve);
        assert!(low.as_mut().now_or_never().is_none() && high.as_mut().now_or_never().is_none());
        drop(running);
        assert!(low.as_mut().now_or_never().is_none() && high.now_or_never().is_some());
    }

    #[test]
    fn parameters_leave_headroom_and_a_hopeless_wait_fails_with_the_numbers() {
        let budget = Budget::new(32 * GIB, false);
        let mut parameters = budget.reservation_for_parameters();
        assert_eq!(parameters.extend(40 * GIB), 29 * GIB - WINNING_SHARE);
        let error = budget.reserve(rank(PoRep, Normal), 4 * GIB, "a batch").now_or_never().unwrap().err().unwrap();
        assert!(error.message.starts_with("a batch takes 4096 MiB") && error.message.contains("hold 29632"), "{error}");
    }
}
