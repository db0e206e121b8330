//! Who may reach the daemon.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::deadline::OutputInTime;
use crate::support::{Daemon, Scratch, assert_fails, outrigger, succeed};

/// Makes certificates under a new authority, and returns the daemon's folder and the client's.
fn certificates(scratch: &Scratch, name: &str) -> [String; 2] {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib/make-certificates.sh");
    let output = Command::new(script).args([&scratch.path(name), "127.0.0.1"]).output_in_time();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(std::fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777, 0o755);
    ["daemon", "client"].map(|side| scratch.path(&format!("{name}/{side}")))
}

#[test]
fn the_socket_has_mode_0660_whatever_the_umask() {
    for umask in ["000", "077"] {
        let scratch = Scratch::new();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("umask {umask}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_outrigger")]);
        command.args(scratch.flags("", &["wpost-2k"])).env_remove("RUST_LOG");
        let daemon = Daemon::start(command, scratch);
        assert_eq!(std::fs::metadata(daemon.scratch.path("socket")).unwrap().permissions().mode() & 0o777, 0o660);
    }
}

#[test]
#[ignore = "skipped: needs root, to be other users"]
fn as_root_only_listed_users_get_in() {
    let daemon = Daemon::configured("daemon.allowed_users = [12345]", &["wpost-2k"]);
    let binary = daemon.scratch.path("outrigger");
    std::fs::copy(env!("CARGO_BIN_EXE_outrigger"), &binary).unwrap();
    std::fs::set_permissions(daemon.scratch.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let status_as = |user: u32, group: u32| {
        let mut command = Command::new(&binary);
        command.args(["status", "--connect", &daemon.address]).uid(user).gid(group);
        command
    };
    assert!([0, 12345].iter().all(|&user| status_as(user, 0).output_in_time().status.success()));
    assert_fails(&mut status_as(12346, 0), "daemon.allowed_users");
    daemon.await_log("of user 12346");
    assert_fails(&mut status_as(12345, 12345), "its owner and its group");
}

#[test]
fn mutual_tls_lets_in_only_a_client_of_its_own_authority() {
    let folders = Scratch::new();
    let [daemons, ours] = certificates(&folders, "ours");
    let [_, strangers] = certificates(&folders, "other");
    let config = format!("daemon.listen = '127.0.0.1:0'\ndaemon.tls = '{daemons}'");
    let daemon = Daemon::configured(&config, &["wpost-2k"]);
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    // The file is rewritten as an editor on Windows would save it.
    let saved = std::fs::read_to_string(format!("{ours}/ca.pem")).unwrap().replace('\n', "\r\n");
    std::fs::write(format!("{ours}/ca.pem"), format!("\u{feff}{saved}")).unwrap();
    succeed(&["prove", &request, "--miner", "1000", "--connect", &daemon.address, "--tls", &ours]);

    let status = |flags: &[&str]| outrigger(&[&["status", "--connect", &daemon.address], flags].concat());
    assert_fails(&mut status(&[]), "a caller without --tls");
    assert_fails(&mut status(&["--tls", &strangers]), "invalid peer certificate");
    std::fs::copy(format!("{ours}/ca.pem"), format!("{strangers}/ca.pem")).unwrap();
    assert_fails(&mut status(&["--tls", &strangers]), "refuses this certificate");
    daemon.await_log("reason=\"tls\"");

    let everywhere = daemon.address.replace("127.0.0.1", "0.0.0.0");
    let doctor = |flags: &[&str]| {
        let mut command = outrigger(&["doctor", "-c", &daemon.scratch.path("config.toml"), "-l", &everywhere]);
        String::from_utf8(command.args(flags).output_in_time().stdout).unwrap()
    };
    assert!(doctor(&[]).contains("add --tls") && doctor(&["--tls", &ours]).contains("runs at 127.0.0.1"));

    std::fs::copy(format!("{ours}/key.pem"), format!("{daemons}/key.pem")).unwrap();
    assert_fails(outrigger(&["serve"]).args(folders.flags(&config, &[])), "cannot be used together");
}

#[test]
fn a_host_that_is_added_later_serves_the_old_client_under_the_fixed_name() {
    let folders = Scratch::new();
    let [_, client] = certificates(&folders, "tls");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/contrib/make-certificates.sh");
    let add = |side: &str, name: &str| Command::new(script).args([&folders.path("tls"), side, name]).output_in_time();
    assert!(add("--daemon", "rented").status.success() && add("--client", "node-2").status.success());
    assert!(!add("--daemon", "rented").status.success() && !add("--daemon", "../elsewhere").status.success());

    let config = format!("daemon.listen = '127.0.0.1:0'\ndaemon.tls = {:?}", folders.path("tls/rented"));
    let daemon = Daemon::configured(&config, &[]);
    let status = |folder: &str| outrigger(&["status", "--connect", &daemon.address, "--tls", folder]);
    assert_fails(&mut status(&client), "must name 127.0.0.1");
    for folder in [client, folders.path("tls/node-2")] {
        assert!(status(&folder).arg("--tls-name=outrigger").output_in_time().status.success());
    }
    // Whoever has a daemon's folder cannot call with it.
    assert_fails(status(&folders.path("tls/rented")).arg("--tls-name=outrigger"), "refuses this certificate");
}

#[test]
fn a_daemon_listens_on_a_unix_socket_and_on_tcp_together() {
    let sockets = Scratch::new();
    let socket = sockets.path("socket");
    let daemon = Daemon::configured(&format!("daemon.listen = ['127.0.0.1:0', {socket:?}, {socket:?}]"), &[]);
    daemon.await_log(&format!("listening on unix://{socket}"));
    assert!(daemon.address.starts_with("127.0.0.1:") && daemon.log().matches("listening on").count() == 2);
    for address in [&daemon.address, &socket] {
        assert!(succeed(&["status", "--connect", address]).contains("device 0"));
    }
}
