//! `outrigger qualify`, on the CPU.

use std::process::Command;

use serde_json::Value;

use crate::deadline::OutputInTime;
use crate::support::{Scratch, assert_fails, outrigger};

fn qualify(scratch: &Scratch, args: &[&str]) -> Command {
    let flags = ["qualify", "--config=/dev/null", "--backend=cpu", "--param-cache", &scratch.path("params")];
    outrigger(&[&flags, args].concat())
}

#[test]
fn sound_files_pass_and_test_parameters_never_pass_for_mainnets() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k", "winning-2k"]);
    let output = qualify(&scratch, &["--allow-test-params", "--circuit=wpost-2k"]).output_in_time();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success()
            && table.ends_with("PASS, but with TEST PARAMETERS: no network accepts these 4 proofs\n")
    );
    assert!(table.contains("| wpost-2k | in RAM") && !table.contains(&scratch.path("")), "{table}");
    assert_fails(&mut qualify(&scratch, &[]), "is not mainnet's");
}

#[test]
fn a_damaged_or_missing_file_fails_and_the_other_circuits_are_still_tried() {
    let scratch = Scratch::new();
    scratch.link_params(&[]);
    assert_fails(&mut qualify(&scratch, &[]), "has no parameter files");
    scratch.link_params(&["winning-2k"]);
    scratch.damage("winning-2k", |bytes| bytes[100_000] ^= 1);
    assert_fails(&mut qualify(&scratch, &["--allow-test-params"]), "wpost-2k has no parameter file");

    scratch.link_params(&["wpost-2k"]);
    let output = qualify(&scratch, &["--allow-test-params", "--json"]).output_in_time();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let [damaged, sound] = &report["rows"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(!output.status.success() && report["passed"] == false && report["test_params"] == true, "{report}");
    assert!(damaged["error"].as_str().unwrap().contains("is damaged") && sound["proofs"] == 4, "{report}");

    scratch.write("params/wpost-2k.prepared", "cut short");
    assert_fails(&mut qualify(&scratch, &["--allow-test-params", "--circuit=wpost-2k"]), "wpost-2k.prepared");
}

#[test]
fn it_says_so_if_a_daemon_is_running() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    let daemon = scratch.serve_own_params("cpu", "");
    let output = qualify(&daemon.scratch, &["--allow-test-params", "--circuit=wpost-2k"]).output_in_time();
    assert!(String::from_utf8(output.stdout).unwrap().contains("A DAEMON IS RUNNING"));
}
