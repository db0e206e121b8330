//! Makes INSECURE parameters for tests. Their trapdoor is a constant of this file, so anyone
//! can forge a proof for them; that also makes them reproducible and easy to recognise.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, Mutex};

use blstrs::{G1Projective, G2Projective};
use ff::{BatchInvert, Field};
use group::{Curve, Group};
use rand::SeedableRng;
use rayon::prelude::*;

use super::params::Vector;
use super::{Point, inverse, powers, root_of_unity, vanishing_at};
use crate::failure::Result;
use crate::r1cs::{Fr, Place, Section, Slot, Template};

/// The points made in one call, and the blocks in hand at once. Both bound the memory.
pub const CHUNK: usize = 1 << 20;
const BLOCKS_AT_ONCE: usize = 6;

/// Multiplies the groups' generators by up to [`CHUNK`] scalars, into the files' form.
pub trait Multiples: Sync {
    fn g1(&self, scalars: &[Fr]) -> Result<Vec<u8>>;
    fn g2(&self, scalars: &[Fr]) -> Result<Vec<u8>>;
}

/// The window width that suits this many multiples.
pub fn window_width(count: usize) -> u32 {
    if count < 1 << 19 { 8 } else { 16 }
}

/// Entry `window << width | digit` is `digit << (window * width)` times the generator.
pub fn window_table<P: Point>(width: u32) -> Vec<P::Affine> {
    let window = |window: u32| {
        let unit = (P::generator() * Fr::from(2).pow_vartime([u64::from(window * width)])).to_affine();
        std::iter::successors(Some(P::identity()), move |sum| Some(*sum + unit))
            .take(1 << width)
            .map(|sum| sum.to_affine())
    };
    (0..256 / width).into_par_iter().flat_map_iter(window).collect()
}

struct Trapdoor {
    tau: Fr,
    alpha: Fr,
    beta: Fr,
    gamma: Fr,
    delta: Fr,
}

static TRAPDOOR: LazyLock<Trapdoor> = LazyLock::new(|| {
    let mut rng = rand_chacha::ChaCha20Rng::from_seed(*b"outrigger insecure test trapdoor");
    let [tau, alpha, beta, gamma, delta] = std::array::from_fn(|_| Fr::random(&mut rng));
    Trapdoor { tau, alpha, beta, gamma, delta }
});

/// The bytes that every test `.vk` and `.params` file starts with.
pub fn signature() -> [u8; 96] {
    (G1Projective::generator() * TRAPDOOR.alpha).to_affine().to_uncompressed()
}

/// The points of a circuit's five vectors: what `progress` adds up to.
pub fn point_count(template: &Template) -> usize {
    Vector::ALL.iter().map(|vector| vector.len(template)).sum()
}

/// Writes a `.params` file and returns the bytes of its `.vk` file.
pub fn write(
    template: &Template,
    multiples: &dyn Multiples,
    file: &File,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Vec<u8>> {
    let setup = Setup { template, multiples, file, progress, over_delta: inverse(TRAPDOOR.delta) };
    for vector in Vector::ALL {
        setup.write_at(vector.offset(template) - 4, &(vector.len(template) as u32).to_be_bytes())?;
    }
    setup.write_h()?;

    let preamble = Mutex::new(setup.columns(&template.preamble().section(0)));
    let blocks: Vec<usize> = (0..template.blocks().repeats).collect();
    let shares = blocks.par_chunks(blocks.len().div_ceil(BLOCKS_AT_ONCE).max(1));
    let block_inputs: Vec<Vec<Vec<Column>>> = shares
        .map(|share| share.iter().map(|&block| setup.write_block(block, &preamble)).collect())
        .collect::<Result<_>>()?;
    let preamble = preamble.into_inner().expect("a panic would have ended the set-up");

    let slots = template.inputs();
    let own_inputs = template.preamble().segment.inputs.iter().map(|&slot| *preamble.get(slot));
    let mut inputs: Vec<Column> = own_inputs.chain(block_inputs.into_iter().flatten().flatten()).collect();
    let closing = setup.lagrange(template.closing().first_row, inputs.len());
    inputs.iter_mut().zip(closing).for_each(|(column, weight)| column[0] += weight);

    let by_slot: rustc_hash::FxHashMap<Slot, Column> = slots.into_iter().zip(inputs.iter().copied()).collect();
    for vector in [Vector::L, Vector::A, Vector::BG1, Vector::BG2] {
        setup.write_columns(vector, 0, &vector.msm().query(template).head, |slot| {
            *by_slot.get(&slot).unwrap_or_else(|| preamble.get(slot))
        })?;
    }
    let key = setup.key(&inputs)?;
    setup.write_at(0, &key)?;
    Ok(key)
}

/// A variable's polynomials in A, B and C, at tau.
type Column = [Fr; 3];

fn combined(column: &Column) -> Fr {
    TRAPDOOR.beta * column[0] + TRAPDOOR.alpha * column[1] + column[2]
}

/// What one section's rows give to each variable that they read.
struct Columns {
    all: Vec<Column>,
    first_wide: usize,
    first_outside: usize,
}

impl Columns {
    fn index(&self, slot: Slot) -> usize {
        match slot.place() {
            Place::Bit(index) => index,
            Place::Wide(index) => self.first_wide + index,
            Place::Outside(index) => self.first_outside + index,
        }
    }

    fn get(&self, slot: Slot) -> &Column {
        &self.all[self.index(slot)]
    }
}

struct Setup<'a> {
    template: &'a Template,
    multiples: &'a dyn Multiples,
    file: &'a File,
    progress: &'a (dyn Fn(usize) + Sync),
    over_delta: Fr,
}

