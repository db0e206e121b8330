//! A request whose first bytes have come. The rest is taken from the socket only once the budget covers it.

use std::sync::Arc;

use super::{Place, given_up};
use crate::engine::Shared;
use crate::engine::host::Reservation;
use crate::engine::policy::{Policy, Urgency};
use crate::failure::Result;
use crate::filecoin::{Kind, Statement};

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

    /// The memory is `None` unless it has been reserved.
    pub(in crate::engine) fn into_parts(self) -> (Place, Option<Reservation>) {
        (self.place, self.memory)
    }
}

pub(super) async fn reserve(shared: &Shared, kind: Kind, request_bytes: usize) -> Result<Reservation> {
    let Policy { urgency, largest_request_bytes, .. } = Policy::of(kind);
    let urgency = if request_bytes <= largest_request_bytes { urgency } else { Urgency::Sealing };
    shared.reserve_for_request(urgency, Statement::reading_bytes(request_bytes)).await
}
