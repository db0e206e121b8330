//! Every kind of proof, from sectors that upstream sealed to upstream's verifier.
//! A Snap takes long, so the only one that is proved by default is in the test of a drain in `lifetime.rs`.

use std::collections::BTreeMap;

use base64::Engine;
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use filecoin_proofs_api::{PublicReplicaInfo, RegisteredPoStProof};
use serde_json::json;

use crate::support::{
    Daemon, Scratch, assert_fails, assert_upstream_accepts, decoded, outrigger, params, public_data, read_json,
};

fn assert_proves_sealed(circuit: &str, variants: &[&[&str]]) {
    let daemon = Daemon::with(&[circuit]);
    for (seed, options) in variants.iter().enumerate() {
        daemon.assert_proves(
            &daemon.scratch.request(circuit, seed as u64, &[*options, &["--sealed"]].concat()),
            "f01000",
        );
    }
}

#[test]
fn porep() {
    assert_proves_sealed("porep-2k", &[&[]]);
}

#[test]
fn winning_post() {
    assert_proves_sealed("winning-2k", &[&[]]);
}

#[test]
fn window_post_full_short_later_and_legacy() {
    assert_proves_sealed(
        "wpost-2k",
        &[&[], &["--sectors", "1"], &["--partition-index", "4"], &["--registered-proof", "5"]],
    );
}

#[test]
fn legacy_window_post_partitions_join_into_one_proof() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let proof_type = RegisteredPoStProof::StackedDrgWindow2KiBV1;
    let mut proof = Vec::new();
    let mut replicas = BTreeMap::new();
    let mut randomness = [0; 32];
    for (index, sectors) in [("0", "2"), ("1", "2"), ("2", "1")] {
        let request = daemon.scratch.request(
            "wpost-2k",
            1,
            &["--sealed", "--registered-proof", "5", "--partition-index", index, "--sectors", sectors],
        );
        proof.extend(std::fs::read(daemon.prove(&request, "1000")).unwrap());
        randomness = decoded(&read_json(&request)["Randomness"])[0][..].try_into().unwrap();
        for vanilla in decoded(&read_json(&request)["VanillaProofs"]) {
            let (sector, comm_r): (u64, [u8; 32]) = bincode::deserialize(&vanilla).unwrap();
            replicas.insert(sector.into(), PublicReplicaInfo::new(proof_type, comm_r));
        }
    }
    // SAFETY: the other tests read the environment only through Rust's own lock on it.
    unsafe { std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", params(&[])) };
    // Miner 1000, as a varint.
    let prover_id = std::array::from_fn(|i| [0xe8, 0x07].get(i).copied().unwrap_or(0));
    assert!(
        filecoin_proofs_api::post::verify_window_post(&randomness, &[(proof_type, &proof)], &replicas, prover_id)
            .unwrap()
    );
}

#[test]
fn two_proofs_of_one_request_differ_in_each_point() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let [first, second] = [(); 2].map(|()| {
        let proof = daemon.prove(&request, "1000");
        assert_upstream_accepts(&request, "1000", &proof);
        std::fs::read(proof).unwrap()
    });
    for (name, bytes) in [("A", 0..48), ("B", 48..144), ("C", 144..192)] {
        assert_ne!(first[bytes.clone()], second[bytes], "{name}");
    }
}

#[test]
fn upstream_rejects_another_requests_proof() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let proof = daemon.prove(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    let other = daemon.scratch.request("wpost-2k", 2, &[]);
    assert_fails(
        &mut outrigger(&["dev", "verify", &other, "--miner", "1000", "--proof", &proof, "--param-cache", params(&[])]),
        "REJECTS",
    );
}

#[test]
#[ignore = "skipped: needs the public test files"]
fn with_public_data_real_c1_outputs_prove() {
    let daemon = Daemon::with(&["porep-2k", "porep-8m"]);
    real_c1_outputs(&daemon.scratch).iter().for_each(|(request, miner)| daemon.assert_proves(request, miner));
}

/// Request files for one 2 KiB and two 8 MiB sectors, each with its miner.
pub fn real_c1_outputs(scratch: &Scratch) -> [(String, &'static str); 3] {
    let [small, large] = ["c1/2KiB.json", "c1/8MiB.json"].map(|name| public_data(name).to_str().unwrap().into());
    let file = std::fs::File::open(public_data("c1/c2-input-8MiB.bincode.zst")).unwrap();
    let mut stored = Vec::new();
    std::io::copy(&mut zstd::Decoder::new(file).unwrap(), &mut stored).unwrap();
    let phase1: SealCommitPhase1Output = bincode::deserialize(&stored[4..]).unwrap();
    let phase1 = base64::engine::general_purpose::STANDARD.encode(serde_json::to_vec(&phase1).unwrap());
    let envelope = json!({"SectorNum": 1498, "Phase1Out": phase1, "SectorSize": 8 << 20});
    [(small, "1001"), (large, "1001"), (scratch.write("request", envelope.to_string()), "1006")]
}

#[test]
#[ignore = "skipped: slow, `make test-full` runs it"]
fn slow_v1_synthetic_and_non_interactive_porep() {
    assert_proves_sealed(
        "porep-2k",
        &[&["--registered-proof", "0"], &["--registered-proof", "10"], &["--registered-proof", "15"]],
    );
}

#[test]
#[ignore = "skipped: slow, `make test-full` runs it"]
fn slow_snap_of_four_partitions() {
    assert_proves_sealed("snap-8m", &[&[]]);
}
