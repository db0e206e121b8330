//! The CPU backup for WinningPoSt.

use tokio::time::Instant;

use super::fake_card::Behaviour::*;
use super::stepped::SteppedEngine;
use super::*;
use crate::cpu::CpuMultiples;
use crate::engine::Proof;
use crate::engine::status::BackupTotals;
use crate::failure::{Cause, Result};
use crate::filecoin::Kind::*;
use crate::filecoin::test_params;
use crate::groth16::Basis;

/// Far longer than a proof takes on the stepped engine, and shorter than a bench.
const HEAD_START: Duration = Duration::from_secs(60);

async fn warm(has_cpu_backup: bool) -> (SteppedEngine, FakeCard) {
    let settings = Settings { has_cpu_backup, delays: Delays { backup: HEAD_START, ..delays() }, ..settings() };
    let (mut stepped, [card]) = SteppedEngine::with(settings, [80]);
    stepped.drive(stepped.engine.clone().warm_up()).await;
    (stepped, card)
}

/// With whether the cards had their head start.
async fn prove(stepped: &mut SteppedEngine) -> (Result<Proof>, bool) {
    let began = Instant::now();
    let outcome = stepped.drive(stepped.engine.clone().prove("", request(WinningPoSt, 1))).await;
    (outcome, began.elapsed() >= HEAD_START)
}

fn backups(stepped: &SteppedEngine) -> [u64; 2] {
    let BackupTotals { started, won } = stepped.engine.status().cpu_backups;
    [started, won]
}

#[tokio::test(start_paused = true)]
async fn the_cpu_waits_for_a_sound_card_and_takes_over_from_one_that_makes_no_progress() {
    let (mut stepped, card) = warm(true).await;
    assert!(matches!(prove(&mut stepped).await, (Ok(_), false)) && backups(&stepped) == [0, 0]);
    card.state().blocks_tasks = Some(WinningPoSt);
    assert!(matches!(prove(&mut stepped).await, (Ok(_), true)) && backups(&stepped) == [1, 1]);
    let engine = stepped.engine.clone();
    stepped.until(|_| engine.shared.scheduler.has_no_work()).await;
}

#[tokio::test(start_paused = true)]
async fn behind_a_frozen_worker_only_the_first_proof_waits() {
    let (mut stepped, _card) = warm(true).await;
    stepped.frozen_devices = vec![0];
    assert!(matches!(prove(&mut stepped).await, (Ok(_), true)));
    assert!(matches!(prove(&mut stepped).await, (Ok(_), false)) && backups(&stepped) == [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_cpu_begins_at_once_if_the_card_is_benched_or_cannot_be_opened_again() {
    let (mut stepped, card) = warm(true).await;
    stepped.bench(&card).await;
    assert!(matches!(prove(&mut stepped).await, (Ok(_), false)) && backups(&stepped) == [1, 1]);

    let (mut stepped, card) = warm(true).await;
    card.state().script.push_back(Crash);
    card.state().others = 80 * GIB;
    assert!(matches!(prove(&mut stepped).await, (Ok(_), false)) && backups(&stepped) == [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_proof_of_the_cpu_never_leaves_and_the_card_may_still_win() {
    let (mut stepped, card) = warm(true).await;
    stepped.files.folder().spoils_backup = true;
    stepped.bench(&card).await;
    let error = prove(&mut stepped).await.0.unwrap_err();
    assert!(error.cause == Cause::Device && error.message.contains("on the CPU: bad parameters"), "{error}");
    card.state().fails_its_test = false;
    assert!(prove(&mut stepped).await.0.is_ok() && backups(&stepped) == [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_backup_can_be_turned_off() {
    let (mut stepped, card) = warm(false).await;
    stepped.bench(&card).await;
    assert!(prove(&mut stepped).await.0.is_err() && backups(&stepped) == [0, 0]);
}

#[tokio::test]
async fn the_real_cpu_proves_from_a_real_file() {
    arm_deadline();
    let id = circuit(WinningPoSt);
    let folder = tempfile::tempdir().unwrap();
    let template = id.template().unwrap();
    test_params::write(folder.path(), id, Basis::Evaluation, &template, &CpuMultiples::new(8), &|_| ()).unwrap();
    let settings = Settings::new(ParamCache::with_any_keys(folder.path()), 4 * GIB);
    let sealing_card = DeviceSpec { kinds: vec![PoRep], ..spec(&FakeCard::new(80)) };
    let engine = Engine::start(settings, vec![sealing_card]).unwrap();
    assert!(engine.prove("", request(WinningPoSt, 1)).await.unwrap().time("backup") > Duration::ZERO);
}
