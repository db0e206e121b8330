//! Runs jobs: admits them, keeps their circuits resident, and feeds the devices.
//! It never calls CUDA, and knows no circuit's details.

mod circuits;
mod device;
mod host;
mod job;
mod planner;
mod preloading;
mod report;
mod scheduler;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use self::circuits::Residency;
use self::circuits::digests::{InspectedFiles, Inspector};
use self::circuits::selection::{Catalogue, Files};
pub use self::device::DeviceSpec;
use self::host::budget::Budget;
pub use self::host::limits::Allowance;
use self::host::pools::Lanes;
use self::job::Job;
use self::job::table::Jobs;
pub use self::job::table::{Receipt, StageTimes};
pub use self::job::{Caller, Proof};
pub use self::planner::Offer;
pub use self::report::histogram::Histogram;
use self::report::recorder::Recorder;
use self::report::status::Status;
use self::report::timeline::Timeline;
pub use self::report::{status, timeline};
use self::scheduler::Dispatcher;
pub use self::scheduler::health::Fault;
pub use self::scheduler::queue::Priority;
pub use self::settings::Settings;
use crate::failure::Result;
use crate::filecoin::Request;

/// The devices stop when this is dropped.
pub struct Engine {
    shared: Arc<Shared>,
    started: Instant,
    jobs: Jobs,
    lanes: Lanes,
    inspector: Inspector,
}

/// What the devices' threads see of it.
struct Shared {
    settings: Settings,
    budget: Arc<Budget>,
    catalogue: Arc<Catalogue>,
    residency: Residency,
    devices: Dispatcher,
    loads: Recorder,
}

impl Engine {
    /// Fails if no device can be opened. One that cannot is tried again, and then benched.
    pub fn start(settings: Settings, devices: Vec<DeviceSpec>) -> Result<Arc<Self>> {
        let (params, inspector) =
            (settings.params.clone(), Inspector::start(settings.params.clone(), settings.digests.clone()));
        // The PoSts come first: a bad file of theirs costs most.
        params.present().rev().for_each(|id| inspector.inspect(id));
        let files = Arc::new(InspectedFiles { params: params.clone(), inspector: inspector.clone() });
        let engine = Self::start_with(settings, devices, files, inspector)?;
        // A bad prepared file is named now, and not only when its circuit loads.
        params.present().for_each(|id| engine.shared.catalogue.examine_header(id));
        Ok(engine)
    }

    fn start_with(
        settings: Settings,
        devices: Vec<DeviceSpec>,
        files: Arc<dyn Files>,
        inspector: Inspector,
    ) -> Result<Arc<Self>> {
        let budget = settings.fresh_budget();
        let jobs = Jobs::new(settings.max_jobs, settings.max_queued_bytes);
        let lanes = Lanes::new(settings.synthesis_threads, devices.len())?;
        let catalogue = Arc::new(Catalogue::new(files));
        let shared = Arc::new(Shared {
            residency: Residency::new(catalogue.clone(), &budget),
            catalogue,
            devices: Dispatcher::new(devices.iter().map(DeviceSpec::view), settings.bench_time),
            loads: Recorder::default(),
            budget,
            settings,
        });
        let watched = Arc::downgrade(&shared);
        std::thread::spawn(|| circuits::selection::watch(watched));
        let engine = Self { shared: shared.clone(), started: Instant::now(), jobs, lanes, inspector };
        let opening: Vec<_> =
            devices.into_iter().enumerate().map(|(index, spec)| device::spawn(shared.clone(), index, spec)).collect();
        let opened = opening.into_iter().filter_map(|opened| opened.recv().ok()).reduce(Result::or);
        opened.unwrap_or_else(|| Err(failure!(Device, "there is no device"))).map(|()| Arc::new(engine))
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// The job runs on without its caller, and its result waits to be collected.
    pub fn submit(self: &Arc<Self>, caller: impl Into<Caller>, request: Request) -> Result<Receipt> {
        self.spawn(caller.into(), request).map(|(_, receipt)| receipt)
    }

    /// The job is cancelled if this future is dropped.
    pub async fn prove(self: &Arc<Self>, caller: impl Into<Caller>, request: Request) -> Result<Proof> {
        let (job, _) = self.spawn(caller.into(), request)?;
        let _cancel_when_gone = job.cancellation.clone().drop_guard();
        job.with(|progress| progress.is_awaited = true);
        job.outcome().await
    }

    /// `None` if the time runs out first.
    pub async fn wait(&self, job_id: &str, timeout: Option<Duration>) -> Result<Option<Proof>> {
        let job = self.jobs.find(job_id)?;
        match timeout {
            Some(timeout) => tokio::time::timeout(timeout, job.outcome()).await.ok().transpose(),
            None => job.outcome().await.map(Some),
        }
    }

    /// Whether the job had left the queue and not yet ended. Its error will name `canceller`.
    pub async fn cancel(&self, job_id: &str, canceller: &str) -> Result<bool> {
        let job = self.jobs.find(job_id)?;
        let was_running = job.is_running();
        job.with(|progress| progress.canceller = Some(canceller.into()));
        job.cancellation.cancel();
        // It ends at once, and whoever asks next must see that.
        let _ = job.outcome().await;
        Ok(was_running)
    }

    /// Takes no more sealing jobs, and ends when no job is left.
    pub async fn drain(&self) {
        self.jobs.close();
        while let Some(job) = self.jobs.active().pop() {
            // Its caller hears how it ended.
            let _ = job.outcome().await;
        }
    }

    pub fn status(&self) -> Status {
        Status::of(self)
    }

    /// Why it should not be given work.
    pub fn ailment(&self) -> Option<&'static str> {
        let is_benched =
            self.shared.devices.with(|board| board.seats.iter().all(|seat| seat.view.health.benched_until.is_some()));
        self.jobs.is_closed().then_some("stopping").or(is_benched.then_some("every device is benched"))
    }

    pub fn timeline(&self, window: Duration) -> Timeline {
        Timeline::of(self, window)
    }

    pub fn stage_times(&self) -> StageTimes {
        self.jobs.stage_times()
    }

    fn spawn(self: &Arc<Self>, caller: Caller, request: Request) -> Result<(Arc<Job>, Receipt)> {
        let (job, receipt) = self.jobs.admit(caller, request.kind, request.bytes())?;
        let (engine, running) = (self.clone(), job.clone());
        tokio::spawn(async move {
            let outcome = running.unless_cancelled(job::pipeline::prove(&engine, &running, request)).await;
            engine.jobs.finish(&running, outcome);
        });
        Ok((job, receipt))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.devices.change(|board| board.is_stopping = true);
    }
}

/// The engine's locks guard plain records, which a panic elsewhere leaves usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
