//! A PoSt is tried before it is refused, and may wait out trouble.

use tokio::time::Instant;

use super::fake_card::Behaviour::*;
use super::fake_files::Prepared;
use super::stepped::SteppedEngine;
use super::*;
use crate::engine::Caller;
use crate::failure::Cause;
use crate::filecoin::Kind::*;
use crate::groth16::Basis;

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
async fn the_waiting_ends_with_the_jobs_patience_and_with_the_daemon() {
    for is_card_at_fault in [true, false] {
        let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
        let engine = stepped.engine.clone();
        if is_card_at_fault {
            stepped.bench(&card).await;
        } else {
            stepped.hung_files = Some(WindowPoSt);
        }
        let patient = [2, 3].map(|seed| engine.submit(persistent(), window(seed)).unwrap().job_id);
        let began = Instant::now();
        let error = stepped.drive(engine.prove(Caller { patience: Some(5 * MINUTE), ..persistent() }, window(1))).await;
        assert!(error.unwrap_err().message.starts_with("after 5m: ") && began.elapsed() < 6 * MINUTE);
        assert_eq!(engine.status().jobs.len(), 2);

        stepped.drive(engine.stop(None)).await;
        for job in patient {
            assert_eq!(engine.wait(&job, None).await.unwrap_err().cause, Cause::Stopping);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_winning_post_outlives_its_epoch() {
    let delays = Delays::default();
    let (mut stepped, [card]) = SteppedEngine::with(Settings { delays, ..settings() }, [80]);
    card.state().blocks_tasks = Some(WinningPoSt);
    let began = Instant::now();
    let error = stepped.drive(stepped.engine.clone().prove(persistent(), request(WinningPoSt, 1))).await.unwrap_err();
    assert!(error.message.contains("within its epoch") && began.elapsed().as_secs() == 30, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_post_of_limited_patience_waits_for_a_folder_that_is_away_or_fails_but_not_for_one_file_that_never_was() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let (engine, files) = (stepped.engine.clone(), stepped.files.clone());
    let patient = || Caller { patience: Some(5 * MINUTE), ..persistent() };
    files.folder().missing = Kind::ALL.into();
    let job = engine.submit(patient(), request(WinningPoSt, 1)).unwrap().job_id;
    stepped.pass(Duration::from_secs(3)).await;
    files.folder().missing = vec![WindowPoSt];
    stepped.drive(proved(&engine, &job)).await;
    assert!(!stepped.drive(engine.prove(patient(), window(1))).await.unwrap_err().message.starts_with("after"));

    files.folder().missing.clear();
    stepped.pass(Duration::from_secs(1)).await;
    files.folder().missing = vec![WindowPoSt];
    stepped.drive(engine.prove(persistent(), window(1))).await.unwrap_err();
    let job = engine.submit(patient(), window(1)).unwrap().job_id;
    stepped.pass(MINUTE).await;
    files.folder().missing.clear();
    files.folder().failing_reads = [(Basis::Coefficient, usize::MAX)].into();
    stepped.pass(MINUTE).await;
    assert!(engine.status().files[0].failed_reads > 9 && engine.status().readiness["wpost-2k"].ready);
    files.folder().failing_reads.clear();
    stepped.drive(proved(&engine, &job)).await;
}

#[tokio::test(start_paused = true)]
async fn a_prepared_file_that_could_not_be_read_is_not_remembered_as_damaged() {
    for lacks_params in [true, false] {
        let (mut stepped, _) = SteppedEngine::with_cards([80]);
        let (engine, files) = (stepped.engine.clone(), stepped.files.clone());
        files.folder().lacks_params = lacks_params;
        files.folder().prepared = Some(Prepared::Sound(1));
        files.folder().failing_reads = [(Basis::Evaluation, usize::MAX)].into();
        assert_eq!(stepped.drive(engine.prove("", request(PoRep, 1))).await.is_err(), lacks_params);
        files.folder().failing_reads.clear();
        assert!(engine.status().prepared_errors.is_empty() && engine.status().readiness["porep-2k"].ready);
        stepped.until(|status| status.circuits[0].prepared).await;
        stepped.drive(engine.prove("", request(PoRep, 2))).await.unwrap();
    }
}
