//! Merkle trees far too large to build, which can still be opened.

use std::collections::{BTreeMap, HashMap};

use ff::Field;
use filecoin_hashers::sha256::Sha256Function;
use filecoin_hashers::{HashFunction, POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8};
use neptune::Poseidon;
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::filecoin::SectorSize;
use crate::filecoin::merkle::{Level, Node, Opening, Tree};
use crate::r1cs::Fr;

/// Sector data is padded to 254 bits a node.
pub fn random_data(rng: &mut ChaCha8Rng) -> Fr {
    let mut bytes: [u8; 32] = rng.r#gen();
    bytes[31] &= 0x3f;
    Fr::from_bytes_le(&bytes).expect("254 bits are in the field")
}

pub fn comm_r(comm_c: Node, comm_r_last: Node) -> Node {
    Node(Poseidon::new_with_preimage(&[comm_c.0, comm_r_last.0], &POSEIDON_CONSTANTS_2).hash())
}

fn parent(tree: Tree, children: &[Fr]) -> Fr {
    match (tree, children) {
        (Tree::Data(_), _) => Sha256Function::hash2(&children[0].into(), &children[1].into()).into(),
        (_, [_, _]) => Poseidon::new_with_preimage(children, &POSEIDON_CONSTANTS_2).hash(),
        _ => Poseidon::new_with_preimage(children, &POSEIDON_CONSTANTS_8).hash(),
    }
}

pub trait Openable {
    fn tree(&self) -> Tree;

    /// Node `index` of the row whose nodes each cover `2^span` leaves.
    fn node(&mut self, span: u32, index: u64) -> Node;

    fn root(&mut self) -> Node {
        self.node(self.tree().level_bits().sum(), 0)
    }

    fn open(&mut self, position: u64) -> Opening {
        let mut levels = Vec::new();
        let mut span = 0;
        for bits in self.tree().level_bits() {
            let own = position >> span;
            let children = (own >> bits << bits..).take(1 << bits);
            levels.push(Level {
                siblings: children.filter(|&index| index != own).map(|index| self.node(span, index)).collect(),
                index: own % (1 << bits),
            });
            span += bits;
        }
        Opening { root: self.root(), leaf: self.node(0, position), levels, tiers: self.tree().tiers() }
    }
}

/// A tree with a few given leaves. The root of every subtree that has none of them is a random value.
pub struct SparseTree {
    tree: Tree,
    nodes: HashMap<(u32, u64), Fr>,
}

impl SparseTree {
    pub fn new(tree: Tree, mut row: BTreeMap<u64, Fr>, rng: &mut ChaCha8Rng) -> Self {
        let mut nodes = HashMap::new();
        let mut span = 0;
        for bits in tree.level_bits() {
            let mut children_by_parent = BTreeMap::<u64, Vec<Fr>>::new();
            for (index, node) in row {
                let children = children_by_parent
                    .entry(index >> bits)
                    .or_insert_with(|| (0..1 << bits).map(|_| Fr::random(&mut *rng)).collect());
                children[index as usize % (1 << bits)] = node;
            }
            nodes.extend(children_by_parent.iter().flat_map(|(above, children)| {
                (above << bits..).zip(children).map(|(index, &node)| ((span, index), node))
            }));
            row =
                children_by_parent.into_par_iter().map(|(above, children)| (above, parent(tree, &children))).collect();
            span += bits;
        }
        nodes.insert((span, 0), row[&0]);
        Self { tree, nodes }
    }
}

impl Openable for SparseTree {
    fn tree(&self) -> Tree {
        self.tree
    }

    fn node(&mut self, span: u32, index: u64) -> Node {
        Node(self.nodes[&(span, index)])
    }
}

/// The distinct nodes in each row of a [`Pattern`].
pub const POOL: usize = 5;

/// A binary tree in which each row has only [`POOL`] distinct nodes, whose children are chosen at random from the
/// row below. So the root is cheap to compute before any challenge is known. Unlike in a periodic tree, a prover
/// that swaps two siblings gets another root.
pub struct Pattern(Vec<[[u8; 2]; POOL]>);

impl Pattern {
    pub fn random(size: SectorSize, rng: &mut ChaCha8Rng) -> Self {
        let mut children = || {
            let left = rng.gen_range(0..POOL);
            [left, (left + rng.gen_range(1..POOL)) % POOL].map(|member| member as u8)
        };
        Self((0..size.node_bits()).map(|_| std::array::from_fn(|_| children())).collect())
    }

    /// Which member of its row's pool a node is.
    fn member(&self, span: u32, index: u64) -> usize {
        let rows = self.0[span as usize..].iter().enumerate().rev();
        rows.fold(0, |member, (bit, children)| children[member][(index >> bit & 1) as usize].into())
    }
}

/// A full tree over a pattern. A leaf depends on its member of the pool and on its region.
pub struct PooledTree<'a, Leaf> {
    tree: Tree,
    pattern: &'a Pattern,
    /// Each region has `2^region_span` leaves.
    region_span: u32,
    leaf: Leaf,
    known: HashMap<(u32, usize, u64), Fr>,
}

impl<'a, Leaf: Fn(usize, u64) -> Fr> PooledTree<'a, Leaf> {
    pub fn new(tree: Tree, pattern: &'a Pattern, region_span: u32, leaf: Leaf) -> Self {
        Self { tree, pattern, region_span, leaf, known: HashMap::new() }
    }
}

impl<Leaf: Fn(usize, u64) -> Fr> Openable for PooledTree<'_, Leaf> {
    fn tree(&self) -> Tree {
        self.tree
    }

    fn node(&mut self, span: u32, index: u64) -> Node {
        let key @ (_, member, region) = (span, self.pattern.member(span, index), index << span >> self.region_span);
        if let Some(&node) = self.known.get(&key) {
            return Node(node);
        }
        let node = match self.tree.level_bits().next().filter(|_| span > 0) {
            None => (self.leaf)(member, region),
            Some(most) => {
                let bits = (span - 1) % most + 1;
                let children: Vec<Fr> =
                    (index << bits..).take(1 << bits).map(|child| self.node(span - bits, child).0).collect();
                parent(self.tree, &children)
            }
        };
        self.known.insert(key, node);
        Node(node)
    }
}
