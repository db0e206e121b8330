//! From a PoRep's request file to one of its partitions, by upstream's code alone.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use blstrs::Scalar;
use filecoin_proofs::{DefaultPieceHasher, DefaultTreeHasher, MerkleTreeTrait, VanillaSealProof};
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use serde::Deserialize;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_porep::stacked::{PublicInputs, StackedCircuit, StackedCompound, Tau};

pub struct Partition<Tree: 'static + MerkleTreeTrait> {
    pub circuit: StackedCircuit<Tree, DefaultPieceHasher>,
    pub inputs: Vec<Scalar>,
}

pub fn parse_phase1(request: &[u8]) -> anyhow::Result<SealCommitPhase1Output> {
    #[derive(Deserialize)]
    struct Envelope {
        #[serde(rename = "Phase1Out")]
        phase1: String,
    }
    Ok(serde_json::from_slice(&STANDARD.decode(serde_json::from_slice::<Envelope>(request)?.phase1)?)?)
}

/// The partition whose number is `index` modulo the number of partitions.
pub fn pick<Tree: 'static + MerkleTreeTrait<Hasher = DefaultTreeHasher>>(
    phase1: SealCommitPhase1Output,
    index: usize,
) -> anyhow::Result<Partition<Tree>> {
    let params = filecoin_proofs::parameters::public_params::<Tree>(&phase1.registered_proof.as_v1_config())?;
    let tau = Tau { comm_d: phase1.comm_d.into(), comm_r: phase1.comm_r.into() };
    let public = PublicInputs { replica_id: phase1.replica_id, seed: Some(phase1.seed), tau: Some(tau), k: None };
    let vanilla: Vec<Vec<VanillaSealProof<Tree>>> = phase1.vanilla_proofs.try_into()?;
    let k = index % vanilla.len();
    Ok(Partition {
        circuit: StackedCompound::circuit(&public, (), &vanilla[k], &params, Some(k))?,
        inputs: StackedCompound::<Tree, DefaultPieceHasher>::generate_public_inputs(&public, &params, Some(k))?,
    })
}
