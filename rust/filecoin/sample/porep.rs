//! A made-up seal. With the seed fixed first, the challenges follow from the replica id alone. The parents of the
//! challenged nodes get random labels, and the challenged nodes' labels are computed from those.

use std::collections::{BTreeMap, BTreeSet};

use filecoin_hashers::HashFunction;
use filecoin_hashers::sha256::Sha256Function;
use filecoin_proofs_api::RegisteredSealProof;
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use storage_proofs_core::drgraph::{BASE_DEGREE, Graph};
use storage_proofs_porep::stacked::{self, TOTAL_PARENTS};

use super::trees::{Openable, POOL, Pattern, PooledTree, SparseTree, comm_r, random_data};
use crate::filecoin::merkle::{Node, Tree};
use crate::filecoin::porep::vanilla::{
    Challenge, Column, ColumnProof, Columns, Envelope, Labeling, Phase1, VanillaProofs,
};
use crate::filecoin::porep::{Inputs, public_params, replica_id};
use crate::filecoin::upstream::with_shape;
use crate::filecoin::{Request, SectorSize};
use crate::r1cs::Fr;

pub fn fabricate(request: Request, proof: RegisteredSealProof, size: SectorSize, rng: &mut ChaCha8Rng) -> Request {
    let pattern = Pattern::random(size, rng);
    let data: [Fr; POOL] = std::array::from_fn(|_| random_data(rng));
    let mut tree_d = PooledTree::new(Tree::Data(size), &pattern, size.node_bits(), |member, _| data[member]);
    let comm_d = tree_d.root();
    let ticket = rng.r#gen();
    let seed = rng.r#gen();
    let replica_id = replica_id(&request, proof, &ticket, comm_d);
    let (partitions, labels) = label_challenges(proof, size, replica_id, seed, rng);

    let column_hash = |(&node, rows): (&u64, &Vec<Node>)| {
        let rows = rows.iter().map(|label| label.0.into()).collect();
        (
            node,
            stacked::Column::<filecoin_proofs::DefaultTreeHasher>::new(node as u32, rows)
                .expect("it cannot fail")
                .hash(),
        )
    };
    let mut tree_c = SparseTree::new(Tree::Replica(size), labels.columns.par_iter().map(column_hash).collect(), rng);
    let encoded =
        labels.parents.keys().map(|&node| (node, labels.columns[&node][labels.layers - 1].0 + tree_d.node(0, node).0));
    let mut tree_r = SparseTree::new(Tree::Replica(size), encoded.collect(), rng);
    let comm_r = comm_r(tree_c.root(), tree_r.root());

    let mut challenge = |node: u64| {
        let mut column = |&node: &u64| {
            let column = Column { index: node as u32, rows: labels.columns[&node].clone(), marker: () };
            ColumnProof { column, inclusion_proof: tree_c.open(node) }
        };
        let (drg, expander) = labels.parents[&node].split_at(BASE_DEGREE);
        let drg_parents = drg.iter().map(&mut column).collect();
        let exp_parents = expander.iter().map(&mut column).collect();
        Challenge {
            comm_d_proofs: tree_d.open(node),
            comm_r_last_proof: tree_r.open(node),
            replica_column_proofs: Columns { c_x: column(&node), drg_parents, exp_parents },
            labeling_proofs: (0..labels.layers).map(|layer| labels.labeling(node, layer)).collect(),
            encoding_proof: labels.labeling(node, labels.layers - 1),
        }
    };
    let vanilla = partitions.into_iter().map(|nodes| nodes.into_iter().map(&mut challenge).collect()).collect();
    let phase1 = Phase1 {
        registered_proof: proof,
        vanilla_proofs: VanillaProofs::new(size, vanilla),
        comm_r,
        comm_d,
        replica_id,
        seed,
        ticket,
    };
    Request { vanilla_proofs: vec![Envelope::wrap(request.sector, size.bytes(), &phase1).into()], ..request }
}

struct Labels {
    layers: usize,
    /// For each challenged node.
    parents: BTreeMap<u64, Vec<u64>>,
    /// For each challenged node and each of its parents.
    columns: BTreeMap<u64, Vec<Node>>,
}

impl Labels {
    fn labeling(&self, node: u64, layer: usize) -> Labeling {
        let (drg, expander) = self.parents[&node].split_at(BASE_DEGREE);
        let below = expander.iter().filter_map(|parent| Some(self.columns[parent][layer.checked_sub(1)?]));
        let parents = drg.iter().map(|parent| self.columns[parent][layer]).chain(below);
        Labeling { parents: parents.cycle().take(TOTAL_PARENTS).collect(), layer_index: layer as u32 + 1, node }
    }
}

/// Each partition's challenged nodes, and the labels that they need.
fn label_challenges(
    proof: RegisteredSealProof,
    size: SectorSize,
    replica_id: Node,
    seed: [u8; 32],
    rng: &mut ChaCha8Rng,
) -> (Vec<Vec<u64>>, Labels) {
    let inputs = Inputs { replica_id: replica_id.0.into(), seed: Some(seed), tau: None, k: None };
    let (graph, challenges, layers) = with_shape!(size, |T| {
        let params = public_params::<T>(proof);
        (params.graph, params.challenges, params.num_layers)
    });
    let of_partition =
        |k| inputs.challenges(&challenges, graph.size(), Some(k)).into_iter().map(|node| node as u64).collect();
    let partitions: Vec<Vec<u64>> = (0..proof.partitions().into()).map(of_partition).collect();
    let with_parents = |&node: &u64| {
        let mut parents = vec![0; graph.degree()];
        graph.parents(node as usize, &mut parents).expect("a challenge lies in the graph");
        (node, parents.into_iter().map(u64::from).collect())
    };
    let parents: BTreeMap<u64, Vec<u64>> = partitions.iter().flatten().map(with_parents).collect();
    let nodes: BTreeSet<u64> = parents.keys().chain(parents.values().flatten()).copied().collect();
    let columns = nodes.into_iter().map(|node| (node, (0..layers).map(|_| Node(random_data(rng))).collect())).collect();

    // One challenged node can be another's parent, so they are labelled in sealing order.
    let challenged: Vec<u64> = parents.keys().copied().collect();
    let mut labels = Labels { layers, parents, columns };
    for (layer, &node) in (0..layers).flat_map(|layer| challenged.iter().map(move |node| (layer, node))) {
        let Labeling { parents, layer_index, .. } = labels.labeling(node, layer);
        let mut message =
            [&<[u8; 32]>::from(replica_id)[..], &layer_index.to_be_bytes(), &node.to_be_bytes(), &[0; 20]].concat();
        message.extend(parents.into_iter().flat_map(<[u8; 32]>::from));
        labels.columns.get_mut(&node).expect("it was given a column")[layer] =
            Node(<Sha256Function as HashFunction<_>>::hash(&message).into());
    }
    (partitions, labels)
}
