//! The cache of templates, as the commands and the daemon share it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::deadline::{OutputInTime, poll};
use crate::support::{Daemon, Scratch, outrigger};

const RECORDING: &str = "the circuit is recorded";

/// The log of a new daemon that has made a WindowPoSt.
fn prove_with_cache(cache: &str) -> (Daemon, String) {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    let mut command = outrigger(&["serve", "--config=/dev/null", "--allow-test-params", "--backend=cpu"]);
    command.args(["--listen", &scratch.path("socket"), "--param-cache", &scratch.path("params")]);
    command.env("CACHE_DIRECTORY", cache);
    let daemon = Daemon::start(command, scratch);
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    daemon.await_log("loaded the parameters");
    let log = daemon.log();
    (daemon, log)
}

fn doctor(scratch: &Scratch, cache: &str) -> Command {
    let mut command = outrigger(&["doctor", "--config=/dev/null", "--allow-test-params", "--backend=cpu"]);
    command.args(["--listen", &scratch.path("socket"), "--param-cache", &scratch.path("params")]);
    command.env("CACHE_DIRECTORY", cache);
    command
}

#[test]
fn a_restarted_daemon_proves_without_recording() {
    let scratch = Scratch::new();
    let (_first, log) = prove_with_cache(&scratch.path("cache"));
    assert!(log.contains(RECORDING), "{log}");
    poll(|| Path::new(&scratch.path("cache/wpost-2k.template")).exists().then_some(())).unwrap();
    let (_second, log) = prove_with_cache(&scratch.path("cache"));
    assert!(!log.contains(RECORDING), "{log}");
}

#[test]
fn a_command_saves_its_templates_before_it_exits_unless_they_do_not_fit() {
    let scratch = Scratch::new();
    let cache = scratch.path("cache");
    scratch.link_params(&["wpost-2k", "winning-2k"]);
    let mut without_room = doctor(&scratch, &cache);
    let limit_files = || {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) }?;
        Ok(setrlimit(Resource::RLIMIT_FSIZE, 4096, 4096)?)
    };
    // SAFETY: the closure makes two system calls, which neither allocate nor lock.
    let unsaved = unsafe { without_room.pre_exec(limit_files) }.output_in_time();
    assert!(unsaved.status.success(), "{unsaved:?}");
    assert_eq!(std::fs::read_dir(&cache).unwrap().count(), 0);

    assert!(doctor(&scratch, &cache).output_in_time().status.success());
    let (_daemon, log) = prove_with_cache(&cache);
    assert!(!log.contains(RECORDING), "{log}");
}

#[test]
fn an_audit_records_afresh() {
    let scratch = Scratch::new();
    let mut audit = outrigger(&["dev", "audit", "--circuit=winning-2k"]);
    assert!(audit.env("CACHE_DIRECTORY", scratch.path("cache")).output_in_time().status.success());
    assert!(!Path::new(&scratch.path("cache")).exists());
}
