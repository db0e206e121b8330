//! The native protocol's methods.

use std::io::Write;

use bincode::Options;

use crate::deadline::wait_until;
use crate::support::{Daemon, assert_upstream_accepts};
use crate::wire::{Connection, Failure, Proof, cause, kind, method, request};

#[test]
fn hello_keeps_its_layout_and_garbage_closes_only_its_own_connection() {
    let golden = |name: &str| {
        let line = include_str!("../../testdata/frames.hex").lines().find_map(|line| line.strip_prefix(name));
        hex::decode(line.unwrap().replace(' ', "")).unwrap()
    };
    let daemon = Daemon::with(&["wpost-2k"]);
    let mut good_connection = Connection::to(&daemon);
    for garbage in [&b"\xff\xff\xff\xff"[..], b"\0\0\0\x03abc", b"GET / HTTP/1.1\r\n\r\n"] {
        let mut connection = Connection::to(&daemon);
        connection.0.write_all(garbage).unwrap();
        assert!(connection.is_closed_by_the_daemon());
    }
    good_connection.0.write_all(&golden("hello-call")).unwrap();
    let answer = good_connection.receive().unwrap();
    let (protocol, software): (u32, String) =
        bincode::options().deserialize(answer.strip_prefix(&golden("hello-answer")[4..7]).unwrap()).unwrap();
    assert!(protocol >= 1 && software.starts_with("outrigger "));
}

#[test]
fn a_caller_of_an_older_protocol_gets_the_status_and_is_told_why_it_gets_no_proof() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut caller = Connection::to(&daemon);
    caller.call::<(u32, String)>(method::HELLO, (2u32, "test"));
    for method in [method::PROVE, method::SUBMIT, method::PROVE_PERSISTENTLY] {
        let (cause, message) =
            caller.call::<Result<(), Failure>>(method, request(kind::WINDOW_POST, &path)).unwrap_err();
        assert!(cause == cause::INPUT && message.contains("the caller has protocol 2"), "{message}");
    }
    assert_eq!(caller.status()["room"], serde_json::json!({"porep": 128, "snap": 128, "wpost": 128, "winning": 128}));
}

#[test]
fn every_method_keeps_its_number_and_layout() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut connection = Connection::to(&daemon);
    assert_eq!(connection.call::<Result<bool, Failure>>(method::PRELOAD, "wpost-2k"), Ok(false));

    let (_, bytes, micros) =
        connection.call::<Result<Proof, Failure>>(method::PROVE, request(kind::WINDOW_POST, &path)).unwrap();
    assert_upstream_accepts(&path, "1000", &daemon.scratch.write("proof", bytes));
    assert!(micros["total"] > micros["device"]);
    assert_eq!(
        connection.call::<Result<Proof, Failure>>(method::PROVE, request(kind::WINNING_POST, &path)).unwrap_err().0,
        cause::INPUT
    );

    let (job_id, ahead) =
        connection.call::<Result<(String, u32), Failure>>(method::SUBMIT, request(kind::WINDOW_POST, &path)).unwrap();
    assert_eq!(ahead, 0);
    let awaited = connection.call::<Result<Option<Proof>, Failure>>(method::WAIT, (&job_id, 0u64));
    assert_eq!(awaited.unwrap().unwrap().0, job_id);
    assert_eq!(connection.call::<Result<bool, Failure>>(method::CANCEL, &job_id), Ok(false));
    assert_eq!(connection.call::<Result<bool, Failure>>(method::CANCEL, "nonsense").unwrap_err().0, cause::UNKNOWN_JOB);

    assert_eq!(connection.status()["totals"]["wpost"]["completed"], 2);
    assert!(connection.call::<String>(method::METRICS, ()).contains("cuzk_proofs_failed_total 1\n"));
    assert!(connection.call::<String>(method::TRACE, ()).starts_with(r#"{"traceEvents":["#));
    assert!(connection.call::<Result<u64, Failure>>(method::EVICT, "wpost-2k").unwrap() > 0);
}

#[test]
fn a_caller_that_hangs_up_cancels_its_proof() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let mut caller = Connection::to(&daemon);
    caller.send(method::PROVE, request(kind::WINDOW_POST, &daemon.scratch.request("wpost-2k", 1, &[])));
    daemon.await_job("loading");
    drop(caller);
    let mut watcher = Connection::to(&daemon);
    wait_until("the job is cancelled", || watcher.status()["totals"]["wpost"]["cancelled"] == 1);
    assert_eq!(watcher.status()["jobs"], serde_json::json!([]));
}
