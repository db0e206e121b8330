//! SnapDeals: proofs that new data was encoded into an empty sector.

use ff::{Field, PrimeField};
use filecoin_proofs::SectorUpdateConfig;
use serde::{Deserialize, Serialize};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::parameter_cache::CacheableParameters;
use storage_proofs_update::constants::hs;
use storage_proofs_update::{
    Challenges, EmptySectorUpdateCircuit, EmptySectorUpdateCompound as Compound, PublicInputs, PublicParams,
};

use super::gadgets::{path, poseidon, public, sha256, unpack};
use super::merkle::{Node, Opening, Tree, list_bytes, position_in};
use super::parse::{field_element, parse_bincode};
use super::partition::{Partition, PartitionWithInputs};
use super::proof_type::UPDATE;
use super::upstream::{UpstreamCircuit, bad_input, convert, with_shape};
use super::{Request, SectorSize, Statement, bounds};
use crate::failure::Result;
use crate::r1cs::{Fr, Stride, Writer};

/// Upstream's `PartitionProof`.
#[derive(Serialize, Deserialize)]
pub struct Vanilla {
    pub comm_c: Node,
    /// A row of tree D, which spares each challenge the top of its path.
    #[serde(deserialize_with = "bounds::apex_leaves")]
    pub apex_leafs: Vec<Node>,
    #[serde(deserialize_with = "bounds::snap_challenges")]
    pub challenges: Vec<Challenge>,
}

#[derive(Serialize, Deserialize)]
pub struct Challenge {
    pub r_old: Opening,
    pub d_new: Opening,
    pub r_new: Opening,
}

pub fn public_params(size: SectorSize) -> PublicParams {
    PublicParams::from_sector_size(size.bytes())
}

/// How many of a node's top bits choose its encoding key.
pub fn key_bits(size: SectorSize) -> usize {
    SectorUpdateConfig::from_porep_config(&UPDATE[size as usize].as_v1_config()).h
}

/// This does not use `RegisteredUpdateProof::circuit_identifier`, which returns the identifier of the PoRep
/// circuit.
pub fn identifier(size: SectorSize) -> String {
    with_shape!(size, |T| <Compound<T> as CacheableParameters<EmptySectorUpdateCircuit<T>, _>>::cache_identifier(
        &public_params(size)
    ))
}

pub fn challenges(size: SectorSize) -> usize {
    public_params(size).challenge_count
}

/// Each challenge reads its position from the next bits of a digest. When too few bits of a digest are left, they
/// are skipped, and the next digest begins.
pub fn stride(size: SectorSize) -> Stride {
    let params = public_params(size);
    let bits = params.challenge_bit_len - params.partition_bit_len;
    Stride { bits, group_len: Fr::CAPACITY as usize / bits, group_bits: Fr::NUM_BITS as usize }
}

pub fn blank_circuit(size: SectorSize) -> UpstreamCircuit {
    with_shape!(size, |T| Compound::<T>::blank_circuit(&public_params(size)).into())
}

pub fn read(request: &Request) -> Result<Statement> {
    let circuit = request.proof_type()?.circuit;
    let size = circuit.size;
    let count = request.vanilla_proofs.len();
    let params = public_params(size);
    require!(
        count == params.partition_count,
        Input,
        "there are {count} vanilla proofs, and {circuit} has {} partitions",
        params.partition_count
    );
    let shared = PublicInputs {
        k: 0,
        comm_r_old: field_element("comm_r_old", &request.comm_r_old)?.0.into(),
        comm_d_new: field_element("comm_d_new", &request.comm_d_new)?.0.into(),
        comm_r_new: field_element("comm_r_new", &request.comm_r_new)?.0.into(),
        h: key_bits(size),
    };

    let partition = |k: usize| {
        let inputs = PublicInputs { k, ..shared };
        let public = with_shape!(size, |T| Compound::<T>::generate_public_inputs(&inputs, &params, Some(k)))
            .map_err(bad_input)?;
        let nodes = Challenges::new(params.sector_nodes, inputs.comm_r_new, k).map(u64::from).collect();
        let partition = SnapPartition {
            size,
            params: params.clone(),
            inputs,
            selector: public[0],
            nodes,
            vanilla: parse_bincode(&request.vanilla_proofs[k])?,
        };
        partition.check_shape()?;
        Ok(PartitionWithInputs { partition: Box::new(partition), public_inputs: public })
    };
    let partitions = (0..count)
        .map(|k| partition(k).map_err(|error: crate::failure::Failure| error.within(format_args!("partition {k}"))));
    Ok(Statement { circuit, partitions: partitions.collect::<Result<_>>()?, transcript: None })
}

