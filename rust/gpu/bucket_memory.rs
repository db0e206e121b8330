//! The memory of MSMs and bit sums. Each pass divides it anew:
//!
//! ```text
//! | the buckets that the sum keeps | spills | a counter | sorted entries | the sorter's input |
//! ```
//!
//! Only the buckets outlast a pass. So a sum can take its bases in pieces, and still fold its buckets only once.

use blstrs::{G1Projective, G2Projective};

use super::buckets::{Buckets, PassShape};
use super::coordinates::Coordinates::{Hessian, Xyzz};
use super::device::{ALIGNMENT, Buffer, Gpu};
use crate::failure::Result;
use crate::groth16::{MAX_BATCH, Point};

/// Room for this many buckets of an MSM over G1, and for passes of this many entries. Any MSM or bit sum fits if its
/// pieces have at most `entries` bases each.
pub fn bytes_for(g1_buckets: usize, entries: usize) -> usize {
    let of_bit_sum = Xyzz.bucket_bytes::<G2Projective>() << MAX_BATCH;
    let bucket_bytes = (g1_buckets * Hessian.bucket_bytes::<G1Projective>()).max(of_bit_sum);
    let working_bytes = Buckets::<G2Projective>::working_bytes(Xyzz, entries, g1_buckets.max(1 << MAX_BATCH));
    bucket_bytes.next_multiple_of(ALIGNMENT) + working_bytes
}

/// The memory for MSMs of up to `longest` bases in one piece.
pub fn bytes_for_one_piece(longest: usize) -> usize {
    bytes_for(longest.next_power_of_two() / 64, entries_for(longest))
}

/// Short vectors sort several windows at once, to fill the card.
fn entries_for(longest: usize) -> usize {
    longest.max((longest * 32).min(1 << 25))
}

pub struct BucketMemory {
    pub(super) gpu: Gpu,
    memory: Buffer,
}

impl BucketMemory {
    /// For MSMs of up to `longest` bases.
    pub fn new(gpu: &Gpu, longest: usize) -> Result<Self> {
        Ok(Self::within(gpu, gpu.allocate(bytes_for_one_piece(longest))?))
    }

    pub fn within(gpu: &Gpu, memory: Buffer) -> Self {
        Self { gpu: gpu.clone(), memory }
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn for_pass<P: Point>(&self, pass: PassShape) -> Buckets<P> {
        Buckets::within(&self.gpu, pass, self.memory.clone())
    }

    /// What is free between the passes of an MSM over G1 that keeps this many buckets.
    pub fn scratch(&self, kept_buckets: usize) -> Buffer {
        let mut memory = self.memory.clone();
        memory.take_front(kept_buckets * Hessian.bucket_bytes::<G1Projective>());
        memory
    }
}
