//! What an operator who sets nothing must not lose.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::deadline::{OutputInTime, wait_until};
use crate::support::{Daemon, Scratch, assert_fails, file_name, outrigger};
use crate::wire::{Connection, Failure, Proof, kind, labelled, method};

fn with_window_post() -> Scratch {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    scratch
}

#[test]
#[ignore = "skipped: needs systemd-tmpfiles"]
fn with_tmpfiles_the_folders_of_a_running_daemon_are_not_aged() {
    let scratch = with_window_post();
    std::fs::create_dir(scratch.path("prepared")).unwrap();
    let files = [scratch.path(&format!("params/{}", file_name("wpost-2k", "vk"))), scratch.write("prepared/file", "")];
    let config = format!("srs.prepared_dir = {:?}", scratch.path("prepared"));
    let mut daemon = scratch.serve_own_params("cpu", &config);
    let is_locked = |folder| File::open(daemon.scratch.path(folder)).unwrap().try_lock().is_err();
    wait_until("it holds both folders", || is_locked("params") && is_locked("prepared"));

    // An age of zero makes every file old.
    let rules = Scratch::new();
    let rules = rules.write("tmp.conf", format!("d {} - - - 0", daemon.scratch.path("")));
    let files_left = || {
        assert!(Command::new("systemd-tmpfiles").args(["--clean", &rules]).output_in_time().status.success());
        files.iter().filter(|file| Path::new(file).symlink_metadata().is_ok()).count()
    };
    assert_eq!(files_left(), 2);
    daemon.terminate();
    daemon.process.wait();
    assert_eq!(files_left(), 0);
}

#[test]
fn a_shortage_of_ram_kills_the_daemon_before_its_neighbours() {
    let adjustment = |process: &str| std::fs::read_to_string(format!("/proc/{process}/oom_score_adj")).unwrap();
    let daemon = with_window_post().serve_own_params("cpu", "");
    let inherited = adjustment("self");
    assert_eq!(adjustment(&daemon.process.id().to_string()), if inherited == "0\n" { "1000\n" } else { &inherited });
}

#[test]
fn many_cores_and_few_processes_give_smaller_pools_and_too_few_are_named() {
    let serve = |limit: u64| {
        let scratch = with_window_post();
        let mut command = scratch.command_for_own_params("cpu", "");
        command.env("RAYON_NUM_THREADS", "384");
        // SAFETY: between fork and exec, this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NPROC, limit, limit)?)) };
        (command, scratch)
    };
    // Root is not held to the limit, and any other user's other threads would count against a low one.
    let limits: &[_] = if nix::unistd::geteuid().is_root() { &[(2048, 230), (100, 100)] } else { &[(4096, 230)] };
    for &(limit, most) in limits {
        let (command, scratch) = serve(limit);
        let daemon = Daemon::start(command, scratch);
        daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
        let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.process.id())).unwrap().count();
        assert!(threads <= most && daemon.log().contains("ulimit -u") == (limit == 100), "{threads}: {}", daemon.log());
    }
    if nix::unistd::geteuid().is_root() {
        assert_fails(&mut serve(60).0, "the limit on processes (ulimit -u) leaves 60");
    }
}

#[test]
fn a_configuration_that_is_named_and_missing_stops_the_start() {
    let scratch = Scratch::new();
    assert_fails(&mut outrigger(&["serve", "--config", &scratch.path("lost.toml")]), "lost.toml: No such file");
}

#[test]
fn a_deleted_socket_is_made_again_and_a_daemon_that_has_a_successor_leaves_its_socket_alone() {
    let mut first = with_window_post().serve_own_params("cpu", "");
    let socket = first.scratch.path("socket");
    std::fs::remove_file(&socket).unwrap();
    wait_until("it is there again", || std::os::unix::net::UnixStream::connect(&socket).is_ok());

    first.signal(SIGSTOP);
    std::fs::remove_file(&socket).unwrap();
    let second = Daemon::start(first.scratch.command_for_own_params("cpu", ""), Scratch::new());
    first.signal(SIGCONT);
    assert_eq!(first.process.wait().code(), Some(1));
    first.await_log("has lost its socket");
    second.assert_proves(&second.scratch.request("wpost-2k", 1, &[]), "1000");
}

#[test]
fn winning_post_cannot_be_evicted_and_a_label_cannot_steer_a_terminal() {
    let daemon = with_window_post().serve_own_params("cpu", "logging.format = 'json'");
    assert_fails(&mut outrigger(&["evict", "winning-2k", "--connect", &daemon.address]), "winning-2k stays loaded");

    let request = labelled("é\u{202e}\u{9b}", kind::WINDOW_POST, &daemon.scratch.request("winning-2k", 1, &[]));
    let mut caller = Connection::to(&daemon);
    caller.call::<Result<Proof, Failure>>(method::PROVE, request).unwrap_err();
    daemon.await_log("not proved");
    for text in [daemon.log(), caller.status().to_string(), daemon.status()] {
        assert!(text.contains('é') && text.contains("u{202e}") && !text.contains(['\u{202e}', '\u{9b}']), "{text}");
    }
}
