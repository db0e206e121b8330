//! A PoSt over made-up or really sealed sectors. The challenges do not depend on the sectors' contents.

use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::trees::{Openable, SparseTree, comm_r, random_data};
use super::{sealed, to_bincode};
use crate::failure::Result;
use crate::filecoin::merkle::{Node, Tree, position_in};
use crate::filecoin::post::{PublicData, SectorProof, Vanilla};
use crate::filecoin::{Kind, Request, SectorSize};
use crate::r1cs::Fr;

pub fn make(
    mut request: Request,
    size: SectorSize,
    count: usize,
    is_sealed: bool,
    rng: &mut ChaCha8Rng,
) -> Result<Request> {
    request.randomness = to_bincode(&Node(random_data(rng)));
    // Later partitions get later sectors, so that several make one proof.
    let first = (u64::from(request.partition_index) << 24) + rng.gen_range(0..1 << 20);
    let sectors: Vec<(u64, Node)> = (0..count as u64).map(|index| (first + 3 * index, Node::default())).collect();
    let public_data = PublicData::new(&request, &sectors)?;
    let inputs = public_data.public_inputs()?;
    let blocks = inputs
        .chunks(1 + public_data.challenges_per_block())
        .map(|block| block[1..].iter().copied().map(position_in).collect());
    let challenges: Vec<Vec<u64>> = if request.kind == Kind::WinningPoSt {
        vec![blocks.flat_map(|nodes: Vec<u64>| nodes).collect()]
    } else {
        blocks.collect()
    };

    let seed: u64 = rng.r#gen();
    let vanilla = |(&(sector, _), nodes): (&(u64, Node), &Vec<u64>)| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed ^ sector);
        if is_sealed {
            return sealed::post(&request, size, sector, nodes, rng);
        }
        let leaves = nodes.iter().map(|&node| (node, Fr::random(&mut *rng))).collect();
        let mut tree = SparseTree::new(Tree::Replica(size), leaves, rng);
        let (comm_c, comm_r_last) = (Node(Fr::random(rng)), tree.root());
        let proof = SectorProof { openings: nodes.iter().map(|&node| tree.open(node)).collect(), comm_c, comm_r_last };
        Ok(to_bincode(&Vanilla { sector, comm_r: comm_r(comm_c, comm_r_last), proofs: vec![proof] }))
    };
    // Upstream's sealing holds locks while it uses rayon's pool, so it must not be called from that pool.
    let vanilla_proofs: Result<_> = if is_sealed {
        sectors.iter().zip(&challenges).map(vanilla).collect()
    } else {
        sectors.par_iter().zip(&challenges).map(vanilla).collect()
    };
    Ok(Request { vanilla_proofs: vanilla_proofs?, ..request })
}
