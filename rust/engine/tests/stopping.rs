//! What a stopping engine finishes, admits and gives up.

use futures::FutureExt;

use super::stepped::SteppedEngine;
use super::*;
use crate::engine::{Caller, POST_OVERTIME};
use crate::failure::Cause;
use crate::filecoin::Kind::*;

const DRAIN_TIME: Duration = Duration::from_secs(60);

fn begin_stopping(engine: &Arc<Engine>) -> tokio::task::JoinHandle<()> {
    let engine = engine.clone();
    tokio::spawn(async move { engine.stop(DRAIN_TIME).await })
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
async fn a_post_that_cannot_end_is_given_up_at_last() {
    let (mut stepped, _) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.hung_files = Some(WindowPoSt);
    let post = engine.submit("", window(1)).unwrap().job_id;
    let stopping = begin_stopping(&engine);
    stepped.pass(POST_OVERTIME).await;
    assert!(!stopping.is_finished());
    stepped.drive(stopping).await.unwrap();
    assert_eq!(engine.wait(&post, None).await.unwrap_err().cause, Cause::Stopping);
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
    let drained = engine.stop(DRAIN_TIME);
    assert_eq!(admitted(&engine), [WindowPoSt, WinningPoSt]);
    drained.await;
}
