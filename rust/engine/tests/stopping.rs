//! What a stopping engine finishes, admits and gives up.

use futures::FutureExt;

use super::stepped::SteppedEngine;
use super::*;
use crate::engine::Caller;
use crate::failure::Cause;
use crate::filecoin::Kind::*;

const DRAIN_TIME: Duration = Duration::from_secs(60);

fn begin_stopping(engine: &Arc<Engine>) -> tokio::task::JoinHandle<()> {
    let engine = engine.clone();
    tokio::spawn(async move { engine.stop(Some(DRAIN_TIME)).await })
}

fn admitted(engine: &Engine) -> Vec<Kind> {
    let admitted: Vec<_> = Kind::ALL.into_iter().filter(|&kind| engine.begin_upload(kind, 0).is_ok()).collect();
    assert!(engine.status().room.iter().all(|(kind, &room)| admitted.contains(kind) == (room > 0)));
    admitted
}

#[tokio::test(start_paused = true)]
async fn sealing_gets_the_drain_time_and_a_post_is_finished_after_it() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    card.state().blocks_tasks = Some(WindowPoSt);
    let [post, sealing] = [WindowPoSt, Snap].map(|kind| engine.submit("", request(kind, 1)).unwrap().job_id);
    let stopping = begin_stopping(&engine);
    stepped.pass(DRAIN_TIME / 2).await;
    assert_eq!((admitted(&engine), engine.status().jobs.len()), (vec![WindowPoSt, WinningPoSt], 2));

    stepped.pass(DRAIN_TIME).await;
    assert_eq!(engine.wait(&sealing, None).await.unwrap_err().cause, Cause::Stopping);
    assert_eq!(admitted(&engine), [WinningPoSt]);
    card.state().blocks_tasks = None;
    stepped.drive(stopping).await.unwrap();
    proved(&engine, &post).await;
    assert_eq!(admitted(&engine), []);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_has_begun_is_waited_for_and_becomes_a_job() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    let upload = engine.begin_upload(Snap, 1000).unwrap();
    let stopping = begin_stopping(&engine);
    stepped.pass(DRAIN_TIME / 4).await;
    assert!(!stopping.is_finished() && engine.status().uploads == 1);
    stepped.drive(engine.prove(Caller { upload: Some(upload), ..Caller::default() }, request(Snap, 1))).await.unwrap();
    stepped.drive(stopping).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn by_default_a_stop_finishes_slow_jobs_takes_posts_meanwhile_and_fails_those_whose_file_hangs() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.hung_files = Some(Snap);
    card.state().blocks_tasks = Some(PoRep);
    let slow = [(); 10].map(|()| engine.submit("", request(PoRep, 1)).unwrap().job_id);
    let stopping = tokio::spawn({
        let engine = engine.clone();
        async move { engine.stop(None).await }
    });
    let hung = engine.submit("", request(Snap, 1)).unwrap().job_id;
    stepped.pass(10 * DRAIN_TIME).await;
    stepped.drive(engine.prove("", window(1))).await.unwrap();

    card.state().blocks_tasks = None;
    stepped.drive(stopping).await.unwrap();
    for job in slow {
        proved(&engine, &job).await;
    }
    assert_eq!(engine.wait(&hung, None).await.unwrap_err().cause, Cause::Stopping);
}

#[tokio::test(start_paused = true)]
async fn the_devices_are_lost_only_once_none_can_be_opened() {
    let (mut stepped, cards) = SteppedEngine::with_cards([80, 80]);
    let engine = stepped.engine.clone();
    cards[0].state().fails_its_test = true;
    cards[1].state().others = 80 * GIB;
    stepped.pass(DRAIN_TIME).await;
    assert!(engine.until_devices_are_lost().now_or_never().is_none());
    cards[1].state().fails_its_test = true;
    cards[1].state().others = 0;
    stepped.drive(engine.until_devices_are_lost()).await;
    assert_eq!(engine.unhealthy_reason(), Some("every device is benched"));
}

#[tokio::test]
async fn sealing_is_refused_from_the_call_to_stop_on() {
    let (engine, _) = start(settings(), [80]);
    let drained = engine.stop(Some(DRAIN_TIME));
    assert_eq!(admitted(&engine), [WindowPoSt, WinningPoSt]);
    drained.await;
}

#[tokio::test(start_paused = true)]
async fn window_posts_that_overlap_do_not_put_off_the_exit() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    let mut running = engine.submit("", window(1)).unwrap().job_id;
    let stopping = tokio::spawn({
        let engine = engine.clone();
        async move { engine.stop(None).await }
    });
    stepped.pass(Duration::from_millis(200)).await;
    for _ in 0..3 {
        let next = engine.submit("", window(2));
        stepped.drive(proved(&engine, &running)).await;
        running = next.map_or(running, |receipt| receipt.job_id);
    }
    assert!(engine.submit("", window(3)).is_err_and(|error| error.cause == Cause::Stopping));
    stepped.drive(stopping).await.unwrap();
}
