//! The table of jobs: which are under way, which are remembered, and the totals.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use prometheus::proto::MetricFamily;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Caller, Delivery, Ending, Job};
use crate::engine::admission::Place;
use crate::engine::lock;
use crate::engine::policy::Urgency;
use crate::engine::rank::{Priority, Rank};
use crate::engine::report::histogram::StageHistograms;
use crate::engine::report::status::{FailureStatus, Totals};
use crate::failure::{Cause, Result};
use crate::filecoin::Kind;

/// How long the result of a submitted job can be collected.
const RESULT_LIFETIME: Duration = Duration::from_secs(3600);
/// The most results that are kept for collection.
const MAX_RESULTS: usize = 10_000;
/// The most that their proofs and errors may take together. An error that names every sector of a partition has 50 KB.
const MAX_RESULT_BYTES: usize = 32 << 20;
/// How many ended jobs the timeline shows, and how many active ones of each urgency and priority.
const MAX_REMEMBERED: usize = 200;
/// How many failed jobs the status shows.
const MAX_FAILURES: usize = 10;

/// The layout is part of the native protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub job_id: String,
    /// How many unfinished jobs rank before this one.
    pub jobs_ahead: u32,
}

pub struct JobTable {
    /// It keeps the ids of one run of the daemon from meaning anything in the next.
    id_prefix: String,
    jobs: Mutex<Jobs>,
}

#[derive(Default)]
struct Jobs {
    admitted: u64,
    /// By their numbers.
    active: BTreeMap<u64, Arc<Job>>,
    /// The active jobs' ranks and numbers, by urgency and priority. A new job ranks last within its own set.
    ranks: BTreeMap<(Urgency, Priority), BTreeSet<(Rank, u64)>>,
    /// The jobs whose results may yet be collected, by their numbers.
    uncollected: BTreeMap<u64, Arc<Job>>,
    /// Their results, oldest first.
    results: VecDeque<KeptResult>,
    /// The sum over `results`.
    result_bytes: usize,
    /// The last jobs to end, for the timeline.
    remembered: VecDeque<Arc<Job>>,
    /// The last jobs to fail, newest first.
    failed: VecDeque<Arc<Job>>,
    totals: BTreeMap<Kind, Totals>,
    stage_times: StageHistograms,
}

struct KeptResult {
    number: u64,
    ended: Instant,
    bytes: usize,
}

impl Jobs {
    fn expire(&mut self) {
        while let Some(&KeptResult { number, ended, bytes }) = self.results.front()
            && (self.results.len() > MAX_RESULTS
                || self.result_bytes > MAX_RESULT_BYTES
                || ended.elapsed() > RESULT_LIFETIME)
        {
            self.results.pop_front();
            self.result_bytes -= bytes;
            self.uncollected.remove(&number);
        }
        if self.remembered.len() > MAX_REMEMBERED {
            self.remembered.pop_front();
        }
    }

    fn ranks_like(&mut self, rank: Rank) -> &mut BTreeSet<(Rank, u64)> {
        self.ranks.entry((rank.urgency, rank.priority)).or_default()
    }

    /// How many active jobs rank no later than `rank`. It counts one by one only where a set is cut in two.
    fn count_ahead_of(&self, rank: Rank) -> usize {
        let ahead = |ranks: &BTreeSet<(Rank, u64)>| match ranks.first() {
            Some(&(first, _)) if first <= rank => ranks.len() - ranks.range((rank, u64::MAX)..).count(),
            _ => 0,
        };
        self.ranks.values().map(ahead).sum()
    }

    fn count(&mut self, kind: Kind, ending: &Ending) {
        let totals = self.totals.entry(kind).or_default();
        match &ending.outcome {
            Err(error) if error.cause == Cause::Cancelled => totals.cancelled += 1,
            Err(_) => totals.failed += 1,
            Ok(_) => {
                totals.completed += 1;
                totals.seconds += ending.times["total"].as_secs_f64();
                self.stage_times.observe(kind, &ending.times);
            }
        }
    }
}

