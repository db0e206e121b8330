//! The output of a seal's first commit phase, in the JSON that Rust and Go write for it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use filecoin_proofs_api::RegisteredSealProof;
use serde::{Deserialize, Serialize};

use crate::failure::Result;
use crate::filecoin::merkle::{Node, Opening};
use crate::filecoin::parse::parse_json;

/// What Curio sends and lotus-bench saves. Go reads keys in any case.
#[derive(Serialize, Deserialize)]
pub struct Envelope<'a> {
    #[serde(rename = "SectorNum", alias = "sectorNum", alias = "sectornum", alias = "SECTORNUM")]
    pub sector: u64,
    /// The JSON of a [`Phase1`], in base64.
    #[serde(rename = "Phase1Out", alias = "phase1Out", alias = "phase1out", alias = "PHASE1OUT", borrow)]
    phase1: Cow<'a, str>,
    #[serde(rename = "SectorSize", alias = "sectorSize", alias = "sectorsize", alias = "SECTORSIZE")]
    pub sector_size: u64,
}

impl<'a> Envelope<'a> {
    pub fn wrap(sector: u64, sector_size: u64, phase1: &impl Serialize) -> Vec<u8> {
        let phase1 = STANDARD.encode(serde_json::to_vec(phase1).expect("plain data is valid JSON")).into();
        serde_json::to_vec(&Self { sector, phase1, sector_size }).expect("plain data is valid JSON")
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        parse_json("the SectorNum/Phase1Out/SectorSize envelope", bytes)
    }

    pub fn phase1_json(&self) -> Result<Vec<u8>> {
        STANDARD.decode(self.phase1.as_bytes()).map_err(|error| failure!(Input, "Phase1Out is not base64: {error}"))
    }

    pub fn parse_phase1(&self) -> Result<Phase1> {
        parse_json("Phase1Out", &self.phase1_json()?)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Phase1 {
    pub registered_proof: RegisteredSealProof,
    pub vanilla_proofs: VanillaProofs,
    pub comm_r: Node,
    pub comm_d: Node,
    pub replica_id: Node,
    pub seed: [u8; 32],
    pub ticket: [u8; 32],
}

/// By partition, then by challenge, under a key that names only the sector size.
#[derive(Serialize, Deserialize)]
pub enum VanillaProofs {
    #[serde(rename = "StackedDrg2KiBV1")]
    KiB2(Vec<Vec<Challenge>>),
    #[serde(rename = "StackedDrg8MiBV1")]
    MiB8(Vec<Vec<Challenge>>),
    #[serde(rename = "StackedDrg512MiBV1")]
    MiB512(Vec<Vec<Challenge>>),
    #[serde(rename = "StackedDrg32GiBV1")]
    GiB32(Vec<Vec<Challenge>>),
    #[serde(rename = "StackedDrg64GiBV1")]
    GiB64(Vec<Vec<Challenge>>),
}

impl VanillaProofs {
    pub fn new(size: crate::filecoin::SectorSize, partitions: Vec<Vec<Challenge>>) -> Self {
        [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64][size as usize](partitions)
    }

    pub fn into_partitions(self) -> Vec<Vec<Challenge>> {
        let (Self::KiB2(all) | Self::MiB8(all) | Self::MiB512(all) | Self::GiB32(all) | Self::GiB64(all)) = self;
        all
    }
}

#[derive(Serialize, Deserialize)]
pub struct Challenge {
    pub comm_d_proofs: Opening,
    pub comm_r_last_proof: Opening,
    pub replica_column_proofs: Columns,
    /// The circuit takes the parents from the columns, so it needs neither of these.
    pub labeling_proofs: Vec<Labeling>,
    pub encoding_proof: Labeling,
}

#[derive(Serialize, Deserialize)]
pub struct Columns {
    pub c_x: ColumnProof,
    pub drg_parents: Vec<ColumnProof>,
    pub exp_parents: Vec<ColumnProof>,
}

#[derive(Serialize, Deserialize)]
pub struct ColumnProof {
    pub column: Column,
    pub inclusion_proof: Opening,
}

/// A node's label in each layer.
#[derive(Serialize, Deserialize)]
pub struct Column {
    pub index: u32,
    pub rows: Vec<Node>,
    /// Upstream's `PhantomData` field, which its parser requires.
    #[serde(default, rename = "_h")]
    pub marker: (),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Labeling {
    pub parents: Vec<Node>,
    pub layer_index: u32,
    pub node: u64,
}
