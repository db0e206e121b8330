//! How many bytes a proof sends to a card.

use serde::{Deserialize, Serialize};

use super::quotient::Chunks;
use crate::backend::{Needs, Placement, WorkspaceSize};
use crate::groth16::{MAX_BATCH, Msm, Work};
#[cfg(test)]
use {
    super::workspace::WorkspaceLayout,
    crate::groth16::Basis,
    crate::r1cs::{Limbs, Template},
};

/// What a partition sends beside its bases, in bytes.
#[derive(Serialize, Deserialize)]
pub struct Traffic {
    full_witness: usize,
    compact_witness: usize,
    bitmaps: usize,
    /// What the host holds of a compact workspace's saved vector comes back this often (`quotient/compact.rs`).
    returns: usize,
    saved_chunks: Chunks,
    /// The part of a compact workspace that cannot hold those chunks.
    idle_start: usize,
}

impl Traffic {
    #[cfg(test)]
    pub fn of(template: &Template, basis: Basis, needs: &Needs) -> Self {
        let layout = template.host_layout();
        // With a compact workspace, the witness crosses for each of the quotient's four passes over the rows, and for the
        // wide sums. A partial one crosses for the quotient and for the wide sums, and the passes take only what is outside
        // its blocks' wide values.
        let compact_witness = match template.solver {
            Some(_) => 2 * layout.bytes() + 4 * (layout.preamble.wide * size_of::<Limbs>() + layout.bitmap_bytes()),
            None => 5 * layout.bytes(),
        };
        Self {
            full_witness: layout.bytes(),
            compact_witness,
            bitmaps: sparse(needs).count() * layout.bitmap_bytes(),
            returns: if basis == Basis::Evaluation { 1 } else { 2 },
            saved_chunks: Chunks::of(template, basis),
            idle_start: WorkspaceLayout::of(template, basis, needs.segments).idle_start(),
        }
    }

    /// For a proof that has the card to itself. Queued proofs share one pass over the bit sums' bases, and so send less.
    pub fn of_proof(&self, needs: &Needs, placement: &Placement, partitions: usize) -> u64 {
        let beside_bases = match placement.workspace {
            WorkspaceSize::Compact(bytes) => {
                self.compact_witness + self.returns * self.saved_chunks.host_bytes(bytes as usize - self.idle_start)
            }
            _ => self.full_witness,
        };
        let per_partition = needs.streamed_per_partition(placement) + (beside_bases + self.bitmaps) as u64;
        let bit_sum =
            |msm| needs.streamed_bytes(&Work::BitSums { msm, bases: 0..needs.segments.lengths[msm] }, placement);
        partitions as u64 * per_partition
            + partitions.div_ceil(MAX_BATCH) as u64 * sparse(needs).map(bit_sum).sum::<u64>()
    }
}

fn sparse(needs: &Needs) -> impl Iterator<Item = Msm> {
    Msm::OF_WITNESS.into_iter().filter(|&msm| !needs.is_dense[msm])
}
