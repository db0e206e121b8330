//! How a circuit divides its workspace. A full one has both of the quotient's vectors:
//!
//! ```text
//! | witness | scalars, or bitmaps | staging buffer | staging buffer | buckets |
//!                                 | the quotient's second vector              |
//! ```
//!
//! A compact one has one vector, and makes the scalars of one piece at a time from it:
//!
//! ```text
//! | the quotient's vector, or the witness, or bitmaps | scalars | staging buffer | staging buffer | buckets |
//!                                                     | witness window | what fits of the saved vector      |
//! ```
//!
//! What the second line of each diagram shows is no longer needed when the sums begin, so it overlaps what only the
//! sums use. If the circuit has a solver, the solver's areas come before all of these.

use crate::backend::{WorkspaceNeeds, WorkspaceSize};
use crate::gpu::bucket_memory::{self, BucketMemory};
use crate::gpu::device::{ALIGNMENT, Buffer, Gpu};
use crate::gpu::quotient::{Chunks, Quotient};
use crate::gpu::scalars;
use crate::gpu::solver::{SolverAreas, SolverLayout};
use crate::gpu::witness_window::WitnessWindow;
use crate::groth16::{Basis, MAX_BATCH, Msm, Segments};
use crate::r1cs::{Limbs, Template};

/// A staging buffer holds n / 16 points of G1, where n is the domain's size, or between n / 64 and n / 32 in a compact
/// workspace. Longer pieces take fewer passes, but beyond these sizes the buckets make better use of the memory.
const FULL_STAGING: usize = 16;
const COMPACT_STAGING: [usize; 2] = [64, 32];

/// What an MSM has room for in a compact workspace. It keeps the buckets of all its windows, so more room gives it fewer windows.
#[derive(Clone, Copy)]
struct StreamedBuckets {
    /// There is room for `longest / terms_per_bucket` buckets of G1, where `longest` is the longest vector's length.
    terms_per_bucket: usize,
    /// There is room to sort one piece's digits for this many windows at once.
    windows_per_pass: usize,
}

/// For 2^27 terms, the least room holds the buckets of 15 windows, and the best room those of 13. Another 2 GiB would
/// make an MSM under 3% faster.
const LEAST_BUCKETS: StreamedBuckets = StreamedBuckets { terms_per_bucket: 136, windows_per_pass: 4 };
const BEST_BUCKETS: StreamedBuckets = StreamedBuckets { terms_per_bucket: 24, windows_per_pass: 8 };

#[derive(Clone, Copy)]
pub struct WorkspaceLayout {
    solver: SolverLayout,
    witness_bytes: usize,
    /// The most that a bit sum's bitmaps take.
    bitmap_bytes: usize,
    window_bytes: usize,
    /// The chunks of the vector that a compact workspace saves.
    saved_chunks: Chunks,
    domain: usize,
    /// A bound on the terms of any of the circuit's MSMs, and at least the domain's size.
    longest: usize,
    /// How many scalars a full workspace has room for.
    scalar_count: usize,
    segments: Segments,
}

pub struct Areas {
    pub solver: SolverAreas,
    pub witness: Buffer,
    pub bitmaps: Buffer,
    pub scalars: Buffer,
    pub quotient: QuotientAreas,
    pub bucket_memory: BucketMemory,
    pub staging: [Buffer; 2],
    /// The most bases that one pass can add.
    pub longest_piece: usize,
}

pub enum QuotientAreas {
    /// `scalars` is the first vector.
    Full { second_vector: Buffer },
    Compact {
        vector: Buffer,
        /// The witness, and the saved vector's chunks from RAM, pass through this buffer a part at a time.
        window: Buffer,
        /// The rest of the workspace, which holds the saved vector's first chunks.
        idle: Buffer,
    },
}

impl WorkspaceLayout {
    pub fn of(template: &Template, basis: Basis, segments: Segments) -> Self {
        let domain = template.domain();
        let layout = template.layout();
        let longest_with = |h: usize| Msm::OF_WITNESS.iter().map(|&msm| segments.lengths[msm]).fold(h, usize::max);
        Self {
            solver: SolverLayout::of(template),
            witness_bytes: layout.bytes().next_multiple_of(ALIGNMENT),
            bitmap_bytes: (MAX_BATCH * layout.bitmap_bytes()).next_multiple_of(ALIGNMENT),
            window_bytes: WitnessWindow::of(template).bytes().next_multiple_of(ALIGNMENT),
            saved_chunks: Chunks::of(template, basis),
            domain,
            longest: longest_with(domain),
            scalar_count: longest_with(Quotient::first_vector_len(template, basis)),
            segments,
        }
    }

