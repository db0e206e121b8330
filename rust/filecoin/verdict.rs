//! What Filecoin's own verifiers say of a proof. They find their keys only through
//! `FIL_PROOFS_PARAMETER_CACHE`, once for the whole process, so the daemon does not use them.

use std::collections::BTreeMap;
use std::path::Path;

use filecoin_proofs_api::{ApiVersion, PublicReplicaInfo, SectorId, post as post_api, seal, update};

use super::parse::field_element;
use super::proof_type::{POST, UPDATE};
use super::upstream::bad_input;
use super::{CircuitId, Kind, ParamCache, Request, porep, post};
use crate::failure::{Cause, Result, contain};

/// Upstream's own error about a missing key does not name the file.
pub fn require_key(folder: &Path, circuit: CircuitId) -> Result<()> {
    ParamCache::with_any_keys(folder).read_key(circuit).map(drop)
}

pub fn upstream_accepts(request: &Request, proof: &[u8]) -> Result<bool> {
    let bytes = |name, value: &[u8]| field_element(name, value).map(<[u8; 32]>::from);
    let prover = request.prover_id();
    contain(Cause::Input, || {
        let verdict = match request.kind {
            Kind::PoRep => {
                let (_, phase1) = porep::parse_phase1(request)?;
                let (comm_r, comm_d) = (phase1.comm_r.into(), phase1.comm_d.into());
                seal::verify_seal(
                    phase1.registered_proof,
                    comm_r,
                    comm_d,
                    prover,
                    request.sector.into(),
                    phase1.ticket,
                    phase1.seed,
                    proof,
                )
            }
            Kind::Snap => {
                let (old, new) = (bytes("comm_r_old", &request.comm_r_old)?, bytes("comm_r_new", &request.comm_r_new)?);
                let data = bytes("comm_d_new", &request.comm_d_new)?;
                update::verify_empty_sector_update_proof(UPDATE[request.proof_type()?.number], proof, old, new, data)
            }
            Kind::WindowPoSt | Kind::WinningPoSt => {
                let proof_type = POST[request.proof_type()?.number];
                let randomness = bytes("randomness", &request.randomness)?;
                let replica = |post::Sector { number: sector, vanilla }| {
                    let vanilla = vanilla.map_err(|error| error.within(format_args!("sector {sector}")))?;
                    Ok((SectorId::from(sector), PublicReplicaInfo::new(proof_type, vanilla.comm_r.into())))
                };
                let replicas: BTreeMap<_, _> =
                    post::parse_sectors(request)?.into_iter().map(replica).collect::<Result<_>>()?;
                if request.kind == Kind::WinningPoSt {
                    post_api::verify_winning_post(&randomness, proof, &replicas, prover)
                } else {
                    let stands_alone = request.partition_index == 0 || proof_type.version() == ApiVersion::V1_2_0;
                    require!(
                        stands_alone,
                        Input,
                        "upstream judges a later partition of a legacy WindowPoSt only with all those before it"
                    );
                    post_api::verify_window_post(&randomness, &[(proof_type, proof)], &replicas, prover)
                }
            }
        };
        verdict.map_err(bad_input)
    })
}
