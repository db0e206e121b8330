//! Which variable each base of a parameter vector belongs to. The file holds no index: `l` has
//! every aux variable, and `a` and `b` those that appear in that matrix, inputs first.

use serde::{Deserialize, Serialize};

use super::subcircuit::{Region, Subcircuit};
use super::{Place, Slot, plain_array};

/// The variables of `head`, then those of `body` once for each block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    #[serde(with = "plain_array")]
    pub head: Vec<Slot>,
    /// The slots that these variables have in the first block.
    #[serde(with = "plain_array")]
    pub body: Vec<Slot>,
    pub blocks: usize,
    pub bits_per_block: usize,
    pub wide_per_block: usize,
}

impl Query {
    /// The queries of `l`, `a` and `b`.
    pub(super) fn of(preamble: &Subcircuit, blocks: Region) -> [Self; 3] {
        let shape = Self {
            blocks: blocks.repeats,
            bits_per_block: blocks.subcircuit.extent.padded_bits(),
            wide_per_block: blocks.subcircuit.extent.wide,
            ..Self::default()
        };
        let in_first_block = |slot: &Slot| slot.shifted(blocks.first_bit, blocks.first_wide);
        let l = Self {
            head: preamble.aux.clone(),
            body: blocks.subcircuit.aux.iter().map(in_first_block).collect(),
            ..shape
        };

        let [a, b] = [0, 1].map(|matrix| {
            let mut in_preamble = Usage::of(preamble, matrix, 0);
            let in_block = Usage::of(blocks.subcircuit, matrix, blocks.outside_per_repeat());
            for section in blocks.sections() {
                let read = section.outside.iter().zip(&in_block.outside).filter(|(_, used)| **used);
                read.for_each(|(&slot, _)| in_preamble.mark(slot));
            }
            // The closing rows put every input in A.
            let input_appears = |usage: &Usage, slot| matrix == 0 || usage.has(slot);
            let mut head: Vec<Slot> =
                preamble.inputs.iter().copied().filter(|&slot| input_appears(&in_preamble, slot)).collect();
            for section in blocks.sections() {
                let inputs = section.subcircuit.inputs.iter().filter(|&&slot| input_appears(&in_block, slot));
                head.extend(inputs.map(|&slot| section.resolve(slot)));
            }
            head.extend(preamble.aux.iter().filter(|&&slot| in_preamble.has(slot)));
            let body = blocks.subcircuit.aux.iter().filter(|&&slot| in_block.has(slot)).map(in_first_block).collect();
            Self { head, body, ..shape }
        });
        [l, a, b]
    }

    pub fn len(&self) -> usize {
        self.head.len() + self.blocks * self.body.len()
    }

    /// Where the variable of base `index` lies in the witness.
    pub fn slot(&self, index: usize) -> Slot {
        let Some(in_blocks) = index.checked_sub(self.head.len()) else {
            return self.head[index];
        };
        let block = in_blocks / self.body.len();
        self.body[in_blocks % self.body.len()].shifted(block * self.bits_per_block, block * self.wide_per_block)
    }

    /// The same query without its bits.
    pub fn wide_only(&self) -> Self {
        let wide = |slots: &[Slot]| slots.iter().copied().filter(|slot| slot.is_wide()).collect();
        Self { head: wide(&self.head), body: wide(&self.body), ..*self }
    }

    /// The indices of the bases that [`Self::wide_only`] keeps.
    pub fn wide_indices(&self) -> Vec<u32> {
        let wide =
            |slots: &[Slot]| (0..slots.len() as u32).filter(|&i| slots[i as usize].is_wide()).collect::<Vec<_>>();
        let mut indices = wide(&self.head);
        let body = wide(&self.body);
        for block in 0..self.blocks {
            let first = (self.head.len() + block * self.body.len()) as u32;
            indices.extend(body.iter().map(|i| first + i));
        }
        indices
    }
}

/// The slots that one of a subcircuit's matrices reads.
struct Usage {
    bits: Vec<bool>,
    wide: Vec<bool>,
    outside: Vec<bool>,
}

impl Usage {
    fn of(subcircuit: &Subcircuit, matrix: usize, outside: usize) -> Self {
        let extent = subcircuit.extent;
        let mut usage =
            Self { bits: vec![false; extent.bits], wide: vec![false; extent.wide], outside: vec![false; outside] };
        subcircuit.matrices[matrix].terms.iter().for_each(|term| usage.mark(term.slot));
        usage
    }

    fn mark(&mut self, slot: Slot) {
        match slot.place() {
            Place::Bit(index) => self.bits[index] = true,
            Place::Wide(index) => self.wide[index] = true,
            Place::Outside(index) => self.outside[index] = true,
        }
    }

    fn has(&self, slot: Slot) -> bool {
        match slot.place() {
            Place::Bit(index) => self.bits[index],
            Place::Wide(index) => self.wide[index],
            Place::Outside(index) => self.outside[index],
        }
    }
}
