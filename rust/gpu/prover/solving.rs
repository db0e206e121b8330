//! The first operation of a task whose witness is partial.

use super::task::{Advance, Executor};
use crate::failure::Result;
use crate::gpu::workspace::{Scalars, UploadedWitness};
use crate::r1cs::Witness;

impl Executor<'_> {
    /// Writes the whole witness to its area, if the `needed` scalars lack it. `None` if they do not. A compact
    /// workspace's quotient overwrites that area, and from then on has its blocks written again.
    pub(super) fn solve_for(&mut self, needed: &Scalars, partial: &Witness) -> Result<Option<Advance>> {
        let Some(solver) = &self.circuit.solver else { return Ok(None) };
        let contents = &mut self.workspace.contents;
        let is_there = contents.witness.is_some_and(|witness| witness.id == partial.id());
        let has_begun = matches!(contents.scalars, Some(Scalars::Quotient { .. }));
        if is_there || has_begun || matches!(needed, Scalars::Bitmaps { .. }) {
            return Ok(None);
        }
        // In a compact workspace the witness takes the bitmaps' place.
        (contents.witness, contents.scalars) = (None, None);
        if let Err(broken) = solver.solve(partial, &self.areas.solver, &self.areas.witness, &mut self.host.uploader)? {
            return Ok(Some(Advance::Broken(broken)));
        }
        contents.witness =
            Some(UploadedWitness { id: partial.id(), bytes: self.circuit.witness_layout.bytes(), is_unused: false });
        Ok(Some(Advance::Launched))
    }
}
