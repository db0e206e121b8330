//! A batch that cannot go on must not keep RAM from work that could. It gives up its witnesses and begins again
//! later. That happens if its file has stalled, or if a compact workspace needs the room.

use std::time::Duration;

use super::Job;
use crate::engine::Shared;
use crate::engine::circuits::Circuit;
use crate::engine::host::Reservation;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::Stall;

const LOOKING_PERIOD: Duration = Duration::from_millis(500);

pub struct Displacement<'a> {
    pub shared: &'a Shared,
    pub job: &'a Job,
    pub circuit: &'a Circuit,
}

impl Displacement<'_> {
    /// Runs `proving`, or drops it and returns `None` once other work must have the batch's `memory`.
    pub async fn unless_in_the_way<T>(&self, memory: &Reservation, proving: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = proving => Some(outcome),
            () = until(|| memory.blocks_a_claim() || self.is_stalled_in_the_way()) => None,
        }
    }

    /// A file that is merely slow is no reason to wait. Younger jobs would keep it slow, and pass this one for ever.
    pub async fn wait_to_begin_again(&self) {
        let reason = if self.stall().is_some() { "its file has stalled" } else { "a compact workspace needs it" };
        tracing::info!(job = self.job.id(), reason, "the job gives up its RAM, and will make its witnesses again");
        self.job
            .during(Stage::Queue, until(|| self.stall() != Some(Stall::Hung) && !self.is_stalled_in_the_way()))
            .await;
    }

    /// Only more urgent work displaces a batch whose file is merely slow. Otherwise two circuits on one slow disk would
    /// displace each other for ever.
    fn is_stalled_in_the_way(&self) -> bool {
        let shortage = self.stall().zip(self.shared.budget.most_urgent_shortage());
        shortage.is_some_and(|(stall, urgency)| stall == Stall::Hung || urgency < self.job.rank.urgency)
    }

    fn stall(&self) -> Option<Stall> {
        self.shared.scheduler.stall_of(self.circuit)
    }
}

async fn until(holds: impl Fn() -> bool) {
    loop {
        tokio::time::sleep(LOOKING_PERIOD).await;
        if holds() {
            return;
        }
    }
}
