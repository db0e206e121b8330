//! One job: who asked for it, how far it has come, and how it ended.

pub mod backup;
mod batch;
mod caller;
mod persistence;
pub mod pipeline;
mod recovery;
mod reports;
mod request_check;
mod table;
mod upload;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::caller::{Caller, Delivery, Proof};
pub use self::table::{JobTable, Receipt};
pub use self::upload::Upload;
use super::admission::Place;
use super::host::Executor;
use super::lock;
use super::rank::Rank;
use super::report::JobTrace;
use super::report::recorder::Activity;
use super::report::status::{PartitionStatus, Phase, Subject};
use super::report::stopwatch::{Stage, Times};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind};

pub struct Job {
    /// It counts the jobs that have been admitted, and ends the job's id.
    number: u64,
    label: String,
    subject: Subject,
    kind: Kind,
    rank: Rank,
    /// When the request's first bytes came, and its last.
    began: Instant,
    arrived: Instant,
    delivery: Delivery,
    is_persistent: bool,
    patience: Option<Duration>,
    pub sender: String,
    trace: Arc<JobTrace>,
    /// Fires when the stopping daemon gives up the job, which cancels it too.
    given_up: CancellationToken,
    cancellation: CancellationToken,
    progress: Mutex<Progress>,
    /// `None` until the job has ended.
    ending: watch::Sender<Option<Ending>>,
}

#[derive(Default)]
struct Progress {
    phase: Phase,
    /// `None` until the request has been read.
    circuit: Option<CircuitId>,
    partitions: Vec<PartitionStatus>,
    /// Who sent a request to cancel the job.
    canceller: Option<String>,
}

#[derive(Clone)]
struct Ending {
    at: Instant,
    /// With the `total`, from the first bytes to the end.
    times: Times,
    outcome: Result<Vec<u8>>,
}

impl Job {
    fn new(id_prefix: &str, number: u64, caller: Caller, place: &Place, delivery: Delivery) -> Self {
        let arrived = Instant::now();
        Self {
            number,
            label: caller.label,
            subject: caller.subject,
            kind: place.kind,
            rank: Rank::of_job(place.kind, caller.priority, arrived),
            began: caller.began.unwrap_or(arrived),
            arrived,
            delivery,
            is_persistent: caller.is_persistent,
            patience: caller.patience,
            sender: caller.sender,
            trace: Arc::new(JobTrace { id: format!("{id_prefix}{number}"), ..JobTrace::default() }),
            given_up: place.given_up.clone(),
            cancellation: place.given_up.child_token(),
            progress: Mutex::default(),
            ending: watch::Sender::new(None),
        }
    }

    fn id(&self) -> &str {
        &self.trace.id
    }

    pub fn cancel(&self, canceller: &str) {
        self.progress().canceller.get_or_insert_with(|| canceller.into());
        self.cancellation.cancel();
    }

    /// For a caller that waits for the job, and cancels it by going away.
    pub fn cancel_on_drop(&self) -> DropGuard {
        self.cancellation.clone().drop_guard()
    }

    /// Cancelling drops `work`, which gives back all that it holds.
    pub async fn unless_cancelled(&self, work: impl Future<Output = Result<Vec<u8>>>) -> Result<Vec<u8>> {
        let outcome = self.cancellation.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await;
        match (outcome, &self.progress().canceller) {
            (Some(Ok(Ok(proof))), _) => Ok(proof),
            (Some(Err(_panic)), _) => Err(failure!(Internal, "the job panicked; the daemon's log has the place")),
            (Some(Ok(Err(error))), _) if !self.is_cancelled() => Err(error),
            (_, Some(canceller)) => Err(failure!(Cancelled, "by a cancel request from {canceller}")),
            (_, None) if self.given_up.is_cancelled() => Err(given_up()),
            (_, None) => Err(failure!(Cancelled, "by its caller")),
        }
    }

    fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// For blocking work to call between its parts. It pauses while the CPU backup needs the cores.
    fn should_stop(&self, executor: &dyn Executor) -> bool {
        executor.give_way(self.rank.urgency);
        self.is_cancelled()
    }

    pub fn is_running(&self) -> bool {
        let has_ended = self.ending.borrow().is_some();
        !has_ended && self.progress().phase.is_running()
    }

    /// Waits for the job to end.
    pub async fn outcome(&self) -> Result<Proof> {
        let mut receiver = self.ending.subscribe();
        let ending = receiver.wait_for(Option::is_some).await.expect("the job owns the sender").clone();
        let Ending { times, outcome, .. } = ending.expect("it was waited for");
        let micros = times.into_iter().map(|(stage, time)| (stage, time.as_micros() as u64)).collect();
        Ok(Proof { job_id: self.id().into(), bytes: outcome?, micros })
    }

    /// Shows the job as being in `stage` while `work` runs, and records the time.
    async fn during<T>(&self, stage: Stage, work: impl Future<Output = T>) -> T {
        self.progress().phase = match stage {
            Stage::Queue => Phase::Queued,
            Stage::Read | Stage::Check => Phase::Reading,
            Stage::Load => Phase::Loading,
            Stage::Synthesis => Phase::Synthesizing,
            Stage::Proving | Stage::DeviceLoad | Stage::Device(_) | Stage::Backup => Phase::Proving,
            Stage::Verify | Stage::Aggregate => Phase::Verifying,
        };
        let _ongoing = self.trace.recorder.begin(Activity { stage: stage.name(), ..Activity::default() });
        let _timer = self.trace.stopwatch.start(stage);
        work.await
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }
}

fn given_up() -> Failure {
    failure!(Stopping, "the daemon has stopped waiting for this proof (daemon.drain_time, or a second signal)")
}
