//! How a circuit divides its part of the workspace.

use crate::gpu::buckets::Buckets;
use crate::gpu::device::{ALIGNMENT, Buffer, Gpu};
use crate::groth16::{Basis, MAX_BATCH, Msm};
use crate::r1cs::{Limbs, Template};

/// The segments of one stage. Shorter stages make the MSM's windows narrower.
const SHORT_STAGE: usize = 4;
const LONG_STAGE: usize = 8;
/// A multiple of both a page and a point.
const SMALLEST_SEGMENT: usize = 12 << 10;

/// How one circuit divides its share: the witness, the scalars, and an arena for the rest.
#[derive(Clone, Copy)]
pub struct WorkspaceLayout {
    witness: usize,
    scalars: usize,
    domain: usize,
    longest: usize,
    pub segment: usize,
}

/// The last three overlap: the quotient's second vector is dead once the sums begin.
pub struct Areas {
    pub witness: Buffer,
    pub scalars: Buffer,
    pub second_vector: Buffer,
    pub buckets: Buckets,
    /// Where streamed bases land. They are empty for a task that streams none.
    pub stages: [Buffer; 2],
}

impl WorkspaceLayout {
    pub fn of(template: &Template, basis: Basis) -> Self {
        let domain = template.domain();
        let layout = template.layout();
        let longest = Msm::OF_WITNESS.iter().map(|msm| msm.len(template, basis)).fold(domain, usize::max);
        let scalars = crate::gpu::scalars::bytes(longest).max(MAX_BATCH * layout.bitmap_bytes());
        Self {
            witness: layout.bytes().next_multiple_of(ALIGNMENT),
            scalars: scalars.next_multiple_of(ALIGNMENT),
            domain,
            longest,
            segment: (domain * Msm::H.point_bytes() / 64).max(SMALLEST_SEGMENT),
        }
    }

    pub fn least(&self) -> usize {
        self.with_arena(Buckets::least_bytes(self.longest) + 2 * SHORT_STAGE * self.segment)
    }

    pub fn best(&self) -> usize {
        self.with_arena(Buckets::best_bytes(self.longest)).max(self.least())
    }

    pub fn streaming(&self) -> usize {
        self.with_arena(Buckets::best_bytes(self.longest) + 2 * LONG_STAGE * self.segment)
    }

    /// The bytes of each stage, in a share of this size.
    pub fn stage(&self, share: usize) -> usize {
        let for_long = self.with_arena(Buckets::least_bytes(self.longest) + 2 * LONG_STAGE * self.segment);
        self.segment * if share >= for_long { LONG_STAGE } else { SHORT_STAGE }
    }

    pub fn areas(&self, gpu: &Gpu, mut share: Buffer, streams: bool) -> Areas {
        let stage = if streams { self.stage(share.bytes()) } else { 0 };
        let witness = share.take_front(self.witness);
        let scalars = share.take_front(self.scalars);
        let second_vector = share.slice(0, self.domain * size_of::<Limbs>());
        let stages = [share.take_front(stage), share.take_front(stage)];
        Areas { witness, scalars, second_vector, buckets: Buckets::within(gpu, self.longest, share), stages }
    }

    fn with_arena(&self, arena: usize) -> usize {
        self.witness + self.scalars + arena.max(self.domain * size_of::<Limbs>())
    }
}
