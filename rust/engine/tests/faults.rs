//! Cards that crash, hang and give wrong sums, and files that are bad.

use std::os::unix::net::UnixStream;

use super::fake_card::Behaviour::{self, *};
use super::stepped::SteppedEngine;
use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind::*;
use crate::gpu::worker::{Timeouts, Worker, serve};
use crate::groth16::Basis;

fn plant(card: &FakeCard, script: &[Behaviour]) {
    card.state().script.extend(script);
}

#[tokio::test]
async fn each_fault_is_told_apart_and_the_caller_still_gets_a_proof() {
    for (behaviour, counts, opens, loads) in
        [(Crash, [1, 0, 0], 2, 2), (WrongSum, [0, 1, 0], 1, 1), (Damage, [0, 0, 1], 1, 2)]
    {
        let (engine, [card]) = start(settings(), [80]);
        plant(&card, &[behaviour]);
        engine.prove("", window(1)).await.unwrap();
        assert_eq!((faults(&engine, 0), engine.status().retries > 0), (counts.into(), true), "{behaviour:?}");
        let state = card.state();
        assert_eq!((state.opens, state.loads.len()), (opens, loads), "{behaviour:?}");
    }
}

#[tokio::test]
async fn a_hung_worker_is_replaced_and_winning_post_is_warm_again() {
    let card = FakeCard::new(80);
    let behind_a_socket = card.clone();
    let opener = Box::new(move || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let backend = behind_a_socket.open();
        std::thread::spawn(|| serve(theirs, backend));
        let timeouts = Timeouts { opening: Duration::from_secs(60), step: Duration::from_secs(3) };
        Ok(Box::new(Worker::over(ours, None, timeouts)?) as _)
    });
    let engine = start_with(settings(), vec![DeviceSpec { opener, ..spec(&card) }]);
    engine.preload(circuit(WinningPoSt)).await.unwrap();
    plant(&card, &[Hang]);
    engine.prove("", window(1)).await.unwrap();
    let device = engine.status().devices.remove(0);
    assert!(device.last_fault.unwrap().contains("hangs") && device.placements.len() == 2);
    assert_eq!(faults(&engine, 0), [1, 0, 0]);
}

#[tokio::test]
async fn a_wrong_proof_never_leaves_and_attempts_run_out() {
    for (script, words) in [(&[WrongSum; 8][..], "does not verify"), (&[Crash; 3], "after 3 attempts: it crashed")] {
        let (engine, [card]) = start(settings(), [80]);
        plant(&card, script);
        let error = engine.prove("", window(1)).await.unwrap_err();
        assert!(error.cause == Cause::Device && error.message.contains(words), "{error}");
        engine.prove("", window(2)).await.unwrap();
    }
}

