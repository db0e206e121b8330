//! `outrigger doctor`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::deadline::OutputInTime;
use crate::support::{Daemon, Scratch, outrigger, params, succeed};

/// Whether it passed, and its findings.
fn doctor(scratch: &Scratch, config: &str) -> (bool, String) {
    let config = format!("daemon.listen = {:?}\n{config}", scratch.path("socket"));
    let mut command = outrigger(&["doctor", "--config", &scratch.write("doctor.toml", config)]);
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output_in_time();
    let findings = String::from_utf8(output.stdout).unwrap();
    let complaints = findings.lines().filter(|line| line.starts_with("WARN") || line.starts_with("FAIL")).count();
    assert_eq!(complaints, findings.matches("  -> ").count(), "each must say what to do: {findings}");
    (output.status.success(), findings.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// The settings for a folder with only this circuit's files, so that no other is recorded.
fn folder_of_window_post(scratch: &Scratch) -> String {
    succeed(&["dev", "params", "--circuit", "wpost-2k", "--out", &scratch.path("params")]);
    format!("daemon.backend = 'cpu'\nsrs.param_cache = {:?}\n", scratch.path("params"))
}

#[track_caller]
fn assert_finds((passed, findings): (bool, String), passes: bool, expected: &[&str]) {
    assert!(passed == passes && expected.iter().all(|words| findings.contains(words)), "{findings}");
}

#[test]
fn a_bare_host_is_told_all_that_it_lacks() {
    let scratch = Scratch::new();
    let config =
        format!("srs.param_cache = {:?}\ndaemon.status_listen = '192.0.2.1:9821'\nlisetn = 1", scratch.path(""));
    let expected =
        ["FAIL driver", "FAIL parameters", "curio fetch-params", "WARN HTTP", "nearest is daemon.listen", "ok RAM"];
    assert_finds(doctor(&scratch, &config), false, &expected);
    assert_finds(doctor(&scratch, "[daemon"), false, &["FAIL config"]);
}

#[test]
fn files_and_placements_are_judged_as_the_daemon_would() {
    let scratch = Scratch::new();
    let strict = folder_of_window_post(&scratch);
    assert_finds(doctor(&scratch, &strict), false, &["FAIL wpost-2k", "is not mainnet's"]);
    let config = strict + "srs.allow_test_params = true\n";
    assert_finds(doctor(&scratch, &config), true, &["TEST PARAMETERS", "ok placement wpost-2k on device 0: in RAM"]);
    assert_finds(
        doctor(&scratch, &format!("{config}memory.total_budget = '8MiB'")),
        false,
        &["FAIL placement wpost-2k needs"],
    );

    assert_finds(doctor(&scratch, &format!("{config}srs.preload = 'snap-32g'")), false, &["FAIL snap-32g srs.preload"]);

    let mut files = std::fs::read_dir(scratch.path("params")).unwrap().map(|entry| entry.unwrap().path());
    let large = files.find(|path| path.extension().unwrap() == "params").unwrap();
    std::fs::File::options().write(true).open(large).unwrap().set_len(5000).unwrap();
    assert_finds(doctor(&scratch, &config), false, &["is truncated"]);
}

#[test]
fn a_running_daemon_gives_its_own_account() {
    let daemon = Daemon::with(&["wpost-2k", "winning-2k"]);
    let expected = ["mode 0660", params(&[]), "winning-2k on device 0: in RAM", "run `outrigger preload wpost-2k`"];
    assert_finds(doctor(&daemon.scratch, ""), true, &expected);
}

#[test]
#[ignore = "skipped: needs root, to be other users"]
fn as_root_files_are_tried_as_the_daemons_user() {
    let (scratch, nobody) = (Scratch::new(), nix::unistd::User::from_name("nobody").unwrap().unwrap());
    let (config, binary) =
        (folder_of_window_post(&scratch) + "srs.allow_test_params = true", scratch.path("outrigger"));
    let set_mode =
        |name: &str, mode| std::fs::set_permissions(scratch.path(name), PermissionsExt::from_mode(mode)).unwrap();
    std::fs::copy(env!("CARGO_BIN_EXE_outrigger"), &binary).unwrap();
    set_mode("", 0o777);
    set_mode("params", 0o700);
    let mut command = std::process::Command::new(binary);
    command.args(["-c", &scratch.write("config.toml", &config), "-l", &scratch.path("socket")]).env_remove("RUST_LOG");
    command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
    let daemon = Daemon::start(command, scratch);
    assert!(daemon.log().contains("cannot look into"), "{}", daemon.log());
    assert_finds(doctor(&daemon.scratch, &config), false, &["FAIL permissions the daemon runs as nobody"]);
}
