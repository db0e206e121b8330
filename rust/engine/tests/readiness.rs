//! Files that come and go while the engine runs, and what it says of each circuit.

use super::stepped::SteppedEngine;
use super::*;
use crate::engine::policy::Urgency;
use crate::engine::status::Digest;
use crate::filecoin::Kind::*;

fn ready_kinds(engine: &Engine) -> Vec<Kind> {
    let readiness = engine.status().readiness;
    assert!(readiness.len() == 20 && readiness.values().all(|circuit| circuit.ready == circuit.reason.is_none()));
    Kind::ALL.into_iter().filter(|&kind| readiness[&circuit(kind).to_string()].ready).collect()
}

#[tokio::test(start_paused = true)]
async fn files_that_arrive_late_are_ready_and_winning_post_is_loaded() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.files.folder().missing = vec![WindowPoSt, WinningPoSt];
    stepped.pass(Duration::from_secs(1)).await;
    assert_eq!(ready_kinds(&engine), [PoRep, Snap]);

    stepped.files.folder().missing.clear();
    stepped.pass(Duration::from_secs(1)).await;
    assert_eq!(ready_kinds(&engine), Kind::ALL);
    tokio::spawn(async move { engine.keep_warm().await });
    stepped.until(|_| card.state().loads == [WinningPoSt]).await;
}

#[tokio::test(start_paused = true)]
async fn without_a_card_only_winning_post_is_ready_and_in_a_stop_only_the_posts() {
    let (mut stepped, [card]) = SteppedEngine::with(Settings { has_cpu_backup: true, ..settings() }, [80]);
    let engine = stepped.engine.clone();
    card.state().others = 80 * GIB;
    stepped.pass(Duration::from_secs(1)).await;
    assert_eq!(ready_kinds(&engine), [WinningPoSt]);
    card.state().others = 0;
    stepped.pass(Duration::from_secs(1)).await;
    assert_eq!(ready_kinds(&engine), Kind::ALL);

    stepped.bench(&card).await;
    assert_eq!(ready_kinds(&engine), [WinningPoSt]);
    card.state().fails_its_test = false;
    stepped.until(|status| !status.devices[0].benched).await;
    engine.shared.admission.narrow_to(Some(Urgency::Window));
    assert_eq!(ready_kinds(&engine), [WindowPoSt, WinningPoSt]);
}

#[tokio::test(start_paused = true)]
async fn only_a_digest_that_was_read_and_is_wrong_makes_a_circuit_unready() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.files.folder().digests =
        Some(vec![Ok(Err(failure!(Parameters, "wrong"))), Err(failure!(Parameters, "EIO"))]);
    stepped.pass(Duration::from_secs(1)).await;
    assert_eq!((engine.status().digests["wpost-2k"], ready_kinds(&engine)), (Digest::Checking, Kind::ALL.into()));
    stepped.until(|status| status.digests["wpost-2k"] == Digest::Wrong).await;
    assert_eq!(
        (engine.status().digests["snap-2k"], ready_kinds(&engine)),
        (Digest::Mainnet, vec![PoRep, Snap, WinningPoSt])
    );
}

#[tokio::test(start_paused = true)]
async fn a_post_whose_files_have_gone_is_missed_and_sealing_only_if_it_is_preloaded() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    let mut unready_without = async |missing: &[Kind]| {
        stepped.files.folder().missing = missing.into();
        stepped.pass(Duration::from_secs(1)).await;
        let reasons = stepped.engine.status().unready_reasons;
        reasons.iter().map(|reason| reason.split(':').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert!(unready_without(&[]).await.is_empty() && unready_without(&[Snap]).await.is_empty());
    assert_eq!(unready_without(&[WindowPoSt, WinningPoSt]).await, ["winning-2k", "wpost-2k"]);
    engine.configure_preloads(&[circuit(Snap)]);
    assert_eq!(unready_without(&[Snap]).await, ["snap-2k"]);
}

#[tokio::test(start_paused = true)]
async fn a_preload_that_finds_no_room_is_not_ready_until_a_later_attempt_has_loaded_it() {
    let delays = Delays { preload: Duration::from_secs(2), ..delays() };
    let (mut stepped, [card]) = SteppedEngine::with(Settings { delays, ..settings() }, [80]);
    let engine = stepped.engine.clone();
    stepped.pass(Duration::from_secs(1)).await;
    card.state().others = 78 * GIB;
    let new = engine.configure_preloads(&[circuit(PoRep)]);
    let is_pending = || engine.status().unready_reasons == ["porep-2k: its preload has not ended yet"];
    assert!(is_pending() && ready_kinds(&engine).contains(&PoRep));
    stepped.drive(engine.preload_all(new)).await;
    let reasons = engine.status().unready_reasons;
    assert!(
        matches!(&reasons[..], [reason] if reason.contains("preload failed") && reason.contains("VRAM")),
        "{reasons:?}"
    );

    engine.shared.preloads.note_new_files(circuit(PoRep));
    assert!(is_pending());

    card.state().others = 0;
    tokio::spawn(async move { engine.keep_warm().await });
    stepped.until(|status| status.unready_reasons.is_empty()).await;
    assert_eq!(card.state().loads.last(), Some(&PoRep));
}

#[tokio::test(start_paused = true)]
async fn beside_aria2s_control_file_only_mainnets_digest_makes_a_file_usable() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    stepped.files.folder().has_control_files = true;
    stepped.files.folder().digests = Some(vec![Ok(Err(failure!(Parameters, "wrong")))]);
    stepped.pass(Duration::from_secs(3)).await;
    let status = stepped.engine.status();
    assert_eq!(ready_kinds(&stepped.engine), [PoRep, Snap, WinningPoSt]);
    assert!(
        status.readiness["wpost-2k"].reason.as_ref().unwrap().contains("unfinished")
            && status.damaged_files().count() == 0
    );
}
