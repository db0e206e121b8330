//! A circuit as a preamble, one block that repeats, and Groth16's closing row for each input.

use ff::Field;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::subcircuit::{Matrix, Region, Section, Subcircuit, Term};
use super::{Fr, Layout, Place, Query, Slot, Solver, Witness, plain_array};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Entry 0 is one.
    pub coefficients: Vec<Fr>,
    preamble: Subcircuit,
    block: Subcircuit,
    blocks: usize,
    #[serde(with = "plain_array")]
    outside: Vec<Slot>,
    closing: Subcircuit,
    /// The variables behind the file's `l`, `a` and `b` vectors.
    pub l: Query,
    pub a: Query,
    pub b: Query,
    /// Every variable: the inputs, and then those of `l`.
    pub all: Query,
    /// If there is one, the back ends take partial witnesses.
    pub solver: Option<Solver>,
}

impl Template {
    pub(super) fn new(
        coefficients: Vec<Fr>,
        preamble: Subcircuit,
        block: Subcircuit,
        blocks: usize,
        outside: Vec<Slot>,
    ) -> Self {
        let mut template = Self {
            coefficients,
            preamble,
            block,
            blocks,
            outside,
            closing: Subcircuit::default(),
            l: Query::default(),
            a: Query::default(),
            b: Query::default(),
            all: Query::default(),
            solver: None,
        };
        for slot in template.inputs() {
            template.closing.matrices[0].terms.push(Term { slot, coefficient: 0 });
            template.closing.matrices.iter_mut().for_each(Matrix::end_row);
        }
        [template.l, template.a, template.b] = Query::of(&template.preamble, template.blocks());
        template.all = Query { head: [template.inputs(), template.l.head.clone()].concat(), ..template.l.clone() };
        template
    }

    pub fn preamble(&self) -> Region<'_> {
        Region { subcircuit: &self.preamble, repeats: 1, first_row: 0, first_bit: 0, first_wide: 0, outside: &[] }
    }

    pub fn blocks(&self) -> Region<'_> {
        Region {
            subcircuit: &self.block,
            repeats: self.blocks,
            first_row: self.preamble.rows(),
            first_bit: self.preamble.extent.padded_bits(),
            first_wide: self.preamble.extent.wide,
            outside: &self.outside,
        }
    }

    /// Row i has input i in A and nothing else.
    pub fn closing(&self) -> Region<'_> {
        let first_row = self.preamble.rows() + self.blocks * self.block.rows();
        Region { subcircuit: &self.closing, first_row, ..self.preamble() }
    }

    pub fn regions(&self) -> [Region<'_>; 3] {
        [self.preamble(), self.blocks(), self.closing()]
    }

    pub fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        self.regions().into_iter().flat_map(Region::sections)
    }

    /// Where every input lies, ONE first.
    pub fn inputs(&self) -> Vec<Slot> {
        self.sections()
            .flat_map(|section| section.subcircuit.inputs.iter().map(move |&slot| section.resolve(slot)))
            .collect()
    }

    pub fn rows(&self) -> usize {
        self.closing().first_row + self.closing.rows()
    }

    /// The size of the evaluation domain.
    pub fn domain(&self) -> usize {
        self.rows().next_power_of_two()
    }

    /// The template's memory, leaving out some small tables.
    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        let of_subcircuit = |subcircuit: &Subcircuit| {
            subcircuit.matrices.iter().map(Matrix::bytes).sum::<usize>() + size_of_val(&subcircuit.aux[..])
        };
        let slots = [&self.l, &self.a, &self.b, &self.all].map(|query| query.head.len() + query.body.len());
        of_subcircuit(&self.preamble) + of_subcircuit(&self.block) + slots.iter().sum::<usize>() * size_of::<Slot>()
    }

    pub fn layout(&self) -> Layout {
        Layout { preamble: self.preamble.extent, block: self.block.extent, blocks: self.blocks }
    }

    /// The value of one of a section's rows in A (0), B (1) or C (2).
    pub fn evaluate(&self, section: &Section, matrix: usize, row: usize, witness: &Witness) -> Fr {
        let mut sum = Fr::ZERO;
        for term in section.subcircuit.matrices[matrix].row(row) {
            let coefficient = &self.coefficients[term.coefficient as usize];
            match section.resolve(term.slot).place() {
                Place::Bit(index) if witness.bit(index) => sum += coefficient,
                Place::Wide(index) => sum += witness.wide_value(index) * coefficient,
                _ => {}
            }
        }
        sum
    }

    /// Calls `update` on all threads, with each of the circuit's rows and its element of `values`.
    pub fn update_rows<T: Send>(&self, values: &mut [T], update: impl Fn(&Section, usize, &mut T) + Sync) {
        for section in self.sections() {
            let rows = values[section.first_row..][..section.subcircuit.rows()].par_iter_mut();
            rows.enumerate().for_each(|(row, value)| update(&section, row, value));
        }
    }

    /// Whether a row's A and B are those of (1 - x) * x = 0. It is the same in each repeat of a region.
    pub fn is_bit_check(&self, section: &Section, row: usize) -> bool {
        let [a, b, _] = &section.subcircuit.matrices;
        let ([one, minus_x], [x]) = (a.row(row), b.row(row)) else { return false };
        section.resolve(one.slot).place() == Place::Bit(0)
            && (one.coefficient, x.coefficient) == (0, 0)
            && minus_x.slot == x.slot
            && self.coefficients[minus_x.coefficient as usize] == -Fr::ONE
    }

    /// A region's A without the 1 of each bit check.
    pub fn shifted_a(&self, region: Region) -> Matrix {
        let section = region.section(0);
        let a = &region.subcircuit.matrices[0];
        let mut shifted = Matrix::default();
        shifted.starts.reserve_exact(region.subcircuit.rows());
        shifted.terms.reserve_exact(a.terms.len());
        for row in 0..region.subcircuit.rows() {
            let skipped = usize::from(self.is_bit_check(&section, row));
            shifted.terms.extend(&a.row(row)[skipped..]);
            shifted.end_row();
        }
        shifted
    }

    /// The first row that the witness breaks. The back ends take c = a * b and never notice.
    pub fn first_broken_row(&self, witness: &Witness) -> Option<usize> {
        self.sections().find_map(|section| {
            let value = |matrix, row| self.evaluate(&section, matrix, row, witness);
            let broken = |&row: &usize| value(0, row) * value(1, row) != value(2, row);
            let row = (0..section.subcircuit.rows()).into_par_iter().find_first(broken)?;
            Some(section.first_row + row)
        })
    }
}