struct SnapPartition {
    size: SectorSize,
    params: PublicParams,
    inputs: PublicInputs,
    /// The first public input: the partition's index, then one bit that chooses `h`.
    selector: Fr,
    /// The challenged nodes.
    nodes: Vec<u64>,
    vanilla: Vanilla,
}

impl SnapPartition {
    fn check_shape(&self) -> Result<()> {
        let Vanilla { apex_leafs, challenges, .. } = &self.vanilla;
        let params = &self.params;
        require!(
            apex_leafs.len() == params.apex_leaf_count,
            Input,
            "there are {} apex leaves, not {}",
            apex_leafs.len(),
            params.apex_leaf_count
        );
        require!(
            challenges.len() == self.nodes.len(),
            Input,
            "there are {} challenges, not {}",
            challenges.len(),
            self.nodes.len()
        );
        let (data, replica) = (Tree::Data(self.size), Tree::Replica(self.size));
        for (index, (challenge, &node)) in challenges.iter().zip(&self.nodes).enumerate() {
            for (name, opening, tree) in [
                ("r_old", &challenge.r_old, replica),
                ("d_new", &challenge.d_new, data),
                ("r_new", &challenge.r_new, replica),
            ] {
                let place = format_args!("challenge {index}: proof_{name}");
                let position = opening.position(tree).map_err(|error| error.within(place))?;
                require!(
                    position == node,
                    Input,
                    "{place} opens node {position}, but this comm_r_new challenges node {node}"
                );
            }
        }
        Ok(())
    }

    /// The roots of the old and the new tree R, as the first challenge states them.
    fn roots(&self) -> [Fr; 2] {
        [self.vanilla.challenges[0].r_old.root.0, self.vanilla.challenges[0].r_new.root.0]
    }

    fn phi(&self, out: &mut Writer) -> Fr {
        poseidon::randomness(out, self.inputs.comm_d_new.into(), self.inputs.comm_r_old.into())
    }

    /// The bits of a node's position within its partition.
    fn inner_bits(&self) -> usize {
        self.params.challenge_bit_len - self.params.partition_bit_len
    }

    fn write_challenge(
        &self,
        Challenge { r_old, d_new, r_new }: &Challenge,
        node: u64,
        out: &mut Writer,
    ) -> Result<()> {
        let choices = hs(self.params.sector_nodes);
        let top_bits = |count: usize| Fr::from(node >> (self.params.challenge_bit_len - count));
        let chosen = choices.iter().position(|&h| h == self.inputs.h);
        for (choice, h) in choices.into_iter().enumerate() {
            out.wide(top_bits(h));
            out.wide(if Some(choice) == chosen { top_bits(h) } else { Fr::ZERO });
        }
        out.wide(top_bits(self.inputs.h));
        let rho = poseidon::randomness(out, self.phi(&mut Writer::default()), top_bits(self.inputs.h));
        let (old, data) = (r_old.leaf.0, d_new.leaf.0);
        let new = old + data * rho;
        [old, data, data * rho, new].into_iter().for_each(|value| out.wide(value));
        require!(new == r_new.leaf.0, Input, "the new replica's node {node} does not encode the old one and the data");

        for ((name, opening), root) in [("proof_r_old", r_old), ("proof_r_new", r_new)].into_iter().zip(self.roots()) {
            path::siblings(out, &opening.levels);
            let reached = path::hash_up_to_root(out, Tree::Replica(self.size), &opening.levels, node, opening.leaf.0);
            require!(reached == root, Input, "{name}: the path of node {node} does not lead to the root");
        }

        // The apex leaf is chosen by halving the row, from the position's top bit down.
        let below_apex = self.inner_bits() - self.params.apex_leaf_bit_len;
        let mut row = &self.vanilla.apex_leafs[..];
        while row.len() > 1 {
            let (low, high) = row.split_at(row.len() / 2);
            row = if node >> below_apex & low.len() as u64 == 0 { low } else { high };
            row.iter().for_each(|leaf| out.wide(leaf.0));
        }
        path::siblings(out, &d_new.levels[..below_apex]);
        let reached = path::hash_up_to_root(out, Tree::Data(self.size), &d_new.levels[..below_apex], node, data);
        require!(reached == row[0].0, Input, "proof_d_new: the path of node {node} does not lead to its apex leaf");
        Ok(())
    }
}

