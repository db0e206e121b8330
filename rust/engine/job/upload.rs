//! A request whose first bytes have come. The rest is taken from the socket only once the budget covers it.

use std::sync::Arc;
use std::time::Duration;

use super::{Place, given_up};
use crate::engine::Shared;
use crate::engine::host::Reservation;
use crate::engine::policy::{Policy, Urgency};
use crate::failure::Result;
use crate::filecoin::{Kind, Statement};

/// How long a sealing request that is arriving may keep a PoSt waiting for memory.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(5);

pub struct Upload {
    shared: Arc<Shared>,
    place: Place,
    bytes: usize,
    memory: Option<Reservation>,
}

impl Upload {
    pub(in crate::engine) fn new(shared: Arc<Shared>, place: Place, bytes: usize) -> Self {
        Self { shared, place, bytes, memory: None }
    }

    pub fn kind(&self) -> Kind {
        self.place.kind
    }

    /// The urgency with which it waits for memory.
    pub fn urgency(&self) -> Urgency {
        urgency_for_memory(self.kind(), self.bytes)
    }

    /// Waits until the budget covers the request and its parsing.
    pub async fn reserve(&mut self) -> Result<()> {
        if self.memory.is_none() {
            let reserving = reserve(&self.shared, self.kind(), self.bytes);
            self.memory = Some(self.unless_given_up(reserving).await??);
        }
        Ok(())
    }

    /// Fails as soon as the stopping daemon gives up the request.
    pub async fn unless_given_up<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.place.given_up.run_until_cancelled(work).await.ok_or_else(given_up)
    }

    /// Returns once this is a sealing request that is slow to arrive, and a PoSt waits for the memory that those hold.
    pub async fn until_in_a_posts_way(&self) {
        let is_sealing = self.urgency() == Urgency::Sealing;
        loop {
            tokio::time::sleep(TIME_TO_ARRIVE).await;
            if is_sealing && self.shared.budget.is_post_behind_sealing_uploads() {
                return;
            }
        }
    }

    /// The memory is `None` unless it has been reserved.
    pub(in crate::engine) fn into_parts(self) -> (Place, Option<Reservation>) {
        (self.place, self.memory)
    }
}

pub(super) async fn reserve(shared: &Shared, kind: Kind, request_bytes: usize) -> Result<Reservation> {
    shared.reserve_for_request(urgency_for_memory(kind, request_bytes), Statement::reading_bytes(request_bytes)).await
}

fn urgency_for_memory(kind: Kind, request_bytes: usize) -> Urgency {
    let Policy { urgency, largest_request_bytes, .. } = Policy::of(kind);
    if request_bytes <= largest_request_bytes { urgency } else { Urgency::Sealing }
}
