//! A request whose first bytes have come. The rest is taken from the socket only once its kind's quota covers it.

use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;

use super::given_up;
use crate::engine::Shared;
use crate::engine::admission::Place;
use crate::engine::host::Reservation;
use crate::engine::rank::{Priority, Rank};
use crate::failure::Result;
use crate::filecoin::{CircuitId, Kind, Statement};

pub struct Upload {
    shared: Arc<Shared>,
    place: Place,
    bytes: usize,
    memory: Option<Reservation>,
    began: Instant,
}

impl Upload {
    pub(in crate::engine) fn new(shared: Arc<Shared>, place: Place, bytes: usize) -> Self {
        Self { shared, place, bytes, memory: None, began: Instant::now() }
    }

    pub fn kind(&self) -> Kind {
        self.place.kind
    }

    /// When its first bytes came.
    pub fn began(&self) -> Instant {
        self.began
    }

    pub async fn require_files(&self, circuit: CircuitId) -> Result<()> {
        self.unless_given_up(self.shared.circuits.owner(circuit).require_known()).await?
    }

    /// Runs `work` on its kind's threads, within the memory that it has reserved.
    pub async fn compute<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<(Self, T)> {
        let (executor, rank) = (self.shared.executor.clone(), Rank::of_job(self.kind(), Priority::Normal, self.began));
        executor.compute(rank, move || Ok((self, work()?))).await
    }

    /// Waits until the quota covers the request and its parsing.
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
    let bytes = Statement::reading_bytes(request_bytes);
    // The kind's files may have come too lately to be in the plan.
    if shared.budget.plan().require_room_for_request(kind, bytes).is_err() {
        join_all(CircuitId::all().filter(|id| id.kind == kind).map(|id| shared.circuits.owner(id).look_again())).await;
        shared.circuits.plan_for_files();
    }
    shared.budget.reserve_for_request(kind, bytes).await
}
