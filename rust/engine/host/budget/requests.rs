//! The budget's rules for requests.
//!
//! A request reserves its memory once, before its bytes are taken from the socket, and keeps part of it until its job
//! ends. The job meanwhile waits for more, so requests must never take the room in which jobs run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Budget, Holder, Ledger, Reservation, WINDOW_SHARE, refusal};
use crate::engine::lock;
use crate::engine::policy::Urgency;
use crate::failure::Result;

/// The requests of one urgency may take this fraction of [`Budget::room_for_requests`].
const FRACTION: u64 = 4;
/// The room that requests have even if it comes out of [`WINDOW_SHARE`]. Each urgency gets `LEAST_ROOM / FRACTION` =
/// 256 MiB, which queues five 32 GiB PoReps. All three fit beside a compact workspace: 3 × 0.25 + 3.5 = 4.25 GiB.
const LEAST_ROOM: u64 = 1 << 30;

/// The requests of one urgency.
#[derive(Default)]
pub(super) struct Requests {
    pub unparsed_bytes: u64,
    pub parsed_bytes: u64,
    /// What the first in line is waiting for.
    pub wanted_bytes: Option<u64>,
}

impl Requests {
    pub fn bytes(&self) -> u64 {
        self.unparsed_bytes + self.parsed_bytes
    }
}

impl Budget {
    /// Waits behind the earlier requests of this urgency only. It fails only if no job could make room by ending.
    pub async fn reserve_for_request(self: &Arc<Self>, urgency: Urgency, bytes: u64) -> Result<Reservation> {
        let refuse = |ledger: &Ledger| {
            Err(refusal("reading the request", bytes, self.ceiling(urgency), ledger.taken_from(urgency)))
        };
        if bytes > self.ceiling(urgency) {
            return refuse(&lock(&self.ledger));
        }
        let _turn = self.request_lines[urgency as usize].lock().await;
        let _first = FirstInLine::new(self, urgency, bytes);
        loop {
            let changed = self.changed.notified();
            let waits_for_cache = {
                let mut ledger = lock(&self.ledger);
                let is_admitted = self.admits_request(&ledger, urgency, bytes);
                if is_admitted && self.excess_beside(&ledger, urgency, bytes) == 0 {
                    return Ok(self.grant(&mut ledger, Holder::Unparsed(urgency), bytes));
                }
                if !is_admitted && ledger.work_bytes + ledger.request_bytes() == 0 && ledger.waiting.is_empty() {
                    return refuse(&ledger);
                }
                is_admitted
            };
            self.on_shortage.get().filter(|_| waits_for_cache).inspect(|listener| listener());
            changed.await;
        }
    }

    /// The bytes that the cache must give up for the first requests in line.
    pub(super) fn excess_for_requests(&self, ledger: &Ledger) -> u64 {
        let excess = |urgency: Urgency| {
            let bytes = ledger.requests[urgency as usize].wanted_bytes?;
            self.admits_request(ledger, urgency, bytes).then(|| self.excess_beside(ledger, urgency, bytes))
        };
        Urgency::ALL.into_iter().filter_map(excess).max().unwrap_or(0)
    }

    /// Whether a PoSt's work, request or workspace lacks only the memory of the sealing requests that are unparsed.
    pub fn is_post_behind_sealing_uploads(&self) -> bool {
        let ledger = lock(&self.ledger);
        let uploads = ledger.requests[Urgency::Sealing as usize].unparsed_bytes;
        ledger.demands().any(|(urgency, bytes)| {
            let shortfall = (ledger.taken_from(urgency) + bytes).saturating_sub(self.ceiling(urgency));
            urgency < Urgency::Sealing && (1..=uploads).contains(&shortfall)
        })
    }

    /// Neither limit on the requests of an urgency holds up one that would be alone within it.
    fn admits_request(&self, ledger: &Ledger, urgency: Urgency, bytes: u64) -> bool {
        let is_within = |held: u64, limit: u64| held == 0 || held + bytes <= limit;
        let requests = &ledger.requests[urgency as usize];
        // Work of the same urgency goes first only if it waits for nothing but requests.
        let is_behind_work = ledger
            .first_waiting_work()
            .is_some_and(|(first, _)| first < urgency || (first == urgency && ledger.work_bytes == 0));
        !is_behind_work
            && self.has_room(ledger, urgency, bytes)
            && is_within(requests.unparsed_bytes, self.max_unparsed_bytes)
            && is_within(requests.bytes(), self.room_for_requests(ledger, urgency) / FRACTION)
    }

    /// What the circuits and their workspaces leave, less WindowPoSt's share. A larger budget never gives less.
    fn room_for_requests(&self, ledger: &Ledger, urgency: Urgency) -> u64 {
        let loaded = ledger.circuit_bytes + ledger.device_bytes + ledger.claimed_bytes();
        let share = if self.expects_window_post.load(Relaxed) { WINDOW_SHARE } else { 0 };
        let beside_share = self.window_ceiling.saturating_sub(loaded + share).max(LEAST_ROOM);
        beside_share.min(self.ceiling(urgency).saturating_sub(loaded))
    }
}

impl Reservation {
    /// Ends a request's reservation, but keeps up to `bytes` of it for the parsed form.
    pub fn keep_for_parsed_form(self, bytes: u64) -> Self {
        let Holder::Unparsed(urgency) = self.holder else { unreachable!("only a request is parsed, and only once") };
        self.keep_for(Holder::Parsed(urgency), bytes)
    }
}

/// Shows the cache what the first request of a line waits for, until this is dropped.
struct FirstInLine<'a> {
    budget: &'a Budget,
    urgency: Urgency,
}

impl<'a> FirstInLine<'a> {
    fn new(budget: &'a Budget, urgency: Urgency, bytes: u64) -> Self {
        lock(&budget.ledger).requests[urgency as usize].wanted_bytes = Some(bytes);
        Self { budget, urgency }
    }
}

impl Drop for FirstInLine<'_> {
    fn drop(&mut self) {
        lock(&self.budget.ledger).requests[self.urgency as usize].wanted_bytes = None;
    }
}
