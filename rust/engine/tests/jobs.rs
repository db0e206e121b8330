//! Admission, order, cancellation and stopping.

use super::stepped::SteppedEngine;
use super::*;
use crate::engine::Caller;
use crate::engine::Priority::{Low, Normal};
use crate::engine::timeline::JobTimeline;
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
    card.state().blocks_tasks = Some(WindowPoSt);
    let receipts = [1, 2, 3, 4].map(|seed| engine.submit("", window(seed)).unwrap());
    assert_eq!(receipts.each_ref().map(|receipt| receipt.jobs_ahead), [0, 1, 2, 3]);
    until(&engine, |status| in_phase(status, Phase::Proving) == 2 && in_phase(status, Phase::Queued) == 2).await;

    // A wrong comm_r does not wait its turn.
    let mut bad = window(5);
    bad.vanilla_proofs[0][8] ^= 1;
    assert_eq!(engine.prove("", bad).await.unwrap_err().cause, Cause::Input);
    let last = engine.submit("", window(6)).unwrap();
    assert_eq!(engine.submit("", window(7)).unwrap_err().cause, Cause::Busy);
    assert_eq!(engine.status().room, [(PoRep, 5), (Snap, 5), (WindowPoSt, 0), (WinningPoSt, 5)].into());
    assert_eq!(engine.wait(&last.job_id, Some(Duration::from_millis(20))).await, Ok(None));
    assert!(engine.begin_upload(WinningPoSt, 1000).is_ok(), "a WinningPoSt has places of its own");

    card.state().blocks_tasks = None;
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
    until(&engine, |_| card.state().witnesses.iter().all(|witness| witness.strong_count() == 0)).await;

    card.state().blocks_tasks = None;
    engine.prove("", window(4)).await.unwrap();
}

#[tokio::test]
async fn a_post_cuts_into_a_task_and_into_a_load() {
    let (engine, [card]) = start(settings(), [80]);
    let sealing = stuck(&engine, &card, PoRep).await;
    card.state().blocks_loads = Some(WindowPoSt);
    let post = engine.submit("", window(1)).unwrap().job_id;
    until(&engine, |status| status.devices[0].placements.len() == 2).await;
    engine.prove("", request(WinningPoSt, 1)).await.unwrap();
    card.state().blocks_loads = None;
    proved(&engine, &post).await;
    card.state().blocks_tasks = None;
    proved(&engine, &sealing).await;
    assert_eq!(card.state().quotients, [WinningPoSt, WindowPoSt, PoRep]);
    assert_eq!(card.state().loads, [PoRep, WindowPoSt, WinningPoSt]);
}

#[tokio::test(start_paused = true)]
async fn sealing_goes_by_priority_and_stays_with_its_circuit() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([999]);
    let engine = stepped.engine.clone();
    card.state().blocks_tasks = Some(PoRep);
    let submit =
        |kind, priority| engine.submit(Caller { priority, ..Caller::default() }, request(kind, 1)).unwrap().job_id;
    let mut jobs = vec![submit(PoRep, Normal), submit(PoRep, Normal)];
    stepped.until(|status| in_phase(status, Phase::Proving) == 2).await;
    jobs.extend([submit(PoRep, Low), submit(Snap, Normal), submit(PoRep, Normal), submit(Snap, Normal)]);
    stepped.until(|status| status.circuits.len() == 2 && in_phase(status, Phase::Queued) == 4).await;

    card.state().blocks_tasks = None;
    stepped.drive(engine.shared.admission.until_empty()).await;
    let mut ended = engine.timeline(Duration::ZERO).jobs;
    ended.sort_by(|one, other| one.end.unwrap().total_cmp(&other.end.unwrap()));
    let order: Vec<_> = ended.iter().filter_map(|job| jobs.iter().position(|id| *id == job.id)).collect();
    assert_eq!(order, [0, 1, 4, 3, 5, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_job_names_its_canceller_and_its_stages_add_up() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    card.state().blocks_tasks = Some(WindowPoSt);
    let job = engine.submit("", window(1)).unwrap().job_id;
    stepped.until(|status| status.devices[0].job.is_some()).await;
    tokio::time::advance(Duration::from_secs(11)).await;
    assert_eq!(engine.cancel(&job, "user 7").await, Ok(true));

    let JobTimeline { error, seconds, .. } = engine.timeline(Duration::ZERO).jobs.remove(0);
    assert_eq!(error.unwrap(), "cancelled: by a cancel request from user 7");
    let stages: f64 =
        ["queue", "read", "check", "load", "synthesis", "device"].iter().map(|stage| seconds[*stage]).sum();
    // The job first runs in the first round, a tenth of a second after it arrives.
    assert!(seconds["total"] > 11.0 && (seconds["total"] - stages).abs() < 0.11, "{seconds:?}");
}
