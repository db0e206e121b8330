//! Thousands of mixed jobs on unequal cards, with cancellations, evictions, neighbours, faults, and
//! prepared files that come and go.
//! The seed fixes the rig and the events; the threads' timing adds variety of its own.

use std::collections::BTreeSet;

use futures::stream::{FuturesUnordered, StreamExt};
use rand::Rng;
use rand::seq::SliceRandom;

use super::fake::Mishap::*;
use super::*;
use crate::engine::{Caller, Priority};
use crate::failure::Cause;
use crate::filecoin::Kind::*;
use crate::testing::rng;

const JOBS_A_RIG: u64 = 600;
const IN_FLIGHT: usize = 12;

async fn simulate(seed: u64, sizes: &[u64], budget: u64) {
    let (mut rng, cards) = (rng(seed), sizes.iter().copied().map(Fake::new).collect::<Vec<_>>());
    let limits: Vec<u64> = sizes.iter().map(|size| (size - rng.gen_range(0..2)) * GIB).collect();
    let specs = cards.iter().zip(&limits).map(|(card, &limit)| DeviceSpec { vram_limit: Some(limit), ..spec(card) });
    let soon = Duration::from_millis(30);
    let settings = Settings { budget, min_idle: soon, replan_time: soon, bench_time: soon / 10, ..settings() };
    let files = Arc::<FakeFiles>::default();
    let engine = start_on(files.clone(), settings, specs.collect());
    let requests = Kind::ALL.map(|kind| [1, 2].map(|seed| request(kind, seed)));
    engine.preload(circuit(WinningPoSt)).await.unwrap();

    let (mut running, mut ended, mut proofs) = (FuturesUnordered::new(), BTreeSet::new(), 0);
    for job in 0..JOBS_A_RIG {
        let card = cards.choose(&mut rng).unwrap();
        match rng.gen_range(0..100) {
            0..3 => card.state().mishaps.push_back(*[Crash, Lie, Damage].choose(&mut rng).unwrap()),
            3..8 => card.state().mishaps.push_back(Slow),
            8..12 => card.state().neighbours_soon = Some(rng.gen_range(0..2) * GIB),
            12..18 => drop(engine.evict(circuit(Kind::ALL[rng.gen_range(0..3)])).await),
            18..20 => drop(engine.preload(circuit(Kind::ALL[rng.gen_range(0..3)])).await),
            20..23 => files.folder().prepared = rng.gen_bool(0.7).then(|| (job as u32, rng.gen_bool(0.8))),
            _ => {}
        }
        let kind = *[PoRep, Snap, WindowPoSt, WindowPoSt, WindowPoSt, WinningPoSt].choose(&mut rng).unwrap();
        let (mut request, is_bad) = (requests[kind as usize][rng.gen_range(0..2)].clone(), rng.gen_bool(0.03));
        request.vanilla_proofs[0].truncate(if is_bad { 50 } else { usize::MAX });
        let priority = *[Priority::Low, Priority::Normal, Priority::High].choose(&mut rng).unwrap();
        let id = engine.submit(Caller { priority, ..Caller::default() }, request).unwrap().job_id;
        let (patience, engine) = (rng.gen_bool(0.1).then(|| Duration::from_millis(rng.gen_range(0..80))), &engine);
        running.push(async move {
            if let Some(patience) = patience {
                tokio::time::sleep(patience).await;
                engine.cancel(&id, "a test").await.unwrap();
            }
            let outcome = engine.wait(&id, Some(Duration::from_secs(300))).await;
            (
                id,
                is_bad,
                patience.is_some(),
                outcome.transpose().unwrap_or_else(|| panic!("stuck: {:?}", engine.status())),
            )
        });

        while running.len() > if job + 1 < JOBS_A_RIG { IN_FLIGHT } else { 0 } {
            let (id, is_bad, was_cancelled, outcome) = running.next().await.unwrap();
            let is_fair = match outcome.as_ref().map_err(|error| error.cause) {
                Ok(_) => !is_bad,
                Err(Cause::Input) => is_bad,
                Err(Cause::Cancelled) => was_cancelled,
                Err(cause) => [Cause::Device, Cause::Parameters].contains(&cause),
            };
            assert!(is_fair && ended.insert(id), "seed {seed}: {outcome:?}");
            proofs += u64::from(outcome.is_ok());
            assert!(engine.shared.budget.reserved() <= budget, "seed {seed}");
        }
    }

    let status = engine.status();
    assert_eq!(status.total(|totals| totals.completed + totals.failed + totals.cancelled), JOBS_A_RIG);
    assert_eq!((status.total(|totals| totals.completed), ended.len() as u64), (proofs, JOBS_A_RIG));
    assert!(proofs > JOBS_A_RIG * 7 / 10 && status.retries > 0, "seed {seed}: {proofs} proofs");
    assert!(cards.iter().zip(limits).all(|(card, limit)| card.state().peak <= limit), "seed {seed}");

    until(&engine, |status| status.devices.iter().all(|device| !device.benched && device.job.is_none())).await;
    until(&engine, |_| cards.iter().all(|card| card.state().witnesses.iter().all(|it| it.strong_count() == 0))).await;
    for kind in Kind::ALL {
        engine.evict(circuit(kind)).await.unwrap();
    }
    until(&engine, |status| {
        status.memory.reserved_bytes == 0 && cards.iter().all(|card| card.state().provers.is_empty())
    })
    .await;
    assert!(
        Kind::ALL.iter().all(|&kind| engine.lanes.of(kind).gate.places_and_waiting() == (cards.len() + 1, 0)),
        "seed {seed}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_job_ends_once_within_the_budgets_and_nothing_leaks() {
    let rigs: [(&[u64], u64); 4] = [(&[17], 12), (&[80, 24], 128), (&[32, 17, 11], 48), (&[48, 24, 17, 8], 64)];
    for (seed, (sizes, budget)) in (1..).zip(rigs) {
        simulate(seed, sizes, budget * GIB).await;
    }
}
