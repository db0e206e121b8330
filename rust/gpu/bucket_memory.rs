//! The memory of MSMs and bit sums. Each pass divides it anew:
//!
//! ```text
//! | the buckets that the sum keeps | spills | counters | sorted entries | the sorter's input, and then scratch |
//! ```
//!
//! Only the buckets outlast a pass. So a sum can take its bases in pieces, and still fold its buckets only once.

use blstrs::{G1Projective, G2Projective};

use super::buckets::{Buckets, PassShape};
use super::device::{ALIGNMENT, Buffer, Gpu};
use super::sort::Sorter;
use crate::failure::Result;
use crate::groth16::{MAX_BATCH, Point};

/// In bytes, for each base of the longest vector. More scratch memory gains almost nothing.
const SCRATCH_PER_BASE: usize = 20;

/// Room for this many buckets of G1, and for passes of this many entries. Any MSM or bit sum fits if its pieces have
/// at most `entries` bases each.
pub fn bytes_for(g1_buckets: usize, entries: usize) -> usize {
    // A bit sum over G2 has 2^MAX_BATCH buckets, each of twice the size.
    let g1_buckets = g1_buckets.max(2 << MAX_BATCH);
    let bucket_bytes = (g1_buckets * Buckets::<G1Projective>::BUCKET_BYTES).next_multiple_of(ALIGNMENT);
    bucket_bytes + Buckets::<G2Projective>::working_bytes(entries, g1_buckets)
}

/// The least memory for MSMs of up to `longest` bases in one piece.
pub fn least_bytes(longest: usize) -> usize {
    bytes_for(longest.next_power_of_two() / 64, entries_for(longest))
}

/// The memory beyond which MSMs of up to `longest` bases in one piece are no faster.
pub fn best_bytes(longest: usize) -> usize {
    let more_scratch = (SCRATCH_PER_BASE * longest).saturating_sub(Sorter::borrowed_bytes(entries_for(longest)));
    least_bytes(longest) + more_scratch.next_multiple_of(ALIGNMENT)
}

/// Short vectors sort several windows at once, to fill the card.
fn entries_for(longest: usize) -> usize {
    longest.max((longest * 32).min(1 << 25))
}

pub struct BucketMemory {
    pub(super) gpu: Gpu,
    memory: Buffer,
    /// The most blocks of the batched affine kernel that may work at once. The self-test lowers it, so that a small
    /// MSM is enough for that kernel.
    pub(super) most_paired_blocks: usize,
}

impl BucketMemory {
    /// For MSMs of up to `longest` bases.
    pub fn new(gpu: &Gpu, longest: usize) -> Result<Self> {
        Ok(Self::within(gpu, gpu.allocate(best_bytes(longest))?))
    }

    pub fn within(gpu: &Gpu, memory: Buffer) -> Self {
        Self { gpu: gpu.clone(), memory, most_paired_blocks: usize::MAX }
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn for_pass<P: Point>(&self, pass: PassShape) -> Buckets<P> {
        Buckets::within(&self.gpu, pass, self.memory.clone(), self.most_paired_blocks)
    }
}
