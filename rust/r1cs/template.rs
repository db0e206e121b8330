//! A circuit as a preamble, one block that repeats, and Groth16's closing row for each input.

use bytemuck::{Pod, Zeroable};
use ff::Field;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::witness::Extent;
use super::{Fr, Layout, Place, Query, Slot, Witness};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Term {
    pub slot: Slot,
    /// An index into [`Template::coefficients`].
    pub coefficient: u32,
}

/// Sparse rows: row i is `terms[starts[i]..starts[i + 1]]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrix {
    pub starts: Vec<u32>,
    pub terms: Vec<Term>,
}

impl Default for Matrix {
    fn default() -> Self {
        Self { starts: vec![0], terms: Vec::new() }
    }
}

impl Matrix {
    pub fn row(&self, row: usize) -> &[Term] {
        &self.terms[self.starts[row] as usize..self.starts[row + 1] as usize]
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.terms[..])
    }

    pub(super) fn end_row(&mut self) {
        self.starts.push(u32::try_from(self.terms.len()).expect("a subcircuit has at most 2^32 terms"));
    }
}

/// A run of rows and the variables allocated among them. Slots count from its own start.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subcircuit {
    /// A, B and C.
    pub matrices: [Matrix; 3],
    /// In the order of allocation, which is the order of the parameter file.
    pub inputs: Vec<Slot>,
    pub aux: Vec<Slot>,
    pub extent: Extent,
}

impl Subcircuit {
    pub fn rows(&self) -> usize {
        self.matrices[0].starts.len() - 1
    }
}

/// A subcircuit and all the places where it stands.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub subcircuit: &'a Subcircuit,
    pub repeats: usize,
    pub first_row: usize,
    pub first_bit: usize,
    pub first_wide: usize,
    /// One table for each repeat, end to end.
    pub outside: &'a [Slot],
}

impl<'a> Region<'a> {
    pub fn outside_per_repeat(&self) -> usize {
        self.outside.len() / self.repeats.max(1)
    }

    pub fn section(&self, repeat: usize) -> Section<'a> {
        let outside = self.outside_per_repeat();
        Section {
            subcircuit: self.subcircuit,
            first_row: self.first_row + repeat * self.subcircuit.rows(),
            first_bit: self.first_bit + repeat * self.subcircuit.extent.padded_bits(),
            first_wide: self.first_wide + repeat * self.subcircuit.extent.wide,
            outside: &self.outside[repeat * outside..][..outside],
        }
    }

    pub fn sections(self) -> impl Iterator<Item = Section<'a>> {
        (0..self.repeats).map(move |repeat| self.section(repeat))
    }
}

/// A subcircuit in one place.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub subcircuit: &'a Subcircuit,
    pub first_row: usize,
    first_bit: usize,
    first_wide: usize,
    pub outside: &'a [Slot],
}

impl Section<'_> {
    /// Where one of the subcircuit's slots lies in the whole witness.
    pub fn resolve(&self, slot: Slot) -> Slot {
        match slot.place() {
            Place::Outside(index) => self.outside[index],
            _ => slot.shifted(self.first_bit, self.first_wide),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Template {
    /// Entry 0 is one.
    pub coefficients: Vec<Fr>,
    preamble: Subcircuit,
    block: Subcircuit,
    blocks: usize,
    outside: Vec<Slot>,
    closing: Subcircuit,
    /// The variables behind the file's `l`, `a` and `b` vectors.
    pub l: Query,
    pub a: Query,
    pub b: Query,
    /// Every variable: the inputs, and then those of `l`.
    pub all: Query,
}

impl Template {
    pub(super) fn new(
        coefficients: Vec<Fr>,
        preamble: Subcircuit,
        block: Subcircuit,
        blocks: usize,
        outside: Vec<Slot>,
    ) -> Self {
        let (l, a, b, all, closing) = Default::default();
        let mut template = Self { coefficients, preamble, block, blocks, outside, closing, l, a, b, all };
        for slot in template.inputs() {
            template.closing.matrices[0].terms.push(Term { slot, coefficient: 0 });
            template.closing.matrices.iter_mut().for_each(Matrix::end_row);
        }
        [template.l, template.a, template.b] = Query::of(&template);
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

    /// Its memory, but for some small tables.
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

    /// Calls `update` on all threads, with each of the circuit's rows and its place in `values`.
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
        let (section, mut shifted) = (region.section(0), Matrix::default());
        for row in 0..region.subcircuit.rows() {
            let skipped = usize::from(self.is_bit_check(&section, row));
            shifted.terms.extend(&region.subcircuit.matrices[0].row(row)[skipped..]);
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
