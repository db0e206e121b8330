//! A card finds a WindowPoSt's wrong paths. Neither a bad request nor a faulty card puts the blame on the other.

use super::stepped::SteppedEngine;
use super::*;
use crate::engine::Caller;
use crate::failure::{Cause, Failure};
use crate::filecoin::Kind::WindowPoSt;
use crate::filecoin::Statement;

/// The byte of a vanilla proof that is in comm_r, and one that is in a sibling.
const COMM_R: usize = 8;
const SIBLING: usize = 300;

/// With these bytes of these sectors changed, and with the error that the host's own check gives.
fn spoilt(changes: &[(usize, usize)]) -> (Request, Failure) {
    let mut request = window(1);
    changes.iter().for_each(|&(sector, byte)| request.vanilla_proofs[sector][byte] ^= 1);
    let error = Statement::read(&request).unwrap().check(&|| false).unwrap_err();
    assert_eq!((error.cause, error.message.matches("sector ").count()), (Cause::Input, changes.len()), "{error}");
    (request, error)
}

async fn loaded<const N: usize>(gib: [u64; N]) -> (SteppedEngine, Arc<Engine>, [FakeCard; N]) {
    let (mut stepped, cards) = SteppedEngine::with_cards(gib);
    let engine = stepped.engine.clone();
    stepped.drive(engine.preload(circuit(WindowPoSt))).await.unwrap();
    (stepped, engine, cards)
}

fn persistent() -> Caller {
    Caller { is_persistent: true, ..Caller::default() }
}

#[tokio::test(start_paused = true)]
async fn the_host_does_not_check_a_good_request() {
    let (mut stepped, engine, _) = loaded([80]).await;
    let proof = stepped.drive(engine.prove("", window(1))).await.unwrap();
    assert!(proof.micros.contains_key("synthesis") && !proof.micros.contains_key("check"), "{:?}", proof.micros);
}

#[tokio::test(start_paused = true)]
async fn every_bad_sector_is_named_and_no_card_is_blamed() {
    let (mut stepped, engine, [card]) = loaded([80]).await;
    for (changes, reaches_card) in
        [(&[(1, SIBLING)][..], true), (&[(0, SIBLING), (1, SIBLING)], true), (&[(0, SIBLING), (1, COMM_R)], false)]
    {
        let (request, error) = spoilt(changes);
        card.state().witnesses.clear();
        assert_eq!(stepped.drive(engine.prove("", request)).await, Err(error));
        assert_eq!(!card.state().witnesses.is_empty(), reaches_card);
    }
    assert!(card.state().quotients.is_empty());
    stepped.drive(engine.prove("", window(2))).await.unwrap();
    assert_eq!((faults(&engine, 0), engine.status().retries), (vec![0; 3], 0));
}

#[tokio::test(start_paused = true)]
async fn a_card_that_calls_a_good_sector_bad_is_blamed_and_the_request_is_not() {
    let (mut stepped, engine, [card]) = loaded([80]).await;
    card.state().false_alarms = 1;
    stepped.drive(engine.prove("", window(1))).await.unwrap();
    assert_eq!(faults(&engine, 0), [0, 1, 0]);

    card.state().false_alarms = usize::MAX;
    let error = stepped.drive(engine.prove("", window(1))).await.unwrap_err();
    assert!(error.cause == Cause::Device && error.message.contains("the request is good"), "{error}");

    // It calls sector 0 bad, and misses sector 1.
    let (request, error) = spoilt(&[(1, SIBLING)]);
    assert_eq!(stepped.drive(engine.prove("", request)).await, Err(error));
}

#[tokio::test(start_paused = true)]
async fn a_card_that_calls_every_request_bad_leaves_the_proof_to_another() {
    let (mut stepped, engine, [bad, _]) = loaded([80, 80]).await;
    bad.state().false_alarms = usize::MAX;
    stepped.drive(engine.prove("", window(1))).await.unwrap();
    assert_eq!([0, 1].map(|device| faults(&engine, device)), [[0, 1, 0], [0; 3]]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_whose_proof_does_not_verify_is_named_before_anything_is_redone() {
    let (mut stepped, engine, [card]) = loaded([80]).await;
    card.state().misses_broken_blocks = true;
    let (request, error) = spoilt(&[(0, SIBLING)]);
    assert_eq!(stepped.drive(engine.prove("", request)).await, Err(error));
    assert_eq!((card.state().quotients.len(), faults(&engine, 0)), (1, vec![0; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_does_not_wait_for_a_benched_card_or_behind_those_that_do() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.bench(&card).await;
    let (request, error) = spoilt(&[(0, SIBLING)]);
    for caller in [Caller::default(), persistent()] {
        assert_eq!(stepped.drive(engine.prove(caller, request.clone())).await, Err(error.clone()));
    }
    // These take both permits.
    for seed in [2, 3] {
        engine.submit(persistent(), window(seed)).unwrap();
    }
    stepped.pass(Duration::from_secs(60)).await;
    assert_eq!(stepped.drive(engine.prove(persistent(), request)).await, Err(error));
    assert_eq!(engine.status().jobs.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_is_named_though_its_file_hangs_or_is_missing() {
    let (request, error) = spoilt(&[(0, SIBLING)]);
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.files.folder().missing.push(WindowPoSt);
    assert_eq!(stepped.drive(engine.prove("", request.clone())).await, Err(error.clone()));
    stepped.files.folder().missing.clear();
    stepped.hung_files = Some(WindowPoSt);
    assert_eq!(stepped.drive(engine.prove("", request)).await, Err(error));
}
