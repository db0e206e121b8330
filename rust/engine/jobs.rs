//! The table of jobs: their progress, their results, and the totals.

use std::collections::{BTreeMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::gate::Priority;
use super::lane::urgency;
use super::lock;
use super::status::{JobStatus, PartitionStatus, Phase, Totals};
use crate::failure::{Cause, Result};
use crate::filecoin::{CircuitId, Kind};

/// How long the result of a submitted job can be collected, and how many are kept at most.
const RESULT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_RESULTS: usize = 10_000;
const MAX_LABEL_CHARS: usize = 256;
/// Requests that wait to be read are outside the memory budget. PoSts count apart from sealing.
const MAX_UNREAD_BYTES: usize = 2 << 30;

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

/// The layout is part of the native protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub job_id: String,
    /// The unfinished jobs that go before it.
    pub jobs_ahead: u32,
}

/// What a request comes with.
#[derive(Default)]
pub struct Caller {
    pub label: String,
    pub priority: Priority,
}

impl From<&str> for Caller {
    fn from(label: &str) -> Self {
        Self { label: label.into(), ..Self::default() }
    }
}

pub struct Job {
    pub id: String,
    pub kind: Kind,
    pub priority: Priority,
    pub arrived: Instant,
    pub cancellation: CancellationToken,
    label: String,
    progress: Mutex<Progress>,
    outcome: watch::Sender<Option<Result<Proof>>>,
}

#[derive(Default)]
pub struct Progress {
    pub phase: Phase,
    pub circuit: Option<CircuitId>,
    pub partitions: Vec<PartitionStatus>,
    pub unread_bytes: usize,
    micros: BTreeMap<String, u64>,
    is_awaited: bool,
}

