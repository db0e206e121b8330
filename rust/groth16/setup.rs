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
use super::prepare::Logarithms;
use super::prepared::Draft;
use super::{Basis, Encoding, Msm, Point, inverse, powers, root_of_unity, vanishing_at};
use crate::failure::Result;
use crate::r1cs::{Fr, Place, Section, Slot, Template};

/// The most points that are made in one call.
pub const CHUNK: usize = 1 << 20;
/// The most blocks whose columns are in memory at once.
const BLOCKS_AT_ONCE: usize = 6;

/// Multiplies the groups' generators by up to [`CHUNK`] scalars.
pub trait Multiples: Sync {
    fn g1(&self, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>>;
    fn g2(&self, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>>;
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
pub fn test_file_prefix() -> [u8; 96] {
    (G1Projective::generator() * TRAPDOOR.alpha).to_affine().to_uncompressed()
}

/// What the set-up writes.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    Params(&'a File),
    /// The caller writes its header afterwards, with [`Draft::seal`].
    Prepared(&'a Draft<'a>),
}

/// The vectors after the first that a file of this basis has.
fn witness_vectors(basis: Basis) -> &'static [Vector] {
    match basis {
        Basis::Coefficient => &[Vector::L, Vector::A, Vector::BG1, Vector::BG2],
        Basis::Evaluation => &[Vector::L, Vector::A, Vector::BG2],
    }
}

/// The number of points in a circuit's file, which is what the calls of `progress` add up to.
pub fn point_count(template: &Template, basis: Basis) -> usize {
    witness_vectors(basis).iter().chain(&[Vector::H]).map(|vector| vector.msm().len(template, basis)).sum()
}

/// The size of a circuit's file, but for its header.
#[cfg(test)]
pub fn file_bytes(template: &Template, basis: Basis) -> u64 {
    let bytes = |vector: &Vector| (vector.msm().len(template, basis) * vector.point_bytes()) as u64;
    witness_vectors(basis).iter().chain(&[Vector::H]).map(bytes).sum()
}

/// Writes the bases, and returns the bytes of the `.vk` file.
pub fn write(
    template: &Template,
    multiples: &dyn Multiples,
    output: Output,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Vec<u8>> {
    let mut setup =
        Setup { template, multiples, output, progress, delta_inverse: inverse(TRAPDOOR.delta), l_offsets: None };
    let h: Vec<Fr> = setup.h_logarithms();
    if setup.basis() == Basis::Evaluation {
        let Logarithms { g, for_b, for_c } = Logarithms::of(template, h);
        setup.write_quotient_bases(&g[..template.rows()])?;
        setup.l_offsets = Some([for_b, for_c]);
    } else {
        setup.write_quotient_bases(&h)?;
        drop(h);
    }

    let preamble = Mutex::new(setup.columns(&template.preamble().section(0)));
    let blocks: Vec<usize> = (0..template.blocks().repeats).collect();
    let groups = blocks.par_chunks(blocks.len().div_ceil(BLOCKS_AT_ONCE).max(1));
    let block_inputs: Vec<Vec<Vec<Column>>> = groups
        .map(|group| group.iter().map(|&block| setup.write_block(block, &preamble)).collect())
        .collect::<Result<_>>()?;
    let preamble = preamble.into_inner().expect("a panic would have ended the set-up");

    let slots = template.inputs();
    let own_inputs = template.preamble().subcircuit.inputs.iter().map(|&slot| *preamble.get(slot));
    let mut inputs: Vec<Column> = own_inputs.chain(block_inputs.into_iter().flatten().flatten()).collect();
    let closing = setup.lagrange(template.closing().first_row, inputs.len());
    inputs.iter_mut().zip(closing).for_each(|(column, weight)| column.at_tau[0] += weight);

    let by_slot: rustc_hash::FxHashMap<Slot, Column> = slots.into_iter().zip(inputs.iter().copied()).collect();
    for &vector in witness_vectors(setup.basis()) {
        setup.write_columns(vector, 0, &vector.msm().query(template, setup.basis()).head, |slot| {
            match by_slot.get(&slot) {
                // An input has no point in l, so its point in l' is the offset alone.
                Some(&Column { l_offset, .. }) if vector == Vector::L => Column { l_offset, ..Column::default() },
                input => *input.unwrap_or_else(|| preamble.get(slot)),
            }
        })?;
    }
    let key = setup.key(&inputs)?;
    if let Output::Params(file) = output {
        write_at(file, 0, &key)?;
        for vector in Vector::ALL {
            write_at(file, vector.offset(template) - 4, &(vector.len(template) as u32).to_be_bytes())?;
        }
    }
    Ok(key)
}

fn write_at(file: &File, offset: u64, bytes: &[u8]) -> Result<()> {
    file.write_all_at(bytes, offset).map_err(|error| failure!(Parameters, "cannot write the parameters: {error}"))
}

/// The logarithms from which one variable's bases are made.
#[derive(Clone, Copy, Default)]
struct Column {
    /// The variable's polynomials in A, B and C, evaluated at tau.
    at_tau: [Fr; 3],
    /// The logarithm of l' - l. It stays zero for a `.params` file.
    l_offset: Fr,
}

impl Column {
    /// beta * u(tau) + alpha * v(tau) + w(tau), in the letters of Groth's paper.
    fn combined(&self) -> Fr {
        let [u, v, w] = self.at_tau;
        TRAPDOOR.beta * u + TRAPDOOR.alpha * v + w
    }

    fn add(&mut self, other: &Self) {
        self.at_tau.iter_mut().zip(&other.at_tau).for_each(|(sum, part)| *sum += part);
        self.l_offset += other.l_offset;
    }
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
    output: Output<'a>,
    progress: &'a (dyn Fn(usize) + Sync),
    delta_inverse: Fr,
    /// For a prepared file: the logarithms of what each row of B and of C gives to l'.
    l_offsets: Option<[Vec<Fr>; 2]>,
}

impl Setup<'_> {
    fn basis(&self) -> Basis {
        match self.output {
            Output::Params(_) => Basis::Coefficient,
            Output::Prepared(_) => Basis::Evaluation,
        }
    }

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
        let extent = section.subcircuit.extent;
        let first_outside = extent.bits + extent.wide;
        let mut columns = Columns {
            all: vec![Column::default(); first_outside + section.outside.len()],
            first_wide: extent.bits,
            first_outside,
        };
        for (row, weight) in self.lagrange(section.first_row, section.subcircuit.rows()).into_iter().enumerate() {
            for (which, matrix) in section.subcircuit.matrices.iter().enumerate() {
                let l_offset = self
                    .l_offsets
                    .as_ref()
                    .zip(which.checked_sub(1))
                    .map(|(l_offsets, i)| l_offsets[i][section.first_row + row]);
                for term in matrix.row(row) {
                    let index = columns.index(term.slot);
                    let coefficient = &self.template.coefficients[term.coefficient as usize];
                    columns.all[index].at_tau[which] += weight * coefficient;
                    if let Some(l_offset) = l_offset {
                        columns.all[index].l_offset += l_offset * coefficient;
                    }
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
        for &vector in witness_vectors(self.basis()) {
            let query = vector.msm().query(self.template, self.basis());
            self.write_columns(vector, query.head.len() + block * query.body.len(), &query.body, own)?;
        }
        let mut preamble = preamble.lock().expect("a panic would have ended the set-up");
        for (&slot, part) in section.outside.iter().zip(&columns.all[columns.first_outside..]) {
            let index = preamble.index(slot);
            preamble.all[index].add(part);
        }
        Ok(section.subcircuit.inputs.iter().map(|&slot| *columns.get(slot)).collect())
    }

    fn write_columns(
        &self,
        vector: Vector,
        first: usize,
        slots: &[Slot],
        column: impl Fn(Slot) -> Column,
    ) -> Result<()> {
        let scalar = |&slot: &Slot| match vector {
            Vector::A => column(slot).at_tau[0],
            Vector::BG1 | Vector::BG2 => column(slot).at_tau[1],
            Vector::L | Vector::H => {
                let column = column(slot);
                column.combined() * self.delta_inverse + column.l_offset
            }
        };
        for (index, chunk) in slots.chunks(CHUNK).enumerate() {
            self.write_points(vector, first + index * CHUNK, &chunk.iter().map(scalar).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn h_logarithms(&self) -> Vec<Fr> {
        let mut h = vec![Fr::ZERO; Msm::H.len(self.template, Basis::Coefficient)];
        let scale = vanishing_at(TRAPDOOR.tau, self.template.domain()) * self.delta_inverse;
        h.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, h)| {
            let first = scale * TRAPDOOR.tau.pow_vartime([(chunk * CHUNK) as u64]);
            h.iter_mut().zip(powers(first, TRAPDOOR.tau)).for_each(|(logarithm, power)| *logarithm = power);
        });
        h
    }

    fn write_quotient_bases(&self, logarithms: &[Fr]) -> Result<()> {
        let chunks = logarithms.par_chunks(CHUNK).enumerate();
        chunks.try_for_each(|(chunk, scalars)| self.write_points(Vector::H, chunk * CHUNK, scalars))
    }

    fn write_points(&self, vector: Vector, first: usize, scalars: &[Fr]) -> Result<()> {
        let multiply = if vector == Vector::BG2 { Multiples::g2 } else { Multiples::g1 };
        let points = multiply(self.multiples, scalars, self.basis().encoding())?;
        match self.output {
            Output::Params(file) => {
                write_at(file, vector.offset(self.template) + (first * vector.point_bytes()) as u64, &points)?
            }
            Output::Prepared(draft) => draft.write(vector.msm(), first, &points)?,
        }
        (self.progress)(scalars.len());
        Ok(())
    }

    fn key(&self, inputs: &[Column]) -> Result<Vec<u8>> {
        let g1 = |scalar: Fr| (G1Projective::generator() * scalar).to_affine().to_uncompressed();
        let g2 = |scalar: Fr| (G2Projective::generator() * scalar).to_affine().to_uncompressed();
        let Trapdoor { alpha, beta, gamma, delta, .. } = *TRAPDOOR;
        let gamma_inverse = inverse(gamma);
        let ic = self.multiples.g1(
            &inputs.iter().map(|column| column.combined() * gamma_inverse).collect::<Vec<_>>(),
            Encoding::Standard,
        )?;
        let count = (inputs.len() as u32).to_be_bytes();
        Ok([&g1(alpha)[..], &g1(beta), &g2(beta), &g2(gamma), &g1(delta), &g2(delta), &count, &ic].concat())
    }
}
