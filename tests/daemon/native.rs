//! The native protocol's methods.

use std::io::Write;

use bincode::Options;

use crate::deadline::wait_until;
use crate::support::{Daemon, assert_upstream_accepts};
use crate::wire::{Connection, Failure, Proof, request};

#[test]
fn hello_is_frozen_and_garbage_costs_only_its_connection() {
    let golden = |name: &str| {
        let line = include_str!("../../testdata/frames.hex").lines().find_map(|line| line.strip_prefix(name));
        hex::decode(line.unwrap().replace(' ', "")).unwrap()
    };
    let daemon = Daemon::with(&["wpost-2k"]);
    let mut sound = Connection::to(&daemon);
    for garbage in [&b"\xff\xff\xff\xff"[..], b"\0\0\0\x03abc", b"GET / HTTP/1.1\r\n\r\n"] {
        let mut connection = Connection::to(&daemon);
        connection.0.write_all(garbage).unwrap();
        assert!(connection.is_closed_by_the_daemon());
    }
    sound.0.write_all(&golden("hello-call")).unwrap();
    let answer = sound.receive().unwrap();
    let (protocol, software): (u32, String) =
        bincode::options().deserialize(answer.strip_prefix(&golden("hello-answer")[4..7]).unwrap()).unwrap();
    assert!(protocol >= 1 && software.starts_with("outrigger "));
}

#[test]
fn every_method_keeps_its_number_and_layout() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let (mut connection, path) = (Connection::to(&daemon), daemon.scratch.request("wpost-2k", 1, &[]));
    assert_eq!(connection.call::<Result<bool, Failure>>(6, "wpost-2k"), Ok(false));

    let (_, bytes, micros) = connection.call::<Result<Proof, Failure>>(2, request(2, &path)).unwrap();
    assert_upstream_accepts(&path, "1000", &daemon.scratch.write("proof", bytes));
    assert!(micros["total"] > micros["device"]);
    assert_eq!(connection.call::<Result<Proof, Failure>>(2, request(3, &path)).unwrap_err().0, 0);

    let (job_id, ahead) = connection.call::<Result<(String, u32), Failure>>(3, request(2, &path)).unwrap();
    assert_eq!(
        (connection.call::<Result<Option<Proof>, Failure>>(4, (&job_id, 0u64)).unwrap().unwrap().0, ahead),
        (job_id.clone(), 0)
    );
    assert_eq!(connection.call::<Result<bool, Failure>>(5, &job_id), Ok(false));
    assert_eq!(connection.call::<Result<bool, Failure>>(5, "nonsense").unwrap_err().0, 7);

    assert_eq!(connection.status()["totals"]["wpost"]["completed"], 2);
    assert!(connection.call::<String>(8, ()).contains("cuzk_proofs_failed_total 1\n"));
    assert!(connection.call::<String>(9, ()).starts_with(r#"{"traceEvents":["#));
    assert!(connection.call::<Result<u64, Failure>>(7, "wpost-2k").unwrap() > 0);
}

#[test]
fn a_caller_that_hangs_up_cancels_its_proof() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let mut caller = Connection::to(&daemon);
    caller.send(2, request(2, &daemon.scratch.request("wpost-2k", 1, &[])));
    daemon.await_job("loading");
    drop(caller);
    let mut watcher = Connection::to(&daemon);
    wait_until("the job is cancelled", || watcher.status()["totals"]["wpost"]["cancelled"] == 1);
    assert_eq!(watcher.status()["jobs"], serde_json::json!([]));
}
