//! Requests that are still arriving: sealing waits, and a PoSt goes first and is never cut off.

use std::io::Write;

use crate::deadline::{in_time, wait_until};
use crate::grpc::proto::await_proof_response::Status as Outcome;
use crate::grpc::proto::proving_engine_client::ProvingEngineClient;
use crate::grpc::proto::{ProofKind, SubmitProofRequest};
use crate::grpc::{channel, submission, to_prove};
use crate::support::{Daemon, Scratch};
use crate::wire::{Connection, Failure, Proof, SlowCall, cause, frame, kind, method, porep, request};

/// One request of [`GARBAGE_BYTES`] fills it.
const SMALL_QUEUE: &str = "daemon.max_request_size = '3MiB'\ndaemon.max_queued_size = '3MiB'";
const GARBAGE_BYTES: usize = 2 << 20;

fn sealing_frame() -> Vec<u8> {
    frame(method::PROVE, porep(1000, &[b'['; GARBAGE_BYTES]))
}

fn slow_sealing(daemon: &Daemon) -> SlowCall {
    SlowCall::begin(daemon, sealing_frame())
}

fn post_frame(daemon: &Daemon) -> Vec<u8> {
    frame(method::PROVE, request(kind::WINDOW_POST, &daemon.scratch.request("wpost-2k", 1, &[])))
}

