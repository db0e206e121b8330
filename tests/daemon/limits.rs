//! The limits on callers. A caller that breaks one harms only its own calls.

use std::io::Write;
use std::net::TcpStream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::deadline::wait_until;
use crate::support::{Daemon, WITH_HTTP, assert_upstream_accepts};
use crate::wire::{Connection, Failure, Proof, cancel_frame, cause, frame, kind, labelled, method, porep, request};

const HOSTILE_LABEL: &str = "<img src=x onerror=alert(1)>\n\"} 1\n\u{1b}[2J ERROR forged";
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// The start of a call to `prove` that claims to be this long.
fn claiming(length: u32) -> Vec<u8> {
    [&length.to_be_bytes(), &frame(method::PROVE, "x".repeat(100))[4..]].concat()
}

/// A new connection that has sent these bytes.
fn sending(daemon: &Daemon, bytes: &[u8]) -> Connection {
    let mut connection = Connection::to(daemon);
    // The daemon may hang up first.
    let _ = connection.0.write_all(bytes);
    connection
}

/// gRPC's `Prove`, and the first bytes of a message that claims to be this long.
fn grpc_claiming(length: u32) -> Vec<u8> {
    let path = b"/cuzk.v1.ProvingEngine/Prove";
    let headers = [b"\x83\x86\x01\x01o\x04", &[path.len() as u8][..], path].concat();
    let framed = |frame_type: u8, flags: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, frame_type, flags, 0, 0, 0, 1], payload].concat()
    };
    [HTTP2_PREFACE, &framed(1, 4, &headers), &framed(0, 0, &[&[0], &length.to_be_bytes()[..], b"half"].concat())]
        .concat()
}

fn refusals(daemon: &Daemon, reason: &str) -> u64 {
    let name = format!("outrigger_refusals_total{{reason=\"{reason}\"}} ");
    daemon.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

#[test]
fn under_a_memory_cap_a_proof_finishes_beside_every_abuse() {
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most)).unwrap();
    // This limit counts memory that is allocated and never touched, which a cgroup would not.
    let daemon = Daemon::limited(Resource::RLIMIT_DATA, 576 << 20, WITH_HTTP, &["wpost-2k"]);
    let mut caller = Connection::to(&daemon);
    let path = daemon.scratch.request("wpost-2k", 1, &[]);

    let idle: Vec<Connection> = (0..1000).map(|_| Connection::to(&daemon)).collect();
    assert!(caller.is_closed_by_the_daemon());
    caller = Connection::to(&daemon);
    caller.status();
    caller.send(method::PROVE, labelled(HOSTILE_LABEL, kind::WINDOW_POST, &path));
    let half_sent =
        [claiming(200 << 20), grpc_claiming(200 << 20)].map(|bytes| [(); 8].map(|()| sending(&daemon, &bytes)));
    let garbage = [&[0x07; 500][..], b"Pure nonsense, for more bytes than a preface has", &claiming(u32::MAX)];
    // The counts of refusals below show that these are closed as malformed or too long, and not as stalled.
    assert!(garbage.into_iter().all(|bytes| sending(&daemon, bytes).is_closed_by_the_daemon()));
    let _oversized = sending(&daemon, &grpc_claiming(u32::MAX));

    let (_, bytes, _) = caller.answer::<Result<Proof, Failure>>(method::PROVE).unwrap();
    assert_upstream_accepts(&path, "1000", &daemon.scratch.write("proof", bytes));
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 2, &[]), "1000");
    assert!(idle.into_iter().all(|mut connection| connection.is_closed_by_the_daemon()));
    let [native, _grpc] = half_sent;
    assert!(native.into_iter().all(|mut connection| connection.is_closed_by_the_daemon()));
    wait_until("the gRPC calls have stalled too", || refusals(&daemon, "stalled") >= 16);
    assert_eq!(["malformed", "too_long"].map(|reason| refusals(&daemon, reason)), [2, 2]);
    assert!(refusals(&daemon, "connections") > 0);

    let log = daemon.log();
    assert!(log.contains(&format!("label={HOSTILE_LABEL:?}")) && !log.contains('\u{1b}'), "{log}");
    assert!(log.lines().count() < 50 && log.lines().all(|line| line.starts_with("20")), "{log}");
    assert!(!daemon.get("/metrics").1.contains("forged"));
    let (head, trace) = daemon.get("/trace");
    assert!(head.contains("application/json") && trace.contains(&serde_json::to_string(HOSTILE_LABEL).unwrap()));
}

