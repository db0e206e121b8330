//! How a circuit divides its reservation of the workspace:
//!
//!     | witness | scalars | staging buffer | staging buffer | buckets |
//!                         | the quotient's second vector |
//!
//! The second vector is no longer needed when the sums begin, so it overlaps what only the sums use.

use crate::gpu::buckets::Buckets;
use crate::gpu::device::{ALIGNMENT, Buffer, Gpu};
use crate::gpu::scalars;
use crate::groth16::{Basis, MAX_BATCH, Msm};
use crate::r1cs::{Limbs, Template};

/// The two sizes of a staging buffer, in segments. Each streamed piece is an MSM of its own, and a longer MSM can
/// use wider windows, so the large size is used wherever it fits.
const SMALL_STAGING: usize = 4;
const LARGE_STAGING: usize = 8;
/// A multiple of both a page and a point.
const MIN_SEGMENT_BYTES: usize = 12 << 10;

#[derive(Clone, Copy)]
pub struct WorkspaceLayout {
    witness_bytes: usize,
    scalar_bytes: usize,
    domain: usize,
    /// The most terms that any of the circuit's MSMs can have.
    longest: usize,
    pub segment_bytes: usize,
}

/// Whether the workspace needs staging buffers.
#[derive(Clone, Copy, Default)]
pub enum Mode {
    /// All bases are on the card. The staging buffers are empty, and the buckets get their room.
    #[default]
    Resident,
    Streaming,
}

pub struct Areas {
    pub witness: Buffer,
    pub scalars: Buffer,
    pub second_vector: Buffer,
    pub buckets: Buckets,
    pub staging: [Buffer; 2],
}

impl WorkspaceLayout {
    pub fn of(template: &Template, basis: Basis) -> Self {
        let domain = template.domain();
        let layout = template.layout();
        let longest = Msm::OF_WITNESS.iter().map(|msm| msm.len(template, basis)).fold(domain, usize::max);
        let scalar_bytes = scalars::bytes(longest).max(MAX_BATCH * layout.bitmap_bytes());
        Self {
            witness_bytes: layout.bytes().next_multiple_of(ALIGNMENT),
            scalar_bytes: scalar_bytes.next_multiple_of(ALIGNMENT),
            domain,
            longest,
            segment_bytes: (domain * Msm::H.point_bytes() / 64).max(MIN_SEGMENT_BYTES),
        }
    }

    /// The smallest reservation in which the circuit can be proved.
    pub fn least_bytes(&self) -> usize {
        self.total_bytes(Buckets::least_bytes(self.longest), SMALL_STAGING)
    }

    /// The size beyond which a larger reservation is no faster, if `h` is resident.
    pub fn best_bytes(&self) -> usize {
        self.total_bytes(Buckets::best_bytes(self.longest), 0).max(self.least_bytes())
    }

    /// The size beyond which a larger reservation is no faster, if `h` is streamed.
    pub fn best_streaming_bytes(&self) -> usize {
        self.total_bytes(Buckets::best_bytes(self.longest), LARGE_STAGING)
    }

    /// The size of each staging buffer in a reservation of `reserved_bytes`.
    pub fn staging_bytes(&self, reserved_bytes: usize) -> usize {
        let large_fits = reserved_bytes >= self.total_bytes(Buckets::least_bytes(self.longest), LARGE_STAGING);
        self.segment_bytes * if large_fits { LARGE_STAGING } else { SMALL_STAGING }
    }

    pub fn areas(&self, gpu: &Gpu, mut memory: Buffer, mode: Mode) -> Areas {
        let staging_bytes = match mode {
            Mode::Resident => 0,
            Mode::Streaming => self.staging_bytes(memory.bytes()),
        };
        let witness = memory.take_front(self.witness_bytes);
        let scalars = memory.take_front(self.scalar_bytes);
        let second_vector = memory.slice(0, self.second_vector_bytes());
        let staging = [memory.take_front(staging_bytes), memory.take_front(staging_bytes)];
        Areas { witness, scalars, second_vector, buckets: Buckets::within(gpu, self.longest, memory), staging }
    }

    fn second_vector_bytes(&self) -> usize {
        self.domain * size_of::<Limbs>()
    }

    fn total_bytes(&self, bucket_bytes: usize, staging_segments: usize) -> usize {
        let for_sums = bucket_bytes + 2 * staging_segments * self.segment_bytes;
        self.witness_bytes + self.scalar_bytes + for_sums.max(self.second_vector_bytes())
    }
}
