//! The table of jobs: which are admitted, which are remembered, and the totals.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Caller, Delivery, Ending, Job};
use crate::engine::lock;
use crate::engine::policy::Policy;
use crate::engine::report::histogram::Histogram;
use crate::engine::report::status::Totals;
use crate::failure::{Cause, Result};
use crate::filecoin::Kind;

/// How long the result of a submitted job can be collected.
const RESULT_LIFETIME: Duration = Duration::from_secs(3600);
/// The most results that are kept for collection.
const MAX_RESULTS: usize = 10_000;
/// How many ended jobs the timeline shows.
const MAX_REMEMBERED: usize = 200;
/// The stages that have a histogram.
const STAGES: [&str; 8] = ["queue", "read", "check", "load", "synthesis", "device", "verify", "total"];

pub type StageTimes = BTreeMap<(Kind, &'static str), Histogram>;

/// The layout is part of the native protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub job_id: String,
    /// How many unfinished jobs rank before this one.
    pub jobs_ahead: u32,
}

/// Jobs with a deadline count apart from the others, against both limits.
pub struct JobTable {
    max_jobs: usize,
    max_unread_bytes: usize,
    /// It keeps the ids of one run of the daemon from meaning anything in the next.
    id_prefix: String,
    jobs: Mutex<Jobs>,
}

#[derive(Default)]
struct Jobs {
    admitted: u64,
    is_draining: bool,
    active: Vec<Arc<Job>>,
    /// The jobs whose results may yet be collected, oldest first, each with the time that it ended.
    uncollected: VecDeque<(Instant, Arc<Job>)>,
    /// The last jobs to end, for the timeline.
    remembered: VecDeque<Arc<Job>>,
    totals: BTreeMap<Kind, Totals>,
    stage_times: StageTimes,
}

impl Jobs {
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

    fn count(&mut self, kind: Kind, ending: &Ending) {
        let totals = self.totals.entry(kind).or_default();
        match &ending.outcome {
            Err(error) if error.cause == Cause::Cancelled => totals.cancelled += 1,
            Err(_) => totals.failed += 1,
            Ok(_) => {
                let seconds = |stage: &str| ending.times.get(stage).map_or(0.0, Duration::as_secs_f64);
                totals.completed += 1;
                totals.seconds += seconds("total");
                for stage in STAGES {
                    self.stage_times.entry((kind, stage)).or_default().add(seconds(stage));
                }
            }
        }
    }
}

