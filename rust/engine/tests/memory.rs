//! The memory plan in a running engine, with the sizes of 32 GiB sectors. The fake cache's floor takes 12 GiB.

use tokio::time::Instant;

use super::fake_card::Behaviour;
use super::fake_files::Prepared;
use super::host::Host;
use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind::*;

#[tokio::test(start_paused = true)]
async fn a_post_on_a_small_card_takes_no_longer_beside_a_full_queue_of_sealing_than_after_one_job() {
    let time_of_post = async |sealing_jobs: usize| {
        let mut host = Host::new(9, 22);
        host.preload(WindowPoSt).await;
        host.prove(PoRep).await;
        let requests = [PoRep, Snap].map(|kind| request(kind, 1));
        for request in requests.iter().cycle().take(sealing_jobs) {
            host.engine.submit("", request.clone()).unwrap();
        }
        // None of them ends, so they hold all that sealing may.
        host.card.state().blocks_tasks = Some(PoRep);
        host.stepped.pass(Duration::from_secs(20)).await;
        let began = Instant::now();
        host.prove(WindowPoSt).await;
        began.elapsed()
    };
    let [alone, beside_sealing] = [time_of_post(0).await, time_of_post(40).await];
    assert!(beside_sealing < alone + Duration::from_secs(3), "{beside_sealing:?}, and {alone:?} alone");
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_does_not_fit_is_not_ready_and_its_jobs_fail_at_once_while_the_posts_prove() {
    let mut host = Host::new(9, 17);
    host.prove(WindowPoSt).await;
    let reason = host.engine.status().readiness.remove("porep-2k").unwrap().reason.unwrap();
    assert!(reason.contains("MiB of RAM with winning-2k, wpost-2k") && reason.ends_with("is 17408"), "{reason}");
    let error = host.stepped.drive(host.engine.prove("", request(PoRep, 1))).await.unwrap_err();
    assert_eq!((error.cause, error.message), (Cause::Memory, reason));
}

#[tokio::test(start_paused = true)]
async fn a_post_whose_files_arrive_late_gets_its_quota_and_sealing_that_no_longer_fits_ends_its_jobs_and_leaves() {
    let mut host = Host::new(24, 14);
    host.stepped.files.folder().missing = vec![WindowPoSt, Snap];
    let sealing = host.stick(PoRep).await;
    host.stepped.files.folder().missing = vec![Snap];
    host.prove(WindowPoSt).await;
    assert!(!host.engine.status().readiness["porep-2k"].ready);
    host.card.state().blocks_tasks = None;
    host.await_proof(&sealing).await;
    host.stepped.until(|status| status.circuits.len() == 1 && status.devices[0].placements.len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_card_without_a_spill_leaves_the_proof_to_the_one_that_has_it() {
    let (mut stepped, cards) = stepped::SteppedEngine::with(Settings { budget: 22 * GIB, ..settings() }, [8, 9]);
    stepped.files.folder().has_large_sizes = true;
    stepped.drive(stepped.engine.clone().prove("", window(1))).await.unwrap();
    assert!(cards[0].state().loads.is_empty() && cards[1].state().loads == [WindowPoSt]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_crashes_its_card_gets_no_more_attempts_from_a_change_of_file() {
    let mut host = Host::new(80, 128);
    host.card.state().script.extend([Behaviour::Crash; 99]);
    let job = host.submit(PoRep);
    for crashes in [1, 2] {
        host.stepped.until(|status| status.devices[0].fault_count() == crashes).await;
        host.card.state().blocks_tasks = Some(PoRep);
        host.stepped.files.folder().prepared = (crashes == 1).then_some(Prepared::Sound(1));
        host.stepped.until(|status| status.circuits[0].prepared == (crashes == 1)).await;
        host.card.state().blocks_tasks = None;
    }
    let error = host.stepped.drive(host.engine.wait(&job, None)).await.unwrap_err();
    assert!(error.message.contains("after 3 attempts") && faults(&host.engine, 0) == [3, 0, 0], "{error}");
}