#[test]
fn a_refused_request_is_answered_and_its_connection_goes_on() {
    let daemon = Daemon::configured("daemon.max_request_size = '4MiB'", &["wpost-2k"]);
    let mut caller = Connection::to(&daemon);
    let mut refusal = |method: u32, frame: &[u8]| {
        caller.0.write_all(frame).unwrap();
        caller.answer::<Result<(), Failure>>(method).unwrap_err()
    };
    let (cause, message) = refusal(method::SUBMIT, &frame(method::SUBMIT, "x".repeat(5 << 20)));
    assert!(cause == cause::INPUT && message.contains("daemon.max_request_size"), "{message}");
    let (cause, message) = refusal(method::PROVE, &frame(method::PROVE, ("", [0u8; 5], vec![""; 1 << 20])));
    assert!(cause == cause::INPUT && message.contains("at most 10000 vanilla proofs"), "{message}");
    assert!(
        caller
            .call::<Result<Proof, Failure>>(
                method::PROVE,
                request(kind::WINDOW_POST, &daemon.scratch.request("wpost-2k", 1, &[]))
            )
            .is_ok()
    );
}

#[test]
fn refusals_for_a_full_queue_are_all_counted_but_logged_once() {
    let (daemon, _hold) = Daemon::holding_jobs(&format!("{WITH_HTTP}daemon.max_jobs = 1"), "wpost-2k");
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut caller = Connection::to(&daemon);
    let admitted = (0..5).filter(|_| {
        caller.call::<Result<(String, u32), Failure>>(method::SUBMIT, request(kind::WINDOW_POST, &path)).is_ok()
    });
    assert_eq!((admitted.count(), refusals(&daemon, "queue_full")), (1, 4));
    daemon.await_log("queue_full");
    assert_eq!(daemon.log().matches("daemon.max_jobs").count(), 1);
}

#[test]
fn a_connection_with_a_call_is_closed_neither_for_a_newcomer_nor_as_idle() {
    let (daemon, _hold) = Daemon::holding_jobs("daemon.max_connections = 4\ndaemon.idle_time = 3", "wpost-2k");
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut caller = Connection::to(&daemon);
    caller.send(method::PROVE, request(kind::WINDOW_POST, &path));
    daemon.await_job("loading");
    // The first of these make room for the last, which are then closed as idle.
    let newcomers = [(); 8].map(|()| sending(&daemon, &frame(method::STATUS, ())));
    assert!(newcomers.into_iter().all(|mut connection| connection.is_closed_by_the_daemon()));
    assert!(Connection::to(&daemon).status()["jobs"][0].is_object());

    caller.0.write_all(&cancel_frame()).unwrap();
    daemon.await_log("cancelled: by its caller");
    wait_until("the status counts it", || Connection::to(&daemon).status()["totals"]["wpost"]["cancelled"] == 1);
    assert!(caller.is_closed_by_the_daemon());
}

#[test]
fn a_request_that_would_inflate_is_bad_input_under_a_memory_cap() {
    let daemon = Daemon::limited(Resource::RLIMIT_DATA, 1536 << 20, "", &["wpost-2k"]);
    let phase1 = format!(r#"{{"vanilla_proofs":{{"StackedDrg32GiBV1":[{}[]]}}}}"#, "[],".repeat(22_000_000));
    let envelope = format!(r#"{{"SectorNum":1,"SectorSize":0,"Phase1Out":"{}"}}"#, STANDARD.encode(phase1));
    let mut caller = Connection::to(&daemon);
    let (cause, message) =
        caller.call::<Result<Proof, Failure>>(method::PROVE, porep(1000, envelope.as_bytes())).unwrap_err();
    assert!(cause == cause::INPUT && message.contains("at most 126 partitions"), "{message}");
    assert_eq!(caller.status()["memory"]["reserved_bytes"].as_u64().map(|bytes| bytes < 100 << 20), Some(true));
}

#[test]
fn the_budget_counts_what_a_queued_job_holds() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut caller = Connection::to(&daemon);
    let reserved = |caller: &mut Connection| caller.status()["memory"]["reserved_bytes"].as_u64().unwrap();
    let before = reserved(&mut caller);
    let (job, _) =
        caller.call::<Result<(String, u32), Failure>>(method::SUBMIT, request(kind::WINDOW_POST, &path)).unwrap();
    daemon.await_job("loading");
    // Twenty paths of two levels, each with seven siblings.
    assert!((20 * 2 * 7 * 32..1 << 20).contains(&(reserved(&mut caller) - before)));
    caller.call::<Result<bool, Failure>>(method::CANCEL, job).unwrap();
    assert_eq!(reserved(&mut caller), before);
}

#[test]
fn with_few_file_descriptors_idle_connections_take_none_that_a_proof_needs() {
    let daemon = Daemon::limited(Resource::RLIMIT_NOFILE, 64, WITH_HTTP, &["wpost-2k"]);
    daemon.await_log("(ulimit -n, LimitNOFILE) is 64");
    let _idle: Vec<_> =
        (0..80).map(|_| (Connection::to(&daemon), TcpStream::connect(daemon.http_endpoint()))).collect();
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
}
