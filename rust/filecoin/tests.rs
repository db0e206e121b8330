use std::sync::Arc;

use bellperson::groth16::generate_random_parameters;
use blstrs::Bls12;
use ff::Field;
use filecoin_proofs_api::seal::{SealCommitPhase1Output, VanillaSealProof};
use serde_json::{Value, json};
use storage_proofs_core::proof::ProofScheme;
use storage_proofs_porep::stacked::{StackedDrg, Tau};

use super::merkle::Node;
use super::porep::vanilla::Envelope;
use super::proof_type::{POST, SEAL, UPDATE};
use super::sample::Sample;
use super::*;
use crate::backend::{Backend, conformance};
use crate::cpu::CpuBackend;
use crate::failure::Cause;
use crate::gpu::{Card, Gpu, GpuArithmetic};
use crate::groth16::Key;
use crate::groth16::test_file::TestFile;
use crate::r1cs::{Fingerprint, Fr};

fn sample(circuit: &str, seed: u64) -> Sample {
    Sample::new(circuit.parse().unwrap(), seed)
}

fn check(request: &Request) -> crate::failure::Result<()> {
    Statement::read(request)?.check(&|| false)
}

#[track_caller]
fn assert_refused(request: &Request, words: &str) {
    let error = check(request).unwrap_err();
    assert!(error.cause == Cause::Input && error.message.contains(words), "{error:?} lacks {words:?}");
}

fn assert_equals_upstream(sample: Sample) {
    let statement = Statement::read(&sample.request().unwrap()).unwrap();
    let template = sample.circuit.template().unwrap();
    let last = statement.partitions() - 1;
    let witness = statement.witness(last, template.layout(), &|| false).unwrap();
    assert_eq!(
        Fingerprint::of_template(&template, &witness),
        Fingerprint::of_circuit(statement.upstream_circuit(last).unwrap()).unwrap()
    );
    assert_eq!(template.first_broken_row(&witness), None);
    assert!(
        template.inputs()[1..]
            .iter()
            .map(|&slot| witness.value(slot))
            .eq(statement.public_inputs(last).iter().copied())
    );
}

#[test]
fn porep_rows_and_witness_equal_upstreams() {
    assert_equals_upstream(sample("porep-2k", 1));
}

#[test]
fn snap_rows_and_witness_equal_upstreams() {
    assert_equals_upstream(sample("snap-2k", 2));
    assert_equals_upstream(sample("snap-8m", 3));
}

#[test]
fn post_rows_and_witnesses_equal_upstreams() {
    assert_equals_upstream(sample("wpost-512m", 4));
    assert_equals_upstream(Sample {
        sectors: Some(1),
        registered_proof: Some(5),
        partition_index: 3,
        ..sample("wpost-2k", 5)
    });
    assert_equals_upstream(sample("winning-64g", 6));
}

#[test]
fn proof_numbers_are_upstreams_declaration_order() {
    assert!(SEAL.iter().map(|&proof| proof as usize).eq(0..20));
    assert!(UPDATE.iter().map(|&proof| proof as usize).eq(0..5));
    assert!(POST.iter().map(|&proof| proof as usize).eq(0..15));
    for size in SectorSize::ALL {
        assert_eq!(size.bytes(), u64::from(SEAL[size as usize].sector_size()));
    }
}

#[test]
fn every_circuit_has_its_own_mainnet_files() {
    let cache = ParamCache::with_any_keys("");
    let mut names = std::collections::BTreeSet::new();
    for circuit in CircuitId::all() {
        assert_eq!(circuit.to_string().to_uppercase().parse(), Ok(circuit));
        for name in [cache.params_path(circuit), cache.key_path(circuit)] {
            let listed = storage_proofs_core::parameter_cache::get_parameter_data_from_id(name.to_str().unwrap());
            assert_eq!(listed.map(|data| data.sector_size), Some(circuit.size.bytes()), "{circuit}");
            assert!(names.insert(name));
        }
    }
}

#[test]
#[ignore = "skipped: needs the public test files"]
fn with_public_data_every_file_name_is_listed() {
    let listed: Value =
        serde_json::from_slice(&std::fs::read(crate::testing::public_data().join("parameters.json")).unwrap()).unwrap();
    let cache = ParamCache::with_any_keys("");
    for name in CircuitId::all().flat_map(|circuit| [cache.params_path(circuit), cache.key_path(circuit)]) {
        assert!(listed.get(name.to_str().unwrap()).is_some(), "{name:?}");
    }
}

