//! Most of a block's wide values follow from the others by the block's own rows. So the host can make a *partial*
//! witness, and leave the rest to a back end, which *solves* the rows in their order.
//!
//! A row a * b = c *defines* x if x is a wide variable that no earlier row has, and c = ±x + c' where neither a, b nor
//! c' has such a variable. Then x = ±(a * b - c'). Any other row is only checked. A partial witness has what no row
//! defines: the preamble, the bits, the inputs, and each block's *given* wide values.
//!
//! A defined value is live from its row to the last row that reads it. The rows are cut, before one that defines a
//! value, wherever at most one value is live:
//!
//! ```text
//! chain   rows between cuts at which nothing is live, such as a Merkle path
//! link    the one value that is live at a cut within a chain, such as a node of that path
//! run     rows between any two cuts, such as one hash
//! ```
//!
//! So chains can be solved side by side and, once the links are known, so can runs.

use std::ops::Range;

use ff::Field;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::subcircuit::{Subcircuit, Term};
use super::witness::Extent;
use super::{Fr, Layout, Place, Section, Slot, Template, Witness, Writer};
use crate::failure::Result;

/// Variables are indices into one block's wide values, and rows are the block's own.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Solver {
    /// In ascending order, which is their order in a partial witness.
    pub given: Vec<u32>,
    /// For each row, the variable that it defines.
    pub unknowns: Vec<Option<Unknown>>,
    pub chains: Vec<Range<u32>>,
    pub links: Vec<u32>,
    pub runs: Vec<Range<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unknown {
    pub variable: u32,
    /// Whether its coefficient in c is -1.
    pub is_negated: bool,
}

impl Unknown {
    pub fn slot(self) -> Slot {
        Slot::new(Place::Wide(self.variable as usize))
    }
}

/// The blocks in which a row does not hold, in ascending order. No witness completes the partial one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokenBlocks(pub Vec<usize>);

fn wide_index(slot: Slot) -> Option<usize> {
    if let Place::Wide(index) = slot.place() { Some(index) } else { None }
}

/// A row's wide variables in one matrix.
fn variables(block: &Subcircuit, matrix: usize, row: usize) -> impl Iterator<Item = usize> {
    block.matrices[matrix].row(row).iter().filter_map(|term| wide_index(term.slot))
}

impl Solver {
    fn new(block: &Subcircuit, coefficients: &[Fr]) -> Self {
        let unknowns = Self::find_unknowns(block, coefficients);
        let mut is_given = vec![true; block.extent.wide];
        unknowns.iter().flatten().for_each(|unknown| is_given[unknown.variable as usize] = false);
        let given = (0..block.extent.wide as u32).filter(|&variable| is_given[variable as usize]).collect();
        let mut solver = Self { given, unknowns, chains: Vec::new(), links: Vec::new(), runs: Vec::new() };
        solver.cut(block);
        solver
    }

    fn find_unknowns(block: &Subcircuit, coefficients: &[Fr]) -> Vec<Option<Unknown>> {
        let mut is_known = vec![false; block.extent.wide];
        block.inputs.iter().filter_map(|&slot| wide_index(slot)).for_each(|input| is_known[input] = true);
        let unknown_of = |row: usize| {
            variables(block, 0, row).chain(variables(block, 1, row)).for_each(|variable| is_known[variable] = true);
            let as_new = |term: &Term| {
                let variable = wide_index(term.slot).filter(|&variable| !is_known[variable])?;
                Some((variable as u32, coefficients[term.coefficient as usize]))
            };
            let new: Vec<_> = block.matrices[2].row(row).iter().filter_map(as_new).collect();
            variables(block, 2, row).for_each(|variable| is_known[variable] = true);
            let &[(variable, coefficient)] = &new[..] else { return None };
            (coefficient.square() == Fr::ONE).then_some(Unknown { variable, is_negated: coefficient != Fr::ONE })
        };
        (0..block.rows()).map(unknown_of).collect()
    }

    fn cut(&mut self, block: &Subcircuit) {
        let mut last_rows = vec![0; block.extent.wide];
        for row in 0..block.rows() {
            (0..3).flat_map(|matrix| variables(block, matrix, row)).for_each(|variable| last_rows[variable] = row);
        }
        let mut live: Vec<u32> = Vec::new();
        let (mut chain_starts, mut run_starts) = (vec![0], vec![0]);
        for (row, unknown) in self.unknowns.iter().enumerate() {
            let Some(unknown) = unknown else { continue };
            live.retain(|&variable| last_rows[variable as usize] >= row);
            if row > 0 && live.len() <= 1 {
                run_starts.push(row as u32);
                chain_starts.extend(live.is_empty().then_some(row as u32));
                self.links.extend(&live);
            }
            live.push(unknown.variable);
        }
        self.links.dedup();
        let ranges = |mut starts: Vec<u32>| {
            starts.push(block.rows() as u32);
            starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
        };
        (self.chains, self.runs) = (ranges(chain_starts), ranges(run_starts));
    }

