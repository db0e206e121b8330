//! `outrigger doctor`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::deadline::OutputInTime;
use crate::support::{Daemon, Scratch, outrigger, params, succeed};

struct Report {
    passed: bool,
    /// On one line, with single spaces.
    findings: String,
}

fn doctor(scratch: &Scratch, config: &str) -> Report {
    let config = format!("daemon.listen = {:?}\n{config}", scratch.path("socket"));
    let mut command = outrigger(&["doctor", "--config", &scratch.write("doctor.toml", config)]);
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output_in_time();
    let findings = String::from_utf8(output.stdout).unwrap();
    let problems = findings.lines().filter(|line| line.starts_with("WARN") || line.starts_with("FAIL")).count();
    assert_eq!(problems, findings.matches("  -> ").count(), "each must say what to do: {findings}");
    Report { passed: output.status.success(), findings: findings.split_whitespace().collect::<Vec<_>>().join(" ") }
}

/// The settings for a folder with only wpost-2k's files, so that the doctor spends no time recording other circuits.
fn folder_of_window_post(scratch: &Scratch) -> String {
    succeed(&["dev", "params", "--circuit", "wpost-2k", "--out", &scratch.path("params")]);
    format!("daemon.backend = 'cpu'\nsrs.param_cache = {:?}\n", scratch.path("params"))
}

impl Report {
    #[track_caller]
    fn assert_passes(&self, expected: &[&str]) {
        assert!(self.passed && self.mentions(expected), "{}", self.findings);
    }

    #[track_caller]
    fn assert_fails(&self, expected: &[&str]) {
        assert!(!self.passed && self.mentions(expected), "{}", self.findings);
    }

    fn mentions(&self, expected: &[&str]) -> bool {
        expected.iter().all(|words| self.findings.contains(words))
    }
}

#[test]
fn a_bare_host_is_told_all_that_it_lacks() {
    let scratch = Scratch::new();
    let config =
        format!("srs.param_cache = {:?}\ndaemon.status_listen = '192.0.2.1:9821'\nlisetn = 1", scratch.path(""));
    let expected =
        ["FAIL driver", "FAIL parameters", "curio fetch-params", "WARN HTTP", "nearest is daemon.listen", "ok RAM"];
    doctor(&scratch, &config).assert_fails(&expected);
    doctor(&scratch, "[daemon").assert_fails(&["FAIL config"]);
}

#[test]
fn files_and_placements_are_checked_as_the_daemon_would_check_them() {
    let scratch = Scratch::new();
    let strict = folder_of_window_post(&scratch);
    doctor(&scratch, &strict).assert_fails(&["FAIL wpost-2k", "is not mainnet's"]);
    let config = strict + "srs.allow_test_params = true\n";
    doctor(&scratch, &config).assert_passes(&["TEST PARAMETERS", "ok placement wpost-2k on device 0: in RAM"]);
    doctor(&scratch, &format!("{config}memory.total_budget = '8MiB'")).assert_fails(&["FAIL placement wpost-2k needs"]);

    doctor(&scratch, &format!("{config}srs.preload = 'snap-32g'")).assert_fails(&["FAIL snap-32g srs.preload"]);

    let mut files = std::fs::read_dir(scratch.path("params")).unwrap().map(|entry| entry.unwrap().path());
    let large = files.find(|path| path.extension().unwrap() == "params").unwrap();
    std::fs::File::options().write(true).open(large).unwrap().set_len(5000).unwrap();
    doctor(&scratch, &config).assert_fails(&["is truncated"]);
}

#[test]
fn a_running_daemon_is_checked_by_its_status() {
    let daemon = Daemon::with(&["wpost-2k", "winning-2k"]);
    let expected = ["mode 0660", params(&[]), "winning-2k on device 0: in RAM", "run `outrigger preload wpost-2k`"];
    doctor(&daemon.scratch, "").assert_passes(&expected);
}

#[test]
#[ignore = "skipped: needs root, to be other users"]
fn as_root_files_are_tried_as_the_daemons_user() {
    let scratch = Scratch::new();
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    let config = folder_of_window_post(&scratch) + "srs.allow_test_params = true";
    let binary = scratch.path("outrigger");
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
    doctor(&daemon.scratch, &config).assert_fails(&["FAIL permissions the daemon runs as nobody"]);
}