impl Job {
    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut lock(&self.progress));
    }

    /// Work on other threads can outlast the job, whose record is then empty.
    pub fn update_partition(&self, partition: usize, change: impl FnOnce(&mut PartitionStatus)) {
        lock(&self.progress).partitions.get_mut(partition).map(change);
    }

    pub fn add_time(&self, stage: &str, time: Duration) {
        *lock(&self.progress).micros.entry(stage.into()).or_default() += time.as_micros() as u64;
    }

    /// Enters a phase, and books the time that `work` takes under `stage`.
    pub async fn during<T>(&self, phase: Phase, stage: &str, work: impl Future<Output = T>) -> T {
        self.update(|progress| progress.phase = phase);
        let (began, result) = (Instant::now(), work.await);
        self.add_time(stage, began.elapsed());
        result
    }

    pub fn is_running(&self) -> bool {
        self.outcome.borrow().is_none() && lock(&self.progress).phase.is_running()
    }

    /// For a job whose caller holds on to it, so that the table need not.
    pub fn forget_when_done(&self) {
        lock(&self.progress).is_awaited = true;
    }

    pub async fn outcome(&self) -> Result<Proof> {
        let mut receiver = self.outcome.subscribe();
        let outcome = receiver.wait_for(Option::is_some).await.expect("the job owns the sender");
        outcome.clone().expect("it was waited for")
    }

    /// Cancelling drops `work`, which gives back all that it holds.
    pub async fn unless_cancelled(&self, work: impl Future<Output = Result<Vec<u8>>>) -> Result<Vec<u8>> {
        match self.cancellation.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await {
            Some(Ok(result)) => result,
            Some(Err(_)) => Err(failure!(Internal, "the job panicked; the daemon's log has the place")),
            None => Err(failure!(Cancelled, "by its caller")),
        }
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

pub struct Jobs {
    max_jobs: usize,
    /// Keeps the ids of one run from meaning anything in the next.
    id_prefix: String,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    admitted: u64,
    is_closed: bool,
    active: Vec<Arc<Job>>,
    /// Oldest first, with the time that each ended.
    ended: VecDeque<(Instant, Arc<Job>)>,
    totals: BTreeMap<Kind, Totals>,
}

impl Table {
    fn expire(&mut self) {
        while self.ended.len() > MAX_RESULTS
            || self.ended.front().is_some_and(|(ended, _)| ended.elapsed() > RESULT_LIFETIME)
        {
            self.ended.pop_front();
        }
    }
}

impl Jobs {
    pub fn new(max_jobs: usize) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let table = Table { totals: Kind::ALL.map(|kind| (kind, Totals::default())).into(), ..Table::default() };
        Self { max_jobs, id_prefix: format!("{now:x}"), table: Mutex::new(table) }
    }

    /// From now on only PoSts are admitted: they are short, and cannot wait for a restart.
    pub fn close(&self) {
        lock(&self.table).is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.table).is_closed
    }

    pub fn admit(&self, Caller { label, priority }: Caller, kind: Kind, bytes: usize) -> Result<(Arc<Job>, Receipt)> {
        let mut table = lock(&self.table);
        require!(kind.is_post() || !table.is_closed, Stopping, "the daemon is finishing its jobs, and takes no more");
        let alike = table.active.iter().filter(|job| job.kind.is_post() == kind.is_post());
        let (unread, alike) = (alike.clone().map(|job| lock(&job.progress).unread_bytes).sum::<usize>(), alike.count());
        require!(
            unread + bytes <= MAX_UNREAD_BYTES,
            Busy,
            "{} MiB of requests like it wait to be read, and the limit is {}",
            unread >> 20,
            MAX_UNREAD_BYTES >> 20
        );
        require!(
            alike < self.max_jobs,
            Busy,
            "{alike} jobs like it are queued or running, which is the limit (daemon.max_jobs)"
        );
        let ahead =
            table.active.iter().filter(|job| (urgency(job.kind), job.priority) <= (urgency(kind), priority)).count();
        table.admitted += 1;
        let job = Arc::new(Job {
            id: format!("{}-{}", self.id_prefix, table.admitted),
            kind,
            priority,
            cancellation: CancellationToken::new(),
            label: label.chars().take(MAX_LABEL_CHARS).collect(),
            arrived: Instant::now(),
            progress: Mutex::new(Progress { unread_bytes: bytes, ..Progress::default() }),
            outcome: watch::Sender::new(None),
        });
        table.active.push(job.clone());
        let receipt = Receipt { job_id: job.id.clone(), jobs_ahead: ahead as u32 };
        Ok((job, receipt))
    }

    pub fn finish(&self, job: &Arc<Job>, outcome: Result<Vec<u8>>) {
        let total = job.arrived.elapsed();
        job.add_time("total", total);
        let Progress { circuit, micros, is_awaited, .. } = std::mem::take(&mut *lock(&job.progress));
        let (circuit, seconds) =
            (circuit.map_or(job.kind.name().into(), |circuit| circuit.to_string()), total.as_secs_f64());
        // Debug formatting keeps a caller's text on one line.
        match &outcome {
            Ok(_) => tracing::info!(job = job.id, label = ?job.label, circuit, seconds, ?micros, "proved"),
            Err(error) => {
                tracing::warn!(job = job.id, label = ?job.label, circuit, seconds, error = ?error.to_string(), "not proved")
            }
        }

        let mut table = lock(&self.table);
        let totals = table.totals.entry(job.kind).or_default();
        match &outcome {
            Ok(_) => (totals.completed, totals.seconds) = (totals.completed + 1, totals.seconds + seconds),
            Err(error) if error.cause == Cause::Cancelled => totals.cancelled += 1,
            Err(_) => totals.failed += 1,
        }
        table.active.retain(|other| !Arc::ptr_eq(other, job));
        if !is_awaited {
            table.ended.push_back((Instant::now(), job.clone()));
        }
        table.expire();
        job.outcome.send_replace(Some(outcome.map(|bytes| Proof { job_id: job.id.clone(), bytes, micros })));
    }

    pub fn find(&self, id: &str) -> Result<Arc<Job>> {
        let mut table = lock(&self.table);
        table.expire();
        let found = table.active.iter().chain(table.ended.iter().rev().map(|(_, job)| job)).find(|job| job.id == id);
        found.cloned().ok_or_else(|| {
            failure!(UnknownJob, "no job has that id; a result is kept for an hour, and not across a restart")
        })
    }

    pub fn active(&self) -> Vec<Arc<Job>> {
        lock(&self.table).active.clone()
    }

    pub fn totals(&self) -> BTreeMap<Kind, Totals> {
        lock(&self.table).totals.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_wait_to_be_read_have_a_limit() {
        let jobs = Jobs::new(9);
        let admit = |kind| jobs.admit(Caller::default(), kind, 1 << 30).map_err(|error| error.cause);
        let [(first, _), _] = [Kind::PoRep, Kind::Snap].map(|kind| admit(kind).unwrap());
        assert_eq!((admit(Kind::PoRep).err(), admit(Kind::WindowPoSt).err()), (Some(Cause::Busy), None));
        first.update(|progress| progress.unread_bytes = 0);
        assert!(admit(Kind::PoRep).is_ok());
    }
}
