//! Runs jobs: admits them, keeps their circuits resident, and feeds the devices.
//! It knows neither CUDA nor any circuit's details.

mod device;
mod dispatch;
mod jobs;
mod lane;
mod memory;
mod pipeline;
mod residency;
pub mod status;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use self::device::Opener;
use self::dispatch::Dispatcher;
use self::jobs::{Job, Jobs};
pub use self::jobs::{Proof, Receipt};
use self::lane::Lanes;
use self::residency::Residency;
use self::status::Status;
use crate::failure::Result;
use crate::filecoin::{CircuitId, ParamCache, Request};

#[derive(Clone)]
pub struct Settings {
    pub params: ParamCache,
    /// Queued and running together. PoSts count apart from sealing, so it cannot crowd them out.
    pub max_jobs: usize,
    pub max_request_bytes: usize,
    /// Zero means one for each core.
    pub synthesis_threads: usize,
}

pub struct Engine {
    settings: Settings,
    started: Instant,
    jobs: Jobs,
    lanes: Lanes,
    residency: Residency,
    devices: Dispatcher,
}

impl Engine {
    /// Fails if any device cannot be opened.
    pub fn start(settings: Settings, devices: Vec<(usize, Opener)>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            started: Instant::now(),
            jobs: Jobs::new(settings.max_jobs),
            lanes: Lanes::new(settings.synthesis_threads, devices.len())?,
            residency: Residency::new(settings.params.clone()),
            devices: Dispatcher::start(devices)?,
            settings,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The job runs on without its caller, and its result waits to be collected.
    pub fn submit(self: &Arc<Self>, label: &str, request: Request) -> Result<Receipt> {
        self.spawn(label, request).map(|(_, receipt)| receipt)
    }

    /// The job is cancelled if this future is dropped.
    pub async fn prove(self: &Arc<Self>, label: &str, request: Request) -> Result<Proof> {
        let (job, _) = self.spawn(label, request)?;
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

    /// Whether every device had the circuit already.
    pub async fn preload(&self, circuit: CircuitId) -> Result<bool> {
        let was_resident = self.devices.is_resident(circuit);
        self.devices.load(self.residency.get(circuit).await?).await?;
        Ok(was_resident)
    }

    /// The bytes of parameters that the devices let go of.
    pub async fn evict(&self, circuit: CircuitId) -> Result<u64> {
        let users = self.jobs.active().iter().filter(|job| job.circuit() == Some(circuit)).count();
        require!(users == 0, Busy, "{circuit} is in use by {users} jobs");
        let bytes = self.residency.forget(circuit).map_or(0, |parameters| parameters.bytes);
        Ok(bytes * self.devices.unload(circuit).await as u64)
    }

    pub fn status(&self) -> Status {
        Status::of(self)
    }

    fn spawn(self: &Arc<Self>, label: &str, request: Request) -> Result<(Arc<Job>, Receipt)> {
        let (job, receipt) = self
            .jobs
            .admit(label, request.kind)
            .inspect_err(|error| tracing::warn!(kind = request.kind.name(), %error, "refused a job"))?;
        let (engine, running) = (self.clone(), job.clone());
        tokio::spawn(async move {
            let outcome = running.unless_cancelled(pipeline::prove(&engine, &running, request)).await;
            engine.jobs.finish(&running, outcome);
        });
        Ok((job, receipt))
    }
}

/// The engine's locks guard plain records, which a panic elsewhere leaves usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
