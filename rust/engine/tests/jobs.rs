//! Admission, order, cancellation and stopping.

use super::*;
use crate::engine::{Caller, Priority};
use crate::failure::Cause;
use crate::filecoin::Kind::*;

#[tokio::test]
async fn parameters_load_once_and_blinding_is_fresh() {
    let (engine, [card]) = start(settings(), [80]);
    let proofs =
        futures::future::try_join_all([1, 1, 2].map(|seed| engine.prove("one label", window(seed)))).await.unwrap();
    assert!(proofs[0].bytes.len() == 192 && proofs[0].bytes != proofs[1].bytes && proofs[0].job_id != proofs[1].job_id);
    assert_eq!(card.state().loads, [WindowPoSt]);
    assert_eq!(engine.status().total(|totals| totals.completed), 3);
}

#[tokio::test]
async fn synthesis_runs_one_job_ahead_and_the_queue_has_a_limit() {
    let (engine, [card]) = start(Settings { max_jobs: 5, ..settings() }, [80]);
    card.state().holds = Some(WindowPoSt);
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

    card.state().holds = None;
    for receipt in receipts.iter().chain([&last]) {
        proved(&engine, &receipt.job_id).await;
    }
}

#[tokio::test]
async fn queued_running_and_abandoned_jobs_are_cancelled() {
    let (engine, [card]) = start(settings(), [80]);
    let running = stuck(&engine, &card, WindowPoSt).await;
    let caller = tokio::spawn({
        let engine = engine.clone();
        async move { engine.prove("", window(2)).await }
    });
    until(&engine, |status| in_phase(status, Phase::Proving) == 2).await;
    let queued = engine.submit("", window(3)).unwrap().job_id;
    until(&engine, |status| in_phase(status, Phase::Queued) == 1).await;
    assert_eq!(engine.evict(circuit(WindowPoSt)).await.unwrap_err().cause, Cause::Busy);

    assert_eq!(
        (engine.cancel(&queued, "a test").await, engine.cancel(&running, "a test").await),
        (Ok(false), Ok(true))
    );
    assert_eq!(engine.wait(&running, None).await.unwrap_err().cause, Cause::Cancelled);
    assert_eq!(engine.cancel("nonsense", "a test").await.unwrap_err().cause, Cause::UnknownJob);
    caller.abort();
    until(&engine, |status| status.jobs.is_empty() && status.devices[0].job.is_none()).await;
    assert_eq!(engine.status().total(|totals| totals.cancelled), 3);
    assert!(card.state().witnesses.iter().all(|witness| witness.strong_count() == 0));

    card.state().holds = None;
    engine.prove("", window(4)).await.unwrap();
}

#[tokio::test]
async fn a_post_cuts_into_a_task_and_into_a_load() {
    let (engine, [card]) = start(settings(), [80]);
    let sealing = stuck(&engine, &card, PoRep).await;
    card.state().holds_loading = Some(WindowPoSt);
    let post = engine.submit("", window(1)).unwrap().job_id;
    until(&engine, |status| status.devices[0].placements.len() == 2).await;
    engine.prove("", request(WinningPoSt, 1)).await.unwrap();
    card.state().holds_loading = None;
    proved(&engine, &post).await;
    card.state().holds = None;
    proved(&engine, &sealing).await;
    assert_eq!(card.state().quotients, [WinningPoSt, WindowPoSt, PoRep]);
    assert_eq!(card.state().loads, [PoRep, WindowPoSt, WinningPoSt]);
}

#[tokio::test]
async fn sealing_goes_by_priority_and_stays_with_its_circuit() {
    let (engine, [card]) = start(settings(), [24]);
    for kind in [Snap, PoRep] {
        engine.circuit(circuit(kind)).await.unwrap();
    }
    let mut jobs = vec![stuck(&engine, &card, PoRep).await, engine.submit("", request(PoRep, 1)).unwrap().job_id];
    until(&engine, |status| in_phase(status, Phase::Proving) == 2).await;
    for (kind, priority) in
        [(PoRep, Priority::Low), (Snap, Priority::Normal), (PoRep, Priority::Normal), (Snap, Priority::Normal)]
    {
        jobs.push(engine.submit(Caller { priority, ..Caller::default() }, request(kind, 2)).unwrap().job_id);
    }
    until(&engine, |_| engine.lanes.of(PoRep).gate.places_and_waiting() == (0, 4)).await;
    // Each cancellation lets one more through.
    card.state().holds_loading = Some(Snap);
    let mut order = vec![0, 1];
    for turn in 0..4 {
        engine.cancel(&jobs[order[turn]], "a test").await.unwrap();
        until(&engine, |status| in_phase(status, Phase::Proving) == 2).await;
        let is_proving =
            |index: usize| engine.status().jobs.iter().any(|job| job.id == jobs[index] && job.phase == Phase::Proving);
        order.extend((0..6).find(|index| !order.contains(index) && is_proving(*index)));
    }
    assert_eq!(order, [0, 1, 4, 3, 5, 2]);
}

#[tokio::test]
async fn a_draining_engine_finishes_its_jobs_and_admits_only_posts() {
    let (engine, [card]) = start(settings(), [80]);
    let job = stuck(&engine, &card, WindowPoSt).await;
    assert!(tokio::time::timeout(Duration::from_millis(20), engine.drain()).await.is_err());
    assert_eq!(engine.submit("", Request::default()).unwrap_err().cause, Cause::Stopping);
    engine.prove("", request(WinningPoSt, 1)).await.unwrap();
    card.state().holds = None;
    engine.drain().await;
    assert!(engine.wait(&job, Some(Duration::ZERO)).await.unwrap().is_some() && engine.status().stopping);
}
