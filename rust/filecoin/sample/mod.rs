//! Valid requests for tests and benchmarks, a different one for each seed.
//!
//! Sealing a large sector takes hours, so those are made up: only what the challenges open is
//! computed, with upstream's hashes, and the rest of each tree is random.

mod porep;
mod post;
mod sealed;
mod snap;
mod trees;

use filecoin_proofs_api::ApiVersion;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::proof_type::{self, SEAL};
use super::{CircuitId, Kind, Request};
use crate::failure::Result;

#[derive(Clone, Debug)]
pub struct Sample {
    pub circuit: CircuitId,
    pub seed: u64,
    pub miner: u64,
    /// By default, the one that the network uses today.
    pub registered_proof: Option<u64>,
    /// For a WindowPoSt; by default a full partition.
    pub sectors: Option<usize>,
    pub partition_index: u32,
    /// Whether upstream really seals the sectors.
    pub sealed: bool,
}

impl Sample {
    pub const MINER: u64 = 1000;

    pub fn new(circuit: CircuitId, seed: u64) -> Self {
        Self {
            circuit,
            seed,
            miner: Self::MINER,
            registered_proof: None,
            sectors: None,
            partition_index: 0,
            sealed: false,
        }
    }

    pub fn request(&self) -> Result<Request> {
        let CircuitId { kind, size } = self.circuit;
        let number = self.registered_proof.unwrap_or(proof_type::current_number(self.circuit) as u64);
        let numbered = proof_type::circuit(kind, number)?;
        require!(numbered == self.circuit, Input, "registered_proof {number} is for {numbered}, not {}", self.circuit);
        let is_window = kind == Kind::WindowPoSt;
        require!(
            is_window || (self.sectors, self.partition_index) == (None, 0),
            Input,
            "only a WindowPoSt has a number of sectors or a partition index"
        );
        // The challenges of a synthetic or non-interactive PoRep depend on comm_r, so the trees cannot be built
        // after the challenges are known.
        let sealed = self.sealed || kind == Kind::PoRep && SEAL[number as usize].version() == ApiVersion::V1_2_0;
        require!(
            !sealed || size.can_be_sealed_quickly(),
            Input,
            "only 2 KiB and 8 MiB sectors are really sealed, as synthetic and non-interactive requests must be"
        );

        let blank = Request {
            kind,
            registered_proof: Some(number),
            sector_size: size.bytes(),
            miner: self.miner,
            partition_index: self.partition_index,
            ..Request::default()
        };
        let request = Request { sector: if matches!(kind, Kind::PoRep | Kind::Snap) { self.seed } else { 0 }, ..blank };
        let rng = &mut ChaCha8Rng::seed_from_u64(self.seed);
        match (kind, sealed) {
            (Kind::PoRep, false) => Ok(porep::fabricate(request, SEAL[number as usize], size, rng)),
            (Kind::PoRep, true) => sealed::porep(request, SEAL[number as usize], rng),
            (Kind::Snap, false) => Ok(snap::fabricate(request, size, rng)),
            (Kind::Snap, true) => sealed::snap(request, size, rng),
            _ => {
                let most = if is_window { super::post::sectors(self.circuit) } else { 1 };
                let sectors = self.sectors.unwrap_or(most);
                require!(
                    (1..=most).contains(&sectors),
                    Input,
                    "a partition of {} has 1 to {most} sectors",
                    self.circuit
                );
                post::make(request, size, sectors, sealed, rng)
            }
        }
    }
}

fn to_bincode(vanilla: &impl serde::Serialize) -> serde_bytes::ByteBuf {
    bincode::serialize(vanilla).expect("plain data can be written").into()
}
