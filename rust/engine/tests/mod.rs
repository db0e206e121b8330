//! The engine over fake cards.

mod fake;
mod faults;
mod jobs;
mod placement;
mod preparing;
mod simulation;

use std::sync::Arc;
use std::time::Duration;

use self::fake::{Fake, FakeFiles, GIB};
use super::circuits::digests::Inspector;
use super::report::status::{Phase, Status};
use super::{DeviceSpec, Engine, Settings};
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, Kind, ParamCache, Request, SectorSize};

fn circuit(kind: Kind) -> CircuitId {
    CircuitId { kind, size: SectorSize::KiB2 }
}

fn request(kind: Kind, seed: u64) -> Request {
    Sample::new(circuit(kind), seed).request().unwrap()
}

fn window(seed: u64) -> Request {
    request(Kind::WindowPoSt, seed)
}

fn settings() -> Settings {
    let params = ParamCache::with_any_keys("nowhere");
    Settings { synthesis_threads: 2, ..Settings::new(params, 128 * GIB) }
}

fn spec(card: &Fake) -> DeviceSpec {
    let card = card.clone();
    let opener = Box::new(move || Ok(Box::new(card.open()?) as _));
    DeviceSpec { ordinal: 0, uuid: None, kinds: Kind::ALL.into(), vram_limit: None, opener }
}

fn start_with(settings: Settings, devices: Vec<DeviceSpec>) -> Arc<Engine> {
    start_on(Arc::default(), settings, devices)
}

fn start_on(files: Arc<FakeFiles>, settings: Settings, devices: Vec<DeviceSpec>) -> Arc<Engine> {
    let inspector = Inspector::start(settings.params.clone(), Default::default());
    Engine::start_with(settings, devices, files, inspector).unwrap()
}

/// With cards of these sizes.
fn start<const N: usize>(settings: Settings, gib: [u64; N]) -> (Arc<Engine>, [Fake; N]) {
    let cards = gib.map(Fake::new);
    (start_with(settings, cards.iter().map(spec).collect()), cards)
}

async fn until(engine: &Engine, holds: impl Fn(&Status) -> bool) {
    for _ in 0..24_000 {
        if holds(&engine.status()) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("it never came to hold: {:?}", engine.status());
}

fn in_phase(status: &Status, phase: Phase) -> usize {
    status.jobs.iter().filter(|job| job.phase == phase).count()
}

/// Submits a job, and waits until a card is stuck on it.
async fn stuck(engine: &Arc<Engine>, card: &Fake, kind: Kind) -> String {
    card.state().holds = Some(kind);
    let job = engine.submit("", request(kind, 99)).unwrap().job_id;
    until(engine, |status| status.devices.iter().any(|device| device.job.as_ref() == Some(&job))).await;
    job
}

async fn proved(engine: &Engine, job: &str) {
    assert!(engine.wait(job, None).await.unwrap().is_some());
}
