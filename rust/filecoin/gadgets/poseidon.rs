//! Poseidon as neptune's first circuit lays it out: only the S-boxes have variables.

use std::sync::LazyLock;

use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::Arity;
use neptune::poseidon::PoseidonConstants;
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

use crate::r1cs::{Fr, Writer};

const MAX_WIDTH: usize = 12;

static BY_ARITY: [LazyLock<Poseidon>; 3] = [
    LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_2)),
    LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_8)),
    LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_11)),
];
static RANDOMNESS: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_GEN_RANDOMNESS));

/// The hash of a tree node or a column: 2, 8 or 11 values.
pub fn hash(out: &mut Writer, preimage: &[Fr]) -> Fr {
    let arity = [2, 8, 11].iter().position(|&arity| arity == preimage.len());
    BY_ARITY[arity.expect("shapes are checked before hashing")].hash(out, preimage)
}

/// Snap's pseudo-random function.
pub fn randomness(out: &mut Writer, key: Fr, value: Fr) -> Fr {
    RANDOMNESS.hash(out, &[key, value])
}

enum Mix {
    /// For each output, its weights.
    Dense(Vec<Vec<Fr>>),
    /// The weights of the first output, and for each other output the weight of the first element.
    Sparse(Vec<Fr>, Vec<Fr>),
}

struct Round {
    /// The round constants, which are added after the S-boxes. There is one for each S-box of the round.
    keys: Vec<Fr>,
    mix: Mix,
}

struct Poseidon {
    tag: Fr,
    first_keys: Vec<Fr>,
    rounds: Vec<Round>,
}

impl Poseidon {
    fn new<A: Arity<Fr>>(constants: &PoseidonConstants<Fr, A>) -> Self {
        let width = constants.width();
        let half = constants.half_full_rounds;
        let mut keys = constants.compressed_round_constants.iter().copied().chain(std::iter::repeat(Fr::ZERO));
        let mut take = |count| keys.by_ref().take(count).collect();
        let dense = |matrix: &[Vec<Fr>], outputs| {
            Mix::Dense((0..outputs).map(|j| matrix.iter().map(|row| row[j]).collect()).collect())
        };
        let first_keys = take(width);
        let count = constants.full_rounds + constants.partial_rounds;
        let round = |round: usize| match round
            .checked_sub(half)
            .and_then(|partial| constants.sparse_matrixes.get(partial))
        {
            Some(sparse) => Round { keys: take(1), mix: Mix::Sparse(sparse.w_hat.clone(), sparse.v_rest.clone()) },
            None if round == half - 1 => Round { keys: take(width), mix: dense(&constants.pre_sparse_matrix, width) },
            // The digest is element 1 of the state, so the last round computes only elements 0 and 1.
            None => Round {
                keys: take(width),
                mix: dense(&constants.mds_matrices.m, if round + 1 == count { 2 } else { width }),
            },
        };
        Self { tag: constants.domain_tag, first_keys, rounds: (0..count).map(round).collect() }
    }

    fn hash(&self, out: &mut Writer, preimage: &[Fr]) -> Fr {
        let mut state = [self.tag; MAX_WIDTH];
        let state = &mut state[..=preimage.len()];
        state[1..].copy_from_slice(preimage);
        state.iter_mut().zip(&self.first_keys).for_each(|(element, key)| *element += key);

        for (index, round) in self.rounds.iter().enumerate() {
            for (place, (element, key)) in state.iter_mut().zip(&round.keys).enumerate() {
                let input = *element;
                let square = input.square();
                let fourth = square.square();
                *element *= &fourth;
                *element += key;
                // The first round's inputs have their variables already, and the tag is a constant.
                if index > 0 {
                    out.wide(input);
                }
                if index > 0 || place > 0 {
                    [square, fourth, *element].into_iter().for_each(|value| out.wide(value));
                }
            }
            round.mix.apply(state);
        }
        out.wide(state[1]);
        state[1]
    }
}

impl Mix {
    fn apply(&self, state: &mut [Fr]) {
        match self {
            Self::Dense(columns) => {
                let mut before = [Fr::ZERO; MAX_WIDTH];
                before[..state.len()].copy_from_slice(state);
                state.iter_mut().zip(columns).for_each(|(element, weights)| *element = dot(&before, weights));
            }
            Self::Sparse(weights, first_element_weights) => {
                let first = state[0];
                state[0] = dot(state, weights);
                state[1..]
                    .iter_mut()
                    .zip(first_element_weights)
                    .for_each(|(element, weight)| *element += &(first * weight));
            }
        }
    }
}

fn dot(values: &[Fr], weights: &[Fr]) -> Fr {
    let mut sum = values[0] * weights[0];
    values[1..].iter().zip(&weights[1..]).for_each(|(value, weight)| sum += &(value * weight));
    sum
}