impl JobTable {
    pub fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        // Prometheus sees the first rise of a series only if the series was there at zero.
        let totals = Kind::ALL.map(|kind| (kind, Totals::default())).into();
        let jobs = Mutex::new(Jobs { totals, ..Jobs::default() });
        Self { id_prefix: format!("{now:x}-"), jobs }
    }

    pub fn add(&self, caller: Caller, place: &Place, delivery: Delivery) -> (Arc<Job>, Receipt) {
        let mut jobs = lock(&self.jobs);
        jobs.admitted += 1;
        let job = Arc::new(Job::new(&self.id_prefix, jobs.admitted, caller, place, delivery));
        let receipt = Receipt { job_id: job.id().into(), jobs_ahead: jobs.count_ahead_of(job.rank) as u32 };
        jobs.ranks_like(job.rank).insert((job.rank, job.number));
        jobs.active.insert(job.number, job.clone());
        (job, receipt)
    }

    /// The job's callers hear of its end only once the table shows it, and its place is free.
    pub fn finish(&self, job: &Arc<Job>, place: Place, outcome: Result<Vec<u8>>) {
        let ending = job.conclude(outcome);
        let mut jobs = lock(&self.jobs);
        jobs.count(job.kind, &ending);
        jobs.active.remove(&job.number);
        jobs.ranks_like(job.rank).remove(&(job.rank, job.number));
        jobs.remembered.push_back(job.clone());
        if ending.outcome.as_ref().is_err_and(|error| error.cause != Cause::Cancelled) {
            jobs.failed.push_front(job.clone());
            jobs.failed.truncate(MAX_FAILURES);
        }
        if job.delivery == Delivery::Collected {
            jobs.uncollected.insert(job.number, job.clone());
            let bytes = ending.outcome.as_ref().map_or_else(|error| error.message.capacity(), Vec::capacity);
            jobs.results.push_back(KeptResult { number: job.number, ended: ending.at, bytes });
            jobs.result_bytes += bytes;
        }
        jobs.expire();
        drop(place);
        job.ending.send_replace(Some(ending));
    }

    pub fn find(&self, id: &str) -> Result<Arc<Job>> {
        let mut jobs = lock(&self.jobs);
        jobs.expire();
        let number = id.strip_prefix(&self.id_prefix).and_then(|number| number.parse().ok());
        number.and_then(|number| jobs.active.get(&number).or(jobs.uncollected.get(&number))).cloned().ok_or_else(|| {
            failure!(UnknownJob, "no job has that id; a result is kept for an hour, and not across a restart")
        })
    }

    /// In the order of their arrival.
    pub fn active(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).active.values().cloned().collect()
    }

    /// The active jobs that rank first and the last to end, in the order of their arrival.
    pub fn latest(&self) -> Vec<Arc<Job>> {
        let jobs = lock(&self.jobs);
        let first_in_rank = jobs.ranks.values().flat_map(|ranks| ranks.iter().take(MAX_REMEMBERED));
        let active = first_in_rank.map(|(_, number)| &jobs.active[number]);
        let mut latest: Vec<_> = jobs.remembered.iter().chain(active).cloned().collect();
        latest.sort_by_key(|job| job.number);
        latest
    }

    /// Newest first.
    pub fn failures(&self) -> Vec<FailureStatus> {
        lock(&self.jobs).failed.iter().filter_map(|job| job.failure()).collect()
    }

    pub fn totals(&self) -> BTreeMap<Kind, Totals> {
        lock(&self.jobs).totals.clone()
    }

    pub fn stage_times(&self) -> Vec<MetricFamily> {
        lock(&self.jobs).stage_times.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::admission::Admission;
    use crate::engine::report::stopwatch::Stage;

    fn add(table: &JobTable, kind: Kind, priority: Priority) -> (Arc<Job>, Place, Receipt) {
        let place = Admission::new(1).take_place(kind).unwrap();
        let (job, receipt) = table.add(Caller { priority, ..Caller::default() }, &place, Delivery::Awaited);
        (job, place, receipt)
    }

    #[tokio::test(start_paused = true)]
    async fn a_receipt_counts_the_jobs_that_rank_ahead() {
        let table = JobTable::new();
        let ahead = |kind, priority| add(&table, kind, priority).2.jobs_ahead;
        assert_eq!(ahead(Kind::PoRep, Priority::Normal), 0);
        tokio::time::advance(Duration::from_secs(601)).await;
        assert_eq!(ahead(Kind::Snap, Priority::Normal), 1);
        assert_eq!(ahead(Kind::PoRep, Priority::High), 1);
        assert_eq!(ahead(Kind::WindowPoSt, Priority::Low), 0);
        assert_eq!(ahead(Kind::PoRep, Priority::Low), 4);
    }

    #[test]
    fn the_oldest_results_go_when_long_errors_fill_their_space_and_the_rest_stay_whole() {
        let table = JobTable::new();
        let error = failure!(Input, "{}", "x".repeat(50_000));
        let fail = |_| {
            let place = Admission::new(1).take_place(Kind::WindowPoSt).unwrap();
            let (job, receipt) = table.add(Caller::default(), &place, Delivery::Collected);
            table.finish(&job, place, Err(error.clone()));
            receipt.job_id
        };
        let ids: Vec<_> = (0..2000).map(fail).collect();
        let kept: Vec<_> = ids.iter().filter_map(|id| table.find(id).ok()).collect();
        assert!(kept.len() * error.message.len() <= MAX_RESULT_BYTES);
        let newest = table.find(ids.last().unwrap()).unwrap();
        assert_eq!(newest.ending.borrow().as_ref().unwrap().outcome, Err(error));
    }

    #[test]
    fn the_timeline_does_not_grow_with_the_queue_and_shows_a_post_that_came_last() {
        let table = JobTable::new();
        (0..12_800).for_each(|_| drop(add(&table, Kind::PoRep, Priority::Normal)));
        let (post, ..) = add(&table, Kind::WindowPoSt, Priority::Normal);
        let latest = table.latest();
        assert_eq!((latest.len(), latest[0].number), (MAX_REMEMBERED + 1, 1));
        assert_eq!(latest.last().unwrap().id(), post.id());
    }

    #[tokio::test(start_paused = true)]
    async fn only_proofs_enter_the_histograms_and_only_the_latest_jobs_are_remembered() {
        let table = JobTable::new();
        for index in 0..2 * MAX_REMEMBERED {
            let (job, place, _) = add(&table, Kind::Snap, Priority::Normal);
            job.during(Stage::Verify, tokio::time::advance(Duration::from_secs(10))).await;
            table.finish(&job, place, if index < 3 { Ok(Vec::new()) } else { Err(failure!(Input, "no")) });
        }
        let text = prometheus::TextEncoder.encode_to_string(&table.stage_times()).unwrap();
        for (suffix, bound, value) in
            [("count", "", 3), ("sum", "", 30), ("bucket", r#",le="7.5""#, 0), ("bucket", r#",le="10""#, 3)]
        {
            let line = format!(r#"outrigger_stage_seconds_{suffix}{{kind="snap",stage="verify"{bound}}} {value}"#);
            assert!(text.lines().any(|found| found == line), "{line}");
        }
        assert!(table.latest().len() == MAX_REMEMBERED && table.latest()[0].id().ends_with("-201"));
        assert!(table.failures().len() == MAX_FAILURES && table.failures()[0].id.ends_with("-400"));
    }
}
