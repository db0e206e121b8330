//! Proofs of spacetime. A WindowPoSt partition has one block for each sector; a WinningPoSt is
//! the same circuit with its one sector repeated 66 times, for one challenge each.

use filecoin_proofs::constants::DefaultTreeDomain;
use filecoin_proofs::parameters::{window_post_public_params, winning_post_public_params};
use filecoin_proofs_api::ApiVersion;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_post::fallback::{
    FallbackPoStCompound as Compound, PublicInputs, PublicParams, PublicSector, generate_leaf_challenge,
    get_challenge_index,
};

use super::gadgets::{path, poseidon, public};
use super::merkle::{Node, Opening, Tree};
use super::parse::{field_element, parse_bincode};
use super::partition::{Partition, PartitionWithInputs};
use super::proof_type::{self, POST};
use super::request::ProofType;
use super::upstream::{UpstreamCircuit, bad_input, convert, with_shape};
use super::{CircuitId, Kind, Request, SectorSize, Statement, bounds};
use crate::failure::{Failure, Result};
use crate::r1cs::{Blocks, Fr, Stride, Template, Writer, record};

/// The sector number of a vanilla proof that is too short to contain one.
const UNKNOWN_SECTOR: u64 = u64::MAX;

/// Upstream's `FallbackPoStSectorProof`.
#[derive(Serialize, Deserialize)]
pub struct Vanilla {
    pub sector: u64,
    pub comm_r: Node,
    /// Exactly one.
    #[serde(deserialize_with = "bounds::sector_proofs")]
    pub proofs: Vec<SectorProof>,
}

#[derive(Serialize, Deserialize)]
pub struct SectorProof {
    #[serde(deserialize_with = "bounds::post_paths")]
    pub openings: Vec<Opening>,
    pub comm_c: Node,
    pub comm_r_last: Node,
}

fn public_params(number: usize, kind: Kind) -> PublicParams {
    // Only the signatures are generic in the tree.
    type Any = filecoin_proofs::SectorShapeBase;
    let setup =
        if kind == Kind::WinningPoSt { winning_post_public_params::<Any> } else { window_post_public_params::<Any> };
    setup(&POST[number].as_v1_config()).expect("registered proofs have parameters")
}

pub fn identifier(circuit: CircuitId) -> String {
    POST[proof_type::current_number(circuit)].circuit_identifier().expect("registered proofs have parameters")
}

/// The number of sectors in a partition, and so of the circuit's blocks.
pub fn sectors(circuit: CircuitId) -> usize {
    public_params(proof_type::current_number(circuit), circuit.kind).sector_count
}

/// Upstream's circuit without values, and with only the two sectors that a template records.
fn blank_circuit(circuit: CircuitId) -> UpstreamCircuit {
    let params = PublicParams { sector_count: 2, ..public_params(proof_type::current_number(circuit), circuit.kind) };
    with_shape!(circuit.size, |T| Compound::<T>::blank_circuit(&params).into())
}

impl CircuitId {
    /// Whether the host makes only partial witnesses. A full WindowPoSt's is 1.4% of the whole one, and saves the host
    /// 235,000 hashes. The other circuits' witnesses are small, or mostly bits.
    pub fn has_solver(self) -> bool {
        self.kind == Kind::WindowPoSt
    }
}

/// The circuit with this many sectors.
pub fn template(circuit: CircuitId, count: usize) -> Result<Template> {
    let blocks = Blocks { prefix: "sector_", depth: 1, count, stride: Stride::even(0) };
    let template = record(blank_circuit(circuit), blocks)?;
    Ok(if circuit.has_solver() { template.with_solver() } else { template })
}

/// What a verifier knows of one partition.
pub struct PublicData {
    size: SectorSize,
    params: PublicParams,
    inputs: PublicInputs<DefaultTreeDomain>,
    /// The partition's index for a legacy WindowPoSt, whose challenges depend on it. Otherwise zero.
    index: usize,
}

impl PublicData {
    /// `sectors` are numbers with their comm_r, in ascending order.
    pub fn new(request: &Request, sectors: &[(u64, Node)]) -> Result<Self> {
        let ProofType { number, circuit } = request.proof_type()?;
        let params = public_params(number, request.kind);
        let is_winning = request.kind == Kind::WinningPoSt;
        let is_legacy = !is_winning && params.api_version != ApiVersion::V1_2_0;
        let index = if is_legacy { request.partition_index } else { 0 };
        let sectors = sectors.repeat(if is_winning { params.sector_count } else { 1 });
        let inputs = PublicInputs {
            randomness: field_element("randomness", &request.randomness)?.0.into(),
            prover_id: field_element("the prover id", &request.prover_id())?.0.into(),
            sectors: sectors
                .into_iter()
                .map(|(id, comm_r)| PublicSector { id: id.into(), comm_r: comm_r.0.into() })
                .collect(),
            k: None,
        };
        Ok(Self { size: circuit.size, params, inputs, index: index as usize })
    }

