//! Batches that give up their RAM, on a host that has too little for all its jobs at once.

use tokio::time::Instant;

use super::fake_card::Behaviour;
use super::host::Host;
use super::stepped::Disk;
use super::*;
use crate::engine::Caller;
use crate::engine::host::Reservation;
use crate::engine::rank::Priority;
use crate::filecoin::Kind::*;

/// Every circuit gets a compact workspace. The cache's floor leaves 12 GiB, as a real budget of 13 GiB does.
fn small_host() -> Host {
    Host::new(9, 24)
}

#[tokio::test(start_paused = true)]
async fn two_window_posts_cannot_keep_each_other_from_their_workspace() {
    let mut host = small_host();
    host.prove(WindowPoSt).await;
    host.card.state().script.push_back(Behaviour::Crash);
    let first = host.stick(WindowPoSt).await;
    let second = host.submit(WindowPoSt);
    host.stepped.pass(Duration::from_secs(5)).await;

    // The crash frees the workspace, and the second batch takes its RAM.
    let began = Instant::now();
    host.card.state().blocks_tasks = None;
    host.await_proof(&first).await;
    host.await_proof(&second).await;
    assert!(began.elapsed() < Duration::from_secs(30), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_window_post_takes_the_ram_of_stalled_sealing_as_soon_as_the_stall_is_noticed() {
    let mut host = Host::new(16, 20);
    host.engine.shared.budget.expect_window_post(false);
    host.prove(PoRep).await;
    host.stepped.hung_files = Some(PoRep);
    let mut sealing = [(); 4].map(|()| host.submit(PoRep)).to_vec();
    host.stepped.until(|status| in_phase(status, Phase::Proving) == 4).await;
    let _other_work = host.reserve(WinningPoSt, 2 * GIB).await;

    let began = Instant::now();
    host.prove(WindowPoSt).await;
    assert!(began.elapsed() < 2 * Delays::default().stall, "{:?}", began.elapsed());
    host.stepped.hung_files = None;
    while let Some(job) = sealing.pop() {
        host.await_proof(&job).await;
    }
}

#[tokio::test(start_paused = true)]
async fn sealing_takes_the_ram_of_window_posts_whose_file_has_hung() {
    let mut host = small_host();
    host.prove(WindowPoSt).await;
    host.stepped.hung_files = Some(WindowPoSt);
    let posts = [(); 3].map(|()| host.submit(WindowPoSt));
    host.stepped.until(|status| in_phase(status, Phase::Proving) == 1).await;

    let began = Instant::now();
    host.prove(PoRep).await;
    assert!((65..90).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    host.stepped.hung_files = None;
    for job in posts {
        host.await_proof(&job).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_post_on_a_crawling_disk_keeps_its_ram_and_sealing_follows() {
    let mut host = small_host();
    host.stepped.disk = Disk::Crawling;
    let post = host.submit(WindowPoSt);
    host.stepped.until(|status| in_phase(status, Phase::Proving) == 1).await;
    let sealing = host.submit(PoRep);
    host.stepped
        .until(|status| {
            let post = status.jobs.iter().find(|job| job.id == post);
            assert!(post.is_none_or(|post| post.phase != Phase::Queued));
            post.is_none()
        })
        .await;
    host.await_proof(&post).await;
    host.await_proof(&sealing).await;
}

#[tokio::test(start_paused = true)]
async fn a_displaced_job_shows_no_progress_and_begins_again_while_its_file_is_still_slow() {
    let mut host = Host::new(16, 20);
    host.prove(PoRep).await;
    host.stepped.hung_files = Some(PoRep);
    host.submit(PoRep);
    host.stepped.pass(2 * Delays::default().stall).await;

    // This fits only once the job has given up its witnesses.
    let urgent_bytes = 7 * GIB + GIB / 2;
    let urgent_work = host.reserve(WindowPoSt, urgent_bytes).await;
    let job = host.engine.status().jobs.remove(0);
    assert_eq!((job.phase, job.partitions[0].synthesis_seconds), (Phase::Queued, None));

    drop(urgent_work);
    host.stepped.pass(Duration::from_secs(5)).await;
    assert_eq!(in_phase(&host.engine.status(), Phase::Proving), 1);
}

/// One card is stuck in the first of two PoReps. A Snap on the other card lacks RAM for its workspace until the second
/// PoRep is displaced, or the returned reservation is dropped.
async fn snap_behind_poreps() -> (Host, Reservation) {
    let mut host = Host::with_two_cards(9, 24, [&[PoRep], &[Snap]]);
    host.engine.shared.budget.expect_window_post(false);
    host.stick(PoRep).await;
    host.submit(PoRep);
    let urgent_caller = Caller { priority: Priority::High, ..Caller::default() };
    let snap = host.engine.submit(urgent_caller, request(Snap, 1)).unwrap().job_id;
    host.stepped.until(|status| status.jobs.iter().any(|job| job.id == snap && job.phase == Phase::Synthesizing)).await;
    let other_work = host.reserve(WinningPoSt, 2 * GIB).await;
    (host, other_work)
}

#[tokio::test(start_paused = true)]
async fn sealing_that_has_a_workspace_gets_a_minute_to_end_before_it_gives_way_to_another_cards() {
    let (mut host, _other_work) = snap_behind_poreps().await;
    let began = Instant::now();
    host.stepped.until(|status| status.devices[1].placements.iter().any(|placement| placement.compact)).await;
    assert!((55..90).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_post_does_not_wait_for_the_minute_that_sealing_gives_to_sealing() {
    let (mut host, _other_work) = snap_behind_poreps().await;
    host.stepped.pass(Duration::from_secs(5)).await;
    let began = Instant::now();
    host.reserve(WindowPoSt, GIB / 8).await;
    assert!((1..5000).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
}
