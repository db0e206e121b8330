//! The output of a seal's first commit phase, in the JSON that Rust and Go write for it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use filecoin_proofs_api::RegisteredSealProof;
use serde::{Deserialize, Serialize};

use crate::failure::Result;
use crate::filecoin::bounds;
use crate::filecoin::merkle::{Node, Opening, list_bytes};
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
        parse_within_bounds("the SectorNum/Phase1Out/SectorSize envelope", bytes)
    }

    pub fn phase1_json(&self) -> Result<Vec<u8>> {
        STANDARD.decode(self.phase1.as_bytes()).map_err(|error| failure!(Input, "Phase1Out is not base64: {error}"))
    }

    pub fn parse_phase1(&self) -> Result<Phase1> {
        Phase1::parse(&self.phase1_json()?)
    }
}

impl Phase1 {
    pub fn parse(json: &[u8]) -> Result<Self> {
        parse_within_bounds("Phase1Out", json)
    }
}

fn parse_within_bounds<'a, T: Deserialize<'a>>(name: &str, json: &'a [u8]) -> Result<T> {
    bounds::require_short_strings(name, json).and_then(|()| parse_json(name, json))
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
    KiB2(Partitions),
    #[serde(rename = "StackedDrg8MiBV1")]
    MiB8(Partitions),
    #[serde(rename = "StackedDrg512MiBV1")]
    MiB512(Partitions),
    #[serde(rename = "StackedDrg32GiBV1")]
    GiB32(Partitions),
    #[serde(rename = "StackedDrg64GiBV1")]
    GiB64(Partitions),
}

#[derive(Serialize, Deserialize)]
pub struct Partitions(#[serde(deserialize_with = "bounds::porep_partitions")] Vec<Challenges>);

#[derive(Serialize, Deserialize)]
struct Challenges(#[serde(deserialize_with = "bounds::porep_challenges")] Vec<Challenge>);

impl VanillaProofs {
    pub fn new(size: crate::filecoin::SectorSize, partitions: Vec<Vec<Challenge>>) -> Self {
        let partitions = Partitions(partitions.into_iter().map(Challenges).collect());
        [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64][size as usize](partitions)
    }

    pub fn into_partitions(self) -> Vec<Vec<Challenge>> {
        let (Self::KiB2(all) | Self::MiB8(all) | Self::MiB512(all) | Self::GiB32(all) | Self::GiB64(all)) = self;
        all.0.into_iter().map(|challenges| challenges.0).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Challenge {
    pub comm_d_proofs: Opening,
    pub comm_r_last_proof: Opening,
    pub replica_column_proofs: Columns,
    /// The circuit takes the parents from the columns, so neither of these is read. Only samples write them.
    #[serde(skip_deserializing)]
    pub labeling_proofs: Vec<Labeling>,
    #[serde(skip_deserializing)]
    pub encoding_proof: Labeling,
}

impl Challenge {
    pub fn bytes(&self) -> usize {
        let Columns { c_x, drg_parents, exp_parents } = &self.replica_column_proofs;
        let column_bytes = |ColumnProof { column, inclusion_proof }: &ColumnProof| {
            size_of::<Column>() + list_bytes(&column.rows) + inclusion_proof.bytes()
        };
        let columns: usize = drg_parents.iter().chain(exp_parents).chain([c_x]).map(column_bytes).sum();
        size_of::<Self>() + self.comm_d_proofs.bytes() + self.comm_r_last_proof.bytes() + columns
    }
}

#[derive(Serialize, Deserialize)]
pub struct Columns {
    pub c_x: ColumnProof,
    #[serde(deserialize_with = "bounds::parents")]
    pub drg_parents: Vec<ColumnProof>,
    #[serde(deserialize_with = "bounds::parents")]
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
    #[serde(deserialize_with = "bounds::layers")]
    pub rows: Vec<Node>,
    /// Upstream's `PhantomData` field, which its parser requires.
    #[serde(default, rename = "_h")]
    pub marker: (),
}

#[derive(Clone, Default, Serialize)]
pub struct Labeling {
    pub parents: Vec<Node>,
    pub layer_index: u32,
    pub node: u64,
}