#[test]
fn upstream_accepts_a_made_up_32_gib_seal() {
    let request = sample("porep-32g", 7).request().unwrap();
    check(&request).unwrap();
    let json = Envelope::parse(&request.vanilla_proofs[0]).unwrap().phase1_json().unwrap();
    let phase1: SealCommitPhase1Output = serde_json::from_slice(&json).unwrap();
    let VanillaSealProof::StackedDrg32GiBV1(vanilla) = phase1.vanilla_proofs else { panic!("another size") };
    let tau = Tau { comm_d: phase1.comm_d.into(), comm_r: phase1.comm_r.into() };
    let inputs = porep::Inputs { replica_id: phase1.replica_id, seed: Some(phase1.seed), tau: Some(tau), k: None };
    assert!(
        StackedDrg::verify_all_partitions(&porep::public_params(phase1.registered_proof), &inputs, &vanilla).unwrap()
    );
}

#[test]
fn upstream_accepts_made_up_updates() {
    for (circuit, number) in [("snap-2k", 0), ("snap-64g", 4)] {
        let request = sample(circuit, 8).request().unwrap();
        check(&request).unwrap();
        let partitions: Vec<_> = request
            .vanilla_proofs
            .iter()
            .map(|bytes| filecoin_proofs_api::PartitionProofBytes(bytes.to_vec()))
            .collect();
        let [old, new, data] =
            [&request.comm_r_old, &request.comm_r_new, &request.comm_d_new].map(|bytes| bytes[..].try_into().unwrap());
        assert!(
            filecoin_proofs_api::update::verify_partition_proofs(UPDATE[number], &partitions, old, new, data).unwrap()
        );
    }
}

#[test]
fn samples_follow_their_seed_and_survive_their_file() {
    for circuit in ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"] {
        let request = sample(circuit, 1).request().unwrap();
        assert!(request == sample(circuit, 1).request().unwrap());
        assert!(request.vanilla_proofs != sample(circuit, 2).request().unwrap().vanilla_proofs);
        let saved = [b"\xef\xbb\xbf", &request_file::write(&request)[..], b"\r\n"].concat();
        let saved = String::from_utf8(saved).unwrap().replace("Randomness", "randomness").replace("wpost", "WPoSt");
        let read = request_file::read(saved.into(), request.miner).unwrap();
        assert_eq!(
            Statement::read(&read).unwrap().public_inputs(0),
            Statement::read(&request).unwrap().public_inputs(0)
        );
    }
}

/// A 2 KiB request with one value of its first commit phase replaced.
fn edited_porep(pointer: &str, edit: impl FnOnce(&mut Value)) -> Request {
    let request = sample("porep-2k", 1).request().unwrap();
    let mut phase1: Value =
        serde_json::from_slice(&Envelope::parse(&request.vanilla_proofs[0]).unwrap().phase1_json().unwrap()).unwrap();
    edit(phase1.pointer_mut(&pointer.replace('@', "/vanilla_proofs/StackedDrg2KiBV1/0/1")).unwrap());
    Request { vanilla_proofs: vec![Envelope::wrap(1, 2048, &phase1).into()], ..request }
}

#[test]
fn a_porep_may_come_in_gos_key_order_with_extra_fields_and_a_stale_label() {
    // serde_json's maps sort their keys, as Go's do.
    check(&edited_porep("", |phase1| phase1["extra"] = json!([1]))).unwrap();
    check(&edited_porep("/registered_proof", |label| *label = json!("StackedDrg2KiBV1"))).unwrap();
}

