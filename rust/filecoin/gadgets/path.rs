//! Merkle paths as upstream's proof-of-retrievability gadgets lay them out.

use super::{poseidon, sha256};
use crate::failure::Result;
use crate::filecoin::merkle::{Level, Opening, Tree, position_in};
use crate::r1cs::{Fr, Writer};

/// The gadget that allocates its own index bits and siblings, and makes the position an input.
/// Fails unless the opening leads from `leaf`, at the `challenged` position, to `root`.
pub fn open(out: &mut Writer, tree: Tree, opening: &Opening, leaf: Fr, challenged: Fr, root: Fr) -> Result<()> {
    let position = checked_position(tree, opening, challenged)?;
    let mut node = leaf;
    for (level, bits) in opening.levels.iter().zip(tree.level_bits()) {
        out.bits(level.index, bits);
        siblings(out, std::slice::from_ref(level));
        node = parent(out, tree, level, level.index as usize, node);
    }
    out.wide(challenged);
    require!(node == root, Input, "the path of node {position} does not lead to the root");
    Ok(())
}

/// What no row of [`open`] defines: its bits, the siblings and the position. It hashes nothing.
pub fn open_given(out: &mut Writer, tree: Tree, opening: &Opening, challenged: Fr) -> Result<()> {
    checked_position(tree, opening, challenged)?;
    for (level, bits) in opening.levels.iter().zip(tree.level_bits()) {
        out.bits(level.index, bits);
        if level.siblings.len() == 7 {
            end_of_half_bits(out, level.index as usize);
        }
    }
    siblings(out, &opening.levels);
    out.wide(challenged);
    Ok(())
}

fn checked_position(tree: Tree, opening: &Opening, challenged: Fr) -> Result<u64> {
    let (position, wanted) = (opening.position(tree)?, position_in(challenged));
    require!(position == wanted, Input, "the path opens node {position}, but the challenge is for node {wanted}");
    Ok(position)
}

pub fn siblings(out: &mut Writer, levels: &[Level]) {
    levels.iter().flat_map(|level| &level.siblings).for_each(|sibling| out.wide(sibling.0));
}

/// The gadget whose siblings and position are allocated already. Returns the root. The caller must have checked
/// that `levels` has the tree's shape.
pub fn hash_up_to_root(out: &mut Writer, tree: Tree, levels: &[Level], mut position: u64, leaf: Fr) -> Fr {
    levels.iter().fold(leaf, |node, level| {
        let arity = level.siblings.len() as u64 + 1;
        let index = position % arity;
        position /= arity;
        parent(out, tree, level, index as usize, node)
    })
}

fn parent(out: &mut Writer, tree: Tree, level: &Level, index: usize, node: Fr) -> Fr {
    let sibling = |i: usize| level.siblings[i].0;
    if level.siblings.len() == 7 {
        let children = insert_among_seven(out, index, node, std::array::from_fn(sibling));
        return poseidon::hash(out, &children);
    }
    let [left, right] = if index == 0 { [node, sibling(0)] } else { [sibling(0), node] };
    out.wide(left);
    out.wide(right);
    match tree {
        Tree::Data(_) => sha256::hash_pair(out, left, right),
        Tree::Replica(_) => poseidon::hash(out, &[left, right]),
    }
}

/// Inserts `node` at `index` among its seven siblings. The gadget selects each child in two or three steps, and
/// allocates a variable for each step. The first steps assume that the index lies in the same half as the child,
/// and the last step uses the index's top bit.
fn insert_among_seven(out: &mut Writer, index: usize, node: Fr, siblings: [Fr; 7]) -> [Fr; 8] {
    let child = |place: usize, index: usize| match place.cmp(&index) {
        std::cmp::Ordering::Less => siblings[place],
        std::cmp::Ordering::Equal => node,
        std::cmp::Ordering::Greater => siblings[place - 1],
    };
    end_of_half_bits(out, index);
    std::array::from_fn(|place| {
        if matches!(place & 3, 1 | 2) {
            out.wide(child(place, place & 6 | index & 1));
        }
        out.wide(child(place, place & 4 | index & 3));
        out.wide(child(place, index));
        child(place, index)
    })
}

/// Whether the index is the first of its half of the eight children, and whether it is the last.
fn end_of_half_bits(out: &mut Writer, index: usize) {
    out.bit(index & 3 == 0);
    out.bit(index & 3 == 3);
}
