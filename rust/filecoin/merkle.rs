//! Merkle openings, which read and write as upstream's `MerkleProof` but hide no field.

use serde::{Deserialize, Serialize};

use super::{SectorSize, bounds};
use crate::failure::Result;
use crate::r1cs::Fr;

/// A tree node or a commitment: 32 little-endian bytes below the field's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "[u8; 32]", into = "[u8; 32]")]
pub struct Node(pub Fr);

impl TryFrom<[u8; 32]> for Node {
    type Error = &'static str;

    fn try_from(bytes: [u8; 32]) -> Result<Self, Self::Error> {
        Option::from(Fr::from_bytes_le(&bytes)).map(Self).ok_or("the value is outside the field")
    }
}

impl From<Node> for [u8; 32] {
    fn from(node: Node) -> Self {
        node.0.to_bytes_le()
    }
}

/// What the allocator adds to each allocation.
const ALLOCATION_OVERHEAD: usize = 16;

/// The memory that a list of nodes takes on the heap.
pub fn list_bytes(nodes: &[Node]) -> usize {
    size_of_val(nodes) + ALLOCATION_OVERHEAD
}

/// The small number that a public input stands for.
pub fn position_in(input: Fr) -> u64 {
    bytemuck::cast::<_, [u64; 4]>(input.to_bytes_le())[0]
}

/// Tree D is binary, over SHA-256. Trees C and R are octal, over Poseidon, with a binary top at 64 GiB.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tree {
    Data(SectorSize),
    Replica(SectorSize),
}

impl Tree {
    /// For each level from the leaves up, the base-2 logarithm of its arity.
    pub fn level_bits(self) -> impl Iterator<Item = u32> + Clone {
        let (size, most) = match self {
            Self::Data(size) => (size, 1),
            Self::Replica(size) => (size, 3),
        };
        (0..size.node_bits()).step_by(most as usize).map(move |below| most.min(size.node_bits() - below))
    }

    /// How many levels lie above the base trees. Upstream's proofs store those levels separately, as the sub and
    /// top proofs.
    pub fn tiers(self) -> usize {
        match self {
            Self::Replica(SectorSize::GiB32) => 1,
            Self::Replica(SectorSize::GiB64) => 2,
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Level {
    #[serde(rename = "hashes", deserialize_with = "bounds::siblings")]
    pub siblings: Vec<Node>,
    pub index: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Opening {
    pub root: Node,
    pub leaf: Node,
    pub levels: Vec<Level>,
    pub tiers: usize,
}

impl Opening {
    pub fn bytes(&self) -> usize {
        let level_bytes = |level: &Level| size_of::<Level>() + list_bytes(&level.siblings);
        size_of::<Self>() + ALLOCATION_OVERHEAD + self.levels.iter().map(level_bytes).sum::<usize>()
    }

    /// The leaf's position, if the opening has the tree's shape.
    pub fn position(&self, tree: Tree) -> Result<u64> {
        let (levels, needed) = (self.levels.len(), tree.level_bits().count());
        require!(levels == needed, Input, "the path has {levels} levels, not {needed}");
        let mut position = 0;
        let mut below = 0;
        for (height, (level, bits)) in self.levels.iter().zip(tree.level_bits()).enumerate() {
            let siblings = level.siblings.len();
            let arity = 1 << bits;
            require!(
                siblings + 1 == arity,
                Input,
                "level {height} of the path has {siblings} siblings, not {}",
                arity - 1
            );
            require!(
                level.index < arity as u64,
                Input,
                "level {height} of the path has index {} among {arity}",
                level.index
            );
            position |= level.index << below;
            below += bits;
        }
        Ok(position)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    data: Tiered,
}

#[derive(Serialize, Deserialize)]
enum Tiered {
    Single { root: Node, leaf: Node, path: Path },
    Sub { base_proof: Path, sub_proof: Path, root: Node, leaf: Node },
    Top { base_proof: Path, sub_proof: Path, top_proof: Path, root: Node, leaf: Node },
}

#[derive(Serialize, Deserialize)]
struct Path {
    #[serde(deserialize_with = "bounds::levels")]
    path: Vec<Level>,
}

impl From<Stored> for Opening {
    fn from(stored: Stored) -> Self {
        let (root, leaf, paths) = match stored.data {
            Tiered::Single { root, leaf, path } => (root, leaf, vec![path]),
            Tiered::Sub { base_proof, sub_proof, root, leaf } => (root, leaf, vec![base_proof, sub_proof]),
            Tiered::Top { base_proof, sub_proof, top_proof, root, leaf } => {
                (root, leaf, vec![base_proof, sub_proof, top_proof])
            }
        };
        let tiers = paths.len() - 1;
        let mut levels = Vec::with_capacity(paths.iter().map(|path| path.path.len()).sum());
        levels.extend(paths.into_iter().flat_map(|path| path.path));
        Self { root, leaf, levels, tiers }
    }
}

impl From<Opening> for Stored {
    fn from(Opening { root, leaf, mut levels, tiers }: Opening) -> Self {
        let mut upper = levels.split_off(levels.len().saturating_sub(tiers)).into_iter();
        let base_proof = Path { path: levels };
        let mut next = || Path { path: upper.next().into_iter().collect() };
        let data = match tiers {
            0 => Tiered::Single { root, leaf, path: base_proof },
            1 => Tiered::Sub { base_proof, sub_proof: next(), root, leaf },
            _ => Tiered::Top { base_proof, sub_proof: next(), top_proof: next(), root, leaf },
        };
        Self { data }
    }
}