#[tokio::test]
async fn a_bad_file_is_named_and_no_card_is_blamed() {
    let (engine, cards) = start(settings(), [80, 80]);
    cards.iter().for_each(|card| card.state().bad_file = Some(Basis::Coefficient));
    engine.preload(circuit(WindowPoSt)).await.unwrap();
    let error = engine.prove("", window(1)).await.unwrap_err();
    assert!(error.cause == Cause::Parameters && error.message.starts_with("wpost is damaged"), "{error}");
    assert_eq!([0, 1].map(|device| faults(&engine, device)), [[0; 3]; 2]);
    cards.iter().for_each(|card| card.state().bad_file = None);
    engine.prove("", window(2)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_card_that_keeps_failing_is_benched_while_the_other_proves() {
    for behaviour in [WrongSum, Crash, Damage] {
        let (mut stepped, [_, bad]) = SteppedEngine::with_cards([80, 80]);
        let engine = stepped.engine.clone();
        stepped.drive(engine.preload(circuit(WindowPoSt))).await.unwrap();
        plant(&bad, &[behaviour; 999]);
        for seed in (0..99).take_while(|_| !engine.status().devices[1].benched) {
            stepped.drive(futures::future::try_join_all([0, 1].map(|_| engine.prove("", window(seed))))).await.unwrap();
        }
        assert!(engine.status().devices[1].benched && faults(&engine, 0) == [0; 3], "{behaviour:?}");
        stepped.until(|_| bad.state().provers.is_empty()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_post_is_redone_on_a_card_that_must_load_the_circuit_first() {
    let (mut stepped, [bad, good]) = SteppedEngine::with_cards([80, 80]);
    let engine = stepped.engine.clone();
    stepped.until(|status| status.devices.iter().all(|device| device.total_bytes > 0)).await;
    good.state().others = 80 * GIB;
    stepped.drive(engine.preload(circuit(WindowPoSt))).await.unwrap();
    good.state().others = 0;
    plant(&bad, &[WrongSum; 999]);
    stepped.drive(engine.prove("", window(1))).await.unwrap();
    // The bad card has its first attempt, and repeats it once to show its fault.
    assert_eq!([&bad, &good].map(|card| card.state().quotients.len()), [2, 1]);
}

#[tokio::test]
async fn a_panic_outside_a_step_is_a_crash_and_the_device_is_opened_afresh() {
    let (engine, [card]) = start(settings(), [80]);
    let cancelled = stuck(&engine, &card, WindowPoSt).await;
    let waiting = engine.submit("", request(PoRep, 1)).unwrap().job_id;
    card.state().panics_at_release = true;
    engine.cancel(&cancelled, "a test").await.unwrap();
    proved(&engine, &waiting).await;
    assert_eq!(card.state().opens, 2);

    card.state().panics_at_release = true;
    engine.evict(circuit(PoRep)).await.unwrap();
    engine.prove("", request(PoRep, 2)).await.unwrap();
    assert_eq!(faults(&engine, 0), [2, 0, 0]);
    assert_eq!(engine.status().devices.remove(0).last_fault.unwrap(), "panicked: a planted panic");
}

#[tokio::test]
async fn with_every_card_benched_jobs_fail_until_one_passes_its_test() {
    let (engine, [card]) =
        start(Settings { delays: Delays { bench: Duration::from_millis(20), ..delays() }, ..settings() }, [80]);
    card.state().fails_its_test = true;
    plant(&card, &[Crash]);
    for seed in [1, 2] {
        let error = engine.prove("", window(seed)).await.unwrap_err();
        assert!(error.cause == Cause::Device && error.message.ends_with("the last: it failed its test"), "{error}");
    }
    card.state().fails_its_test = false;
    until(&engine, |status| !status.devices[0].benched).await;
    engine.prove("", window(3)).await.unwrap();
}

#[tokio::test]
async fn one_bad_card_does_not_stop_the_start() {
    let cards = [80, 80].map(FakeCard::new);
    cards[0].state().fails_its_test = true;
    let engine = start_with(settings(), cards.iter().map(spec).collect());
    engine.prove("", window(1)).await.unwrap();
    until(&engine, |status| status.devices[0].benched).await;
    assert_eq!(Engine::start(settings(), vec![spec(&cards[0])]).err(), Some(failure!(Device, "it failed its test")));
}

#[tokio::test]
async fn a_card_that_other_programs_have_filled_is_not_blamed() {
    let (engine, [card]) = start(settings(), [80]);
    engine.preload(circuit(WindowPoSt)).await.unwrap();
    card.state().others = 80 * GIB;
    plant(&card, &[Crash]);
    assert_eq!(engine.prove("", window(1)).await, Err(failure!(Memory, "card 0: no room for a context")));
    card.state().others = 0;
    until(&engine, |status| !status.devices[0].placements.is_empty()).await;
    engine.prove("", window(2)).await.unwrap();
    assert_eq!(faults(&engine, 0), [1, 0, 0]);
}

#[tokio::test]
async fn after_a_crash_the_preloaded_circuits_are_loaded_again_in_the_same_order() {
    let (engine, [card]) = start(settings(), [32]);
    engine.preload_all([WindowPoSt, PoRep, WinningPoSt].map(circuit).into()).await;
    plant(&card, &[Crash]);
    engine.prove("", request(PoRep, 1)).await.unwrap();
    until(&engine, |status| status.circuits.iter().all(|circuit| circuit.devices == 1)).await;
    assert_eq!(card.state().loads, [WinningPoSt, PoRep, WindowPoSt].repeat(2));
}
