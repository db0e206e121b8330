//! A PoSt is tried before it is refused, and may wait out trouble.

use super::fake_card::Behaviour::*;
use super::stepped::SteppedEngine;
use super::*;
use crate::engine::Caller;
use crate::failure::Cause;
use crate::filecoin::Kind::*;

const MINUTE: Duration = Duration::from_secs(60);

fn persistent() -> Caller {
    Caller { is_persistent: true, ..Caller::default() }
}

#[tokio::test(start_paused = true)]
async fn a_benched_card_is_tested_again_for_a_post_but_not_for_sealing() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.bench(&card).await;
    let opens = card.state().opens;
    let error = stepped.drive(engine.prove("", window(1))).await.unwrap_err();
    assert!(error.cause == Cause::Device && error.message.contains("benched"), "{error}");
    assert_eq!(card.state().opens, opens + 1);

    card.state().fails_its_test = false;
    stepped.drive(engine.prove(persistent(), request(Snap, 1))).await.unwrap_err();
    assert_eq!(card.state().opens, opens + 1);
    stepped.drive(engine.prove("", window(2))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_benched_card_rests_while_another_proves() {
    let (mut stepped, [bad, _]) = SteppedEngine::with_cards([80, 80]);
    let engine = stepped.engine.clone();
    bad.state().fails_its_test = true;
    stepped.until(|status| status.devices[0].benched).await;
    let opens = bad.state().opens;
    stepped.drive(engine.prove("", window(1))).await.unwrap();
    assert_eq!(bad.state().opens, opens);
}

#[tokio::test(start_paused = true)]
async fn a_persistent_post_waits_out_a_bench_a_full_card_and_a_run_of_crashes() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.bench(&card).await;
    let job = engine.submit(persistent(), window(1)).unwrap().job_id;
    stepped.pass(MINUTE).await;
    card.state().others = 79 * GIB;
    card.state().fails_its_test = false;
    stepped.pass(MINUTE).await;
    assert_eq!(engine.status().jobs.len(), 1);
    card.state().script.extend([Crash; 7]);
    card.state().others = 0;
    stepped.drive(proved(&engine, &job)).await;
    assert!(card.state().script.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_persistent_post_waits_for_a_benched_card_though_another_is_too_small_for_good() {
    let (mut stepped, [large, _]) = SteppedEngine::with_cards([80, 4]);
    let engine = stepped.engine.clone();
    large.state().fails_its_test = true;
    stepped.until(|status| status.devices[0].benched).await;
    let job = engine.submit(persistent(), window(1)).unwrap().job_id;
    stepped.pass(MINUTE).await;
    large.state().fails_its_test = false;
    stepped.drive(proved(&engine, &job)).await;
}

#[tokio::test(start_paused = true)]
async fn a_persistent_post_does_not_wait_for_what_cannot_pass() {
    let without_posts = DeviceSpec { kinds: vec![PoRep], ..spec(&FakeCard::new(80)) };
    for (device, words) in [(spec(&FakeCard::new(4)), "MiB of VRAM"), (without_posts, "no card is set")] {
        let mut stepped = SteppedEngine::new(settings(), vec![device]);
        let error = stepped.drive(stepped.engine.clone().prove(persistent(), window(1))).await.unwrap_err();
        assert!(error.message.contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_waiting_ends_with_the_daemon_and_after_half_an_hour_without_a_caller() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.bench(&card).await;
    let unattended = engine.submit(persistent(), window(1)).unwrap().job_id;
    let awaited = tokio::spawn({
        let engine = engine.clone();
        async move { engine.prove(persistent(), window(2)).await }
    });
    for _ in 0..4 {
        stepped.pass(8 * MINUTE).await;
    }
    assert_eq!(engine.wait(&unattended, None).await.unwrap_err().cause, Cause::Device);
    assert!(!awaited.is_finished());
    stepped.drive(engine.stop(60 * MINUTE)).await;
    assert_eq!(awaited.await.unwrap().unwrap_err().cause, Cause::Stopping);
}