    /// For each block: comm_r, then its challenged nodes.
    pub fn public_inputs(&self) -> Result<Vec<Fr>> {
        let Self { size, params, inputs, index } = self;
        let mut public_inputs =
            with_shape!(size, |T| Compound::<T>::generate_public_inputs(inputs, params, Some(0))).map_err(bad_input)?;
        if *index == 0 {
            return Ok(public_inputs);
        }
        // That function gives a later partition's challenges only for a list of all the sectors before it, which
        // could take gigabytes. So they are asked for one by one. A short partition repeats its last sector.
        for (block, block_inputs) in public_inputs.chunks_mut(1 + params.challenge_count).enumerate() {
            let position = block.min(inputs.sectors.len() - 1);
            let sector = inputs.sectors[position].id.into();
            let sector_index = index * params.sector_count + position;
            for (challenge, input) in block_inputs[1..].iter_mut().enumerate() {
                let challenge =
                    get_challenge_index(params.api_version, sector_index, params.challenge_count, challenge);
                *input = generate_leaf_challenge(params, inputs.randomness, sector, challenge).into();
            }
        }
        Ok(public_inputs)
    }

    pub fn challenges_per_block(&self) -> usize {
        self.params.challenge_count
    }
}

pub struct Sector {
    pub number: u64,
    /// Its proof, or what is wrong with the proof.
    pub vanilla: Result<Vanilla>,
}

/// The request's sectors, in the verifier's order.
pub fn parse_sectors(request: &Request) -> Result<Vec<Sector>> {
    let number = request.proof_type()?.number;
    let config = POST[number].as_v1_config();
    let count = request.vanilla_proofs.len();
    require!(count > 0, Input, "there are no vanilla proofs");
    require!(
        count <= config.sector_count,
        Input,
        "there are {count} vanilla proofs, and one partition has room for {}",
        config.sector_count
    );

    let parse = |(index, bytes): (usize, &serde_bytes::ByteBuf)| {
        let Some(&sector) = bytes.first_chunk() else {
            let error = failure!(Input, "vanilla proof {index} has only {} bytes", bytes.len());
            return Sector { number: UNKNOWN_SECTOR, vanilla: Err(error) };
        };
        let sector = u64::from_le_bytes(sector);
        let vanilla = parse_bincode::<Vanilla>(bytes).and_then(|vanilla| {
            require!(
                vanilla.proofs.len() == 1,
                Input,
                "the vanilla proof is for {} sectors, not one",
                vanilla.proofs.len()
            );
            let paths = vanilla.proofs[0].openings.len();
            require!(paths == config.challenge_count, Input, "there are {paths} paths, not {}", config.challenge_count);
            Ok(vanilla)
        });
        Sector { number: sector, vanilla }
    };
    let mut sectors: Vec<_> = request.vanilla_proofs.par_iter().enumerate().map(parse).collect();
    // The verifier keeps its sectors in a map, and so knows each only once. As in upstream, the first proof counts.
    sectors.sort_by_key(|sector| sector.number);
    sectors.dedup_by(|sector, earlier| sector.number == earlier.number && sector.number != UNKNOWN_SECTOR);
    Ok(sectors)
}

pub fn read(request: &Request) -> Result<Statement> {
    let circuit = request.proof_type()?.circuit;
    let sectors = parse_sectors(request)?;
    // A sector that cannot be parsed fails only when its block is written, so that one error names all the bad
    // sectors.
    let comm_r = |sector: &Sector| sector.vanilla.as_ref().map_or(Node::default(), |vanilla| vanilla.comm_r);
    let commitments: Vec<_> = sectors.iter().map(|sector| (sector.number, comm_r(sector))).collect();
    let public_data = PublicData::new(request, &commitments)?;
    let public_inputs = public_data.public_inputs()?;
    let partition = Box::new(PoStPartition { kind: request.kind, public_data, sectors });
    Ok(Statement { circuit, partitions: vec![PartitionWithInputs { partition, public_inputs }], transcript: None })
}

struct PoStPartition {
    kind: Kind,
    public_data: PublicData,
    sectors: Vec<Sector>,
}

impl PoStPartition {
    /// A short partition repeats its last sector.
    fn sector(&self, block: usize) -> &Sector {
        &self.sectors[block.min(self.sectors.len() - 1)]
    }

