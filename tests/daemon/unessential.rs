//! The log, the status page and the cache of digests: trouble with any of them stops no proof.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::deadline::{Process, poll};
use crate::support::{Daemon, Scratch, outrigger};
use crate::wire::{Connection, Failure, Proof, kind, method, porep, request};

#[test]
fn a_log_that_nobody_reads_loses_lines_and_holds_up_neither_a_proof_nor_the_stop() {
    let scratch = Scratch::new();
    let mut command = outrigger(&["serve"]);
    let mut daemon = Process::spawn_captured(command.args(scratch.flags("", &["wpost-2k"])).stdin(Stdio::null()));
    let mut caller = Connection::over(poll(|| UnixStream::connect(scratch.path("socket")).ok()).unwrap());
    for _ in 0..12_000 {
        caller.call::<Result<Proof, Failure>>(method::PROVE, porep(1000, b"each gets a line")).unwrap_err();
    }
    let path = scratch.request("wpost-2k", 1, &[]);
    caller.call::<Result<Proof, Failure>>(method::PROVE, request(kind::WINDOW_POST, &path)).unwrap();
    let metrics = caller.call::<String>(method::METRICS, ());
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("outrigger_log_dropped_lines_total "));
    assert!(dropped.unwrap().parse::<u64>().unwrap() > 1000, "{dropped:?}");
    kill(Pid::from_raw(daemon.id() as i32), Signal::SIGTERM).unwrap();
    assert!(daemon.wait().success());
}

#[test]
fn bad_log_settings_a_taken_port_and_an_unusable_cache_get_warnings() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let scratch = Scratch::new();
    let config =
        format!("daemon.status_listen = '{}'\nlogging = {{ level = 'loud', format = 7 }}", taken.local_addr().unwrap());
    let mut command = outrigger(&["serve"]);
    command.args(scratch.flags(&config, &["wpost-2k"])).env("CACHE_DIRECTORY", scratch.write("not a folder", ""));
    let daemon = Daemon::start(command, scratch);
    for words in
        ["the log level \"loud\"", "logging.format", "daemon.status_listen: cannot listen", "digests cannot be cached"]
    {
        assert!(
            daemon.log().lines().any(|line| line.contains("WARN") && line.contains(words)),
            "{words}: {}",
            daemon.log()
        );
    }
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");

    drop(taken);
    daemon.await_log("the status page is at");
    assert_eq!(daemon.get("/healthz").1, "ok\n");
}
