//! One job: its progress, its times and its result.

pub mod batch;
pub mod pipeline;
pub mod recovery;
pub mod table;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::engine::lock;
use crate::engine::report::recorder::{Activity, Ongoing, Recorder};
use crate::engine::report::status::{JobStatus, PartitionStatus, Phase};
use crate::engine::scheduler::queue::Priority;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind};

const MAX_LABEL_CHARS: usize = 256;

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

/// What a request comes with.
#[derive(Default)]
pub struct Caller {
    pub label: String,
    pub priority: Priority,
}

impl From<&str> for Caller {
    fn from(label: &str) -> Self {
        Self { label: label.chars().take(MAX_LABEL_CHARS).collect(), ..Self::default() }
    }
}

pub struct Job {
    pub id: String,
    pub label: String,
    pub kind: Kind,
    pub priority: Priority,
    pub arrived: Instant,
    pub cancellation: CancellationToken,
    pub recorder: Arc<Recorder>,
    progress: Mutex<Progress>,
    outcome: watch::Sender<Option<(Instant, Result<Proof>)>>,
}

#[derive(Default)]
pub struct Progress {
    pub phase: Phase,
    pub circuit: Option<CircuitId>,
    pub partitions: Vec<PartitionStatus>,
    pub unread_bytes: usize,
    /// Its caller holds on to it, so its result need not be kept.
    pub is_awaited: bool,
    pub canceller: Option<String>,
    micros: BTreeMap<String, u64>,
}

impl Job {
    pub fn new(id: String, Caller { label, priority }: Caller, kind: Kind, unread_bytes: usize) -> Self {
        let (cancellation, recorder, outcome) = Default::default();
        let (arrived, progress) = (Instant::now(), Mutex::new(Progress { unread_bytes, ..Progress::default() }));
        Self { id, label, kind, priority, arrived, cancellation, recorder, progress, outcome }
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Progress) -> T) -> T {
        action(&mut lock(&self.progress))
    }

    pub fn add_time(&self, stage: &str, time: Duration) {
        *lock(&self.progress).micros.entry(stage.into()).or_default() += time.as_micros() as u64;
    }

    pub fn enter(&self, phase: Phase, stage: &'static str) -> Ongoing {
        self.with(|progress| progress.phase = phase);
        self.recorder.begin(Activity { stage, ..Activity::default() })
    }

    /// Enters a phase, and books the time that `work` takes under `stage`.
    pub async fn during<T>(&self, phase: Phase, stage: &'static str, work: impl Future<Output = T>) -> T {
        let (_ongoing, began, result) = (self.enter(phase, stage), Instant::now(), work.await);
        self.add_time(stage, began.elapsed());
        result
    }

    pub fn is_running(&self) -> bool {
        self.outcome.borrow().is_none() && lock(&self.progress).phase.is_running()
    }

    pub async fn outcome(&self) -> Result<Proof> {
        let mut receiver = self.outcome.subscribe();
        let outcome = receiver.wait_for(Option::is_some).await.expect("the job owns the sender");
        outcome.clone().expect("it was waited for").1
    }

    /// Cancelling drops `work`, which gives back all that it holds.
    pub async fn unless_cancelled(&self, work: impl Future<Output = Result<Vec<u8>>>) -> Result<Vec<u8>> {
        match self.cancellation.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await {
            Some(Ok(result)) => result,
            Some(Err(_)) => Err(failure!(Internal, "the job panicked; the daemon's log has the place")),
            None => Err(match &lock(&self.progress).canceller {
                Some(canceller) => failure!(Cancelled, "by a cancel request from {canceller}"),
                None => failure!(Cancelled, "by its caller"),
            }),
        }
    }

    /// Its one line in the log.
    pub fn report(&self, error: Option<&Failure>) {
        let (seconds, circuit) = (self.stage_seconds(), self.circuit_name());
        let time = |stage: &str| seconds.get(stage).map(|seconds| (seconds * 1e3).round() / 1e3);
        macro_rules! log {
            ($level:ident, $($rest:tt)+) => {
                tracing::$level!(
                    job = self.id, label = self.label, circuit, seconds = time("total"), queue = time("queue"),
                    read = time("read"), check = time("check"), load = time("load"), synthesis = time("synthesis"),
                    device = time("device"), verify = time("verify"), aggregate = time("aggregate"), $($rest)+
                )
            };
        }
        match error {
            None => log!(info, "proved"),
            Some(error) => log!(warn, error = error.to_string(), "not proved"),
        }
    }

    pub fn end(&self, outcome: Result<Vec<u8>>) {
        let micros = self.with(|progress| progress.micros.clone());
        let outcome = outcome.map(|bytes| Proof { job_id: self.id.clone(), bytes, micros });
        self.outcome.send_replace(Some((Instant::now(), outcome)));
    }

    /// When it ended, and why if it failed.
    pub fn ending(&self) -> Option<(Instant, Option<Failure>)> {
        self.outcome.borrow().as_ref().map(|(ended, outcome)| (*ended, outcome.as_ref().err().cloned()))
    }

    pub fn stage_seconds(&self) -> BTreeMap<String, f64> {
        lock(&self.progress).micros.iter().map(|(stage, &micros)| (stage.clone(), micros as f64 / 1e6)).collect()
    }

    /// Its kind's, until the request has been read.
    pub fn circuit_name(&self) -> String {
        lock(&self.progress).circuit.map_or(self.kind.name().into(), |circuit| circuit.to_string())
    }

    pub fn status(&self) -> JobStatus {
        let progress = lock(&self.progress);
        JobStatus {
            id: self.id.clone(),
            label: self.label.clone(),
            kind: self.kind,
            circuit: progress.circuit.map(|circuit| circuit.to_string()),
            phase: progress.phase,
            age_seconds: self.arrived.elapsed().as_secs_f64(),
            partitions: progress.partitions.clone(),
        }
    }
}
