//! `outrigger doctor`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::deadline::{OutputInTime, Process};
use crate::support::{Daemon, Scratch, outrigger};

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

/// The settings for a folder with only the PoSts' files, so that the doctor spends no time recording other circuits.
fn folder_of_posts(scratch: &Scratch) -> String {
    scratch.link_params(&["wpost-2k", "winning-2k"]);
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
        ["FAIL driver", "FAIL parameters", "outrigger setup", "WARN HTTP", "nearest is daemon.listen", "ok RAM"];
    doctor(&scratch, &config).assert_fails(&expected);
    doctor(&scratch, "[daemon").assert_fails(&["FAIL config"]);
}

#[test]
fn files_and_placements_are_checked_as_the_daemon_would_check_them() {
    let scratch = Scratch::new();
    let strict = folder_of_posts(&scratch);
    doctor(&scratch, &strict).assert_fails(&["FAIL wpost-2k", "is not mainnet's"]);
    let config = strict + "srs.allow_test_params = true\n";
    doctor(&scratch, &config).assert_passes(&["TEST PARAMETERS", "ok placement wpost-2k on device 0: in RAM"]);
    doctor(&scratch, &format!("{config}memory.total_budget = '8MiB'")).assert_fails(&["FAIL placement wpost-2k needs"]);

    doctor(&scratch, &format!("{config}srs.preload = 'snap-32g'")).assert_fails(&["FAIL snap-32g srs.preload"]);

    scratch.damage("wpost-2k", |bytes| bytes.truncate(5000));
    doctor(&scratch, &config).assert_fails(&["is truncated"]);
}

#[test]
fn files_that_should_be_there_are_named_by_the_doctor_the_log_and_the_list() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    let folder = scratch.path("params");
    let config = format!("daemon.backend = 'cpu'\nsrs = {{ param_cache = {folder:?}, allow_test_params = true }}");
    doctor(&scratch, &config).assert_fails(&["FAIL winning-2k the other PoSt", "none for porep-2k, snap-2k"]);

    scratch.write("params/porep-2k.prepared", "");
    scratch.write("params/v28-fil-inner-product-v1.srs", "");
    let list = crate::support::succeed(&["params", "list", "--param-cache", &folder]);
    assert!(list.lines().any(|line| line.starts_with("winning-2k") && line.contains("MISSING")), "{list}");
    assert!(list.contains(".srs is unfinished"), "{list}");
    doctor(&scratch, &config).assert_fails(&[".srs is unfinished: it has 0 bytes"]);
    scratch.serve_own_params("cpu", "").await_log("winning-2k: it has no parameter file");
}

#[test]
fn beside_a_running_daemon_the_edited_file_is_judged_and_its_changes_are_shown() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k", "winning-2k"]);
    let daemon = scratch.serve_own_params("cpu", "daemon.idle_time = '2m'");
    let judge = |config: &str| doctor(&daemon.scratch, config);
    // The daemon's flags still count, and a value may be written in another way.
    let unchanged = judge("daemon.idle_time = 120");
    unchanged.assert_passes(&["mode 0660", "winning-2k on device 0: in RAM", "run `outrigger preload wpost-2k`"]);
    assert!(!unchanged.mentions(&["WARN changed"]), "{}", unchanged.findings);

    judge("daemon.idle_time = 120\nmemory.total_budget = '8MiB'").assert_fails(&[
        r#"memory.total_budget is "8MiB", and the daemon runs with unset -> run `sudo systemctl restart"#,
        "FAIL placement wpost-2k needs",
    ]);
    let edited = "srs.preload = 'wpost-2k'";
    judge(edited).assert_passes(&[r#"daemon.idle_time is unset, and the daemon runs with "2m""#, "systemctl reload"]);
    daemon.scratch.write("config.toml", edited);
    daemon.signal(Signal::SIGHUP);
    daemon.await_log("read the configuration again");
    assert!(!judge(edited).mentions(&["WARN changed"]));

    // Without --config, the daemon's own file is the one that counts.
    daemon.scratch.write("config.toml", "daemon.max_jobs = 'many'");
    let output = outrigger(&["doctor", "--connect", &daemon.address, "--json"]).output_in_time();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let finding = &report["findings"][0];
    assert!(report["passed"] == false && finding["severity"] == "fail" && !output.status.success(), "{report}");
    assert!(finding["fact"].as_str().unwrap().contains("daemon.max_jobs") && finding["advice"].is_string());
}

#[test]
fn a_taken_status_port_and_a_budget_above_the_ram_get_a_warning() {
    let scratch = Scratch::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("daemon.status_listen = '{}'\n", taken.local_addr().unwrap());
    let config = folder_of_posts(&scratch) + "srs.allow_test_params = true\nmemory.total_budget = '900TiB'\n" + &port;
    doctor(&scratch, &config).assert_passes(&["WARN HTTP cannot listen", "WARN RAM memory.total_budget is 900.0 TiB"]);

    let daemon = scratch.serve_own_params("cpu", &port);
    doctor(&daemon.scratch, &port).assert_passes(&["WARN HTTP cannot listen"]);
    drop(taken);
    daemon.await_log("the status page is at");
    doctor(&daemon.scratch, &port).assert_passes(&["ok HTTP"]);
}

#[test]
fn a_taken_port_for_callers_fails_as_the_start_would() {
    let scratch = Scratch::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = scratch.write("config.toml", folder_of_posts(&scratch) + "srs.allow_test_params = true");
    let mut command = outrigger(&["doctor", "--config", &config, "--listen", &scratch.path("socket")]);
    command.args(["--listen", &taken.local_addr().unwrap().to_string()]);
    let output = command.output_in_time();
    let findings = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success() && findings.contains("cannot listen on 127.0.0.1"), "{findings}");
    drop(taken);
    assert!(command.output_in_time().status.success());
}

