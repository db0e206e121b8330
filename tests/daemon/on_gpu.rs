//! A daemon whose worker is on a real card.

use std::process::Command;

use crate::deadline::{OutputInTime, wait_until};
use crate::kinds::real_c1_outputs;
use crate::support::{Scratch, equals_file_from_trapdoor, succeed};
use crate::wire::Connection;

#[test]
#[ignore = "skipped: needs a GPU"]
fn every_kind_proves_before_and_after_it_is_prepared_beside_the_daemon() {
    let circuits = ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"];
    let scratch = Scratch::new();
    for circuit in circuits {
        scratch.make_params(circuit, "params", &["--backend", "cuda"]);
        scratch.make_params(circuit, "trapdoor", &["--backend", "cuda", "--prepared"]);
    }
    let daemon = scratch.serve_own_params("cuda", "");
    let scratch = &daemon.scratch;
    let folder = daemon.scratch.path("params");
    let assert_proves = |circuit: &str, seed: u64| {
        let request = scratch.request(circuit, seed, &[]);
        let proof = daemon.prove(&request, "1000");
        succeed(&["dev", "verify", &request, "--miner", "1000", "--proof", &proof, "--param-cache", &folder]);
    };
    for circuit in circuits {
        assert_proves(circuit, 1);
        succeed(&["params", "prepare", "--circuit", circuit, "--param-cache", &folder, "--allow-test-params"]);
        let [ours, from_trapdoor] =
            ["params", "trapdoor"].map(|folder| scratch.path(&format!("{folder}/{circuit}.prepared")));
        assert!(equals_file_from_trapdoor(&ours, &from_trapdoor), "{circuit}");
        daemon.await_log(&format!("proofs come from prepared parameters circuit={circuit}"));
        assert_proves(circuit, 2);
    }
    let status = daemon.status();
    assert!(
        status.contains("8 proved, 0 failed, 0 cancelled, 0 retries") && status.contains("on the card"),
        "{status}"
    );
}

#[test]
#[ignore = "skipped: needs a GPU and the public test files"]
fn with_public_data_real_c1_outputs_prove_from_prepared_parameters() {
    let scratch = Scratch::new();
    for circuit in ["porep-2k", "porep-8m"] {
        scratch.make_params(circuit, "params", &["--backend", "cuda", "--prepared"]);
    }
    let daemon = scratch.serve_own_params("cuda", "");
    let folder = daemon.scratch.path("params");
    for (request, miner) in real_c1_outputs(&daemon.scratch) {
        let proof = daemon.prove(&request, miner);
        succeed(&["dev", "verify", &request, "--miner", miner, "--proof", &proof, "--param-cache", &folder]);
    }
    daemon.await_log("proofs come from prepared parameters circuit=porep-8m");
}

#[test]
#[ignore = "skipped: needs a GPU"]
fn porep_proves_with_its_parameters_streamed_and_with_a_compact_workspace() {
    for (vram_limit, words) in [("2GiB", "streamed from RAM"), ("1400MiB", "compact workspace")] {
        let scratch = Scratch::new();
        scratch.make_params("porep-2k", "params", &["--backend", "cuda"]);
        let config = format!("memory.total_budget = '4GiB'\ngpus.vram_limit = '{vram_limit}'");
        let daemon = scratch.serve_own_params("cuda", &config);
        let folder = daemon.scratch.path("params");
        for seed in [1, 2] {
            let request = daemon.scratch.request("porep-2k", seed, &[]);
            let proof = daemon.prove(&request, "1000");
            succeed(&["dev", "verify", &request, "--miner", "1000", "--proof", &proof, "--param-cache", &folder]);
        }
        let status = daemon.status();
        assert!(status.contains("2 proved, 0 failed, 0 cancelled, 0 retries") && status.contains(words), "{status}");
    }
}

#[test]
#[ignore = "skipped: needs a GPU"]
fn winning_posts_go_on_through_a_frozen_worker_and_through_kills_that_bench_the_card() {
    let scratch = Scratch::new();
    scratch.make_params("winning-2k", "params", &["--backend", "cuda"]);
    let daemon = scratch.serve_own_params("cuda", "gpus.step_timeout = '1h'");
    let signal_worker = |signal: &str| {
        let mut command = Command::new("pkill");
        command.args([signal, "--parent", &daemon.process.id().to_string()]).output_in_time();
    };
    let prove = |seed: u64| daemon.prove(&daemon.scratch.request("winning-2k", seed, &[]), "1000");
    let mut watcher = Connection::to(&daemon);

    signal_worker("-STOP");
    prove(0);
    assert_eq!(watcher.status()["cpu_backups"]["won"], 1);
    for seed in 1..100 {
        signal_worker("-KILL");
        prove(seed);
        if daemon.log().contains("BENCHED") {
            break;
        }
    }
    daemon.await_log("BENCHED");
    wait_until("a PoSt has had the card tested again", || {
        prove(100);
        watcher.status()["devices"][0]["benched"] == false
    });
}
