//! The engine over a CPU back end that can be held, made to lie or to fail, and run out of room.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use blstrs::G1Projective;
use group::Group;
use tempfile::TempDir;

use super::status::{Phase, Status};
use super::{Engine, Opener, Settings};
use crate::cpu::{CpuBackend, CpuMultiples};
use crate::failure::{Cause, Result};
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, ParamCache, Request, test_params};
use crate::groth16::{Backend, DeviceReport, Prover, Sums, Task};
use crate::r1cs::Template;

static PARAMS: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let multiples = CpuMultiples::new(8);
    for circuit in [circuit("wpost-2k"), circuit("winning-2k")] {
        test_params::write(folder.path(), circuit, &circuit.template().unwrap(), &multiples, &|_| ()).unwrap();
    }
    folder
});

fn circuit(id: &str) -> CircuitId {
    id.parse().unwrap()
}

fn window(seed: u64) -> Request {
    Sample::new(circuit("wpost-2k"), seed).request().unwrap()
}

fn winning(seed: u64) -> Request {
    Sample::new(circuit("winning-2k"), seed).request().unwrap()
}

#[derive(Default)]
struct Knobs {
    /// A WindowPoSt's steps get nowhere.
    holds: AtomicBool,
    lies_once: AtomicBool,
    fails_once: AtomicBool,
    has_room_for_one: AtomicBool,
    card_bytes: AtomicUsize,
    opens: AtomicUsize,
    loads: AtomicUsize,
    resident: AtomicUsize,
}

struct Rigged(Arc<Knobs>);

struct RiggedProver {
    knobs: Arc<Knobs>,
    inner: Box<dyn Prover>,
    is_window: bool,
}

impl Backend for Rigged {
    fn report(&self) -> Result<DeviceReport> {
        Ok(DeviceReport { total_bytes: self.0.card_bytes.load(SeqCst) as u64, ..CpuBackend.report()? })
    }

    fn load(&self, template: &Arc<Template>, params: &Path) -> Result<Box<dyn Prover>> {
        require!(!self.0.has_room_for_one.load(SeqCst) || self.0.resident.load(SeqCst) == 0, Memory, "full");
        self.0.loads.fetch_add(1, SeqCst);
        self.0.resident.fetch_add(1, SeqCst);
        Ok(Box::new(RiggedProver {
            knobs: self.0.clone(),
            inner: CpuBackend.load(template, params)?,
            is_window: template.layout().blocks == 2,
        }))
    }
}

impl Prover for RiggedProver {
    fn start(&mut self, task: Task) -> Result<()> {
        self.inner.start(task)
    }

    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        require!(!self.knobs.fails_once.swap(false, SeqCst), Device, "planted");
        if self.is_window && self.knobs.holds.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(5));
            return Ok(None);
        }
        let mut sums = self.inner.step()?;
        if let Some(sums) = sums.as_mut().filter(|_| self.knobs.lies_once.swap(false, SeqCst)) {
            sums[0].g1[0] += G1Projective::generator();
        }
        Ok(sums)
    }
}

impl Drop for RiggedProver {
    fn drop(&mut self) {
        self.knobs.resident.fetch_sub(1, SeqCst);
    }
}

fn start(devices: usize, max_jobs: usize) -> (Arc<Engine>, Arc<Knobs>) {
    let knobs = Arc::new(Knobs::default());
    let opener = |ordinal| {
        let knobs = knobs.clone();
        let open = move || -> Result<Box<dyn Backend>> {
            knobs.opens.fetch_add(1, SeqCst);
            Ok(Box::new(Rigged(knobs.clone())))
        };
        (ordinal, Box::new(open) as Opener)
    };
    let params = ParamCache { folder: PARAMS.path().into(), allow_test_params: true };
    let settings = Settings { params, max_jobs, max_request_bytes: 1 << 20, synthesis_threads: 2 };
    (Engine::start(settings, (0..devices).map(opener).collect()).unwrap(), knobs)
}

