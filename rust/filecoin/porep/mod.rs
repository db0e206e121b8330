//! Proofs of replication: the second commit phase of a seal.

pub mod vanilla;
mod witness;

use filecoin_proofs::constants::{DefaultPieceDomain, DefaultPieceHasher, DefaultTreeDomain, DefaultTreeHasher};
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use sha2::{Digest, Sha256};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_porep::stacked::{
    Challenges, PublicInputs, PublicParams, StackedCompound, Tau, generate_replica_id,
};

use self::vanilla::{Envelope, Phase1};
use self::witness::PoRepPartition;
use super::merkle::Node;
use super::partition::PartitionWithInputs;
use super::proof_type::{self, SEAL};
use super::request::check_size;
use super::upstream::{Shape, UpstreamCircuit, bad_input, with_shape};
use super::{Kind, Request, SectorSize, Statement};
use crate::failure::Result;

pub type Compound<T> = StackedCompound<T, DefaultPieceHasher>;
pub type Inputs = PublicInputs<DefaultTreeDomain, DefaultPieceDomain>;

pub fn public_params<T: Shape>(proof: RegisteredSealProof) -> PublicParams<T> {
    filecoin_proofs::parameters::public_params(&proof.as_v1_config()).expect("registered proofs have parameters")
}

/// All the seal types of a size share one circuit.
pub fn identifier(size: SectorSize) -> String {
    SEAL[size as usize].circuit_identifier().expect("registered proofs have parameters")
}

/// The number of challenges in each partition.
pub fn challenges(size: SectorSize) -> usize {
    with_shape!(size, |T| public_params::<T>(SEAL[size as usize]).challenges.num_challenges_per_partition())
}

/// Upstream's circuit without values, and with only the two challenges that a template records.
pub fn blank_circuit(size: SectorSize) -> UpstreamCircuit {
    with_shape!(size, |T| {
        let mut params = public_params::<T>(SEAL[size as usize]);
        params.challenges = Challenges::new_interactive(2);
        Compound::<T>::blank_circuit(&params).into()
    })
}

pub fn replica_id(request: &Request, proof: RegisteredSealProof, ticket: &[u8; 32], comm_d: Node) -> Node {
    let comm_d = <[u8; 32]>::from(comm_d);
    let porep_id = proof.as_v1_config().porep_id;
    Node(
        generate_replica_id::<DefaultTreeHasher, _>(&request.prover_id(), request.sector, ticket, comm_d, &porep_id)
            .into(),
    )
}

/// The request's first commit phase, with the proof type that it was sealed under.
pub fn parse_phase1(request: &Request) -> Result<(SectorSize, Phase1)> {
    let [vanilla_proof] = &request.vanilla_proofs[..] else {
        return Err(failure!(Input, "a PoRep has one vanilla proof, not {}", request.vanilla_proofs.len()));
    };
    let envelope = (!request.is_bare).then(|| Envelope::parse(vanilla_proof)).transpose()?;
    let mut phase1 = envelope.as_ref().map_or_else(|| Phase1::parse(vanilla_proof), Envelope::parse_phase1)?;
    let circuit = proof_type::circuit(Kind::PoRep, phase1.registered_proof as u64)?;
    check_size("sector_size", request.sector_size, circuit)?;
    check_size("SectorSize", envelope.map_or(0, |envelope| envelope.sector_size), circuit)?;
    for (name, value) in [("comm_r", phase1.comm_r.into()), ("comm_d", phase1.comm_d.into()), ("seed", phase1.seed)] {
        require!(value != [0; 32], Input, "{name} is all zeros");
    }

    // Some callers write the same proof type into every JSON, so the request's `registered_proof` is tried too. The
    // right type is the one that gives the replica id, which hashes the type with the miner and the sector.
    let numbered = request.registered_proof.filter(|&number| proof_type::circuit(Kind::PoRep, number) == Ok(circuit));
    let mut candidates = std::iter::once(phase1.registered_proof).chain(numbered.map(|number| SEAL[number as usize]));
    let sealed_under =
        candidates.find(|&proof| replica_id(request, proof, &phase1.ticket, phase1.comm_d) == phase1.replica_id);
    phase1.registered_proof = sealed_under.ok_or_else(|| {
        let Request { miner, sector, .. } = request;
        let proof = phase1.registered_proof;
        failure!(
            Input,
            "replica_id is not that of miner {miner}, sector {sector} and {proof:?} with this ticket and comm_d"
        )
    })?;
    Ok((circuit.size, phase1))
}

pub fn read(request: &Request) -> Result<Statement> {
    let (size, Phase1 { registered_proof: proof, vanilla_proofs, comm_r, comm_d, replica_id, seed, .. }) =
        parse_phase1(request)?;
    let inputs = Inputs {
        replica_id: replica_id.0.into(),
        seed: Some(seed),
        tau: Some(Tau { comm_d: comm_d.0.into(), comm_r: comm_r.0.into() }),
        k: None,
    };
    let vanilla = vanilla_proofs.into_partitions();
    let needed = usize::from(proof.partitions());
    require!(
        vanilla.len() == needed,
        Input,
        "there are {} partitions of vanilla proofs, and {proof:?} has {needed}",
        vanilla.len()
    );

    let needed = challenges(size);
    let partition = |(index, challenges): (usize, Vec<_>)| {
        require!(
            challenges.len() == needed,
            Input,
            "partition {index} has {} challenges, not {needed}",
            challenges.len()
        );
        let (public_inputs, layers) = with_shape!(size, |T| {
            let params = public_params::<T>(proof);
            (
                Compound::<T>::generate_public_inputs(&inputs, &params, Some(index)).map_err(bad_input)?,
                params.num_layers,
            )
        });
        let partition = Box::new(PoRepPartition { size, layers, inputs: inputs.clone(), challenges });
        Ok(PartitionWithInputs { partition, public_inputs })
    };
    Ok(Statement {
        circuit: super::CircuitId { kind: Kind::PoRep, size },
        partitions: vanilla.into_iter().enumerate().map(partition).collect::<Result<_>>()?,
        transcript: proof
            .feature_enabled(ApiFeature::NonInteractivePoRep)
            .then(|| Sha256::digest(<[u8; 32]>::from(comm_r)).into()),
    })
}