impl JobTable {
    pub fn new(max_jobs: usize, max_unread_bytes: usize) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        // Prometheus sees the first rise of a series only if the series was there at zero.
        let totals = Kind::ALL.map(|kind| (kind, Totals::default())).into();
        let stages = Kind::ALL.into_iter().flat_map(|kind| STAGES.map(|stage| ((kind, stage), Histogram::default())));
        let jobs = Mutex::new(Jobs { totals, stage_times: stages.collect(), ..Jobs::default() });
        Self { max_jobs, max_unread_bytes, id_prefix: format!("{now:x}"), jobs }
    }

    /// From now on only jobs with a deadline are admitted: they are short, and cannot wait for a restart.
    pub fn begin_draining(&self) {
        lock(&self.jobs).is_draining = true;
    }

    pub fn is_draining(&self) -> bool {
        lock(&self.jobs).is_draining
    }

    pub fn admit(
        &self,
        caller: Caller,
        kind: Kind,
        request_bytes: usize,
        delivery: Delivery,
    ) -> Result<(Arc<Job>, Receipt)> {
        let mut jobs = lock(&self.jobs);
        let has_deadline = Policy::of(kind).has_deadline;
        require!(has_deadline || !jobs.is_draining, Stopping, "the daemon is finishing its jobs, and takes no more");
        let alike = || jobs.active.iter().filter(|job| Policy::of(job.kind).has_deadline == has_deadline);
        let unread: usize = alike().map(|job| job.progress().unread_bytes).sum();
        require!(
            unread + request_bytes <= self.max_unread_bytes,
            Busy,
            "{} MiB of requests like it wait to be read, and the limit is {} (daemon.max_queued_size)",
            unread >> 20,
            self.max_unread_bytes >> 20
        );
        let count = alike().count();
        require!(
            count < self.max_jobs,
            Busy,
            "{count} jobs like it are queued or running, which is the limit (daemon.max_jobs)"
        );

        jobs.admitted += 1;
        let job_id = format!("{}-{}", self.id_prefix, jobs.admitted);
        let job = Arc::new(Job::new(job_id.clone(), caller, kind, request_bytes, delivery));
        let jobs_ahead = jobs.active.iter().filter(|other| other.rank <= job.rank).count() as u32;
        jobs.active.push(job.clone());
        Ok((job, Receipt { job_id, jobs_ahead }))
    }

    /// The job's callers hear of its end only once the table shows it.
    pub fn finish(&self, job: &Arc<Job>, outcome: Result<Vec<u8>>) {
        let ending = job.conclude(outcome);
        let mut jobs = lock(&self.jobs);
        jobs.count(job.kind, &ending);
        jobs.active.retain(|other| !Arc::ptr_eq(other, job));
        jobs.remembered.push_back(job.clone());
        if job.delivery == Delivery::Collected {
            jobs.uncollected.push_back((ending.at, job.clone()));
        }
        jobs.expire();
        job.ending.send_replace(Some(ending));
    }

    pub fn find(&self, id: &str) -> Result<Arc<Job>> {
        let mut jobs = lock(&self.jobs);
        jobs.expire();
        let ended = jobs.uncollected.iter().rev().map(|(_, job)| job);
        jobs.active.iter().chain(ended).find(|job| job.id() == id).cloned().ok_or_else(|| {
            failure!(UnknownJob, "no job has that id; a result is kept for an hour, and not across a restart")
        })
    }

    pub fn active(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).active.clone()
    }

    /// The active jobs and the last to end, in the order of their arrival.
    pub fn latest(&self) -> Vec<Arc<Job>> {
        let jobs = lock(&self.jobs);
        let mut latest: Vec<_> = jobs.remembered.iter().chain(&jobs.active).cloned().collect();
        latest.sort_by_key(|job| job.arrived);
        latest
    }

    pub fn totals(&self) -> BTreeMap<Kind, Totals> {
        lock(&self.jobs).totals.clone()
    }

    pub fn stage_times(&self) -> StageTimes {
        lock(&self.jobs).stage_times.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::report::stopwatch::Stage;

    #[test]
    fn requests_that_wait_to_be_read_have_a_limit() {
        let table = JobTable::new(9, 200);
        let admit = |kind| table.admit(Caller::default(), kind, 100, Delivery::Awaited).map_err(|error| error.cause);
        let [(first, _), _] = [Kind::PoRep, Kind::Snap].map(|kind| admit(kind).unwrap());
        assert_eq!(admit(Kind::PoRep).err(), Some(Cause::Busy));
        assert!(admit(Kind::WindowPoSt).is_ok());
        first.progress().unread_bytes = 0;
        assert!(admit(Kind::PoRep).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn only_proofs_enter_the_histograms_and_only_the_latest_jobs_are_remembered() {
        let table = JobTable::new(9, 200);
        for index in 0..2 * MAX_REMEMBERED {
            let (job, _) = table.admit(Caller::default(), Kind::Snap, 0, Delivery::Awaited).unwrap();
            job.during(Stage::Verify, tokio::time::advance(Duration::from_secs(10))).await;
            table.finish(&job, if index < 3 { Ok(Vec::new()) } else { Err(failure!(Input, "no")) });
        }
        let verify = &table.stage_times()[&(Kind::Snap, "verify")];
        let within = |bound| verify.within[Histogram::BOUNDS.iter().position(|&it| it == bound).unwrap()];
        assert_eq!((verify.count, verify.seconds), (3, 30.0));
        assert_eq!([7.5, 10.0, 1800.0].map(within), [0, 3, 3]);
        assert!(table.latest().len() == MAX_REMEMBERED && table.latest()[0].id().ends_with("-201"));
    }
}
