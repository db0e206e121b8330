//! Small cards, several cards and other programs.

use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind::*;

#[tokio::test]
async fn unequal_cards_share_a_proof_and_one_cache() {
    let (engine, cards) = start(settings(), [80, 24, 16, 5]);
    let id = circuit(PoRep);
    assert_eq!(engine.preload(id).await, Ok(false));
    let expected = [Some([42.0, 0.0, 0.0]), Some([13.5, 28.5, 28.5]), Some([6.0, 36.0, 36.0]), None];
    assert_eq!([0, 1, 2, 3].map(|device| placed(&engine, device, PoRep)), expected);
    until(&engine, |status| status.circuits[0].host_bytes == 36 * GIB).await;

    cards.iter().for_each(|card| card.state().blocks_tasks = Some(PoRep));
    let job = stuck(&engine, &cards[0], PoRep).await;
    until(&engine, |status| status.devices[..3].iter().all(|device| device.job.as_ref() == Some(&job))).await;
    cards.iter().for_each(|card| card.state().blocks_tasks = None);
    proved(&engine, &job).await;

    assert_eq!((engine.evict(id).await, engine.evict(id).await), (Ok(3 * 42 * GIB), Ok(0)));
    assert!(cards.iter().all(|card| card.state().provers.is_empty()));
    until(&engine, |status| status.memory.reserved_bytes == 0 && status.circuits.is_empty()).await;
}

#[tokio::test]
async fn below_the_minimum_a_circuit_is_refused_with_the_numbers_and_evicts_nothing() {
    let card = FakeCard::new(80);
    let engine = start_with(settings(), vec![DeviceSpec { vram_limit: Some(6 * GIB), ..spec(&card) }]);
    engine.preload(circuit(WinningPoSt)).await.unwrap();
    let error = engine.prove("", window(1)).await.unwrap_err();
    assert_eq!(error.cause, Cause::Memory);
    assert!(error.message.contains("needs at least 6144 MiB") && error.message.contains("can give 5544"), "{error}");
    assert_eq!(engine.status().readiness["wpost-2k"].reason, Some(error.message));
    assert!(engine.status().devices[0].placements[0].workspace_bytes > 0 && card.state().loads == [WinningPoSt]);
}

#[tokio::test]
async fn room_that_is_taken_away_is_planned_again_and_so_is_room_that_returns() {
    let (engine, [card]) =
        start(Settings { delays: Delays { replan: Duration::ZERO, ..delays() }, ..settings() }, [80]);
    card.state().others_at_next_placement = Some(64 * GIB);
    engine.prove("", request(PoRep, 1)).await.unwrap();
    assert_eq!((placed(&engine, 0, PoRep), card.state().loads.len()), (Some([6.0, 36.0, 36.0]), 2));
    card.state().others = 0;
    engine.prove("", request(PoRep, 2)).await.unwrap();
    assert_eq!((placed(&engine, 0, PoRep), card.state().loads.len()), (Some([42.0, 0.0, 0.0]), 2));
    until(&engine, |status| status.circuits[0].host_bytes == 0).await;
}

#[tokio::test]
async fn circuits_that_are_preloaded_together_both_stay_loaded() {
    let (engine, [card]) = start(settings(), [24]);
    engine.preload_all([WindowPoSt, PoRep].map(circuit).into()).await;
    for kind in [PoRep, WindowPoSt, PoRep] {
        engine.prove("", request(kind, 1)).await.unwrap();
    }
    assert_eq!(card.state().loads, [PoRep, WindowPoSt]);
}

#[tokio::test]
async fn only_an_idle_circuit_leaves_just_to_spare_another_from_streaming() {
    for (min_idle, porep, snap) in [(3600, Some([42.0, 0.0, 0.0]), [25.5, 1.5, 1.5]), (0, None, [27.0, 0.0, 0.0])] {
        let (engine, _) = start(Settings { min_idle: Duration::from_secs(min_idle), ..settings() }, [79]);
        for kind in [PoRep, Snap] {
            engine.prove("", request(kind, 1)).await.unwrap();
        }
        assert_eq!((placed(&engine, 0, PoRep), placed(&engine, 0, Snap)), (porep, Some(snap)));
    }
}

#[tokio::test]
async fn a_card_is_kept_for_its_kinds() {
    let cards = [80, 80].map(FakeCard::new);
    let only = |card, kind| DeviceSpec { kinds: vec![kind], ..spec(card) };
    let engine = start_with(settings(), vec![only(&cards[0], WindowPoSt), only(&cards[1], WinningPoSt)]);
    for kind in [WindowPoSt, WinningPoSt] {
        engine.prove("", request(kind, 1)).await.unwrap();
    }
    assert_eq!(cards.each_ref().map(|card| card.state().loads.clone()), [[WindowPoSt], [WinningPoSt]]);
    let error = engine.prove("", request(PoRep, 1)).await.unwrap_err();
    assert_eq!(error.to_string(), "device fault: no card is set to take porep (gpus.devices)");
}

#[tokio::test]
async fn queued_poreps_do_not_keep_the_card_for_snap_idle() {
    let cards = [80, 80].map(FakeCard::new);
    let only = |card, kind| DeviceSpec { kinds: vec![kind], ..spec(card) };
    let engine = start_with(settings(), vec![only(&cards[0], PoRep), only(&cards[1], Snap)]);
    stuck(&engine, &cards[0], PoRep).await;
    for seed in [1, 2] {
        engine.submit("", request(PoRep, seed)).unwrap();
    }
    until(&engine, |status| in_phase(status, Phase::Proving) == 2 && in_phase(status, Phase::Queued) == 1).await;
    engine.prove("", request(Snap, 1)).await.unwrap();
    assert_eq!(engine.status().jobs.len(), 3);
}
