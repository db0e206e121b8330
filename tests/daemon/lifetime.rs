//! What the daemon has ready when it starts, and what it finishes when it stops.

use std::process::Stdio;

use crate::deadline::Process;
use crate::support::{Daemon, assert_fails, assert_upstream_accepts, outrigger};

/// Sends SIGTERM once a Snap is under way. Gives the Snap's request and its caller.
fn stop_in_mid_proof(daemon: &Daemon, options: &[&str]) -> (String, Process) {
    let (request, proof) = (daemon.scratch.request("snap-2k", 1, options), daemon.scratch.path("proof"));
    let mut prove = outrigger(&["prove", &request, "--miner", "1000", "--connect", &daemon.address, "--out", &proof]);
    let caller = Process::spawn(prove.stderr(Stdio::null()));
    daemon.await_log("recorded the circuit circuit=snap-2k");
    daemon.terminate();
    daemon.await_log("stopping once");
    (request, caller)
}

#[test]
fn winning_post_is_warm_before_the_daemon_is_ready_and_preloads_follow() {
    let daemon = Daemon::configured("[srs]\npreload = 'wpost-2k'", &["winning-2k", "wpost-2k"]);
    let before = daemon.log().split_once("listening on").unwrap().0.to_owned();
    assert!(before.contains("loaded the parameters device=0 circuit=winning-2k"), "{before}");
    daemon.await_log("loaded the parameters device=0 circuit=wpost-2k");
}

#[test]
fn sigterm_finishes_the_jobs_in_hand_and_refuses_more_sealing() {
    let mut daemon = Daemon::configured("daemon.drain_time = '10m'", &["snap-2k"]);
    let (request, mut caller) = stop_in_mid_proof(&daemon, &["--sealed"]);
    assert_fails(&mut outrigger(&["prove", &request, "--miner", "1000", "--connect", &daemon.address]), "stopping");
    assert!(caller.wait().success() && daemon.process.wait().success());
    assert_upstream_accepts(&request, "1000", &daemon.scratch.path("proof"));
}

#[test]
fn a_second_signal_or_the_end_of_the_time_stops_it_at_once() {
    for (time, signals_twice) in [("10m", true), ("50ms", false)] {
        let mut daemon = Daemon::configured(&format!("daemon.drain_time = '{time}'"), &["snap-2k"]);
        let (_, mut caller) = stop_in_mid_proof(&daemon, &[]);
        if signals_twice {
            daemon.terminate();
        }
        assert!(daemon.process.wait().success() && !caller.wait().success());
        daemon.await_log("stopped unfinished_jobs=1");
    }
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
