//! A PoRep partition's witness: the commitments, then one block for each challenge.

use filecoin_proofs::DefaultPieceHasher;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::drgraph::BASE_DEGREE;
use storage_proofs_porep::stacked::{EXP_DEGREE, LabelingProof, Proof, TOTAL_PARENTS};

use super::vanilla::{Challenge, ColumnProof};
use super::{Compound, Inputs, public_params};
use crate::failure::Result;
use crate::filecoin::SectorSize;
use crate::filecoin::gadgets::sha256::{self, Word};
use crate::filecoin::gadgets::{path, poseidon, public, unpack};
use crate::filecoin::merkle::Tree;
use crate::filecoin::partition::Partition;
use crate::filecoin::proof_type::SEAL;
use crate::filecoin::upstream::{UpstreamCircuit, bad_input, convert, with_shape};
use crate::r1cs::{Fr, Writer};

const PARENTS: usize = BASE_DEGREE + EXP_DEGREE;
/// The replica id, comm_d and comm_r.
const SHARED_INPUTS: usize = 3;
/// The challenged node's position in tree D, the positions of its parents, and the node's position three more
/// times.
const INPUTS_PER_CHALLENGE: usize = PARENTS + 4;

pub struct PoRepPartition {
    pub size: SectorSize,
    pub layers: usize,
    pub inputs: Inputs,
    pub challenges: Vec<Challenge>,
}

impl PoRepPartition {
    /// comm_c and comm_r_last, as the first challenge states them.
    fn roots(&self) -> (Fr, Fr) {
        let first = &self.challenges[0];
        (first.replica_column_proofs.c_x.inclusion_proof.root.0, first.comm_r_last_proof.root.0)
    }

    fn write_challenge(&self, challenge: &Challenge, shared: &[Fr], nodes: &[Fr], out: &mut Writer) -> Result<()> {
        let replica_id = shared[0];
        let comm_d = shared[1];
        let (comm_c, comm_r_last) = self.roots();
        let data = Tree::Data(self.size);
        let replica = Tree::Replica(self.size);
        let columns = &challenge.replica_column_proofs;
        let node = nodes[0];
        let data_leaf = challenge.comm_d_proofs.leaf.0;
        out.wide(data_leaf);
        path::open(out, data, &challenge.comm_d_proofs, data_leaf, node, comm_d)
            .map_err(|error| error.within("comm_d_proofs"))?;

        let (drg, expander) = (columns.drg_parents.len(), columns.exp_parents.len());
        require!(
            (drg, expander) == (BASE_DEGREE, EXP_DEGREE),
            Input,
            "there are {drg} DRG and {expander} expander parents, not {BASE_DEGREE} and {EXP_DEGREE}"
        );
        let open_parent = |(index, parent): (usize, &ColumnProof)| {
            let labels: Vec<Fr> = parent.column.rows.iter().map(|label| label.0).collect();
            require!(
                labels.len() == self.layers,
                Input,
                "parent {index} has {} layers, not {}",
                labels.len(),
                self.layers
            );
            labels.iter().for_each(|&label| out.wide(label));
            let hash = poseidon::hash(out, &labels);
            let opened = path::open(out, replica, &parent.inclusion_proof, hash, nodes[1 + index], comm_c);
            opened.map(|()| labels).map_err(|error| error.within(format_args!("the column of parent {index}")))
        };
        let parents: Vec<Vec<Fr>> = columns
            .drg_parents
            .iter()
            .chain(&columns.exp_parents)
            .enumerate()
            .map(open_parent)
            .collect::<Result<_>>()?;

        let position = challenge.comm_d_proofs.position(data)?;
        out.bits(position, 64);
        out.wide(node);
        let labels: Vec<Fr> = (0..self.layers).map(|layer| label(out, replica_id, layer, position, &parents)).collect();

        let encoded = labels[self.layers - 1] + data_leaf;
        out.wide(encoded);
        path::open(out, replica, &challenge.comm_r_last_proof, encoded, node, comm_r_last)
            .map_err(|error| error.within("comm_r_last_proof"))?;
        let hash = poseidon::hash(out, &labels);
        path::open(out, replica, &columns.c_x.inclusion_proof, hash, node, comm_c).map_err(|error| error.within("c_x"))
    }
}

/// A node's label in `layer` (from 0), from its DRG parents there and its expander parents below.
fn label(out: &mut Writer, replica_id: Fr, layer: usize, position: u64, columns: &[Vec<Fr>]) -> Fr {
    let (drg, expander) = columns.split_at(BASE_DEGREE);
    let below = expander.iter().filter_map(|column| Some(column[layer.checked_sub(1)?]));
    let parents = drg.iter().map(|column| column[layer]).chain(below).inspect(|&parent| unpack(out, parent));
    let parents: Vec<[Word; 8]> = parents.map(Word::of_element).collect();

    let mut message = Word::of_element(replica_id).to_vec();
    message.extend([
        Word::constant(layer as u32 + 1),
        Word::allocated((position >> 32) as u32),
        Word::allocated(position as u32),
    ]);
    message.resize(16, Word::constant(0));
    message.extend(parents.iter().cycle().take(TOTAL_PARENTS).flatten());
    sha256::hash(out, message)
}

impl Partition for PoRepPartition {
    fn blocks(&self) -> usize {
        self.challenges.len()
    }

    fn bytes(&self) -> usize {
        self.challenges.iter().map(Challenge::bytes).sum()
    }

    fn write_preamble(&self, out: &mut Writer) -> Result<()> {
        let tau = self.inputs.tau.as_ref().expect("read sets it");
        let (comm_c, comm_r_last) = self.roots();
        public(out, self.inputs.replica_id.into());
        unpack(out, self.inputs.replica_id.into());
        public(out, tau.comm_d.into());
        public(out, tau.comm_r.into());
        out.wide(comm_r_last);
        out.wide(comm_c);
        let comm_r = poseidon::hash(out, &[comm_c, comm_r_last]);
        require!(
            comm_r == tau.comm_r.into(),
            Input,
            "comm_r is not the hash of the vanilla proofs' comm_c and comm_r_last"
        );
        Ok(())
    }

    fn write_block(&self, block: usize, inputs: &[Fr], out: &mut Writer) -> Result<()> {
        let nodes = &inputs[SHARED_INPUTS + block * INPUTS_PER_CHALLENGE..];
        self.write_challenge(&self.challenges[block], inputs, nodes, out)
    }

    fn upstream_circuit(&self) -> Result<UpstreamCircuit> {
        with_shape!(self.size, |T| {
            let params = public_params::<T>(SEAL[self.size as usize]);
            let mut challenges: Vec<Proof<T, DefaultPieceHasher>> = convert(&self.challenges)?;
            // Of the labeling proofs, which we do not keep, upstream's circuit reads only the challenged node.
            for (theirs, ours) in challenges.iter_mut().zip(&self.challenges) {
                let node = ours.comm_d_proofs.position(Tree::Data(self.size))?;
                theirs.labeling_proofs = vec![LabelingProof::new(1, node, Vec::new())];
            }
            Compound::<T>::circuit(&self.inputs, (), &challenges, &params, None).map(Into::into).map_err(bad_input)
        })
    }
}
