//! Runs jobs: it admits them, keeps their circuits loaded, and feeds the devices. It never calls
//! CUDA, and knows no circuit's details.
//!
//! Each folder owns one piece of state, and uses only those below it in this list.
//!
//! - `job`: the table of jobs. `job/pipeline.rs` is the route from a request to a proof.
//! - `device`: one device's back end, and the circuits that are loaded on it.
//! - `reader.rs`, `watching.rs`: no state. They pass reads and findings between the owners of files and the scheduler.
//! - `scheduler`: the queue, every task, each device's health, and what the segment cache holds.
//! - `planner`: no state. It decides every placement on a device.
//! - `circuits`: the recorded circuits, and the owner of each circuit's files.
//! - `host`: the memory plan, the budget and the thread pools.
//! - `admission.rs`: the places in the queue.
//! - `report`: times, costs and the timeline, and the types of the status.
//!
//! `policy.rs` has all that differs by kind of proof, and `rank.rs` the order in which jobs wait.
//! `Shared` holds the owners that jobs and devices both use. The other files here have no state.
//!
//! # Threads
//!
//! | Threads | What they do |
//! |---|---|
//! | Tokio's four | Run the connections, and one async task for each job. They never compute |
//! | One pool for each of the three urgencies | Parse and check requests, make witnesses, verify and aggregate. Checks and witnesses fill a pool, so they take turns |
//! | One pool for the CPU backup | Makes a WinningPoSt. The two less urgent pools pause between their pieces of work while it runs |
//! | Tokio's blocking threads, with rayon's global pool | Make the owners' accesses to files, one each, and record circuits |
//! | One for each device | Makes the device's moves. For a card, a step is a call to the worker process; the CPU back end computes on rayon's global pool |
//! | One reader | Asks the scheduler what the cache needs, and starts a thread for each read, so that one that hangs holds up no other |
//! | One in the daemon and one in the worker, for each load | Send a template to the worker, and make its tables there |
//! | One for each new template | Saves it |
//! | One reloader | Reads the configuration again on SIGHUP, so that a file that hangs holds up no stop |
//! | One for each card | Reads its sensors |
//! | One log writer | Writes the lines that the other threads queue, so that none of them waits for the log's reader |
//!
//! # Locks
//!
//! Each owner has one lock. None is held across an `await`, an access to a file or a call to a back end. A thread that holds one takes
//! another only in these orders, and every other lock is taken alone.
//!
//! ```text
//! JobTable      ->  a Job's progress,  or its ending
//! Scheduler     ->  a circuit's choice of file,  or Budget
//! CircuitCache  ->  a circuit's choice of file,  or Budget
//! ```
//!
//! Async locks keep each kind's requests in line for its quota, and make turns of the large recordings and of the looks at one file.

mod admission;
mod circuits;
mod device;
mod host;
mod job;
mod observed;
mod obstacles;
mod planner;
mod policy;
mod preloading;
mod rank;
mod reader;
mod readiness;
mod report;
mod scheduler;
mod settings;
mod shared;
mod snapshots;
mod stopping;
#[cfg(test)]
pub mod tests;
mod watching;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use self::circuits::DiskFiles;
use self::host::ThreadPools;
pub use self::host::{Footprint, MemoryLimits, MemoryPlan, cgroup_folders};
pub use self::job::{Caller, Proof, Receipt, Upload};
use self::job::{Delivery, Job, JobTable, pipeline};
pub use self::planner::{CONTEXT_BYTES, Planner};
pub use self::policy::{Policy, Urgency};
pub use self::rank::Priority;
pub use self::report::build::BuildInfo;
pub use self::report::status::Fault;
pub use self::report::{status, timeline};
#[cfg(test)]
pub use self::settings::MAX_SEGMENT_BYTES;
pub use self::settings::{DeviceSpec, Settings};
use self::shared::Shared;
use crate::failure::{Failure, Result};
use crate::filecoin::{Kind, Request};

/// The devices stop when this is dropped.
pub struct Engine {
    shared: Arc<Shared>,
    jobs: JobTable,
    started: Instant,
    _watching: JoinSet<()>,
}

