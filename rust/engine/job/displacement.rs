//! A batch that cannot go on must not keep RAM from work that could. It gives up its witnesses and begins again
//! later. That happens if its file has stalled, or if a compact workspace needs the room.

use std::time::Duration;

use tokio::time::Instant;

use super::Job;
use crate::engine::Shared;
use crate::engine::circuits::Circuit;
use crate::engine::host::Reservation;
use crate::engine::policy::Urgency;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::Stall;

const POLL_PERIOD: Duration = Duration::from_millis(500);
/// How long a batch may keep a claim waiting, if it [deserves that](Displacement::deserves_grace). There is a limit
/// because the batch may have to run on the very device that made the claim.
const GRACE: Duration = Duration::from_secs(60);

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
            reason = self.await_reason_to_give_way(memory) => {
                tracing::info!(job = self.job.id(), reason, "the job gives up its RAM, and will make its witnesses again");
                None
            }
        }
    }

    /// Waits while the file hangs, or while the batch would at once be displaced again for its stall. It does not wait for
    /// a slow file to recover: younger jobs would go on reading that file, and would pass this job for ever.
    pub async fn wait_to_begin_again(&self) {
        loop {
            self.job.during(Stage::Queue, tokio::time::sleep(POLL_PERIOD)).await;
            if self.stall() != Some(Stall::Hung) && !self.is_stalled_in_the_way() {
                return;
            }
        }
    }

    async fn await_reason_to_give_way(&self, memory: &Reservation) -> &'static str {
        let mut blocking_since = Instant::now();
        loop {
            tokio::time::sleep(POLL_PERIOD).await;
            match memory.blocked_claim() {
                None => blocking_since = Instant::now(),
                Some(claim) if self.deserves_grace(claim) && blocking_since.elapsed() < GRACE => {}
                Some(_) => return "a compact workspace needs it",
            }
            if self.is_stalled_in_the_way() {
                return "its file has stalled";
            }
        }
    }

    /// Whether the batch has a workspace in which to end, and neither the claim nor anything else that lacks RAM is more
    /// urgent. Those others count because a waiting claim keeps them from reserving.
    fn deserves_grace(&self, claim: Urgency) -> bool {
        let most_urgent = self.shared.budget.most_urgent_shortage().map_or(claim, |other| other.min(claim));
        most_urgent == self.job.rank.urgency && self.shared.scheduler.coverage(self.circuit.id).has_workspace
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
