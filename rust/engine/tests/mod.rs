//! The whole engine, over fake cards and fake files.
//!
//! Most tests start the engine's real threads. Those on a [`stepped::SteppedEngine`] run on one thread and a paused clock.

mod backup;
mod bad_requests;
mod emulated_card;
pub mod fake_card;
pub mod fake_files;
mod faults;
mod host;
mod hung_files;
mod jobs;
mod memory;
mod neighbours;
mod partitions;
mod persistence;
mod placement;
mod preparing;
mod readiness;
mod simulation;
mod stepped;
mod stopping;
mod streaming;

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use self::fake_card::{FakeCard, GIB, SEGMENT_BYTES};
use self::fake_files::FakeFiles;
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

pub fn request(kind: Kind, seed: u64) -> Request {
    Sample::new(circuit(kind), seed).request().unwrap()
}

fn window(seed: u64) -> Request {
    request(Kind::WindowPoSt, seed)
}

pub fn settings() -> Settings {
    Settings {
        synthesis_threads: 2,
        watch_period: Duration::from_millis(5),
        delays: delays(),
        segment_bytes: SEGMENT_BYTES,
        vram_reserve: Some(GIB),
        has_cpu_backup: false,
        ..Settings::new(ParamCache::with_any_keys("nowhere"), 128 * GIB)
    }
}

fn delays() -> Delays {
    Delays { retry: Duration::from_millis(1), poll: Duration::from_millis(1), epoch: DEADLINE, ..Delays::default() }
}

pub fn spec(card: &FakeCard) -> DeviceSpec {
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
    arm_deadline();
    Engine::new(Shared::new(settings, devices, files, executor).unwrap())
}

fn start_on(files: Arc<FakeFiles>, settings: Settings, devices: Vec<DeviceSpec>) -> Arc<Engine> {
    let pools = Arc::new(ThreadPools::new(settings.synthesis_threads, 2).unwrap());
    let engine = new_engine(files, settings, &devices, pools);
    engine.start_threads(devices).unwrap();
    engine
}

/// Aborts unless the calling thread ends, or calls this again, within the deadline. Each test has a thread of its own.
/// The watchdog takes no lock of the engine's, so it works even in a deadlock.
fn arm_deadline() {
    thread_local!(static ALIVE: std::cell::Cell<Option<mpsc::Sender<()>>> = const { std::cell::Cell::new(None) });
    let (alive, ended) = mpsc::channel();
    ALIVE.set(Some(alive));
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::thread::spawn(move || {
        if ended.recv_timeout(DEADLINE) == Err(mpsc::RecvTimeoutError::Timeout) {
            abort(format_args!("{test} is stuck"));
        }
    });
}

/// For a failure on a thread whose panic would not stop the test.
fn abort(reason: std::fmt::Arguments) -> ! {
    writeln!(std::io::stderr(), "{:?}: {reason}", std::thread::current().name()).unwrap();
    std::process::abort()
}

fn start_with(settings: Settings, devices: Vec<DeviceSpec>) -> Arc<Engine> {
    start_on(Arc::default(), settings, devices)
}

/// With cards of these sizes.
pub fn start<const N: usize>(settings: Settings, gib: [u64; N]) -> (Arc<Engine>, [FakeCard; N]) {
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

/// On a device, in GiB: resident, streamed, and cached of those.
fn placed(engine: &Engine, device: usize, kind: Kind) -> Option<[f64; 3]> {
    let mut placements = engine.status().devices.remove(device).placements.into_iter();
    let found = placements.find(|placement| placement.circuit == circuit(kind).to_string())?;
    Some([found.resident_bytes, found.streamed_bytes, found.pinned_bytes?].map(|bytes| bytes as f64 / GIB as f64))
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
