//! Runs jobs: admits them, keeps their circuits resident, and feeds the devices.
//! It knows neither CUDA nor any circuit's details.

mod batch;
mod board;
mod budget;
mod device;
mod dispatch;
mod gate;
mod health;
mod host_copy;
mod inspection;
mod jobs;
mod lane;
pub mod memory;
mod mending;
mod order;
mod pipeline;
mod plan;
mod provisioning;
mod residency;
mod settings;
pub mod status;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use self::budget::Budget;
pub use self::device::DeviceSpec;
use self::dispatch::Dispatcher;
pub use self::gate::Priority;
pub use self::health::Fault;
use self::inspection::Inspector;
pub use self::jobs::{Caller, Proof, Receipt};
use self::jobs::{Job, Jobs};
use self::lane::Lanes;
use self::residency::{Loader, Residency};
pub use self::settings::Settings;
use self::status::Status;
use crate::failure::Result;
use crate::filecoin::{Kind, Request};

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
    residency: Residency,
    devices: Dispatcher,
}

impl Engine {
    /// Fails if no device can be opened. One that cannot is tried again, and then benched.
    pub fn start(settings: Settings, devices: Vec<DeviceSpec>) -> Result<Arc<Self>> {
        let (params, inspector) =
            (settings.params.clone(), Inspector::start(settings.params.clone(), settings.digests.clone()));
        // The PoSts come first: a bad file of theirs costs most.
        params.present().rev().for_each(|id| inspector.inspect(id));
        let at_each_load = inspector.clone();
        let loader = Arc::new(move |id| params.load(id).inspect(|_| at_each_load.inspect(id)).map(Arc::new));
        Self::start_with(settings, devices, loader, inspector)
    }

    fn start_with(
        settings: Settings,
        devices: Vec<DeviceSpec>,
        loader: Loader,
        inspector: Inspector,
    ) -> Result<Arc<Self>> {
        let expects_window_post = settings.params.present().any(|id| id.kind == Kind::WindowPoSt);
        let budget = Budget::new(settings.budget, expects_window_post);
        let (jobs, lanes) = (Jobs::new(settings.max_jobs), Lanes::new(settings.synthesis_threads, devices.len())?);
        let shared = Arc::new(Shared {
            residency: Residency::new(loader, &budget),
            devices: Dispatcher::new(devices.iter().map(DeviceSpec::view), settings.bench_time),
            budget,
            settings,
        });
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
        job.forget_when_done();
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

    /// Whether the job had left the queue and not yet ended.
    pub async fn cancel(&self, job_id: &str) -> Result<bool> {
        let job = self.jobs.find(job_id)?;
        let was_running = job.is_running();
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

    fn spawn(self: &Arc<Self>, caller: Caller, request: Request) -> Result<(Arc<Job>, Receipt)> {
        let (job, receipt) = self
            .jobs
            .admit(caller, request.kind, request.bytes())
            .inspect_err(|error| tracing::warn!(kind = request.kind.name(), %error, "refused a job"))?;
        let (engine, running) = (self.clone(), job.clone());
        tokio::spawn(async move {
            let outcome = running.unless_cancelled(pipeline::prove(&engine, &running, request)).await;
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
