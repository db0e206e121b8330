//! Where a variable's value lies in a compact witness. The encoding must match `cuda/slots.cuh`.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

const WIDE: u32 = 1 << 30;
const OUTSIDE: u32 = 1 << 31;

/// A [`Place`] in four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Slot(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An index into the bitmap.
    Bit(usize),
    /// An index into the field elements.
    Wide(usize),
    /// An index into the block's table of preamble variables.
    Outside(usize),
}

impl Slot {
    pub fn new(place: Place) -> Self {
        let (flag, index) = match place {
            Place::Bit(index) => (0, index),
            Place::Wide(index) => (WIDE, index),
            Place::Outside(index) => (OUTSIDE, index),
        };
        assert!(index < WIDE as usize, "a circuit has at most 2^30 variables");
        Self(flag | index as u32)
    }

    pub fn place(self) -> Place {
        let index = (self.0 & (WIDE - 1)) as usize;
        match self.0 & (WIDE | OUTSIDE) {
            0 => Place::Bit(index),
            WIDE => Place::Wide(index),
            _ => Place::Outside(index),
        }
    }

    pub fn is_wide(self) -> bool {
        self.0 & WIDE != 0
    }

    /// The same variable in a subcircuit that starts `bits` and `wide` values later.
    pub fn shifted(self, bits: usize, wide: usize) -> Self {
        Self(self.0 + if self.is_wide() { wide } else { bits } as u32)
    }
}