    fn proof(&self, block: usize) -> Result<(&SectorProof, &[Opening])> {
        let proof = &self.sector(block).vanilla.as_ref().map_err(Failure::clone)?.proofs[0];
        Ok((proof, if self.kind == Kind::WinningPoSt { &proof.openings[block..=block] } else { &proof.openings }))
    }

    fn write_sector(&self, proof: &SectorProof, openings: &[Opening], inputs: &[Fr], out: &mut Writer) -> Result<()> {
        let comm_r = inputs[0];
        out.wide(proof.comm_r_last.0);
        out.wide(proof.comm_c.0);
        public(out, comm_r);
        hash_comm_r(out, proof, comm_r)?;
        openings.iter().zip(&inputs[1..]).try_for_each(|(opening, &node)| {
            out.wide(opening.leaf.0);
            path::open(out, Tree::Replica(self.public_data.size), opening, opening.leaf.0, node, proof.comm_r_last.0)
        })
    }
}

fn hash_comm_r(out: &mut Writer, proof: &SectorProof, comm_r: Fr) -> Result<()> {
    let hash = poseidon::hash(out, &[proof.comm_c.0, proof.comm_r_last.0]);
    require!(hash == comm_r, Input, "comm_r is not the hash of comm_c and comm_r_last");
    Ok(())
}

impl Partition for PoStPartition {
    fn blocks(&self) -> usize {
        self.public_data.params.sector_count
    }

    fn bytes(&self) -> usize {
        let bytes = |sector: &Sector| match &sector.vanilla {
            Ok(vanilla) => {
                size_of::<SectorProof>() + vanilla.proofs[0].openings.iter().map(Opening::bytes).sum::<usize>()
            }
            Err(error) => error.message.capacity(),
        };
        let lists = self.sectors.capacity() * size_of::<Sector>() + size_of_val(&self.public_data.inputs.sectors[..]);
        lists + self.sectors.iter().map(bytes).sum::<usize>()
    }

    fn write_preamble(&self, _: &mut Writer) -> Result<()> {
        Ok(())
    }

    fn block_name(&self, block: usize) -> String {
        match self.sector(block).number {
            UNKNOWN_SECTOR => "an unknown sector".into(),
            sector => format!("sector {sector}"),
        }
    }

    fn write_block(&self, block: usize, inputs: &[Fr], out: &mut Writer) -> Result<()> {
        let inputs = &inputs[block * (1 + self.public_data.challenges_per_block())..];
        let (proof, openings) = self.proof(block)?;
        self.write_sector(proof, openings, inputs, out)
    }

    fn write_given(&self, block: usize, inputs: &[Fr], out: &mut Writer) -> Result<()> {
        if !(CircuitId { kind: self.kind, size: self.public_data.size }).has_solver() {
            return self.write_block(block, inputs, out);
        }
        let inputs = &inputs[block * (1 + self.public_data.challenges_per_block())..];
        let (proof, openings) = self.proof(block)?;
        [proof.comm_r_last.0, proof.comm_c.0, inputs[0]].into_iter().for_each(|value| out.wide(value));
        hash_comm_r(&mut Writer::default(), proof, inputs[0])?;
        openings.iter().zip(&inputs[1..]).try_for_each(|(opening, &node)| {
            out.wide(opening.leaf.0);
            path::open_given(out, Tree::Replica(self.public_data.size), opening, node)
        })
    }

    fn upstream_circuit(&self) -> Result<UpstreamCircuit> {
        let block = |block| self.proof(block).map(|(proof, openings)| (openings, proof.comm_c, proof.comm_r_last));
        let blocks = (0..self.blocks()).map(block).collect::<Result<Vec<_>>>()?;
        let public_data = &self.public_data;
        with_shape!(public_data.size, |T| Compound::<T>::circuit(
            &public_data.inputs,
            Default::default(),
            &convert(&blocks)?,
            &public_data.params,
            Some(0)
        )
        .map(Into::into)
        .map_err(bad_input))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_legacy_partition_has_the_inputs_that_upstream_derives_from_all_its_sectors() {
        let request =
            Request { kind: Kind::WindowPoSt, registered_proof: Some(8), partition_index: 2, ..Request::default() };
        let request = Request { randomness: vec![3; 32].into(), ..request };
        let data = PublicData::new(&request, &[5, 6, 90].map(|sector| (sector, Node(sector.into())))).unwrap();
        let mut all = data.inputs.clone();
        all.sectors.splice(..0, vec![all.sectors[0].clone(); 2 * data.params.sector_count]);
        let expected = with_shape!(data.size, |T| Compound::<T>::generate_public_inputs(&all, &data.params, Some(2)));
        assert!(data.public_inputs().unwrap() == expected.unwrap());
    }
}