#[test]
fn a_port_that_is_added_while_the_daemon_runs_must_be_free_but_its_own_need_not_be() {
    let scratch = Scratch::new();
    let config = scratch.write("config.toml", folder_of_posts(&scratch) + "srs.allow_test_params = true");
    let bind = || std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = bind();
    let [own, page] = [bind(), bind()].map(|listener| listener.local_addr().unwrap().to_string());
    let with_page = std::fs::read_to_string(&config).unwrap() + &format!("\ndaemon.status_listen = '{page}'");
    let mut serve = outrigger(&["serve"]);
    serve.args(["--config", &scratch.write("running.toml", with_page), "--listen", &own]);
    let daemon = Daemon::start(serve, scratch);
    daemon.await_log("the status page is at");

    // The new config has no status page, and gives its port to callers.
    let mut doctor = outrigger(&["doctor", "--config", &config, "--listen", &own, "--listen", &daemon.address]);
    assert!(doctor.args(["--listen", &page]).output_in_time().status.success());
    let taken = taken.local_addr().unwrap().to_string();
    let output = doctor.args(["--listen", &taken]).output_in_time();
    let findings = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success() && findings.contains(&format!("cannot listen on {taken}")), "{findings}");
}

#[test]
fn each_variable_that_the_daemon_has_inherited_gets_a_line() {
    let scratch = Scratch::new();
    let mut command = outrigger(&["serve"]);
    command.args(scratch.flags("", &[])).env("BELLMAN_NO_GPU", "1").env("RAYON_NUM_THREADS", "1");
    let daemon = Daemon::start(command, scratch);
    let lines = [r#"BELLMAN_NO_GPU="1" has no effect"#, r#"RAYON_NUM_THREADS="1" limits the threads"#];
    assert!(lines.iter().all(|line| daemon.log().matches(line).count() == 1), "{}", daemon.log());
    let report = doctor(&daemon.scratch, "");
    assert!(report.mentions(&lines), "{}", report.findings);
}

#[test]
fn a_running_curio_with_another_folder_is_noticed() {
    let [ours, theirs] = [(); 2].map(|()| Scratch::new());
    let config = folder_of_posts(&ours) + "srs.allow_test_params = true";
    std::fs::create_dir(theirs.path("params")).unwrap();
    theirs.write("params/snap-32g.prepared", "");
    std::os::unix::fs::symlink("/bin/sh", theirs.path("curio")).unwrap();
    let mut node = std::process::Command::new(theirs.path("curio"));
    let _node = Process::spawn(
        node.env("FIL_PROOFS_PARAMETER_CACHE", theirs.path("params")).stdin(std::process::Stdio::piped()),
    );
    doctor(&ours, &config).assert_passes(&[&theirs.path("params"), "which lacks snap-32g -> set srs.param_cache"]);
}

/// The driver is a stand-in that can only list one card.
#[test]
#[cfg_attr(not(has_kernels), ignore = "skipped: needs a build with nvcc")]
fn a_driver_or_a_card_that_is_too_old_is_named_with_its_version() {
    let scratch = Scratch::new();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/old_driver.cpp");
    let mut compiler = std::process::Command::new("c++");
    let built = compiler.args(["-shared", "-fPIC", source, "-o", &scratch.path("libcuda.so")]).output_in_time();
    assert!(built.status.success(), "{built:?}");
    for (version, words) in
        [("11040", "supports CUDA 11.4, and this build is for CUDA 1"), ("99000", "the card is sm_61")]
    {
        for name in ["doctor", "serve"] {
            let mut command = outrigger(&[name, "--config=/dev/null", "--listen", &scratch.path("socket")]);
            command.args(["--param-cache", &scratch.path("")]);
            let output = command.env("LD_LIBRARY_PATH", scratch.path("")).env("DRIVER_CUDA", version).output_in_time();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!output.status.success() && text.contains(words) && !text.contains("overclock"), "{text}");
        }
    }
}

#[test]
#[ignore = "skipped: needs root, to be other users"]
fn as_root_files_are_tried_as_the_daemons_user() {
    let scratch = Scratch::new();
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    let config = folder_of_posts(&scratch) + "srs.allow_test_params = true";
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
