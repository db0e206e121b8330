//! What the daemon has ready when it starts, and what it finishes when it stops.

use std::path::Path;
use std::process::Stdio;

use crate::deadline::{Process, wait_until};
use crate::support::{Daemon, Scratch, assert_fails, assert_upstream_accepts, outrigger, params};
use crate::wire::{Connection, Failure, Proof, cause, kind, labelled, method, request};

/// Sends the request, and then SIGTERM while the job is held. Returns the process that waits for the proof.
fn terminate_with_a_job(daemon: &Daemon, request: &str) -> Process {
    let proof = daemon.scratch.path("proof");
    let mut prove = outrigger(&["prove", request, "--miner", "1000", "--connect", &daemon.address, "--out", &proof]);
    let caller = Process::spawn(prove.stderr(Stdio::null()));
    daemon.await_job("loading");
    daemon.terminate();
    daemon.await_log("stopping once");
    caller
}

#[test]
fn winning_post_is_loaded_before_the_daemon_is_ready_and_preloads_follow() {
    let daemon = Daemon::configured("[srs]\npreload = 'wpost-2k'", &["winning-2k", "wpost-2k"]);
    let before = daemon.log().split_once("listening on").unwrap().0.to_owned();
    assert!(before.contains("loaded the parameters device=0 circuit=winning-2k"), "{before}");
    daemon.await_log("loaded the parameters device=0 circuit=wpost-2k");
}

#[test]
fn sigterm_finishes_the_admitted_jobs_and_refuses_more_sealing() {
    // The hold must be short, or its file would count as stalled.
    let scratch = Scratch::new();
    let request = scratch.request("snap-2k", 1, &["--sealed"]);
    let (mut daemon, mut hold) = Daemon::holding_jobs("", "snap-2k");
    let mut caller = terminate_with_a_job(&daemon, &request);
    assert_fails(&mut outrigger(&["prove", &request, "--miner", "1000", "--connect", &daemon.address]), "stopping");
    hold.release();
    assert!(caller.wait().success() && daemon.process.wait().success());
    assert_upstream_accepts(&request, "1000", &daemon.scratch.path("proof"));
}

#[test]
fn a_post_is_finished_after_the_drain_time_and_a_sealing_job_is_logged_as_lost() {
    params(&["snap-2k"]);
    let (mut daemon, mut hold) = Daemon::holding_jobs("daemon.drain_time = '1ms'", "wpost-2k");
    let mut sealing = Connection::to(&daemon);
    sealing.send(method::PROVE, labelled("lost", kind::SNAP, &daemon.scratch.request("snap-2k", 1, &[])));
    daemon.await_job("loading");
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut post = Connection::to(&daemon);
    post.send(method::PROVE, labelled("finished", kind::WINDOW_POST, &request));
    wait_until("both are jobs", || Connection::to(&daemon).status()["jobs"][1].is_object());
    daemon.terminate();

    assert_eq!(sealing.answer::<Result<Proof, Failure>>(method::PROVE).unwrap_err().0, cause::STOPPING);
    daemon.await_log("label=\"lost\"");
    hold.release();
    let (_, proof, _) = post.answer::<Result<Proof, Failure>>(method::PROVE).unwrap();
    assert_upstream_accepts(&request, "1000", &daemon.scratch.write("proof", proof));
    assert!(daemon.process.wait().success());
}

#[test]
fn it_exits_only_once_an_answer_behind_unread_ones_has_been_written() {
    let (mut daemon, _hold) = Daemon::holding_jobs("daemon.drain_time = '1ms'", "snap-2k");
    let snap = request(kind::SNAP, &daemon.scratch.request("snap-2k", 1, &[]));
    let mut caller = Connection::to(&daemon);
    caller.send(method::PROVE, snap);
    daemon.await_job("loading");
    caller.send_many_calls_for_the_metrics();
    caller.until_all_is_read(&daemon);
    daemon.terminate();
    wait_until("it has stopped listening", || !Path::new(&daemon.scratch.path("socket")).exists());

    let answer = caller.answer_behind_others::<Result<Proof, Failure>>(method::PROVE);
    assert_eq!(answer.unwrap_err().0, cause::STOPPING);
    assert!(caller.is_closed_by_the_daemon() && daemon.process.wait().success());
}

#[test]
fn a_preload_that_hangs_is_answered_and_does_not_put_off_the_exit() {
    let (mut daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let mut caller = Connection::to(&daemon);
    caller.send(method::PRELOAD, "wpost-2k");
    caller.until_all_is_read(&daemon);
    daemon.terminate();
    assert_eq!(caller.answer_behind_others::<Result<bool, Failure>>(method::PRELOAD).unwrap_err().0, cause::STOPPING);
    assert!(daemon.process.wait().success());
}

#[test]
fn a_second_signal_stops_it_at_once_and_the_lost_job_is_logged() {
    let (mut daemon, _hold) = Daemon::holding_jobs("daemon.drain_time = '2h'", "wpost-2k");
    let mut caller = terminate_with_a_job(&daemon, &daemon.scratch.request("wpost-2k", 1, &[]));
    daemon.terminate();
    assert!(daemon.process.wait().success() && !caller.wait().success());
    daemon.await_log("not proved");
}

#[test]
fn a_circuit_beyond_the_budget_is_refused_and_the_rest_go_on() {
    let daemon = Daemon::configured("[memory]\ntotal_budget = '600MiB'", &["wpost-2k", "snap-2k"]);
    let snap = daemon.scratch.request("snap-2k", 1, &[]);
    assert_fails(
        &mut outrigger(&["prove", &snap, "--miner", "1000", "--connect", &daemon.address]),
        "memory.total_budget",
    );
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
}
