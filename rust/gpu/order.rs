//! The order in which a vector's elements lie in device memory.

use super::device::Argument;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Natural,
    /// Element i lies at the index that is i with its low `bits` bits reversed.
    BitReversed {
        bits: u32,
    },
}

/// The kernels' `reversed_bits`.
impl Argument for Order {
    fn word(self) -> u64 {
        match self {
            Self::Natural => 0,
            Self::BitReversed { bits } => bits.into(),
        }
    }
}
