//! A batch whose file has stalled must not keep RAM from jobs that could run. It gives up its witnesses or its place in
//! the line for memory, and begins again once the file has recovered.

use std::time::Duration;

use super::{Job, backup};
use crate::engine::Shared;
use crate::engine::circuits::Circuit;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::Stall;

const LOOKING_PERIOD: Duration = Duration::from_millis(500);

pub struct Displacement<'a> {
    pub shared: &'a Shared,
    pub job: &'a Job,
    pub circuit: &'a Circuit,
}

impl Displacement<'_> {
    /// Runs `reserving`, or drops it and returns `None` if the file stalls. Only the first in line gets memory, so a
    /// batch that waited there would hold up all behind it.
    pub async fn unless_stalled<T>(&self, reserving: impl Future<Output = T>) -> Option<T> {
        unless(|| self.stall().is_some(), reserving).await
    }

    /// Runs `proving`, or drops it and returns `None` if the file stalls and other work needs the batch's memory.
    ///
    /// Only more urgent work displaces a batch whose file is merely slow. Otherwise two circuits on one slow disk would
    /// displace each other for ever.
    pub async fn unless_in_the_way<T>(&self, proving: impl Future<Output = T>) -> Option<T> {
        let is_in_the_way = || {
            let shortage = self.stall().zip(self.shared.budget.most_urgent_shortage());
            shortage.is_some_and(|(stall, urgency)| stall == Stall::Hung || urgency < self.job.rank.urgency)
        };
        unless(is_in_the_way, proving).await
    }

    pub async fn wait_for_recovery(&self) {
        tracing::warn!(job = self.job.id(), "the job leaves its RAM to others until its file is no longer stalled");
        self.job.during(Stage::Queue, until(|| self.stall().is_none())).await;
    }

    /// A job that has the CPU backup does not depend on its file.
    fn stall(&self) -> Option<Stall> {
        self.shared.scheduler.stall_of(self.circuit).filter(|_| !backup::serves(self.shared, self.job.kind))
    }
}

async fn unless<T>(holds: impl Fn() -> bool, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = until(holds) => None,
    }
}

/// The first look comes after one period, in which the cache can make room for a reservation.
async fn until(holds: impl Fn() -> bool) {
    loop {
        tokio::time::sleep(LOOKING_PERIOD).await;
        if holds() {
            return;
        }
    }
}
