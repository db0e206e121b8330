//! The whole engine, over fake cards and fake files.
//!
//! Most tests start the engine's real threads. Those on a [`rig::Rig`] run on one thread and a paused clock.

mod fake_card;
pub mod fake_files;
mod faults;
mod jobs;
mod partitions;
mod placement;
mod preparing;
mod rig;
mod simulation;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use self::fake_card::{FakeCard, GIB};
use self::fake_files::FakeFiles;
use super::circuits::DigestChecker;
use super::host::{Executor, ThreadPools};
use super::settings::Delays;
use super::status::{Phase, Status};
use super::{DeviceSpec, Engine, Settings, Shared};
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, Kind, ParamCache, Request, SectorSize};

/// For all of one test's waits together.
const DEADLINE: Duration = Duration::from_secs(300);

pub fn circuit(kind: Kind) -> CircuitId {
    CircuitId { kind, size: SectorSize::KiB2 }
}

fn request(kind: Kind, seed: u64) -> Request {
    Sample::new(circuit(kind), seed).request().unwrap()
}

fn window(seed: u64) -> Request {
    request(Kind::WindowPoSt, seed)
}

fn settings() -> Settings {
    Settings {
        synthesis_threads: 2,
        watch_period: Duration::from_millis(5),
        delays: delays(),
        ..Settings::new(ParamCache::with_any_keys("nowhere"), 128 * GIB)
    }
}

fn delays() -> Delays {
    Delays { retry: Duration::from_millis(1), ..Delays::default() }
}

fn spec(card: &FakeCard) -> DeviceSpec {
    let card = card.clone();
    let opener = Box::new(move || Ok(Box::new(card.open()?) as _));
    DeviceSpec { ordinal: 0, uuid: None, kinds: Kind::ALL.into(), vram_limit: None, opener }
}

/// It has no threads yet.
fn new_engine(
    files: Arc<FakeFiles>,
    settings: Settings,
    devices: &[DeviceSpec],
    executor: Arc<dyn Executor>,
) -> Arc<Engine> {
    let digests = DigestChecker::start(settings.params.clone(), Default::default());
    Engine::new(Shared::new(settings, devices, files, digests, executor))
}

fn start_on(files: Arc<FakeFiles>, settings: Settings, devices: Vec<DeviceSpec>) -> Arc<Engine> {
    let pools = Arc::new(ThreadPools::new(settings.synthesis_threads).unwrap());
    let engine = new_engine(files, settings, &devices, pools);
    engine.start_threads(devices).unwrap();
    abort_at_deadline(&engine);
    engine
}

/// The task ends with its test's runtime. A panic in it would not stop the test, so it aborts instead.
fn abort_at_deadline(engine: &Arc<Engine>) {
    let engine = Arc::downgrade(engine);
    tokio::spawn(async move {
        tokio::time::sleep(DEADLINE).await;
        let status = engine.upgrade().map(|engine| engine.status());
        writeln!(std::io::stderr(), "{:?} is stuck: {status:?}", std::thread::current().name()).unwrap();
        std::process::abort();
    });
}

fn start_with(settings: Settings, devices: Vec<DeviceSpec>) -> Arc<Engine> {
    start_on(Arc::default(), settings, devices)
}

/// With cards of these sizes.
fn start<const N: usize>(settings: Settings, gib: [u64; N]) -> (Arc<Engine>, [FakeCard; N]) {
    let cards = gib.map(FakeCard::new);
    (start_with(settings, cards.iter().map(spec).collect()), cards)
}

async fn until(engine: &Engine, holds: impl Fn(&Status) -> bool) {
    let wait = async {
        while !holds(&engine.status()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    assert!(tokio::time::timeout(DEADLINE / 2, wait).await.is_ok(), "it never came to hold: {:?}", engine.status());
}

fn in_phase(status: &Status, phase: Phase) -> usize {
    status.jobs.iter().filter(|job| job.phase == phase).count()
}

/// Crashes, wrong results and damaged parameters.
fn faults(engine: &Engine, device: usize) -> Vec<u64> {
    engine.status().devices[device].faults.values().copied().collect()
}

/// Submits a job, and waits until a card has begun it and can get no further.
async fn stuck(engine: &Arc<Engine>, card: &FakeCard, kind: Kind) -> String {
    card.state().blocks_tasks = Some(kind);
    let job = engine.submit("", request(kind, 99)).unwrap().job_id;
    until(engine, |status| status.devices.iter().any(|device| device.job.as_ref() == Some(&job))).await;
    job
}

async fn proved(engine: &Engine, job: &str) {
    assert!(engine.wait(job, None).await.unwrap().is_some());
}
