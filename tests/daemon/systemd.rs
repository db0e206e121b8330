//! The daemon under a stand-in for systemd.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;
use std::process::Command;

use crate::deadline::{DEADLINE, receive};
use crate::support::{Daemon, Scratch};

#[test]
fn the_daemon_inherits_a_socket_and_notifies_readiness_status_the_watchdog_and_stopping() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k", "winning-2k"]);
    let socket = scratch.path("socket");
    let notifications = UnixDatagram::bind(scratch.path("notify")).unwrap();
    notifications.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", "exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 WATCHDOG_PID=$$ exec \"$@\"", "sh"])
        .args([env!("CARGO_BIN_EXE_outrigger"), "serve", "--config=/dev/null", "--backend=cpu", "--allow-test-params"])
        .args(["--param-cache", &scratch.path("params")])
        .envs([("NOTIFY_SOCKET", &*scratch.path("notify")), ("WATCHDOG_USEC", "1000000"), ("RUST_LOG", "info")])
        .stdin(OwnedFd::from(UnixListener::bind(&socket).unwrap()));
    // The daemon would block if this socket's queue were full, so a thread reads the socket all the time.
    let (sender, received) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 1000];
        while let Ok(len) = notifications.recv(&mut buffer) {
            let _ = sender.send(String::from_utf8_lossy(&buffer[..len]).trim().to_owned());
        }
    });
    let await_all =
        |wanted: &[&str]| wanted.iter().for_each(|wanted| receive(&received, |line| (line == *wanted).then_some(())));

    let mut daemon = Daemon::start(command, scratch);
    assert_eq!(daemon.address, format!("unix://{socket}"));
    await_all(&["READY=1", "STATUS=0 running, 0 waiting; 0 proved, 0 failed", "WATCHDOG=1", "WATCHDOG=1"]);
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    await_all(&["STATUS=0 running, 0 waiting; 1 proved, 0 failed"]);
    daemon.terminate();
    await_all(&["STOPPING=1"]);
    assert!(daemon.process.wait().success() && Path::new(&socket).exists());
    assert_eq!(daemon.log().matches("listening on").count(), 1);
}