    /// The whole witness, on all the threads of the current pool. The outer error is the host's.
    pub fn solve(&self, template: &Template, partial: &Witness) -> Result<Result<Witness, BrokenBlocks>> {
        let layout = template.layout();
        let copy_bits = |out: &mut Writer, bits: Range<usize>| bits.for_each(|bit| out.bit(partial.bit(bit)));
        let mut broken = Vec::new();
        let witness = Witness::build(layout, |writers| {
            // ONE is already there.
            copy_bits(&mut writers[0], 1..layout.preamble.bits);
            (0..layout.preamble.wide).for_each(|index| writers[0].wide(partial.wide_value(index)));
            let write = |(block, out): (usize, &mut Writer)| {
                let first_bit = layout.preamble.padded_bits() + block * layout.block.padded_bits();
                copy_bits(out, first_bit..first_bit + layout.block.bits);
                let (values, broken_row) = self.solve_block(template, partial, block);
                values.into_iter().for_each(|value| out.wide(value));
                broken_row.map(|_| block)
            };
            broken = writers[1..].par_iter_mut().enumerate().filter_map(write).collect();
            Ok(())
        })?;
        Ok(if broken.is_empty() { Ok(witness) } else { Err(BrokenBlocks(broken)) })
    }

    /// The first row of any block that does not hold. It keeps only one block's values on each thread.
    pub fn first_broken_row(&self, template: &Template, partial: &Witness) -> Option<usize> {
        let blocks = (0..template.layout().blocks).into_par_iter();
        blocks.find_map_first(|block| self.solve_block(template, partial, block).1)
    }

    /// The block's wide values, and the first of its rows that does not hold.
    fn solve_block(&self, template: &Template, partial: &Witness, block: usize) -> (Vec<Fr>, Option<usize>) {
        let section = template.blocks().section(block);
        let first_given = partial.layout().preamble.wide + block * self.given.len();
        // An unknown is zero until its row is solved, so that c then evaluates to c'.
        let mut values = vec![Fr::ZERO; section.subcircuit.extent.wide];
        for (position, &variable) in self.given.iter().enumerate() {
            values[variable as usize] = partial.wide_value(first_given + position);
        }
        let mut broken_row = None;
        for (row, unknown) in self.unknowns.iter().enumerate() {
            let [a, b, c] = [0, 1, 2].map(|matrix| evaluate(template, &section, matrix, row, partial, &values));
            let excess = a * b - c;
            match unknown {
                Some(unknown) => values[unknown.variable as usize] = if unknown.is_negated { -excess } else { excess },
                None if excess != Fr::ZERO => broken_row = broken_row.or(Some(section.first_row + row)),
                None => {}
            }
        }
        (values, broken_row)
    }
}

/// Like [`Template::evaluate`], with the block's own wide values from `values`.
fn evaluate(template: &Template, section: &Section, matrix: usize, row: usize, partial: &Witness, values: &[Fr]) -> Fr {
    let product = |term: &Term| {
        let value = wide_index(term.slot).map_or_else(|| partial.value(section.resolve(term.slot)), |at| values[at]);
        if term.coefficient == 0 { value } else { value * template.coefficients[term.coefficient as usize] }
    };
    section.subcircuit.matrices[matrix].row(row).iter().map(product).sum()
}

impl Template {
    /// The same circuit, whose back ends take partial witnesses.
    pub fn with_solver(mut self) -> Self {
        self.solver = Some(Solver::new(self.blocks().subcircuit, &self.coefficients));
        self
    }

    /// The layout of the witnesses that the host holds and a back end takes: partial ones, if there is a solver.
    pub fn host_layout(&self) -> Layout {
        let layout = self.layout();
        let wide = self.solver.as_ref().map_or(layout.block.wide, |solver| solver.given.len());
        Layout { block: Extent { wide, ..layout.block }, ..layout }
    }

    /// Where every input lies in a witness of [`Self::host_layout`], ONE first.
    pub fn host_inputs(&self) -> Vec<Slot> {
        let Layout { preamble, block, .. } = self.layout();
        let moved = |slot: Slot| {
            let (solver, index) = (self.solver.as_ref()?, wide_index(slot)?.checked_sub(preamble.wide)?);
            let position = solver.given.binary_search(&((index % block.wide) as u32)).expect("inputs are given");
            Some(Slot::new(Place::Wide(preamble.wide + index / block.wide * solver.given.len() + position)))
        };
        self.inputs().into_iter().map(|slot| moved(slot).unwrap_or(slot)).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::r1cs::toy::Toy;
    use crate::r1cs::witness_from_gadgets;

    #[test]
    fn solving_gives_the_gadgets_witness() {
        let toy = Toy { stride: 3, ..Toy::new(1, 3) };
        let whole = witness_from_gadgets(toy.clone(), &toy.template()).unwrap();
        let template = toy.template().with_solver();
        let solver = template.solver.as_ref().unwrap();
        assert!(solver.links.len() >= toy.squarings && solver.runs.len() > solver.chains.len());

        let partial = witness_from_gadgets(toy, &template).unwrap();
        assert!(partial.layout().bytes() < whole.layout().bytes());
        assert!(solver.solve(&template, &partial).unwrap().unwrap().to_bytes() == whole.to_bytes());
        assert_eq!(solver.first_broken_row(&template, &partial), None);
        let inputs = template.host_inputs().into_iter().map(|slot| partial.value(slot));
        assert!(inputs.eq(template.inputs().into_iter().map(|slot| whole.value(slot))));
    }
}
