//! What makes a daemon on another host pay: compression, early refusals, cheap polls, and a job's whole time.

use std::io::Write;

use nix::sys::resource::Resource;
use serde_bytes::ByteBuf;

use crate::deadline::{OutputInTime, wait_until};
use crate::support::{Daemon, Scratch, assert_fails, outrigger, succeed};
use crate::wire::{Connection, Failure, Proof, SlowCall, cause, frame, kind, method, padded};

/// A call for a 2 KiB WindowPoSt.
fn compressed(plain_bytes: u64, zstd_frame: &[u8]) -> (u32, Option<u64>, u64, bool, u64, ByteBuf) {
    (kind::WINDOW_POST, Some(10), 0, false, plain_bytes, zstd_frame.to_vec().into())
}

#[test]
fn a_request_that_would_decompress_past_its_length_or_the_limit_is_refused_under_a_cap_on_memory() {
    let daemon = Daemon::limited(Resource::RLIMIT_DATA, 1 << 30, "", &["wpost-2k"]);
    // Each frame holds 64 MiB of zeros.
    let bomb = zstd::bulk::compress(&vec![0; 64 << 20], 1).unwrap().repeat(1000);
    let mut connection = Connection::to(&daemon);
    for (claim, words) in [
        (64_000 << 20, "daemon.max_request_size"),
        (u64::MAX, "daemon.max_request_size"),
        (1 << 20, "does not decompress"),
    ] {
        let answer: Result<Proof, Failure> = connection.call(method::PROVE_COMPRESSED, compressed(claim, &bomb));
        assert!(
            answer.as_ref().is_err_and(|(cause, message)| *cause == cause::INPUT && message.contains(words)),
            "{answer:?}"
        );
    }
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
}

#[test]
fn a_request_for_a_circuit_without_files_is_refused_before_it_has_come() {
    let scratch = Scratch::new();
    scratch.link_params(&["winning-2k"]);
    let daemon = scratch.serve_own_params("cpu", "");
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut connection = Connection::to(&daemon);
    connection.0.write_all(&frame(method::PROVE, padded("", kind::WINDOW_POST, &request, 1 << 20))[..1000]).unwrap();
    let (_, message) = connection.answer::<Result<Proof, Failure>>(method::PROVE).unwrap_err();
    assert!(message.starts_with("wpost-2k has no parameters"), "{message}");
    assert_eq!(Connection::to(&daemon).status()["totals"]["wpost"]["failed"], 1);
}

#[test]
fn a_jobs_time_includes_its_upload_and_the_status_says_what_it_cost() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let bytes = frame(method::PROVE, padded("", kind::WINDOW_POST, &request, 1 << 20));
    let call = SlowCall::begin(&daemon, &bytes);
    let held = std::time::Instant::now();
    daemon.status();
    let held = held.elapsed().as_micros() as u64;
    let (_, _, micros) = call.finish().unwrap();
    assert!(micros["upload"] >= held && micros["total"] >= micros["upload"] + micros["device"], "{micros:?}");
    daemon.await_log(&format!("caller=\"process {} of user", std::process::id()));

    let status = Connection::to(&daemon).status();
    let cost = &status["costs"]["wpost"];
    assert!((cost["device_seconds"].as_f64().unwrap() * 1e6 - micros["device"] as f64).abs() < 2.0, "{cost}");
    assert!(cost["joules"].is_null() && cost["more_per_day"].as_u64() > Some(0), "{cost}");
    assert_eq!(status["host"], std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
}

#[test]
fn a_poll_gets_the_availability_only_when_that_has_changed() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let mut connection = Connection::to(&daemon);
    let mut poll = |known: u64| connection.call::<(u64, u64, String)>(method::AVAILABILITY, known);
    let mut known = 0;
    wait_until("it has settled", || {
        let (_, digest, status) = poll(known);
        known = digest;
        status.is_empty()
    });
    let bytes =
        frame(method::PROVE, padded("", kind::WINDOW_POST, &daemon.scratch.request("wpost-2k", 1, &[]), 1 << 20));
    let _call = SlowCall::begin(&daemon, &bytes);
    assert!(poll(known).2.contains(r#""wpost":127"#));
}

#[test]
fn the_commands_find_the_daemon_where_it_is_set_to_listen() {
    let daemon = Daemon::with(&[]);
    let status = |address: &str| {
        let mut command = outrigger(&["status"]);
        command.env("OUTRIGGER_DAEMON_LISTEN", address);
        command
    };
    assert!(status(&daemon.address).output_in_time().status.success());
    let absent = daemon.scratch.write("absent", "");
    assert_fails(&mut status(&absent), &absent);
    assert!(
        succeed(&["status", "--connect", &daemon.address])
            .starts_with(concat!("outrigger ", env!("CARGO_PKG_VERSION")))
    );
}
