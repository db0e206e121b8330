//! How many bytes a proof sends to a card.

use super::workspace::WorkspaceLayout;
use crate::backend::{Needs, Placement, WorkspaceSize};
use crate::groth16::{Basis, MAX_BATCH, Msm, Work};
use crate::r1cs::{Limbs, Template};

/// For a proof that has the card to itself. Queued proofs share one pass over the bit sums' bases, and so send less.
pub fn uploaded_bytes(
    template: &Template,
    basis: Basis,
    needs: &Needs,
    placement: &Placement,
    partitions: usize,
) -> u64 {
    let streamed =
        |work: Work| needs.streamed(&work, placement).map(|segment| needs.segment_sizes[segment]).sum::<u64>();
    let layout = template.host_layout();
    // With a compact workspace, the witness crosses for each of the quotient's four passes over the rows, and for the
    // wide sums. A partial one crosses for the quotient and for the wide sums, and the passes take only what is outside
    // its blocks' wide values. What the host holds of the saved vector comes back once or twice (`quotient/compact.rs`).
    let compact_witness_bytes = match template.solver {
        Some(_) => 2 * layout.bytes() + 4 * (layout.preamble.wide * size_of::<Limbs>() + layout.bitmap_bytes()),
        None => 5 * layout.bytes(),
    };
    let on_host = |bytes| WorkspaceLayout::of(template, basis, needs.segments).compact_host_bytes(bytes);
    let (witness_bytes, saved_bytes) = match (placement.workspace, basis) {
        (WorkspaceSize::Compact(bytes), Basis::Evaluation) => (compact_witness_bytes, on_host(bytes)),
        (WorkspaceSize::Compact(bytes), Basis::Coefficient) => (compact_witness_bytes, 2 * on_host(bytes)),
        _ => (layout.bytes(), 0),
    };
    let sparse = || Msm::OF_WITNESS.into_iter().filter(|&msm| !needs.is_dense[msm]);
    let per_partition = streamed(Work::Quotient)
        + streamed(Work::WideSums)
        + saved_bytes
        + (witness_bytes + sparse().count() * layout.bitmap_bytes()) as u64;
    let per_batch: u64 =
        sparse().map(|msm| streamed(Work::BitSums { msm, bases: 0..needs.segments.lengths[msm] })).sum();
    partitions as u64 * per_partition + partitions.div_ceil(MAX_BATCH) as u64 * per_batch
}
