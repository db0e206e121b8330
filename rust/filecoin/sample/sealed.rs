//! Small sectors that upstream really seals, in a temporary folder, and their vanilla proofs.

use std::fs::{self, File};
use std::path::PathBuf;

use filecoin_proofs_api::seal::{self, SealPreCommitPhase2Output};
use filecoin_proofs_api::{
    ApiFeature, PaddedBytesAmount, PieceInfo, PrivateReplicaInfo, RegisteredSealProof, UnpaddedBytesAmount, update,
};
use rand::{Rng, RngCore};
use rand_chacha::ChaCha8Rng;
use serde_bytes::ByteBuf;
use tempfile::TempDir;

use crate::failure::{Cause, Result, contain};
use crate::filecoin::porep::vanilla::Envelope;
use crate::filecoin::proof_type::{POST, SEAL, UPDATE};
use crate::filecoin::{Request, SectorSize};

struct Sector {
    folder: TempDir,
    pieces: [PieceInfo; 1],
    ticket: [u8; 32],
    commitments: SealPreCommitPhase2Output,
}

impl Sector {
    fn seal(request: &Request, number: u64, proof: RegisteredSealProof, rng: &mut ChaCha8Rng) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let ticket = rng.r#gen();
        let [data, replica, cache] = ["data", "replica", "cache"].map(|name| folder.path().join(name));
        let pieces = [stage_data(proof, &data, rng)?];
        File::create(&replica)?;
        fs::create_dir(&cache)?;
        let labels = seal::seal_pre_commit_phase1(
            proof,
            &cache,
            &data,
            &replica,
            request.prover_id(),
            number.into(),
            ticket,
            &pieces,
        )?;
        Ok(Self { commitments: seal::seal_pre_commit_phase2(labels, &cache, &replica)?, folder, pieces, ticket })
    }

    fn paths<const N: usize>(&self, names: [&str; N]) -> [PathBuf; N] {
        names.map(|name| self.folder.path().join(name))
    }
}

fn stage_data(proof: RegisteredSealProof, path: &PathBuf, rng: &mut ChaCha8Rng) -> anyhow::Result<PieceInfo> {
    let size = UnpaddedBytesAmount::from(PaddedBytesAmount::from(proof.sector_size()));
    let mut bytes = vec![0; size.into()];
    rng.fill_bytes(&mut bytes);
    Ok(seal::write_and_preprocess(proof, &bytes[..], File::create(path)?, size)?.0)
}

fn by_upstream<T>(work: impl FnOnce() -> anyhow::Result<T>) -> Result<T> {
    contain(Cause::Internal, || {
        work().map_err(|error| failure!(Internal, "upstream cannot seal the sector: {error:#}"))
    })
}

/// The seal type that Snap and PoSt sectors get.
fn current(size: SectorSize) -> RegisteredSealProof {
    SEAL[5 + size as usize]
}

pub fn porep(request: Request, proof: RegisteredSealProof, rng: &mut ChaCha8Rng) -> Result<Request> {
    let phase1 = by_upstream(|| {
        let sector = Sector::seal(&request, request.sector, proof, rng)?;
        let [cache, replica] = sector.paths(["cache", "replica"]);
        let prover = request.prover_id();
        let number = request.sector.into();
        if proof.feature_enabled(ApiFeature::SyntheticPoRep) {
            seal::generate_synth_proofs(
                &cache,
                &replica,
                prover,
                number,
                sector.ticket,
                sector.commitments.clone(),
                &sector.pieces,
            )?;
        }
        seal::seal_commit_phase1(
            &cache,
            &replica,
            prover,
            number,
            sector.ticket,
            rng.r#gen(),
            sector.commitments.clone(),
            &sector.pieces,
        )
    })?;
    Ok(Request { vanilla_proofs: vec![Envelope::wrap(request.sector, request.sector_size, &phase1).into()], ..request })
}

pub fn snap(request: Request, size: SectorSize, rng: &mut ChaCha8Rng) -> Result<Request> {
    by_upstream(|| {
        let sector = Sector::seal(&request, request.sector, current(size), rng)?;
        let proof = UPDATE[size as usize];
        let [key, key_cache, data, replica, cache] =
            sector.paths(["replica", "cache", "new-data", "new-replica", "new-cache"]);
        let pieces = [stage_data(current(size), &data, rng)?];
        File::create(&replica)?.set_len(size.bytes())?;
        fs::create_dir(&cache)?;
        let new = update::empty_sector_update_encode_into(proof, &replica, &cache, &key, &key_cache, &data, &pieces)?;
        let old = sector.commitments.comm_r;
        let partitions = update::generate_partition_proofs(
            proof,
            old,
            new.comm_r_new,
            new.comm_d_new,
            &key,
            &key_cache,
            &replica,
            &cache,
        )?;
        let [comm_r_old, comm_r_new, comm_d_new] = [old, new.comm_r_new, new.comm_d_new].map(ByteBuf::from);
        Ok(Request {
            vanilla_proofs: partitions.into_iter().map(|bytes| bytes.0.into()).collect(),
            comm_r_old,
            comm_r_new,
            comm_d_new,
            ..request
        })
    })
}

/// One sector's vanilla proof for these challenged nodes.
pub fn post(request: &Request, size: SectorSize, number: u64, nodes: &[u64], rng: &mut ChaCha8Rng) -> Result<ByteBuf> {
    let proof = POST[request.proof_type()?.number];
    by_upstream(|| {
        let sector = Sector::seal(request, number, current(size), rng)?;
        let [cache, replica] = sector.paths(["cache", "replica"]);
        let replica = PrivateReplicaInfo::new(proof, sector.commitments.comm_r, cache, replica);
        Ok(filecoin_proofs_api::post::generate_single_vanilla_proof(proof, number.into(), &replica, nodes)?.into())
    })
}