async fn until(engine: &Engine, holds: impl Fn(&Status) -> bool) {
    for _ in 0..12_000 {
        if holds(&engine.status()) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never came to hold: {:?}", engine.status());
}

fn in_phase(status: &Status, phase: Phase) -> usize {
    status.jobs.iter().filter(|job| job.phase == phase).count()
}

#[tokio::test]
async fn parameters_load_once_and_blinding_is_fresh() {
    let (engine, knobs) = start(1, 9);
    let proofs =
        futures::future::try_join_all([1, 1, 2].map(|seed| engine.prove("one label", window(seed)))).await.unwrap();
    assert!(proofs[0].bytes.len() == 192 && proofs[0].bytes != proofs[1].bytes && proofs[0].job_id != proofs[1].job_id);
    assert_eq!(knobs.loads.load(SeqCst), 1);
    assert_eq!(engine.status().total(|totals| totals.completed), 3);
}

#[tokio::test]
async fn synthesis_runs_one_job_ahead_and_the_queue_has_a_limit() {
    let (engine, knobs) = start(1, 5);
    knobs.holds.store(true, SeqCst);
    let receipts = [1, 2, 3, 4].map(|seed| engine.submit("", window(seed)).unwrap());
    assert_eq!(receipts.each_ref().map(|receipt| receipt.jobs_ahead), [0, 1, 2, 3]);
    until(&engine, |status| in_phase(status, Phase::Proving) == 2 && in_phase(status, Phase::Queued) == 2).await;

    // Bad input does not wait its turn.
    let mut bad = window(5);
    bad.vanilla_proofs[0][300] ^= 1;
    assert_eq!(engine.prove("", bad).await.unwrap_err().cause, Cause::Input);
    let last = engine.submit("", window(6)).unwrap();
    assert_eq!(engine.submit("", window(7)).unwrap_err().cause, Cause::Busy);
    assert_eq!(engine.wait(&last.job_id, Some(Duration::from_millis(20))).await, Ok(None));

    knobs.holds.store(false, SeqCst);
    for receipt in receipts.iter().chain([&last]) {
        assert!(engine.wait(&receipt.job_id, None).await.unwrap().is_some());
    }
}

#[tokio::test]
async fn queued_running_and_abandoned_jobs_are_cancelled() {
    let (engine, knobs) = start(1, 9);
    knobs.holds.store(true, SeqCst);
    let running = engine.submit("", window(1)).unwrap().job_id;
    until(&engine, |status| status.devices[0].job.is_some()).await;
    let caller = tokio::spawn({
        let engine = engine.clone();
        async move { engine.prove("", window(2)).await }
    });
    until(&engine, |status| in_phase(status, Phase::Proving) == 2).await;
    let queued = engine.submit("", window(3)).unwrap().job_id;
    until(&engine, |status| in_phase(status, Phase::Queued) == 1).await;
    assert_eq!(engine.evict(circuit("wpost-2k")).await.unwrap_err().cause, Cause::Busy);

    assert_eq!((engine.cancel(&queued).await, engine.cancel(&running).await), (Ok(false), Ok(true)));
    assert_eq!(engine.wait(&running, None).await.unwrap_err().cause, Cause::Cancelled);
    assert_eq!(engine.cancel("nonsense").await.unwrap_err().cause, Cause::UnknownJob);
    caller.abort();
    until(&engine, |status| status.jobs.is_empty() && status.devices[0].job.is_none()).await;
    assert_eq!(engine.status().total(|totals| totals.cancelled), 3);

    knobs.holds.store(false, SeqCst);
    engine.prove("", window(4)).await.unwrap();
}

#[tokio::test]
async fn a_winning_post_cuts_in_between_steps_even_if_it_needs_the_room() {
    for has_room_for_one in [false, true] {
        let (engine, knobs) = start(1, 9);
        knobs.holds.store(true, SeqCst);
        knobs.has_room_for_one.store(has_room_for_one, SeqCst);
        let held = engine.submit("", window(1)).unwrap().job_id;
        until(&engine, |status| status.devices[0].job.is_some()).await;
        engine.prove("", winning(1)).await.unwrap();
        knobs.holds.store(false, SeqCst);
        assert!(engine.wait(&held, None).await.unwrap().is_some());
        assert_eq!(knobs.loads.load(SeqCst), if has_room_for_one { 3 } else { 2 });
    }
}

#[tokio::test]
async fn a_wrong_proof_never_leaves_and_a_fault_costs_one_job() {
    let (engine, knobs) = start(1, 9);
    knobs.lies_once.store(true, SeqCst);
    let error = engine.prove("", window(1)).await.unwrap_err();
    assert!(error.cause == Cause::Device && error.message.contains("does not verify"), "{error}");

    assert_eq!(knobs.resident.load(SeqCst), 0);

    knobs.fails_once.store(true, SeqCst);
    assert_eq!(engine.prove("", window(2)).await.unwrap_err(), failure!(Device, "planted"));
    engine.prove("", window(3)).await.unwrap();
    assert_eq!((knobs.opens.load(SeqCst), knobs.resident.load(SeqCst)), (2, 1));
}

#[tokio::test]
async fn two_devices_preload_share_a_proof_and_evict() {
    let ((engine, knobs), id) = (start(2, 9), circuit("wpost-2k"));
    assert_eq!((engine.preload(id).await, engine.preload(id).await), (Ok(false), Ok(true)));
    knobs.holds.store(true, SeqCst);
    let job = engine.submit("", window(1)).unwrap().job_id;
    until(&engine, |status| status.devices.iter().all(|device| device.job.as_ref() == Some(&job))).await;
    knobs.holds.store(false, SeqCst);
    assert!(engine.wait(&job, None).await.unwrap().is_some());

    let bytes = engine.settings().params.params_path(id).metadata().unwrap().len();
    assert_eq!((engine.evict(id).await, engine.evict(id).await), (Ok(2 * bytes), Ok(0)));
    assert!(knobs.resident.load(SeqCst) == 0 && engine.status().circuits.is_empty());
    assert_eq!(engine.preload(circuit("porep-2k")).await.unwrap_err().cause, Cause::Parameters);
}

#[tokio::test]
async fn a_circuit_larger_than_the_card_evicts_nothing() {
    let (engine, knobs) = start(1, 9);
    engine.preload(circuit("wpost-2k")).await.unwrap();
    knobs.has_room_for_one.store(true, SeqCst);
    knobs.card_bytes.store(20 << 20, SeqCst);
    assert_eq!(engine.prove("", winning(1)).await.unwrap_err().cause, Cause::Memory);
    assert_eq!(engine.preload(circuit("wpost-2k")).await, Ok(true));
}
