//! Bases that come through the segment cache: small hosts, circuits that take turns, and files that hang or fail.
//! A fake segment has 0.75 GiB, a PoRep 56 of them, a Snap 36 and a WindowPoSt 64.

use tokio::time::Instant;

use super::fake_files::Prepared;
use super::host::Host;
use super::stepped::{Disk, SteppedEngine};
use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind::*;
use crate::groth16::Basis;

#[tokio::test(start_paused = true)]
async fn a_card_that_holds_everything_needs_few_buffers_and_keeps_none() {
    let mut host = Host::new(80, 128);
    let job = host.submit(PoRep);
    let engine = host.engine.clone();
    host.stepped
        .until(|status| {
            assert!(status.memory.reserved_bytes < 9 * SEGMENT_BYTES as u64 + 2 * GIB);
            status.jobs.is_empty()
        })
        .await;
    proved(&engine, &job).await;
    host.stepped.until(|status| status.memory.reserved_bytes < SEGMENT_BYTES as u64).await;
    assert_eq!(host.take_reads(), 56);
}

#[tokio::test(start_paused = true)]
async fn a_first_proof_begins_before_its_file_has_been_read_and_reads_it_once() {
    for (kind, segments) in [(PoRep, 56), (WindowPoSt, 64)] {
        let mut host = Host::new(24, 20);
        host.stepped.disk = Disk::Slow;
        let job = host.submit(kind);
        host.stepped.until(|_| !host.card.state().quotients.is_empty()).await;
        let before_the_quotient = host.take_reads();
        host.await_proof(&job).await;
        assert!(before_the_quotient < 30, "{kind:?}: {before_the_quotient}");
        assert_eq!(before_the_quotient + host.take_reads(), segments, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_segments_are_read_while_the_tables_are_made_and_not_again() {
    for (kind, segments) in [(PoRep, 56), (WindowPoSt, 64)] {
        let mut host = Host::new(24, 20);
        host.card.state().blocks_loads = Some(kind);
        let job = host.submit(kind);
        host.stepped.pass(Duration::from_secs(5)).await;
        assert_eq!(host.stepped.files.folder().reads.get(&kind), Some(&(0..8).collect()), "{kind:?}");
        host.card.state().blocks_loads = None;
        host.await_proof(&job).await;
        assert_eq!(host.take_reads(), segments, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_makes_its_tables_takes_no_buffers_from_one_that_loads_the_same_file() {
    let (mut stepped, cards) = SteppedEngine::with(Settings { budget: 20 * GIB, ..settings() }, [80, 80]);
    cards[0].state().blocks_loads = Some(PoRep);
    let engine = stepped.engine.clone();
    let job = engine.submit("", request(PoRep, 1)).unwrap().job_id;
    stepped.drive(proved(&engine, &job)).await;
    assert!(cards[0].state().loads == [PoRep] && cards[0].state().finished.is_empty());
}

#[tokio::test(start_paused = true)]
async fn porep_and_snap_take_turns_in_vram_and_reread_only_what_the_cache_cannot_hold() {
    for budget in [128, 59] {
        let mut host = Host::new(24, budget);
        host.stepped.disk = Disk::Slow;
        for pair in 0..4 {
            host.take_reads();
            for (kind, h_gib) in [(PoRep, 12.0), (Snap, 9.0)] {
                host.prove(kind).await;
                assert!(placed(&host.engine, 0, kind).unwrap()[0] >= h_gib, "{kind:?} of pair {pair}");
            }
        }
        let [reads, cached] = [host.take_reads(), host.cached_segments()];
        assert!(reads <= 56 + 36 - cached + 4 && (reads == 0) == (budget == 128), "{reads} read, {cached} cached");
        assert_eq!(host.card.state().loads, [PoRep, Snap]);
    }
}

#[tokio::test(start_paused = true)]
async fn queued_jobs_share_one_pass_over_the_bases() {
    for budget in [128, 20] {
        let mut host = Host::new(24, budget);
        host.stepped.files.folder().missing = vec![Snap, WindowPoSt];
        host.preload(PoRep).await;
        host.stepped.disk = Disk::Slow;
        let mut jobs = vec![host.stick(PoRep).await];
        jobs.extend([(); 3].map(|()| host.submit(PoRep)));
        host.stepped.until(|status| in_phase(status, Phase::Proving) == 4).await;
        let [_, cached] = [host.take_reads(), host.cached_segments()];
        let uploads = host.card.state().uploads;
        host.card.state().blocks_tasks = None;
        for job in jobs {
            host.await_proof(&job).await;
        }

        // 38 segments are streamed. A bit sum that the first job began alone is copied to the card twice.
        let reads = host.take_reads();
        assert!(reads <= 38 - cached.min(38) + 8, "{reads} read, {cached} cached");
        let card = host.card.state();
        assert!((38..=38 + 8).contains(&(card.uploads - uploads)), "{}", card.uploads - uploads);
        // Only a slow disk leaves the card with nothing to do but a bit sum that has just been read.
        assert!(card.uploads_beside_tasks >= if budget == 20 { 8 } else { 30 }, "{}", card.uploads_beside_tasks);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snap_gets_its_turn_however_many_poreps_stream() {
    let mut host = Host::new(24, 128);
    host.prove(PoRep).await;
    let mut poreps = [(); 6].map(|()| host.submit(PoRep)).to_vec();
    let snap = host.submit(Snap);
    while host.engine.status().jobs.iter().any(|job| job.id == snap) {
        assert!(poreps.len() < 30, "the Snap starves");
        host.await_proof(&poreps[poreps.len() - 6]).await;
        poreps.push(host.submit(PoRep));
    }
    host.await_proof(&snap).await;
}

#[tokio::test(start_paused = true)]
async fn every_circuit_proves_on_a_small_card_with_a_small_cache() {
    let mut host = Host::new(8, 22);
    host.preload(WinningPoSt).await;
    for kind in [PoRep, WindowPoSt, Snap, WinningPoSt, PoRep] {
        host.prove(kind).await;
        let status = host.engine.status();
        let placement = status.devices[0].placements.iter().find(|it| it.circuit == circuit(kind).to_string()).unwrap();
        assert!(
            placement.compact == (kind != WinningPoSt) && status.memory.reserved_bytes <= 22 * GIB,
            "{placement:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_costs_sealing_its_task_only_on_a_card_without_room_for_both() {
    for (vram, post, is_begun_again) in [(48, WindowPoSt, false), (24, WinningPoSt, false), (24, WindowPoSt, true)] {
        let mut host = Host::new(vram, 128);
        host.preload(post).await;
        let sealing = host.stick(PoRep).await;
        host.prove(post).await;
        host.card.state().blocks_tasks = None;
        host.await_proof(&sealing).await;
        // Each task here has one witness.
        let card = host.card.state();
        assert_eq!(card.witnesses.len() - card.finished.len(), usize::from(is_begun_again), "{post:?} on {vram}");
        assert_eq!(card.loads, [post, PoRep]);
    }
}

#[tokio::test(start_paused = true)]
async fn queued_sealing_reads_nothing_while_a_post_waits_for_the_disk() {
    let mut host = Host::new(24, 20);
    host.prove(PoRep).await;
    host.stepped.disk = Disk::Slow;
    let post = host.submit(WindowPoSt);
    host.stepped.until(|status| status.devices[0].job.as_ref() == Some(&post)).await;
    let sealing = host.submit(PoRep);
    host.take_reads();
    let files = host.stepped.files.clone();
    host.stepped.until(|_| files.folder().reads.get(&WindowPoSt).is_some_and(|reads| reads.contains(&56))).await;
    assert_eq!(files.folder().reads.get(&PoRep), None);
    host.await_proof(&sealing).await;
}

#[tokio::test(start_paused = true)]
async fn a_card_goes_on_loading_while_another_that_loads_the_same_file_turns_to_a_post() {
    let (mut stepped, cards) = SteppedEngine::with(Settings { budget: 128 * GIB, ..settings() }, [128, 128]);
    let engine = stepped.engine.clone();
    stepped.drive(engine.preload(circuit(WindowPoSt))).await.unwrap();
    stepped.hung_files = Some(PoRep);
    let sealing = engine.submit("", request(PoRep, 1)).unwrap().job_id;
    let is_porep = |id: &str| id == circuit(PoRep).to_string();
    let has_room_for_porep = |device: usize, status: &Status| {
        status.devices[device].placements.iter().any(|it| is_porep(&it.circuit) && it.resident_bytes > 0)
    };
    stepped.until(|status| has_room_for_porep(0, status) && has_room_for_porep(1, status)).await;

    cards[0].state().blocks_tasks = Some(WindowPoSt);
    let post = engine.submit("", request(WindowPoSt, 1)).unwrap().job_id;
    stepped.until(|status| status.devices[0].job.as_ref() == Some(&post)).await;
    stepped.hung_files = None;
    stepped.drive(proved(&engine, &sealing)).await;
    assert_eq!(engine.status().devices[0].job, Some(post));
}

#[tokio::test(start_paused = true)]
async fn a_winning_post_does_not_cost_a_window_post_the_segments_that_were_read_ahead() {
    let mut host = Host::with_two_cards(24, 24, [&[WindowPoSt, WinningPoSt], &[PoRep]]);
    host.preload(WinningPoSt).await;
    host.stick(WindowPoSt).await;
    host.submit(PoRep);
    host.stepped.pass(Duration::from_secs(5)).await;

    host.stepped.frozen_devices = vec![0];
    host.take_reads();
    host.submit(WinningPoSt);
    host.stepped.pass(Duration::from_secs(5)).await;
    assert_eq!((in_phase(&host.engine.status(), Phase::Proving), host.take_reads()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_hangs_holds_up_only_its_own_jobs() {
    for (hung, other) in [(PoRep, Snap), (WindowPoSt, PoRep)] {
        let mut host = Host::new(16, 24);
        host.preload(WinningPoSt).await;
        host.prove(hung).await;
        host.stepped.hung_files = Some(hung);
        let waiting = [(); 5].map(|()| host.submit(hung));
        host.stepped.until(|status| in_phase(status, Phase::Proving) >= 2).await;

        let began = Instant::now();
        host.prove(WinningPoSt).await;
        assert!(began.elapsed() < Delays::default().stall, "it has waited for the stall to be noticed");
        host.prove(other).await;
        assert_eq!(host.engine.status().jobs.len(), 5);

        host.stepped.hung_files = None;
        for job in waiting {
            host.await_proof(&job).await;
        }
        assert_eq!((faults(&host.engine, 0), host.engine.status().retries), (vec![0; 3], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_hangs_each_time_it_is_opened_does_not_use_up_the_cache() {
    let mut host = Host::new(16, 20);
    host.stepped.hung_files = Some(PoRep);
    for _ in 0..6 {
        let job = host.submit(PoRep);
        host.stepped.pass(2 * Delays::default().stall).await;
        host.stepped.drive(host.engine.cancel(&job, "a test")).await.unwrap();
        host.stepped.until(|status| status.jobs.is_empty()).await;
        host.stepped.drive(host.engine.evict(circuit(PoRep))).await.unwrap();
    }
    let waiting = host.submit(PoRep);
    host.prove(Snap).await;

    // Those reads never end, but another file takes the place of theirs.
    host.stepped.lose_reads();
    host.stepped.hung_files = None;
    host.stepped.files.folder().prepared = Some(Prepared::Sound(1));
    host.await_proof(&waiting).await;
}

#[tokio::test(start_paused = true)]
async fn a_post_goes_ahead_of_sealing_again_as_soon_as_its_stall_ends() {
    let mut host = Host::new(16, 20);
    host.stepped.disk = Disk::Slow;
    let post = host.submit(WindowPoSt);
    host.stepped.until(|_| host.card.state().uploads > 0).await;
    host.stepped.hung_files = Some(WindowPoSt);
    let sealing = host.stick(PoRep).await;
    host.stepped.hung_files = None;
    host.await_proof(&post).await;
    assert_eq!(host.engine.status().jobs[0].id, sealing);
}

#[tokio::test(start_paused = true)]
async fn a_post_on_a_crawling_disk_ends_beside_sealing() {
    let mut host = Host::new(9, 24);
    host.stepped.disk = Disk::Crawling;
    let post = host.submit(WindowPoSt);
    host.stepped.until(|status| in_phase(status, Phase::Proving) == 1).await;
    let sealing = host.submit(PoRep);
    host.await_proof(&post).await;
    host.await_proof(&sealing).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_is_repeated_and_a_file_that_keeps_failing_is_named() {
    let mut host = Host::new(16, 20);
    host.stepped.files.folder().failing_reads = [(Basis::Coefficient, 2)].into();
    host.prove(WindowPoSt).await;

    host.stepped.files.folder().failing_reads = [(Basis::Coefficient, usize::MAX)].into();
    let error = host.stepped.drive(host.engine.prove("", window(1))).await.unwrap_err();
    assert!(error.cause == Cause::Parameters && error.message == "cannot read wpost: it fails", "{error}");
    assert_eq!(host.stepped.drive(host.engine.preload(circuit(WindowPoSt))).await, Err(error));

    host.stepped.files.folder().failing_reads.clear();
    host.prove(WindowPoSt).await;
    assert_eq!(faults(&host.engine, 0), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_circuit_gives_back_its_vram_and_returns_from_ram() {
    let mut host = Host::with(24, Settings { release_after: Some(Duration::from_secs(30)), ..settings() });
    host.preload(WinningPoSt).await;
    let winning = host.card.state().held();
    host.prove(PoRep).await;
    let ended = Instant::now();
    host.stepped.until(|_| host.card.state().held() == winning + GIB).await;
    assert!((29..31).contains(&ended.elapsed().as_secs()));

    host.take_reads();
    host.prove(PoRep).await;
    assert!(host.take_reads() == 0 && host.card.state().held() > 22 * GIB && host.card.state().loads.len() == 2);
}
