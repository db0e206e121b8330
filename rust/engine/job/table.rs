//! The table of jobs: which are admitted, which are remembered, and the totals.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::engine::host::pools::urgency;
use crate::engine::job::{Caller, Job};
use crate::engine::lock;
use crate::engine::report::histogram::Histogram;
use crate::engine::report::status::Totals;
use crate::failure::{Cause, Result};
use crate::filecoin::Kind;

/// How long the result of a submitted job can be collected, and how many are kept at most.
const RESULT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_RESULTS: usize = 10_000;
/// The ended jobs that the timeline shows.
const MAX_REMEMBERED: usize = 200;
/// Those that have a histogram.
const STAGES: [&str; 8] = ["queue", "read", "check", "load", "synthesis", "device", "verify", "total"];

pub type StageTimes = BTreeMap<(Kind, &'static str), Histogram>;

/// The layout is part of the native protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub job_id: String,
    /// The unfinished jobs that go before it.
    pub jobs_ahead: u32,
}

/// PoSts count apart from sealing, against both limits.
pub struct Jobs {
    max_jobs: usize,
    max_unread_bytes: usize,
    /// Keeps the ids of one run from meaning anything in the next.
    id_prefix: String,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    admitted: u64,
    is_closed: bool,
    active: Vec<Arc<Job>>,
    /// Those whose result may yet be collected: oldest first, with the time that each ended.
    uncollected: VecDeque<(Instant, Arc<Job>)>,
    remembered: VecDeque<Arc<Job>>,
    totals: BTreeMap<Kind, Totals>,
    stage_times: StageTimes,
}

impl Table {
    fn expire(&mut self) {
        while self.uncollected.len() > MAX_RESULTS
            || self.uncollected.front().is_some_and(|(ended, _)| ended.elapsed() > RESULT_LIFETIME)
        {
            self.uncollected.pop_front();
        }
        if self.remembered.len() > MAX_REMEMBERED {
            self.remembered.pop_front();
        }
    }

    fn count(&mut self, job: &Job, cause: Option<Cause>) {
        let totals = self.totals.entry(job.kind).or_default();
        match cause {
            Some(Cause::Cancelled) => totals.cancelled += 1,
            Some(_) => totals.failed += 1,
            None => {
                let seconds = job.stage_seconds();
                (totals.completed, totals.seconds) = (totals.completed + 1, totals.seconds + seconds["total"]);
                for stage in STAGES {
                    self.stage_times.entry((job.kind, stage)).or_default().add(*seconds.get(stage).unwrap_or(&0.0));
                }
            }
        }
    }
}

