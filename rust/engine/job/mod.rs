//! One job: who asked for it, how far it has come, and how it ended.

mod admission;
pub mod backup;
mod batch;
mod displacement;
mod persistence;
pub mod pipeline;
mod recovery;
mod request_check;
mod table;
mod upload;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::admission::{Admission, Place};
pub use self::table::{JobTable, Receipt};
pub use self::upload::Upload;
use super::host::Executor;
use super::lock;
use super::rank::{Priority, Rank};
use super::report::JobTrace;
use super::report::recorder::Activity;
use super::report::status::{FailureStatus, JobStatus, PartitionStatus, Phase, Subject};
use super::report::stopwatch::{Stage, Times};
use super::report::timeline::{Frame, JobTimeline};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind};

const MAX_LABEL_CHARS: usize = 256;
/// An error can name thousands of sectors, and callers poll the status and the timeline every second.
const MAX_STATUS_ERROR_CHARS: usize = 500;

/// The layout is part of the native protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub job_id: String,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Microseconds by stage. Stages may be added.
    pub micros: BTreeMap<String, u64>,
}

impl Proof {
    pub fn time(&self, stage: &str) -> Duration {
        Duration::from_micros(self.micros.get(stage).copied().unwrap_or(0))
    }
}

/// What a caller says about its request.
#[derive(Default)]
pub struct Caller {
    pub label: String,
    pub priority: Priority,
    /// The engine takes it from the request.
    pub subject: Subject,
    /// Whether a PoSt is to wait out trouble that may pass, instead of failing.
    pub is_persistent: bool,
    /// The place and the memory that the request was given while it arrived. Without them the job takes its own.
    pub upload: Option<Upload>,
}

impl From<&str> for Caller {
    fn from(label: &str) -> Self {
        Self { label: label.chars().take(MAX_LABEL_CHARS).collect(), ..Self::default() }
    }
}

/// How a job's result reaches its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The caller waits for it, so it need not be kept.
    Awaited,
    /// The caller asks for it later, by the job's id.
    Collected,
}

pub struct Job {
    /// It counts the jobs that have been admitted, and ends the job's id.
    number: u64,
    label: String,
    subject: Subject,
    kind: Kind,
    rank: Rank,
    arrived: Instant,
    delivery: Delivery,
    is_persistent: bool,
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
    /// With the `total`, from arrival to end.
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
            arrived,
            delivery,
            is_persistent: caller.is_persistent,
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

    /// Stops the job's clock, and writes its one line in the log.
    fn conclude(&self, outcome: Result<Vec<u8>>) -> Ending {
        let mut times = self.trace.stopwatch.times();
        let at = Instant::now();
        times.insert("total".into(), at - self.arrived);
        let time = |stage: &str| times.get(stage).map(|time| (time.as_secs_f64() * 1e3).round() / 1e3);
        let circuit = self.circuit_name();
        let Subject { miner, sector } = self.subject;
        let miner = miner.map(|miner| format!("f0{miner}"));
        macro_rules! log {
            ($level:ident, $($rest:tt)+) => {
                tracing::$level!(
                    job = self.id(), label = self.label, circuit, miner, sector, seconds = time("total"),
                    queue = time("queue"), read = time("read"), check = time("check"), load = time("load"),
                    synthesis = time("synthesis"), device = time("device"), backup = time("backup"),
                    verify = time("verify"), aggregate = time("aggregate"), $($rest)+
                )
            };
        }
        match &outcome {
            Ok(_) => log!(info, "proved"),
            Err(error) => log!(warn, error = error.to_string(), "not proved"),
        }
        Ending { at, times, outcome }
    }

    pub fn status(&self) -> JobStatus {
        let progress = self.progress();
        JobStatus {
            id: self.id().into(),
            label: self.label.clone(),
            subject: self.subject,
            kind: self.kind,
            circuit: progress.circuit.map(|circuit| circuit.to_string()),
            phase: progress.phase,
            age_seconds: self.arrived.elapsed().as_secs_f64(),
            partitions: progress.partitions.clone(),
        }
    }

    /// `None` unless the job has ended with an error.
    pub fn failure(&self) -> Option<FailureStatus> {
        let Ending { at, outcome, .. } = self.ending.borrow().clone()?;
        Some(FailureStatus {
            id: self.id().into(),
            label: self.label.clone(),
            subject: self.subject,
            circuit: self.circuit_name(),
            error: start_of(outcome.err()?),
            seconds_ago: at.elapsed().as_secs_f64(),
        })
    }

    pub fn timeline(&self, frame: &Frame) -> JobTimeline {
        let ending = self.ending.borrow().clone();
        let times = ending.as_ref().map_or_else(|| self.trace.stopwatch.times(), |ending| ending.times.clone());
        JobTimeline {
            id: self.id().into(),
            label: self.label.clone(),
            subject: self.subject,
            circuit: self.circuit_name(),
            start: frame.time(self.arrived),
            end: ending.as_ref().map(|ending| frame.time(ending.at)),
            error: ending.and_then(|ending| ending.outcome.err()).map(start_of),
            seconds: times.into_iter().map(|(stage, time)| (stage, time.as_secs_f64())).collect(),
            spans: frame.spans(&self.trace.recorder),
        }
    }

    /// The name of the job's kind, until the request has been read.
    fn circuit_name(&self) -> String {
        self.progress().circuit.map_or(self.kind.name().into(), |circuit| circuit.to_string())
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }
}

fn start_of(error: Failure) -> String {
    error.to_string().chars().take(MAX_STATUS_ERROR_CHARS).collect()
}

fn given_up() -> Failure {
    failure!(Stopping, "the daemon has stopped waiting for this proof (daemon.drain_time)")
}
