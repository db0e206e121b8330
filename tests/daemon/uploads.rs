//! Requests that are still arriving: they wait without being refused, and hold up no other sender's.

use std::io::Write;
use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::deadline::{in_time, wait_until};
use crate::grpc::proto::await_proof_response::Status as Outcome;
use crate::grpc::proto::proving_engine_client::ProvingEngineClient;
use crate::grpc::proto::{ProofKind, SubmitProofRequest};
use crate::grpc::{channel, submission, to_prove};
use crate::support::{Daemon, Scratch};
use crate::wire::{Connection, Failure, Proof, SlowCall, cause, frame, kind, method, padded, porep, request};

static SEALING_FRAME: LazyLock<Vec<u8>> =
    LazyLock::new(|| frame(method::PROVE, porep(1000, &vec![b'['; SlowCall::BYTES])));

fn post_frame(daemon: &Daemon) -> Vec<u8> {
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    frame(method::PROVE, padded("slow", kind::WINDOW_POST, &path, SlowCall::BYTES))
}

fn grpc_garbage() -> SubmitProofRequest {
    SubmitProofRequest { proof_kind: 1, vanilla_proof: vec![b'['; 2 << 20], ..Default::default() }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_post_passes_the_sealing_requests_that_wait_on_its_grpc_connection_and_none_is_refused() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let post = submission(ProofKind::WindowPostPartition, &daemon.scratch.request("wpost-2k", 1, &[]));
    let mut client = ProvingEngineClient::new(channel(&daemon).await);
    let first = SlowCall::begin(&daemon, &SEALING_FRAME);
    let mut sealing = Vec::from([(); 46].map(|()| {
        let mut client = client.clone();
        tokio::spawn(async move { client.prove(to_prove(grpc_garbage())).await })
    }));
    let mut watcher = Connection::to(&daemon);
    wait_until("all have begun", || watcher.uploads() == 47);
    sealing.pop().unwrap().abort();
    wait_until("the dropped call has freed its place", || watcher.uploads() == 46);

    assert_eq!(client.prove(to_prove(post)).await.unwrap().into_inner().result.unwrap().status(), Outcome::Completed);
    assert_eq!(watcher.uploads(), 46);
    assert_eq!(first.finish().unwrap_err().0, cause::INPUT);
    for call in sealing {
        let result = in_time(call).await.unwrap().unwrap().into_inner().result.unwrap();
        assert!(result.error_message.starts_with("bad input"), "{result:?}");
    }
}

#[test]
fn a_slow_sender_of_many_posts_holds_up_only_itself() {
    // Two of the slow requests would fill this.
    let daemon =
        Daemon::configured("daemon.max_request_size = '122MiB'\ndaemon.max_queued_size = '122MiB'", &["wpost-2k"]);
    let frame = post_frame(&daemon);
    let [first, _others @ ..] = [(); 8].map(|()| SlowCall::begin(&daemon, &frame));
    // The command is another process, and so another sender.
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 2, &[]), "1000");
    assert_eq!(Connection::to(&daemon).uploads(), 8);
    assert!(first.finish().is_ok());
}

#[test]
fn an_unread_request_waits_and_frees_its_place_if_its_caller_hangs_up() {
    let daemon = Daemon::configured("daemon.max_jobs = 4", &["wpost-2k"]);
    let frame = post_frame(&daemon);
    let [first, patient, dead @ ..] = [(); 4].map(|()| SlowCall::begin(&daemon, &frame));
    let mut watcher = Connection::to(&daemon);
    assert_eq!(watcher.status()["room"]["wpost"], 0);
    drop(dead);
    wait_until("their places are free", || watcher.status()["room"]["wpost"] == 2);
    assert!(first.finish().is_ok() && patient.finish().is_ok());
}

