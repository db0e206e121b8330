//! `outrigger setup`, with a configuration of its own and so without the service.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::deadline::{OutputInTime, Process, lines_of, receive};
use crate::gateway::Gateway;
use crate::support::{Daemon, Scratch, assert_fails, outrigger, params, succeed};

const CUZKS: &str = "\u{feff}# mine\r\n[srs]\r\npreload = []\r\n[memory]\r\npinned_budget = \"5GB\"\r\n[logging]\r\nlevel = \"info\"\r\n";

fn setup(gateway: &Gateway, scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = gateway.command(&["setup", "--backend=cpu", "--allow-test-params", "--sector-size=2KiB"]);
    command.args(["--config", &scratch.path("config.toml"), "--param-cache", &scratch.path("params")]);
    command.args(["--listen", &scratch.path("socket")]).args(args).stdin(Stdio::null());
    command.env("FIL_PROOFS_PARAMETER_CACHE", scratch.path("no folder"));
    command
}

#[track_caller]
fn printed_by(command: &mut Command) -> String {
    let output = command.output_in_time();
    std::io::stderr().write_all(&output.stderr).unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_dry_run_says_all_and_changes_nothing() {
    let scratch = Scratch::new();
    let gateway = Gateway::of(scratch.path("nothing"));
    assert_fails(&mut setup(&gateway, &scratch, &[]), "say what this host is to prove: sealing, post, both");
    let text = printed_by(&mut setup(&gateway, &scratch, &["Both", "--dry-run"]));
    for words in ["Download 1.7 GiB for porep-2k,snap-2k,wpost-2k,winning-2k into", "config.toml with these settings"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(std::fs::read_dir(scratch.path("")).unwrap().next().is_none() && gateway.take_served().is_empty());

    let rehearsed = scratch.write("config.toml", "srs.allow_test_params = true");
    assert_fails(
        &mut gateway.command(&["setup", "post", "--dry-run", "--config", &rehearsed]),
        "allows TEST PARAMETERS",
    );
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_it_survives_a_kill_in_each_step_keeps_every_setting_and_ends_in_a_ready_daemon() {
    let (gateway, scratch) = (Gateway::of(params(&["wpost-2k", "winning-2k"])), Scratch::new());
    let config = scratch.write("config.toml", CUZKS);
    for step in ["] Check", "] Download", "] Prove"] {
        let mut killed = Process::spawn(setup(&gateway, &scratch, &["wpost-2k"]).stdout(Stdio::piped()));
        receive(&lines_of(killed.take_stdout()), |line| line.contains(step).then_some(()));
        drop(killed);
        assert_eq!(std::fs::read_to_string(&config).unwrap(), CUZKS);
    }
    let text = printed_by(&mut setup(&gateway, &scratch, &["post"]));
    let for_curio = format!("[Cuzk]\n  Address = \"unix://{}\"\n  MaxPending = 100\n", scratch.path("socket"));
    assert!(text.contains("PASS, but with TEST PARAMETERS") && text.contains(&for_curio), "{text}");
    let written = std::fs::read_to_string(&config).unwrap();
    assert!(written.starts_with("# mine\n") && written.contains("pinned_budget = \"5GB\""), "{written}");
    assert_eq!(
        gateway.take_served().iter().filter(|name| !Path::new(&scratch.path("params")).join(name).exists()).count(),
        0
    );

    let daemon = Daemon::start(outrigger(&["serve", "--config", &config]), scratch);
    assert_eq!(succeed(&["ready", "--wait", "--connect", &daemon.address]), "ready\n");
    let again = printed_by(&mut setup(&gateway, &daemon.scratch, &["post"]));
    assert!(
        again.contains("since a daemon has the cards") && !again.contains("Download") && !again.contains("Write"),
        "{again}"
    );
    assert!(gateway.take_served().is_empty() && std::fs::read_to_string(&config).unwrap() == written);
}

#[test]
fn a_host_that_proves_post_keeps_its_max_pending_when_sealing_is_added() {
    let scratch = Scratch::new();
    scratch.link_params(&["snap-2k", "wpost-2k", "winning-2k"]);
    let daemon = scratch.serve_own_params("cpu", "srs.preload = 'wpost-2k'");
    let gateway = Gateway::of(daemon.scratch.path("nothing"));
    let text = printed_by(&mut setup(&gateway, &daemon.scratch, &["snap-2k"]));
    assert!(text.contains("MaxPending = 100\n") && text.contains("Leave snap-2k unprepared"), "{text}");
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_new_folder_takes_no_circuit_from_the_host() {
    let scratch = Scratch::new();
    let gateway = Gateway::of(scratch.path("nothing"));
    let old = format!("srs.param_cache = '{}'\n", params(&["wpost-2k", "winning-2k"]));
    scratch.write("config.toml", &old);
    assert_fails(&mut setup(&gateway, &scratch, &["snap-2k"]), "would no longer prove");

    // One PoSt needs the other.
    scratch.write("config.toml", format!("srs.param_cache = '{}'\nsrs.preload = 'wpost-2k'", scratch.path("empty")));
    let text = printed_by(&mut setup(&gateway, &scratch, &["snap-2k", "--dry-run"]));
    assert!(text.contains("MiB for snap-2k,wpost-2k,winning-2k into"), "{text}");
}

#[test]
fn cuzks_file_is_never_the_one_that_is_written() {
    assert_fails(&mut outrigger(&["setup", "post", "--dry-run", "--config", "/data/zk/cuzk.toml"]), "is cuzk's");
}

#[test]
fn it_does_not_end_well_beside_a_daemon_that_needs_a_restart() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k", "winning-2k"]);
    let daemon = scratch.serve_own_params("cpu", "daemon.max_jobs = 7");
    daemon.scratch.write("config.toml", "daemon.max_jobs = 8");
    let gateway = Gateway::of(daemon.scratch.path("nothing"));
    assert_fails(&mut setup(&gateway, &daemon.scratch, &["post"]), "still has its old daemon.max_jobs:");
}