    pub fn needs(&self) -> WorkspaceNeeds {
        let [compact_small, compact_large] = COMPACT_STAGING.map(|fraction| self.staging_of(fraction));
        let least_compact = self.compact_bytes(LEAST_BUCKETS, compact_small) as u64;
        let with_saved_vector = self.idle_start() + self.saved_chunks.most_card_bytes();
        WorkspaceNeeds {
            least_compact,
            best_compact: self.compact_bytes(BEST_BUCKETS, compact_large).max(with_saved_vector) as u64,
            compact_host_bytes: self.compact_host_bytes(least_compact),
            full: self.full_bytes() as u64,
        }
    }

    /// How much of the saved vector a compact workspace of this size leaves to the host.
    pub fn compact_host_bytes(&self, workspace_bytes: u64) -> u64 {
        self.saved_chunks.host_bytes(workspace_bytes as usize - self.idle_start()) as u64
    }

    /// The size of each staging buffer. A compact workspace's exceeds the least only where there is still room for
    /// `BEST_BUCKETS`, since memory for buckets saves more time than memory for staging.
    fn staging_bytes(&self, workspace: WorkspaceSize) -> usize {
        let WorkspaceSize::Compact(bytes) = workspace else { return self.staging_of(FULL_STAGING) };
        let [least, most] = COMPACT_STAGING.map(|fraction| self.staging_of(fraction));
        let sizes = (least..most).step_by(self.segments.full_bytes).chain([most]);
        sizes.filter(|&staging| self.compact_bytes(BEST_BUCKETS, staging) as u64 <= bytes).max().unwrap_or(least)
    }

    pub fn areas(&self, gpu: &Gpu, workspace: WorkspaceSize, mut memory: Buffer) -> Areas {
        let staging_bytes = self.staging_bytes(workspace);
        let solver = self.solver.take_from(&mut memory);
        if matches!(workspace, WorkspaceSize::Compact(_)) {
            let longest_piece = staging_bytes / Msm::H.point_bytes();
            let vector = memory.take_front(self.compact_vector_bytes());
            let mut idle = memory.clone();
            let window = idle.take_front(self.window_bytes);
            return Areas {
                solver,
                witness: vector.clone(),
                bitmaps: vector.clone(),
                quotient: QuotientAreas::Compact { vector, window, idle },
                scalars: memory.take_front(scalars::bytes(longest_piece)),
                staging: [(); 2].map(|()| memory.take_front(staging_bytes)),
                bucket_memory: BucketMemory::within(gpu, memory),
                longest_piece,
            };
        }
        let witness = memory.take_front(self.witness_bytes);
        let scalars = memory.take_front(self.full_scalar_bytes());
        Areas {
            solver,
            witness,
            bitmaps: scalars.clone(),
            scalars,
            quotient: QuotientAreas::Full { second_vector: memory.slice(0, self.vector_bytes()) },
            staging: [(); 2].map(|()| memory.take_front(staging_bytes)),
            bucket_memory: BucketMemory::within(gpu, memory),
            longest_piece: self.longest,
        }
    }

    /// A whole number of segments, but no more than the largest vector takes.
    fn staging_of(&self, fraction: usize) -> usize {
        let largest_vector = Msm::ALL.map(|msm| self.segments.lengths[msm] * msm.point_bytes()).into_iter().max();
        let bytes = (self.domain * Msm::H.point_bytes() / fraction).next_multiple_of(self.segments.full_bytes);
        bytes.min(largest_vector.expect("there are four").next_multiple_of(3 * ALIGNMENT))
    }

    fn vector_bytes(&self) -> usize {
        self.domain * size_of::<Limbs>()
    }

    fn full_scalar_bytes(&self) -> usize {
        scalars::bytes(self.scalar_count).max(self.bitmap_bytes)
    }

    fn bucket_bytes(&self, buckets: StreamedBuckets, staging_bytes: usize) -> usize {
        let entries = buckets.windows_per_pass * staging_bytes / Msm::H.point_bytes();
        bucket_memory::bytes_for(self.longest / buckets.terms_per_bucket, entries)
    }

    fn full_bytes(&self) -> usize {
        let for_sums = 2 * self.staging_of(FULL_STAGING) + bucket_memory::bytes_for_one_piece(self.longest);
        self.solver.bytes() + self.witness_bytes + self.full_scalar_bytes() + for_sums.max(self.vector_bytes())
    }

    fn compact_vector_bytes(&self) -> usize {
        self.vector_bytes().max(self.witness_bytes).max(self.bitmap_bytes)
    }

    /// The offset of the `idle` area in a compact workspace.
    pub fn idle_start(&self) -> usize {
        self.solver.bytes() + self.compact_vector_bytes() + self.window_bytes
    }

    fn compact_bytes(&self, buckets: StreamedBuckets, staging_bytes: usize) -> usize {
        let longest_piece = staging_bytes / Msm::H.point_bytes();
        let for_sums = scalars::bytes(longest_piece) + 2 * staging_bytes + self.bucket_bytes(buckets, staging_bytes);
        self.solver.bytes() + self.compact_vector_bytes() + for_sums.max(self.window_bytes)
    }
}