#[test]
fn under_the_defaults_a_winning_post_gets_in_beside_full_queues_and_a_crowd_of_pollers() {
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most)).unwrap();
    let daemon = Daemon::with(&["wpost-2k", "winning-2k"]);
    let winning = request(kind::WINNING_POST, &daemon.scratch.request("winning-2k", 1, &[]));
    let window = post_frame(&daemon);
    let frames = [&window, &*SEALING_FRAME];
    let _uploads = frames.map(|frame| [(); 128].map(|()| SlowCall::over(Connection::to(&daemon), frame)));
    wait_until("both queues are full", || Connection::to(&daemon).uploads() == 256);
    let poller = |()| {
        let mut connection = Connection::to(&daemon);
        connection.status();
        connection
    };
    let _pollers = [(); 260].map(poller);

    let mut newcomer = Connection::to(&daemon);
    let _returning_pollers = [(); 100].map(poller);
    assert!(newcomer.call::<Result<Proof, Failure>>(method::PROVE, winning).is_ok());
    daemon.await_log("is the idlest");
    assert_eq!(newcomer.uploads(), 256);
}

#[test]
fn fewer_connections_mean_fewer_places_so_that_jobs_never_hold_them_all() {
    let daemon = Daemon::configured("daemon.max_connections = 8", &["wpost-2k", "winning-2k"]);
    daemon.await_log("daemon.max_jobs is lowered to 2");
    let window = post_frame(&daemon);
    let _uploads = [&window, &*SEALING_FRAME].map(|frame| [(); 2].map(|()| SlowCall::begin(&daemon, frame)));
    let mut caller = Connection::to(&daemon);
    let (cause, message) = caller.call::<Result<Proof, Failure>>(method::PROVE, porep(1000, b"[")).unwrap_err();
    assert!(cause == cause::BUSY && message.contains("daemon.max_connections"), "{message}");
    assert_eq!(caller.status()["max_jobs"], 2);
    daemon.assert_proves(&daemon.scratch.request("winning-2k", 1, &[]), "1000");
}

#[test]
fn refused_requests_that_are_still_arriving_keep_no_connection_from_a_post() {
    let daemon = Daemon::configured("daemon.max_connections = 4\ndaemon.max_request_size = '1MiB'", &["wpost-2k"]);
    let post = request(kind::WINDOW_POST, &daemon.scratch.request("wpost-2k", 1, &[]));
    let _refused = [(); 4].map(|()| {
        let mut refused = Connection::to(&daemon);
        refused.0.write_all(&SEALING_FRAME[..200]).unwrap();
        assert_eq!(refused.answer::<Result<Proof, Failure>>(method::PROVE).unwrap_err().0, cause::INPUT);
        refused
    });
    assert!(Connection::to(&daemon).call::<Result<Proof, Failure>>(method::PROVE, post).is_ok());
    daemon.await_log("is the idlest");
}

#[test]
fn a_stopping_daemon_says_so_even_if_sealing_has_no_place_left() {
    let daemon = Daemon::configured("daemon.max_jobs = 1\ndaemon.drain_time = '1h'", &["wpost-2k"]);
    let sealing = SlowCall::begin(&daemon, &SEALING_FRAME);
    let mut late = Connection::to(&daemon);
    daemon.terminate();
    wait_until("it is stopping", || late.status()["stopping"] == true);
    assert_eq!(late.call::<Result<Proof, Failure>>(method::PROVE, porep(1000, b"[")).unwrap_err().0, cause::STOPPING);
    assert_eq!(sealing.finish().unwrap_err().0, cause::INPUT);
}

#[test]
fn in_a_small_budget_a_post_proves_beside_a_slow_sealing_request_and_one_too_large_is_refused() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    let daemon = scratch.serve_own_params("cpu", "memory.total_budget = '720MiB'");
    let slow = SlowCall::begin(&daemon, &SEALING_FRAME);
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    assert_eq!(slow.finish().unwrap_err().0, cause::INPUT);
    let frame = frame(method::PROVE, porep(1000, &vec![b'['; 72 << 20]));
    let too_large = SlowCall::over(Connection::to(&daemon), &frame);
    assert!(
        too_large.finish().is_err_and(|(_, message)| message.contains("memory.total_budget allows a porep request"))
    );
}

#[test]
fn an_arriving_post_is_neither_closed_for_a_newcomer_nor_cut_off_by_a_stop() {
    let mut daemon = Daemon::configured("daemon.max_connections = 4\ndaemon.drain_time = '1ms'", &["wpost-2k"]);
    let frame = post_frame(&daemon);
    let post = SlowCall::begin(&daemon, &frame);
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