impl Setup<'_> {
    /// The Lagrange polynomials of `count` rows from `first`, at tau.
    fn lagrange(&self, first: usize, count: usize) -> Vec<Fr> {
        let domain = self.template.domain();
        let root = root_of_unity(domain);
        let start = root.pow_vartime([first as u64]);
        let mut weights: Vec<Fr> = powers(start, root).take(count).map(|point| TRAPDOOR.tau - point).collect();
        weights.iter_mut().batch_invert();
        let scale = vanishing_at(TRAPDOOR.tau, domain) * inverse(Fr::from(domain as u64));
        weights.iter_mut().zip(powers(start * scale, root)).for_each(|(weight, factor)| *weight *= factor);
        weights
    }

    fn columns(&self, section: &Section) -> Columns {
        let extent = section.segment.extent;
        let first_outside = extent.bits + extent.wide;
        let mut columns = Columns {
            all: vec![[Fr::ZERO; 3]; first_outside + section.outside.len()],
            first_wide: extent.bits,
            first_outside,
        };
        for (row, weight) in self.lagrange(section.first_row, section.segment.rows()).into_iter().enumerate() {
            for (which, matrix) in section.segment.matrices.iter().enumerate() {
                for term in matrix.row(row) {
                    let index = columns.index(term.slot);
                    columns.all[index][which] += weight * self.template.coefficients[term.coefficient as usize];
                }
            }
        }
        columns
    }

    /// Writes a block's aux variables, passes on what it gives to the preamble's, and returns its inputs.
    fn write_block(&self, block: usize, preamble: &Mutex<Columns>) -> Result<Vec<Column>> {
        let region = self.template.blocks();
        let section = region.section(block);
        let columns = self.columns(&section);
        let own = |slot: Slot| match slot.place() {
            Place::Bit(index) => columns.all[index - region.first_bit],
            Place::Wide(index) | Place::Outside(index) => columns.all[columns.first_wide + index - region.first_wide],
        };
        for vector in [Vector::L, Vector::A, Vector::BG1, Vector::BG2] {
            let query = vector.msm().query(self.template);
            self.write_columns(vector, query.head.len() + block * query.body.len(), &query.body, own)?;
        }
        let mut preamble = preamble.lock().expect("a panic would have ended the set-up");
        for (&slot, part) in section.outside.iter().zip(&columns.all[columns.first_outside..]) {
            let index = preamble.index(slot);
            preamble.all[index].iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
        }
        Ok(section.segment.inputs.iter().map(|&slot| *columns.get(slot)).collect())
    }

    fn write_columns(
        &self,
        vector: Vector,
        first: usize,
        slots: &[Slot],
        column: impl Fn(Slot) -> Column,
    ) -> Result<()> {
        let scalar = |&slot: &Slot| match vector {
            Vector::A => column(slot)[0],
            Vector::BG1 | Vector::BG2 => column(slot)[1],
            Vector::L | Vector::H => combined(&column(slot)) * self.over_delta,
        };
        for (index, chunk) in slots.chunks(CHUNK).enumerate() {
            self.write_points(vector, first + index * CHUNK, &chunk.iter().map(scalar).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn write_h(&self) -> Result<()> {
        let len = Vector::H.len(self.template);
        let scale = vanishing_at(TRAPDOOR.tau, self.template.domain()) * self.over_delta;
        (0..len).into_par_iter().step_by(CHUNK).try_for_each(|first| {
            let scalars = powers(scale * TRAPDOOR.tau.pow_vartime([first as u64]), TRAPDOOR.tau);
            self.write_points(Vector::H, first, &scalars.take(CHUNK.min(len - first)).collect::<Vec<_>>())
        })
    }

    fn write_points(&self, vector: Vector, first: usize, scalars: &[Fr]) -> Result<()> {
        let points = if vector == Vector::BG2 { self.multiples.g2(scalars) } else { self.multiples.g1(scalars) }?;
        self.write_at(vector.offset(self.template) + (first * vector.point_bytes()) as u64, &points)?;
        (self.progress)(scalars.len());
        Ok(())
    }

    fn key(&self, inputs: &[Column]) -> Result<Vec<u8>> {
        let g1 = |scalar: Fr| (G1Projective::generator() * scalar).to_affine().to_uncompressed();
        let g2 = |scalar: Fr| (G2Projective::generator() * scalar).to_affine().to_uncompressed();
        let Trapdoor { alpha, beta, gamma, delta, .. } = *TRAPDOOR;
        let over_gamma = inverse(gamma);
        let ic = self.multiples.g1(&inputs.iter().map(|column| combined(column) * over_gamma).collect::<Vec<_>>())?;
        let count = (inputs.len() as u32).to_be_bytes();
        Ok([&g1(alpha)[..], &g1(beta), &g2(beta), &g2(gamma), &g1(delta), &g2(delta), &count, &ic].concat())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, offset)
            .map_err(|error| failure!(Parameters, "cannot write the parameters: {error}"))
    }
}
