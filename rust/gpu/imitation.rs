//! A developer's switch that makes a data-centre card work with a consumer card's shared memory. It
//! does not slow the card's memory or arithmetic.

use crate::failure::Result;

const VARIABLE: &str = "OUTRIGGER_IMITATE";
/// The shared memory that CUDA reserves for itself in each block.
const RESERVED_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
pub struct Imitation {
    /// The shared memory of a multiprocessor, on the imitated card and on the real one.
    imitated_bytes: usize,
    real_bytes: usize,
}

impl Imitation {
    pub fn from_environment(real_bytes: usize) -> Result<Option<Self>> {
        let imitated_bytes = match std::env::var(VARIABLE).unwrap_or_default().to_lowercase().as_str() {
            "" => return Ok(None),
            "geforce" => 100 << 10,
            "turing" => 65 << 10,
            other => return Err(failure!(Device, "{VARIABLE} is {other:?}; use geforce or turing")),
        };
        tracing::warn!("{VARIABLE} is set: the card works within a consumer card's limits");
        Ok(Some(Self { imitated_bytes: real_bytes.min(imitated_bytes), real_bytes }))
    }

    /// The most shared memory that a block can have.
    pub fn block_bytes(self) -> usize {
        self.imitated_bytes - RESERVED_BYTES
    }

    /// For a block that uses `bytes`: how many more it must ask for, so that no more blocks share a
    /// multiprocessor than would on the imitated card.
    pub fn padding(self, bytes: usize) -> usize {
        let blocks = (self.imitated_bytes / (bytes + RESERVED_BYTES)).max(1);
        if bytes == 0 { 0 } else { (self.real_bytes / blocks / 256 * 256).saturating_sub(bytes + RESERVED_BYTES) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_blocks_are_as_few_as_on_the_imitated_card() {
        let geforce = Imitation { imitated_bytes: 100 << 10, real_bytes: 228 << 10 };
        let blocks = |bytes| geforce.real_bytes / (bytes + geforce.padding(bytes) + RESERVED_BYTES);
        assert_eq!([16 << 10, 32 << 10, geforce.block_bytes()].map(blocks), [5, 3, 1]);
    }
}