#[test]
fn a_bad_porep_is_refused_with_its_cause() {
    let flip = |value: &mut Value| value[0] = json!(value[0].as_u64().unwrap() ^ 1);
    let shorten = |value: &mut Value| drop(value.as_array_mut().unwrap().pop());
    for (pointer, words) in [
        ("/comm_r", "comm_r is not the hash"),
        ("/comm_d", "replica_id is not that of miner 1000, sector 1"),
        ("/seed", "but the challenge is for node"),
        ("@/comm_d_proofs/data/Single/leaf", "challenge 1: comm_d_proofs: the path"),
        ("@/comm_r_last_proof/data/Single/path/path/1/hashes/3", "challenge 1: comm_r_last_proof: the path"),
        ("@/replica_column_proofs/exp_parents/2/column/rows/0", "challenge 1: the column of parent 8: the path"),
        ("@/replica_column_proofs/c_x/inclusion_proof/data/Single/path/path/0/hashes/0", "challenge 1: c_x: the path"),
    ] {
        assert_refused(&edited_porep(pointer, flip), words);
    }
    for (pointer, words) in [
        ("/vanilla_proofs/StackedDrg2KiBV1", "there are 0 partitions"),
        ("/vanilla_proofs/StackedDrg2KiBV1/0", "has 1 challenges, not 2"),
        ("/ticket", "malformed at ticket"),
        ("@/comm_d_proofs/data/Single/path/path", "5 levels, not 6"),
        ("@/comm_r_last_proof/data/Single/path/path/0/hashes", "6 siblings, not 7"),
        ("@/replica_column_proofs/drg_parents", "5 DRG"),
        ("@/replica_column_proofs/drg_parents/0/column/rows", "1 layers, not 2"),
    ] {
        assert_refused(&edited_porep(pointer, shorten), words);
    }
    for (pointer, value, words) in [
        ("/seed", json!(vec![0; 32]), "seed is all zeros"),
        ("/registered_proof", json!("\u{1b}[2J\n"), r"unknown variant `\u{1b}[2J\n`"),
        ("/comm_r", json!(vec![255; 32]), "at comm_r: the value is outside the field"),
        ("@/comm_d_proofs/data/Single/path/path/0/index", json!(u64::MAX), "has index"),
        ("/vanilla_proofs/StackedDrg2KiBV1", json!(vec![[0; 0]; 1000]), "expected at most 126 partitions"),
        ("@/comm_d_proofs/data/Single/path/path/0/hashes", json!([]), "expected 1 to 7 siblings"),
        ("/seed", json!("\u{7f}".repeat(20_000)), "longer than 16384 bytes"),
    ] {
        assert_refused(&edited_porep(pointer, |place| *place = value), words);
    }

    let valid = sample("porep-2k", 1).request().unwrap();
    let with_envelope = |bytes: &[u8]| Request { vanilla_proofs: vec![bytes.to_vec().into()], ..valid.clone() };
    assert_refused(&with_envelope(&valid.vanilla_proofs[0][..999]), "is cut short");
    assert_refused(&with_envelope(br#"{"SectorNum":1,"Phase1Out":"?","SectorSize":2048}"#), "not base64");
    assert_refused(&Request { miner: 1001, ..valid.clone() }, "miner 1001");
    assert_refused(&Request { sector_size: 1 << 35, ..valid }, "sector_size is 34359738368");
}

#[test]
fn a_bad_snap_is_refused_with_its_cause() {
    let valid = sample("snap-8m", 1).request().unwrap();
    check(&Request { sector_size: 0, ..valid.clone() }).unwrap();
    let edited = |edit: fn(&mut snap::Vanilla)| {
        let mut request = valid.clone();
        let mut vanilla = bincode::deserialize(&valid.vanilla_proofs[2]).unwrap();
        edit(&mut vanilla);
        request.vanilla_proofs[2] = bincode::serialize(&vanilla).unwrap().into();
        request
    };
    assert_refused(&edited(|vanilla| vanilla.comm_c.0 += Fr::ONE), "partition 2: comm_r_old is not the hash");
    assert_refused(&edited(|vanilla| vanilla.apex_leafs[9] = Node::default()), "do not lead to comm_d_new");
    assert_refused(
        &edited(|vanilla| vanilla.challenges[4].d_new.leaf = Node::default()),
        "challenge 4: the new replica's node",
    );
    assert_refused(
        &edited(|vanilla| vanilla.challenges[4].r_new.levels[1].siblings[0].0 += Fr::ONE),
        "challenge 4: proof_r_new",
    );
    assert_refused(&edited(|vanilla| vanilla.challenges[4].d_new.levels[0].siblings[0].0 += Fr::ONE), "its apex leaf");
    assert_refused(&edited(|vanilla| vanilla.challenges.swap(0, 1)), "challenges node");
    assert_refused(&edited(|vanilla| vanilla.challenges.clear()), "0 challenges");
    assert_refused(
        &Request { vanilla_proofs: valid.vanilla_proofs[1..].to_vec(), ..valid.clone() },
        "has 4 partitions",
    );
    assert_refused(&Request { comm_d_new: vec![1; 38].into(), ..valid.clone() }, "comm_d_new has 38 bytes");
    assert_refused(&Request { registered_proof: Some(8), ..valid }, "registered_proof 8");
}

#[test]
fn a_bad_window_post_names_every_bad_sector() {
    let valid = Sample { sectors: Some(6), ..sample("wpost-32g", 1) }.request().unwrap();
    let number = |index: usize| u64::from_le_bytes(*valid.vanilla_proofs[index].first_chunk().unwrap());
    let mut request = valid.clone();
    request.vanilla_proofs[1][8] ^= 1;
    request.vanilla_proofs[2].truncate(100);
    request.vanilla_proofs[4][500] ^= 1;
    request.vanilla_proofs.reverse();
    let message = check(&request).unwrap_err().message;
    // The host sees no wrong path in a partial witness, but looks for them once it has found anything else.
    assert_eq!(Statement::read(&request).unwrap().check_given(&|| false).unwrap_err().message, message);
    let named: Vec<usize> = (0..6).filter(|&index| message.contains(&format!("sector {}:", number(index)))).collect();
    assert_eq!(named, [1, 2, 4], "{message}");

    request.vanilla_proofs[0].clear();
    assert_refused(&request, "vanilla proof 0 has only 0 bytes");
    assert_refused(&request, &format!("sector {}:", number(4)));

    let many = Sample { sectors: Some(20), ..sample("wpost-32g", 1) }.request().unwrap();
    let message = check(&Request { randomness: vec![1; 32].into(), ..many }).unwrap_err().message;
    assert_eq!((message.matches("sector ").count(), message.matches("challenge").count()), (20, 8), "{message}");
}

#[test]
fn blocks_that_a_back_end_calls_broken_are_named_only_if_all_are_bad() {
    let mut request = Sample { sectors: Some(4), ..sample("wpost-64g", 1) }.request().unwrap();
    for sector in [0, 2] {
        request.vanilla_proofs[sector][500] ^= 1;
    }
    let statement = Statement::read(&request).unwrap();
    let template = statement.short_template(4);
    let partial = statement.host_witness(0, &template, &|| false).unwrap();
    let broken = template.solver.as_ref().unwrap().solve(&template, &partial).unwrap().err().unwrap();
    assert_eq!(broken.0, [0, 2]);
    let error = statement.witness(0, template.layout(), &|| false).err().unwrap();
    assert_eq!(statement.confirm(0, &broken.0, &|| false), Err(error));
    assert_eq!(statement.confirm(0, &[0, 1, 2], &|| false), Ok(()));
}

#[test]
fn a_sector_that_is_given_twice_counts_once() {
    let valid = Sample { sectors: Some(3), ..sample("wpost-32g", 1) }.request().unwrap();
    let repeated =
        Request { vanilla_proofs: [2, 0, 1, 0].map(|i| valid.vanilla_proofs[i].clone()).into(), ..valid.clone() };
    check(&repeated).unwrap();
    assert!(Statement::read(&repeated).unwrap().public_inputs(0) == Statement::read(&valid).unwrap().public_inputs(0));
}

#[test]
fn a_circuit_has_as_many_partitions_as_its_requests() {
    for (circuit, partitions) in [("porep-32g", 10), ("snap-2k", 1), ("snap-32g", 16), ("winning-32g", 1)] {
        let statement = Statement::read(&sample(circuit, 1).request().unwrap()).unwrap();
        assert_eq!([statement.circuit.partitions(), statement.partitions()], [partitions; 2], "{circuit}");
    }
}

#[test]
fn the_bounds_admit_every_proof_type() {
    let bound = |most: usize| serde_json::Value::from(vec![0; most]);
    let partitions = SEAL.iter().map(|proof| usize::from(proof.partitions())).max().unwrap();
    let challenges = SectorSize::ALL.map(porep::challenges).into_iter().max().unwrap();
    assert!(bounds::porep_partitions::<u8, _>(bound(partitions)).is_ok());
    assert!(bounds::porep_challenges::<u8, _>(bound(challenges)).is_ok());
    for params in SectorSize::ALL.map(snap::public_params) {
        assert!(bounds::snap_challenges::<u8, _>(bound(params.challenge_count)).is_ok());
        assert!(bounds::apex_leaves::<u8, _>(bound(params.apex_leaf_count)).is_ok());
    }
}

#[test]
fn a_bad_post_is_refused_with_its_cause() {
    let valid = sample("wpost-2k", 1).request().unwrap();
    let with_proofs = |indices: &[usize]| Request {
        vanilla_proofs: indices.iter().map(|&i| valid.vanilla_proofs[i].clone()).collect(),
        ..valid.clone()
    };
    check(&with_proofs(&[1, 0])).unwrap();
    assert_refused(&with_proofs(&[]), "no vanilla proofs");
    assert_refused(&with_proofs(&[0, 1, 1]), "has room for 2");
    assert_refused(
        &Request { randomness: vec![0xff; 32].into(), ..valid.clone() },
        "randomness: the value is outside the field",
    );
    assert_refused(&Request { randomness: vec![1; 32].into(), ..valid.clone() }, "but the challenge is for node");
    let last_partition = Request { registered_proof: Some(5), partition_index: u32::MAX, ..valid.clone() };
    assert_refused(&last_partition, "but the challenge is for node");
    assert_refused(&Request { registered_proof: Some(0), ..valid.clone() }, "those are 5 to 14");

    // Upstream's own prover looks only at the first of the 66 paths.
    let mut winning = sample("winning-2k", 1).request().unwrap();
    let late = winning.vanilla_proofs[0].len() - 200;
    winning.vanilla_proofs[0][late] ^= 1;
    assert_refused(&winning, "does not lead to the root");
}

/// On parameters that upstream generates, which takes it minutes for the larger circuits. With a
/// card, also on those parameters once the card has prepared them.
fn assert_proofs_equal_bellpersons(circuit: &str, backends: &[&dyn Backend], preparing_card: Option<&Gpu>) {
    let statement = Statement::read(&sample(circuit, 1).request().unwrap()).unwrap();
    let params =
        generate_random_parameters::<Bls12, _, _>(statement.upstream_circuit(0).unwrap(), &mut crate::testing::rng(1))
            .unwrap();
    let mut files = vec![TestFile::of_bellpersons(&params)];
    let mut key = Vec::new();
    params.vk.write(&mut key).unwrap();
    let expected = conformance::bellpersons_proof(statement.upstream_circuit(0).unwrap(), &params);

    let template = Arc::new(statement.circuit.template().unwrap());
    let witness = [Arc::new(statement.host_witness(0, &template, &|| false).unwrap())];
    if let Some(gpu) = preparing_card {
        files.push(files[0].prepared(&template, &GpuArithmetic::new(gpu, template.domain()).unwrap()));
    }
    for (&backend, file) in backends.iter().flat_map(|backend| files.iter().map(move |file| (backend, file))) {
        let key = Key::parse(&key).unwrap();
        let sums = conformance::sums(backend, &template, &file.source, &witness);
        assert_eq!(
            key.assemble_unblinded(&sums[0]),
            expected,
            "{:?} of {circuit} on {}",
            file.source.basis,
            backend.report().unwrap().name
        );
        assert!(key.accepts(&key.assemble(&sums[0]), statement.public_inputs(0)));
    }
}

#[test]
fn a_window_post_equals_bellpersons() {
    assert_proofs_equal_bellpersons("wpost-2k", &[&CpuBackend, &Card::new(&Gpu::emulated()).unwrap()], None);
}

macro_rules! equal_bellpersons {
    ($($name:ident: $circuit:literal),+) => {
        mod by_hand {
            $(#[test]
            #[ignore = "skipped: upstream takes minutes to generate the parameters"]
            fn $name() {
                super::assert_proofs_equal_bellpersons($circuit, &[&super::CpuBackend], None);
            })+
        }

        mod on_gpu {
            $(#[test]
            #[ignore = "skipped: needs a GPU"]
            fn $name() {
                let gpu = super::Gpu::open(0).unwrap();
                let card = super::Card::new(&gpu).unwrap();
                super::assert_proofs_equal_bellpersons($circuit, &[&card, &super::CpuBackend], Some(&gpu));
            })+
        }
    };
}

equal_bellpersons!(porep_equals_bellpersons: "porep-2k", snap_equals_bellpersons: "snap-2k", window_post_equals_bellpersons: "wpost-2k", winning_post_equals_bellpersons: "winning-2k");
