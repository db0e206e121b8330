//! The host's memory. Work reserves it before it starts, and waits while there is none.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::engine::host::pools::{URGENCIES, urgency};
use crate::engine::lock;
use crate::failure::Result;
use crate::filecoin::Kind;

/// What less urgent work must leave: a WinningPoSt's witnesses, and a full WindowPoSt's.
const WINNING_SHARE: u64 = 64 << 20;
const WINDOW_SHARE: u64 = 17 << 28;
/// What parameters must leave: two batches of sealing witnesses, or the recording of a circuit.
const HEADROOM: u64 = 3 << 30;

pub struct Budget {
    /// How far each urgency may fill it.
    ceilings: [u64; URGENCIES],
    headroom: u64,
    books: Mutex<Books>,
    changed: Notify,
    /// Each urgency is served in order, so that small requests cannot starve a large one.
    turns: [tokio::sync::Mutex<()>; URGENCIES],
}

#[derive(Default)]
struct Books {
    /// For work under way, which is worth waiting for.
    passing: u64,
    /// For circuits, which stay until they are evicted.
    lasting: u64,
    waiting: [usize; URGENCIES],
}

impl Budget {
    pub fn new(limit: u64, expects_window_post: bool) -> Arc<Self> {
        let window = limit - WINNING_SHARE.min(limit / 16);
        let sealing = window - if expects_window_post { WINDOW_SHARE.min(limit / 4) } else { 0 };
        let (books, changed, turns) = Default::default();
        Arc::new(Self { ceilings: [limit, window, sealing], headroom: HEADROOM.min(limit / 8), books, changed, turns })
    }

    pub fn reserved(&self) -> u64 {
        let books = lock(&self.books);
        books.passing + books.lasting
    }

    pub fn ceiling(&self, kind: Kind) -> u64 {
        self.ceilings[urgency(kind)]
    }

    /// Fails only if no work is under way that could make room by ending.
    pub async fn reserve(self: &Arc<Self>, kind: Kind, bytes: u64, purpose: &str) -> Result<Reservation> {
        let (urgency, _waiting) = (urgency(kind), Waiting::new(self, urgency(kind)));
        let _turn = self.turns[urgency].lock().await;
        loop {
            let changed = self.changed.notified();
            {
                let (mut books, ceiling) = (lock(&self.books), self.ceilings[urgency]);
                let fits = books.passing + books.lasting + bytes <= ceiling;
                if fits && books.waiting[..urgency].iter().all(|&waiting| waiting == 0) {
                    books.passing += bytes;
                    return Ok(Reservation { budget: self.clone(), bytes, is_lasting: false });
                }
                require!(
                    bytes <= ceiling && (fits || books.passing > 0),
                    Memory,
                    "{purpose} takes {} MiB of RAM. The budget (memory.total_budget) has {} MiB for this kind of proof, and circuits hold {} of them",
                    bytes.div_ceil(1 << 20),
                    ceiling >> 20,
                    books.lasting >> 20
                );
            }
            changed.await;
        }
    }

    /// How much more parameters may keep.
    pub fn room_to_keep(&self) -> u64 {
        self.room_in(&lock(&self.books))
    }

    fn room_in(&self, books: &Books) -> u64 {
        self.ceilings[URGENCIES - 1].saturating_sub(books.lasting + books.passing.max(self.headroom))
    }

    /// An empty reservation for parameters, to extend.
    pub fn keep(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0, is_lasting: true }
    }

    fn change(&self, change: impl FnOnce(&mut Books)) {
        change(&mut lock(&self.books));
        self.changed.notify_waiters();
    }
}

struct Waiting<'a>(&'a Budget, usize);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget, urgency: usize) -> Self {
        lock(&budget.books).waiting[urgency] += 1;
        Self(budget, urgency)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change(|books| books.waiting[self.1] -= 1);
    }
}

/// Given back when dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
    is_lasting: bool,
}

impl Reservation {
    /// For one that lasts: by `bytes`, or by as many of them as there is room for.
    pub fn extend(&mut self, bytes: u64) -> u64 {
        let mut books = lock(&self.budget.books);
        let granted = bytes.min(self.budget.room_in(&books));
        books.lasting += granted;
        self.bytes += granted;
        granted
    }

    /// Keeps some of a passing one for what the work has made.
    pub fn settle(mut self, bytes: u64) -> Self {
        let kept = bytes.min(self.bytes);
        self.budget.change(|books| (books.passing, books.lasting) = (books.passing - self.bytes, books.lasting + kept));
        (self.bytes, self.is_lasting) = (kept, true);
        self
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget
            .change(|books| *(if self.is_lasting { &mut books.lasting } else { &mut books.passing }) -= self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn work_queues_for_memory_and_a_post_has_its_own_share() {
        let budget = Budget::new(32 * GIB, true);
        let reserve = |kind, gib| Box::pin(budget.reserve(kind, gib * GIB, "it"));
        let sealing = reserve(Kind::PoRep, 27).now_or_never().unwrap().unwrap();
        let mut next = reserve(Kind::Snap, 1);
        assert!(next.as_mut().now_or_never().is_none());
        let window = reserve(Kind::WindowPoSt, 4).now_or_never().unwrap().unwrap();

        // A PoSt that waits goes first, though the sealing would fit sooner.
        let mut large = reserve(Kind::WindowPoSt, 30);
        assert!(large.as_mut().now_or_never().is_none());
        drop(sealing);
        assert!(next.as_mut().now_or_never().is_none());
        drop(window);
        drop(large.now_or_never().unwrap().unwrap());
        drop(next.now_or_never().unwrap().unwrap());
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn parameters_leave_headroom_and_a_hopeless_wait_fails_with_the_numbers() {
        let budget = Budget::new(32 * GIB, false);
        let mut kept = budget.keep();
        assert_eq!(kept.extend(40 * GIB), 29 * GIB - WINNING_SHARE);
        let error = budget.reserve(Kind::PoRep, 4 * GIB, "a batch").now_or_never().unwrap().err().unwrap();
        assert!(error.message.starts_with("a batch takes 4096 MiB") && error.message.contains("hold 29632"), "{error}");
    }
}