impl Partition for SnapPartition {
    fn blocks(&self) -> usize {
        self.nodes.len()
    }

    fn bytes(&self) -> usize {
        let Vanilla { apex_leafs, challenges, .. } = &self.vanilla;
        let openings = challenges.iter().flat_map(|Challenge { r_old, d_new, r_new }| [r_old, d_new, r_new]);
        list_bytes(apex_leafs) + size_of_val(&self.nodes[..]) + openings.map(Opening::bytes).sum::<usize>()
    }

    fn write_preamble(&self, out: &mut Writer) -> Result<()> {
        let k = self.inputs.k as u64;
        let comm_c = self.vanilla.comm_c.0;
        let [comm_r_old, comm_d_new, comm_r_new]: [Fr; 3] =
            [self.inputs.comm_r_old.into(), self.inputs.comm_d_new.into(), self.inputs.comm_r_new.into()];
        public(out, self.selector);
        let selector_bits = self.params.partition_bit_len + hs(self.params.sector_nodes).len();
        out.bits(position_in(self.selector), selector_bits as u32);
        out.wide(Fr::from(k));
        [comm_r_old, comm_d_new, comm_r_new].into_iter().for_each(|value| public(out, value));
        self.phi(out);

        let mut row: Vec<Fr> = self.vanilla.apex_leafs.iter().map(|leaf| leaf.0).collect();
        let above_partition = &self.vanilla.challenges[0].d_new.levels[self.inner_bits()..];
        [comm_c].iter().chain(&self.roots()).chain(&row).for_each(|&value| out.wide(value));
        path::siblings(out, above_partition);
        for ((name, stated), root) in
            [("comm_r_old", comm_r_old), ("comm_r_new", comm_r_new)].into_iter().zip(self.roots())
        {
            require!(
                poseidon::hash(out, &[comm_c, root]) == stated,
                Input,
                "{name} is not the hash of the vanilla proof's comm_c and root"
            );
        }
        while row.len() > 1 {
            row = row.chunks(2).map(|pair| sha256::hash_pair(out, pair[0], pair[1])).collect();
        }
        let reached = path::hash_up_to_root(out, Tree::Data(self.size), above_partition, k, row[0]);
        require!(reached == comm_d_new, Input, "the apex leaves do not lead to comm_d_new");

        // Each digest gives the positions of as many challenges as fit in its 254 bits.
        let digests = self.nodes.len().div_ceil(254 / self.inner_bits()) as u64;
        for index in (k * digests..(k + 1) * digests).map(Fr::from) {
            out.wide(index);
            let digest = poseidon::randomness(out, comm_r_new, index);
            unpack(out, digest);
        }
        Ok(())
    }

    fn write_block(&self, block: usize, _: &[Fr], out: &mut Writer) -> Result<()> {
        self.write_challenge(&self.vanilla.challenges[block], self.nodes[block], out)
    }

    fn upstream_circuit(&self) -> Result<UpstreamCircuit> {
        with_shape!(self.size, |T| Compound::<T>::circuit(
            &self.inputs,
            (),
            &convert(&self.vanilla)?,
            &self.params,
            None
        )
        .map(Into::into)
        .map_err(bad_input))
    }
}