impl Jobs {
    pub fn new(max_jobs: usize, max_unread_bytes: usize) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        // Prometheus sees the first rise of a series only if that was there at zero.
        let totals = Kind::ALL.map(|kind| (kind, Totals::default())).into();
        let stages = Kind::ALL.into_iter().flat_map(|kind| STAGES.map(|stage| ((kind, stage), Histogram::default())));
        let table = Mutex::new(Table { totals, stage_times: stages.collect(), ..Table::default() });
        Self { max_jobs, max_unread_bytes, id_prefix: format!("{now:x}"), table }
    }

    /// From now on only PoSts are admitted: they are short, and cannot wait for a restart.
    pub fn close(&self) {
        lock(&self.table).is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.table).is_closed
    }

    pub fn admit(&self, caller: Caller, kind: Kind, bytes: usize) -> Result<(Arc<Job>, Receipt)> {
        let mut table = lock(&self.table);
        require!(kind.is_post() || !table.is_closed, Stopping, "the daemon is finishing its jobs, and takes no more");
        let alike = table.active.iter().filter(|job| job.kind.is_post() == kind.is_post());
        let unread: usize = alike.clone().map(|job| job.with(|progress| progress.unread_bytes)).sum();
        require!(
            unread + bytes <= self.max_unread_bytes,
            Busy,
            "{} MiB of requests like it wait to be read, and the limit is {} (daemon.max_queued_size)",
            unread >> 20,
            self.max_unread_bytes >> 20
        );
        let alike = alike.count();
        require!(
            alike < self.max_jobs,
            Busy,
            "{alike} jobs like it are queued or running, which is the limit (daemon.max_jobs)"
        );
        let goes_first = |job: &&Arc<Job>| (urgency(job.kind), job.priority) <= (urgency(kind), caller.priority);
        let jobs_ahead = table.active.iter().filter(goes_first).count() as u32;
        table.admitted += 1;
        let job_id = format!("{}-{}", self.id_prefix, table.admitted);
        let job = Arc::new(Job::new(job_id.clone(), caller, kind, bytes));
        table.active.push(job.clone());
        Ok((job, Receipt { job_id, jobs_ahead }))
    }

    pub fn finish(&self, job: &Arc<Job>, outcome: Result<Vec<u8>>) {
        job.add_time("total", job.arrived.elapsed());
        job.report(outcome.as_ref().err());

        let mut table = lock(&self.table);
        table.count(job, outcome.as_ref().err().map(|error| error.cause));
        table.active.retain(|other| !Arc::ptr_eq(other, job));
        table.remembered.push_back(job.clone());
        if !job.with(|progress| progress.is_awaited) {
            table.uncollected.push_back((Instant::now(), job.clone()));
        }
        table.expire();
        job.end(outcome);
    }

    pub fn find(&self, id: &str) -> Result<Arc<Job>> {
        let mut table = lock(&self.table);
        table.expire();
        let ended = table.uncollected.iter().rev().map(|(_, job)| job);
        table.active.iter().chain(ended).find(|job| job.id == id).cloned().ok_or_else(|| {
            failure!(UnknownJob, "no job has that id; a result is kept for an hour, and not across a restart")
        })
    }

    pub fn active(&self) -> Vec<Arc<Job>> {
        lock(&self.table).active.clone()
    }

    /// The active ones and the last to end, by arrival.
    pub fn latest(&self) -> Vec<Arc<Job>> {
        let table = lock(&self.table);
        let mut jobs: Vec<_> = table.remembered.iter().chain(&table.active).cloned().collect();
        jobs.sort_by_key(|job| job.arrived);
        jobs
    }

    pub fn totals(&self) -> BTreeMap<Kind, Totals> {
        lock(&self.table).totals.clone()
    }

    pub fn stage_times(&self) -> StageTimes {
        lock(&self.table).stage_times.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_wait_to_be_read_have_a_limit() {
        let jobs = Jobs::new(9, 200);
        let admit = |kind| jobs.admit(Caller::default(), kind, 100).map_err(|error| error.cause);
        let [(first, _), _] = [Kind::PoRep, Kind::Snap].map(|kind| admit(kind).unwrap());
        assert_eq!((admit(Kind::PoRep).err(), admit(Kind::WindowPoSt).err()), (Some(Cause::Busy), None));
        first.with(|progress| progress.unread_bytes = 0);
        assert!(admit(Kind::PoRep).is_ok());
    }

    #[test]
    fn only_proofs_enter_the_histograms_and_only_the_latest_jobs_are_remembered() {
        let jobs = Jobs::new(9, 200);
        for index in 0..2 * MAX_REMEMBERED {
            let (job, _) = jobs.admit(Caller::default(), Kind::Snap, 0).unwrap();
            job.add_time("device", Duration::from_secs(10));
            jobs.finish(&job, if index < 3 { Ok(Vec::new()) } else { Err(failure!(Input, "no")) });
        }
        let device = &jobs.stage_times()[&(Kind::Snap, "device")];
        let within = |bound| device.within[Histogram::BOUNDS.iter().position(|&it| it == bound).unwrap()];
        assert_eq!((device.count, device.seconds, within(7.5), within(10.0), within(1800.0)), (3, 30.0, 0, 3, 3));
        assert!(jobs.latest().len() == MAX_REMEMBERED && jobs.latest()[0].id.ends_with("-201"));
    }
}
