//! SIGHUP, and the other signals that must not end the daemon.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::sys::signal::Signal::*;
use nix::sys::stat::Mode;

use crate::deadline::poll;
use crate::support::{Daemon, Scratch, outrigger};
use crate::wire::Connection;

#[test]
fn sighup_applies_what_is_safe_and_names_the_rest_and_a_bad_file_changes_nothing() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let path = daemon.scratch.path("config.toml");
    let first = std::fs::read_to_string(&path).unwrap();
    let reload = |more: &str, awaited: &str| {
        std::fs::write(&path, format!("{first}\n{more}")).unwrap();
        daemon.signal(SIGHUP);
        daemon.await_log(awaited);
    };
    [SIGUSR1, SIGUSR2].into_iter().for_each(|signal| daemon.signal(signal));

    reload(
        "srs.preload = 'wpost-2k'\ndaemon.max_jobs = 3\ndaemon.idle_time = 1",
        "applied=\"daemon.idle_time srs.preload\"",
    );
    daemon.await_log("these changes need a restart keys=\"daemon.max_jobs\"");
    daemon.await_log("loaded the parameters device=0 circuit=wpost-2k");
    let mut caller = Connection::to(&daemon);
    assert!(caller.status()["max_jobs"] == 128 && caller.is_closed_by_the_daemon());

    reload("daemon.tsl = 'x'", "the configuration stays as it was");
    std::fs::remove_file(&path).unwrap();
    daemon.signal(SIGHUP);
    daemon.await_log("config.toml: No such file");

    reload("logging.level = 'warn'\nunknown = 1", "\"unknown\" is not a known key");
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    reload("logging.level = 'info'", "applied=\"logging.level\"");
    assert!(!daemon.log().contains("INFO proved"), "{}", daemon.log());
    reload("logging.level = 'verbose'", "applied=\"\"");
}

#[test]
fn a_file_that_hangs_holds_up_neither_a_later_reload_nor_a_stop() {
    let mut daemon = Daemon::with(&[]);
    let path = daemon.scratch.path("config.toml");
    let text = std::fs::read_to_string(&path).unwrap();
    let hang = || {
        std::fs::remove_file(&path).unwrap();
        nix::unistd::mkfifo(path.as_str(), Mode::S_IRWXU).unwrap();
        daemon.signal(SIGHUP);
        // This succeeds once the daemon has opened the FIFO, whose read then waits for this writer.
        poll(|| File::options().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path).ok()).unwrap()
    };

    let _first_writer = hang();
    std::fs::rename(daemon.scratch.write("new.toml", text + "daemon.idle_time = 99"), &path).unwrap();
    daemon.signal(SIGHUP);
    daemon.await_log("applied=\"daemon.idle_time\"");

    let _second_writer = hang();
    daemon.terminate();
    daemon.await_log("stopped");
    assert!(daemon.process.wait().success());
}

#[test]
fn a_variable_overrides_the_file_and_a_flag_overrides_both() {
    let scratch = Scratch::new();
    let mut command = outrigger(&["serve"]);
    command.args(scratch.flags("daemon.max_jobs = 3", &[]));
    command.env("OUTRIGGER_DAEMON_MAX_JOBS", "5").env("OUTRIGGER_DAEMON_BACKEND", "cuda");
    let daemon = Daemon::start(command, scratch);
    assert_eq!(Connection::to(&daemon).status()["max_jobs"], 5);
    daemon.await_log("overridden=\"daemon.backend daemon.max_jobs");
}
