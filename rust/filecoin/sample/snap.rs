//! A made-up sector update. Its challenges hash all three roots, so the trees must be whole.

use ff::Field;
use rand_chacha::ChaCha8Rng;
use storage_proofs_update::{Challenges, phi, rho};

use super::to_bincode;
use super::trees::{Openable, POOL, Pattern, PooledTree, comm_r, random_data};
use crate::filecoin::merkle::{Node, Tree};
use crate::filecoin::snap::{Challenge, Vanilla, key_bits, public_params};
use crate::filecoin::{Request, SectorSize};
use crate::r1cs::Fr;

pub fn fabricate(request: Request, size: SectorSize, rng: &mut ChaCha8Rng) -> Request {
    let params = public_params(size);
    let pattern = Pattern::random(size, rng);
    let comm_c = Node(Fr::random(&mut *rng));
    let [old, data]: [[Fr; POOL]; 2] = std::array::from_fn(|_| std::array::from_fn(|_| random_data(rng)));
    let mut r_old = PooledTree::new(Tree::Replica(size), &pattern, size.node_bits(), |member, _| old[member]);
    let mut d_new = PooledTree::new(Tree::Data(size), &pattern, size.node_bits(), |member, _| data[member]);
    let (comm_r_old, comm_d_new) = (comm_r(comm_c, r_old.root()), d_new.root());

    let phi = phi::<filecoin_proofs::DefaultPieceDomain>(&comm_d_new.0.into(), &comm_r_old.0.into());
    let keys: Vec<Fr> = (0..1 << key_bits(size)).map(|region| rho(&phi, region)).collect();
    let encoded = |member: usize, region: u64| old[member] + data[member] * keys[region as usize];
    let mut r_new = PooledTree::new(Tree::Replica(size), &pattern, size.node_bits() - key_bits(size) as u32, encoded);
    let comm_r_new = comm_r(comm_c, r_new.root());

    let apex_span = (params.challenge_bit_len - params.partition_bit_len - params.apex_leaf_bit_len) as u32;
    let partition = |k: usize| {
        let apex_leafs = (k * params.apex_leaf_count..)
            .take(params.apex_leaf_count)
            .map(|index| d_new.node(apex_span, index as u64))
            .collect();
        let nodes = Challenges::new(params.sector_nodes, comm_r_new.0.into(), k).map(u64::from);
        let challenges = nodes
            .map(|node| Challenge { r_old: r_old.open(node), d_new: d_new.open(node), r_new: r_new.open(node) })
            .collect();
        to_bincode(&Vanilla { comm_c, apex_leafs, challenges })
    };
    let [comm_r_old, comm_r_new, comm_d_new] = [comm_r_old, comm_r_new, comm_d_new].map(|node| to_bincode(&node));
    Request {
        vanilla_proofs: (0..params.partition_count).map(partition).collect(),
        comm_r_old,
        comm_r_new,
        comm_d_new,
        ..request
    }
}
