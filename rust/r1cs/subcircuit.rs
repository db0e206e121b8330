//! A part of a circuit, and the positions in the whole circuit at which it is repeated.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::witness::Extent;
use super::{Place, Slot, plain_array};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Term {
    pub slot: Slot,
    /// An index into `Template::coefficients`.
    pub coefficient: u32,
}

/// A matrix in compressed sparse row (CSR) form: row i is `terms[starts[i]..starts[i + 1]]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrix {
    #[serde(with = "plain_array")]
    pub starts: Vec<u32>,
    #[serde(with = "plain_array")]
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

/// Consecutive rows and the variables that are allocated among them: the preamble, the block, or the closing rows.
/// Its slots are relative to its own first variable.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subcircuit {
    /// A, B and C.
    pub matrices: [Matrix; 3],
    /// In the order of allocation, which is the order of the parameter file.
    #[serde(with = "plain_array")]
    pub inputs: Vec<Slot>,
    #[serde(with = "plain_array")]
    pub aux: Vec<Slot>,
    pub extent: Extent,
}

impl Subcircuit {
    pub fn rows(&self) -> usize {
        self.matrices[0].starts.len() - 1
    }
}

/// A subcircuit with all of its repeats, which lie one after another in the whole circuit.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub subcircuit: &'a Subcircuit,
    pub repeats: usize,
    pub first_row: usize,
    pub first_bit: usize,
    pub first_wide: usize,
    /// The preamble's slots that the subcircuit reads: one table for each repeat, end to end.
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

/// One repeat of a subcircuit.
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