impl Engine {
    /// It waits for no file. Fails if no device can be opened. Otherwise a device that fails is tried again, and then benched.
    pub fn start(settings: Settings, devices: Vec<DeviceSpec>) -> Result<Arc<Self>> {
        let mut params = settings.params.clone();
        // No proof waits for a template to be saved.
        params.templates.saves_in_background = true;
        let files =
            Arc::new(DiskFiles { params, digests: settings.digests.clone(), segment_bytes: settings.segment_bytes });
        let pools = Arc::new(ThreadPools::new(settings.synthesis_threads, settings.backup_threads)?);
        let engine = Self::new(Shared::new(settings, &devices, files, pools)?);
        engine.start_threads(devices).map(|()| engine)
    }

    fn new(shared: Shared) -> Arc<Self> {
        let shared = Arc::new(shared);
        Arc::new(Self { _watching: watching::spawn(&shared), shared, jobs: JobTable::new(), started: Instant::now() })
    }

    fn start_threads(&self, devices: Vec<DeviceSpec>) -> Result<()> {
        reader::spawn(self.shared.clone());
        let openings: Vec<_> = devices
            .into_iter()
            .enumerate()
            .map(|(index, spec)| device::spawn(self.shared.clone(), index, spec))
            .collect();
        let outcomes = openings.into_iter().filter_map(|opening| opening.recv().ok());
        outcomes.reduce(Result::or).unwrap_or_else(|| Err(failure!(Device, "there is no device")))
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Takes a place in the queue for a request that will have at most this many bytes.
    pub fn begin_upload(&self, kind: Kind, bytes: usize) -> Result<Upload> {
        self.shared.admission.take_place(kind).map(|place| Upload::new(self.shared.clone(), place, bytes))
    }

    /// Ends an upload as a failed job, so that the totals and the alerts show a PoSt that is lost this way too.
    pub fn fail_unread(&self, upload: Upload, sender: String, failure: Failure) {
        let caller = Caller { sender, began: Some(upload.began()), ..Caller::default() };
        let (place, _) = upload.into_parts();
        let (job, _) = self.jobs.add(caller, &place, Delivery::Awaited);
        self.jobs.finish(&job, place, Err(failure));
    }

    /// The job runs on without its caller, and its result waits to be collected.
    pub fn submit(self: &Arc<Self>, caller: impl Into<Caller>, request: Request) -> Result<Receipt> {
        self.spawn(caller.into(), request, Delivery::Collected).map(|(_, receipt)| receipt)
    }

    /// The job is cancelled if this future is dropped.
    pub async fn prove(self: &Arc<Self>, caller: impl Into<Caller>, request: Request) -> Result<Proof> {
        let (job, _) = self.spawn(caller.into(), request, Delivery::Awaited)?;
        let _guard = job.cancel_on_drop();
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

    pub fn sender_of(&self, job_id: &str) -> Result<String> {
        self.jobs.find(job_id).map(|job| job.sender.clone())
    }

    /// Returns whether the job had left the queue and not yet ended. Its error will name `canceller`.
    pub async fn cancel(&self, job_id: &str, canceller: &str) -> Result<bool> {
        let job = self.jobs.find(job_id)?;
        let was_running = job.is_running();
        job.cancel(canceller);
        // The job ends at once, and whoever asks next must see that.
        let _ = job.outcome().await;
        Ok(was_running)
    }

    fn spawn(
        self: &Arc<Self>,
        mut caller: Caller,
        request: Request,
        delivery: Delivery,
    ) -> Result<(Arc<Job>, Receipt)> {
        caller.began = caller.upload.as_ref().map(Upload::began);
        let (place, memory) = match caller.upload.take().map(Upload::into_parts) {
            Some((place, memory)) if place.kind == request.kind => (place, memory),
            // The request's first bytes named another kind, or none.
            other => {
                let memory = other.and_then(|(_, memory)| memory);
                (self.shared.admission.take_place(request.kind)?, memory)
            }
        };
        let (job, receipt) =
            self.jobs.add(Caller { subject: status::Subject::of(&request), ..caller }, &place, delivery);
        let engine = self.clone();
        let running = job.clone();
        tokio::spawn(async move {
            let outcome = running.unless_cancelled(pipeline::prove(&engine.shared, &running, request, memory)).await;
            if outcome.is_ok() {
                engine.shared.meter.count_proof(place.kind, running.device_time());
            }
            engine.jobs.finish(&running, place, outcome);
        });
        Ok((job, receipt))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.scheduler.stop();
    }
}

/// Ignores poisoning: a panic fails one job or one device, and must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