fn grpc_garbage() -> SubmitProofRequest {
    SubmitProofRequest { proof_kind: 1, vanilla_proof: vec![b'['; GARBAGE_BYTES], ..Default::default() }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_post_passes_the_sealing_requests_that_wait_on_its_grpc_connection_and_none_is_refused() {
    let daemon = Daemon::configured(SMALL_QUEUE, &["wpost-2k"]);
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let first = slow_sealing(&daemon);
    let sealing = [(); 45].map(|()| {
        let mut client = client.clone();
        tokio::spawn(async move { client.prove(to_prove(grpc_garbage())).await })
    });
    let mut watcher = Connection::to(&daemon);
    wait_until("all have begun", || watcher.status()["uploads"] == 46);

    let post = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    assert_eq!(client.prove(to_prove(post)).await.unwrap().into_inner().result.unwrap().status(), Outcome::Completed);
    assert_eq!(watcher.status()["uploads"], 46);
    assert_eq!(first.finish().unwrap_err().0, cause::INPUT);
    for call in sealing {
        let result = in_time(call).await.unwrap().unwrap().into_inner().result.unwrap();
        assert!(result.error_message.starts_with("bad input"), "{result:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_grpc_sealing_request_pauses_while_a_post_arrives() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let post = SlowCall::begin(&daemon, post_frame(&daemon));
    let sealing = tokio::spawn(async move { client.prove(to_prove(grpc_garbage())).await });
    let mut watcher = Connection::to(&daemon);
    wait_until("it has begun", || watcher.status()["uploads"] == 2);
    // A native request of the same size does not pause, and is answered meanwhile.
    watcher.call::<Result<Proof, Failure>>(method::PROVE, porep(1000, &[b'['; GARBAGE_BYTES])).unwrap_err();
    assert_eq!(watcher.status()["uploads"], 2);
    assert!(post.finish().is_ok() && in_time(sealing).await.unwrap().is_ok());
}

#[test]
fn a_native_sealing_request_waits_for_memory_and_a_post_passes_it() {
    let daemon = Daemon::configured(SMALL_QUEUE, &["wpost-2k"]);
    let sealing = [(); 2].map(|()| slow_sealing(&daemon));
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    assert_eq!(sealing.map(|call| call.finish().unwrap_err().0), [cause::INPUT; 2]);
}

#[test]
fn sealing_leaves_a_quarter_of_the_connections_to_posts() {
    let daemon = Daemon::configured("daemon.max_connections = 4", &["wpost-2k"]);
    let sealing = [(); 3].map(|()| slow_sealing(&daemon));
    let refusal = Connection::to(&daemon).call::<Result<Proof, Failure>>(method::PROVE, porep(1000, b"["));
    let (cause, message) = refusal.unwrap_err();
    assert!(cause == cause::BUSY && message.contains("kept for PoSts"), "{message}");
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    assert_eq!(sealing.map(|call| call.finish().unwrap_err().0), [cause::INPUT; 3]);
}

#[test]
fn calls_that_are_answered_at_once_give_sealing_none_of_the_connections_kept_for_posts() {
    let daemon = Daemon::configured("daemon.max_connections = 4", &["wpost-2k"]);
    let mut last = Connection::to(&daemon);
    let sealing = [(); 3].map(|()| SlowCall::over(Connection::to(&daemon), sealing_frame()));
    wait_until("all have begun", || last.status()["uploads"] == 3);
    last.send_many_calls_for_the_metrics();
    last.send(method::PROVE, porep(1000, b"["));
    daemon.await_log("kept for PoSts");
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    assert_eq!(sealing.map(|call| call.finish().unwrap_err().0), [cause::INPUT; 3]);
}

#[test]
fn a_refused_request_that_is_still_arriving_keeps_no_connection_from_a_post() {
    let daemon = Daemon::configured("daemon.max_connections = 1\ndaemon.max_request_size = '1MiB'", &["wpost-2k"]);
    let post = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut refused = Connection::to(&daemon);
    refused.0.write_all(&sealing_frame()[..200]).unwrap();
    assert_eq!(refused.answer::<Result<Proof, Failure>>(method::PROVE).unwrap_err().0, cause::INPUT);
    let mut newcomer = Connection::to(&daemon);
    assert!(newcomer.call::<Result<Proof, Failure>>(method::PROVE, request(kind::WINDOW_POST, &post)).is_ok());
    daemon.await_log("is the idlest");
}

#[test]
fn a_connection_is_not_idle_while_the_rest_of_a_refused_request_arrives() {
    let daemon = Daemon::configured("daemon.idle_time = 6\ndaemon.max_request_size = '1MiB'", &["wpost-2k"]);
    let refused = SlowCall::over(Connection::to(&daemon), sealing_frame());
    // Longer than daemon.idle_time.
    std::thread::sleep(std::time::Duration::from_millis(6500));
    assert_eq!(refused.finish().unwrap_err().0, cause::INPUT);
}

#[test]
fn a_stopping_daemon_says_so_even_if_sealing_has_no_connection_left() {
    let daemon = Daemon::configured("daemon.max_connections = 4\ndaemon.drain_time = '1h'", &["wpost-2k"]);
    let sealing = [(); 3].map(|()| slow_sealing(&daemon));
    let mut late = Connection::to(&daemon);
    daemon.terminate();
    wait_until("it is stopping", || late.status()["stopping"] == true);
    assert_eq!(late.call::<Result<Proof, Failure>>(method::PROVE, porep(1000, b"[")).unwrap_err().0, cause::STOPPING);
    assert_eq!(sealing.map(|call| call.finish().unwrap_err().0), [cause::INPUT; 3]);
}

#[test]
fn a_slow_sealing_request_is_refused_once_a_post_needs_its_memory() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    let daemon = scratch.serve_own_params("cpu", "memory.total_budget = '600MiB'");
    let slow = SlowCall::begin(&daemon, frame(method::PROVE, porep(1000, &vec![b'['; 80 << 20])));
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    assert!(slow.finish().is_err_and(|(cause, message)| cause == cause::BUSY && message.contains("a PoSt needs")));
}

#[test]
fn an_arriving_post_is_neither_displaced_nor_cut_off_by_a_stop() {
    let mut daemon = Daemon::configured("daemon.max_connections = 4\ndaemon.drain_time = '1ms'", &["wpost-2k"]);
    let post = SlowCall::begin(&daemon, post_frame(&daemon));
    let _newcomers = [(); 8].map(|()| {
        let mut connection = Connection::to(&daemon);
        connection.status();
        connection
    });
    daemon.terminate();
    daemon.await_log("stopping once");
    let mut late = Connection::to(&daemon);
    wait_until("the drain time is over", || late.status()["readiness"]["wpost-2k"]["ready"] == false);
    assert!(post.finish().is_ok() && daemon.process.wait().success());
}
